"""The plot of each state's density over the data's histogram."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from ..._hmm.attributes import get_fitted_model
from ..._hmm.hmm import HMM
from ..._typing import FloatArray
from ...emissions._marginals import CircularMarginal, Marginal, wrap_angles
from ...emissions._point_masses import get_column_marginal, mask_point_masses
from .axes import format_literal, prepare_axes
from .columns import (
    DARK_GREY,
    Column,
    add_top_legend,
    format_state_names,
    get_state_colors,
    validate_series,
)

MAX_GRID_POINTS = 400  # enough for a smooth curve at the default figure size
MAX_AVERAGED_FRAMES = 500  # bounds the cost of a density that depends on the frame
MAX_BINS = 60  # keeps each bar several pixels wide
N_ANGLE_BINS = 24  # 15 degrees each
MIN_POSTERIOR = 1e-12  # avoids 0 / 0 for a state that no sampled frame occupies


class StateDensityDisplay:
    """A plot of each state's density over a histogram of one column.

    Each density is weighted by its state's fraction of the frames, so their sum should
    follow the histogram. Make one with :meth:`from_estimator`, or construct one and
    call :meth:`plot`.

    Parameters
    ----------
    values : array-like of shape (n_frames,)
        The data. NaN is ignored.
    grid : array-like of shape (n_points,)
        Where the densities were evaluated.
    densities : array-like of shape (n_points, n_states)
        The weighted densities.
    is_discrete : bool, default=False
        Whether the values are counts, and the densities probabilities.
    n_zeros : int, default=0
        The number of values at point masses, such as zeros, which are not among the
        `values`. They count in the total, and the axis label gives their fraction.
    bins : int or array-like, default=None
        The number of bins, or their edges. None chooses up to 60, which exclude
        outliers: at most 0.5% on each side.
    state_names : list of str, default=None
        The name of each state, for the legend.
    name : str, default=None
        The name of the values, for the axis label.

    Attributes
    ----------
    histogram_ : matplotlib StepPatch
        The histogram.
    lines_ : list of matplotlib Line2D
        The density of each state.
    total_line_ : matplotlib Line2D
        Their sum.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn_seqhmm import GaussianHMM
    >>> from sklearn_seqhmm.metrics import StateDensityDisplay
    >>> model = GaussianHMM.from_parameters(
    ...     [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.0], [5.0]], [[1.0], [1.0]]
    ... )
    >>> frames, _ = model.sample(200, random_state=0)
    >>> display = StateDensityDisplay.from_estimator(model, [frames])
    >>> len(display.lines_)
    2
    """

    def __init__(
        self,
        *,
        values: Any,
        grid: Any,
        densities: Any,
        is_discrete: bool = False,
        n_zeros: int = 0,
        bins: Any = None,
        state_names: Sequence[object] | None = None,
        name: str | None = None,
    ) -> None:
        self.values = values
        self.grid = grid
        self.densities = densities
        self.is_discrete = is_discrete
        self.n_zeros = n_zeros
        self.bins = bins
        self.state_names = state_names
        self.name = name

    def plot(self, ax: Any = None) -> Self:
        """Draw the histogram and the densities.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : StateDensityDisplay
            This display.
        """
        values, grid = (validate_series("values", self.values), validate_series("grid", self.grid))
        values, densities = values[~np.isnan(values)], np.asarray(self.densities, float)
        if densities.ndim != 2 or len(densities) != len(grid):
            raise ValueError(f"densities must have shape ({len(grid)}, n_states).")
        names = format_state_names(self.state_names, densities.shape[1])
        bins = _choose_bin_edges(values, self.is_discrete) if self.bins is None else self.bins
        counts, edges = np.histogram(values, bins)
        heights = counts / np.diff(edges) / (len(values) + self.n_zeros)

        self.ax_ = ax = prepare_axes(ax, (6.4, 3.8))
        self.figure_ = ax.figure
        self.histogram_ = ax.stairs(heights, edges, fill=True, color="0.85", lw=0)
        marker = "." if self.is_discrete and len(grid) <= MAX_BINS else ""
        self.lines_ = [
            ax.plot(grid, density, color=color, marker=marker, label=name)[0]
            for density, color, name in zip(
                densities.T, get_state_colors(len(names)), names, strict=False
            )
        ]
        total = densities.sum(axis=1)
        (self.total_line_,) = ax.plot(grid, total, color=DARK_GREY, lw=1, ls="--", label="Sum")
        if total.max() > 2 * heights.max() > 0:  # a pole would dominate the axis
            ax.set_ylim(0, 2 * heights.max())
        label = format_literal(self.name or "")
        if self.n_zeros:
            fraction = self.n_zeros / (len(values) + self.n_zeros)
            label += f" ({100 * fraction:.2g}% are zeros or other point masses, not shown)"
        ax.set(xlabel=label, ylabel="Probability" if self.is_discrete else "Density")
        ax.set_xlim(edges[0], edges[-1])
        if self.is_discrete:
            ax.locator_params(axis="x", integer=True)
        add_top_legend(ax, [*self.lines_, self.total_line_])
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: HMM,
        X: Any,
        *,
        column: Hashable = None,
        bins: Any = None,
        state_names: Sequence[object] | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot a model's densities over the histogram of some sequences.

        A state's weight is its mean posterior probability. A density that depends on
        the frame, as a regression's does, is averaged over up to 500 of the frames.

        Parameters
        ----------
        estimator : HMM
            A fitted model.
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        column : column name or int, default=None
            The column to show. None is the first numeric one that the model emits.
        bins : int or array-like, default=None
            The number of bins, or their edges. None chooses up to 60, which exclude
            outliers: at most 0.5% on each side.
        state_names : list of str, default=None
            The name of each state, for the legend.
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : StateDensityDisplay
            The plotted display.
        """
        plotted_column = Column.from_estimator(estimator, column)
        make_marginal, values, frames, posteriors = _select_observed_frames(
            estimator, X, plotted_column
        )
        subsample = np.random.default_rng(0).permutation(len(frames))[:MAX_AVERAGED_FRAMES]
        marginal, n_zeros = make_marginal(frames[subsample]), 0
        if marginal is None:
            raise plotted_column.make_unsupported_error("density")
        if isinstance(marginal, CircularMarginal):
            values = wrap_angles(values, marginal.half_turn)
            if bins is None or np.ndim(bins) == 0:
                bins = np.histogram_bin_edges(
                    values, bins or N_ANGLE_BINS, (-marginal.half_turn, marginal.half_turn)
                )
        elif not marginal.is_discrete:
            is_point_mass = np.isin(
                values, [*(value for value, _ in marginal.atoms), *marginal.limits]
            )
            if not is_point_mass.all():
                values, n_zeros = values[~is_point_mass], int(is_point_mass.sum())
        edges = np.histogram_bin_edges(
            values, _choose_bin_edges(values, marginal.is_discrete) if bins is None else bins
        )
        grid = np.linspace(edges[0], edges[-1], MAX_GRID_POINTS)
        if marginal.is_discrete:
            grid = np.unique(grid.clip(np.ceil(edges[0]), np.floor(edges[-1])).round())

        # f[s](x) = mean over t of P(state[t] = s | X) * p(x | state s, regressors[t])
        weights = posteriors[subsample] + MIN_POSTERIOR
        weights *= posteriors.mean(axis=0) / weights.sum(axis=0)
        return cls(
            values=values,
            grid=grid,
            densities=(marginal.compute_density(grid[:, None]) * weights).sum(axis=1),
            is_discrete=marginal.is_discrete,
            n_zeros=n_zeros,
            bins=edges,
            state_names=state_names,
            name=plotted_column.name,
        ).plot(ax)


def _select_observed_frames(
    estimator: HMM, X: Any, plotted_column: Column
) -> tuple[Callable[[FloatArray], Marginal | None], FloatArray, FloatArray, FloatArray]:
    """Select the frames where the column and its regressors are observed.

    Return a function from frames to the column's marginal distribution, and the
    column's values, its group's frames and the state posteriors at those frames.
    """
    model, column_groups, reader = get_fitted_model(estimator)
    for k, group in enumerate(column_groups):
        if plotted_column.position not in group.columns:
            continue
        distribution, output = (model.emissions[k], group.columns.index(plotted_column.position))
        frames = np.concatenate(reader.read_sequences(X).arrays, dtype=float)
        sentinels = model.point_masses.find_sentinels() if model.point_masses else ()
        frames = mask_point_masses(frames, sentinels)[:, model.columns[k]]
        required = [output, *range(distribution.n_outputs, distribution.n_features)]
        is_observed = ~np.isnan(frames[:, required]).any(axis=1)
        if not is_observed.any():
            description = plotted_column.layout.describe(plotted_column.position)
            raise ValueError(f"{description} is never observed.")
        frames = frames[is_observed]
        posteriors = np.concatenate(estimator.predict_proba(X))[is_observed]
        make_marginal = partial(get_column_marginal, model, k, output)
        return make_marginal, frames[:, output], frames, posteriors
    raise plotted_column.make_unsupported_error("density")


def _choose_bin_edges(values: FloatArray, is_discrete: bool) -> FloatArray:
    """Choose bin edges that ignore outliers; for counts, they are half-integers."""
    low, high = np.quantile(values, [0.005, 0.995], method="inverted_cdf")
    margin = (high - low) / 4 or np.inf
    inliers = values[(low - margin <= values) & (values <= high + margin)]
    if not is_discrete:
        n_bins = int(np.clip(1.5 * np.sqrt(len(values)), 10, MAX_BINS))
        return np.histogram_bin_edges(inliers, n_bins)
    width = np.ptp(inliers) // MAX_BINS + 1
    return np.arange(inliers.min(), inliers.max() + width + 1, width) - 0.5
