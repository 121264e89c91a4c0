"""Start probabilities that are the stationary distribution of the transitions."""

import numpy as np
lazy from scipy import optimize
lazy from scipy.sparse.csgraph import connected_components

from .._kernels.core.probabilities import sum_weighted_logs
from .._model.model import Model
from .._model.statistics import Statistics
from .._typing import BoolArray, FloatArray, IntArray

MIN_TRANSITION_PROBABILITY = 1e-12  # if allowed; keeps the chain irreducible
MAX_LBFGS_ITERATIONS = 30  # per M-step, which need only improve the objective


def solve_stationary(transmat: FloatArray) -> FloatArray:
    """Solve pi A = pi for (..., S, S) matrices (Grassmann, Taksar and Heyman 1985).

    The states are eliminated one by one. Nothing is subtracted, so there is no
    cancellation when self-transitions are close to 1.
    """
    A, n = transmat + 1e-150, transmat.shape[-1]
    for k in range(n - 1, 0, -1):
        A[..., :k, k] /= A[..., k, :k].sum(axis=-1, keepdims=True)
        A[..., :k, :k] += A[..., :k, k, None] * A[..., k, None, :k]
    pi = np.ones(A.shape[:-1])
    for k in range(1, n):
        pi[..., k] = (pi[..., :k] * A[..., :k, k]).sum(axis=-1)
        pi[..., : k + 1] /= pi[..., : k + 1].sum(axis=-1, keepdims=True)
    return pi


def compute_start_gradient(transmat: FloatArray, starts: FloatArray) -> FloatArray:
    """Return the gradient of sum_i starts[i] log pi[i] by the logits of each row.

    pi[i] A[i, j] (h[j] - (A h)[i]),    where (I - A + 1 pi) h = starts / pi
    """
    pi = solve_stationary(transmat)
    system = (1 + MIN_TRANSITION_PROBABILITY) * np.eye(pi.shape[-1]) - transmat + pi[..., None, :]
    h = np.linalg.solve(system, (starts / pi)[..., None])
    return pi[..., None] * transmat * (h.swapaxes(-1, -2) - transmat @ h)


def check_irreducible(mask: BoolArray) -> None:
    """Raise ValueError unless the transitions in `mask` form an irreducible chain."""
    if connected_components(mask, connection="strong")[0] > 1:
        raise ValueError(
            "start='stationary' needs transitions by which every state can reach every "
            "other, but the topology or init forbids that."
        )


class Stationary:
    """A homogeneous transition model that starts in its stationary distribution."""

    n_covariates, is_stationary, is_exact = 0, True, True
    arrays: tuple[FloatArray, ...] = ()

    def replace_arrays(self) -> Stationary:
        """Return this model, which has no parameters."""
        return self

    def reorder(self, order: IntArray) -> Stationary:
        """Return this model, which does not depend on the order of the states."""
        return self

    def compute_log_prior(self) -> float:
        """Return the log prior that `update` maximises along with the likelihood."""
        return 0.0

    def attach_to(self, model: Model) -> Model:
        """Return `model` under this transition model."""
        return model.replace_transition_model(self)

    def compute_probabilities(
        self, startprob: FloatArray, transmat: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the stationary start probabilities, and `transmat`."""
        return solve_stationary(transmat), transmat

    def update(self, model: Model, statistics: Statistics) -> Model:
        """Maximise Q = sum_ij counts[i, j] log A[i, j] + sum_i starts[i] log pi[i].

        There is no closed form. L-BFGS optimizes the logits, scaled by their precision.
        """
        allowed = model.transmat > 0
        # The weight keeps the tolerances meaningful.
        weight = max(1 / float(statistics.starts.sum()), 1)
        starts, counts = weight * statistics.starts, weight * statistics.transitions
        scales = np.sqrt(counts + starts.sum() / len(starts))[allowed]

        def to_transmat(x: FloatArray) -> FloatArray:
            odds = np.zeros(allowed.shape)
            odds[allowed] = np.exp(x / scales)
            return odds / odds.sum(axis=1, keepdims=True)

        def compute_loss(x: FloatArray) -> tuple[float, FloatArray]:
            A = to_transmat(x)
            q = sum_weighted_logs(counts, A)
            q += sum_weighted_logs(starts, solve_stationary(A))
            gradient = (
                counts - counts.sum(axis=1, keepdims=True) * A + compute_start_gradient(A, starts)
            )
            return -q, -gradient[allowed] / scales

        result = optimize.minimize(
            compute_loss,
            scales * np.log(model.transmat[allowed].clip(MIN_TRANSITION_PROBABILITY)),
            method="L-BFGS-B",
            jac=True,
            bounds=optimize.Bounds(scales * np.log(MIN_TRANSITION_PROBABILITY), 2 * scales),
            options={"maxiter": MAX_LBFGS_ITERATIONS, "ftol": 1e-13, "gtol": 1e-5},
        )
        return model._replace(transmat=to_transmat(result.x)).replace_transition_model(self)
