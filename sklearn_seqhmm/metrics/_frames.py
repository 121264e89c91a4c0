"""Frame-level scores, for sequences that have a label per frame."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._data.labels import FrameLabels, check_comparable, validate_frame_labels
from .._data.weights import validate_weights
from .._typing import Array, BoolArray, FloatArray, IntArray
from .._validation import check_option
from ._scorer import Scorer, check_metric

type Metric = Callable[..., float]


def frame_accuracy_score(
    y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None
) -> float:
    """Compute the fraction of all labelled frames whose label is correct.

    Parameters
    ----------
    y_true : collection of n_sequences array-likes of shape (n_frames,)
        The true labels of each sequence. None, NaN, `pd.NA` or a masked entry marks an
        unlabelled frame or sequence, which is excluded.
    y_pred : collection of n_sequences array-likes of shape (n_frames,)
        The predicted labels.
    normalize : bool, default=True
        If False, count the correct frames instead.
    sample_weight : array-like of shape (n_sequences,), default=None
        The weight of every frame of each sequence.

    Returns
    -------
    score : float
        The accuracy, in which a long sequence has more weight than a short one.

    Examples
    --------
    >>> from sklearn_seqhmm.metrics import frame_accuracy_score
    >>> frame_accuracy_score([["a", "a", "b"], ["b"]], [["a", "b", "b"], ["b"]])
    0.75
    """
    return score_frames(y_true, y_pred, sample_weight, None, normalize=normalize)


def make_frame_scorer(
    metric: Metric | None = None,
    *,
    response_method: str = "predict",
    greater_is_better: bool = True,
    **kwargs: Any,
) -> Scorer:
    """Make a scorer that applies a metric to the frames of all sequences at once.

    Frames without a label in `y` are excluded.

    Parameters
    ----------
    metric : callable, default=None
        `metric(y_true, y_pred, **kwargs)` on flat arrays, such as
        :func:`sklearn.metrics.f1_score`. None is accuracy.
    response_method : {"predict", "predict_proba"}, default="predict"
        The method whose output the metric receives. With two classes, it receives the
        probability of the second.
    greater_is_better : bool, default=True
        If False, the metric is a loss, and the scorer negates it.
    **kwargs : dict
        Passed to `metric`.

    Returns
    -------
    scorer : callable
        `scorer(estimator, X, y)`, for the `scoring` of scikit-learn's searches.

    Examples
    --------
    >>> from sklearn.metrics import f1_score
    >>> from sklearn_seqhmm.metrics import make_frame_scorer
    >>> make_frame_scorer(f1_score, average="macro")
    frame_scorer(metric=f1_score, average=macro)
    """
    check_metric(metric)
    check_option("response_method", response_method, ("predict", "predict_proba"))
    if response_method == "predict_proba" and metric is None:
        raise ValueError(
            "response_method='predict_proba' needs a metric, such as log_loss, but metric is None."
        )
    score = _frame if response_method == "predict" else _frame_proba
    return Scorer(score, {"metric": metric, **kwargs}, greater_is_better)


def score_frames(
    y_true: Any, y_pred: Any, sample_weight: Any, metric: Metric | None, **kwargs: Any
) -> float:
    """Apply a metric on flat arrays (None: accuracy) to one array per sequence."""
    true_labels, predicted = validate_label_pair(y_true, y_pred)
    if metric is None or metric is frame_accuracy_score:
        metric = compute_accuracy
    return _apply_metric(metric, true_labels, predicted, sample_weight, kwargs)


def validate_label_pair(y_true: Any, y_pred: Any) -> tuple[FrameLabels, Array]:
    """Validate `y_true`, which may have unlabelled frames, and complete `y_pred`."""
    predicted = validate_frame_labels(y_pred, name="y_pred")
    true_labels = validate_frame_labels(y_true, predicted.lengths, "y_true", partial=True)
    check_comparable(true_labels.joined, predicted.joined, "y_true and y_pred")
    return true_labels, predicted.joined


def validate_labelled_weights(sample_weight: Any, true_labels: FrameLabels) -> FloatArray:
    """Validate the sequence weights, and set those of unlabelled sequences to 0."""
    weights = validate_weights(sample_weight, len(true_labels.lengths))
    weights = weights * (count_per_sequence(true_labels.is_labelled, true_labels.lengths) > 0)
    if not weights.any():
        raise ValueError("sample_weight is zero for every sequence that has a label.")
    return weights


def count_per_sequence(mask: BoolArray, lengths: IntArray) -> IntArray:
    """Count the True entries of a concatenated `mask` in each sequence."""
    return np.add.reduceat(mask, lengths.cumsum() - lengths, dtype=np.intp)


def compute_accuracy(
    y_true: Array, y_pred: Array, normalize: bool = True, sample_weight: FloatArray | None = None
) -> float:
    """Replace `accuracy_score`, which sorts the labels several times."""
    is_correct = y_true == y_pred
    weights = np.ones(len(is_correct)) if sample_weight is None else sample_weight
    return float(weights[is_correct].sum() / (weights.sum() if normalize else 1))


def make_weight_kwargs(sample_weight: Any, lengths: IntArray) -> dict[str, FloatArray]:
    """Return a metric's `sample_weight` keyword, with a weight per frame, if any."""
    if sample_weight is None:
        return {}
    weights = validate_weights(sample_weight, len(lengths))
    return {"sample_weight": np.repeat(weights, lengths)}


def _apply_metric(
    metric: Metric,
    true_labels: FrameLabels,
    response: Array,
    sample_weight: Any,
    kwargs: dict[str, Any],
) -> float:
    """Call `metric` on the labelled frames."""
    if sample_weight is not None:
        sample_weight = validate_labelled_weights(sample_weight, true_labels)
    weights = make_weight_kwargs(
        sample_weight, count_per_sequence(true_labels.is_labelled, true_labels.lengths)
    )
    return metric(true_labels.joined, response[true_labels.is_labelled], **kwargs, **weights)


def _frame(estimator: Any, X: Any, y: Any, sample_weight: Any, **options: Any) -> float:
    return score_frames(y, estimator.predict(X), sample_weight, **options)


def _frame_proba(
    estimator: Any, X: Any, y: Any, sample_weight: Any, metric: Metric, **kwargs: Any
) -> float:
    posteriors = list(estimator.predict_proba(X))
    true_labels = validate_frame_labels(y, np.array([len(p) for p in posteriors]), partial=True)
    probabilities = np.concatenate(posteriors)
    response = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
    return _apply_metric(metric, true_labels, response, sample_weight, kwargs)
