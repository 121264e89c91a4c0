"""Count the detections and the false entries in lists of classes."""

from typing import NamedTuple

import numpy as np

from .._typing import BoolArray, FloatArray, IntArray


class ListCurve(NamedTuple):
    """Mean entries per list, at each of the decreasing `thresholds`."""

    false_entries: FloatArray
    detections: FloatArray
    thresholds: FloatArray

    def find_last_within(self, max_false_entries: float) -> int:
        """Return the index of the lowest threshold within the bound of equation 12."""
        # The tolerance accepts a bound that is met exactly, despite rounding.
        bound = max_false_entries * (1 + 1e-12)
        return int(np.searchsorted(self.false_entries, bound, side="right")) - 1


def count_entries(present: BoolArray, scores: FloatArray, weights: FloatArray) -> ListCurve:
    """Count the mean false and correct entries per list, at every threshold.

    Equations 17 and 18 of the vehicle paper: a class is listed when its score is
    above the threshold. `present` (boolean) and `scores` have shape
    (n_sequences, n_classes), and `weights` has shape (n_sequences,).
    """
    has_weight = weights > 0
    present = present[has_weight]
    scores = scores[has_weight]
    weights = weights[has_weight]
    entry_weights = np.repeat(weights, scores.shape[1])
    # The last threshold, minus infinity, lists every class with a finite score.
    values, ranks = np.unique(np.append(scores, -np.inf), return_inverse=True)

    def average_above_thresholds(is_counted: BoolArray) -> FloatArray:
        weight_by_value = np.bincount(ranks[:-1], entry_weights * is_counted.ravel(), len(values))
        return np.append(0.0, np.cumsum(weight_by_value[:0:-1])) / weights.sum()

    return ListCurve(
        average_above_thresholds(~present), average_above_thresholds(present), values[::-1]
    )


def compute_jaccard_indices(
    present: BoolArray, counts: IntArray, is_listed: BoolArray
) -> FloatArray:
    """Return each list's Jaccard index with the true sources, `counts` in number."""
    intersection = (present & is_listed).sum(axis=1)
    union = counts + is_listed.sum(axis=1) - intersection
    return np.divide(intersection, union, out=np.ones(len(intersection)), where=union > 0)
