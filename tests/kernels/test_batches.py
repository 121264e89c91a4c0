"""Sequences that share a batch must not change each other's results."""

import numpy as np
import pytest
import reference
from assertions import assert_em_step_matches_reference, assert_inference_matches_reference
from factories import TRANSITION_PATTERNS, make_random_chain, make_random_model, sample_sequences
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_seqhmm import CategoricalHMM, GaussianHMM

pytestmark = pytest.mark.usefixtures("both_layouts")


@given(
    seed=st.integers(0, 2**32),
    n_states=st.integers(1, 20),
    pattern=st.sampled_from(TRANSITION_PATTERNS),
    lengths=st.lists(st.integers(1, 80), min_size=2, max_size=19),
)
def test_batch_of_mixed_lengths_matches_reference(seed, n_states, pattern, lengths):
    model = make_random_model(np.random.default_rng(seed), n_states, 2, pattern)
    assert_inference_matches_reference(model, sample_sequences(model, lengths))


@pytest.mark.parametrize("pattern", TRANSITION_PATTERNS)
@pytest.mark.parametrize("n_states", range(1, 11))
def test_weighted_em_step_matches_reference(rng, n_states, pattern):
    model = make_random_model(rng, n_states, 1, pattern)
    X = sample_sequences(model, rng.integers(1, 90, 19))
    assert_em_step_matches_reference(model, X, rng.uniform(0.1, 3, 19).tolist())


@pytest.mark.parametrize("pattern", ["dense", "left-right"])
def test_batch_with_log_fallback_matches_reference(rng, pattern):
    model = make_random_model(rng, 6, 2, pattern, separation=12.0)
    if pattern == "dense":
        model.transmat_ = np.eye(6) + 1e-150 * model.transmat_
    X = sample_sequences(model, rng.integers(30, 70, 11))
    X[4] = model.means_[::-1].repeat(9, axis=0) + rng.normal(size=(54, 2))
    assert_inference_matches_reference(model, X)


@pytest.mark.parametrize("separation", [0.02, 1.0])
@pytest.mark.parametrize("n_states", [3, 8, 70])
def test_checkpointed_paths_match_stream(rng, n_states, separation):
    model = make_random_model(rng, n_states, 1, separation=separation)
    model.transmat_ = 0.99 * np.eye(n_states) + 0.01 * model.transmat_
    X = sample_sequences(model, [1, 63, 256, 257, 700, 1024, 1025, 1900, 2000])
    for frames, path in zip(X, model.predict(X), strict=True):
        stream = model.start_stream()
        assert_array_equal(path, [*stream.update(frames).states, *stream.flush().states])


LAYOUTS = {
    "stacked": np.stack,
    "fortran": lambda X: list(map(np.asfortranarray, X)),
    "mixed order": lambda X: [np.array(x, order="CF"[i % 2]) for i, x in enumerate(X)],
    "interleaved": lambda X: np.stack(X, axis=1).swapaxes(0, 1),
    "reversed": lambda X: [x[::-1].copy()[::-1] for x in X],
    "mixed dtype": lambda X: [x.astype("fd"[i % 2]) for i, x in enumerate(X)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i2"])
@pytest.mark.parametrize("n_features", [1, 3, 8, 11])
def test_batch_posteriors_ignore_layout_and_dtype(rng, layout, dtype, n_features):
    model = make_random_model(rng, 3, n_features)
    X = list(rng.integers(-3, 4, (17, 37, n_features)).astype(dtype))
    expected = [model.predict_proba([x.astype(float)])[0] for x in X]
    assert_allclose(list(model.predict_proba(LAYOUTS[layout](X))), expected, atol=1e-12)


@pytest.mark.parametrize("n_features", [1, 3, 11])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("invalid_index", [0, 5, 18])
def test_infinity_error_names_sequence(rng, invalid_index, order, n_features):
    model = make_random_model(rng, 3, n_features)
    X = [np.array(x, order=order) for x in sample_sequences(model, rng.integers(40, 50, 19))]
    X[2][17] = np.nan
    X[invalid_index][17, -1] = -np.inf
    for method in (model.score, model.predict, model.predict_proba, GaussianHMM(2).fit):
        with pytest.raises(ValueError, match=f"Sequence {invalid_index} holds infinity"):
            method(X)


def test_impossible_sequence_does_not_affect_batch(rng):
    model = CategoricalHMM.from_parameters([1, 0], [[0.5, 0.5], [0, 1]], np.eye(2))
    # No sequence ends in a frame that could repeat indefinitely.
    X = [np.repeat([0, 1], [n, 1])[:, None] for n in rng.integers(1, 99, 19)]
    expected = np.array([(len(x) - 1) * np.log(0.5) for x in X])
    X[7], expected[7] = np.array([[0], [1], [0], [1]]), -np.inf
    assert_allclose(model.score_samples(X), expected)
    for method in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match="Sequence 7 has probability zero"):
            method(X)


@pytest.mark.parametrize("n_columns", [1, 3])
@pytest.mark.parametrize("n_states", [2, 7, 8, 9])
def test_categorical_em_step_matches_reference(rng, n_states, n_columns):
    tables = list(rng.dirichlet(np.ones(4), (n_columns, n_states)))
    model = CategoricalHMM.from_parameters(*make_random_chain(rng, n_states), tables)
    X = [1.0 * x for x in sample_sequences(model, rng.integers(1, 70, 19))]
    X[3][::2, 0] = np.nan
    counts, scores = np.zeros((n_states, 4)), []
    for frames in X:
        logs = reference.score_categorical(tables, frames)
        score, gamma, _ = reference.forward_backward(model.startprob_, model.transmat_, logs)
        counts += gamma.T @ (frames[:, :1] == range(4))
        scores.append(score)
    assert_allclose(model.score_samples(X), scores, rtol=1e-12, atol=1e-12)
    new = CategoricalHMM(init=model, max_iter=1, tol=0).fit(X)
    assert_allclose(new.emissionprob_[0], counts / counts.sum(axis=1, keepdims=True))
