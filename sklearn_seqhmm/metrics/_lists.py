"""The list ROC curve and its scorers, for lists of the sources in a recording."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._classification.lists import ListCurve, count_entries
from .._data.labels import Sources, is_indicator, validate_labels, validate_sources
from .._data.weights import validate_weights
from .._typing import FloatArray
from .._validation import check_number
from ._scorer import Scorer


def list_roc_curve(
    y_true: Any, y_score: Any, labels: Any = None, *, sample_weight: Any = None
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Compute the detection rate against the mean number of false entries per list.

    Equations 17 and 18 of the vehicle paper. A class is on a sequence's list when
    its score is strictly above the threshold.

    Parameters
    ----------
    y_true : array-like of shape (n_sequences,) or (n_sequences, n_classes)
        The label of each sequence, or an indicator matrix of its true sources.
    y_score : array-like of shape (n_sequences, n_classes)
        Scores, as from `decision_function`. With two classes it may be of shape
        (n_sequences,): the log odds of the second.
    labels : array-like of shape (n_classes,), default=None
        The class of each column of `y_score`: the estimator's `classes_`. By default,
        the sorted labels of `y_true`, or its columns.
    sample_weight : array-like of shape (n_sequences,), default=None
        The weight of each sequence.

    Returns
    -------
    false_entries : ndarray of shape (n_thresholds,)
        The mean number of classes wrongly on a list, increasing from 0.
    detection_rate : ndarray of shape (n_thresholds,)
        The fraction of all the true sources that are listed, increasing from 0.
    thresholds : ndarray of shape (n_thresholds,)
        The distinct scores in decreasing order, and then minus infinity.

    Examples
    --------
    >>> from sklearn_seqhmm.metrics import list_roc_curve
    >>> list_roc_curve(["bus", "tram"], [[2.0, -2.0], [1.0, -1.0]])
    (array([0. , 0. , 0.5, 0.5, 1. ]), array([0. , 0.5, 0.5, 1. , 1. ]),
     array([  2.,   1.,  -1.,  -2., -inf]))
    """
    scores = _validate_scores(y_score)
    classes = None if labels is None else validate_labels(labels, name="labels")
    if classes is not None and len(np.unique(classes)) < len(classes):
        raise ValueError(f"labels has a class twice: {classes.tolist()}.")
    sources = validate_sources(y_true, len(scores), classes, "y_true")
    if sources.counts.sum() > sources.is_present.sum():
        true_classes = validate_sources(y_true).classes.tolist()
        unknown = [label for label in true_classes if label not in sources.classes.tolist()]
        raise ValueError(f"y_true has classes that are not in labels: {unknown}.")
    if len(sources.classes) != scores.shape[1]:
        has_known_classes = labels is not None or is_indicator(y_true)
        raise ValueError(
            f"y_score has {scores.shape[1]} columns, but there are "
            f"{len(sources.classes)} classes."
            + ("" if has_known_classes else " Pass the estimator's classes_ as `labels`.")
        )
    curve = _compute_curve(sources, scores, sample_weight)
    return curve.false_entries, curve.detections, curve.thresholds


def make_detection_rate_scorer(max_false_entries: float = 0.5) -> Scorer:
    """Make a scorer of the detection rate at a given number of false entries.

    It evaluates the list ROC curve of the estimator's `decision_function` at the lowest
    threshold that satisfies the bound (equation 12 of the vehicle paper), so the
    estimator's own threshold is ignored. `y` is labels or an indicator matrix. A label
    that was unseen in training counts as a missed source.

    Parameters
    ----------
    max_false_entries : float, default=0.5
        The bound on the mean number of classes wrongly on a list.

    Returns
    -------
    scorer : callable
        `scorer(estimator, X, y)`, for the `scoring` of scikit-learn's searches.

    Examples
    --------
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from sklearn_seqhmm.metrics import make_detection_rate_scorer
    >>> X, y = [[0.0], [1.0], [4.0], [5.0]], ["bus", "bus", "tram", "tram"]
    >>> make_detection_rate_scorer(0.25)(RidgeClassifier().fit(X, y), X, y)
    1.0
    """
    bound = check_number("max_false_entries", max_false_entries, 0)
    return Scorer(_detection_rate, {"max_false_entries": bound})


def make_false_entries_scorer() -> Scorer:
    """Make a scorer of the mean number of false entries on the predicted lists.

    The score is **negated**, since a search takes greater to be better. `y` and the
    estimator's `predict` may each be labels or an indicator matrix.

    Returns
    -------
    scorer : callable
        `scorer(estimator, X, y)`, for the `scoring` of scikit-learn's searches.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn_seqhmm.metrics import make_false_entries_scorer
    >>> X, y = [[0.0]] * 4, ["bus", "bus", "bus", "tram"]
    >>> make_false_entries_scorer()(DummyClassifier().fit(X, y), X, y)
    -0.25
    """
    return Scorer(_false_entries, {}, greater_is_better=False)


def compute_estimator_curve(estimator: Any, X: Any, y: Any, sample_weight: Any) -> ListCurve:
    """Compute the list ROC curve of a fitted estimator; unseen labels are missed."""
    scores = _validate_scores(estimator.decision_function(X))
    sources = validate_sources(y, len(scores), np.asarray(estimator.classes_))
    return _compute_curve(sources, scores, sample_weight)


def _validate_scores(y_score: Any) -> FloatArray:
    scores = check_array(y_score, dtype=np.float64, ensure_2d=False, ensure_all_finite=False)
    if np.isnan(scores).any():
        raise ValueError(f"y_score has NaN for sequence {np.isnan(scores).nonzero()[0][0]}.")
    return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores


def _compute_curve(sources: Sources, scores: FloatArray, sample_weight: Any) -> ListCurve:
    """Count the entries, with the detections as a fraction of the true sources."""
    weights = validate_weights(sample_weight, len(scores))
    mean_count = np.average(sources.counts, weights=weights)
    if mean_count == 0:
        raise ValueError("No sequence has a true source, so the detection rate is undefined.")
    curve = count_entries(sources.is_present, scores, weights)
    return curve._replace(detections=np.minimum(curve.detections / mean_count, 1.0))


def _detection_rate(
    estimator: Any, X: Any, y: Any, sample_weight: Any, max_false_entries: float
) -> float:
    curve = compute_estimator_curve(estimator, X, y, sample_weight)
    return curve.detections[curve.find_last_within(max_false_entries)]


def _false_entries(estimator: Any, X: Any, y: Any, sample_weight: Any) -> float:
    classes = np.asarray(estimator.classes_)
    is_listed = validate_sources(estimator.predict(X), classes=classes).is_present
    is_present = validate_sources(y, len(is_listed), classes).is_present
    weights = validate_weights(sample_weight, len(is_listed))
    return np.average((is_listed & ~is_present).sum(axis=1), weights=weights)
