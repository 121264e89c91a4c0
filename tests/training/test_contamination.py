"""Outliers, point masses, censoring and rounding, swept over counts and distances."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from factories import compute_matched_accuracy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from sklearn_seqhmm import (
    HMM,
    FisherHMMClassifier,
    GaussianHMM,
    GaussianHMMClassifier,
    SensoryMotorHMM,
    emissions,
)

FRAME_COUNT = 2000
STATES = np.cumsum(np.random.default_rng(1).random(FRAME_COUNT) < 0.025) % 2
MAX_ACCURACY_LOSS = 0.03
ignore_contamination_warning = pytest.mark.filterwarnings("ignore:.*Use NaN for a value")


def simulate_autoregression(rng):
    values = rng.normal(2.0 * STATES)
    for t in range(1, FRAME_COUNT):
        values[t] += 0.5 * values[t - 1]
    return values


FAMILIES = {
    "gaussian": (emissions.Gaussian(), lambda rng: rng.normal(20 + 2 * STATES)),
    "volatility": (emissions.Gaussian(), lambda rng: rng.normal(0, 1 + 1.5 * STATES)),
    "student": (emissions.StudentT(), lambda rng: 2 * STATES + rng.standard_t(6, FRAME_COUNT)),
    "gamma": (emissions.Gamma(), lambda rng: rng.gamma(3, 1 + 2 * STATES)),
    "poisson": (emissions.Poisson(), lambda rng: rng.poisson(10 + 8 * STATES)),
    "negative_binomial": (
        emissions.NegativeBinomial(),
        lambda rng: rng.negative_binomial(6, 0.5 - 0.25 * STATES),
    ),
    "autoregression": (emissions.Regression(lags=1), simulate_autoregression),
}


def simulate_values(name):
    return FAMILIES[name][1](np.random.default_rng(2)).astype(float)


def compute_accuracy(family, values, is_counted=slice(None)):
    X = [values[:, None]]
    model = HMM(2, emissions=family).fit(X)
    assert model.log_likelihood_ == pytest.approx(model.score_samples(X).sum())
    return compute_matched_accuracy(model.predict(X)[0][is_counted], STATES[is_counted])


@cache
def compute_clean_accuracy(name):
    return compute_accuracy(FAMILIES[name][0], simulate_values(name))


@ignore_contamination_warning
@pytest.mark.parametrize("distance", [10, 1e3, 1e12])
@pytest.mark.parametrize(
    ("count", "is_repeated"),
    [(1, True), (5, True), (12, True), (40, True), (200, True), (4, False), (15, False)],
)
@pytest.mark.parametrize("name", FAMILIES)
def test_outliers_do_not_change_accuracy(rng, name, count, is_repeated, distance):
    values = simulate_values(name)
    factors = 1 if is_repeated else rng.uniform(1, 3, count)
    outliers = np.round(values.mean() + distance * values.std() * factors)
    values[rng.choice(FRAME_COUNT, count, replace=False)] = outliers
    accuracy = compute_accuracy(FAMILIES[name][0], values)
    assert accuracy > compute_clean_accuracy(name) - MAX_ACCURACY_LOSS


@pytest.mark.parametrize("resolution", [0.01, 0.3, 0.6, 1])
@pytest.mark.parametrize("name", ["gaussian", "volatility", "student", "gamma", "autoregression"])
def test_rounding_does_not_change_accuracy(name, resolution):
    values = simulate_values(name)
    resolution *= values[STATES == 0].std()
    X = [np.round(values / resolution)[:, None] * resolution]
    model = HMM(2, emissions=FAMILIES[name][0]).fit(X)
    assert model.point_masses_ == []
    accuracy = compute_matched_accuracy(model.predict(X)[0], STATES)
    assert accuracy > compute_clean_accuracy(name) - MAX_ACCURACY_LOSS


@pytest.mark.parametrize("name", FAMILIES)
def test_clean_data_is_not_affected(name):
    X, family = [simulate_values(name)[:, None]], FAMILIES[name][0]
    model = HMM(2, emissions=family).fit(X)
    expected = HMM(2, emissions=family, outliers=None, point_masses=None).fit(X)
    assert (model.n_outliers_, model.point_masses_) == (0, [])
    assert_array_equal(model.score_frames(X)[0], expected.score_frames(X)[0])


def compute_reference_log_densities(model, frames):
    """Apply the outlier rule to a diagonal Gaussian model, one frame at a time."""
    density, rows = model.outlier_density_, []
    for x in frames:
        logs = stats.norm.logpdf(x, model.means_, np.sqrt(model.covariances_))
        distances = abs(x - density["centre"])
        g = stats.lomax.logpdf(distances, 0.25, scale=density["scale"]) - np.log(2)
        is_modelled = ~np.isnan(x)
        for is_next in ((density["low"] <= x) & (x <= density["high"]), np.zeros_like(x, bool)):
            if logs[:, is_modelled].sum(axis=1).max() <= g[is_modelled].sum() - 40:
                is_modelled = is_next
        is_replaced = ~np.isnan(x) & ~is_modelled
        rows.append(
            logs[:, is_modelled].sum(axis=1) + g[is_replaced].sum() - 40 * is_replaced.any()
        )
    return np.array(rows)


@pytest.mark.parametrize("sequence_count", [1, 20])
def test_likelihood_matches_log_domain_reference(rng, sequence_count):
    frames = rng.normal(60 * STATES[:, None], 1, (FRAME_COUNT, 10))
    model = GaussianHMM(2).fit([frames])
    frames[5, 9], frames[70, :2], frames[131], frames[132, 3] = 1e9, -500, 30, 30
    frames[70, 4] = frames[200] = np.nan
    X = np.split(frames, sequence_count)
    expected = 0
    for x in X:
        log_alpha = np.log(model.startprob_)
        for t, logs in enumerate(compute_reference_log_densities(model, x)):
            if t:
                log_alpha = special.logsumexp(log_alpha[:, None] + np.log(model.transmat_), 0)
            log_alpha = log_alpha + logs
        expected += special.logsumexp(log_alpha)
    assert model.score_samples(X).sum() == pytest.approx(expected, rel=1e-11)
    assert np.concatenate(model.predict_outliers(X)).nonzero()[0].tolist() == [5, 70, 131, 132]


def test_outliers_between_distant_states_are_detected(rng):
    states = np.where(np.arange(FRAME_COUNT) // 250 % 4 == 3, 2, STATES)
    values = rng.normal(np.array([0, 3, 300])[states])
    values[[100, 600, 1100]] = 120, 170, 700
    model = GaussianHMM(3).fit([values[:, None]])
    assert model.n_outliers_ == 3
    assert_allclose(model.covariances_, 1, atol=0.2)


def test_many_outliers_warn_once(rng):
    values = simulate_values("gaussian")
    values[::50] += rng.uniform(50, 500, 40)
    with pytest.warns(UserWarning, match="40 of 2,000 training frames are outliers") as record:
        model = GaussianHMM(2).fit([values[:, None]])
    assert len(record) == 1
    with pytest.warns(UserWarning, match="40 of 2,000"):
        refitted = GaussianHMM(init=model).fit([values[:, None]])
    assert_allclose(refitted.means_, model.means_, atol=0.01)


def test_distant_init_still_trains():
    X = [simulate_values("gaussian")[:, None]]
    init = GaussianHMM.from_parameters([1], [[1]], [[1e4]], [[1]])
    assert GaussianHMM(init=init).fit(X).means_ == pytest.approx(X[0].mean())


@pytest.fixture(scope="module")
def table():
    rng, values = np.random.default_rng(3), simulate_values("gaussian")
    values[rng.random(FRAME_COUNT) < 0.1 + 0.3 * STATES] = 21
    values[rng.random(FRAME_COUNT) < 0.05] = -9999
    return pd.DataFrame({"other": rng.normal(STATES), "level": values})


@pytest.fixture(scope="module")
def mass_model(table):
    with pytest.warns(UserWarning, match="'level' repeats -9999") as record:
        model = GaussianHMM(2).fit([table])
    assert len(record) == 1
    return model


def test_point_masses_are_reported_and_counted(mass_model, table):
    sentinel, value = mass_model.point_masses_
    assert (value["column"], value["value"], value["type"]) == ("level", 21, "value")
    assert (sentinel["value"], sentinel["type"]) == (-9999, "sentinel")
    assert_allclose(value["probabilities"], [0.095, 0.38], atol=0.04)
    assert mass_model.n_parameters_ == 1 + 2 + 8 + 4
    assert_array_equal(mass_model.predict_outliers([table])[0], table.level == -9999)
    row = mass_model.summary([table]).loc["point_masses[1, level=21]"]
    assert row.std_error == pytest.approx(np.sqrt(0.38 * 0.62 / STATES.sum()), rel=0.15)
    declared = GaussianHMM(2, point_masses={"level": [21, -9999]})
    with pytest.warns(UserWarning, match="sentinel"):
        declared.fit([table])
    assert declared.log_likelihood_ == pytest.approx(mass_model.log_likelihood_, abs=0.01)
    with pytest.raises(ValueError, match="point_masses names the column 'depth'"):
        GaussianHMM(2, point_masses={"depth": 0}).fit([table])


def test_point_masses_apply_in_all_inference_methods(mass_model, table):
    expected = mass_model.log_likelihood_
    stream = mass_model.start_stream()
    stream.update(table[:77]), stream.update(table[77:])
    assert stream.log_likelihood == pytest.approx(expected)
    for model in pickle.loads(pickle.dumps(mass_model)), mass_model.reorder([1, 0]):
        assert model.score_samples([table])[0] == pytest.approx(expected)
    draws = mass_model.sample(40_000, random_state=0)[0][:, 1]
    assert draws.min() > 10
    observed = table.level[table.level > 0]
    assert np.mean(draws == 21) == pytest.approx(np.mean(observed == 21), abs=0.03)
    forecast = mass_model.forecast([table], 400, quantiles=(0.01, 0.5, 0.9))
    assert forecast.mean[0, -1, 1] == pytest.approx(draws.mean(), abs=0.06)
    assert_allclose(forecast.quantiles[0, -1, 1], np.quantile(draws, (0.01, 0.5, 0.9)), atol=0.1)
    residuals = mass_model.pseudo_residuals([table], random_state=0)[0][:, 1]
    assert_array_equal(np.isnan(residuals), table.level == -9999)
    assert stats.kstest(residuals, "norm", nan_policy="omit").pvalue > 0.01


@ignore_contamination_warning
def test_batches_and_bags_agree_with_fit(mass_model, table):
    table = table.copy()
    table.loc[1700, "other"] = 1e9
    X = [table[start : start + 500] for start in range(0, 2000, 500)]
    model = GaussianHMM(2)
    for x in X:
        model.partial_fit([x])
    assert_allclose(model.covariances_, mass_model.covariances_, atol=0.1)
    with pytest.importorskip("dask").config.set(scheduler="sync"):
        model = GaussianHMM(2).fit(pytest.importorskip("dask.bag").from_sequence(X, 2))
    assert model.log_likelihood_ == pytest.approx(GaussianHMM(2).fit(X).log_likelihood_, abs=0.01)


@pytest.mark.parametrize(
    ("family", "make_distribution", "initial_parameters"),
    [
        (emissions.Gaussian(), lambda p: stats.norm(*p), (5, 2)),
        (emissions.Gamma(), lambda p: stats.gamma((p[0] / p[1]) ** 2, 0, p[1] ** 2 / p[0]), (5, 2)),
    ],
    ids=["gaussian", "gamma"],
)
def test_censored_fit_maximises_likelihood(rng, family, make_distribution, initial_parameters):
    values = make_distribution(initial_parameters).rvs(1500, random_state=rng).clip(2.5, 6)
    uncensored = values[(values > 2.5) & (values < 6)]

    def compute_loss(parameters):
        frozen = make_distribution(parameters)
        tails = np.sum(values == 2.5) * frozen.logcdf(2.5) + np.sum(values == 6) * frozen.logsf(6)
        return -tails - frozen.logpdf(uncensored).sum()

    expected = optimize.minimize(compute_loss, initial_parameters, method="Nelder-Mead")
    X = [values[:, None]]
    model = HMM(1, emissions=family).fit(X)
    assert {mass["type"] for mass in model.point_masses_} == {"lower_limit", "upper_limit"}
    assert model.log_likelihood_ == pytest.approx(-expected.fun, abs=0.01)
    assert model.n_parameters_ == 2
    draws = model.sample(20_000, random_state=0)[0]
    assert (draws.min(), draws.max()) == (2.5, 6)
    forecast = model.forecast(X, 1, quantiles=0.9)
    assert forecast.mean.item() == pytest.approx(values.mean(), abs=0.02)
    assert forecast.quantiles.item() == 6
    assert stats.kstest(model.pseudo_residuals(X, 0)[0][:, 0], "norm").pvalue > 0.01
    assert 0.04 < model.summary(X).filter(like="means", axis=0).std_error.item() < 0.08


def test_constant_regime_becomes_state_not_point_mass(rng):
    X = [(STATES * rng.normal(1000, 20, FRAME_COUNT))[:, None]]
    model = GaussianHMM(2).fit(X)
    assert model.point_masses_ == []
    assert_allclose(model.means_[:, 0], [0, 1000], atol=3)


@ignore_contamination_warning
@pytest.mark.parametrize("count", [0, 3, 100])
@pytest.mark.parametrize("classifier", [GaussianHMMClassifier(2), FisherHMMClassifier()], ids=repr)
def test_classifiers_tolerate_sentinels(rng, classifier, count):
    y = np.arange(60) % 2
    train, test = rng.normal(y[:, None, None], 1 + 0.2 * y[:, None, None], (2, 60, 40, 3))
    train.flat[rng.choice(train.size, count, replace=False)] = -999
    test[:, 11, 2], test[:, 30, 0] = -999, 1e15
    assert classifier.fit(train, y).score(test, y) == 1
    assert np.stack(classifier.predict_outliers(test))[:, 30].all()


@ignore_contamination_warning
@pytest.mark.parametrize("count", [2, 100])
def test_frame_labeller_tolerates_sentinels(rng, count):
    frames = rng.normal(2 * STATES[:, None], 1, (FRAME_COUNT, 2))
    clean_accuracy = (
        SensoryMotorHMM(continuous_features="all").fit([frames], [STATES]).score([frames], [STATES])
    )
    rows = rng.choice(FRAME_COUNT, count, replace=False)
    frames[rows, 1] = -9999
    model = SensoryMotorHMM(continuous_features="all").fit([frames], [STATES])
    assert model.score([frames], [STATES]) > clean_accuracy - 0.01
    assert model.predict_outliers([frames])[0].nonzero()[0].tolist() == sorted(rows)
    assert model.sample(500, random_state=0)[0].min() > -10


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_sentinel_warning_is_attributed_to_caller(rng, method):
    frames = rng.normal(np.tile(np.repeat([0.0, 4.0], 50), 5))[:, None]
    frames[::17] = -9999
    with pytest.warns(UserWarning, match="-9999") as caught:
        getattr(GaussianHMM(2), method)([frames])
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.filterwarnings("ignore:.*training frames are outliers")
@pytest.mark.parametrize("outlier_count", [1, 25])
@pytest.mark.parametrize("limits", [(0.6, None), (None, 4.0)])
def test_state_of_clipped_values_does_not_absorb_outliers(rng, limits, outlier_count):
    states = np.tile(np.repeat([0, 1], 80), 12)
    values = rng.normal(4.0 * states).clip(*limits)
    values[rng.choice(len(values), outlier_count, False)] = rng.uniform(-300, -200, outlier_count)
    model = GaussianHMM(2).fit([values[:, None]])
    assert_allclose(model.means_.ravel(), [0, 4], atol=0.3)
