"""Covariate-dependent transitions: each row is a multinomial logit.

A[t, i, j] is in proportion to exp(coef[i, j] . (1, x[t])), where coef[i, i] = 0.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.collinearity import compute_rank
from .._kernels.core.sequences import Sequences
from .._kernels.recursions import transitions
from .._model.model import Model
from .._model.statistics import EmissionStatistics, Statistics
from .._typing import BoolArray, FloatArray, IntArray
from ._stationary import MIN_TRANSITION_PROBABILITY, compute_start_gradient, solve_stationary

RIDGE = 1e-4  # on standardised coefficients; it keeps them finite under separation
MAX_COEF_STEP = 4.0  # standardised, per iteration; the quadratic model is only local
MAX_ROW_COEFFICIENTS = 1024  # states times (1 + covariates); a row's solve is cubic
MIN_LOGIT = -600  # relative to the row's maximum; exp of it does not underflow


class LogitStatistics(EmissionStatistics):
    """The gradient (S, S, 1 + K), and the Fisher information of each row's weights."""

    def take(self, emissions: IntArray) -> LogitStatistics:
        """Return the statistics with state ``emissions[i]`` as state i."""
        gradient, information = self
        size = gradient.shape[2]
        weights = (emissions[:, None] * size + np.arange(size)).ravel()
        return LogitStatistics(
            [
                gradient[np.ix_(emissions, emissions)],
                information[np.ix_(emissions, weights, weights)],
            ]
        )


@dataclass(frozen=True)
class Logits:
    """A transition model whose logits are linear in z = (1, (x - mean) / scale)."""

    weights: FloatArray  # (S, S, 1 + K), and 0 for a transition that is not `allowed`
    allowed: BoolArray  # (S, S)
    mean: FloatArray  # (K,)
    scale: FloatArray  # (K,)
    is_stationary: bool  # whether the start is stationary under the first matrix
    is_exact = False

    @classmethod
    def from_coef(cls, coef: Any, shape: tuple[int, ...], is_stationary: bool) -> Logits:
        """Validate `coef`, in the covariates' original units, and build the model."""
        coef = np.array(coef, float)
        if coef.shape == shape:
            allowed = coef[..., 0] != -np.inf
            if np.isfinite(coef[allowed]).all() and allowed.any(axis=1).all():
                coef[~allowed] = 0
                ones = np.ones(shape[2] - 1)
                return cls(coef, allowed, 0 * ones, ones, is_stationary)
        raise ValueError(
            f"transition_coef must have shape {shape}, for the states, the states and "
            "1 + the covariates, and be finite except for the intercept of a forbidden "
            f"transition, which is minus infinity. It has shape {coef.shape}."
        )

    @classmethod
    def make_uniform(
        cls, mask: BoolArray, mean: FloatArray, scale: FloatArray, is_stationary: bool
    ) -> Logits:
        """Return the model that is uniform over the transitions in `mask`."""
        if (size := len(mask) * (1 + len(mean))) > MAX_ROW_COEFFICIENTS:
            raise ValueError(
                f"n_states times (1 + the transition covariates) is {size:,}, past the "
                f"limit of {MAX_ROW_COEFFICIENTS:,}."
            )
        weights = np.zeros((*mask.shape, 1 + len(mean)))
        return cls(weights, mask, mean, scale, is_stationary)

    @property
    def n_covariates(self) -> int:
        """The number of covariates, K."""
        return len(self.mean)

    @property
    def arrays(self) -> tuple[FloatArray]:
        """The parameters."""
        return (self.weights,)

    @cached_property
    def is_free(self) -> BoolArray:
        """The allowed transitions except each row's reference: self, or the first."""
        preferred = self.allowed * (1 + np.eye(len(self.allowed)))
        reference = preferred.argmax(axis=1)[:, None]
        return self.allowed & (np.arange(len(self.allowed)) != reference)

    @property
    def coef(self) -> FloatArray:
        """The coefficients in the covariates' original units."""
        coef = self._mask_forbidden_weights() / np.append(1, self.scale)
        coef[..., 0] -= coef[..., 1:] @ self.mean
        return coef

    def replace_arrays(self, weights: FloatArray) -> Logits:
        """Return a copy with other `weights`."""
        return replace(self, weights=weights)

    def replace_coef(self, coef: FloatArray) -> Logits:
        """Return a copy with other `coef`, in the covariates' original units."""
        weights = np.where(self.allowed[..., None], coef, 0)
        weights[..., 0] += weights[..., 1:] @ self.mean
        return self.replace_arrays(weights * np.append(1, self.scale))

    def reorder(self, order: IntArray) -> Logits:
        """Return a copy with state ``order[i]`` as state i."""
        indices = np.ix_(order, order)
        return replace(self, allowed=self.allowed[indices])._subtract_reference(
            self.weights[indices]
        )

    def attach_to(self, model: Model) -> Model:
        """Return `model` under this transition model, with the same probabilities."""
        if isinstance(model.transition_model, Logits):
            return model.replace_transition_model(
                self._subtract_reference(self.replace_coef(model.transition_model.coef).weights)
            )
        weights = np.zeros_like(self.weights)
        weights[..., 0] = np.log(np.maximum(model.transmat, MIN_TRANSITION_PROBABILITY))
        return model.replace_transition_model(self._subtract_reference(weights))

    def compute_probabilities(
        self, startprob: FloatArray, transmat: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the start and transition probabilities at the mean covariates."""
        transmat = self.compute_transmats(self.mean[None])[0]
        return solve_stationary(transmat) if self.is_stationary else startprob, transmat

    def compute_transmats(self, covariates: FloatArray) -> FloatArray:
        """Return the (n, S, S) transitions into frames with the given covariates."""
        logits = np.einsum("ijk,tk->tij", self.weights, self._standardize_covariates(covariates))
        logits = np.where(self.allowed, logits, -np.inf)
        logits -= logits.max(axis=2, keepdims=True)
        odds = np.exp(logits.clip(MIN_LOGIT)) * self.allowed  # only `allowed` gives a zero
        return odds / odds.sum(axis=2, keepdims=True)

    def compute_startprobs(self, covariates: FloatArray) -> FloatArray:
        """Return the (n, S) stationary distributions at the given covariates."""
        return solve_stationary(self.compute_transmats(covariates))

    def pack_parameters(self, logs: Sequences, covariates: FloatArray) -> transitions.Logits:
        """Pack the parameters for the log-likelihoods `logs` and the `covariates`."""
        return transitions.Logits(
            logs, self._mask_forbidden_weights(), covariates, self.mean, self.scale
        )

    def build_statistics(
        self,
        gradient: FloatArray,
        information: FloatArray,
        first_covariates: FloatArray,
        starts: FloatArray,
    ) -> EmissionStatistics:
        """Return the kernel's statistics, plus the gradient of a stationary start."""
        if self.is_stationary:
            start_gradient = compute_start_gradient(
                self.compute_transmats(first_covariates), starts
            )
            gradient = gradient + np.einsum(
                "nij,nk->ijk", start_gradient, self._standardize_covariates(first_covariates)
            )
        return LogitStatistics([gradient, information])

    def compute_gradient(self, statistics: Statistics) -> FloatArray:
        """Return the gradient of the log-likelihood by `coef`."""
        gradient = statistics.covariate_statistics[0]
        intercept_term = gradient[..., :1] * np.append(0, self.mean)
        return gradient * np.append(1, self.scale) + intercept_term

    def recenter_statistics(
        self, statistics: EmissionStatistics, previous: Logits
    ) -> EmissionStatistics:
        """Move a gradient from `previous`'s weights to these, to first order."""
        gradient, information = statistics
        step = self.weights - self.replace_coef(previous.coef).weights
        change = information @ step.reshape(len(step), -1, 1)
        return LogitStatistics([gradient - change.reshape(step.shape), information])

    def count_aliased_parameters(self, statistics: Statistics) -> int:
        """Count the coefficients that collinear covariates leave unidentified."""
        n, _, k = self.weights.shape
        gram_matrix = np.einsum(
            "ijajb->ab", statistics.covariate_statistics[1].reshape(n, n, k, n, k)
        )
        n_aliased = k - max(compute_rank(gram_matrix), 1)
        return n_aliased * int(np.count_nonzero(self.is_free))

    def compute_log_prior(self) -> float:
        """Return the log prior that `update` maximises along with the likelihood."""
        return float(-RIDGE / 2 * (self.weights**2).sum())

    def update(self, model: Model, statistics: Statistics) -> Model:
        """Take a Newton step in each row's free weights."""
        gradient, information = statistics.covariate_statistics
        n, _, k = self.weights.shape
        is_free = self.is_free.repeat(k, axis=1)
        free_gradient = is_free * (gradient - RIDGE * self.weights).reshape(n, -1)
        curvature = information * is_free[:, None] * is_free[..., None]
        # The second term exceeds the rounding error, if covariates are collinear.
        ridge = RIDGE + 1e-12 * curvature.max(axis=(1, 2), keepdims=True)
        step = np.linalg.solve(curvature + ridge * np.eye(n * k), free_gradient[..., None])
        step /= np.maximum(abs(step).max(axis=1, keepdims=True) / MAX_COEF_STEP, 1)
        return model.replace_transition_model(
            self.replace_arrays(self.weights + step.reshape(n, n, k))
        )

    def _subtract_reference(self, weights: FloatArray) -> Logits:
        """Return a copy with `weights`, minus those of each row's reference."""
        reference = weights[self.allowed & ~self.is_free][:, None]
        return self.replace_arrays((weights - reference) * self.allowed[..., None])

    def _mask_forbidden_weights(self) -> FloatArray:
        weights = self.weights.copy()
        weights[~self.allowed, 0] = -np.inf
        return weights

    def _standardize_covariates(self, covariates: FloatArray) -> FloatArray:
        z = np.ones((len(covariates), 1 + self.n_covariates))
        z[:, 1:] = (covariates - self.mean) / self.scale
        return z
