"""The plot of the list ROC curve."""

from typing import Any, Self

import numpy as np

from .._lists import compute_estimator_curve, list_roc_curve
from .axes import GREY, format_literal, merge_line_style, prepare_axes, resolve_curve_name


class ListRocCurveDisplay:
    """A plot of the detection rate against the mean number of false entries.

    This is figure 4 of the vehicle paper. Make one with :meth:`from_estimator` or
    :meth:`from_predictions`, and pass its `ax_` to the next to compare curves.

    Parameters
    ----------
    false_entries, detection_rate : ndarray of shape (n_thresholds,)
        The curve, as from :func:`list_roc_curve`.
    name : str, default=None
        The curve's name in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve.
    chance_level_ : matplotlib Line2D or None
        The curve of lists drawn at random, if it was plotted.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn_seqhmm.metrics import ListRocCurveDisplay
    >>> display = ListRocCurveDisplay.from_predictions(
    ...     ["bus", "tram"], [[2.0, -2.0], [1.0, -1.0]], name="one source"
    ... )
    """

    def __init__(self, *, false_entries: Any, detection_rate: Any, name: str | None = None) -> None:
        self.false_entries = false_entries
        self.detection_rate = detection_rate
        self.name = name

    def plot(
        self,
        ax: Any = None,
        *,
        name: str | None = None,
        plot_chance_level: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Draw the curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.
        name : str, default=None
            The curve's name in the legend, overriding the display's `name`.
        plot_chance_level : bool, default=False
            Whether to draw the curve of lists drawn at random.
        **kwargs : dict
            Properties of the line.

        Returns
        -------
        display : ListRocCurveDisplay
            This display.
        """
        self.ax_ = ax = prepare_axes(ax)
        self.figure_ = ax.figure
        name = self.name if name is None else name
        style: dict[str, Any] = {"linewidth": 2, "drawstyle": "steps-post"}
        if name is not None:
            style["label"] = format_literal(name)
        (self.line_,) = ax.plot(
            self.false_entries, self.detection_rate, **merge_line_style(style, kwargs)
        )
        self.chance_level_ = None
        if plot_chance_level:
            ends = [0, np.max(self.false_entries)], [0, np.max(self.detection_rate)]
            (self.chance_level_,) = ax.plot(
                *ends, "--", color=GREY, linewidth=1, label="Chance", zorder=1
            )
        ax.set(xlabel="Mean false entries per list", ylabel="Detection rate")
        ax.set_ylim(0, 1.02)
        ax.margins(x=0.01)
        ax.grid(True, alpha=0.3)
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="lower right", frameon=False)
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the curve of a fitted estimator's `decision_function`.

        Parameters
        ----------
        estimator : fitted classifier
            It needs `decision_function` and `classes_`.
        X : collection of length n_sequences
            The estimator's input.
        y : array-like of shape (n_sequences,) or (n_sequences, n_classes)
            Labels or an indicator matrix.
        sample_weight : array-like of shape (n_sequences,), default=None
            The weight of each sequence.
        name : str, default=None
            The curve's name in the legend. None is the estimator's class.
        **kwargs : dict
            Passed to :meth:`plot`, such as `ax`.

        Returns
        -------
        display : ListRocCurveDisplay
            The plotted display.
        """
        curve = compute_estimator_curve(estimator, X, y, sample_weight)
        return cls(
            false_entries=curve.false_entries,
            detection_rate=curve.detections,
            name=resolve_curve_name(estimator, name),
        ).plot(**kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_score: Any,
        *,
        labels: Any = None,
        sample_weight: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the curve of given scores.

        Parameters
        ----------
        y_true, y_score, labels, sample_weight : array-like
            As in :func:`list_roc_curve`.
        name : str, default=None
            The curve's name in the legend.
        **kwargs : dict
            Passed to :meth:`plot`, such as `ax`.

        Returns
        -------
        display : ListRocCurveDisplay
            The plotted display.
        """
        x, y, _ = list_roc_curve(y_true, y_score, labels, sample_weight=sample_weight)
        return cls(false_entries=x, detection_rate=y, name=name).plot(**kwargs)
