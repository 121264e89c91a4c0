"""Columns, time axes and state colours for the plots of a series."""

from collections.abc import Hashable, Sequence
from datetime import tzinfo
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted
lazy from narwhals.dependencies import is_pandas_series

from ..._data.categories import select_columns
from ..._data.columns import resolve_columns
from ..._data.data_frames import is_pandas
from ..._data.sequences import Layout, convert_numeric_column
from ..._extras import import_extra
from ..._hmm.attributes import get_fitted_model
from ..._hmm.hmm import HMM
from ..._typing import Array, FloatArray
from .axes import format_literal

DARK_GREY, BLUE = "0.15", "#1f5f99"
# The Okabe-Ito palette, distinguishable under the common types of colour blindness.
STATE_COLORS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#f0e442"]


def get_state_colors(n_states: int) -> list[Any]:
    """Return a colour for each state, which is the same in every plot."""
    if n_states <= len(STATE_COLORS):
        return STATE_COLORS[:n_states]
    colormap = import_extra("matplotlib", "plot").colormaps["turbo"]
    return list(colormap(np.linspace(0.05, 0.95, n_states)))


def add_top_legend(ax: Any, handles: list[Any]) -> None:
    """Add a legend above the axes, on the right, where it covers no data."""
    ax.legend(
        handles=handles,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=min(len(handles), 5),
        frameon=False,
        borderaxespad=0,
        fontsize="small",
        handlelength=1.2,
        columnspacing=1.2,
    )


class Column(NamedTuple):
    """The column of a fitted model's frames that a plot shows."""

    layout: Layout
    position: int  # the column index; `index` would shadow the tuple method

    @classmethod
    def from_estimator(cls, estimator: object, column: Hashable) -> Self:
        """Resolve a label or index; None is the first modelled numeric column."""
        if not isinstance(estimator, HMM):
            raise TypeError(
                f"The plot needs an HMM, not a {type(estimator).__name__}. For a "
                "pipeline, pass the last step and the transformed sequences."
            )
        check_is_fitted(estimator)
        layout = Layout.from_estimator(estimator)
        if column is None:
            return cls(layout, min(get_fitted_model(estimator).column_groups[0].columns))
        return cls(layout, resolve_columns("column", [column], layout, by_label=True)[0])

    @property
    def name(self) -> str:
        """The axis label."""
        label = self.layout.get_label(self.position)
        return label if isinstance(label, str) else f"Feature {label}"

    def extract_values(self, frames: Any) -> FloatArray:
        """Return the column's values in one sequence."""
        is_table = np.ndim(frames) == 2 and not isinstance(frames, list)
        if not is_table and any(np.ndim(frame) > 1 for frame in islice(frames, 1)):
            raise ValueError("The plot shows one sequence: pass X[i], not all of X.")
        table = select_columns(frames, self.layout, [self.position], "The sequence")
        return convert_numeric_column(table[:, 0], self.layout, self.position).astype(float)

    def make_unsupported_error(self, quantity: str) -> ValueError:
        """Return the error for a column that has nothing to plot."""
        return ValueError(
            f"{self.layout.describe(self.position)} has no {quantity}: it is not "
            "modelled, or its family is unordered. Choose another with `column`."
        )


def validate_series(name: str, values: Any) -> FloatArray:
    """Return `values` as a non-empty 1-D float array."""
    values = np.asarray(values, float)
    if values.ndim != 1 or len(values) == 0:
        raise ValueError(f"{name} must have shape (n_frames,), not {values.shape}.")
    return values


def get_time_index(frames: Any) -> Any:
    """Return the index of a pandas sequence, if it has increasing dates or numbers."""
    if not (is_pandas(frames) or is_pandas_series(frames)):
        return None
    index = frames.index.get_level_values(-1)
    is_period = hasattr(index, "to_timestamp")
    is_usable = is_period or index.inferred_type == "date" or index.dtype.kind in "iufmM"
    return index if is_usable and index.is_monotonic_increasing and index.is_unique else None


class Times(NamedTuple):
    """The times of a sequence's frames, and of some that follow."""

    values: Array  # numbers, or datetime64
    label: str
    timezone: tzinfo | None = None  # if there is one, the values are in UTC

    @classmethod
    def from_input(cls, times: Any, n_frames: int, n_later: int) -> Self:
        """Validate `times`, and add `n_later` at their frequency or median step."""
        if times is None:
            return cls(np.arange(n_frames + n_later), "Frame")
        if np.shape(times) != (n_frames,):
            raise ValueError(f"times has shape {np.shape(times)}, but there are {n_frames} frames.")
        name, values = getattr(times, "name", None), np.asarray(times)
        if values.dtype.kind == "m":
            values, name = values / np.timedelta64(1, "s"), f"{name or 'Time'} (s)"
        if values.dtype.kind in "iuf":
            return cls(_extend_times(values.astype(float), n_later, 1), str(name or "Time"))
        pd = import_extra("pandas", "pandas")
        index = pd.Index(times if hasattr(times, "array") else values)
        index = index.to_timestamp() if hasattr(index, "to_timestamp") else index
        index = pd.DatetimeIndex(index)
        if freq := index.freq or pd.DatetimeIndex(index, freq="infer").freq:
            later_times = pd.date_range(index[-1], periods=n_later + 1, freq=freq)[1:]
            index, n_later = index.append(later_times), 0
        values = (index.tz_convert(None) if index.tz else index).to_numpy()
        values = _extend_times(values, n_later, np.timedelta64(1, "D"))
        return cls(values, str(name or ""), index.tz)

    def format_axis(self, ax: Any) -> None:
        """Label the horizontal axis, with short dates."""
        ax.set_xlabel(format_literal(self.label))
        if self.values.dtype.kind == "M":
            dates = import_extra("matplotlib.dates", "plot")
            locator = dates.AutoDateLocator(self.timezone)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, self.timezone))


def _extend_times(times: Array, n_later: int, default_step: int | np.timedelta64) -> Array:
    """Append `n_later` times, spaced by the median step."""
    steps = np.diff(times)
    if not (times[1:] > times[:-1]).all():
        raise ValueError("times must increase from each frame to the next.")
    step = np.sort(steps)[(len(steps) - 1) // 2] if len(steps) else default_step
    return np.append(times, times[-1] + step * np.arange(1, n_later + 1))


def format_state_names(names: Sequence[object] | None, n_states: int) -> list[str]:
    """Return the legend label of each state."""
    if names is None:
        return [f"State {state}" for state in range(n_states)]
    if isinstance(names, str) or len(names) < n_states:
        raise ValueError(f"state_names must name {n_states} states, but is {names!r}.")
    return list(map(format_literal, names))
