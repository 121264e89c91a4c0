"""The interval likelihood of the smallest rounded values under a gamma distribution.

Near zero the density is too curved for its value at a grid point to approximate the
cell's probability. Cell m runs from (m - 1/2) r to (m + 1/2) r, and the first from 0.
"""

import numpy as np
lazy from scipy import special

from .._typing import FloatArray

CELL_COUNT = 4  # beyond these, the density is nearly constant within a cell
SHAPE_STEP = 1e-5  # relative, for a central difference
MIN_PROBABILITY = 1e-250  # keeps logs and ratios of probabilities finite


def compute_cell_probabilities(
    shapes: FloatArray, rates: FloatArray, resolutions: FloatArray
) -> FloatArray:
    """Return (n_states, CELL_COUNT, n_columns) probabilities."""
    edges = np.append(0, np.arange(CELL_COUNT) + 1.5)[:, None] * resolutions
    k, z = shapes[:, None], rates[:, None] * edges
    # Above the mean, differences of the upper tail avoid cancellation.
    lower = np.diff(special.gammainc(k, z), axis=1)
    upper = np.diff(special.gammaincc(k, z), axis=1)
    return np.where(z[:, :-1] > k, -upper, lower).clip(MIN_PROBABILITY)


def impute_cell_terms(
    counts: FloatArray, shapes: FloatArray, rates: FloatArray, resolutions: FloatArray
) -> FloatArray:
    """Return the expected sums of 1, x and log x, given the `counts` in the cells.

    With a cell's probability P(k):  E[x] = (k / rate) P(k + 1) / P(k),
    and  E[log x] = d log P / dk + digamma(k) - log rate.
    """
    step = SHAPE_STEP * shapes
    at_k, at_next, below, above = (
        compute_cell_probabilities(shapes + change, rates, resolutions)
        for change in (0, 1, -step, step)
    )
    means = (shapes / rates)[:, None] * at_next / at_k
    offsets = special.digamma(shapes) - np.log(rates)
    mean_logs = np.log(above / below) / (2 * step[:, None]) + offsets[:, None]
    terms = np.stack([counts, counts * means, counts * mean_logs], axis=1)
    return terms.sum(axis=2)
