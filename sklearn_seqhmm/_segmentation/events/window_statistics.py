"""Kernel ridge regression on the summary statistics of windows.

With a Gaussian kernel and no intercept, its outputs decay to zero away from the
training windows. A linear model's do not, so this one is better at novelty detection.
"""

from typing import NamedTuple

import numpy as np

from ..._classification.fisher.ridge import compute_gaussian_kernel, solve_ridge
from ..._training.initialization.subsample import sample_stratified
from ..._typing import Array, FloatArray, IntArray

N_STATISTICS = 4  # per feature; see `_compute_statistics`
N_BLOCKS = 16  # per window; the block means measure low-frequency variation
STD_FLOOR = 0.05  # added before a log or a division, in standard deviations
MIN_NOISE_STD = 0.25  # same units; keeps a smooth feature from dominating the others
RIDGE_PENALTY = 1.0  # ridge regularization, relative to the kernel's unit diagonal
MAX_CENTRES = 3000  # the solve is cubic in the number of centres
MAX_WINDOWS_PER_MEAN = 200  # of a class; the mean's error is then 0.07 deviations
MAX_DEVIATION = 1e6  # avoids overflow; the kernel is zero well before this


class StatisticsRegression(NamedTuple):
    """The regression from a window's statistics to an indicator of its class."""

    units: FloatArray  # (n_features,)
    offsets: FloatArray  # (N_STATISTICS, n_features)
    scales: FloatArray  # (N_STATISTICS, n_features)
    centres: FloatArray  # (n_centres, N_STATISTICS * n_features)
    dual_coef: FloatArray  # (n_centres, n_classes)

    def predict_outputs(self, windows: list[Array]) -> FloatArray:
        """Return about 1 for each window's class, and 0 for the other classes."""
        rows = _standardize_statistics(
            _compute_statistics(windows, self.units), self.offsets, self.scales
        )
        return compute_gaussian_kernel(rows, self.centres, 1 / rows.shape[1]) @ self.dual_coef


def fit_statistics_regression(
    windows: list[Array], codes: IntArray, weights: FloatArray, groups: IntArray
) -> tuple[StatisticsRegression, FloatArray]:
    """Return the regression, and each window's outputs with its group held out.

    The outputs are NaN for a window that is not a kernel centre.
    """
    selected = sample_stratified(min(len(codes), MAX_CENTRES), len(codes))
    targets = np.eye(codes.max() + 1)[codes[selected]]
    windows, weights = [windows[i] for i in selected], weights[selected]
    groups = groups[selected]
    units = _compute_feature_stds(windows, weights)
    statistics = _compute_statistics(windows, units)
    offsets = np.nan_to_num(_compute_mean(statistics, 0, weights[:, None, None]))
    variances = _compute_mean((statistics - offsets) ** 2, 0, weights[:, None, None])
    # Down-weight a feature's mean by its frame-to-frame variation.
    scales = np.ones_like(offsets)
    scales[0] = np.exp(offsets[3]).clip(MIN_NOISE_STD) ** 2
    # Then give each type of statistic the same total variance.
    variances = np.nan_to_num(variances) / scales**2
    scales *= np.sqrt(variances.mean(axis=1, keepdims=True)).clip(1e-3)
    centres = _standardize_statistics(statistics, offsets, scales)
    kernel = compute_gaussian_kernel(centres, centres, 1 / centres.shape[1])
    dual_coef, errors = solve_ridge(kernel, RIDGE_PENALTY / weights, targets, groups)
    held_out = np.full((len(codes), targets.shape[1]), np.nan)
    held_out[selected] = targets - errors
    return StatisticsRegression(units, offsets, scales, centres, dual_coef), held_out


def compute_class_means(windows: list[Array], codes: IntArray, weights: FloatArray) -> FloatArray:
    """Return each class's mean statistics, in within-class standard deviations."""
    means, variances = [], []
    samples = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    samples = [
        rows[sample_stratified(min(len(rows), MAX_WINDOWS_PER_MEAN), len(rows))] for rows in samples
    ]
    sampled = np.concatenate(samples)
    units = _compute_feature_stds([windows[i] for i in sampled], weights[sampled])
    for rows in samples:
        statistics = _compute_statistics([windows[i] for i in rows], units)
        row_weights = weights[rows, None, None]
        means.append(_compute_mean(statistics, 0, row_weights))
        variances.append(_compute_mean((statistics - means[-1]) ** 2, 0, row_weights))
    deviations = np.sqrt(_compute_mean(np.array(variances), 0)) + STD_FLOOR
    return np.nan_to_num((means - _compute_mean(np.array(means), 0)) / deviations)


def _compute_mean(values: Array, axis: int, weights: FloatArray | None = None) -> FloatArray:
    """Return the weighted mean of the non-NaN `values`, or NaN if there are none."""
    is_missing = np.isnan(values)
    if weights is None and values.size and not is_missing.any():
        return values.mean(axis)
    counts = ~is_missing * (1.0 if weights is None else weights)
    with np.errstate(invalid="ignore"):
        return (np.where(is_missing, 0, values) * counts).sum(axis) / counts.sum(axis)


def _compute_variance(values: Array, axis: int) -> FloatArray:
    return _compute_mean((values - np.expand_dims(_compute_mean(values, axis), axis)) ** 2, axis)


@np.errstate(over="ignore", invalid="ignore")
def _compute_feature_stds(windows: list[Array], weights: FloatArray) -> FloatArray:
    """Return each feature's standard deviation; infinity (ignored) if constant."""
    means = np.array([_compute_mean(frames.astype(float), 0) for frames in windows])
    within_variances = np.array([_compute_variance(frames.astype(float), 0) for frames in windows])
    overall_mean = _compute_mean(means, 0, weights[:, None])
    units = np.sqrt(
        _compute_mean(within_variances + (means - overall_mean) ** 2, 0, weights[:, None])
    )
    return np.where(units > 1e-13 * abs(overall_mean), units, np.inf)


@np.errstate(over="ignore", invalid="ignore")
def _compute_statistics(windows: list[Array], units: FloatArray) -> FloatArray:
    """Return each feature's mean, and the logs of three measures of dispersion.

    They are its standard deviation, that of its block means, and its mean absolute
    first difference.
    """
    statistics = np.empty((len(windows), N_STATISTICS, len(units)))
    for row, window in zip(statistics, windows, strict=True):
        frames = window / units
        size = min(max(round(len(frames) / N_BLOCKS), 2), len(frames))
        blocks = frames[: len(frames) // size * size].reshape(-1, size, len(units))
        row[0] = _compute_mean(frames, 0)
        row[1] = np.sqrt(_compute_mean((frames - row[0]) ** 2, 0))
        row[2] = np.sqrt(_compute_variance(_compute_mean(blocks, 1), 0))
        row[3] = _compute_mean(abs(frames[1:] - frames[:-1]), 0)
    statistics[:, 1:] = np.log(statistics[:, 1:] + STD_FLOOR)
    return statistics


def _standardize_statistics(
    statistics: FloatArray, offsets: FloatArray, scales: FloatArray
) -> FloatArray:
    """Return a standardized row per window, with missing statistics set to the mean."""
    rows = np.nan_to_num((statistics - offsets).clip(-MAX_DEVIATION, MAX_DEVIATION) / scales)
    return rows.reshape(len(rows), -1)
