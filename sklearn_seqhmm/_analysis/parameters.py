"""Map a parameter array to the rows of the summary, and to its free directions."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import special

from .._typing import Array, BoolArray, FloatArray, IntArray
from ..emissions._base import ParameterBlock

# A probability with a lower expected count is treated as on its boundary.
MIN_EXPECTED_COUNT = 0.02


class ParameterRows(NamedTuple):
    """The distinct parameters in one array."""

    block: ParameterBlock
    array: FloatArray
    row_indices: IntArray  # (n_rows,) the flat index of each row's element
    directions: IntArray  # (array.size,) the direction that raises each element, or -1
    # (n_free,) the flat index of the element that decreases to keep a sum of 1
    reference_indices: IntArray | None
    pivots: IntArray  # (n_free,) the flat index of an element that a direction raises
    scales: FloatArray  # (n_free,) the distance to the nearest bound, or a typical size

    @classmethod
    def from_block(
        cls, block: ParameterBlock, array: FloatArray, gradient: FloatArray, is_fixed: bool
    ) -> Self:
        """Find the free directions, given the gradient of the log-likelihood."""

        def flatten(values: ArrayLike) -> Array:
            return np.broadcast_to(values, array.shape).ravel()

        values = array.ravel()
        representatives = _find_representatives(block, array.shape)
        is_row = flatten(block.is_free) & (representatives == np.arange(array.size))
        with np.errstate(invalid="ignore"):  # forbidden transitions have infinite logits
            lower_margin = values - flatten(block.low)
            upper_margin = flatten(block.high) - values
            margin = np.minimum(lower_margin, upper_margin)
        is_free = is_row & (margin > 0) & (not is_fixed)
        is_free[representatives[flatten(block.on_bound)]] = False
        if block.sums_to_one:
            # p dL/dp is the expected count. The largest in a row is the reference.
            is_free &= values * gradient.ravel() >= MIN_EXPECTED_COUNT
            width = array.shape[-1]
            largest = (values * is_free).reshape(-1, width).argmax(axis=1)
            largest += width * np.arange(len(largest))
            is_free[largest] = False
        pivots = np.flatnonzero(is_free)
        directions = np.where(is_free[representatives], pivots.searchsorted(representatives), -1)
        reference_indices = largest[pivots // width] if block.sums_to_one else None
        scales = np.where(np.isinf(margin), flatten(block.unit), margin)[pivots]
        row_indices = np.flatnonzero(is_row)
        return cls(block, array, row_indices, directions, reference_indices, pivots, scales)

    def build_direction(self, j: int) -> FloatArray:
        """Return how the array changes with a step of 1 in direction j."""
        change = 1.0 * (self.directions == j)
        if self.reference_indices is not None:
            change[self.reference_indices[j]] = -1
        return change.reshape(self.array.shape)

    def apply_step(self, coordinates: FloatArray) -> FloatArray:
        """Return the array after a step of `coordinates[j]` in each direction j."""
        indices = np.flatnonzero(coordinates).tolist()
        steps = (coordinates[j] * self.build_direction(j) for j in indices)
        return sum(steps, self.array)

    def project_gradient(self, gradient: FloatArray) -> FloatArray:
        """Convert a gradient by element to a gradient by free direction."""
        gradient = gradient.ravel()
        projected = np.bincount(self.directions + 1, gradient)[1:]
        if self.reference_indices is None:
            return projected
        return projected - gradient[self.reference_indices]

    def format_names(self, group_name: str | None) -> list[str]:
        """Return the row names, adding any `group_name` to those without a column."""
        block, shape = self.block, self.array.shape
        shared = [np.broadcast_to(mask, shape) for mask in block.shared]
        names = []
        for index in zip(*np.unravel_index(self.row_indices, shape), strict=True):
            parts, has_column_label = [], False
            for axis, (i, labels) in enumerate(zip(index, block.axes, strict=True)):
                if labels == ():
                    continue
                if axis < len(shared) and shared[axis][index]:
                    parts.append(":")
                else:
                    parts.append(str(i if labels is None else labels[i]))
                    has_column_label |= labels is not None
            if group_name and not has_column_label:
                parts.append(group_name)
            names.append(f"{block.name}[{', '.join(parts)}]")
        return names

    def build_table(self, covariance: FloatArray, is_identified: BoolArray, z: float) -> FloatArray:
        """Return each row's estimate, standard error, and interval of +/- `z` errors.

        `covariance` is that of the directions, and is valid only where `is_identified`.
        """
        block = self.block
        values, low, high = (
            np.broadcast_to(array, self.array.shape).ravel()[self.row_indices]
            for array in (self.array, block.low, block.high)
        )
        variances = np.full(self.array.size, np.nan)
        variances[self.pivots] = np.where(is_identified, covariance.diagonal(), np.nan)
        if self.reference_indices is not None:
            for element in np.unique(self.reference_indices):
                members = np.flatnonzero(self.reference_indices == element)
                if is_identified[members].all():
                    variances[element] = covariance[members[:, None], members].sum()
        errors = np.sqrt(variances[self.row_indices])
        # No estimate within [low, high] has a standard deviation over (high - low) / 2
        # (Popoviciu), so a larger error shows that the quadratic approximation fails.
        errors[errors > (high - low) / 2] = np.nan
        if block.is_squared:
            values = np.sqrt(values)
            errors /= 2 * values
        # The delta method, on the scale on which the parameter has no bound.
        half_widths, excess = np.array([[-z], [z]]) * errors, values - low
        with np.errstate(all="ignore"):
            log_limits = low + excess * np.exp(half_widths / excess)
            p = excess / (high - low)
            logits = special.logit(p) + half_widths / (excess * (1 - p))
            logit_limits = low + (high - low) * special.expit(logits)
        bounded_limits = np.where(np.isinf(high), log_limits, logit_limits)
        limits = np.where(np.isinf(low), values + half_widths, bounded_limits)
        return np.column_stack([values, errors, *limits])


def _find_representatives(block: ParameterBlock, shape: tuple[int, ...]) -> IntArray:
    """Return, for each element, the flat index of the first element tied to it."""
    index = np.indices(shape)
    for axis, is_shared in enumerate(block.shared):
        index[axis] = np.where(is_shared, 0, index[axis])
    if block.is_symmetric:
        index[-2:].sort(axis=0)
    return np.ravel_multi_index(tuple(index), shape).ravel()
