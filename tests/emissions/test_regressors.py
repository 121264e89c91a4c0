"""Covariates and regression inputs: factors, offsets, collinearity and dates."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from sklearn_seqhmm import HMM, HMMClassifier, SensoryMotorHMM
from sklearn_seqhmm._data.categories import CategoryEncoder
from sklearn_seqhmm._data.sequences import Layout
from sklearn_seqhmm.emissions import Categorical, Gaussian, Poisson, Regression
from sklearn_seqhmm.emissions._regression.solving import solve_step

SOILS = np.array(["sand", "clay", "peat"])


def make_table(seed=0, frame_count=900):
    rng = np.random.default_rng(seed)
    codes, z = rng.integers(3, size=frame_count), rng.normal(size=frame_count)
    states = np.zeros(frame_count, int)
    for t in range(1, frame_count):
        states[t] = states[t - 1] ^ (rng.random() < expit(z[t] + codes[t] - 3))
    y = rng.normal(6 * states + np.array([0, 1.0, -1.0])[codes] + z)
    return pd.DataFrame({"y": y, "z": z, "soil": SOILS[codes]})


def make_model(inputs, covariates, **params):
    emissions = {"y": Regression(inputs)}
    return HMM(2, emissions=emissions, transition_covariates=covariates, **params)


def add_indicators(table):
    return table.assign(peat=table.soil == "peat", sand=table.soil == "sand")


@pytest.fixture(scope="module")
def factor_model():
    return make_model(["soil", "z"], ["z", "soil"]).fit([make_table()])


def test_factor_equals_explicit_indicators(factor_model):
    table, future_table = make_table(), make_table(1, 5)
    X, future = [add_indicators(table)], [add_indicators(future_table)]
    expected = make_model(["peat", "sand", "z"], ["z", "peat", "sand"]).fit(X)
    assert factor_model.n_parameters_ == expected.n_parameters_
    assert_allclose(factor_model.transition_coef_, expected.transition_coef_)
    summary = factor_model.summary([table])
    assert_allclose(summary, expected.summary(X), rtol=1e-5)
    assert {"coef[0, y, soil=peat]", "transition_coef[0, 1, soil=sand]"} < {*summary.index}
    assert_allclose(
        factor_model.forecast([table], 5, future=[future_table]).mean[..., 0],
        expected.forecast(X, 5, future=future).mean[..., 0],
    )
    assert_allclose(factor_model.transmat_at(future_table), expected.transmat_at(future[0]))
    assert_allclose(factor_model.transmat_at([[0.5, "peat"]]), expected.transmat_at([0.5, 1, 0]))


def test_factor_is_sampled_and_streamed(factor_model):
    table = make_table(2, 40)
    frames, _ = factor_model.sample(40, random_state=0, future=table)
    assert_array_equal(frames[:, 2], table.soil)
    stream = factor_model.start_stream()
    for start in range(0, 40, 8):
        stream.update(table[start : start + 8])
    assert stream.log_likelihood == pytest.approx(factor_model.score_samples([table])[0])


def test_categorical_dtype_sets_reference_level(factor_model):
    table = make_table().astype({"soil": pd.CategoricalDtype(["unused", *SOILS])})
    for X in [table], [pl.from_pandas(make_table()).cast({"soil": pl.Enum(SOILS)})]:
        model = make_model(["soil", "z"], ["z", "soil"]).fit(X)
        assert model.covariate_categories_[1].tolist() == SOILS.tolist()
        assert model.log_likelihood_ == pytest.approx(factor_model.log_likelihood_, abs=0.01)


def test_factor_may_be_modelled_by_another_family():
    emissions = {"y": Regression(["soil"]), "soil": Categorical()}
    model = HMM(2, emissions=emissions).fit([make_table()[["y", "soil"]]])
    frames, states = model.sample(4000, random_state=0)
    y = frames[:, 0].astype(float) - 6 * states
    means = [y[frames[:, 1] == soil].mean() for soil in SOILS]
    assert_allclose(np.diff(means), [1, -2], atol=0.4)


def test_factor_in_classifier_and_frame_labeller():
    X = [make_table(seed, 200) for seed in range(6)]
    explicit = [add_indicators(table).drop(columns="soil") for table in X]
    y = np.arange(6) % 2
    scores = HMMClassifier(make_model(["soil"], ["soil"])).fit(X, y).decision_function(X)
    model = HMMClassifier(make_model(["peat", "sand"], ["peat", "sand"])).fit(explicit, y)
    assert_allclose(scores, model.decision_function(explicit))
    labels = [1 * (table.y > 3) for table in X]
    model = SensoryMotorHMM(1, emissions={"y": Regression(["soil", "z"])}).fit(X, labels)
    assert model.emissions_["y"].coef_.shape == (2, 1, 3)
    assert model.score(X, labels) > 0.9


def test_bag_merges_levels_of_partitions():
    dask_bag = pytest.importorskip("dask.bag")
    X = [make_table().query("soil != 'clay'"), make_table(1)]
    with pytest.importorskip("dask").config.set(scheduler="sync"):
        model = make_model(["soil"], ["soil"]).fit(dask_bag.from_sequence(X, 1))
    expected = make_model(["soil"], ["soil"]).fit(X)
    assert_allclose(model.transition_coef_, expected.transition_coef_, atol=0.01)
    assert_allclose(model.mean_durations_, expected.mean_durations_, rtol=0.01)


def test_unknown_level_raises(factor_model):
    table = make_table().replace("peat", "rock")
    with pytest.raises(ValueError, match=r"'soil' holds 'rock'.*\['clay', 'peat', 'sand'\]"):
        factor_model.predict([table])


def test_partly_numeric_text_is_rejected_as_factor():
    table = make_table().astype({"z": str})
    assert make_model(["z"], ["z"]).fit([table]).covariate_categories_ == [None]
    table.loc[7, "z"] = "#N/A"
    with pytest.raises(ValueError, match=r"'z'.*#N/A"):
        make_model(["z"], None).fit([table])


def test_too_many_levels_raise():
    table = make_table().assign(soil=[f"id{index}" for index in range(900)])
    with pytest.raises(ValueError, match="900 levels"):
        make_model(["soil"], None).fit([table])


@pytest.mark.parametrize("columns", [["y", "z", "soil"], ["y"]])
def test_covariates_are_added_to_fitted_model(columns):
    table = make_table()
    initial = HMM(2, emissions={"y": Gaussian()}).fit([table[columns]])
    params = {"transition_covariates": ["soil", "z"]}
    model = HMM(init=initial, **params).fit([table])
    expected = HMM(2, emissions={"y": Gaussian()}, start="free", **params).fit([table])
    assert_allclose(model.transition_coef_, expected.transition_coef_, atol=0.02)


def test_category_encoder_rejects_column_mismatch():
    with pytest.raises(ValueError, match="describes 1 columns, but reads 2"):
        CategoryEncoder(Layout(2), [0, 1], [None])


@pytest.mark.parametrize("shared", [[], ["inputs"], ["intercept", "inputs"]])
def test_offset_does_not_change_slope_errors(shared):
    def compute_summary(offset):
        table = make_table().assign(y=lambda table: table.y**2)  # variances switch too
        X = [table.assign(z=0.01 * table.z + offset)]
        model = make_model(["z"], ["z"]).set_params(emissions__y__shared=shared)
        return model.fit(X).summary(X)["std_error"]

    expected, errors = compute_summary(0), compute_summary(2000)
    slopes = expected.filter(like="z]").index
    assert_allclose(errors[slopes], expected[slopes], rtol=0.01)
    # Far from the data, the intercept's error is the slope's times the distance.
    slope_error = errors["transition_coef[0, 1, z]"]
    assert errors["transition_coef[0, 1, intercept]"] == pytest.approx(2000 * slope_error, 0.01)


@pytest.mark.parametrize("shared", [[], ["inputs"]])
def test_collinear_regressors_are_not_counted(shared):
    table = add_indicators(make_table())
    X = [table.assign(year=2024.1, clay=table.soil == "clay", kelvin=273 + table.z)]

    def fit_model(columns):
        return make_model(columns, columns).set_params(emissions__y__shared=shared).fit(X)

    expected = fit_model(["z", "soil"])
    model = fit_model(["year", "z", "kelvin", "peat", "sand", "clay"])
    assert model.n_parameters_ == expected.n_parameters_
    assert model.n_aliased_parameters_ == 3 * (2 + (1 if shared else 2))
    assert model.bic(X) == pytest.approx(expected.bic(X), abs=0.1)


def test_occupancy_and_durations_follow_training_covariates():
    X, weights = [make_table(0), make_table(1, 300).assign(z=lambda t: t.z + 1)], [1, 4]
    model = make_model(["z"], ["z", "soil"]).fit(X, sample_weight=weights)
    occupancy, exit_counts = np.zeros((2, 2))
    for table, weight in zip(X, weights, strict=True):
        marginal = weight * model.startprob_
        for transmat in model.transmat_at(table[1:]):
            occupancy += marginal
            exit_counts += marginal * (1 - transmat.diagonal())
            marginal = marginal @ transmat
    assert_allclose(model.stationary_distribution_, occupancy / occupancy.sum())
    assert_allclose(model.mean_durations_, occupancy / exit_counts)
    assert_allclose(model.reorder([1, 0]).mean_durations_, model.mean_durations_[::-1])


@pytest.mark.parametrize("family", [Regression(lags=2), Regression(["z"])], ids=repr)
def test_regression_without_complete_frame_raises(family):
    table = make_table()
    table.loc[::2, "y"], table.loc[1::2, "z"] = np.nan, np.nan
    with pytest.raises(ValueError, match=r"no frame of the columns \['y'\]"):
        HMM(2, emissions={"y": family}).fit([table])


@pytest.mark.parametrize("family", [Gaussian(), Regression(["z"], lags=1)], ids=repr)
def test_unobserved_frames_are_not_in_sample_size(family):
    table = make_table()[["z", "y"]]
    model = HMM(2, emissions={"y": family}).fit([table])
    padded = [pd.concat([table, table.assign(y=np.nan)], ignore_index=True)]
    frame_count = len(table) - getattr(family, "lags", 0)
    assert model.score(padded) == pytest.approx(model.log_likelihood_ / frame_count)
    assert model.bic(padded) == pytest.approx(model.bic([table]))


def test_dated_future_is_read_after_history():
    table = make_table().set_axis(pd.period_range("1950-01", periods=900, freq="M"))
    history, model = table[:800], make_model(["soil"], ["z"]).fit([table])
    expected = model.forecast([history], 6, future=[table[800:].reset_index(drop=True)])
    assert_array_equal(model.forecast([history], 6, future=[table]).mean, expected.mean)
    frames, _ = model.sample(6, after=history, future=table)
    assert_array_equal(frames[:, 1], table.z[800:806])
    with pytest.raises(ValueError, match="no row for 2016-09"):
        model.forecast([history], 6, future=[table[801:]])
    with pytest.raises(ValueError, match="2 frames after"):
        model.forecast([history], 6, future=[table[:802]])


def test_from_parameters_model_ignores_other_columns():
    chain, rates = (([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]), Poisson.from_parameters([1, 9]))
    levels = Gaussian.from_parameters([[0.0], [6.0]], [[1.0], [1.0]])
    table = make_table().assign(count=lambda t: (t.y > 3) * 8 + (t.z > 0))
    model = HMM.from_parameters(*chain, {"count": rates, "y": levels})
    X = [table[["count", "y"]]]
    assert model.score([table]) == model.score(X)
    assert model.start_stream().update(table).states.size
    refitted = HMM(init=model).fit([table])
    assert refitted.feature_names_in_.tolist() == list(table)
    assert refitted.log_likelihood_ == pytest.approx(HMM(init=model).fit(X).log_likelihood_)
    by_position = HMM.from_parameters(*chain, {0: rates, 1: levels})
    wide = [table[["count", "y", "z"]].to_numpy()]
    assert by_position.score(wide) == model.score(X)
    assert HMM(init=by_position).fit(wide).n_features_in_ == 3


@pytest.mark.parametrize("is_gaussian", [True, False])
def test_shared_step_solves_joint_system(rng, is_gaussian):
    S, D, P, is_shared = 3, 4, 5, np.array([False, True, True, False, True])
    factors = rng.normal(size=(S, 1 if is_gaussian else D, P, 2 * P))
    information, gradient = factors @ factors.mT, rng.normal(size=(S, D, P))
    factors = rng.normal(size=(S, D, 2 * D)) * rng.lognormal(0, 2, (S, D, 1))
    covariances = factors @ factors.mT if is_gaussian else None
    step = solve_step(information, gradient, covariances, is_shared, np.ones(P, bool))
    residual = gradient - (information @ step[..., None])[..., 0]
    residual = np.linalg.solve(covariances, residual) if is_gaussian else residual
    assert not np.ptp(step[..., is_shared], axis=0).any()
    assert_allclose(residual[..., ~is_shared], 0, atol=1e-6)
    assert_allclose(residual[..., is_shared].sum(axis=0), 0, atol=1e-6)


def test_shared_lags_need_memory_quadratic_in_columns(rng):
    X = [rng.normal(size=(600, 40))]
    model = HMM(2, emissions=Regression(lags=2, shared=["lags"]), n_init=1, max_iter=1, tol=0)
    tracemalloc.start()
    try:
        model.fit(X)
        assert tracemalloc.get_traced_memory()[1] < 30e6  # the joint system has 84 MB
    finally:
        tracemalloc.stop()
