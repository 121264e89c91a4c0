"""Sets of sources, and how many a signal holds (vehicle paper, section 6).

Throughout, `sets` is a boolean (n_sets, n_classes) matrix, and `scores` holds the
(n_signals, n_sets) log-likelihoods under the sets' composite models.
"""

from collections.abc import Callable
from itertools import combinations
from math import comb

import numpy as np
lazy from scipy.special import logsumexp

from .._typing import Array, BoolArray, FloatArray, IntArray

MAX_SOURCE_SETS = 5000  # each needs a model to be trained

# The penalty of one parameter in nats, as a function of the number of frames.
CRITERIA: dict[str, Callable[[Array], FloatArray]] = {
    "bic": lambda n_frames: np.log(np.maximum(n_frames, 2)) / 2,
    "aic": lambda n_frames: np.ones(len(n_frames)),
}


def list_sets(n_classes: int, max_sources: int) -> BoolArray:
    """Return every set of one to `max_sources` classes, the smallest first."""
    sizes = range(1, min(max_sources, n_classes) + 1)
    count = sum(comb(n_classes, size) for size in sizes)
    if count > MAX_SOURCE_SETS:
        raise ValueError(
            f"{n_classes} classes with max_sources={max_sources} need {count:,} "
            f"composite models, past the limit of {MAX_SOURCE_SETS:,}. Lower "
            "max_sources, or merge classes."
        )
    sets = np.zeros((count, n_classes), dtype=bool)
    combinations_by_size = (
        members for size in sizes for members in combinations(range(n_classes), size)
    )
    for row, columns in zip(sets, combinations_by_size, strict=True):
        row[list(columns)] = True
    return sets


def compute_parameter_costs(criterion: str, n_frames: Array, median_frames: float) -> FloatArray:
    """Return the penalty of one parameter in each signal.

    The likelihood gain of a spurious source shrinks with the signal. Below
    `median_frames` the penalty does too, or a short clip would always get one source.
    """
    reference_frames = np.maximum(n_frames, median_frames)
    return CRITERIA[criterion](reference_frames) * n_frames / reference_frames


def compute_presence_log_odds(scores: FloatArray, sets: BoolArray) -> FloatArray:
    """Return the log odds of the sets with each class against those without it.

    This is equation 13 of the vehicle paper, for sets, before the division by T.
    """
    return np.column_stack(
        [
            logsumexp(scores[:, has_class], axis=1) - logsumexp(scores[:, ~has_class], axis=1)
            for has_class in sets.T
        ]
    )


def fit_source_size(
    scores: FloatArray, sets: BoolArray, costs: FloatArray, counts: IntArray
) -> float:
    """Find the source size p at which the predicted and true total counts are equal.

    In signal n, of ``counts[n]`` sources, the penalty of k is ``k * p * costs[n]``.
    """
    sizes = sets.sum(axis=1)
    max_size = sizes.max()
    max_scores = [scores[:, sizes == size].max(axis=1) / costs for size in range(1, max_size + 1)]
    # A signal's count exceeds k while some larger size outscores all the sizes up to k.
    # So each of these limits that is above p adds one source to the total.
    limits = [
        np.max(
            [
                np.min([(max_scores[j] - max_scores[i]) / (j - i) for i in range(k)], axis=0)
                for j in range(k, max_size)
            ],
            axis=0,
        )
        for k in range(1, max_size)
    ]
    descending_limits = np.sort(np.concatenate(limits))[::-1]
    n_additional = np.sum(counts - 1)
    return max(float(descending_limits[n_additional - 1 : n_additional + 1].mean()), 0.0)
