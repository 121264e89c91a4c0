"""The plot of one sequence's labels over time."""

from itertools import islice
from typing import Any, Self

import numpy as np

from ..._data.labels import (
    FrameLabels,
    check_comparable,
    is_unlabelled,
    validate_frame_labels,
    validate_labels,
)
from ..._extras import import_extra
from ..._typing import FloatArray, IntArray
from ..._validation import check_number
from .axes import format_literal, prepare_axes

# Blue and vermilion are distinguishable under the common types of colour blindness.
TRUE_COLOR, UNSCORED_COLOR = "#c9d6e3", "#999999"
CORRECT_COLOR, INCORRECT_COLOR = "#1f5f99", "#e4572e"


class StateSequenceDisplay:
    """A plot of the labels, or the hidden states, of one sequence over time.

    This is figure 4 of the behaviour paper. Each label has a row. The true labels are
    a light band, and the prediction is a bar on it, in another colour where it is
    incorrect. At unlabelled frames there is no band, and the prediction is grey.
    Make one with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_frames,), default=None
        The true and the predicted label of each frame. One may be omitted.
    labels : array-like of shape (n_labels,), default=None
        The order of the rows, from the top. Other labels follow: numbers
        sorted, and text in order of first appearance.
    frame_rate : float, default=None
        Frames per second. With it, time is in seconds and not in frames.

    Attributes
    ----------
    labels_ : list
        The label of each row, from the top.
    bars_ : dict of matplotlib PolyCollection
        The bars, by their name in the legend.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn_seqhmm.metrics import StateSequenceDisplay
    >>> display = StateSequenceDisplay.from_predictions(
    ...     ["walk", "walk", "run", "run"], ["walk", "run", "run", "run"]
    ... )
    >>> display.labels_
    ['walk', 'run']
    """

    def __init__(
        self,
        *,
        y_true: Any = None,
        y_pred: Any = None,
        labels: Any = None,
        frame_rate: float | None = None,
    ) -> None:
        self.y_true = y_true
        self.y_pred = y_pred
        self.labels = labels
        self.frame_rate = frame_rate

    def plot(self, ax: Any = None) -> Self:
        """Draw the sequence.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : StateSequenceDisplay
            This display.
        """
        has_frame_rate = self.frame_rate is not None
        rate = check_number("frame_rate", self.frame_rate, 1e-12) if has_frame_rate else 1.0
        self.labels_, paths = self._assign_rows()
        layers = {"Labels": (paths[0], CORRECT_COLOR, 0.6)}
        if len(paths) == 2:
            true_rows, predicted_rows = paths
            is_correct, is_unscored = predicted_rows == true_rows, true_rows < 0
            layers = {
                "True": (true_rows, TRUE_COLOR, 0.8),
                "Predicted, right": (np.where(is_correct, true_rows, -1), CORRECT_COLOR, 0.36),
                "Predicted, wrong": (
                    np.where(is_correct | is_unscored, -1, predicted_rows),
                    INCORRECT_COLOR,
                    0.36,
                ),
            }
            if is_unscored.any():
                unscored = np.where(is_unscored, predicted_rows, -1)
                layers["Predicted, no true label"] = (unscored, UNSCORED_COLOR, 0.36)
        n_rows = len(self.labels_)
        self.ax_ = ax = prepare_axes(ax, (9, min(1.3 + 0.32 * n_rows, 20)))
        self.figure_ = ax.figure
        polygons = import_extra("matplotlib.collections", "plot").PolyCollection
        self.bars_ = {
            # The thin edge keeps a run that is narrower than a pixel visible.
            name: ax.add_collection(
                polygons(_compute_bar_corners(path, height, rate), color=color, lw=0.3, label=name)
            )
            for name, (path, color, height) in layers.items()
        }
        ax.set_yticks(range(n_rows), [format_literal(label) for label in self.labels_])
        ax.tick_params(axis="y", length=0)
        ax.set(xlim=(0, len(paths[0]) / rate), ylim=(n_rows - 0.4, -0.6))
        ax.set_xlabel("Time (s)" if has_frame_rate else "Frame", loc="left")
        ax.grid(True, axis="y", alpha=0.25)
        if len(layers) > 1:
            ax.legend(
                loc="upper right",
                bbox_to_anchor=(1, 0),
                ncols=len(layers),
                frameon=False,
                borderaxespad=0,
                fontsize="small",
                handlelength=1.2,
                bbox_transform=_make_legend_transform(ax),
            )
        return self

    def _assign_rows(self) -> tuple[list[Any], list[IntArray]]:
        """Order the labels, and map each frame of each path to its row, or -1."""
        inputs = {"y_true": self.y_true, "y_pred": self.y_pred}
        if self.y_pred is not None and is_unlabelled(self.y_true):
            del inputs["y_true"]
        paths = [_validate_path(y, name) for name, y in inputs.items() if y is not None]
        if not paths:
            raise ValueError("y_true and y_pred are both None; pass at least one.")
        n_true, n_predicted = len(paths[0].is_labelled), len(paths[-1].is_labelled)
        if n_true != n_predicted:
            raise ValueError(f"y_true has {n_true} labels, but y_pred has {n_predicted}.")
        check_comparable(paths[0].joined, paths[-1].joined, "y_true and y_pred")
        all_labels = np.concatenate([path.joined for path in paths])
        unique_labels, first_indices, codes = np.unique(
            all_labels, return_index=True, return_inverse=True
        )
        default_order = (
            unique_labels[np.argsort(first_indices)]
            if unique_labels.dtype.kind == "U"
            else unique_labels
        )
        leading_labels = (
            default_order if self.labels is None else validate_labels(self.labels, name="labels")
        )
        labels = list(dict.fromkeys(leading_labels.tolist() + default_order.tolist()))
        label_rows = np.array([labels.index(label) for label in unique_labels.tolist()])
        is_labelled = np.array([path.is_labelled for path in paths])
        frame_rows = np.full(is_labelled.shape, -1)
        frame_rows[is_labelled] = label_rows[codes]
        return labels, list(frame_rows)

    @classmethod
    def from_estimator(cls, estimator: Any, frames: Any, y: Any = None, **kwargs: Any) -> Self:
        """Plot what a fitted estimator predicts for one sequence.

        Parameters
        ----------
        estimator : fitted estimator
            Its `predict` gives a label, or a state, for each frame.
        frames : array-like of shape (n_frames, n_features)
            One sequence, such as `X[0]`.
        y : array-like of shape (n_frames,), default=None
            Its true labels.
        **kwargs : dict
            Passed to :meth:`from_predictions`: `labels`, `frame_rate` and `ax`.

        Returns
        -------
        display : StateSequenceDisplay
            The plotted display.
        """
        if any(np.ndim(frame) > 1 for frame in islice(frames, 1)):
            raise ValueError("The plot shows one sequence: pass X[i], not all of X.")
        return cls.from_predictions(y, estimator.predict([frames])[0], **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_pred: Any = None,
        *,
        labels: Any = None,
        frame_rate: float | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot given labels of one sequence.

        Parameters
        ----------
        y_true, y_pred : array-like of shape (n_frames,) or None
            The true and the predicted label of each frame. One may be None.
        labels : array-like of shape (n_labels,), default=None
            The order of the rows, from the top.
        frame_rate : float, default=None
            Frames per second. With it, time is in seconds and not in frames.
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : StateSequenceDisplay
            The plotted display.
        """
        display = cls(y_true=y_true, y_pred=y_pred, labels=labels, frame_rate=frame_rate)
        return display.plot(ax)


def _validate_path(y: Any, name: str) -> FrameLabels:
    if any(np.size(entry) > 1 for entry in islice(y, 1)):
        raise ValueError(f"The plot shows one sequence: pass {name}[i], not all of it.")
    return validate_frame_labels([y], name=name, partial=name == "y_true")


def _make_legend_transform(ax: Any) -> Any:
    """Return a transform that aligns the legend with the label of the time axis."""
    transforms = import_extra("matplotlib.transforms", "plot")
    shift = transforms.ScaledTranslation(0, -0.25, ax.figure.dpi_scale_trans)
    return ax.transAxes + shift


def _compute_bar_corners(path: IntArray, height: float, frame_rate: float) -> FloatArray:
    """Return the (n_runs, 4, 2) corners of a bar for each run, except those of -1."""
    starts = np.flatnonzero(np.diff(path, prepend=-2))
    stops = np.append(starts[1:], len(path))
    x = np.column_stack([starts, starts, stops, stops]) / frame_rate
    y = path[starts, None] + np.array([-0.5, 0.5, 0.5, -0.5]) * height
    is_labelled = path[starts] >= 0
    return np.stack([x, y], axis=-1)[is_labelled]
