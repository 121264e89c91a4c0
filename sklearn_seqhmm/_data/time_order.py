"""Time indexes: check that they ascend, and match two tables by them."""

import re
from typing import Any

lazy import narwhals as nw
lazy from narwhals import dependencies

from .containers import find_index_columns
from .data_frames import is_pandas

# Values of Index.inferred_type for times in an index whose dtype kind is not m or M.
TIME_TYPES = frozenset(["date", "datetime", "period", "timedelta"])
ISO_DATE_PATTERN = re.compile(r"\d{4}-\d{2}(-\d{2}\b|-\d{2}T|$)")


def check_time_order(item: Any, description: str) -> None:
    """Raise ValueError if `item` is indexed by times that decrease anywhere.

    Equal and missing times are accepted. The time levels of a MultiIndex are compared
    lexicographically.
    """
    if type(item) is list:
        return
    if is_pandas(item) or dependencies.is_pandas_series(item):
        check_index_order(item.index, description)
        return
    for label in find_index_columns(item)[:1]:
        times = nw.from_native(item)[label]
        if times.dtype.is_temporal() and not times.drop_nulls().is_sorted():
            raise ValueError(
                f"{description} has a time index, in the column {label!r}, that is not "
                "ascending. Sort by that column, or drop it to keep the row order."
            )


def check_index_order(index: Any, description: str) -> None:
    """Raise ValueError if the times in a pandas `index` decrease anywhere."""
    pandas = dependencies.get_pandas()
    if type(index) is pandas.RangeIndex:
        return
    if type(index) is pandas.DatetimeIndex and index.is_monotonic_increasing:
        return
    if len(index) < 2:
        return
    if index.nlevels == 1:
        times = _convert_to_times(index)
    else:
        converted = map(_convert_to_times, map(index.get_level_values, range(index.nlevels)))
        levels = [level for level in converted if level is not None]
        times = pandas.MultiIndex.from_arrays(levels) if levels else None
    if times is None or times.is_monotonic_increasing:
        return
    is_present = times.to_frame().notna().all(axis=1).to_numpy()
    values, frame_indices = times[is_present].tolist(), is_present.nonzero()[0]
    for i in range(1, len(values)):
        if values[i] < values[i - 1]:
            previous, current = frame_indices[i - 1 : i + 1]
            raise ValueError(
                f"{description} has a time index that is not ascending: frame "
                f"{current} is at {index[current]}, but frame {previous} is at "
                f"{index[previous]}. Call sort_index() on it, or "
                "reset_index(drop=True) to keep the row order."
            )


def _convert_to_times(index: Any) -> Any:
    """Return a flat pandas index as times, or None if it is not temporal."""
    if index.dtype.kind in "mM":
        return index
    if index.dtype.kind in "biuf":
        return None
    if isinstance(first := index[0], str) and ISO_DATE_PATTERN.match(first):
        # read_csv leaves dates as text unless it is given parse_dates.
        pandas = dependencies.get_pandas()
        return pandas.to_datetime(index, format="ISO8601", utc=True, errors="coerce")
    return index if index.dropna().inferred_type in TIME_TYPES else None


def _get_times(table: Any) -> Any:
    """Return the times in the last level of a pandas index, or else None."""
    if not (is_pandas(table) or dependencies.is_pandas_series(table)) or not len(table):
        return None
    return _convert_to_times(table.index.get_level_values(-1))


def select_later_rows(future: Any, history: Any, row_count: int, name: str) -> Any:
    """Return the rows of `future` that follow `history`, if both have time indexes."""
    future_dates, history_dates = _get_times(future), _get_times(history)
    if future_dates is None or history_dates is None:
        return future
    check_time_order(future, name)
    last_date = history_dates.max()
    hint = "To read its rows by position, use reset_index(drop=True)."
    try:
        is_later = future_dates > last_date
    except TypeError as error:
        raise ValueError(
            f"{name} has an index of dtype {future_dates.dtype}, but its sequence has "
            f"{history_dates.dtype}. {hint}"
        ) from error
    future, future_dates = future[is_later], future_dates[is_later]
    if len(future) < row_count:
        raise ValueError(
            f"{name} has {len(future)} frames after the sequence's last date, "
            f"{last_date}, but {row_count} are needed. {hint}"
        )
    if getattr(history_dates, "freq", None) is None:
        return future
    expected = type(history_dates)(
        [last_date + history_dates.freq * (1 + step) for step in range(row_count)]
    )
    if len(missing_dates := expected.difference(future_dates)):
        raise ValueError(f"{name} has no row for {missing_dates[0]}. {hint}")
    return future[future_dates.isin(expected)]
