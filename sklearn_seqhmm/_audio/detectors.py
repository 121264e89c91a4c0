"""A detector for each class, and a count, by one kernel ridge regression.

The targets are each class's presence, and the number of sources. The kernel is the mean
of a linear one for each HMM's Fisher scores and a Gaussian one for each view's summary.
Logistic regressions on held-out outputs then give the log odds and the count.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight
lazy from sklearn.linear_model import LogisticRegression

from .._classification.fisher.ridge import compute_gaussian_kernel, solve_ridge
from .._typing import Array, BoolArray, FloatArray, IntArray
from .views import FeatureRows

RIDGE_PENALTY = 0.5  # relative to a kernel whose diagonal is 1
KERNEL_GAMMA = 0.5  # of the Gaussian kernels, on summaries of unit total variance
KERNEL_BLOCK_ROWS = 500  # bounds the temporary memory of a Gaussian kernel
MIN_STD = 1e-6  # a column that varies less holds only rounding errors


class Detectors(NamedTuple):
    """The fitted regression. Its fields are the keys of the saved `detectors_`."""

    centres: list[FloatArray]  # the means of each view's summaries
    scales: list[FloatArray]
    summaries: list[FloatArray]  # those of the training mixtures, standardized
    coef: FloatArray  # (n_scores, n_classes + 1)
    dual_coef: FloatArray  # (n_mixtures, n_classes + 1)
    intercept: FloatArray  # (n_classes + 1,)
    odds_coef: FloatArray  # for the class's output, the context, and the intercept
    count_coef: FloatArray  # (max_sources, n_context + 1)

    @classmethod
    def fit(
        cls, rows: FeatureRows, n_models: int, present: BoolArray, folds: IntArray
    ) -> Detectors:
        """Train on mixtures whose `folds` share no recording."""
        means = [table.mean(axis=0) for table in rows.summaries]
        scales = [_compute_scales(table) * np.sqrt(table.shape[1]) for table in rows.summaries]
        summaries = _standardize(rows.summaries, means, scales)
        n_kernels = n_models + len(summaries)
        kernel = rows.scores @ rows.scores.T
        for table in summaries:
            for start in range(0, len(table), KERNEL_BLOCK_ROWS):
                block = slice(start, start + KERNEL_BLOCK_ROWS)
                kernel[block] += compute_gaussian_kernel(table[block], table, KERNEL_GAMMA)
        counts = present.sum(axis=1)
        targets = np.column_stack([present, counts])
        intercept = targets.mean(axis=0)
        dual, errors = solve_ridge(kernel, RIDGE_PENALTY * n_kernels, targets - intercept, folds)
        odds_coef, count_coef = _calibrate(targets - errors, present)
        coef = rows.scores.T @ dual
        return cls(means, scales, summaries, coef, dual, intercept, odds_coef, count_coef)

    def detect(self, rows: FeatureRows) -> tuple[FloatArray, IntArray]:
        """Return the (n_signals, n_classes) log odds, and the most probable counts."""
        tables = _standardize(rows.summaries, self.centres, self.scales)
        compute_kernel = partial(compute_gaussian_kernel, gamma=KERNEL_GAMMA)
        kernels = map(compute_kernel, tables, self.summaries, strict=True)
        kernel = np.asarray(sum(kernels))
        outputs = rows.scores @ self.coef + kernel @ self.dual_coef + self.intercept
        context = np.c_[_build_context(outputs, len(self.count_coef)), np.ones(len(outputs))]
        log_odds = self.odds_coef[0] * outputs[:, :-1]
        log_odds += (context @ self.odds_coef[1:])[:, None]
        return log_odds, 1 + np.argmax(context @ self.count_coef.T, axis=1)


def _calibrate(outputs: FloatArray, present: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Fit the log odds and the count, under a uniform prior on the count.

    All classes share the coefficients, so their odds keep the order of their outputs.
    """
    counts, n_classes = present.sum(axis=1), present.shape[1]
    context = _build_context(outputs, int(counts.max()))
    weights = compute_sample_weight("balanced", counts)
    table = np.c_[outputs[:, :-1].ravel(), context.repeat(n_classes, axis=0)]
    odds_coef = _fit_logistic(table, present.ravel(), weights.repeat(n_classes))[1]
    return odds_coef, _fit_logistic(context, counts, weights)


def _build_context(outputs: FloatArray, max_sources: int) -> FloatArray:
    """Return the highest outputs of the classes, and the output for the count."""
    return np.c_[-np.sort(-outputs[:, :-1], axis=1)[:, : max_sources + 1], outputs[:, -1]]


def _fit_logistic(table: FloatArray, y: Array, weights: FloatArray) -> FloatArray:
    """Return a row of coefficients for each value of `y`, with the intercept last."""
    zeros = np.zeros((1, table.shape[1] + 1))
    if y.min() == y.max():
        return zeros
    mean, scale = table.mean(axis=0), _compute_scales(table)
    model = LogisticRegression(max_iter=1000).fit((table - mean) / scale, y, weights)
    coef = model.coef_ / scale
    coef = np.c_[coef, model.intercept_ - coef @ mean]
    return np.r_[zeros, coef] if len(coef) == 1 else coef


def _compute_scales(table: FloatArray) -> FloatArray:
    """Return each column's standard deviation, or 1 if it is constant."""
    deviations = table.std(axis=0)
    return np.where(deviations > MIN_STD, deviations, 1.0)


def _standardize(
    tables: list[FloatArray], means: list[FloatArray], scales: list[FloatArray]
) -> list[FloatArray]:
    return [(x - c) / s for x, c, s in zip(tables, means, scales, strict=True)]
