import copy
import pickle
from functools import cache
from itertools import groupby

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score, log_loss, mean_absolute_error
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_seqhmm import SensoryMotorHMM
from sklearn_seqhmm.datasets import make_dyad_interactions
from sklearn_seqhmm.metrics import (
    cross_group_scores,
    edit_rate,
    event_f1_score,
    frame_accuracy_score,
    latency_curve,
    make_edit_rate_scorer,
    make_frame_scorer,
    make_motor_scorer,
    make_stream_scorer,
)

MOTOR_COLUMN = 2
X, y = make_dyad_interactions(4, n_sentences=1, return_X_y=True, random_state=0)
MODEL = SensoryMotorHMM(motor_features=[MOTOR_COLUMN]).fit(X, y)


def reverse_columns(sequences):
    return [frames[:, ::-1] for frames in sequences]


def compute_stream_accuracy(max_latency):
    model = copy.copy(MODEL).set_params(max_latency=max_latency)
    return np.mean(
        np.concatenate([model.predict_partial(x, final=True) for x in X]) == np.concatenate(y)
    )


def test_frame_accuracy_weights_frames_equally():
    y_true, y_pred = [[1, 1, 2], [2]], [[1, 1, 2], [1]]
    assert frame_accuracy_score(y_true, y_pred) == 0.75
    assert frame_accuracy_score(y_true, y_pred, normalize=False) == 3
    assert frame_accuracy_score(y_true, y_pred, sample_weight=[1, 3]) == 0.5


@pytest.mark.parametrize(
    ("y_pred", "message"), [([[1], [1, 2]], "Sequence 0"), ([["1", "2"], ["1"]], "different kinds")]
)
def test_frame_accuracy_rejects_mismatched_labels(y_pred, message):
    with pytest.raises(ValueError, match=message):
        frame_accuracy_score([[1, 2], [1]], y_pred)


def test_frame_scorer_matches_metric_on_concatenated_frames():
    y_pred = np.concatenate(MODEL.predict(X))
    f1 = make_frame_scorer(f1_score, average="macro")
    assert f1(MODEL, X, y) == f1_score(np.concatenate(y), y_pred, average="macro")
    assert f1(MODEL, X, y, [1, 1, 1, 0]) == pytest.approx(f1(MODEL, X[:3], y[:3]))
    for metric in (None, frame_accuracy_score):
        assert make_frame_scorer(metric)(MODEL, X, y) == np.mean(y_pred == np.concatenate(y))
    loss = make_frame_scorer(log_loss, response_method="predict_proba", greater_is_better=False)
    assert loss(MODEL, X, y) == -log_loss(np.concatenate(y), np.concatenate(MODEL.predict_proba(X)))
    with pytest.raises(TypeError, match="function"):
        make_frame_scorer("f1_macro")


class ConstantMotorModel:
    """A stub that generates a constant action for each `method`."""

    motor_is_continuous_ = np.array([False, True])

    def motor_columns(self, X):
        return [np.array(frames, dtype=object) for frames in X]

    def predict_motor(self, X, method):
        angle = {"mode": 2.0, "trajectory": 3.0}[method]
        return [np.array([["left", angle]] * len(x), dtype=object) for x in X]


def test_motor_scorer_skips_missing_values_and_averages_columns():
    actions = [[["left", 1.0], [None, 3.0]], [["up", np.nan], ["left", 2.0]]]
    assert make_motor_scorer()(ConstantMotorModel(), actions) == pytest.approx((2 / 3 + 0) / 2)
    trajectory_scorer = make_motor_scorer(method="trajectory")
    assert trajectory_scorer(ConstantMotorModel(), actions) == pytest.approx(
        (2 / 3 + 1 - 5 / 2) / 2
    )
    error_scorer = make_motor_scorer(mean_absolute_error, greater_is_better=False)
    assert error_scorer(ConstantMotorModel(), [[[None, 1.0]], [[None, 5.0]]], None, [3, 1]) == -1.5
    with pytest.raises(ValueError, match="no motor values"):
        error_scorer(ConstantMotorModel(), [[[None, np.nan]]])


def test_stream_scorer_applies_max_latency():
    assert compute_stream_accuracy(0) < compute_stream_accuracy(10)
    assert make_stream_scorer()(MODEL, X, y) == compute_stream_accuracy(10)
    assert make_stream_scorer(max_latency=0)(MODEL, X, y) == compute_stream_accuracy(0)
    assert make_stream_scorer(max_latency=None)(MODEL, X, y) == MODEL.score(X, y)


@pytest.mark.parametrize(
    "scorer", [make_frame_scorer(), make_motor_scorer(), make_stream_scorer()], ids=repr
)
def test_unpickled_scorer_unwraps_nested_pipeline(scorer):
    inner = make_pipeline(SensoryMotorHMM(motor_features=[MOTOR_COLUMN]))
    pipeline = make_pipeline(FunctionTransformer(reverse_columns), inner)
    pipeline.fit(reverse_columns(X), y)
    loaded = pickle.loads(pickle.dumps(scorer))
    assert loaded(pipeline, reverse_columns(X), y) == scorer(MODEL, X, y)


def test_grid_search_selects_larger_max_latency():
    search = GridSearchCV(
        SensoryMotorHMM(motor_features=[MOTOR_COLUMN]),
        {"max_latency": [0, 20]},
        scoring={"stream": make_stream_scorer(), "offline": make_frame_scorer()},
        refit="stream",
        cv=GroupKFold(2),
    ).fit(X, y, groups=range(4))
    assert search.best_params_ == {"max_latency": 20}
    assert np.ptp(search.cv_results_["mean_test_offline"]) == 0
    assert latency_curve(search, X, y, [0]).accuracy == compute_stream_accuracy(0)


def test_latency_curve_matches_stream_output():
    curve = latency_curve(MODEL, X, y, [3, 0, None], score_motor=True)
    assert curve.max_latency.tolist() == [3, 0, np.inf]
    assert_allclose(
        curve.accuracy, [compute_stream_accuracy(max_latency) for max_latency in (3, 0, None)]
    )
    assert curve.longest_latency.tolist() == [3, 0, curve.latencies[2].max()]
    assert len(curve.latencies[0]) == len(np.concatenate(y))
    assert curve.mean_latency[2] > curve.mean_latency[0] == curve.latencies[0].mean()
    generated = np.concatenate(MODEL.predict_motor(X))[:, 0]
    assert curve.motor_score[2] == np.mean(generated == np.concatenate(X)[:, MOTOR_COLUMN])
    with pytest.raises(ValueError, match="max_latency"):
        latency_curve(MODEL, X, y, [-1])


def test_cross_group_scores_trains_on_rows_and_scores_on_columns():
    group_indices = [[1, 3], [0, 2]]
    expected = [
        [
            SensoryMotorHMM(motor_features=[MOTOR_COLUMN]).fit(X[i], y[i]).score(X[j], y[j])
            for j in group_indices
        ]
        for i in group_indices
    ]
    series = pd.Series(X, index=[3, 2, 1, 0])
    groups = list("baba")
    assert_allclose(
        cross_group_scores(
            SensoryMotorHMM(motor_features=[MOTOR_COLUMN]), series, y, groups=groups
        ),
        expected,
    )
    scoring = {"labels": make_frame_scorer(), "gaze": make_motor_scorer()}
    scores = cross_group_scores(
        SensoryMotorHMM(motor_features=[MOTOR_COLUMN]), list(X), y, groups=groups, scoring=scoring
    )
    assert_allclose(scores["labels"], expected)
    assert (scores["gaze"] < scores["labels"]).all()
    with pytest.raises(ValueError, match="inconsistent"):
        cross_group_scores(SensoryMotorHMM(motor_features=[MOTOR_COLUMN]), X, y, groups=[0, 1])


@pytest.mark.parametrize(
    "y_true",
    [
        [[-1, None, 2], None, [2]],
        [np.array([-1, np.nan, 2]), [None, None], [2]],
        [pd.array([-1, pd.NA, 2]), np.nan, [2]],
        [np.ma.masked_equal([-1, 0, 2], 0), np.ma.masked_all(2), [2]],
    ],
)
def test_frame_accuracy_excludes_unlabelled_frames(y_true):
    y_pred = [[-1, 2, 2], [2, 2], [1]]
    assert frame_accuracy_score(y_true, y_pred) == 2 / 3
    assert frame_accuracy_score(y_true, y_pred, sample_weight=[1, 9, 2]) == 0.5
    with pytest.raises(ValueError, match="zero for every sequence that has a label"):
        frame_accuracy_score(y_true, y_pred, sample_weight=[0, 1, 0])


@pytest.mark.parametrize("metric", [frame_accuracy_score, event_f1_score, edit_rate])
def test_metric_rejects_missing_prediction(metric):
    with pytest.raises(ValueError, match="y_pred has a missing value"):
        metric([[1, None]], [[1, None]])


def test_scorers_and_curves_exclude_unlabelled_frames(rng):
    masks = [rng.random(len(labels)) < 0.5 for labels in y]
    masks[1][:] = False
    partial_labels = [np.where(m, labels, None) for m, labels in zip(masks, y, strict=True)]
    partial_labels[1] = None
    is_labelled, weights = np.concatenate(masks), np.array([1, 2, 3, 4])
    frame_weights = weights.repeat(list(map(len, y)))[is_labelled]
    is_correct = (np.concatenate(MODEL.predict(X)) == np.concatenate(y))[is_labelled]
    for scorer in make_frame_scorer(), make_stream_scorer(max_latency=None):
        assert_allclose(
            scorer(MODEL, X, partial_labels, weights), np.average(is_correct, weights=frame_weights)
        )
    assert_allclose(latency_curve(MODEL, X, partial_labels, [None]).accuracy, is_correct.mean())
    options = {"labels": MODEL.classes_}
    scorer = make_frame_scorer(log_loss, response_method="predict_proba", **options)
    posteriors = np.concatenate(MODEL.predict_proba(X))[is_labelled]
    loss = log_loss(
        np.concatenate(y)[is_labelled], posteriors, sample_weight=frame_weights, **options
    )
    assert_allclose(scorer(MODEL, X, partial_labels, weights), loss)


def test_event_f1_splits_events_at_unlabelled_frames():
    y_true, y_pred = [None, [1, 1, None, 1, 1], [2]], [[2], [1, 1, 2, 0, 0], [2]]
    assert event_f1_score(y_true, y_pred, background=0) == 2 * 2 / (3 + 2)
    assert event_f1_score(y_true, y_pred, background=0, sample_weight=[5, 1, 0]) == 2 / 3


@cache
def compute_levenshtein(a, b):
    if not (a and b):
        return len(a) + len(b)
    substitution = compute_levenshtein(a[1:], b[1:]) + (a[0] != b[0])
    return min(compute_levenshtein(a[1:], b) + 1, compute_levenshtein(a, b[1:]) + 1, substitution)


def make_label_list_strategy(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=6)


@given(
    st.lists(
        st.tuples(
            st.none() | make_label_list_strategy(-1, 0, 1, None),
            make_label_list_strategy(-1, 0, 1, 2),
            st.integers(0, 3),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_edit_rate_matches_recursive_definition(cases):
    edit_count = label_count = 0
    for true_labels, predicted_labels, weight in cases:
        if true_labels and len(true_labels) == len(predicted_labels):
            pairs = zip(true_labels, predicted_labels, strict=True)
            predicted_labels = [predicted for true, predicted in pairs if true is not None]
        true_labels = [label for label in true_labels or [] if label is not None]
        true_runs = tuple(label for label, _ in groupby(true_labels))
        predicted_runs = tuple(label for label, _ in groupby(predicted_labels))
        if true_runs:
            edit_count += weight * compute_levenshtein(true_runs, predicted_runs)
        label_count += weight * len(true_runs)
    assume(label_count)
    y_true, y_pred, weights = zip(*cases, strict=True)
    assert_allclose(edit_rate(y_true, y_pred, sample_weight=weights), edit_count / label_count)


def test_edit_rate_scorer_is_negated_and_accepts_transcripts():
    transcripts = [[label for label, _ in groupby(p)][1:] for p in MODEL.predict(X)]
    scorer = pickle.loads(pickle.dumps(make_edit_rate_scorer()))
    assert scorer(MODEL, X, transcripts) == -len(X) / sum(map(len, transcripts))
    assert scorer(MODEL, X, transcripts, [1, 0, 0, 0]) == -1 / len(transcripts[0])
