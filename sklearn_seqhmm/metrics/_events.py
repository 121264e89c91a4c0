"""The event-based F1 score, which matches predicted segments to true ones."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .._data.labels import check_comparable, validate_labels
from .._segmentation.graph.segments import Segments
from .._validation import check_number
from ._frames import validate_label_pair, validate_labelled_weights
from ._scorer import Scorer


def event_f1_score(
    y_true: Any,
    y_pred: Any,
    *,
    background: Hashable = None,
    min_overlap: float = 0.5,
    sample_weight: Any = None,
) -> float:
    """Compute the F1 score of events, which are runs of frames with one label.

    A predicted event matches a true one if it has the same label, and their
    intersection over union exceeds `min_overlap`. Each event has at most one match.

    Unlabelled frames are excluded from both, and each labelled span is scored as a
    separate sequence. So no event crosses unlabelled frames, however few.

    Parameters
    ----------
    y_true : collection of n_sequences array-likes of shape (n_frames,)
        The true labels of each sequence. None, NaN, `pd.NA` or a masked entry marks an
        unlabelled frame or sequence.
    y_pred : collection of n_sequences array-likes of shape (n_frames,)
        The predicted labels.
    background : label, default=None
        The label whose runs are not events. With None, every run is one.
    min_overlap : float, default=0.5
        The intersection over union that a match must exceed, from 0 to 1. At 1, the
        events must coincide.
    sample_weight : array-like of shape (n_sequences,), default=None
        The weight of every event of each sequence.

    Returns
    -------
    score : float
        ``2 * matches / (true events + predicted events)``, over all the sequences and
        labels. It is 1 if neither has an event.

    Examples
    --------
    >>> from sklearn_seqhmm.metrics import event_f1_score
    >>> event_f1_score([[0, 1, 1, 1, 0, 2]], [[0, 0, 1, 1, 0, 1]], background=0)
    0.5
    """
    min_overlap = check_number("min_overlap", min_overlap, 0, 1)
    true_labels, predicted_labels = validate_label_pair(y_true, y_pred)
    weights = validate_labelled_weights(sample_weight, true_labels)
    # Unit weights, so that the spans cover sequences of weight 0 too.
    spans = Segments.from_labels(
        true_labels.is_labelled, true_labels.lengths, np.ones(len(weights))
    )
    spans = spans.select(spans.labels)
    true_events, predicted_events = (
        Segments.from_labels(labels, spans.lengths, weights[spans.sequences])
        for labels in (true_labels.joined, predicted_labels[true_labels.is_labelled])
    )
    if background is not None:
        label = validate_labels([background], name="background")
        check_comparable(true_labels.joined, label, "y_true and background")
        true_events, predicted_events = (
            runs.select(runs.labels != label[0]) for runs in (true_events, predicted_events)
        )
    total = true_events.weights.sum() + predicted_events.weights.sum()
    if not total:
        return 1.0
    matched = _compute_matched_weight(true_events, predicted_events, min_overlap)
    return float(2 * matched / total)


def make_event_scorer(*, background: Hashable = None, min_overlap: float = 0.5) -> Scorer:
    """Make a scorer of :func:`event_f1_score`, for sequences with a label per frame.

    Parameters
    ----------
    background : label, default=None
        The label whose runs are not events. With None, every run is one.
    min_overlap : float, default=0.5
        The intersection over union that a match must exceed.

    Returns
    -------
    scorer : callable
        `scorer(estimator, X, y)`, for the `scoring` of scikit-learn's searches.

    Examples
    --------
    >>> from sklearn_seqhmm.metrics import make_event_scorer
    >>> make_event_scorer(background="quiet")
    event_scorer(background=quiet, min_overlap=0.5)
    """
    min_overlap = check_number("min_overlap", min_overlap, 0, 1)
    return Scorer(_event, {"background": background, "min_overlap": min_overlap})


def _compute_matched_weight(
    true_events: Segments, predicted_events: Segments, min_overlap: float
) -> float:
    """Return the weight of the largest one-to-one matching of events."""
    true_ends = true_events.begins + true_events.lengths
    predicted_ends = predicted_events.begins + predicted_events.lengths
    # True event i overlaps counts[i] predicted events, starting at first[i].
    first = predicted_ends.searchsorted(true_events.begins, side="right")
    counts = predicted_events.begins.searchsorted(true_ends) - first
    i = np.arange(len(counts)).repeat(counts)
    j = np.arange(len(i)) + (first - counts.cumsum() + counts)[i]
    overlap = np.minimum(true_ends[i], predicted_ends[j])
    true_begins, predicted_begins = true_events.begins[i], predicted_events.begins[j]
    overlap -= np.maximum(true_begins, predicted_begins)
    iou = overlap / (true_events.lengths[i] + predicted_events.lengths[j] - overlap)
    is_match = (true_events.labels[i] == predicted_events.labels[j]) & (
        (iou > min_overlap) | (iou == 1)
    )
    # Pairs never cross in time, so greedily taking the earliest unmatched one is
    # optimal.
    weight, last_true, last_predicted = 0.0, -1, -1
    for true_index, predicted_index in zip(i[is_match].tolist(), j[is_match].tolist(), strict=True):
        if true_index > last_true and predicted_index > last_predicted:
            weight += true_events.weights[true_index]
            last_true, last_predicted = true_index, predicted_index
    return weight


def _event(estimator: Any, X: Any, y: Any, sample_weight: Any, **options: Any) -> float:
    predicted_labels = estimator.predict(X)
    return event_f1_score(y, predicted_labels, sample_weight=sample_weight, **options)
