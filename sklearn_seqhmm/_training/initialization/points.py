"""Embed frames as standardized points, which the initializers cluster."""

import numpy as np
lazy from scipy.ndimage import uniform_filter1d

from ..._model.model import Model
from ..._typing import FloatArray, IntArray
from ...emissions._scale import Scale

CATEGORY_AXES = 6  # random embedding dimensions of each categorical column
TIE_EPSILON = 1e-9  # keeps tied values on one side of a threshold, despite rounding


class FrameEmbedding:
    """An embedding of the frames, with distances and random projections."""

    def __init__(
        self, frames: FloatArray, scale: Scale, one_state_model: Model, rng: np.random.Generator
    ) -> None:
        axes = []
        for distribution, columns in zip(
            one_state_model.emissions, one_state_model.columns, strict=True
        ):
            values = frames[:, columns]
            if sizes := distribution.n_categories:
                for codes, size in zip(values.T, sizes, strict=True):
                    axes += _encode_categories(codes, size, rng)
            elif (features := distribution.to_clustering_features(values)) is None:
                column_scale = scale.take(columns)
                standardized = (values - column_scale.mean) / np.sqrt(column_scale.variance)
                axes += list(
                    np.where(np.isnan(standardized), 0, standardized).T[column_scale.varies]
                )
            else:
                axes += _standardize_columns(features)
        self.axes = np.array(axes or [np.zeros(len(frames))])  # (n_axes, n_frames)
        self.rng = rng

    def compute_distances(self, frame: int) -> FloatArray:
        """Return the squared distance of each point from that of `frame`."""
        differences = self.axes - self.axes[:, frame, None]
        return np.einsum("dt,dt->t", differences, differences)

    def project(self, members: IntArray | slice) -> FloatArray:
        """Project `members` on a random direction, after 0 to 2 power iterations."""
        axes = self.axes[:, members]
        axes = axes - axes.sum(axis=1, keepdims=True) / axes.shape[1]
        values = np.einsum("d,dt->t", self.rng.standard_normal(len(axes)), axes)
        for _ in range(self.rng.integers(3) if len(axes) > 1 else 0):
            direction = np.einsum("dt,t->d", axes, values) / len(values)
            values = np.einsum("d,dt->t", direction, axes)
        return values

    def smooth(self, values: FloatArray) -> FloatArray:
        """Return a moving mean of random width."""
        return uniform_filter1d(values, draw_length(3, len(values) / 8, self.rng))


def draw_length(min_length: int, max_length: float, rng: np.random.Generator) -> int:
    """Draw a log-uniform length between `min_length` and `max_length`."""
    return int(min_length * max(max_length / min_length, 1) ** rng.random())


def compute_thresholds(values: FloatArray, fractions: FloatArray | float) -> FloatArray:
    """Return thresholds just above the quantiles of `values` at `fractions`."""
    return np.sort(values)[np.multiply(fractions, len(values) - 1).astype(np.intp)] + TIE_EPSILON


def _standardize_columns(values: FloatArray) -> list[FloatArray]:
    """Return the non-constant columns, standardized, with 0 for missing values."""
    axes = []
    for column in values.T:
        is_observed = np.isfinite(column)
        if (
            len(observed := column[is_observed])
            and np.ptp(observed) > TIE_EPSILON * abs(observed).max()
        ):
            axes.append(np.where(is_observed, column - observed.mean(), 0) / observed.std())
    return axes


def _encode_categories(values: FloatArray, size: int, rng: np.random.Generator) -> list[FloatArray]:
    """Embed each category as the mean random code of its predecessors or successors.

    Categories with similar contexts are then close.
    """
    codes = np.where(np.isnan(values), size, values).astype(np.intp)
    counts = np.bincount(codes) + 2
    axes: list[FloatArray] = []
    for axis in range(CATEGORY_AXES):
        random_codes = rng.standard_normal(size + 1)[codes]
        adjacent_codes = np.roll(random_codes - random_codes.mean(), 1 if axis % 2 else -1)
        axes.append((np.bincount(codes, adjacent_codes) / counts)[codes])
    return axes
