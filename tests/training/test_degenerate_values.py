"""State recovery with binary columns, point masses, distant means and outliers."""

import numpy as np
import pandas as pd
import pytest
from factories import compute_matched_accuracy
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_seqhmm import (
    FisherScoreTransformer,
    GaussianHMM,
    GaussianHMMClassifier,
    SensoryMotorHMM,
)

SENTINEL = 2**31 - 1
REGIMES = np.tile([0, 1], 25).repeat(40)
parametrize_covariance_type = pytest.mark.parametrize("covariance_type", ["diag", "full"])


@parametrize_covariance_type
@pytest.mark.parametrize("n_init", ["auto", 1, 10])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
@pytest.mark.parametrize(("n_levels", "probability"), [(1, 0.5), (1, 0.05), (3, 0.3)])
def test_discrete_column_does_not_capture_states(
    rng, covariance_type, n_init, order, n_levels, probability
):
    noise = 0.1 * rng.binomial(n_levels, probability, len(REGIMES)) + 7
    X = [np.c_[rng.normal(3 * REGIMES), noise][:, order]]
    model = GaussianHMM(2, covariance_type=covariance_type, n_init=n_init).fit(X)
    assert np.mean(model.predict(X)[0] == REGIMES) > 0.98


def test_state_collapsed_on_zero_counts_warns_once(rng):
    counts = rng.poisson(np.where(REGIMES, 1, 0.1))
    with pytest.warns(UserWarning, match="State 0 .* column 'x'.*Poisson") as caught:
        GaussianHMM(2).fit([pd.DataFrame({"x": counts})])
    assert len(caught) == 1


@pytest.mark.parametrize("value", [0, -1])
def test_point_mass_does_not_capture_state(rng, value):
    steps = rng.gamma(2, np.where(REGIMES, 2, 0.3))
    X = [np.where(rng.random(len(steps)) < 0.3, value, steps)[:, None]]
    model = GaussianHMM(2).fit(X)
    assert [mass["value"] for mass in model.point_masses_] == [value]
    assert np.mean(model.predict(X)[0] == REGIMES) > 0.9


def test_zero_inflation_gets_no_state(rng):
    returns = rng.normal(0, np.where(REGIMES, 2, 1)) * (rng.random(2000) > 0.08)
    model = GaussianHMM(2).fit([returns[:, None]])
    assert np.mean(model.predict([returns[:, None]])[0] == REGIMES) > 0.9


@parametrize_covariance_type
@pytest.mark.parametrize("n_features", [1, 2])
@pytest.mark.parametrize(
    ("levels", "run_length"), [([0, 1e8], 100), ([0, 1e8], 1), (100 * np.arange(12), 1)]
)
def test_distant_means_do_not_inflate_variances(
    rng, covariance_type, n_features, levels, run_length
):
    true_states = rng.integers(len(levels), size=3000 // run_length).repeat(run_length)
    X = [np.take(levels, true_states)[:, None] + rng.normal(size=(3000, n_features))]
    model = GaussianHMM(len(levels), covariance_type=covariance_type).fit(X)
    assert_array_equal(model.predict(X)[0], true_states)
    variances = model.covariances_.reshape(len(levels), -1)[:, [0, -1]]
    assert_allclose(variances, 1, atol=0.35)


def insert_outliers(frames, values=(SENTINEL,)):
    indices = 777 + 500 * np.arange(len(values))
    contaminated, masked = frames.copy(), frames.copy()
    contaminated[indices, -1], masked[indices, -1] = values, np.nan
    return contaminated, masked


@pytest.mark.parametrize("values", [[SENTINEL], [-9999, 1e20], [9999] * 8])
@pytest.mark.parametrize(
    "params", [{}, {"n_init": 1}, {"covariance_type": "full"}, {"topology": "left-right"}]
)
@pytest.mark.filterwarnings("ignore:Column 1 repeats 9999")
def test_outliers_do_not_shift_means(rng, params, values):
    true_states = np.arange(3).repeat([3000, 3000, 4000])
    contaminated, masked = insert_outliers(
        rng.normal(5 * true_states[:, None], 1, (10_000, 2)), values
    )
    original = contaminated.copy()
    model = GaussianHMM(3, **params).fit([contaminated])
    assert_array_equal(model.predict_outliers([contaminated])[0], np.isnan(masked[:, 1]))
    assert_array_equal(contaminated, original)
    assert_allclose(model.means_, GaussianHMM(3, **params).fit([masked]).means_, 0, 1e-4)
    assert np.mean(model.predict([masked])[0] == true_states) > 0.999


@parametrize_covariance_type
@pytest.mark.parametrize("n_frames", [2000, 100_000])
def test_fit_assigns_redundant_state_to_outlier(rng, covariance_type, n_frames):
    true_states = np.cumsum(rng.random(n_frames) < 0.025) % 2
    X = [insert_outliers(rng.normal(5 * true_states[:, None]))[0]]
    model = GaussianHMM(3, covariance_type=covariance_type).fit(X)
    assert_allclose(model.means_[:, 0], [0, 5, SENTINEL], atol=0.1)
    assert_allclose(model.covariances_.ravel()[:2], 1, atol=0.15)
    assert compute_matched_accuracy(model.predict(X)[0], true_states) > 0.99
    refitted = GaussianHMM(init=model).fit(X)  # init has a state for it: no warning
    assert_allclose(refitted.means_, model.means_, atol=0.01)


def test_high_variance_burst_gets_state(rng):
    frames = rng.normal(size=(20_000, 1))
    frames[5000:5015] *= 1000
    assert GaussianHMM(2).fit([frames]).predict([frames])[0].sum() == 15


def test_supervised_fit_ignores_outlier(rng):
    contaminated, masked = insert_outliers(rng.normal(3 * REGIMES[:, None], 1, (2000, 2)))
    clips = [x.reshape(50, 40, 2) for x in (contaminated, masked)]
    for model, (X, clean), y, method in [
        (GaussianHMMClassifier(1), clips, REGIMES[::40], "decision_function"),
        (FisherScoreTransformer(GaussianHMM(2)), clips, None, "transform"),
        (
            SensoryMotorHMM(continuous_features="all"),
            ([contaminated], [masked]),
            [REGIMES],
            "score_samples",
        ),
    ]:
        actual = getattr(model.fit(X, y), method)(clean)
        assert_allclose(actual, getattr(model.fit(clean, y), method)(clean), atol=1e-2)
