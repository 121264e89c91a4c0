"""The public recursions, and statistics by arc."""

import pickle

import numpy as np
import pytest
import reference
from factories import TRANSITION_PATTERNS, make_random_chain
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logsumexp

from sklearn_seqhmm._kernels.core.sequences import Sequences
from sklearn_seqhmm._model.model import Model
from sklearn_seqhmm._parallel import Threads
from sklearn_seqhmm.emissions import Gaussian
from sklearn_seqhmm.inference import _costs, forward, forward_backward, viterbi
from sklearn_seqhmm.inference import _passes as passes
from sklearn_seqhmm.inference._arcs import Arcs

pytestmark = pytest.mark.usefixtures("both_layouts")
CALLS = [forward, forward_backward, viterbi]
CHAIN = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]


def assert_matches_reference(startprob, transmat, transmat_argument, logs):
    results = [zip(*call(startprob, transmat_argument, logs), strict=True) for call in CALLS]
    for sequence_logs, filtered, smoothed, best in zip(logs, *results, strict=True):
        total, gamma, xi = reference.forward_backward(startprob, transmat, sequence_logs)
        assert_allclose([filtered[0], smoothed[0]], total, rtol=1e-10, atol=1e-12)
        tolerance = 1e-9 + 1e-13 * abs(total)
        assert_allclose(smoothed[1], gamma, atol=tolerance)
        counts = smoothed[2].toarray() if sparse.issparse(transmat_argument) else smoothed[2]
        counts = counts.sum(axis=0) if counts.ndim == 3 else counts
        assert_allclose(counts, xi, atol=tolerance * len(sequence_logs))
        for t in {0, len(sequence_logs) // 2, len(sequence_logs) - 1}:
            expected = reference.forward_backward(startprob, transmat, sequence_logs[: t + 1])[1]
            assert_allclose(filtered[1][t], expected[t], atol=tolerance)
        path = reference.viterbi(startprob, transmat, sequence_logs)
        path_scores = [
            reference.score_path(startprob, transmat, sequence_logs, p) for p in (path, best[1])
        ]
        assert_allclose(path_scores, best[0], rtol=1e-11, atol=1e-12)


@given(
    seed=st.integers(0, 2**32),
    n_states=st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 70]),
    pattern=st.sampled_from(TRANSITION_PATTERNS),
    scale=st.sampled_from([1, 30, 1000]),
    form=st.sampled_from(["dense", "trellis", "sparse", "varying"]),
)
def test_transition_formats_match_reference(seed, n_states, pattern, scale, form):
    rng = np.random.default_rng(seed)
    startprob, transmat = make_random_chain(rng, n_states, pattern)
    lengths = rng.integers(1, 80, 3 if n_states > 20 else 10)
    logs = [rng.normal(0, scale, (n, n_states)) for n in lengths]
    forms = {
        "dense": transmat,
        "trellis": transmat,
        "sparse": sparse.coo_matrix(transmat),
        "varying": [np.tile(transmat, (n - 1, 1, 1)) for n in lengths],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_costs, "is_trellis_faster", lambda *_: form == "trellis")
        assert_matches_reference(startprob, transmat, forms[form], logs)


def test_long_sequence_with_forbidden_states_matches_reference(rng):
    chain, logs = make_random_chain(rng, 4), rng.normal(size=(30_000, 4))
    logs[:, 1:][rng.random((30_000, 3)) < 0.2] = -np.inf
    assert_matches_reference(*chain, chain[1], [logs])
    assert_matches_reference(*chain, np.tile(chain[1], (len(logs) - 1, 1, 1)), [logs])


@pytest.mark.parametrize("gap", [100, 229, 231, 599, 601, 740, 5000])
@pytest.mark.parametrize("switch_probability", [0, 1e-300, 1e-101, 1e-99])
def test_underflowed_state_is_recovered(gap, switch_probability):
    transmat = np.array([[1, switch_probability], [switch_probability, 1]], float)
    logs = np.array([[0, -gap], [0, 0], [-gap - 1, 0], [0, -gap], [-gap, 0]], float)
    assert_matches_reference(np.full(2, 0.5), transmat, np.tile(transmat, (4, 1, 1)), [logs])


@pytest.mark.parametrize("call", CALLS)
def test_results_ignore_layout_and_n_jobs(rng, call):
    startprob, lengths = rng.dirichlet(np.ones(9)), rng.integers(1, 900, 60)
    logs = [rng.normal(0, 9, (n, 9)).astype("f4").astype(float) for n in lengths]
    transmats = [rng.dirichlet(np.ones(9), (n - 1, 9)) for n in lengths]
    expected = call(startprob, transmats, logs)
    logs = [np.asfortranarray(sequence_logs, "f4") for sequence_logs in logs]
    actual = call(startprob, list(map(np.asfortranarray, transmats)), logs, n_jobs=2)
    for actual_field, expected_field in zip(actual, expected, strict=True):
        for a, b in zip(actual_field, expected_field, strict=True):
            assert_array_equal(a, b)


@pytest.mark.parametrize("n_states", [2, 7, 8, 20])
@pytest.mark.parametrize("change", [[1e-4, 0], [2, -2], [np.nan, 0], [np.inf, 0]])
@pytest.mark.parametrize("frame", [0, 70, 98])
def test_invalid_transition_row_raises(n_states, change, frame):
    transmats = np.full((99, n_states, n_states), 1 / n_states)
    transmats[frame, -1, -2:] += change
    with pytest.raises(ValueError, match=r"transmat of sequence 0 .* sum to 1"):
        forward(transmats[1, 0], transmats, np.zeros((100, n_states)))


@pytest.mark.parametrize("call", CALLS)
def test_single_frame_accepts_empty_transitions(call):
    actual = call(CHAIN[0], np.empty((0, 2, 2)), [[0.0, -np.inf]])
    assert actual[0] == pytest.approx(np.log(0.5))


def test_viterbi_tie_prefers_self_transition_then_lowest_state():
    logs = np.zeros((4, 3))
    logs[1, 2] = logs[3, :2] = -np.inf
    for transmat in np.full((3, 3), 1 / 3), np.full((3, 3, 3), 1 / 3):
        assert_array_equal(viterbi([1 / 3] * 3, transmat, logs).states, [0, 0, 2, 2])


def test_varying_transitions_match_enumeration(rng):
    startprob, logs = np.array([0.2, 0.8, 0]), rng.normal(size=(5, 3))
    transmats = rng.dirichlet(np.ones(3), (4, 3))
    paths, joint = reference.enumerate_paths(startprob, np.ones((3, 3)), logs)
    joint += np.log(transmats[np.arange(4), paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    visits, weights = np.eye(3)[paths], np.exp(joint - logsumexp(joint))
    actual = forward_backward(startprob, transmats, logs)
    assert actual.log_likelihood == pytest.approx(logsumexp(joint))
    assert_allclose(actual.posteriors, np.einsum("p,pti->ti", weights, visits))
    steps = np.einsum("p,pti,ptj->tij", weights, visits[:, :-1], visits[:, 1:])
    assert_allclose(actual.transitions, steps)
    best = viterbi(startprob, transmats, logs)
    assert best.log_probability == pytest.approx(joint.max())
    assert_array_equal(best.states, paths[joint.argmax()])


@pytest.mark.parametrize("transmat", [CHAIN[1], [CHAIN[1]] * 2])
def test_impossible_sequence_scores_minus_infinity_or_raises(transmat):
    logs = [[0, 0], [-np.inf, -np.inf], [0, 0]]
    actual = forward(CHAIN[0], transmat, logs)
    assert actual.log_likelihood == -np.inf
    assert_allclose(actual.filtered, [[0.5, 0.5], [0, 0], [0, 0]])
    for call in CALLS[1:]:
        with pytest.raises(ValueError, match="Sequence 0 has probability zero"):
            call(CHAIN[0], transmat, logs)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("transmat", "logs", "message"),
    [
        (CHAIN[1], [np.zeros((3, 2)), [[0, np.nan]]], "Sequence 1 .* NaN"),
        ([CHAIN[1]], [[0, 0], [np.inf, 0]], "plus infinity"),
        (CHAIN[1], np.zeros((2, 3)), r"shape \(n_frames, 2\)"),
        (CHAIN[1], np.zeros((0, 2)), "at least one frame"),
        (np.ones((2, 2)), np.zeros((3, 2)), "sum to 1"),
        (sparse.eye(2) * 2, np.zeros((3, 2)), "sum to 1"),
        ([CHAIN[1]] * 3, np.zeros((3, 2)), r"shape \(2, 2, 2\)"),
    ],
)
def test_invalid_input_raises(call, transmat, logs, message):
    with pytest.raises(ValueError, match=message):
        call(CHAIN[0], transmat, logs)


@pytest.mark.parametrize("separation", [1, 60])
def test_non_emitting_and_tied_state_counts_match_reference(rng, separation):
    n, emission_of = 11, np.arange(11) % 3
    full = np.zeros((n + 2, n + 2))
    full[:n, :n], full[:6, n], full[4:n, n + 1] = np.eye(n), 1, 2
    full[n, 5:n], full[n + 1, :3] = rng.random(6), rng.random(3)
    full /= full.sum(axis=1, keepdims=True)
    arcs = Arcs.sort(*full.nonzero(), full[full > 0], n)
    means, startprob = separation * np.c_[:3], np.eye(n)[0]
    family = Gaussian.from_parameters(means, np.ones((3, 1)))
    frames = rng.normal(means[rng.integers(3, size=150)])
    model = Model(startprob, arcs, (family._build_distribution(),), emission_of)
    actual = passes.run_e_step(model, Sequences([frames]), np.ones(1), Threads())

    matrix = arcs.toarray()
    logs = -0.5 * (frames - means[emission_of].T) ** 2
    _, gamma, xi = reference.forward_backward(startprob, matrix, logs)
    ratios = np.divide(xi, matrix, out=np.zeros_like(xi), where=matrix > 0)
    into, out_of = full[:n, n:], full[n:, :n]
    gradient = np.block([[ratios, ratios @ out_of.T], [into.T @ ratios, np.zeros((2, 2))]])
    assert_allclose(actual.transitions, (full * gradient)[arcs[:2]], atol=1e-7)
    occupancy = np.bincount(emission_of, gamma.sum(axis=0))
    assert_allclose(actual.emissions[0].occupancy[:, 0], occupancy, atol=1e-7)


@pytest.mark.parametrize("covariances", [[[1, 2]], [[[1, 0.5], [0.5, 2]]]])
def test_statistics_with_different_origins_are_additive(rng, covariances):
    X = list(rng.normal(size=(2, 40, 2)))

    def accumulate(mean, X):
        family = Gaussian.from_parameters([mean], covariances)
        model = Model(np.ones(1), np.ones((1, 1)), (family._build_distribution(),))
        return passes.run_e_step(model, Sequences(X), np.ones(len(X)), Threads())

    other = pickle.loads(pickle.dumps(accumulate([5, -3], X[1:])))
    total = accumulate([1, 1], X[:1]).add(other.scale_by(2))
    expected = accumulate([1, 1], [*X, X[1]])
    for a, b in zip(total.emissions[0], expected.emissions[0], strict=True):
        assert_allclose(a, b)
