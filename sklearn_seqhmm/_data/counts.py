"""Tables of weighted counts."""

import numpy as np

from .._typing import Array, FloatArray, IntArray


def count_pairs(
    rows: IntArray, columns: Array, weights: Array, n_rows: int, n_columns: int
) -> FloatArray:
    """Sum `weights` by (row, column) pair, into an (n_rows, n_columns) table."""
    counts = np.bincount(rows * n_columns + columns, weights, n_rows * n_columns)
    return counts.reshape(n_rows, n_columns)


def normalize_rows(counts: Array) -> FloatArray:
    """Scale each row to sum to 1. A row of zeros is unchanged."""
    totals = counts.sum(axis=-1, keepdims=True)
    divisors = np.where(totals > 0, totals, 1)
    return counts / divisors
