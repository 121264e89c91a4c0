"""The edit distance between label sequences (Levenshtein 1966)."""

import numpy as np

from ..._typing import IntArray
from .segments import Segments


def compute_edit_rate(reference: Segments, predicted: Segments) -> float:
    """Return the edit distance from `predicted` to `reference`, per reference label."""
    labels = np.concatenate([reference.labels, predicted.labels])
    codes = np.split(np.unique(labels, return_inverse=True)[1], [len(reference.labels)])
    transcripts = [
        np.split(segment_codes, segments.is_first.nonzero()[0][1:])
        for segment_codes, segments in zip(codes, (reference, predicted), strict=True)
    ]
    distances = list(map(compute_edit_distance, *transcripts, strict=True))
    return float(reference.weights[reference.is_first] @ distances / reference.weights.sum())


def compute_edit_distance(first: IntArray, second: IntArray) -> int:
    """Return the minimum number of insertions, deletions and substitutions.

    d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + (a[i] != b[j]))

    A row holds d[i, j] - j, which turns the middle term into a running minimum.
    """
    shorter, longer = sorted([first, second], key=len)
    row = np.zeros(len(longer) + 1, np.intp)
    for label in shorter:
        gap_costs = row[1:] + 1
        diagonal_costs = row[:-1] - (longer == label)
        row[1:] = np.minimum(gap_costs, diagonal_costs)
        row[0] += 1
        np.minimum.accumulate(row, out=row)
    return int(row[-1]) + len(longer)
