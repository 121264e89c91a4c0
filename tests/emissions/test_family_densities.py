"""Each family's support, extreme parameters, missing values and maximum likelihood."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from sklearn_seqhmm import HMM
from sklearn_seqhmm._kernels.emissions.gamma import estimate_stds
from sklearn_seqhmm.emissions import (
    Gamma,
    Gaussian,
    Multinomial,
    NegativeBinomial,
    Regression,
    StudentT,
    VonMises,
)


def compute_log_densities(family, values):
    """Return the log density of each frame, under a family with one state."""
    frames = np.array(values, float).reshape(len(values), 1, -1)
    return HMM.from_parameters([1], [[1]], family).score_samples(list(frames))


def fit_single_state(family, values):
    frames = np.reshape(values, (len(values), -1))
    return HMM(1, emissions=family, tol=1e-12, max_iter=500).fit([frames])


@pytest.mark.parametrize(
    ("family", "value"),
    [
        (NegativeBinomial(), -1),
        (NegativeBinomial(), 2.5),
        (Multinomial(), -1),
        (Multinomial(), 0.5),
        (Gamma(), -0.25),
        (VonMises(), 270),
        (Regression(["x"], family="bernoulli"), 2),
        (Regression(["x"], family="bernoulli"), 0.5),
        (Regression(["x"], lags=1, family="poisson"), -3),
        (Regression(["x"], family="poisson"), 1.5),
    ],
    ids=str,
)
def test_value_outside_support_raises_with_location(rng, family, value):
    columns = {"x": rng.normal(size=90), "a": [1, 0] * 45, "b": [1, np.nan, 0] * 30}
    X = [pd.DataFrame(columns) for _ in range(2)]
    model = HMM(emissions={"x": Gaussian(), ("a", "b"): family}, n_init=1).fit(X)
    X[1].loc[71, "b"] = value
    name = type(family).__name__
    message = re.escape(f"holds {value} in column 'b', but the {name} family")
    for call in (model.predict, model.fit):
        with pytest.raises(ValueError, match=f"Sequence 1 {message}"):
            call(X)


@pytest.mark.parametrize("size", [1e-3, 0.7, 9.99, 10, 1e4])
@pytest.mark.parametrize("mean", [1e-3, 4, 1e5])
def test_negative_binomial_density_matches_scipy(mean, size):
    counts = [0, 1, 2, 9, 10, 255, 256, 10**5, 10**8]
    actual = compute_log_densities(NegativeBinomial.from_parameters([mean], [1 / size]), counts)
    expected = stats.nbinom.logpmf(counts, size, size / (size + mean))
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-9)


def test_negative_binomial_without_dispersion_equals_poisson():
    actual = compute_log_densities(NegativeBinomial.from_parameters([4], [1e-15]), range(30))
    assert_allclose(actual, stats.poisson.logpmf(range(30), 4), rtol=1e-12)


@pytest.mark.parametrize("shape", [0.01, 1, 1e4])
def test_gamma_density_matches_scipy(shape):
    values = [1e-310, 1e-30, 0.5, 3, 1e40]
    family = Gamma.from_parameters([3], [3 / np.sqrt(shape)])
    expected = stats.gamma.logpdf(values, shape, scale=3 / shape)
    assert_allclose(compute_log_densities(family, values), expected, rtol=1e-9)
    assert compute_log_densities(family, [0]) == -np.inf


@pytest.mark.parametrize("concentration", [1e-6, 1, 1e5])
def test_von_mises_density_matches_scipy_when_unwrapped(concentration):
    angles = np.r_[np.linspace(-50, 50, 41), np.pi, -np.pi, 2]
    actual = compute_log_densities(
        VonMises.from_parameters([2], [concentration], "radians"), angles
    )
    assert_allclose(actual, stats.vonmises.logpdf(angles, concentration, 2), rtol=1e-10)


def test_multinomial_conditions_on_frame_total():
    counts = np.array([[0, 0, 0], [1, 0, 0], [300, 7, 0], [10**6, 10**6, 0], [1, 1, 1]])
    family = Multinomial.from_parameters([[0.75, 0.25, 0]])
    expected = stats.multinomial.logpmf(counts, counts.sum(axis=1), [0.75, 0.25, 0])
    assert_allclose(compute_log_densities(family, counts), expected, rtol=1e-10)
    assert compute_log_densities(family, [[3, np.nan, 0]]) == 0
    with pytest.raises(ValueError, match="two or more"):
        fit_single_state(Multinomial(), [1, 2, 3])


def compute_t_marginals(frames, mean, matrix, df):
    """Return SciPy's log density of the observed values of each frame."""
    is_observed, logs = ~np.isnan(frames), np.zeros(len(frames))
    for pattern in filter(np.any, np.unique(is_observed, axis=0)):
        rows = (is_observed == pattern).all(axis=1)
        marginal = stats.multivariate_t(mean[pattern], matrix[np.ix_(pattern, pattern)], df)
        logs[rows] = marginal.logpdf(frames[rows][:, pattern])
    return logs


@pytest.mark.parametrize("covariance_type", ["diag", "full"])
def test_student_t_maximizes_marginal_likelihood(rng, covariance_type):
    frames = stats.multivariate_t([1, -1], [[2, 1], [1, 3]], 3).rvs(400, rng)
    frames[rng.random(frames.shape) < 0.2] = np.nan
    model = fit_single_state(StudentT(covariance_type=covariance_type), frames)
    family = model.emissions_
    matrix = family.scales_[0] if covariance_type == "full" else np.diag(family.scales_[0] ** 2)
    expected = compute_t_marginals(frames, family.means_[0], matrix, family.df_[0])
    assert_allclose(compute_log_densities(family, frames), expected, rtol=1e-10)

    def compute_log_likelihood(p):
        matrix = np.diag(p[2:4]) + (covariance_type == "full") * p[4] * (1 - np.eye(2))
        return compute_t_marginals(frames, p[:2], matrix, p[5]).sum()

    fitted_parameters = np.r_[family.means_[0], matrix.diagonal(), matrix[0, 1], family.df_]
    assert abs(optimize.approx_fprime(fitted_parameters, compute_log_likelihood, 1e-6)).max() < 0.01


@pytest.mark.parametrize("df", [None, 4])
def test_student_t_fit_is_robust_to_outlier(rng, df):
    values = np.r_[rng.normal(size=500), 1e12]
    family = fit_single_state(StudentT(df), values).emissions_
    assert abs(family.means_) < 0.2
    assert 0.6 < family.scales_ < 1.1
    assert df is None or family.df_ == df


def test_gamma_fit_matches_scipy(rng):
    values = rng.gamma(0.6, 5, 300)
    shape, _, scale = stats.gamma.fit(values, floc=0)
    family = fit_single_state(Gamma(), np.r_[values, np.zeros(100), np.nan]).emissions_
    actual = np.ravel([family.means_, family.stds_, family.zero_mass_])
    assert_allclose(actual, [shape * scale, np.sqrt(shape) * scale, 0.25], rtol=1e-8)
    assert fit_single_state(Gamma(), values).n_parameters_ == 2


@pytest.mark.parametrize("concentration", [0.2, 3, 500])
def test_von_mises_fit_matches_scipy(rng, concentration):
    angles = rng.vonmises(3.1, concentration, 300)
    expected = stats.vonmises.fit(angles, fscale=1)[:2]
    family = fit_single_state(VonMises(), angles).emissions_
    assert_allclose(np.ravel([family.concentrations_, family.means_]), expected, 1e-6)


@pytest.mark.parametrize("size", [0.1, 3, 40])
def test_negative_binomial_fit_reaches_maximum_likelihood(rng, size):
    counts = rng.negative_binomial(size, size / (size + 30), 500)

    def compute_loss(log_size):
        p = special.expit(log_size - np.log(counts.mean()))
        return -stats.nbinom.logpmf(counts, np.exp(log_size), p).sum()

    optimum = optimize.minimize_scalar(compute_loss, bounds=(-5, 8))
    model = fit_single_state(NegativeBinomial(), counts)
    assert model.log_likelihood_ == pytest.approx(-optimum.fun, abs=1e-5)


def test_negative_binomial_fits_underdispersed_counts_as_poisson(rng):
    counts = rng.binomial(10, 0.5, 500)
    expected = stats.poisson.logpmf(counts, counts.mean()).sum()
    actual = fit_single_state(NegativeBinomial(), counts).log_likelihood_
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "true_family",
    [
        Gamma.from_parameters([[1], [6]], [[1], [2]], 0.1),
        NegativeBinomial.from_parameters([1, 20], [1, 0.2]),
        StudentT.from_parameters([0, 5], [1, 2], [3, 6]),
        VonMises.from_parameters([0, 3], [2, 5]),
    ],
    ids=str,
)
def test_fixed_preserves_only_named_array(true_family):
    true_model = HMM.from_parameters([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], true_family)
    X = [true_model.sample(300, 0)[0]]
    names = [name for name in vars(true_family) if name.endswith("_")]
    for fixed_name in names:
        model = HMM(init=true_model, fixed=[fixed_name[:-1]]).fit(X)
        assert (np.diff(model.history_) > -1e-8).all()
        is_unchanged = [
            np.allclose(getattr(model.emissions_, name), getattr(true_family, name), 1e-12, 0)
            for name in names
        ]
        assert_array_equal(is_unchanged, np.array(names) == fixed_name)


@pytest.mark.parametrize(
    ("family", "arguments", "name"),
    [
        (Gamma, ([1, 2], [1, 0]), "stds_"),
        (Gamma, ([1, 2], [1, 1], 1.5), "zero_mass_"),
        (NegativeBinomial, ([1, 2], [1, 1, 1]), "dispersions_"),
        (VonMises, ([0, 1], [1, -1]), "concentrations_"),
        (StudentT, ([0, 1], [1, -1], 3), "scales_"),
        (StudentT, ([0, 1], [1, 1], 0), "df_"),
        (Multinomial, ([[0.5, 0.6]],), "probabilities"),
        (Regression, ([0, 1], [[1], [2]], [1, 1]), "coef_"),
        (Regression, ([0, 1], [], None), "covariances"),
        (Regression, ([0, 1], [1, 2, 3], [1, 1]), "coef_"),
        (Regression, ([0, 1], [], [1, 1, 1]), "covariances_"),
    ],
)
def test_from_parameters_error_names_invalid_parameter(family, arguments, name):
    with pytest.raises(ValueError, match=name):
        family.from_parameters(*arguments)


def test_gamma_update_recovers_shape():
    k = np.logspace(-3, 6, 60)[:, None]
    ones, mean_logs = np.ones_like(k), special.digamma(k) - np.log(k)
    statistics = np.stack([0 * k, ones, ones, mean_logs], axis=1)
    assert_allclose(estimate_stds(statistics, ones, ones), k**-0.5, rtol=1e-8)
