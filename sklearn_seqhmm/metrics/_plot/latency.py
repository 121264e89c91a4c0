"""The plot of accuracy against the bound on latency."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from .._streams import MAX_LATENCIES, latency_curve
from .axes import format_literal, merge_line_style, prepare_axes, resolve_curve_name


class LatencyCurveDisplay:
    """A plot of a stream's accuracy against the bound on its latency.

    This is figure 5 of the behaviour paper. The unbounded accuracy is a dashed
    horizontal line. Make one with :meth:`from_estimator`, and pass its `ax_` to the
    next to compare curves.

    Parameters
    ----------
    max_latency : ndarray of shape (n_bounds,)
        The bounds in frames, with infinity for no bound, as from
        :func:`latency_curve`.
    accuracy : ndarray of shape (n_bounds,)
        The accuracy under each bound.
    name : str, default=None
        The curve's name in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve.
    unbounded_line_ : matplotlib Line2D or None
        The line at the unbounded accuracy, if that was measured.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn_seqhmm.metrics import LatencyCurveDisplay
    >>> display = LatencyCurveDisplay(
    ...     max_latency=[0, 2, 10, float("inf")], accuracy=[0.71, 0.79, 0.89, 0.9]
    ... ).plot()
    """

    def __init__(self, *, max_latency: Any, accuracy: Any, name: str | None = None) -> None:
        self.max_latency = max_latency
        self.accuracy = accuracy
        self.name = name

    def plot(self, ax: Any = None, *, name: str | None = None, **kwargs: Any) -> Self:
        """Draw the curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.
        name : str, default=None
            The curve's name in the legend, overriding the display's `name`.
        **kwargs : dict
            Properties of the line.

        Returns
        -------
        display : LatencyCurveDisplay
            This display.
        """
        order = np.argsort(np.asarray(self.max_latency, dtype=float))
        bounds = np.asarray(self.max_latency, dtype=float)[order]
        accuracy = np.asarray(self.accuracy)[order]
        is_bounded = np.isfinite(bounds)
        self.ax_ = ax = prepare_axes(ax)
        self.figure_ = ax.figure
        name = self.name if name is None else name
        label = "Bounded" if name is None else format_literal(name)
        style = merge_line_style({"linewidth": 2, "marker": "o", "label": label}, kwargs)
        (self.line_,) = ax.plot(bounds[is_bounded], accuracy[is_bounded], **style)
        self.unbounded_line_ = None
        if not is_bounded.all():
            self.unbounded_line_ = ax.axhline(
                accuracy[~is_bounded][0],
                color=self.line_.get_color(),
                linestyle="--",
                linewidth=1,
                label="No bound" if name is None else f"{label}, no bound",
            )
        # The first few frames of latency matter most, and the axis must include zero.
        ax.set_xscale("symlog", linthresh=2, linscale=0.6)
        ticks = [mantissa * 10**exponent for exponent in range(9) for mantissa in (1, 2, 5)]
        ticks = [0] + [tick for tick in ticks if tick <= ax.dataLim.x1]
        ax.set_xticks(ticks, [str(tick) for tick in ticks])
        ax.set_xticks([], minor=True)
        ax.set(xlabel="Bound on latency (frames)", ylabel="Frame accuracy")
        ax.autoscale_view()
        ax.grid(True, alpha=0.3)
        ax.legend(loc="best", frameon=False)
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        max_latencies: Iterable[int | None] = MAX_LATENCIES,
        *,
        on_timeout: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Measure and plot the curve of a fitted estimator.

        Parameters
        ----------
        estimator, X, y, max_latencies, on_timeout : object
            As in :func:`latency_curve`.
        name : str, default=None
            The curve's name in the legend. None is the estimator's class.
        **kwargs : dict
            Passed to :meth:`plot`, such as `ax`.

        Returns
        -------
        display : LatencyCurveDisplay
            The plotted display.
        """
        curve = latency_curve(estimator, X, y, max_latencies, on_timeout=on_timeout)
        name = resolve_curve_name(estimator, name)
        display = cls(max_latency=curve.max_latency, accuracy=curve.accuracy, name=name)
        return display.plot(**kwargs)
