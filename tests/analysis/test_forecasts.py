"""Forecasts, and sampling conditioned on a history."""

import numpy as np
import pytest
from covariate_models import TRANSITION_COEF, compute_transmats, make_true_model, simulate_table
from families import CASES, ORDERED_CASES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sklearn_seqhmm import HMM
from sklearn_seqhmm.emissions import Poisson, Regression, StudentT

DISCRETE_CASES = ["poisson", "negative binomial", "multinomial", "logit", "log-linear", "gamma"]


@pytest.mark.parametrize("name", ORDERED_CASES)
def test_forecast_intervals_have_nominal_coverage(name):
    case = CASES[name]
    X = np.array(case.sample_sequences(*[8] * 500))
    n = case.true_emissions._build_distribution().n_outputs
    forecast = case.true_model.forecast(X[:, :5], 3, (0.025, 0.975), X[:, 5:], n_draws=400)
    lower, upper = np.moveaxis(forecast.quantiles[:, :, :n], -1, 0)
    observed, means = X[:, 5:, :n], forecast.mean[..., :n]
    if name == "von mises":
        observed = means + np.angle(np.exp(1j * (observed - means)))
    else:
        errors = (observed - means).mean(axis=1)
        assert (abs(errors.mean(axis=0)) < 4 * stats.sem(errors)).all()
    coverage = ((lower <= observed) & (observed <= upper)).mean()
    assert 0.92 <= coverage <= (1 if name in DISCRETE_CASES else 0.98)


def test_forecasts_samples_and_residuals_use_covariates(rng):
    model, table = make_true_model(), simulate_table(rng, 3000)
    history, future = table[:50], table[["x"]][50:]
    A = compute_transmats(TRANSITION_COEF, future.x.to_numpy())
    filtered = model.filter_proba([history])[0][-1]
    forecast = model.forecast([history], 2, future=[future])
    assert_allclose(forecast.states[0], [filtered @ A[0], filtered @ A[0] @ A[1]])
    assert_allclose(forecast.mean[0, :, 0], 3 * forecast.states[0, :, 1])
    frames, states = model.sample(2950, 0, after=history, future=future)
    assert_array_equal(frames[:, 1], future.x)
    innovations = states[1:] - A[np.arange(1, 2950), states[:-1], 1]
    assert abs(np.mean(innovations * future.x[1:])) < 0.025
    assert stats.kstest(model.pseudo_residuals([table])[0][:, 0], "norm").pvalue > 1e-3


def test_sample_and_forecast_condition_on_history():
    family = Regression.from_parameters([[1.0]], [[[0.5, 0.25]]], [[[1e-18]]], lags=2)
    model = HMM.from_parameters([1], [[1]], family)
    history = np.array([[9.0], [4], [8]])
    assert_allclose(model.sample(2, after=history)[0][:, 0], [6, 6])
    assert_allclose(model.forecast([history], 2).mean[0, :, 0], [6, 6])


def test_modelled_input_is_sampled_before_response():
    y = Regression.from_parameters([[0.0]], [[[2.0]]], [[[1.0]]], inputs=["n"])
    model = HMM.from_parameters([1], [[1]], {"y": y, "n": Poisson.from_parameters([4])})
    frames = model.sample(4000, 0)[0]
    assert_allclose(np.std(frames[:, 0] - 2 * frames[:, 1]), 1, atol=0.05)
    assert_allclose(model.forecast([frames], 1).mean[0, 0], [8, 4], atol=0.2)


def test_cauchy_forecast_has_quantiles_and_nan_mean():
    model = HMM.from_parameters([1], [[1]], StudentT.from_parameters([[0]], [[1]], [1]))
    forecast = model.forecast([[[0.0]]], 1, 0.75)
    assert np.isnan(forecast.mean).all()
    assert_allclose(forecast.quantiles, 1)


def test_forecast_supports_many_lags_and_long_horizon():
    family = Regression.from_parameters([[1.0]], np.zeros((1, 1, 12)), [[[1]]], lags=12)
    forecast = HMM.from_parameters([1], [[1]], family).forecast([np.ones((12, 1))], 100)
    assert_allclose(forecast.mean, 1)
