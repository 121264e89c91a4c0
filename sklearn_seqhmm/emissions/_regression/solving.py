"""The Newton step of regressions whose states may share coefficients."""

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, cg

from ..._kernels.emissions.regression import solve_per_state
from ..._typing import BoolArray, FloatArray

DAMPING = 1e-11  # relative to the diagonal; handles collinearity, and keeps the optimum
# Every conjugate-gradient iterate raises the objective, so an early stop is safe.
MAX_CG_ITERATIONS = 200
CG_TOLERANCE = 1e-10  # relative to the gradient


def solve_step(
    information: FloatArray,
    gradient: FloatArray,
    covariances: FloatArray | None,
    is_shared: BoolArray,
    is_free: BoolArray,
) -> FloatArray:
    """Return the (S, D, P) step, which is the same in all states where `is_shared`.

    `information` is (S, D, P, P), or (S, 1, P, P) for Gaussian responses. For those,
    `covariances` (S, D, D) weight the states, which matters only for shared terms.
    """
    if not np.count_nonzero(is_shared & is_free):
        step = solve_per_state(information, gradient, is_free, DAMPING)
        if step is not None:
            return step
    (S, D, P), n_matrices = gradient.shape, information.shape[1]
    a, b = np.flatnonzero(is_free & ~is_shared), np.flatnonzero(is_free & is_shared)
    H = information + (DAMPING * information + 1e-100) * np.eye(P)
    g = gradient.reshape(S, n_matrices, -1, P).swapaxes(2, 3)
    # Eliminate each state's switching coefficients a, by the Schur complement:
    #     H_bb - H_ba H_aa^-1 H_ab,    g_b - H_ba H_aa^-1 g_a
    H_a, H_b = H[:, :, a], H[:, :, b]
    solved = np.linalg.solve(H_a[..., a], np.concatenate([H_a[..., b], g[:, :, a]], 3))
    coupling, switching_step = solved[..., : len(b)], solved[..., len(b) :]
    shared_step = _solve_shared_step(
        H_b[..., b] - H_b[..., a] @ coupling, g[:, :, b] - H_b[..., a] @ switching_step, covariances
    )
    step = np.zeros(g.shape)
    step[:, :, a], step[:, :, b] = switching_step - coupling @ shared_step, shared_step
    return step.swapaxes(2, 3).reshape(S, D, P)


def _solve_shared_step(H: FloatArray, g: FloatArray, covariances: FloatArray | None) -> FloatArray:
    """Solve sum_s H[s] X W[s] = sum_s g[s] W[s] for X, with precision matrices W.

    The system has (P D)^2 entries, so it is not formed. It factorises if the W are
    proportional, and that solution preconditions conjugate gradients otherwise.
    """
    if covariances is None or not g.size:
        return np.linalg.solve(H.sum(axis=0), g.sum(axis=0))
    H, g, W = H[:, 0], g[:, 0], np.linalg.inv(covariances)
    right_side = (g @ W).sum(axis=0)
    if right_side.shape[1] == 1:
        return np.linalg.solve((H * W).sum(axis=0), right_side)
    state_weights = H.trace(axis1=1, axis2=2).clip(1e-300)
    pooled_covariance = np.linalg.inv(np.average(W, 0, state_weights))
    factors = (W * pooled_covariance).sum(axis=(1, 2))
    inverse = np.linalg.inv(np.tensordot(factors, H, 1))
    shape, size = right_side.shape, (right_side.size,) * 2
    system = LinearOperator(size, lambda x: (H @ x.reshape(shape) @ W).sum(0), dtype=float)
    preconditioner = LinearOperator(
        size, lambda x: inverse @ x.reshape(shape) @ pooled_covariance, dtype=float
    )
    solution, _ = cg(
        system, right_side.ravel(), rtol=CG_TOLERANCE, maxiter=MAX_CG_ITERATIONS, M=preconditioner
    )
    return solution.reshape(shape)
