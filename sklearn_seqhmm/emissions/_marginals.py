"""One column's distribution in each state, for residuals, forecasts and plots."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
lazy from scipy import special, stats

from .._typing import Array, BoolArray, FloatArray

MAX_BISECTIONS = 64  # enough to exhaust the precision of float64


# Tanh-sinh quadrature on (0, 1), which tolerates a quantile function's singular ends.
_STEPS = np.linspace(-3, 3, 31)
QUADRATURE_NODES = 1 / (1 + np.exp(np.pi * np.sinh(_STEPS)))
QUADRATURE_WEIGHTS = np.cosh(_STEPS) * QUADRATURE_NODES * QUADRATURE_NODES[::-1]
QUADRATURE_WEIGHTS /= QUADRATURE_WEIGHTS.sum()

type Atom = tuple[float, FloatArray]  # a point mass, and its (S,) probabilities


class Marginal:
    """A frozen SciPy distribution, whose parameters broadcast to (frames, S, M).

    A state mixes M components by `weights` (S, M), and also has the point masses
    `atoms`. The components are clipped to `limits`. Values have the frames on their
    last axis, and results add an axis for the states.
    """

    def __init__(
        self, frozen: Any, weights: float | FloatArray = 1.0, atoms: Sequence[Atom] = ()
    ) -> None:
        self.frozen, self.weights, self.atoms = frozen, weights, list(atoms)
        self.is_discrete, self.limits = hasattr(frozen, "pmf"), (-np.inf, np.inf)

    def add_point_masses(self, atoms: Sequence[Atom], limits: tuple[float, float]) -> Self:
        """Return a copy with `limits` and more `atoms`, which scale all other mass."""
        marginal, remaining_mass = (
            copy(self),
            1 - sum(probabilities for _, probabilities in atoms),
        )
        marginal.atoms = [(value, remaining_mass * p) for value, p in self.atoms] + list(atoms)
        marginal.limits = limits
        return marginal

    def _mix_components(self, by_component: FloatArray) -> FloatArray:
        remaining_mass = 1 - sum(probabilities for _, probabilities in self.atoms)
        return remaining_mass * (self.weights * by_component).sum(axis=-1)

    def _sum_atoms(self, function: Callable[[float], Array]) -> FloatArray | float:
        """Return the sum of function(value) times each atom's probabilities."""
        return sum(np.expand_dims(function(value), -1) * p for value, p in self.atoms)

    def cdf(self, x: FloatArray) -> FloatArray:
        """Return P(X <= x)."""
        (low, high), points = self.limits, x[..., None, None]
        components = np.where(points >= high, 1, self.frozen.cdf(points) * (points >= low))
        return self._mix_components(components) + self._sum_atoms(x.__ge__)

    def sf(self, x: FloatArray) -> FloatArray:
        """Return P(X > x), without the cancellation of 1 - `cdf`."""
        (low, high), points = self.limits, x[..., None, None]
        components = np.where(points < low, 1, self.frozen.sf(points) * (points < high))
        return self._mix_components(components) + self._sum_atoms(x.__lt__)

    def compute_mass(self, x: FloatArray) -> FloatArray:
        """Return P(X = x)."""
        mass = self._sum_atoms(x.__eq__) + (self.compute_density(x) if self.is_discrete else 0.0)
        for limit, is_upper in zip(self.limits, [False, True], strict=True):
            if np.isfinite(limit):
                mass = mass + (x == limit)[..., None] * self.compute_tail(limit, is_upper)
        return np.asarray(mass)

    def compute_density(self, x: FloatArray) -> FloatArray:
        """Return the density, or the probability mass if discrete."""
        function = self.frozen.pmf if self.is_discrete else self.frozen.pdf
        return self._mix_components(function(x[..., None, None]))

    def compute_tail(self, limit: float, is_upper: bool) -> FloatArray:
        """Return each state's probability beyond a `limit`, before clipping."""
        return self._mix_components(self.frozen.sf(limit) if is_upper else self.frozen.cdf(limit))

    def integrate_tail(self, limit: float, is_upper: bool) -> tuple[FloatArray, FloatArray]:
        """Return (n_nodes, S, M) quadrature nodes beyond a `limit`, and their weights.

        A state's weights sum to its `compute_tail`, apart from the atoms' factor.
        """
        frozen = self.frozen
        tails = (frozen.sf(limit) if is_upper else frozen.cdf(limit)).clip(1e-250)
        levels = (QUADRATURE_NODES[:, None, None] * tails).clip(max=1 - 1e-16)
        nodes = frozen.isf(levels) if is_upper else frozen.ppf(levels)
        return nodes, QUADRATURE_WEIGHTS[:, None, None] * self.weights * tails

    def compute_means(self) -> FloatArray:
        """Return each state's mean, or NaN where it is undefined."""
        means = self.frozen.mean()  # SciPy returns infinity where it is undefined
        means = self.weights * np.where(np.isinf(means), np.nan, means)
        for limit, is_upper in zip(self.limits, [False, True], strict=True):
            if np.isfinite(limit):
                nodes, weights = self.integrate_tail(limit, is_upper)
                means = means + (weights * (limit - nodes)).sum(axis=0)
        remaining_mass = 1 - sum(probabilities for _, probabilities in self.atoms)
        return remaining_mass * means.sum(axis=-1) + sum(value * p for value, p in self.atoms)

    def compute_residuals(
        self, x: FloatArray, states: FloatArray, uniforms: FloatArray
    ) -> FloatArray:
        """Return the normal quantile of F(x-) + u P(X = x), mixed over `states`."""
        parts = (self.cdf(x), self.compute_mass(x), self.sf(x))
        cdf, mass, sf = ((states * part).sum(axis=-1) for part in parts)
        jitter = (1 - uniforms) * mass
        smaller_tail = np.minimum(cdf - jitter, sf + jitter)
        tail = special.ndtri(np.maximum(smaller_tail, 1e-300))
        return np.where(cdf - jitter < 0.5, tail, -tail)

    def forecast(self, states: FloatArray, levels: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the means and the quantiles, mixed over (frames, S) `states`."""
        means = (states * self.compute_means()).sum(axis=-1)
        # A mixture's quantile lies between those of its components.
        low, high = self._find_quantile_brackets(levels[:, None, None, None])
        low, high = low.min(axis=(2, 3)), high.max(axis=(2, 3))
        low, high = low.clip(*self.limits), high.clip(*self.limits)
        for value, probabilities in self.atoms:
            if probabilities.any():
                low, high = np.minimum(low, value), np.maximum(high, value)
        return means, self._solve_quantiles(states, levels[:, None], low, high)

    def _find_quantile_brackets(self, levels: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return lower and upper bounds on each component's quantiles.

        SciPy's quantiles of large counts are NaN, so counts use Cantelli's inequality:
        mean - std sqrt((1 - q) / q) <= x[q] <= mean + std sqrt(q / (1 - q)).
        """
        if not self.is_discrete:
            return (quantiles := self.frozen.ppf(levels)), quantiles
        mean, std, odds = self.frozen.mean(), self.frozen.std(), levels / (1 - levels)
        low, high = mean - std / np.sqrt(odds), mean + std * np.sqrt(odds)
        return np.floor(low).clip(0), np.ceil(high)

    def _solve_quantiles(
        self, states: FloatArray, levels: FloatArray, low: FloatArray, high: FloatArray
    ) -> FloatArray:
        """Return (frames, levels): the minimum x with cdf(x) >= each level."""

        def is_reached(x: FloatArray) -> BoolArray:
            return (states * self.cdf(x)).sum(axis=-1) >= levels

        high = np.where(is_reached(low), low, high)
        for _ in range(MAX_BISECTIONS):
            middle = (low + high) // 2 if self.is_discrete else (low + high) / 2
            if not ((low < middle) & (middle < high)).any():
                break
            reached = is_reached(middle)
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        for value, _ in self.atoms:  # bisection only approaches an atom at zero
            high = np.where((low < value) & (value <= high), value, high)
        return high.T


class CircularMarginal(Marginal):
    """Von Mises angles. SciPy's cdf adds 1 per turn, so any branch cut works."""

    def __init__(self, means: FloatArray, concentrations: FloatArray, half_turn: float) -> None:
        scale, self.half_turn = half_turn / np.pi, half_turn
        super().__init__(stats.vonmises(concentrations[:, None] + 1e-300, means[:, None] / scale))
        self.resultants = compute_mean_length(concentrations) * np.exp(1j * means / scale)
        self.scale = scale  # units per radian; SciPy's own scale is not circular

    def cdf(self, x: FloatArray) -> FloatArray:
        def count_turns(value: float) -> FloatArray:
            return np.floor((x - value) / (2 * self.half_turn))

        components = self.frozen.cdf(x[..., None, None] / self.scale)
        return self._mix_components(components) + self._sum_atoms(count_turns)

    def compute_density(self, x: FloatArray) -> FloatArray:
        return super().compute_density(x / self.scale) / self.scale

    def compute_residuals(
        self, x: FloatArray, states: FloatArray, uniforms: FloatArray
    ) -> FloatArray:
        origin = np.array([-self.half_turn])
        cdf = self.cdf(wrap_angles(x, self.half_turn)) - self.cdf(origin)
        cdf -= (1 - uniforms)[:, None] * self.compute_mass(x)
        return special.ndtri((states * cdf).sum(axis=-1).clip(1e-16, 1 - 1e-16))

    def forecast(self, states: FloatArray, levels: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the circular means, and quantiles of the turn centred on them."""
        resultants: Array = self._mix_components(self.resultants[:, None])
        resultants += sum(np.exp(1j * value / self.scale) * p for value, p in self.atoms)
        means = np.angle(states @ resultants) * self.scale
        low, high = means - self.half_turn, means + self.half_turn
        cdf_at_cut = (states * self.cdf(low)).sum(axis=-1)
        return means, self._solve_quantiles(states, cdf_at_cut + levels[:, None], low, high)


def wrap_angles(angles: FloatArray, half_turn: float) -> FloatArray:
    """Return angles from -`half_turn` to `half_turn`."""
    return angles - 2 * half_turn * np.round(angles / (2 * half_turn))


def compute_mean_length(concentrations: FloatArray) -> FloatArray:
    """Return the mean resultant length, I1(kappa) / I0(kappa)."""
    return special.i1e(concentrations) / special.i0e(concentrations)
