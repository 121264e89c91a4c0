"""A model-free survey of the training columns: point masses, resolution, outliers.

A sorted sample shows which columns have ties or extreme values. Only those columns are
read in full.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._kernels.core.sequences import Sequences
from .._kernels.emissions.outliers import TAIL_INDEX
from .._model.outliers import LOG_OUTLIER_WEIGHT, OutlierDensity
from .._parallel import Threads
from .._typing import FloatArray, IntArray
from ..emissions._point_masses import PointMass, PointMassType, mask_point_masses
from ..emissions._scale import DEFAULT_VARIANCE_FLOOR, Scale, measure_scale

# Deviations at which one Gaussian falls below the outlier component, whose g costs
# about 5 nats there.
FENCE_DEVIATIONS = np.sqrt(2 * (5 - LOG_OUTLIER_WEIGHT))
MAX_FENCE_ITERATIONS = 20  # each of which moves values across a fence
TAIL_FRACTION = 1 / 8  # on each side, outside `Scale.low` and `Scale.high`
CENTRAL_RANGE_DEVIATIONS = 2.3  # between those quantiles of a Gaussian
# The fence, in the units of `Scale.tail_extent`.
FENCE_RANGE_RATIO = FENCE_DEVIATIONS / CENTRAL_RANGE_DEVIATIONS - 0.5
# The inliers' variance over that of all values, below which EM on all would overflow.
MIN_VARIANCE_RATIO = 1e-40
MIN_DEVIATION = 1e-140  # below it, squares underflow and a column counts as constant
POINT_MASS_PRIOR_NATS = 20  # against each candidate, of which there may be thousands
CURVATURE_FACTOR = 2  # by which a smooth density may exceed its extrapolation
MIN_NEIGHBOUR_COUNT = 16  # frames in a window of neighbours, for a stable mean count
MIN_ORDINARY_FRAMES = 50  # before a far value can be called a sentinel among them
MIN_INLIER_MASS = 0.005  # a state on a rarer value gains under 0.02 nats per frame
MAX_POINT_MASSES = 8  # in a column
MIN_GRID_SIZE = 4  # evenly spaced masses that are rounding, among unrounded values


class ColumnRole(NamedTuple):
    """How a model uses one of the numeric columns, which come first in a frame."""

    source: int  # the user's column
    is_output: bool
    is_continuous: bool = True
    built_in_masses: tuple[float, ...] = ()
    regressor_columns: tuple[int, ...] = ()  # of an output: those that copy it


def attach_regressors(roles: Sequence[ColumnRole]) -> list[ColumnRole]:
    """Set each role's `regressor_columns`."""
    copies: defaultdict[int, list[int]] = defaultdict(list)
    for index, role in enumerate(roles):
        copies[role.source] += [index] * (not role.is_output)
    return [role._replace(regressor_columns=tuple(copies[role.source])) for role in roles]


class Survey(NamedTuple):
    """The column statistics for a robust fit; models that are compared share them."""

    scale: Scale  # of the values inside the fences, excluding point masses
    masses: list[PointMass]
    fences: FloatArray  # (2, n_columns), infinite where no value is beyond them
    outliers: OutlierDensity | None
    has_extreme_values: bool  # so extreme that EM without masking would overflow

    def mask_extreme_values(self, sequences: Sequences) -> Sequences:
        """Return sequences on which EM is safe without the outlier component."""
        return (
            _mask_values(sequences, self.masses, self.fences, keeps_masses=True)
            if self.has_extreme_values
            else sequences
        )

    def mask(self, sequences: Sequences) -> Sequences:
        """Return the sequences with NaN for point masses, and beyond the fences."""
        return _mask_values(sequences, self.masses, self.fences)


def profile_columns(
    sequences: Sequences,
    weights: FloatArray,
    roles: Sequence[ColumnRole],
    threads: Threads,
    detects_outliers: bool,
    masses: Sequence[PointMass] | None,
    declared_values: Mapping[int, Sequence[float]] = frozendict(),
) -> Survey:
    """Survey the numeric columns.

    With `masses` None, they are detected. `declared_values`, by the user's column, are
    masses in any case.
    """
    scale = unmasked = measure_scale(sequences, weights, len(roles), threads)
    fences = np.full((2, len(roles)), [[-np.inf], [np.inf]])
    detects_masses, masses = masses is None, list(masses or ())
    resolution, has_ties = np.zeros(len(roles)), scale.resolution.tolist()
    has_far_values = (scale.tail_extent > FENCE_RANGE_RATIO).tolist()
    for d, role in enumerate(roles):
        declared = list(declared_values.get(role.source, ()) if role.is_output else ())
        needs_counts = role.is_continuous or (detects_masses and role.is_output)
        if not (has_far_values[d] or (has_ties[d] and needs_counts) or declared):
            continue
        indices = weights.nonzero()[0].tolist()
        histogram = Histogram(
            np.concatenate([sequences.arrays[i][:, d] for i in indices], dtype=float)
        )
        existing_values = [mass.value for mass in masses if d in mass.masked_columns]
        mass_values = [value for value in declared if value not in existing_values]
        if detects_masses and role.is_output:
            mass_values = histogram.find_point_masses(role.is_continuous)
        grid_step = _find_grid_step(mass_values) if detects_masses else 0
        mass_values = [v for v in mass_values if v not in role.built_in_masses and not grid_step]
        mass_values = mass_values[:MAX_POINT_MASSES] if detects_masses else mass_values
        other_values = histogram.exclude([*existing_values, *mass_values])
        low, high = other_values.find_fences()
        for value in sorted(mass_values):
            is_sentinel = not low <= value <= high and histogram.is_minority_value(value)
            mass_type: PointMassType = "sentinel" if is_sentinel else "value"
            masses.append(PointMass(d, value, mass_type, role.regressor_columns))
        if (
            detects_outliers
            and not ((low <= other_values.values) & (other_values.values <= high)).all()
        ):
            fences[:, d] = low, high
        resolution[d] = grid_step or other_values.find_resolution(*fences[:, d])
    if (masked := _mask_values(sequences, masses, fences)) is not sequences:
        scale = measure_scale(masked, weights, len(roles), threads)
    scale = scale._replace(resolution=resolution * scale.varies)
    outliers = build_outlier_density(scale, roles) if detects_outliers and roles else None
    is_extreme = (scale.local_variance < MIN_VARIANCE_RATIO * unmasked.variance) & np.isfinite(
        fences[0]
    )
    return Survey(scale, masses, fences, outliers, bool(is_extreme.any()))


def build_outlier_density(scale: Scale, roles: Sequence[ColumnRole]) -> OutlierDensity:
    """Return the outlier density, centred on the inliers.

    At a scale of 0.6 standard deviations, the peak of g is near a Gaussian's mean
    density, so a bound lets the kernel skip g on ordinary frames. In a constant column,
    the peak equals that of a Gaussian at its variance floor, so that the column changes
    no decision.
    """
    constant_scale = TAIL_INDEX / 2 * np.sqrt(2 * np.pi * DEFAULT_VARIANCE_FLOOR)
    scales = np.where(scale.varies, 0.6 * np.sqrt(scale.variance), constant_scale)
    parameters = np.array([scale.mean, scales, scale.minimum, scale.maximum])
    return OutlierDensity(parameters[:, [role.is_output for role in roles]])


class Histogram:
    """A column's distinct observed values, with their counts of frames and runs."""

    def __init__(self, column: FloatArray) -> None:
        column = column[~np.isnan(column)]
        self.values, self.counts = np.unique(column, return_counts=True)
        self.run_counts = self.counts
        if len(self.values) < len(column):
            is_run_start = np.diff(column, prepend=np.nan) != 0
            self.run_counts = np.unique(column[is_run_start], return_counts=True)[1]

    def exclude(self, values: Sequence[float] | FloatArray) -> Histogram:
        """Return the histogram without some `values`."""
        other, is_included = object.__new__(Histogram), ~np.isin(self.values, values)
        vars(other).update({name: array[is_included] for name, array in vars(self).items()})
        return other

    def is_minority_value(self, value: float) -> bool:
        """Return whether the other values are numerous, and outnumber `value`."""
        count = int(self.counts[self.values == value].sum())
        return bool(self.counts.sum() - count >= max(count, MIN_ORDINARY_FRAMES))

    def find_fences(self) -> tuple[float, float]:
        """Return the range outside which one Gaussian would leave values as outliers.

        It starts from the central quantiles, and then follows the inliers' moments.
        """
        values, counts = self.values, self.counts
        if len(values) < 2:
            return -np.inf, np.inf
        low, high = _find_central_range(values, counts)
        if has_dominant_value := low == high:  # the central range has zero width
            is_other = values != low
            other_low, other_high = _find_central_range(values[is_other], counts[is_other])
            low, high = min(low, other_low), max(high, other_high)
        mean, deviation = (low + high) / 2, (high - low) / CENTRAL_RANGE_DEVIATIONS
        if deviation < MIN_DEVIATION:
            return -np.inf, np.inf
        min_deviation = max(deviation * has_dominant_value, MIN_DEVIATION)
        inliers = slice(0)
        for _ in range(MAX_FENCE_ITERATIONS):
            low = mean - FENCE_DEVIATIONS * deviation
            high = mean + FENCE_DEVIATIONS * deviation
            previous = inliers
            inliers = slice(int(values.searchsorted(low)), int(values.searchsorted(high, "right")))
            if inliers == previous or inliers.start == inliers.stop:
                break
            mean = np.average(values[inliers], weights=counts[inliers])
            variance = np.average((values[inliers] - mean) ** 2, weights=counts[inliers])
            deviation = max(np.sqrt(variance), min_deviation)
        return low, high

    def find_resolution(self, low: float, high: float) -> float:
        """Return the minimum spacing of the values in [low, high]; 0 without ties."""
        is_inside = (low <= self.values) & (self.values <= high)
        values = self.values[is_inside]
        if len(values) < 2 or self.counts[is_inside].max() < 2:
            return 0.0
        spacings = np.diff(values)
        is_above_rounding = spacings > 1e-10 * (values[-1] - values[0])
        return float(spacings[is_above_rounding].min())

    def find_point_masses(self, is_continuous: bool) -> list[float]:
        """Return the values that recur more than a smooth density allows, best first.

        Among the inliers it counts runs, not frames, since one long run is a regime.
        """
        values, counts = self.values, self.counts
        if len(values) < 2:
            return []
        # The extremes are left out, since a frequent one would widen the fences.
        low, high = self.exclude(values[[0, -1]]).find_fences()
        is_far = (values < low) | (values > high)
        log_ratios = np.zeros(len(values))
        if is_continuous and not is_far.all():
            run_counts = self.run_counts[~is_far]
            log_ratios[~is_far] = _compute_log_ratios(run_counts, _extrapolate_counts(run_counts))
            log_ratios[counts < MIN_INLIER_MASS * counts.sum()] = 0
        if is_far.any():
            spacings = np.diff(values)
            neighbour_counts = np.maximum(
                np.append(0, counts[:-1] * (spacings < 2.5 * spacings.min())),
                np.append(counts[1:] * (spacings < 2.5 * spacings.min()), 0),
            )[is_far]
            # An isolated outlier recurs with probability ~ resolution / distance.
            distances = abs(values[is_far] - (low + high) / 2)
            log_ratios[is_far] = np.where(
                neighbour_counts > 0,
                _compute_log_ratios(counts[is_far], neighbour_counts.clip(1)),
                (counts[is_far] - 1) * (np.log(distances) - np.log(spacings.min())),
            )
        best = np.flatnonzero(log_ratios > POINT_MASS_PRIOR_NATS)
        return values[best[np.argsort(-log_ratios[best], kind="stable")]].tolist()


def _compute_log_ratios(counts: IntArray, expected: FloatArray) -> FloatArray:
    """Return n log(n / m) - (n - m) for counts n above their smooth expectation m."""
    expected = np.minimum(CURVATURE_FACTOR * expected, counts)
    return counts * np.log(counts / expected) - (counts - expected)


def _find_central_range(values: FloatArray, counts: IntArray) -> tuple[float, float]:
    totals = counts.cumsum()
    n_outside = int(TAIL_FRACTION * (totals[-1] - 1))
    low, high = values[totals.searchsorted([n_outside, int(totals[-1]) - 1 - n_outside], "right")]
    return float(low), float(high)


def _extrapolate_counts(counts: IntArray) -> FloatArray:
    """Return the maximum count of each sorted value under a log-concave density.

    Two windows of neighbours on one side, with mean counts m1 and m2, allow m1 max(m1 /
    m2, 1). The larger of the two sides applies; with no neighbours, the bound is
    infinite.
    """
    expected, n_values = np.zeros(len(counts)), len(counts)
    for order in slice(None), slice(None, None, -1):
        totals, index = np.append(0, counts[order].cumsum()), np.arange(n_values)
        middle = totals.searchsorted(totals[1:] + MIN_NEIGHBOUR_COUNT).clip(max=n_values)
        stop = totals.searchsorted(totals[middle] + MIN_NEIGHBOUR_COUNT).clip(max=n_values)
        has_windows = stop > middle
        near = (totals[middle] - totals[1:]) / (middle - index - 1).clip(1)
        far = (totals[stop] - totals[middle]) / (stop - middle).clip(1)
        allowed = near * np.maximum(near / far.clip(1), 1)
        # One window alone, near the end of the range, gives its mean.
        allowed = np.where(has_windows, allowed, np.where(near > 2, np.inf, near))
        expected = np.maximum(expected, allowed[order])
    return np.where((expected > 0) & (n_values > 3), expected, np.inf)


def _find_grid_step(values: Sequence[float]) -> float:
    """Return the step of a grid that holds all of several `values`, or else 0."""
    if len(values) < MIN_GRID_SIZE:
        return 0.0
    spacings = np.diff(np.sort(values))
    steps = spacings / spacings.min()
    is_grid = np.allclose(steps, steps.round(), 0, 1e-3) and np.median(steps) < 1.5
    return float(spacings.min()) * is_grid


def _mask_values(
    sequences: Sequences,
    masses: Sequence[PointMass],
    fences: FloatArray,
    keeps_masses: bool = False,
) -> Sequences:
    fenced = np.flatnonzero(np.isfinite(fences[0])).tolist()
    if not (masses or fenced):
        return sequences
    frames = np.concatenate(sequences.arrays, dtype=float)
    others = mask_point_masses(frames, masses)
    masked = frames if keeps_masses else others
    for d in fenced:
        masked[(others[:, d] < fences[0, d]) | (others[:, d] > fences[1, d]), d] = np.nan
    return Sequences(sequences.split(masked))
