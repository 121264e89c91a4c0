"""Switching regressions, against least squares and direct maximisation."""

import numpy as np
import pandas as pd
import pytest
import reference
from families import CASES, CHAIN
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from sklearn_seqhmm import HMM
from sklearn_seqhmm.emissions import Regression

STRICT_CONVERGENCE = {"tol": 1e-12, "max_iter": 2000}


def test_single_state_matches_least_squares_var():
    X = CASES["autoregression"].sample_sequences(150, 90)
    X[0][40, 2] = np.nan
    rows = np.vstack([np.c_[x[2:], x[1:-1, :2], x[:-2, :2]] for x in X])
    y, x = np.hsplit(rows[~np.isnan(rows).any(axis=1)], [2])
    design = np.c_[np.ones(len(x)), x]
    expected = np.linalg.lstsq(design, y, rcond=None)[0]
    residuals = y - design @ expected
    family = HMM(1, emissions=Regression([2], lags=2), **STRICT_CONVERGENCE).fit(X).emissions_
    assert_allclose(np.c_[family.intercept_[0], family.coef_[0]], expected.T, atol=1e-8)
    assert_allclose(family.covariances_[0], residuals.T @ residuals / len(y), 1e-8)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_single_state_matches_scikit_learn_glm(rng, family):
    x = rng.normal(size=(400, 2))
    if family == "bernoulli":
        y, reference_model = (rng.logistic(1 + x @ [1, -2]) > 0, LogisticRegression(C=1e12))
    else:
        y, reference_model = (rng.poisson(np.exp(5 + x @ [1, -2])), PoissonRegressor(alpha=0))
    reference_model.set_params(tol=1e-12, max_iter=1000).fit(x, y)
    model = HMM(1, emissions=Regression([1, 2], family=family), **STRICT_CONVERGENCE)
    actual = model.fit([np.c_[y, x]]).emissions_
    assert_allclose(actual.coef_.ravel(), reference_model.coef_.ravel(), rtol=1e-3)
    assert_allclose(actual.intercept_.ravel(), reference_model.intercept_, rtol=1e-3)


@pytest.mark.parametrize("n_states", [1, 2])
@pytest.mark.parametrize("scenario", ["separated", "never"])
def test_separation_gives_finite_coefficients(rng, scenario, n_states):
    x = rng.normal(size=300)
    y = x > (0.3 if scenario == "separated" else 9)
    model = HMM(n_states, emissions=Regression([1], family="bernoulli"))
    family = model.fit([np.c_[y, x]]).emissions_
    assert abs(np.c_[family.intercept_, family.coef_[:, 0]]).max() < 1e3
    assert model.log_likelihood_ > -3
    assert (np.diff(model.history_) > -1e-8).all()
    assert np.isfinite(model.score([np.c_[~y, x]]))


@pytest.mark.parametrize(
    "shared",
    [["intercept"], ["inputs"], ["lags"], ["variance"], ["lags", "inputs", "variance"]],
    ids="+".join,
)
def test_shared_terms_are_tied_and_optimal(rng, shared):
    is_low_state, x = np.tile(np.repeat([True, False], 25), 3), rng.normal(3, 1, 150)
    y = np.zeros(150)
    for t in range(1, 150):
        y[t] = rng.normal(*((x[t], 0.5) if is_low_state[t] else (4 + 2 * x[t], 1)))
        y[t] += 0.3 * y[t - 1]
    model = HMM(2, emissions=Regression([1], lags=1, shared=shared), **STRICT_CONVERGENCE)
    family = model.fit([np.c_[y, x]]).emissions_
    actual = np.c_[family.intercept_, family.coef_[:, 0], family.covariances_[:, 0]]
    is_shared = np.isin(["intercept", "inputs", "lags", "variance"], shared)
    assert_array_equal(actual[0] == actual[1], is_shared)
    assert model.n_parameters_ == 3 + 8 - len(shared)
    assert (np.diff(model.history_) > -1e-8).all()

    def compute_log_likelihood(change):
        a, b, c, variance = (actual + change.reshape(2, 4)).T[..., None]
        logs = stats.norm.logpdf(y[1:], a + b * x[1:] + c * y[:-1], np.sqrt(variance))
        logs = np.r_[[[0, 0]], logs.T]
        return reference.forward_backward(model.startprob_, model.transmat_, logs)[0]

    assert compute_log_likelihood(np.zeros(8)) == pytest.approx(model.log_likelihood_)
    gradient = optimize.approx_fprime(np.zeros(8), compute_log_likelihood, 1e-7).reshape(2, 4)
    assert abs(np.where(is_shared, gradient.sum(axis=0), gradient)).max() < 0.02


@pytest.mark.parametrize("name", ["autoregression", "logit", "log-linear"])
@pytest.mark.parametrize("term", ["intercept", "inputs"])
def test_shared_term_is_tied_in_every_family(name, term):
    params = CASES[name].unfitted_emissions.get_params() | {"shared": term}
    X = CASES[name].sample_sequences(300)
    for init in ("auto", CASES[name].true_model):
        model = HMM(2, emissions=Regression(**params), init=init).fit(X)
        family = model.emissions_
        actual = family.intercept_ if term == "intercept" else family.coef_[..., 0]
        assert_array_equal(*actual)
        assert (np.diff(model.history_) > -1e-8).all()


@pytest.mark.parametrize("name", ["autoregression", "logit"])
@pytest.mark.parametrize("fixed_name", ["intercept", "coef"])
def test_fixed_preserves_only_named_coefficients(name, fixed_name):
    case = CASES[name]
    model = HMM(init=case.true_model, fixed=[fixed_name]).fit(case.sample_sequences(300))
    for attribute in ("intercept", "coef"):
        pair = (
            getattr(family, f"{attribute}_") for family in (model.emissions_, case.true_emissions)
        )
        assert np.array_equal(*pair) == (attribute == fixed_name)
    assert (np.diff(model.history_) > -1e-8).all()


@pytest.mark.parametrize("name", ["regression", "logit"])
def test_fit_is_invariant_to_input_offset_and_scale(name):
    case = CASES[name]
    (frames,) = case.sample_sequences(400)
    rescaled = np.c_[frames[:, :-1], 1e9 + 1e4 * frames[:, -1]]
    original_model, rescaled_model = (
        case.make_model(**STRICT_CONVERGENCE).fit([x]) for x in (frames, rescaled)
    )
    assert original_model.log_likelihood_ == pytest.approx(rescaled_model.log_likelihood_, abs=1e-3)


def test_fit_is_invariant_to_constant_and_duplicate_inputs():
    (frames,) = CASES["regression"].sample_sequences(300)
    extended = np.c_[frames, frames[:, 1], np.full(300, 0.1)]
    expected = CASES["regression"].make_model(**STRICT_CONVERGENCE).fit([frames]).log_likelihood_
    model = HMM(2, emissions=Regression([1, 2, 3, 4]), **STRICT_CONVERGENCE).fit([extended])
    assert model.log_likelihood_ == pytest.approx(expected, abs=1e-4)
    assert abs(model.emissions_.coef_).max() < 10


def test_missing_response_is_marginalized():
    matrix = np.array([[1.0, 0.5], [0.5, 2.0]])
    family = Regression.from_parameters([[0, 1]], [[[1], [2]]], [matrix], inputs=[2])
    model = HMM.from_parameters([1], [[1]], family)
    X = [[[np.nan, 3.0, 0.5]], [[1.0, 3.0, np.nan]]]
    expected = [stats.norm.logpdf(3, 2, np.sqrt(2)), 0]
    assert_allclose(model.score_samples(np.array(X)), expected)


def test_inputs_are_selected_by_name():
    case = CASES["regression"]
    (frames,) = case.sample_sequences(100)
    true_family = case.true_emissions
    named = Regression.from_parameters(
        true_family.intercept_,
        true_family.coef_,
        true_family.covariances_,
        inputs=["gap", "prices"],
    )
    table = pd.DataFrame(frames, columns=["rate", "gap", "prices"]).iloc[:, ::-1]
    model = HMM.from_parameters(*CHAIN, {"rate": named})
    assert model.score([table]) == case.true_model.score([frames])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"family": "gamma"}, "family"),
        ({"shared": ["slope"]}, "shared"),
        ({"shared": 3}, "shared"),
        ({"lags": -1}, "lags"),
        ({"inputs": [7]}, "7"),
        ({"inputs": [0, 1, 2]}, "column"),
    ],
)
def test_fit_error_names_invalid_parameter(params, message):
    with pytest.raises(ValueError, match=message):
        HMM(emissions=Regression(**params)).fit(CASES["regression"].sample_sequences(30))
