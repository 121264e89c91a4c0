"""The default search escapes the local optima of each family and structure."""

import numpy as np
import pytest
from factories import compute_matched_accuracy, make_sticky_model, sample_sequences
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from sklearn_seqhmm import HMM, CategoricalHMM, GaussianHMM
from sklearn_seqhmm.emissions import Gaussian, Regression, StudentT


def make_wide_data(seed, is_persistent):
    """Return five separated states in two of 40 columns, and their path."""
    rng = np.random.default_rng(seed)
    states = np.arange(90) // 6 % 5
    states = states if is_persistent else rng.permutation(states)
    frames = rng.normal(size=(90, 40))
    frames[:, [7, 23]] += 20 * np.array([[0, 0], [0, 1], [1, 0], [1, 1], [2, 1]])[states]
    return frames, states


def make_rare_state_data(seed):
    """Return three common levels, and 14 frames far below them."""
    rng = np.random.default_rng(seed)
    levels = rng.choice([0, 1.5], 120).repeat(25)
    levels[400:480], levels[2011:2025] = 8, -12
    return (levels + rng.standard_t(6, len(levels)))[:, None]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("is_persistent", [True, False])
@pytest.mark.parametrize("family", [Gaussian(), StudentT(df=10)], ids=repr)
def test_noise_columns_do_not_hide_clear_states(family, is_persistent, seed):
    frames, states = make_wide_data(seed, is_persistent)
    model = HMM(5, emissions=family).fit([frames])
    assert compute_matched_accuracy(model.predict([frames])[0], states) == 1


@pytest.mark.parametrize("seed", range(4))
def test_fit_assigns_state_to_short_distant_span(seed):
    family = StudentT(df=4, covariance_type="tied")
    model = HMM(4, emissions=family).fit([make_rare_state_data(seed)])
    assert_allclose(model.emissions_.means_[:, 0], [-12, 0, 1.5, 8], atol=1)


@pytest.mark.parametrize("seed", range(4))
def test_progressive_mask_reaches_reference_likelihood(seed):
    transmat = np.diag([0.75, 0.7, 0.7, 0.6, 1]) + np.diag([0.2, 0.2, 0.15, 0], 1)
    transmat[:, -1] += 1 - transmat.sum(axis=1)
    table = np.eye(5)
    table[:4, :4] = softmax(-2.2 * abs(np.arange(4) - np.c_[:4]), axis=1)
    true_model = CategoricalHMM.from_parameters([0.5, 0.3, 0.1, 0.1, 0], transmat, table)
    X = [x[: 1 + np.count_nonzero(x < 4)] for x in sample_sequences(true_model, [9] * 300, seed)]
    expected = CategoricalHMM(5, init=true_model).fit(X).log_likelihood_
    assert CategoricalHMM(5, topology=transmat > 0).fit(X).log_likelihood_ > expected - 1


@pytest.mark.parametrize("seed", range(4))
def test_fit_matches_states_to_asymmetric_mask(seed):
    rng = np.random.default_rng(seed)
    transmat = 0.85 * np.eye(6) + 0.15 * np.roll(np.eye(6), 1, axis=1)
    transmat[4] = [0, 0.07, 0, 0, 0.85, 0.08]
    means = 5.0 * rng.permutation(6)[:, None]
    true_model = GaussianHMM.from_parameters([1 / 6] * 6, transmat, means, 0 * means + 1)
    model = GaussianHMM(6, topology=transmat > 0).fit(sample_sequences(true_model, [1500], seed))
    assert_allclose(model.means_, means, atol=0.5)


def test_search_uses_transition_covariates():
    # The covariate determines the state, so constant transitions show no persistence.
    rng = np.random.default_rng(3)
    covariate = rng.normal(size=600)
    states = np.digitize(covariate + 0.2 * rng.normal(size=600), [-0.5, 0.5])
    X = [np.column_stack([rng.normal(np.take([1.2, 0, 2.4], states)), covariate])]
    model = HMM(3, transition_covariates=[1]).fit(X)
    assert_allclose(model.emissions_.means_[:, 0], [0, 1.2, 2.4], atol=0.3)


@pytest.mark.parametrize("random_state", [0, 20])
def test_switching_autoregression_reaches_published_maximum(data_directory, random_state):
    path = data_directory / "series" / "sp500_weekly_abs.csv"
    returns = np.genfromtxt(path, delimiter=",", names=True)["abs_return"]
    model = HMM(2, emissions=Regression(lags=1), start="stationary")
    model.set_params(random_state=random_state).fit([returns[:, None]])
    assert model.log_likelihood_ == pytest.approx(-745.798, abs=0.01)


def test_convergence_bounds_remaining_improvement():
    # The weights represent a million frames, on which EM converges slowly.
    X = sample_sequences(make_sticky_model([[0.0], [1], [2]], self_transition=0.7), [500] * 10)
    weights = np.full(10, 200)
    model = GaussianHMM(init=make_sticky_model([[0.5], [1], [1.5]])).fit(X, sample_weight=weights)
    continued = GaussianHMM(init=model, tol=0, max_iter=100)
    continued.fit(X, sample_weight=weights)
    assert model.converged_
    assert continued.log_likelihood_ < model.log_likelihood_ + 0.5


def test_covariance_shrinkage_ignores_initialization():
    frames = make_wide_data(0, is_persistent=True)[0][:, 5:25]
    model = GaussianHMM(5, covariance_type="full", start="free").fit([frames])
    continued = GaussianHMM(init=model).fit([frames])
    assert continued.log_likelihood_ < model.log_likelihood_ + 0.5


@pytest.mark.parametrize(
    ("frames", "n_states"),
    [(make_wide_data(1, False)[0], 5), (make_rare_state_data(1), 4)],
    ids=["wide", "rare"],
)
def test_search_ignores_units_offsets_and_n_jobs(frames, n_states):
    frames = frames.copy()
    frames[30:50, 0] = np.nan
    converted = 50 + frames * np.geomspace(1e-3, 1e3, frames.shape[1])
    model = HMM(n_states, emissions=StudentT(df=5))
    expected = model.fit([frames]).predict([frames])[0]
    model.set_params(n_jobs=2).fit([converted])
    assert_array_equal(model.predict([converted])[0], expected)
