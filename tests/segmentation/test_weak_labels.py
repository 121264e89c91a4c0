"""Partial labels, transcripts and the switch penalty, against enumeration."""

from itertools import groupby

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from sklearn_seqhmm import HybridHMM, SensoryMotorHMM, emissions
from sklearn_seqhmm._kernels.recursions import viterbi
from sklearn_seqhmm._model.model import Model
from sklearn_seqhmm._parallel import Threads
from sklearn_seqhmm._segmentation.graph.segments import Segments
from sklearn_seqhmm._segmentation.supervision import frame_labels as known_frames
from sklearn_seqhmm._segmentation.supervision import transcripts
from sklearn_seqhmm.metrics import edit_rate, frame_accuracy_score, make_edit_rate_scorer

SEGMENTERS = [SensoryMotorHMM(2, continuous_features="all"), HybridHMM(LogisticRegression())]
GRAPH_CONFIGS = [{}, {"duration": "explicit"}, {"syntax_order": 3}, {"topology": "ergodic"}]
parametrize_segmenter = pytest.mark.parametrize("model", SEGMENTERS, ids=lambda m: type(m).__name__)


def to_transcript(labels):
    return [label for label, _ in groupby(np.asarray(labels).tolist())]


def make_dataset(rng, n_sequences=16, overlap=1, separation=2.0):
    """Return three labels of unequal duration, with noise over `overlap` frames."""
    X, y = [], []
    for _ in range(n_sequences):
        order = rng.integers(1, 3, 8).cumsum() % 3
        y.append(order.repeat(np.array([6, 15, 40])[order] + rng.integers(0, 8, 8)))
        noise = rng.normal(size=(len(y[-1]) + overlap - 1, 3))
        noise = np.lib.stride_tricks.sliding_window_view(noise, overlap, axis=0)
        X.append(separation * np.eye(3)[y[-1]] + noise.sum(axis=2) / np.sqrt(overlap))
    return X, y


def fit_tiny_model(rng, n_states=2, **params):
    y = np.tile([0, 0, 1, 1, 1, 2, 2, 0, 0, 2, 2, 1, 1, 1], 12)
    model = SensoryMotorHMM(n_states, continuous_features="all", **params)
    return model.fit([rng.normal(y)[:, None]], [y])


def compute_state_log_densities(model, frames):
    deviations = np.sqrt(model.covariances_.ravel())
    return norm.logpdf(frames, model.means_.ravel(), deviations)[:, model.state_emissions_]


def find_best_paths(model, frames, penalty=0):
    """Return the log probability and the labels of the best path of each order."""
    log_densities = compute_state_log_densities(model, frames)
    labels = model.state_labels_.tolist()
    log_a = reference.log(model.transmat_)
    best = {
        (j, (labels[j],)): (np.log(model.startprob_[j]) + log_densities[0, j], [labels[j]])
        for j in np.flatnonzero(model.startprob_)
    }
    for row in log_densities[1:]:
        previous, best = best, {}
        for (i, order), (score, path) in previous.items():
            for j in np.flatnonzero(np.isfinite(log_a[i])):
                is_switch = labels[j] != labels[i]
                key = j, order + (labels[j],) * is_switch
                candidate = (score + log_a[i, j] + row[j] - penalty * is_switch, [*path, labels[j]])
                best[key] = max(best.get(key, candidate), candidate)
    return {order: candidate for (_, order), candidate in sorted(best.items(), key=lambda x: x[1])}


def make_full_segments(lengths, weights):
    return Segments.from_labels(np.zeros(sum(lengths), bool), np.array(lengths), np.array(weights))


def make_random_chain(rng, n=3):
    return Model(rng.dirichlet(np.ones(n)), rng.dirichlet(np.ones(n), n), ())


def marginalize_paths(chain, log_densities, accept_path):
    """Return the likelihood, posteriors and transition counts of the allowed paths."""
    paths, scores = reference.enumerate_paths(chain.startprob, chain.transmat, log_densities)
    is_allowed = np.array([accept_path(path) for path in paths])
    log_likelihood = logsumexp(scores[is_allowed])
    weights = np.exp(scores[is_allowed] - log_likelihood)
    indicators = np.eye(chain.n_states)[paths[is_allowed]]
    transition_counts = np.einsum("p,pti,ptj->ij", weights, indicators[:, :-1], indicators[:, 1:])
    return (log_likelihood, np.einsum("p,pti->ti", weights, indicators), transition_counts)


@given(st.integers(0, 10**6), st.lists(st.integers(0, 5), min_size=2, max_size=6))
def test_partial_label_e_step_matches_enumeration(seed, codes):
    rng, codes = np.random.default_rng(seed), np.minimum(codes, 3)
    chain, log_densities = make_random_chain(rng), 3 * rng.normal(size=(len(codes), 3))
    supervision = known_frames.FrameSupervision(
        make_full_segments([len(codes)], [2.0]), np.ones((3, 3), bool), codes
    )
    statistics, gamma = supervision.run_e_step(chain, log_densities, Threads())
    log_likelihood, posteriors, transition_counts = marginalize_paths(
        chain, log_densities, lambda path: ((path == codes) | (codes == 3)).all()
    )
    assert_allclose(statistics.log_likelihood, 2 * log_likelihood, atol=1e-9)
    assert_allclose(gamma, 2 * posteriors, atol=1e-9)
    assert_allclose(statistics.transitions, 2 * transition_counts, atol=1e-9)


@pytest.mark.parametrize("order", [[1], [0, 2], [2, 0, 2], [0, 1, 2, 1, 0, 1]])
def test_transcript_e_step_matches_enumeration(rng, order):
    chain, log_densities = make_random_chain(rng), 3 * rng.normal(size=(6, 3))
    supervision = transcripts.TranscriptSupervision(
        make_full_segments([6], [2.0]), np.ones((3, 3), bool), [np.array(order)]
    )
    statistics, gamma = supervision.run_e_step(chain, log_densities, Threads())
    _, posteriors, transition_counts = marginalize_paths(
        chain, log_densities, lambda path: to_transcript(path) == order
    )
    assert_allclose(gamma, 2 * posteriors, atol=1e-9)
    assert_allclose(statistics.transitions, 2 * transition_counts, atol=1e-9)


@pytest.mark.parametrize("graph_params", GRAPH_CONFIGS)
def test_align_matches_best_path_per_transcript(rng, graph_params):
    model, frames = fit_tiny_model(rng, **graph_params), rng.normal(1, 1, (6, 1))
    best = find_best_paths(model, frames)
    assert len(best) == 3 * (2**6 - 1)
    aligned = model.align([frames] * len(best), [list(order) for order in best])
    assert [labels.tolist() for labels in aligned] == [path for _, path in best.values()]


@pytest.mark.parametrize("graph_params", GRAPH_CONFIGS)
@pytest.mark.parametrize("n_states", [1, 2, 3])
@pytest.mark.parametrize("penalty", [0, 1.5, 2000])
def test_switch_penalty_applies_at_each_label_change(rng, graph_params, n_states, penalty):
    model = fit_tiny_model(rng, n_states, switch_penalty=penalty, outliers=None, **graph_params)
    for frames in rng.normal(1, 2 + penalty / 15, (3, 5, 1)):
        _, path = max(find_best_paths(model, frames, penalty).values())
        assert model.predict([frames])[0].tolist() == path
        stream = model.start_stream(max_latency=None)
        assert [*stream.update(frames).labels, *stream.flush().labels] == path


def test_switch_penalty_applies_through_non_emitting_states(rng):
    y = rng.integers(30, size=600).repeat(5)
    model = SensoryMotorHMM(continuous_features="all", switch_penalty=4)
    model.fit([rng.normal(y)[:, None]], [y])
    frames, labels = rng.normal(y[:200])[:, None], model.state_labels_
    penalised = model.transmat_ * np.exp(-4.0 * (labels[:, None] != labels))
    log_densities = compute_state_log_densities(model, frames)
    paths = (
        reference.viterbi(model.startprob_, penalised, log_densities),
        model.predict_states([frames])[0],
    )
    assert_array_equal(*paths)
    states = reference.forward_backward(model.startprob_, penalised, log_densities)[1]
    expected = (states @ (labels[:, None] == model.classes_)).argmax(axis=1)
    assert_array_equal(model.set_params(decoder="posterior").predict([frames])[0], expected)


def test_switch_penalty_applies_to_long_sequences(rng):
    model = fit_tiny_model(rng, 1, switch_penalty=3)
    frames = rng.normal(1, 1.5, (60_000, 1))
    penalised = model.transmat_ * np.exp(-3 * (1 - np.eye(3)))
    chain = model.startprob_, penalised, compute_state_log_densities(model, frames)
    model.set_params(n_jobs=2)
    assert_array_equal(model.predict([frames])[0], reference.viterbi(*chain))


def test_switch_penalty_does_not_change_probabilities(rng):
    model, X = fit_tiny_model(rng, switch_penalty=0), [rng.normal(1, 1, (50, 1))]

    def compute_outputs():
        stream = model.start_stream()
        stream.update(X[0])
        return (
            model.score_samples(X),
            *model.predict_proba(X),
            stream.posterior,
            stream.log_likelihood,
        )

    expected, labels = compute_outputs(), model.predict(X)[0]
    model.set_params(switch_penalty=10)
    for first, second in zip(expected, compute_outputs(), strict=True):
        assert_array_equal(first, second)
    assert len(to_transcript(model.predict(X)[0])) < len(to_transcript(labels))


@parametrize_segmenter
def test_selected_decoding_parameters_reduce_edit_rate(rng, model):
    X, y = make_dataset(rng, 30, 6, 2.2)
    X_test, y_test = make_dataset(rng, 30, 6, 2.2)
    model = clone(model).fit(X, y)
    selected_rate = edit_rate(y_test, model.predict(X_test))
    baseline_params = {"switch_penalty": 0} | ({"scale": 1} if hasattr(model, "scale") else {})
    assert selected_rate < 0.75 * edit_rate(
        y_test, model.set_params(**baseline_params).predict(X_test)
    )


def test_stream_reduces_auto_penalty_at_low_latency(rng):
    X, y = make_dataset(rng, 30, 6, 1.5)
    model, frames = clone(SEGMENTERS[0]).fit(X, y), np.concatenate(X)

    def predict_labels(max_latency, switch_penalty):
        model.set_params(max_latency=max_latency, switch_penalty=switch_penalty)
        return model.predict_partial(frames, final=True)

    assert 0 < model.switch_delay_ < 30
    assert_array_equal(predict_labels(0, "auto"), predict_labels(0, 0))
    assert_array_equal(predict_labels(30, "auto"), predict_labels(30, model.switch_penalty_))
    assert (predict_labels(0, model.switch_penalty_) != predict_labels(0, 0)).any()


def test_single_sequence_is_held_out_in_blocks(rng):
    X, y = (np.concatenate(arrays) for arrays in make_dataset(rng, 30, 6, 1.5))
    assert clone(SEGMENTERS[0]).fit([X], [y]).switch_penalty_ > 0


def test_single_label_clips_select_zero_penalty(rng):
    y = [np.full(30, k % 2) for k in range(60)]
    X = [rng.normal(labels)[:, None] for labels in y]
    assert clone(SEGMENTERS[0]).fit(X, y).switch_penalty_ == 0


@parametrize_segmenter
def test_sparse_labels_approach_supervised_accuracy(rng, model):
    (X, y), test = make_dataset(rng, 30), make_dataset(rng)
    y_sparse = [np.where(rng.random(len(labels)) < 0.1, labels, np.nan) for labels in y]
    supervised_accuracy = clone(model).fit(X, y).score(*test)
    assert clone(model).fit(X, y_sparse).score(*test) > supervised_accuracy - 0.015


@parametrize_segmenter
def test_missing_label_encodings_are_equivalent(rng, model):
    X, y = make_dataset(rng, 6)
    y = [labels - 1 for labels in y]  # -1 is a label like any other
    masks = [rng.random(len(labels)) < 0.7 for labels in y]
    encoders = [
        lambda labels, mask: np.where(mask, None, labels).tolist(),
        lambda labels, mask: np.where(mask, np.nan, labels),
        np.ma.masked_array,
        lambda labels, mask: pd.Series(labels, dtype="Int64").mask(mask),
    ]
    first, *others = (
        clone(model).fit(X, list(map(encode, y, masks, strict=True))) for encode in encoders
    )
    assert first.classes_.tolist() == [-1, 0, 1]
    for other in others:
        assert_array_equal(other.predict_proba(X)[0], first.predict_proba(X)[0])
    partial = list(map(encoders[0], y, masks, strict=True))
    assert first.score(X, partial) == frame_accuracy_score(partial, first.predict(X))


@parametrize_segmenter
def test_complete_labels_match_supervised_fit(rng, model):
    X, y = make_dataset(rng, 4)
    masked = [np.ma.masked_array(labels, False) for labels in y]
    expected = clone(model).fit(X, y).predict_proba(X)[0]
    assert_array_equal(clone(model).fit(X, masked).predict_proba(X)[0], expected)
    ignored = clone(model).fit([*X, X[0]], [*y, None], [1, 1, 1, 1, 0])
    assert_allclose(ignored.predict_proba(X)[0], expected, atol=1e-9)


def test_unlabelled_sequences_improve_well_specified_model():
    improvements = []
    for rng in map(np.random.default_rng, range(4)):
        X, y = make_dataset(rng, 30, separation=1.2)
        test = make_dataset(rng, 30, separation=1.2)
        model = SensoryMotorHMM(1, continuous_features="all")
        supervised_accuracy = clone(model).fit(X[:2], y[:2]).score(*test)
        improvements.append(model.fit(X, y[:2] + [None] * 28).score(*test) - supervised_accuracy)
    assert min(improvements) > -0.005
    assert max(improvements) > 0.002


@parametrize_segmenter
def test_transcripts_approach_supervised_accuracy(rng, model):
    (X, y), (X_test, y_test) = make_dataset(rng), make_dataset(rng)
    model = clone(model).set_params(supervision="transcript").fit(X, list(map(to_transcript, y)))
    label_orders = list(map(to_transcript, y_test))
    aligned = model.align(X_test, label_orders)
    assert list(map(to_transcript, aligned)) == label_orders
    assert frame_accuracy_score(y_test, aligned) > 0.97
    assert model.score(X_test, label_orders) == 1 - edit_rate(label_orders, model.predict(X_test))
    assert model.score(X_test, y_test) > 0.96


@pytest.mark.parametrize(
    "make_weak_labels", [to_transcript, lambda y: np.where(np.arange(len(y)) % 5, None, y)]
)
def test_weak_supervision_supports_mixed_columns_weights_and_n_jobs(rng, make_weak_labels):
    X, y = make_dataset(rng, 8)
    y = [np.array(["a", "b", "c"])[labels] for labels in y]
    X = [
        pd.DataFrame(
            {"x": x[:, 0], "n": rng.poisson(1 + 4 * (labels == "b")), "act": labels == "c"}
        )
        for x, labels in zip(X, y, strict=True)
    ]
    y_weak = list(map(make_weak_labels, y))
    model = SensoryMotorHMM(
        2,
        continuous_features=["x"],
        motor_features=["act"],
        emissions={"n": emissions.Poisson()},
        supervision="transcript" if make_weak_labels is to_transcript else "frames",
        duration="explicit",
    ).fit(X, y_weak)
    assert model.score(X, y) > 0.9
    assert np.mean(model.predict_motor(X)[0].ravel() == X[0]["act"]) > 0.9
    assert_array_equal(clone(model).set_params(n_jobs=2).fit(X, y_weak).means_, model.means_)
    weighted = clone(model).fit([X[1], *X], [y_weak[1], *y_weak], [0] + [1] * 8)
    assert_allclose(weighted.means_, model.means_, atol=1e-9)


def test_transcript_supports_repeated_label(rng):
    ramps = np.linspace(-3, 3, 12)[:, None] * np.eye(2)[:, None] + [[[0, 4]], [[4, 0]]]
    label_orders = rng.integers(2, size=(30, 4))
    X = [rng.normal(ramps[order].reshape(-1, 2), 0.3) for order in label_orders]
    model = SensoryMotorHMM(
        4, continuous_features="all", topology="left-right", supervision="transcript"
    )
    model.fit(X, label_orders)
    for y_pred in model.align(X, label_orders), model.predict(X):
        assert frame_accuracy_score(label_orders.repeat(12, axis=1), y_pred) > 0.99
    # Each repeat restarts at the label's first state.
    assert np.all(np.diff(model.means_[:4, 0, 0]) > 1)


def test_grid_search_supports_transcripts(rng):
    X, y = make_dataset(rng, 8)
    model = SensoryMotorHMM(1, continuous_features="all", supervision="transcript")
    grid = {"switch_penalty": [1e4, 0]}
    search = GridSearchCV(model, grid, scoring=make_edit_rate_scorer(), cv=2)
    assert search.fit(X, list(map(to_transcript, y))).best_params_ == {"switch_penalty": 0}


def test_alignment_is_independent_of_checkpoint_interval(rng, monkeypatch):
    X, y = make_dataset(rng, 40, separation=0.5)
    model = clone(SEGMENTERS[0]).fit(X, y)
    X, label_orders = [np.concatenate(X)], [to_transcript(np.concatenate(y))[::-1]]
    expected = model.align(X, label_orders)[0]
    monkeypatch.setattr(viterbi, "MAX_CHECKPOINT_DOUBLES", 1)
    assert_array_equal(model.align(X, label_orders)[0], expected)


@parametrize_segmenter
@pytest.mark.parametrize(
    ("order", "message"),
    [
        ([0, 1] * 200, "Sequence 1 has .* frames, too few for the 400 labels"),
        ([0, 7], "sequence 1 has the label 7"),
        (["0"], "mixes text"),
        ([], "Sequence 1 needs a list of one label or more"),
        ([0, None], "missing value .* label 1 of sequence 1"),
        ([1, 2, 1], "Sequence 1 breaks the syntax at label 2"),
    ],
)
def test_invalid_transcript_raises(rng, model, order, message):
    y = [np.tile([0, 1, 2], 3).repeat(10)] * 2
    X = [rng.normal(labels)[:, None] for labels in y]
    model = clone(model).set_params(syntax=[(0, 1), (1, 2), (2, 0)]).fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.align(X, [[0, 1], order])
    if 7 not in order:
        with pytest.raises(ValueError, match=message):
            model.set_params(supervision="transcript").fit(X, [[0, 1, 2], order])


@parametrize_segmenter
def test_invalid_supervision_arguments_raise(rng, model, monkeypatch):
    X, y = make_dataset(rng, 3)
    model, label_orders = clone(model).fit(X, y), list(map(to_transcript, y))
    with pytest.raises(ValueError, match="Sequence 2 holds infinity"):
        model.align([*X[:2], np.vstack([X[2], [np.inf] * 3])], label_orders)
    with pytest.raises(ValueError, match="switch_penalty"):
        clone(model).set_params(switch_penalty=-1).fit(X, y)
    with pytest.raises(ValueError, match="holds no label"):
        model.fit(X, [None] * 3)
    with pytest.raises(ValueError, match="weight of zero"):
        model.fit(X, [y[0], None, None], [0, 1, 1])
    with pytest.raises(ValueError, match="a label for every frame"):
        clone(model).set_params(supervision="transcript").fit(X, y)
    monkeypatch.setattr(transcripts, "MAX_TRELLIS_CELLS", 100)
    with pytest.raises(ValueError, match="past the limit"):
        model.align(X, label_orders)


@parametrize_segmenter
def test_unlabelled_span_too_short_for_syntax_raises(rng, model):
    model = clone(model).set_params(syntax=[(1, 0), (1, 2), (0, 1), (2, 1)])
    y = [0, 0, 1, 1, 2, 2, 1, 1] * 4
    X = [rng.normal(size=(len(y) + 3, 1))]
    assert model.fit(X, [[*y, 0, None, 2]]).classes_.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="Sequence 0 breaks the syntax at frame 34"):
        model.fit(X, [[*y, None, 0, 2]])
