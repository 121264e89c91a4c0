"""The plot of a series, shaded by state."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from ..._data.results import find_segments
from ..._extras import import_extra
from ..._hmm.hmm import HMM
from ..._validation import check_option
from .axes import format_literal, prepare_axes
from .columns import (
    DARK_GREY,
    Column,
    Times,
    add_top_legend,
    format_state_names,
    get_state_colors,
    get_time_index,
    validate_series,
)


class StateSeriesDisplay:
    """A plot of one column of a sequence over time, shaded by state.

    Make one with :meth:`from_estimator`, or construct one and call :meth:`plot`.

    Parameters
    ----------
    values : array-like of shape (n_frames,)
        The series. It need not be a modelled column: for example, prices over the
        states of their returns.
    states : array-like of int of shape (n_frames,)
        The state of each frame.
    times : array-like of shape (n_frames,), default=None
        Numbers or dates. None takes the index of `values` if it is a pandas Series,
        and otherwise the frame indices.
    state_names : list of str, default=None
        The name of each state, for the legend.
    name : str, default=None
        The name of the values, for the axis label.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The series.
    shades_ : dict of matplotlib PolyCollection
        The bands of each state that occurs, by its index. A frame's band extends to the
        midpoints with the adjacent frames.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn_seqhmm import GaussianHMM
    >>> from sklearn_seqhmm.metrics import StateSeriesDisplay
    >>> model = GaussianHMM.from_parameters(
    ...     [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.0], [5.0]], [[1.0], [1.0]]
    ... )
    >>> frames, _ = model.sample(200, random_state=0)
    >>> display = StateSeriesDisplay.from_estimator(model, frames)
    >>> list(display.shades_)
    [0, 1]
    """

    def __init__(
        self,
        *,
        values: Any,
        states: Any,
        times: Any = None,
        state_names: Sequence[object] | None = None,
        name: str | None = None,
    ) -> None:
        self.values = values
        self.states = states
        self.times = times
        self.state_names = state_names
        self.name = name

    def plot(self, ax: Any = None) -> Self:
        """Draw the series.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : StateSeriesDisplay
            This display.
        """
        values, states = validate_series("values", self.values), np.asarray(self.states)
        if states.shape != values.shape or states.dtype.kind not in "iub" or states.min() < 0:
            raise ValueError(
                f"states must hold a state index for each of the {len(values)} "
                "frames, as predict(X)[0] does."
            )
        names = format_state_names(self.state_names, int(states.max()) + 1)
        time_values = get_time_index(self.values) if self.times is None else self.times
        times = Times.from_input(time_values, len(values), 1)
        self.ax_ = ax = prepare_axes(ax, (9, 3.2))
        self.figure_ = ax.figure
        (self.line_,) = ax.plot(times.values[:-1], values, color=DARK_GREY, lw=0.8)

        x = np.asarray(ax.convert_xunits(times.values), float)
        edges = np.append(x[0] - (x[1] - x[0]) / 2, (x[:-1] + x[1:]) / 2)
        bands: dict[int, list[Any]] = {}
        for start, stop, state in find_segments(states.astype(int), edges):
            corners = [(start, 0), (start, 1), (stop, 1), (stop, 0)]
            bands.setdefault(state, []).append(corners)
        polygons = import_extra("matplotlib.collections", "plot").PolyCollection
        colors, self.shades_ = get_state_colors(len(names)), {}
        for state in sorted(bands):
            shade = polygons(bands[state], facecolor=colors[state], alpha=0.3, lw=0, zorder=0)
            shade.set(label=names[state], transform=ax.get_xaxis_transform())
            self.shades_[state] = ax.add_collection(shade, autolim=False)
        ax.set(xlim=edges[[0, -1]], ylabel=format_literal(self.name or ""))
        times.format_axis(ax)
        add_top_legend(ax, list(self.shades_.values()))
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: HMM,
        frames: Any,
        *,
        column: Hashable = None,
        method: str = "predict",
        times: Any = None,
        state_names: Sequence[object] | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot one sequence over the states that a model decodes.

        Parameters
        ----------
        estimator : HMM
            A fitted model.
        frames : array-like of shape (n_frames, n_features)
            One sequence, such as `X[0]`.
        column : column name or int, default=None
            The column to show. None is the first numeric one that the model emits.
        method : {"predict", "predict_proba", "filter_proba"}, default="predict"
            Whether to shade by the Viterbi path, or by each frame's most probable
            state. Only "filter_proba" uses no later frames.
        times : array-like of shape (n_frames,), default=None
            Numbers or dates. None takes the index of a pandas sequence, if it has
            increasing numbers or dates, and otherwise the frame indices.
        state_names : list of str, default=None
            The name of each state, for the legend.
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : StateSeriesDisplay
            The plotted display.
        """
        check_option("method", method, ("predict", "predict_proba", "filter_proba"))
        plotted_column = Column.from_estimator(estimator, column)
        values = plotted_column.extract_values(frames)
        response = getattr(estimator, method)([frames])[0]
        if state_names is None:
            state_names = format_state_names(None, len(estimator.startprob_))
        return cls(
            values=values,
            states=response if method == "predict" else response.argmax(axis=1),
            times=get_time_index(frames) if times is None else times,
            state_names=state_names,
            name=plotted_column.name,
        ).plot(ax)
