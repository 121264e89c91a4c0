"""Likelihoods, posteriors, paths and updates, against the log-domain reference."""

import numpy as np
import pytest
import reference
from assertions import assert_em_step_matches_reference, assert_inference_matches_reference
from factories import (
    GAUSSIAN_CONFIGS,
    TRANSITION_PATTERNS,
    make_random_chain,
    make_random_model,
    sample_sequences,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from sklearn_seqhmm import GaussianHMM

pytestmark = pytest.mark.usefixtures("both_layouts")


@pytest.mark.parametrize("pattern", TRANSITION_PATTERNS)
@pytest.mark.parametrize("n_states", [1, 2, 3, 4, 5, 8, 9, 13, 17, 35, 64, 300])
def test_sizes_and_patterns_match_reference(rng, n_states, pattern):
    model = make_random_model(rng, n_states, 3, pattern)
    assert_inference_matches_reference(
        model, sample_sequences(model, [1, 2, 7, 33] if n_states > 99 else [1, 32, 64, 131])
    )


@pytest.mark.parametrize("config", GAUSSIAN_CONFIGS)
@pytest.mark.parametrize("n_features", [1, 2, 7, 8, 9, 21])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_gaussian_configs_match_reference(rng, config, n_features, missing):
    model = make_random_model(rng, 3, n_features, **GAUSSIAN_CONFIGS[config])
    X = sample_sequences(model, [1, 9, 56, 70])
    for frames in X:
        frames[rng.random(frames.shape) < missing] = np.nan
    assert_inference_matches_reference(model, X)


@given(
    seed=st.integers(0, 2**32),
    n_states=st.integers(1, 40),
    pattern=st.sampled_from(TRANSITION_PATTERNS),
    separation=st.sampled_from([1.0, 5.0, 20.0, 1000.0]),
    n_frames=st.integers(1, 150),
)
def test_improbable_state_sequences_match_reference(seed, n_states, pattern, separation, n_frames):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng, n_states, 2, pattern, separation=separation)
    states = rng.integers(n_states, size=n_frames).repeat(rng.integers(1, 9))[:n_frames]
    assert_inference_matches_reference(
        model, [model.means_[states] + rng.normal(size=(n_frames, 2))]
    )


@pytest.mark.parametrize("pattern", TRANSITION_PATTERNS)
def test_inference_matches_enumeration(rng, pattern):
    model = make_random_model(rng, 3, 2, pattern)
    X = sample_sequences(model, [6])
    logs = reference.score_gaussian(model, X[0])
    paths, joint = reference.enumerate_paths(model.startprob_, model.transmat_, logs)
    assert model.score_samples(X)[0] == pytest.approx(logsumexp(joint), rel=1e-12)
    assert_array_equal(model.predict(X)[0], paths[joint.argmax()])
    path_weights = np.exp(joint - logsumexp(joint))
    assert_allclose(model.predict_proba(X)[0], (np.eye(3)[paths].T @ path_weights).T, atol=1e-12)


def test_distant_frame_matches_reference():
    model = GaussianHMM.from_parameters(
        [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0], [5]], [[1], [1]]
    )
    assert_inference_matches_reference(model, [np.array([[0.0], [5], [60], [0]])])


def test_underflowed_state_is_recovered():
    model = GaussianHMM.from_parameters([1, 0], [[0.5, 0.5], [0, 1]], [[0], [50]], [[1], [1]])
    X = [np.repeat([50.0, 0], [3, 40])[:, None]]
    assert_inference_matches_reference(model, X)
    assert not model.predict(X)[0].any()


def test_permanent_underflow_matches_reference(rng):
    model = make_random_model(rng, 12, 2, "left-right", separation=2.0)
    frames = model.means_.repeat(80, axis=0)
    assert_inference_matches_reference(model, [frames + 3 * rng.normal(size=frames.shape)])


def test_gradual_underflow_is_recovered():
    model = GaussianHMM.from_parameters([0.5, 0.5], np.eye(2), [[0], [2]], [[1], [1]])
    assert_inference_matches_reference(
        model, [np.repeat([2.0, 0], [n, 2 * n])[:, None] for n in (250, 400)]
    )


@pytest.mark.parametrize("pattern", ["dense", "left-right", "high in-degree"])
@pytest.mark.parametrize("n_sequences", [1, 2])
def test_multiple_checkpoint_intervals_match_reference(rng, pattern, n_sequences):
    model = make_random_model(rng, 3, 1, pattern, separation=0.3)
    X = sample_sequences(model, [17000, 5][:n_sequences])
    assert_inference_matches_reference(model, X)


@pytest.mark.parametrize("config", GAUSSIAN_CONFIGS)
def test_em_step_matches_reference(rng, config):
    model = make_random_model(rng, 3, 9 if config == "full" else 2, **GAUSSIAN_CONFIGS[config])
    assert_em_step_matches_reference(model, sample_sequences(model, [1, 2, 64, 65, 300, 700]))


@pytest.mark.parametrize("config", GAUSSIAN_CONFIGS)
@pytest.mark.parametrize("scattered", [0, 0.01, 0.3])
def test_missing_frames_and_values_match_reference(rng, config, scattered):
    model = make_random_model(rng, 2, 3, **GAUSSIAN_CONFIGS[config])
    X = sample_sequences(model, [1, 64, 900, 1100])
    for frames in X:
        frames[rng.random(len(frames)) < 0.2] = np.nan
        frames[rng.random(frames.shape) < scattered] = np.nan
    assert_inference_matches_reference(model, X)
    assert_em_step_matches_reference(model, X)


@pytest.mark.parametrize("n_features", [2, 8, 19])
def test_missing_values_with_full_covariance_match_reference(rng, n_features):
    model = make_random_model(rng, 2, n_features, **GAUSSIAN_CONFIGS["full"])
    X = sample_sequences(model, [3, 700, 900])
    for frames in X:
        frames[rng.random(frames.shape) < rng.random((len(frames), 1)) ** 2] = np.nan
    X[1][100:300, 1:] = np.nan
    assert_inference_matches_reference(model, X)
    assert_em_step_matches_reference(model, X, [1, 0.5, 2])


@pytest.mark.parametrize("pattern", TRANSITION_PATTERNS)
@pytest.mark.parametrize("n_states", [2, 5, 11, 40])
def test_em_step_matches_reference_for_each_pattern(rng, n_states, pattern):
    model = make_random_model(rng, n_states, 2, pattern)
    assert_em_step_matches_reference(model, sample_sequences(model, [3, 140, 150, 200]))


@pytest.mark.parametrize("n_states", [3, 30])
def test_em_step_matches_reference_in_log_domain(rng, n_states):
    model = make_random_model(rng, n_states, 2, "left-right", separation=8.0)
    X = sample_sequences(model, [150, 150, 150, 150])
    X[0] = np.concatenate([X[0], X[1]])
    assert_em_step_matches_reference(model, X)


def test_em_step_matches_reference_on_long_sequence(rng):
    model = make_random_model(rng, 24, 1)
    assert_em_step_matches_reference(model, sample_sequences(model, [17001]))


@pytest.mark.parametrize("lengths", [[150_001], [900] * 300])
@pytest.mark.parametrize("separation", [0.0, 0.05, 1.0])
def test_results_are_bitwise_independent_of_n_jobs(rng, lengths, separation):
    model = make_random_model(rng, 5, 4, separation=separation)
    model.transmat_ = 0.999 * np.eye(5) + 0.001 * model.transmat_
    X = sample_sequences(model, lengths)

    def iter_results(n_jobs):
        model.set_params(n_jobs=n_jobs)
        step = GaussianHMM(init=model, max_iter=2, tol=0, n_jobs=n_jobs).fit(X)
        yield from (step.means_, step.transmat_, model.score_samples(X))
        yield from map(np.concatenate, (model.predict(X), model.predict_proba(X)))

    for one, two, five in zip(iter_results(1), iter_results(2), iter_results(5), strict=True):
        assert_array_equal(one, two)
        assert_array_equal(one, five)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: x.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda x: x.astype(">f8"),
    "unaligned": lambda x: np.frombuffer(b"0" + x.tobytes(), offset=1).reshape(x.shape),
    "list": np.ndarray.tolist,
    **{
        name: lambda x, name=name: x.astype(name)
        for name in ["f2", "f4", "g", "i1", "i2", "i4", "i8", "u1", "u2", "u8", "O"]
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scores_ignore_layout_and_dtype(rng, layout):
    model = make_random_model(rng, 4, 11)
    X = [rng.integers(0, 5, (n, 11)).astype(float) for n in (1, 77)]
    other = [LAYOUTS[layout](frames) for frames in X]
    assert_array_equal(model.score_samples(other), model.score_samples(X))


@pytest.mark.parametrize("outlier", [2**31 - 1, 1e6, -1e30])
@pytest.mark.parametrize("widest", [0, 2])
@pytest.mark.parametrize("copies", [1, 9])
def test_outlier_does_not_mask_underflow(rng, outlier, widest, copies):
    model = GaussianHMM.from_parameters(
        *make_random_chain(rng, 3, "left-right"),
        [[0], [5], [10]],
        np.where(np.arange(3) == widest, 1, 0.25)[:, None],
    )
    frames = rng.normal(np.repeat([0, 5, 0, 0, 0, 5, 10], 60), 0.5)[:, None]
    frames[3] = outlier
    logs = reference.score_gaussian(model, frames)
    logs -= logs.max(axis=1, keepdims=True)
    _, expected, _ = reference.forward_backward(model.startprob_, model.transmat_, logs)
    for posteriors in model.predict_proba([frames] * copies):
        assert_allclose(posteriors, expected, atol=1e-9)
