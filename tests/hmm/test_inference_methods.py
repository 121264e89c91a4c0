"""Filtering, state sampling and long-run statistics, for every emission family."""

import itertools

import numpy as np
import pytest
from covariate_models import make_true_model, simulate_table
from families import CASES, CHAIN
from numpy.testing import assert_allclose

from sklearn_seqhmm import HMM


def enumerate_paths(case, frames):
    """Return every path through the frames, and its joint probability."""
    n, b = len(frames), np.exp(case.log_density(frames))
    paths = np.array(list(itertools.product([0, 1], repeat=n)))
    p = CHAIN[0][paths[:, 0]] * CHAIN[1][paths[:, :-1], paths[:, 1:]].prod(axis=1)
    return paths, p * b[np.arange(n), paths].prod(axis=1)


@pytest.mark.parametrize("name", CASES)
def test_filtering_and_sampling_match_enumeration(name):
    case = CASES[name]
    model, (frames,) = case.true_model, case.sample_sequences(6)
    filtered, scores = model.filter_proba([frames])[0], model.score_frames([frames])[0]
    for n in range(case.lags + 2, 7):
        paths, p = enumerate_paths(case, frames[:n])
        assert_allclose(filtered[n - 1, 1], p @ paths[:, -1] / p.sum(), atol=1e-10)
        assert_allclose(scores[:n].sum(), np.log(p.sum()), rtol=1e-9)
    path_codes = model.sample_states([frames], 4000, 0)[0] @ 2 ** np.arange(6)[::-1]
    assert_allclose(np.bincount(path_codes, minlength=64) / 4000, p / p.sum(), atol=0.03)
    predicted_states = model.forecast([frames[:4]], 2, future=[frames[4:]], n_draws=10).states[0]
    assert_allclose(predicted_states, [filtered[3] @ CHAIN[1], filtered[3] @ CHAIN[1] @ CHAIN[1]])


@pytest.mark.parametrize("n_frames", [40, 5000])
@pytest.mark.parametrize("name", [*CASES, "covariates"])
def test_filtering_is_causal(rng, name, n_frames):
    if name == "covariates":
        model = make_true_model("stationary")
        frames = simulate_table(rng, 2 * n_frames).to_numpy()
    else:
        model, frames = (
            CASES[name].true_model,
            np.tile(CASES[name].sample_sequences(100)[0], (100, 1)),
        )
    stop, original = n_frames - 15, frames[:n_frames]
    modified = np.vstack([original[:stop], frames[n_frames + 7 : n_frames + 22]])
    for method in [model.filter_proba, model.score_frames]:
        expected, actual = method([original])[0], method([modified])[0]
        assert_allclose(expected[:stop], actual[:stop], rtol=1e-12, atol=1e-12)
        assert not np.allclose(expected[stop:], actual[stop:])
    assert_allclose(expected.sum(), model.score_samples([original])[0])


def test_stationary_distribution_and_mean_durations():
    model = CASES["diag"].true_model
    assert_allclose(model.stationary_distribution_, [2 / 3, 1 / 3])
    assert_allclose(model.mean_durations_, [20, 10])
    model.transmat_ = np.eye(2)
    assert_allclose(model.stationary_distribution_, CHAIN[0])
    assert not hasattr(HMM(), "mean_durations_")


def test_invalid_inference_arguments_raise(rng):
    model, X = make_true_model(), [simulate_table(rng, 9)]
    for call, message in [
        (lambda: model.forecast(X, 3), r"future must give the columns \['x'\]"),
        (lambda: model.sample(3), "future must give"),
        (lambda: model.forecast(X, 30, future=X), "9 frames, but 30"),
        (lambda: model.forecast(X, 3, future=X[0]), r"pass \[future\]"),
        (lambda: model.forecast(X, 0, future=X), "horizon"),
        (lambda: model.forecast(X, 3, (5, 95), X), "quantiles"),
        (lambda: model.sample_states(X, 10**9), "past the limit"),
        (lambda: model.summary(X, confidence=95), "confidence"),
        (lambda: CASES["custom"].true_model.summary([np.ones((3, 1))]), "own"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
