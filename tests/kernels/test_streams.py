"""Property tests of streaming inference."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import reference
from factories import (
    GAUSSIAN_CONFIGS,
    TRANSITION_PATTERNS,
    make_labelled_sequences,
    make_random_chain,
    make_random_model,
    sample_sequences,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeClassifier

from sklearn_seqhmm import CategoricalHMM, GaussianHMMClassifier, HybridHMM, SensoryMotorHMM

seeds = st.integers(0, 2**32)
bounds = st.sampled_from([0, 1, 2, 7, 70])
timeouts = st.sampled_from(["oldest", "window"])
CYCLE = [(k, (k + 1) % 4) for k in range(4)]


def run_stream(stream, frames, rng=None):
    """Feed frames in random chunks, or in one; return labels, states and latencies."""
    split_points = (
        [] if rng is None else np.sort(rng.integers(len(frames) + 1, size=rng.integers(60)))
    )
    parts = [stream.update(chunk) for chunk in np.split(frames, split_points)] + [stream.flush()]
    fields = ("labels", "states", "latency")
    return [np.concatenate([getattr(part, name) for part in parts]) for name in fields]


def make_model_with_ties(rng, n_states, pattern):
    startprob, transmat = (1.0 * (p > 0) for p in make_random_chain(rng, n_states, pattern))
    table = np.array([[0.5, 0.5], [0.25, 0.75], [0.75, 0.25]])[rng.integers(3, size=n_states)]
    return CategoricalHMM.from_parameters(
        startprob / startprob.sum(), transmat / transmat.sum(axis=1, keepdims=True), table
    )


@given(
    seeds,
    st.integers(1, 40),
    st.sampled_from(TRANSITION_PATTERNS),
    st.sampled_from([*GAUSSIAN_CONFIGS, "ties"]),
)
def test_unbounded_stream_equals_predict(seed, n_states, pattern, config):
    rng = np.random.default_rng(seed)
    if config == "ties":
        model = make_model_with_ties(rng, n_states, pattern)
    else:
        model = make_random_model(rng, n_states, 2, pattern, **GAUSSIAN_CONFIGS[config])
    frames = sample_sequences(model, [rng.choice([1, 40, 300, 2500])], seed)[0].astype(float)
    frames[rng.random(frames.shape) < 0.02] = np.nan
    stream = model.start_stream()
    for chunking in (rng, None):  # the second run also shows that flush resets the stream
        assert_array_equal(run_stream(stream, frames, chunking)[1], model.predict([frames])[0])


def decode_bounded_reference(model, frames, bound, on_timeout):
    """Store every survivor path in full, as in the behaviour paper's listing."""
    logs, log_a = (reference.score_gaussian(model, frames), reference.log(model.transmat_))
    states, latency = [], []
    for t, row in enumerate(logs):
        if t == 0:
            scores, paths = (reference.log(model.startprob_) + row, np.arange(len(row))[:, None])
        else:
            options = scores[:, None] + log_a
            paths = np.c_[paths[options.argmax(axis=0)], np.arange(len(row))]
            scores = options.max(axis=0) + row
        alive, done = paths[scores > -np.inf], len(states)
        while done <= t and np.ptp(alive[:, done]) == 0:
            done += 1
        if t - done >= bound:
            done = done + 1 if on_timeout == "oldest" else t + 1
        done = t + 1 if t == len(logs) - 1 else done
        latency += [t - i for i in range(len(states), done)]
        states += list(paths[scores.argmax(), len(states) : done])
    return states, latency


@given(seeds, st.integers(1, 12), st.sampled_from(TRANSITION_PATTERNS), bounds, timeouts)
def test_bounded_stream_matches_reference(seed, n_states, pattern, bound, on_timeout):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng, n_states, 1, pattern)
    frames = sample_sequences(model, [150], seed)[0]
    _, states, latency = run_stream(model.start_stream(bound, on_timeout), frames, rng)
    expected = decode_bounded_reference(model, frames, bound, on_timeout)
    assert_array_equal([states, latency], expected)


def make_cycle_data(rng, n_segments):
    y = (np.arange(n_segments) % 4).repeat(rng.integers(4, 8, n_segments))
    return np.where(rng.random(len(y)) < 0.6, rng.integers(4, size=len(y)), y)[:, None], y


@pytest.fixture(
    scope="module",
    params=[
        SensoryMotorHMM(syntax=CYCLE),
        SensoryMotorHMM(2, syntax=CYCLE, syntax_order=3, duration="explicit"),
        HybridHMM(DecisionTreeClassifier(max_depth=4), syntax=CYCLE, context=(-2, 0, 3)),
        HybridHMM(DecisionTreeClassifier(), syntax=CYCLE, context=(-1,), duration="explicit"),
    ],
)
def labeller(request):
    frames, y = make_cycle_data(np.random.default_rng(0), 200)
    return request.param.fit([frames], [y])


@given(seed=seeds, bound=bounds | st.none(), on_timeout=timeouts)
def test_labels_satisfy_max_latency_and_syntax(labeller, seed, bound, on_timeout):
    rng = np.random.default_rng(seed)
    frames = rng.integers(4, size=(rng.choice([1, 3, 150]), 1))
    stream = labeller.start_stream(max_latency=bound, on_timeout=on_timeout)
    labels, states, latency = unchunked = run_stream(stream, frames)
    assert_array_equal(run_stream(stream, frames, rng), unchunked)
    assert_array_equal(labels, labeller.state_labels_[states])
    assert all(a == b or (a, b) in CYCLE for a, b in pairwise(labels))
    arrived = [t for t, frame in enumerate(frames) for _ in stream.update([frame]).labels]
    arrived += [len(frames) - 1] * len(stream.flush().labels)
    assert_array_equal(latency, arrived - np.arange(len(frames)))
    if bound is None:
        assert_array_equal(labels, labeller.predict([frames])[0])
    else:
        assert latency.max() <= bound + max(*getattr(labeller, "context", [0]), 0)


@pytest.mark.parametrize(
    "invalid_chunk",
    [np.zeros((2, 5)), np.zeros(3), np.r_[np.zeros(99), np.inf][:, None], [[np.inf]]],
)
def test_invalid_chunk_leaves_stream_unchanged(labeller, rng, invalid_chunk):
    frames, _ = make_cycle_data(rng, 12)
    expected = labeller.predict_partial(frames, final=True)
    first = labeller.predict_partial(frames[:30])
    with pytest.raises(ValueError, match="chunk"):
        labeller.predict_partial(invalid_chunk, final=True)
    remaining = [labeller.predict_partial(frames[30:]), labeller.predict_partial([], final=True)]
    assert_array_equal(np.concatenate([first, *remaining]), expected)


def test_impossible_chunk_leaves_stream_unchanged():
    stream = CategoricalHMM.from_parameters([1, 0], np.eye(2), np.eye(2)).start_stream()
    with pytest.raises(ValueError, match="probability zero"):
        stream.update([[0]] * 100 + [[1]])
    assert len(stream.update([[0]] * 5).states) == stream.n_frames == 5


@pytest.mark.parametrize("pattern", TRANSITION_PATTERNS)
def test_stream_posterior_and_likelihood_match_batch(rng, pattern):
    model = make_random_model(rng, 11, 2, pattern)
    frames = sample_sequences(model, [200])[0]
    stream = model.start_stream()
    assert_allclose(stream.posterior, model.startprob_)
    for start, stop in pairwise([0, 1, 2, 70, 200]):
        stream.update(frames[start:stop])
        assert stream.log_likelihood == pytest.approx(model.score_samples([frames[:stop]])[0])
        assert_allclose(stream.posterior, model.predict_proba([frames[:stop]])[0][-1], atol=1e-12)


@pytest.mark.parametrize("has_constant_run", [False, True])
def test_stream_class_posterior_matches_batch(rng, has_constant_run):
    X, y = make_labelled_sequences(rng)
    if has_constant_run:
        X[0] = X[0].repeat([1, 20] + [1] * (len(X[0]) - 2), axis=0)
    model = GaussianHMMClassifier(2).fit(X, y)
    assert len(model.rest_features_) == 3 * has_constant_run
    stream = model.start_stream()
    assert_allclose(stream.update([]), model.class_prior_)
    for start, stop in pairwise([0, 1, 4, 9, len(X[0])]):
        expected = model.predict_proba([X[0][:stop]])[0]
        assert_allclose(stream.update(X[0][start:stop]), expected, rtol=1e-9)
    assert_allclose(stream.flush(), expected, rtol=1e-9)
    assert_allclose(stream.posterior, model.class_prior_)


@pytest.mark.parametrize("bound", [10, None])
def test_long_stream_has_bounded_memory_and_stable_precision(rng, bound):
    model = make_random_model(rng, 5, 1)
    chunk = sample_sequences(model, [1024])[0] + 50  # each frame adds a thousand nats
    stream = model.start_stream(bound)
    second = [stream.update(chunk) for _ in range(2)][1]
    tracemalloc.start()
    for _ in range(300):
        latest = stream.update(chunk)
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes < 100_000
    assert_array_equal(latest.states, second.states)
