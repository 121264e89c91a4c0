"""The edit rate between the predicted and the true order of the labels."""

from typing import Any

import numpy as np

from .._data.labels import check_comparable, validate_frame_labels, validate_label_sequences
from .._segmentation.graph import edit_distance
from .._segmentation.graph.segments import Segments
from ._frames import count_per_sequence, validate_labelled_weights
from ._scorer import Scorer


def edit_rate(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Compute the edit distance to the predicted labels, per true label.

    An edit inserts, deletes or substitutes a label, as in the word error rate. Only
    the order of the labels counts, not their times. A run of one label counts once,
    even in a transcript, since a label per frame cannot show a repeat.

    Parameters
    ----------
    y_true : collection of n_sequences array-likes of shape (n_labels,) or (n_frames,)
        The transcript of each sequence, or its label per frame. None, NaN, `pd.NA` or
        a masked entry marks an unlabelled frame or sequence. It is dropped
        before runs are found; from `y_pred` too, where that has the same length.
    y_pred : collection of n_sequences array-likes of shape (n_labels,) or (n_frames,)
        The predicted transcripts, or labels per frame.
    sample_weight : array-like of shape (n_sequences,), default=None
        The weight of each sequence's edits, and of its true labels.

    Returns
    -------
    rate : float
        The total edit distance over the total number of true runs. The best is 0,
        and insertions can make it exceed 1.

    Examples
    --------
    >>> from sklearn_seqhmm.metrics import edit_rate
    >>> transcripts = [["sit", "walk", "run", "sit"]]
    >>> edit_rate(transcripts, [["sit", "sit", "run", "run", "sit"]])
    0.25
    """
    predicted = validate_frame_labels(y_pred, name="y_pred")
    true_labels = validate_label_sequences(y_true, len(predicted.lengths), "y_true")
    check_comparable(true_labels.joined, predicted.joined, "y_true and y_pred")
    weights = validate_labelled_weights(sample_weight, true_labels)
    counts = count_per_sequence(true_labels.is_labelled, true_labels.lengths)
    is_aligned = true_labels.lengths == predicted.lengths
    is_scored = np.repeat(counts > 0, predicted.lengths)
    is_scored[is_aligned.repeat(predicted.lengths)] = true_labels.is_labelled[
        is_aligned.repeat(true_labels.lengths)
    ]
    true_runs, predicted_runs = (
        Segments.from_labels(labels, lengths[counts > 0], weights[counts > 0])
        for labels, lengths in [
            (true_labels.joined, counts),
            (predicted.joined[is_scored], count_per_sequence(is_scored, predicted.lengths)),
        ]
    )
    return edit_distance.compute_edit_rate(true_runs, predicted_runs)


def make_edit_rate_scorer() -> Scorer:
    """Make a scorer of :func:`edit_rate`, negated so that greater is better.

    Returns
    -------
    scorer : callable
        `scorer(estimator, X, y)`, for the `scoring` of scikit-learn's searches. `y`
        holds transcripts, or labels per frame.

    Examples
    --------
    >>> from sklearn_seqhmm.metrics import make_edit_rate_scorer
    >>> make_edit_rate_scorer()
    edit_rate_scorer()
    """
    return Scorer(_edit_rate, {}, greater_is_better=False)


def _edit_rate(estimator: Any, X: Any, y: Any, sample_weight: Any) -> float:
    return edit_rate(y, estimator.predict(X), sample_weight=sample_weight)
