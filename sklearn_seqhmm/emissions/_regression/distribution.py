"""A regression in each state."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import special, stats

from ..._data.collinearity import compute_rank
from ..._kernels.emissions import regression as kernels
from ..._model.statistics import EmissionStatistics
from ..._typing import Array, BoolArray, FloatArray, IntArray
from ...transitions._logits import MAX_COEF_STEP, RIDGE
from .._base import (
    BOUND_TOLERANCE_RATIO,
    ColumnLabels,
    Distribution,
    ExtrapolationScale,
    FrameSampler,
    ParameterBlock,
    StateForecast,
    compute_occupancy_penalty,
    compute_quantiles,
    restore_point_masses,
)
from .._gaussian.distribution import apply_variance_floor, to_matrix_block
from .._gaussian.moments import compute_outer
from .._marginals import Marginal
from .solving import solve_step

# Only so many responses and regressors give clustering features, to bound their number.
MAX_CLUSTERING_COLUMNS = 4
MAX_LOG_RATE = 40  # keeps Poisson draws within int64


class RegressionForm(NamedTuple):
    """The structure of the regression, which is common to all states."""

    family: str
    lags: int
    is_shared: BoolArray  # (1 + K,) the intercept, and each regressor
    shares_variance: bool
    centre: FloatArray  # (K,) subtracted from the regressors in the statistics
    input_levels: Sequence[Array | None]  # of each input; None if numeric


class Prior(NamedTuple):
    """The scales of the training data, and the variance floor."""

    units: FloatArray  # (1 + K,) of 1 and of the regressors; infinite for a constant
    floor: FloatArray  # (D,)
    variance: FloatArray  # (D,)
    centre: FloatArray  # (K,) of the regressors, as in `RegressionForm`


class RegressionDistribution(Distribution[Prior, EmissionStatistics]):
    """The intercepts (S, D), coefficients (S, D, K), and any covariances (S, D, D)."""

    is_closed_form = is_exact = False  # rounding can make even least squares worse
    can_sample = False  # without its regressors

    def __init__(self, *arrays: FloatArray, form: RegressionForm) -> None:
        self.arrays, self.form, self.n_lags = arrays, form, form.lags
        self.names = ("intercept", "coef", "covariances")[: len(arrays)]
        self.is_gaussian = form.family == "gaussian"

    def replace_arrays(self, *arrays: FloatArray) -> RegressionDistribution:
        return RegressionDistribution(*arrays, form=self.form)

    @property
    def n_outputs(self) -> int:
        return self.arrays[0].shape[1]

    @property
    def n_features(self) -> int:
        return self.n_outputs + len(self.form.centre)

    @property
    def n_sums(self) -> int:
        return 8 * (self.n_features + 1) ** 2 * (1 if self.is_gaussian else self.n_outputs)

    def estimate_operations(self) -> tuple[float, float]:
        return self.n_sums / 16 + 20, self.n_sums / 8

    def recenter_statistics(
        self, statistics: EmissionStatistics, previous: RegressionDistribution
    ) -> EmissionStatistics:
        """Convert the sums of (z, r) (z, r)' to those for the residuals r - step z."""
        (products,), size = statistics, len(self.form.is_shared)
        intercept, coef = (self.arrays[i] - previous.arrays[i] for i in range(2))
        step = np.dstack([intercept + coef @ self.form.centre, coef])
        transform = np.zeros(products.shape) + np.eye(products.shape[-1])
        transform[:, :, size:, :size] = -step.reshape(*products.shape[:2], -1, size)
        return type(statistics)([transform @ products @ transform.swapaxes(2, 3)])

    def tie_parameters(self) -> RegressionDistribution:
        """Average the shared parameters over the states; steps preserve differences."""
        form, arrays = self.form, []
        masks = form.is_shared[:1], form.is_shared[1:], np.array(form.shares_variance)
        for values, is_shared in zip(self.arrays, masks, strict=False):
            mean = values[0] + (values - values[0]).mean(axis=0)  # exact, if all agree
            arrays.append(np.where(is_shared, mean, values))
        return self.replace_arrays(*arrays)

    def marginalize(self, column_mask: BoolArray) -> RegressionDistribution:
        raise ValueError(
            "A Regression of sensory columns cannot take motor ones, as responses or as inputs."
        )

    def pack_parameters(self, n_frames: int) -> kernels.Regression:
        intercept, coef, covariances, *_ = *self.arrays, None
        return kernels.Regression(self.form.family, intercept, coef, covariances, self.form.centre)

    def count_parameters(self) -> dict[str, int]:
        S, D, form = self.n_emissions, self.n_outputs, self.form
        counts_per_term = D * np.where(form.is_shared, 1, S)
        counts = {"intercept": int(counts_per_term[0]), "coef": int(counts_per_term[1:].sum())}
        if self.is_gaussian:
            counts["covariances"] = D * (D + 1) // 2 * (1 if form.shares_variance else S)
        return counts

    def count_aliased_parameters(
        self, statistics: EmissionStatistics, fixed: Collection[str]
    ) -> int:
        gram_matrix = self._split_products(statistics)[0].sum(axis=(0, 1))
        is_free = self._mark_free(fixed)
        n_switching, n_all = (
            int(mask.sum()) - compute_rank(gram_matrix[np.ix_(mask, mask)])
            for mask in (is_free & ~self.form.is_shared, is_free)
        )
        return self.n_outputs * ((self.n_emissions - 1) * n_switching + n_all)

    def _mark_free(self, fixed: Collection[str]) -> BoolArray:
        """Return a (1 + K,) mask of the intercept and the slopes that are estimated."""
        n_slopes = len(self.form.centre)
        return np.array(["intercept" not in fixed] + ["coef" not in fixed] * n_slopes)

    def _standardize_coef(self, prior: Prior) -> FloatArray:
        """Return the (S, D, 1 + K) coefficients of the standardized regressors."""
        intercept, coef = self.arrays[:2]
        level = (intercept + coef @ self.form.centre)[..., None]
        units = prior.units.copy()
        units[units == np.inf] = 0
        return np.concatenate([level, coef], axis=2) * units

    def _split_products(
        self, statistics: EmissionStatistics
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the sums of z z', of r z' as (S, D, 1 + K), and of r r'."""
        (products,), size = statistics, len(self.form.is_shared)
        scores = products[:, :, size:, :size].reshape(self.n_emissions, -1, size)
        return products[:, :, :size, :size], scores, products[:, 0, size:, size:]

    def update(
        self, statistics: EmissionStatistics, prior: Prior, fixed: Collection[str]
    ) -> RegressionDistribution:
        """Take a Newton step, which for Gaussians is generalised least squares."""
        form, (products, scores, _) = self.form, self._split_products(statistics)
        is_free = self._mark_free(fixed)
        # A fixed intercept is the value at x = 0, so the statistics must be uncentred.
        if not is_free[0]:
            transform = np.eye(len(is_free))
            transform[1:, 0], form = form.centre, form._replace(centre=0 * form.centre)
            products, scores = transform @ products @ transform.T, scores @ transform.T
        information, gradient = (products / compute_outer(prior.units), scores / prior.units)
        covariances = self.arrays[2] if self.is_gaussian else None
        if not self.is_gaussian:
            information = information + RIDGE * np.eye(len(is_free))
            gradient = gradient - RIDGE * self._standardize_coef(prior)
        step = solve_step(information, gradient, covariances, form.is_shared, is_free)
        if not self.is_gaussian:
            step *= min(1, MAX_COEF_STEP / (float(abs(step).max()) + 1e-300))
        step /= prior.units
        arrays = [
            self.arrays[0] + step[..., 0] - step[..., 1:] @ form.centre,
            self.arrays[1] + step[..., 1:],
        ]
        if covariances is not None:
            step = step if is_free[0] else step @ transform  # centred again
            arguments = statistics[0], step, covariances, form.shares_variance
            arrays.append(kernels.update_covariances(*arguments))
        return self.project_arrays(arrays, prior, fixed)

    def project_arrays(
        self, arrays: list[FloatArray], prior: Prior, fixed: Collection[str]
    ) -> RegressionDistribution:
        if self.is_gaussian:
            arrays = [*arrays[:2], apply_variance_floor(arrays[2][:, None], prior.floor)[:, 0]]
        return self.replace_unfixed(arrays, fixed)

    def compute_log_prior(self, prior: Prior) -> float:
        if self.is_gaussian:
            return 0.0
        return -RIDGE / 2 * float((self._standardize_coef(prior) ** 2).sum())

    def _compute_deviations(self) -> FloatArray:
        """Return the (S, D) scale of eta: the residual standard deviation, or 1."""
        if self.is_gaussian:
            return np.sqrt(self.arrays[2].diagonal(0, 1, 2))
        return np.ones_like(self.arrays[0])

    def get_extrapolation_scales(self, prior: Prior) -> list[ExtrapolationScale]:
        deviations, units = self._compute_deviations(), prior.units[1:].clip(max=1e150)
        # A change in a coefficient changes the intercept by the regressor's mean.
        intercept_factor = 1 + abs(self.form.centre / units).sum()
        scales = [
            deviations * intercept_factor,
            deviations[..., None] / units,
            compute_outer(deviations),
        ]
        return [(scale, False) for scale in scales[: len(self.arrays)]]

    def compute_sort_keys(
        self, statistics: EmissionStatistics, prior: Prior
    ) -> tuple[FloatArray, FloatArray]:
        """Sort by eta at the mean regressors, the log deviation, or a coefficient."""
        standardized, deviations = (self._standardize_coef(prior), self._compute_deviations())
        keys = np.dstack([standardized[..., 0], np.log(deviations), standardized[..., 1:]])
        variances = np.ones_like(keys) * deviations[..., None] ** 2
        variances[..., 1] = 0.5
        flat_shape = len(keys), -1
        return keys.swapaxes(1, 2).reshape(flat_shape), variances.swapaxes(1, 2).reshape(flat_shape)

    def to_clustering_features(self, values: FloatArray) -> FloatArray:
        """Return the responses, their residuals, and the gradients by the slopes."""
        y, x = np.hsplit(values, [self.n_outputs])
        residuals = y - self._apply_inverse_link(self._predict_eta(values)[:, 0])
        centred = (x - self.form.centre).T[:MAX_CLUSTERING_COLUMNS, :, None]
        return np.hstack([y, residuals, *(centred * residuals[:, :MAX_CLUSTERING_COLUMNS])])

    def compute_degeneracy_penalty(
        self, statistics: EmissionStatistics, prior: Prior, frames: FrameSampler
    ) -> float:
        """Penalize low occupancy, less one exactly fitted frame per switching slope."""
        if not self.is_gaussian or self.form.shares_variance:
            return 0.0
        n, variances = statistics[0][:, 0, 0, 0], self._compute_deviations() ** 2
        n_switching = np.count_nonzero(~self.form.is_shared[1:])
        is_at_floor = variances < 1e-3 * variances.max(axis=0)
        nats = float(np.log(prior.variance / prior.floor).sum()) / 2
        return compute_occupancy_penalty(
            np.maximum(n - n_switching, np.minimum(n, 1)),
            is_at_floor.any(axis=1),
            nats * (1 + n_switching),
        )

    def describe_parameters(self, prior: Prior, labels: ColumnLabels) -> list[ParameterBlock]:
        form, deviations, response_labels = (
            self.form,
            self._compute_deviations(),
            labels[: self.n_outputs],
        )
        lagged = [f"{label} lag {lag + 1}" for lag in range(form.lags) for label in response_labels]
        regressors = labels[len(response_labels) : len(labels) - len(lagged)] + lagged
        units, is_constant = prior.units[1:].clip(max=1e150), np.isinf(prior.units[1:])
        blocks = [
            ParameterBlock(
                "intercept", (None, response_labels), unit=deviations, shared=(form.is_shared[0],)
            ),
            ParameterBlock(
                "coef",
                (None, response_labels, regressors),
                unit=deviations[..., None] / units,
                on_bound=is_constant,
                shared=(form.is_shared[1:],),
                regressor_means=prior.centre,
            ),
        ]
        if self.is_gaussian:
            is_at_floor = deviations**2 <= BOUND_TOLERANCE_RATIO * prior.floor
            variances = ParameterBlock(
                "covariances",
                (None, response_labels),
                on_bound=is_at_floor,
                shared=(form.shares_variance,),
            )
            blocks.append(to_matrix_block(variances, deviations))
        return blocks

    def compute_gradient(self, statistics: EmissionStatistics) -> list[FloatArray]:
        products, scores, scatter = self._split_products(statistics)
        covariance_gradients = []
        if self.is_gaussian:
            inverse, n = np.linalg.inv(self.arrays[2]), products[:, :, :1, 0]
            scores = inverse @ scores
            covariance_gradients = [inverse @ (scatter - n * self.arrays[2]) @ inverse / 2]
        return [
            scores[..., 0],
            scores[..., 1:] + scores[..., :1] * self.form.centre,
            *covariance_gradients,
        ]

    def _predict_eta(self, values: FloatArray) -> FloatArray:
        """Return eta, as (n_frames, S, D)."""
        regressors = values[:, self.n_outputs :]
        return self.arrays[0] + np.einsum("sdk,tk->tsd", self.arrays[1], regressors)

    def _apply_inverse_link(self, eta: FloatArray) -> FloatArray:
        if self.form.family == "poisson":
            return np.exp(np.minimum(eta, MAX_LOG_RATE))
        return eta if self.is_gaussian else special.expit(eta)

    def get_marginal(self, column: int, values: FloatArray) -> Marginal:
        means = self._apply_inverse_link(self._predict_eta(values)[..., column, None])
        if self.is_gaussian:
            return Marginal(stats.norm(means, self._compute_deviations()[:, column, None]))
        return Marginal(
            stats.poisson(means) if self.form.family == "poisson" else stats.binom(1, means)
        )

    def _simulate(
        self, paths: IntArray, values: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Return draws along (n_frames, n_draws) paths, and their conditional means."""
        D, first_lag = self.n_outputs, self.n_features - self.n_lags * self.n_outputs
        lag_values = np.tile(values[0, 0, first_lag:], (paths.shape[1], 1))
        unlagged = values.reshape(-1, self.n_features).copy()
        unlagged[:, first_lag:] = 0
        rows = np.arange(len(unlagged)).reshape(values.shape[:2])
        eta = self._predict_eta(unlagged)[rows, paths]
        draws, coef = np.zeros(eta.shape), self.arrays[1][..., first_lag - D :]
        if self.is_gaussian:
            factors = np.linalg.cholesky(self.arrays[2])[paths]
            draws = np.einsum("trij,trj->tri", factors, rng.standard_normal(eta.shape))
        # Without lags, all the frames are drawn at once.
        for t in range(len(paths)) if self.n_lags else [slice(None)]:
            if self.n_lags:
                state_coef = coef[paths[t]]
                eta[t] += (state_coef @ lag_values[..., None])[..., 0]
            if self.is_gaussian:
                draws[t] += eta[t]
            elif self.form.family == "poisson":
                draws[t] = rng.poisson(self._apply_inverse_link(eta[t]))
            else:
                draws[t] = rng.random(eta[t].shape) < self._apply_inverse_link(eta[t])
            draws[t] = restore_point_masses(draws[t], values[t])
            if self.n_lags:
                lag_values = np.concatenate([draws[t], lag_values[:, :-D]], axis=1)
        return draws, self._apply_inverse_link(eta)

    def sample_along(
        self, paths: IntArray, values: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Draw frames; missing lags are the first state's stationary mean, or 0."""
        D, values = self.n_outputs, values.copy()
        first, state = values[0, 0], paths[0, 0]
        lag_values, level = first[self.n_features - self.n_lags * D :], np.zeros(D)
        is_missing, lag_values[:] = np.isnan(lag_values), np.nan_to_num(lag_values)
        if self.is_gaussian and is_missing.any():
            coef = self.arrays[1][state, :, -len(lag_values) :].reshape(D, -1, D).sum(axis=1)
            if abs(np.linalg.eigvals(coef)).max() < 1:
                unlagged = np.append(first[: -len(lag_values)], 0 * lag_values)
                level = np.linalg.solve(
                    np.eye(D) - coef, self._predict_eta(unlagged[None])[0, state]
                )
        lag_values[is_missing] = np.tile(level, self.n_lags)[is_missing]
        draws = self._simulate(paths, values, rng)[0]
        return draws if self.is_gaussian else draws.astype(np.int64)

    def forecast(
        self, future: StateForecast, values: FloatArray, levels: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Simulate the paths. The first frame and all Gaussian means are exact."""
        D, n_past = self.n_outputs, self.n_lags * self.n_outputs
        draws, means = self._simulate(future.draw_paths(), values[:, None], future.rng)
        means, quantiles = means.mean(axis=1), compute_quantiles(draws, levels)
        for d in range(D):
            first = self.get_marginal(d, values[:1]).forecast(future.states[:1], levels)
            means[0, d], quantiles[0, d] = first[0][0], first[1][0]
        if self.is_gaussian:
            # Propagate E[lags, state = j]; the transitions do not depend on the values.
            lag_values = future.states[0, :, None] * values[0, -n_past:]
            unlagged = np.hstack([values[:, :-n_past], np.zeros((len(values), n_past))])
            for t, eta in enumerate(self._predict_eta(unlagged)):
                lag_values = future.matrices[t].T @ lag_values if t else lag_values
                state_means = (
                    future.states[t, :, None] * eta
                    + (self.arrays[1][..., -n_past:] @ lag_values[..., None])[..., 0]
                )
                means[t], lag_values = (
                    state_means.sum(axis=0),
                    np.hstack([state_means, lag_values[:, :-D]]),
                )
        return means, quantiles
