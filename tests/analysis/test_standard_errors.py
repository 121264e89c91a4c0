"""Standard errors and confidence intervals from `summary`."""

import warnings

import numpy as np
import pandas as pd
import pytest
from covariate_models import make_covariate_model, make_true_model, simulate_table
from families import BUILT_IN_CASES, CASES
from numpy.testing import assert_allclose

from sklearn_seqhmm import HMM, GaussianHMM
from sklearn_seqhmm.emissions import Gaussian, Poisson


@pytest.mark.parametrize("name", [*BUILT_IN_CASES, "covariates"])
def test_confidence_intervals_have_nominal_coverage(rng, name):
    """The true values are the estimates in a summary of the true model."""
    if name == "covariates":
        true_model = make_true_model("stationary")
        model = make_covariate_model(start="stationary")
        samples = [[simulate_table(rng, 600)] for _ in range(40)]
    else:
        true_model, model = (CASES[name].true_model, CASES[name].make_model(start="stationary"))
        samples = [CASES[name].sample_sequences(1200, seed=seed) for seed in range(40)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the true parameters are not a maximum
        true_values = true_model.summary(samples[0])["estimate"]
    covered = []
    for X in samples:
        table = model.set_params(init=true_model).fit(X).summary(X).dropna()
        expected = true_values[table.index]
        covered += [*((table["lower"] <= expected) & (expected <= table["upper"]))]
    assert len(covered) > 0.8 * 40 * (len(true_values) - 2)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_single_state_standard_errors_match_closed_form(rng):
    X = [pd.DataFrame({"x": rng.normal(1e6, 1e-3, 400), "n": rng.poisson(3, 400)})]
    model = HMM(1, emissions={"x": Gaussian(), "n": Poisson()}).fit(X)
    errors = model.summary(X)["std_error"]
    assert_allclose(errors["means[0, x]"], X[0].x.std(ddof=0) / 20, rtol=1e-4)
    assert_allclose(errors["rates[0, n]"], np.sqrt(X[0].n.mean()) / 20, rtol=1e-4)
    weighted_errors = model.summary(X, sample_weight=[4])["std_error"]
    assert_allclose(2 * weighted_errors, errors, rtol=1e-4)


def test_boundary_parameter_has_nan_standard_error(rng):
    X = [rng.normal(np.repeat([0.0, 9.0], 100))[:, None]]
    table = GaussianHMM(2).fit(X).summary(X)
    assert np.isnan(table["std_error"]["transmat[1, 0]"])
    assert 0 < table["lower"]["transmat[0, 1]"] < table["upper"]["transmat[0, 1]"] < 1


@pytest.mark.parametrize("seed", range(4))
def test_probability_standard_errors_are_bounded(seed):
    rng = np.random.default_rng(seed)
    X = [rng.normal(np.arange(start, start + 90) // 9 % 3)[:, None] for start in range(0, 36, 9)]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        errors = HMM(3).fit(X).summary(X)["std_error"]
    assert not (errors.filter(regex="^(startprob|transmat)") > 0.5).any()
