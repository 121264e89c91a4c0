"""Ridge regression, with the exact errors of groups of rows that are held out."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
lazy from scipy import linalg

from ..._typing import FloatArray, IntArray

# Candidate penalties, in units of the rows' mean squared distance from their mean.
RELATIVE_PENALTIES = 0.01, 0.1, 1.0
ERROR_DECIMALS = 8  # errors that agree to this precision are ties


class RidgeCandidate(NamedTuple):
    """A penalty, with its leave-one-group-out error and outputs."""

    error: float  # the mean squared error, plus the fraction that is misclassified
    penalty: float
    outputs: FloatArray  # (n_rows, n_classes)


def compute_gaussian_kernel(first: FloatArray, second: FloatArray, gamma: float) -> FloatArray:
    """Return exp(-gamma |a - b|^2) for each pair of rows."""
    squared_norms = [np.einsum("ij,ij->i", table, table) for table in (first, second)]
    kernel = 2 * first @ second.T - squared_norms[0][:, None] - squared_norms[1]
    return np.exp(gamma * kernel.clip(max=0, out=kernel), out=kernel)


def solve_ridge(
    kernel: FloatArray, ridge: float | FloatArray, targets: FloatArray, folds: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the dual coefficients, and each row's error when its fold is held out.

    With A = (K + ridge I)^-1, they are a = A y, and A[f, f]^-1 a[f] for the rows f of a
    fold, by the inverse of a block matrix. `kernel` is overwritten.
    """
    kernel.flat[:: len(kernel) + 1] += ridge
    factor = linalg.cho_factor(kernel.T, overwrite_a=True)
    dual = linalg.cho_solve(factor, targets)
    # LAPACK fills the upper triangle, which is all that `solve` then reads.
    inverse = linalg.lapack.dpotri(factor[0], overwrite_c=True)[0]
    errors = np.empty_like(dual)
    for fold in np.unique(folds):
        indices = np.flatnonzero(folds == fold)
        block = inverse[np.ix_(indices, indices)]
        errors[indices] = linalg.solve(block, dual[indices], assume_a="pos")
    return dual, errors


def fit_ridge(
    batches: Iterable[list[FloatArray]],
    n_columns: int,
    targets: FloatArray,
    weights: FloatArray,
    penalty: float,
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients (n_classes, n_columns) and the unpenalized intercepts.

    Each batch holds the next rows, as blocks of columns, and is read once. Memory is
    O(min(n_rows, n_columns) * n_columns), however many rows there are.
    """
    sqrt_weights, total_weight = np.sqrt(weights)[:, None], weights.sum()
    target_means = weights @ targets / total_weight
    # With X and Y centred, and their rows scaled by sqrt(weights):
    #   coef = (X'X + penalty I)^-1 X'Y = X' (XX' + penalty I)^-1 Y
    Y = sqrt_weights * (targets - target_means)
    if len(targets) <= n_columns:
        X: FloatArray = np.empty((len(targets), n_columns))
        stop = 0
        for blocks in batches:
            start, stop = stop, stop + len(blocks[0])
            np.concatenate(blocks, axis=1, out=X[start:stop])
        means = weights @ X / total_weight
        X -= means
        X *= sqrt_weights
        coef = X.T @ _solve_penalized((X @ X.T).T, penalty, Y)
    else:
        gram = np.zeros((n_columns, n_columns), order="F")
        products, means = np.zeros((n_columns, Y.shape[1])), np.zeros(n_columns)
        stop = 0
        for blocks in batches:
            start, stop = stop, stop + len(blocks[0])
            X = np.concatenate(blocks, axis=1)
            if start == 0:  # a provisional mean, against cancellation in the centring
                shift = np.average(X, axis=0, weights=weights[:stop])
            X -= shift
            means += weights[start:stop] @ X / total_weight
            X *= sqrt_weights[start:stop]
            products += X.T @ Y[start:stop]
            gram = linalg.blas.dsyrk(1.0, X.T, 1.0, gram, overwrite_c=True)
        gram = linalg.blas.dsyr(-total_weight, means, a=gram, overwrite_a=True)
        coef = _solve_penalized(gram, penalty, products)
        means += shift
    return coef.T, target_means - means @ coef


def _solve_penalized(gram: FloatArray, penalty: float, rhs: FloatArray) -> FloatArray:
    """Solve (gram + penalty I) x = rhs in place, from the upper triangle of `gram`."""
    gram[np.diag_indices_from(gram)] += penalty
    factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, rhs, check_finite=False)


def select_penalty(
    gram: FloatArray, targets: FloatArray, weights: FloatArray, groups: IntArray
) -> RidgeCandidate:
    """Return the best candidate, given the Gram matrix. The intercept is unpenalized.

    This is `solve_ridge` by one eigendecomposition, which serves every penalty.
    """
    fractions, sqrt_weights = weights / weights.sum(), np.sqrt(weights)
    means = gram @ fractions
    gram = gram - means - means[:, None] + means @ fractions
    total_variance = max(gram.diagonal() @ fractions, 1e-9)
    eigenvalues, eigenvectors = linalg.eigh(
        sqrt_weights[:, None] * gram * sqrt_weights, driver="evd"
    )
    intercept_direction = np.sqrt(fractions)  # has no penalty
    eigenvectors -= np.outer(intercept_direction, intercept_direction @ eigenvectors)
    projected = eigenvectors.T @ (sqrt_weights[:, None] * targets)
    group_sizes = np.bincount(groups)
    group_indices = np.split(groups.argsort(kind="stable"), group_sizes.cumsum()[:-1])
    candidates = []
    for penalty in total_variance * min(float(weights.min()), 1) * np.array(RELATIVE_PENALTIES):
        scaled = eigenvectors / (eigenvalues.clip(0) + penalty)
        duals = scaled @ projected
        residuals = duals / np.einsum("ij,ij->i", scaled, eigenvectors)[:, None]
        for rows in group_indices:
            if len(rows) > 1:
                residuals[rows] = np.linalg.solve(scaled[rows] @ eigenvectors[rows].T, duals[rows])
        outputs = targets - residuals / sqrt_weights[:, None]
        is_misclassified = outputs.argmax(axis=1) != targets.argmax(axis=1)
        error = (residuals**2).sum() / weights.sum() + fractions @ is_misclassified
        candidates.append(RidgeCandidate(float(error), penalty, outputs))
    return candidates[find_best_index(candidates)]


def find_best_index(candidates: list[RidgeCandidate]) -> int:
    """Return the index of the first candidate with the minimum error, to rounding."""
    errors = [candidate.error for candidate in candidates]
    return int(np.argmin(np.round(errors, ERROR_DECIMALS)))
