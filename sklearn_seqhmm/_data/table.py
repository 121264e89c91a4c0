"""Split a long table, with one row per frame, into sequences."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw

from .._extras import import_extra
from .._typing import Array, BoolArray, IntArray
from .._validation import check_option, to_native_dtype
from .containers import evaluate_lazy_table, is_index_column
from .data_frames import (
    convert_series,
    find_common_dtype,
    get_column_labels,
    get_ordered_categories,
    is_data_frame,
    wrap_table,
)
from .labels import is_missing
from .ragged import make_ragged_array
from .sequences import split_sequences
from .text import check_case_variants, find_matches, normalize_text
from .text_features import normalize_text_column

# Fraction of sequences. If fewer change their label, the changes may be typing errors.
MIN_CHANGING_FRACTION = 0.5


class Column(NamedTuple):
    """A column of sequence names, times or labels."""

    name: Hashable
    series: nw.Series[Any]
    row_ids: Any  # the row identifiers for error messages: an array or a pandas Index


def sequences_from_table(
    table: Any,
    sequence: Hashable | list[Hashable],
    time: Hashable | None = None,
    label: Hashable | None = None,
    *,
    features: Sequence[Hashable] | None = None,
    label_per: str = "auto",
    as_frame: bool = True,
    case_sensitive: bool = False,
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Split a long table, with one row per frame, into sequences.

    Columns are matched by name, ignoring letter case if the match is unique;
    `sequence`, `time` and `label` may also name levels of the index. Empty rows are
    skipped, and outer whitespace is stripped from names, labels and text features.
    Blank text is a missing value.

    Parameters
    ----------
    table : DataFrame of shape (n_frames, n_columns)
        The frames of all the sequences, in pandas, polars or pyarrow. It is not
        modified. A lazy polars or Dask frame is evaluated.
    sequence : column name, or list of column names
        The column that names each row's sequence, or several that do so together.
    time : column name, default=None
        The column that orders the frames of a sequence: numbers, dates, an ordered
        categorical, or text that holds numbers or ISO 8601 dates. With it, the order
        of the rows does not matter. Without it, frames keep the order of their rows.
        Gaps in time are not filled.
    label : column name, default=None
        The column of labels. With a label per frame, an empty cell (null, NaN or
        blank text) is an unlabelled frame. With one per sequence, it is an error.
    features : list of column names, default=None
        The columns of a frame. By default, all the other columns, except an unnamed
        index that pandas stored in a Parquet file.
    label_per : {"auto", "sequence", "frame"}, default="auto"
        Whether `y` has one label per sequence, for the classifiers, or one per frame,
        for `SensoryMotorHMM` and `HybridHMM`. "auto" is "sequence" if no sequence
        changes its label, and "frame" if at least half of them do. Between the two it
        raises an error, since a few changes may be typing mistakes. Give the value in a
        program that reads many tables, so that `y` has the same form for all.
        Only labelled rows, and the sequences that have any, count in the choice.
    as_frame : bool, default=True
        Whether each sequence is a table of the same type, which keeps the column names
        and any index, or an array, which is much faster for many short sequences.
    case_sensitive : bool, default=False
        Whether names, labels or text features that differ only in letter case are
        different. If False, a column that has both "Bus" and "bus" raises an error.

    Returns
    -------
    X : object ndarray of shape (n_sequences,)
        The sequences, each of shape (n_frames, n_features), sorted by name.
    y : ndarray of shape (n_sequences,), or None
        The label of each sequence, or its array of shape (n_frames,) of labels.
        If any frame is unlabelled, those arrays hold objects, with None for it.
        None without `label`.
    names : ndarray of shape (n_sequences,)
        The name of each sequence; a tuple if `sequence` is a list.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_seqhmm import sequences_from_table
    >>> table = pd.DataFrame({
    ...     "trip": ["b", "a", "b", "a", "a"],
    ...     "second": [1, 2, 0, 0, 1],
    ...     "speed": [9.0, 3.0, 8.0, 1.0, 2.0],
    ...     "vehicle": ["tram", "bus", "tram", "bus", "bus"],
    ... })
    >>> X, y, names = sequences_from_table(table, "trip", "second", "vehicle")
    >>> X[0]["speed"].tolist(), y.tolist(), names.tolist()
    ([1.0, 2.0, 3.0], ['bus', 'tram'], ['a', 'b'])
    """
    check_option("label_per", label_per, ("auto", "sequence", "frame"))
    if not is_data_frame(table := evaluate_lazy_table(table)):
        type_name = f"{type(table).__module__}.{type(table).__name__}"
        raise TypeError(
            "table must be a pandas DataFrame, a polars DataFrame or a pyarrow Table, "
            f"got {type_name}."
        )
    keys = sequence if isinstance(sequence, list) else [sequence]
    labels, frame = get_column_labels(table) or [], wrap_table(table)
    is_filled = _find_filled_rows(frame, labels)
    if not (is_filled.any() and keys):
        raise ValueError(
            "table needs rows and a column that names the sequence, got "
            f"{is_filled.sum()} non-empty rows and sequence={sequence!r}."
        )
    rows = np.flatnonzero(is_filled)
    frame = frame if is_filled.all() else frame[rows]
    roles = {
        role: _get_column(frame, labels, name, rows)
        for role, name in [*enumerate(keys), ("time", time), ("label", label)]
        if name is not None or isinstance(role, int)
    }
    feature_indices = _find_feature_indices(
        frame, labels, features, [role.name for role in roles.values()]
    )

    if isinstance(sequence, list):
        key_columns = [roles[i] for i in range(len(keys))]
        codes, names = _encode_compound_keys(key_columns, case_sensitive)
    else:
        codes, names = _encode_sorted(roles[0], case_sensitive)
    order = _order_rows(codes, names, roles.get("time"))
    lengths = np.bincount(codes)

    y = None
    if label is not None:
        y = _extract_labels(roles["label"], order, lengths, names, label_per, case_sensitive)
    frame = frame[order, feature_indices]
    for index, series in zip(feature_indices, frame.iter_columns(), strict=True):
        normalized = normalize_text_column(series, labels[index], case_sensitive)
        if normalized is not None:
            frame = frame.with_columns(normalized)
    if not as_frame:
        return split_sequences(_to_array(frame), lengths), y, names
    frames = frame.to_native()
    if frame.implementation.is_pandas():
        frames = frames.set_axis(table.columns[feature_indices], axis=1).copy()
    return split_sequences(frames, lengths), y, names


def _find_filled_rows(frame: nw.DataFrame[Any], labels: list[Hashable]) -> BoolArray:
    """Mark the rows that have a cell that is neither null nor blank text."""
    is_filled = np.zeros(len(frame), bool)
    columns = zip(labels, frame.iter_columns(), strict=True)
    # Text is slow to inspect, so it comes last, for the rows that are still empty.
    for name, series in sorted(columns, key=lambda pair: pair[1].dtype == nw.String):
        if is_filled.all() or is_index_column(name):
            continue
        if series.dtype != nw.String:
            is_filled |= ~series.is_null().to_numpy()
        else:
            rows = np.flatnonzero(~is_filled)
            is_filled[rows] = ~_factorize_series(series[rows])[2]
    return is_filled


def _match_label(name: Hashable, available: list[Hashable]) -> Hashable:
    """Return the unique label in `available` that matches `name`."""
    matches = find_matches(name, available)
    if not matches:
        raise ValueError(f"The table has no column {name!r}; it has {available}.")
    if len(matches) > 1:
        raise ValueError(f"Several columns of the table are named {name!r}: {matches}.")
    return matches[0]


def _get_column(
    frame: nw.DataFrame[Any], labels: list[Hashable], name: Hashable, rows: IntArray
) -> Column:
    """Return the column or pandas index level that matches `name`."""
    index = nw.maybe_get_index(frame)
    levels = [n for n in getattr(index, "names", []) if n is not None and n not in labels]
    name = _match_label(name, [*labels, *levels])
    if index is not None and name in levels:
        level = index.get_level_values(name).to_series()
        return Column(name, nw.from_native(level, series_only=True), index)
    return Column(name, frame[:, labels.index(name)], rows if index is None else index)


def _find_feature_indices(
    frame: nw.DataFrame[Any],
    labels: list[Hashable],
    features: Sequence[Hashable] | None,
    role_columns: list[Hashable],
) -> list[int]:
    """Return the indices of the feature columns."""
    if len(set(role_columns)) < len(role_columns):
        raise ValueError(f"sequence, time and label must differ, but are {role_columns}.")
    if features is None:
        # The columns of a file that have no header get names with these prefixes.
        prefixes = ("Unnamed: ", "_duplicated_")
        unnamed = [n for n in labels if n == "" or str(n).startswith(prefixes)]
        for name in unnamed:
            is_empty = frame[:, labels.index(name)].is_null().all()
            if name not in role_columns and not is_empty:
                raise ValueError(
                    f"Column {name!r} has no header, and may contain saved row "
                    "numbers. Drop it, or list the columns to use in `features`."
                )
        excluded = [*role_columns, *unnamed, *filter(is_index_column, labels)]
        features = [name for name in labels if name not in excluded]
    elif isinstance(features, str):
        features = [features]
    if len(features) == 0:
        raise ValueError(f"The table has no column of features other than {role_columns}.")
    return [labels.index(_match_label(name, labels)) for name in features]


def _factorize_series(series: nw.Series[Any]) -> tuple[IntArray, Array, BoolArray]:
    """Return the code of each row, the distinct values, and a mask of empty rows."""
    is_time = series.dtype in (nw.Datetime, nw.Duration)
    values = series.to_numpy() if is_time else convert_series(series)
    if values.dtype == object:
        code_by_value: dict[Hashable, int] = {}
        codes = np.array([code_by_value.setdefault(v, len(code_by_value)) for v in values.tolist()])
        values = make_ragged_array(code_by_value)
    else:
        values, codes = np.unique(values, return_inverse=True)
    is_empty = is_missing(values)
    if values.dtype == object:
        is_empty |= [isinstance(value, str) and not value.strip() for value in values]
    return codes, values, is_empty[codes]


def _check_filled(column: Column, missing_mask: BoolArray, hint: str = "") -> None:
    if missing_mask.any():
        raise ValueError(
            f"Column {column.name!r} is empty in {missing_mask.sum()} of the rows, "
            f"first in row {column.row_ids[missing_mask].tolist()[0]!r}. Fill or drop "
            f"those rows{hint}."
        )


def _factorize_complete(column: Column) -> tuple[IntArray, Array]:
    """Return the codes and distinct values of a column; raise if a cell is empty."""
    codes, values, missing_mask = _factorize_series(column.series)
    _check_filled(column, missing_mask)
    return codes, values


def _encode_sorted(column: Column, case_sensitive: bool) -> tuple[IntArray, Array]:
    """Return the codes and sorted distinct values of a column of names or labels."""
    codes, distinct = _factorize_complete(column)
    if isinstance(dtype := column.series.dtype, nw.Datetime) and dtype.time_zone:
        # `distinct` is sorted in naive UTC; the original values have the time zone.
        first_rows = np.unique(codes, return_index=True)[1]
        return codes, make_ragged_array(column.series[first_rows].to_list())
    values = to_native_dtype(distinct, f"Column {column.name!r}")
    is_text = values.dtype.kind == "U"
    if is_text:
        values = np.array(list(map(normalize_text, values.tolist())))
    values, rank = np.unique(values, return_inverse=True)
    if is_text and not case_sensitive:
        check_case_variants(values.tolist(), column.name)
    return rank[codes], values


def _encode_compound_keys(keys: list[Column], case_sensitive: bool) -> tuple[IntArray, Array]:
    """Return the sequence index of each row, and the key tuple of each sequence."""
    encoded = [_encode_sorted(key, case_sensitive) for key in keys]
    codes = np.zeros(len(keys[0].series), dtype=np.intp)
    for key_codes, values in encoded:
        _, first, codes = np.unique(
            codes * len(values) + key_codes, return_index=True, return_inverse=True
        )
    parts = [_to_list(values[key_codes[first]]) for key_codes, values in encoded]
    return codes, make_ragged_array(zip(*parts, strict=True))


def _to_list(values: Array) -> list[object]:
    # `tolist` would turn a date in nanoseconds into an integer.
    return list(values) if values.dtype.kind in "mM" else values.tolist()


def _order_rows(codes: IntArray, names: Array, time: Column | None) -> IntArray:
    """Return the permutation that sorts the rows by sequence, and then by time."""
    if time is None:
        return np.argsort(codes, kind="stable")
    rank = _rank_times(time)
    sort_keys = codes * (rank.max() + 1) + rank
    order = np.argsort(sort_keys, kind="stable")
    duplicate_rows = order[1:][np.diff(sort_keys[order]) == 0]
    if len(duplicate_rows):
        row = duplicate_rows[0]
        raise ValueError(
            f"Sequence {names.tolist()[codes[row]]!r} has several rows with "
            f"{time.name!r} equal to {time.series[int(row)]}, so their order is "
            "unknown. Drop the duplicates or, if they belong to different sequences, "
            "pass as `sequence` the list of columns that distinguishes them."
        )
    return order


def _rank_times(time: Column) -> IntArray:
    """Return the rank of each row's time; equal times have equal ranks."""
    codes, values = _factorize_complete(time)
    if (categories := get_ordered_categories(time.series)) is not None:
        ranks = {v: i for i, v in enumerate(categories)}
        values = np.array([ranks[value] for value in values.tolist()])
    elif values.dtype == object and any(isinstance(value, str) for value in values):
        values = _parse_times([str(value).strip() for value in values], time.name)
    return np.unique(values, return_inverse=True)[1][codes]


def _parse_times(texts: list[str], name: Hashable) -> Array:
    """Parse times stored as text, since lexicographic order puts "10" before "9"."""
    numbers = list(map(_parse_time_number, texts))
    if None not in numbers:
        return np.array(numbers)
    pd = import_extra("pandas", "pandas")
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if not dates.hasnans:
        return dates.tz_localize(None).to_numpy()
    is_unparsed = min([number is None for number in numbers], list(dates.isna()), key=sum)
    raise ValueError(
        f"Column {name!r} holds text such as {texts[is_unparsed.index(True)]!r}, where "
        "times must be all numbers or all ISO 8601 dates. Convert it first, with "
        "pd.to_datetime(..., format=...), pd.to_timedelta or pd.to_numeric."
    )


def _parse_time_number(text: str) -> float | None:
    try:
        number = int(text) if text.isdecimal() else float(text)
    except ValueError:
        return None
    return number if number == number else None


def _extract_labels(
    column: Column,
    order: IntArray,
    lengths: IntArray,
    names: Array,
    label_per: str,
    case_sensitive: bool,
) -> Array:
    """Return `y`: one label, or one array of frame labels, per sequence."""
    missing_mask = _factorize_series(column.series)[2]
    if missing_mask.all():
        _check_filled(column, missing_mask)
    # Without its nulls, a column of integers no longer converts to floats.
    rows = np.flatnonzero(~missing_mask)
    labelled = Column(column.name, column.series[rows], column.row_ids[rows])
    codes = np.full(len(missing_mask), -1)
    codes[rows], classes = _encode_sorted(labelled, case_sensitive)
    codes, starts = codes[order], lengths.cumsum() - lengths
    if not _is_per_frame(codes, starts, names, label_per):
        _check_filled(column, missing_mask, ", or pass label_per='frame' for unlabelled frames")
        return classes[codes[starts]]
    if missing_mask.any():
        classes = make_ragged_array([*_to_list(classes), None])
    return split_sequences(classes[codes], lengths)


def _is_per_frame(labels: IntArray, starts: IntArray, names: Array, label_per: str) -> bool:
    """Return whether `y` is per frame, from sorted label codes; -1 is unlabelled."""
    max_codes = np.maximum.reduceat(labels, starts)
    min_codes = np.minimum.reduceat(np.where(labels < 0, labels.max(), labels), starts)
    has_change, names = (min_codes < max_codes)[max_codes >= 0], names[max_codes >= 0]
    if label_per == "frame" or (label_per == "auto" and has_change.mean() >= MIN_CHANGING_FRACTION):
        return True
    if has_change.any():
        raise ValueError(
            f"The label changes within {has_change.sum()} of the {len(names)} "
            f"sequences, first in {names[has_change].tolist()[0]!r}. Correct it, or "
            "pass label_per='frame' for one label per frame."
        )
    return False


def _to_array(frame: nw.DataFrame[Any]) -> Array:
    """Convert to one array, which is numeric if all the columns are."""
    columns = list(map(convert_series, frame.iter_columns()))
    return np.stack(columns, axis=1, dtype=find_common_dtype(columns, "biuf"))
