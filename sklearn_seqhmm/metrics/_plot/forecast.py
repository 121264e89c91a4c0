"""The fan chart of a forecast."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..._hmm.hmm import HMM
from ..._validation import check_integer, check_number
from .axes import GREY, format_literal, prepare_axes
from .columns import BLUE, DARK_GREY, Column, Times, add_top_legend, get_time_index, validate_series


class ForecastDisplay:
    """A fan chart: the end of a series, and the forecast's mean and intervals.

    Make one with :meth:`from_estimator`, or construct one and call :meth:`plot`.

    Parameters
    ----------
    values : array-like of shape (n_frames,)
        The series so far.
    mean : array-like of shape (horizon,)
        The forecast's mean.
    intervals : dict from float to array-like of shape (horizon, 2)
        The lower and upper ends of each interval, by its probability.
    times : array-like of shape (n_frames,), default=None
        Numbers or dates. The forecast continues at their frequency, or else at their
        median step. None uses the frame indices.
    n_past : int, default=None
        How many of the last frames to show. None is four horizons, and at least 40.
    name : str, default=None
        The name of the values, for the axis label.

    Attributes
    ----------
    line_, mean_line_ : matplotlib Line2D
        The series, and the forecast's mean.
    bands_ : dict of matplotlib PolyCollection
        The intervals, by their probability.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn_seqhmm import GaussianHMM
    >>> from sklearn_seqhmm.metrics import ForecastDisplay
    >>> model = GaussianHMM.from_parameters(
    ...     [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.0], [5.0]], [[1.0], [1.0]]
    ... )
    >>> frames, _ = model.sample(200, random_state=0)
    >>> display = ForecastDisplay.from_estimator(model, frames, horizon=20)
    >>> sorted(display.bands_)
    [0.5, 0.8, 0.95]
    """

    def __init__(
        self,
        *,
        values: Any,
        mean: Any,
        intervals: dict[float, Any],
        times: Any = None,
        n_past: int | None = None,
        name: str | None = None,
    ) -> None:
        self.values = values
        self.mean = mean
        self.intervals = intervals
        self.times = times
        self.n_past = n_past
        self.name = name

    def plot(self, ax: Any = None) -> Self:
        """Draw the fan chart.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : ForecastDisplay
            This display.
        """
        values, mean = (validate_series("values", self.values), validate_series("mean", self.mean))
        n_frames, horizon = len(values), len(mean)
        n_past = max(4 * horizon, 40) if self.n_past is None else self.n_past
        history = slice(max(n_frames - check_integer("n_past", n_past, 1), 0), n_frames)
        if any(np.shape(limits) != (horizon, 2) for limits in self.intervals.values()):
            raise ValueError(f"Each of the intervals must have shape ({horizon}, 2).")
        times = Times.from_input(self.times, n_frames, horizon)
        self.ax_ = ax = prepare_axes(ax, (9, 3.2))
        self.figure_ = ax.figure
        (self.line_,) = ax.plot(
            times.values[history], values[history], color=DARK_GREY, lw=1, label="Observed"
        )
        (self.mean_line_,) = ax.plot(
            times.values[n_frames:], mean, color=BLUE, marker="o" * (horizon == 1), label="Mean"
        )
        # The bands start midway between the last frame and the first forecast, so that
        # they have a nonzero width at horizon=1.
        x = np.asarray(ax.convert_xunits(times.values[n_frames - 1 :]), float)
        ax.axvline(x[0], color=GREY, lw=0.6, ls=":")
        x[0] = (x[0] + x[1]) / 2
        self.bands_ = {}
        for rank, level in enumerate(sorted(self.intervals, reverse=True)):
            low, high = np.asarray(self.intervals[level], float)[[0, *range(horizon)]].T
            saturation = (rank + 1) / len(self.intervals)
            color = 1 - saturation * np.array([0.47, 0.31, 0.16])
            self.bands_[level] = ax.fill_between(
                x, low, high, color=color, lw=0, label=f"{100 * level:g}%"
            )
        ax.margins(x=0.01)
        ax.set_ylabel(format_literal(self.name or ""))
        times.format_axis(ax)
        add_top_legend(ax, [self.line_, self.mean_line_, *reversed(self.bands_.values())])
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: HMM,
        frames: Any,
        horizon: int,
        *,
        column: Hashable = None,
        levels: ArrayLike = (0.5, 0.8, 0.95),
        future: Any = None,
        times: Any = None,
        n_past: int | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot a model's forecast from the end of one sequence.

        Parameters
        ----------
        estimator : HMM
            A fitted model.
        frames : array-like of shape (n_frames, n_features)
            One sequence, such as `X[0]`.
        horizon : int
            The number of frames to forecast.
        column : column name or int, default=None
            The column to show. None is the first numeric one that the model emits.
        levels : float or list of float, default=(0.5, 0.8, 0.95)
            The probability of each central interval.
        future : array-like of shape (horizon, n_features), default=None
            The sequence's later inputs and covariates, if the model has any.
        times : array-like of shape (n_frames,), default=None
            Numbers or dates. None takes the index of a pandas sequence, if it has
            increasing numbers or dates, and otherwise the frame indices.
        n_past : int, default=None
            How many of the last frames to show. None is four horizons, and at least 40.
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : ForecastDisplay
            The plotted display.
        """
        plotted_column = Column.from_estimator(estimator, column)
        values = plotted_column.extract_values(frames)
        levels = [
            check_number("Each of the levels", level, 1e-6, 1 - 1e-6)
            for level in np.ravel(levels).tolist()
        ]
        forecast = estimator.forecast(
            [frames],
            horizon,
            quantiles=[(1 + side * level) / 2 for level in levels for side in (-1, 1)],
            future=None if future is None else [future],
        )
        limits = forecast.quantiles[0, :, plotted_column.position]
        if np.isnan(limits).all():
            raise plotted_column.make_unsupported_error("forecast")
        return cls(
            values=values,
            mean=forecast.mean[0, :, plotted_column.position],
            intervals=dict(zip(levels, np.hsplit(limits, len(levels)), strict=True)),
            times=get_time_index(frames) if times is None else times,
            n_past=n_past,
            name=plotted_column.name,
        ).plot(ax)
