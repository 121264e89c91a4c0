"""Convert per-frame results to a long table or to segments."""

from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
lazy from narwhals.dependencies import is_pandas_series

from .._extras import import_extra
from .._typing import Array, IntArray
from .containers import normalize_table
from .data_frames import (
    convert_string_dtype,
    get_column_labels,
    is_data_frame,
    is_pandas,
    is_series,
)
from .labels import is_missing
from .pandas_conversion import convert_to_pandas
from .sequences import collect_sequences, to_table


class Segment(NamedTuple):
    """A run of one label, from `start` up to but not including `stop`."""

    start: Any
    stop: Any
    label: Any


def table_from_sequences(X: Any, /, **results: Any) -> Any:
    """Combine sequences and their results in one long table, with a row per frame.

    Parameters
    ----------
    X : list of array-like of shape (n_frames, n_features)
        The sequences.
    **results : list of array-like of shape (n_frames,) or (n_frames, n_columns)
        An array for each sequence, as `predict` and `filter_proba` give, matched to
        the frames by position. The keyword names the column; a 2-D result `p` gives
        `p_0`, `p_1` and so on. A single value for a sequence, such as its name, is
        repeated on all its rows.

    Returns
    -------
    pandas DataFrame of shape (total n_frames, n_columns)
        The features, and then the results. The first level of the index, "sequence",
        is the position in `X`. The sequences' own index follows, dates included;
        without one, it is the frame index. A level without a name is "frame".

    See Also
    --------
    sequences_from_table : The inverse operation.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_seqhmm import table_from_sequences
    >>> days = pd.date_range("2024-01-01", periods=2, name="day")
    >>> X = [pd.DataFrame({"flow": [1.5, 9.0]}, index=days)]
    >>> table_from_sequences(X, state=[[0, 1]], p=[[[0.9, 0.1], [0.2, 0.8]]])
                         flow  state  p_0  p_1
    sequence day
    0        2024-01-01   1.5      0  0.9  0.1
             2024-01-02   9.0      1  0.2  0.8
    """
    pd = import_extra("pandas", "pandas")
    sequences = [
        _convert_sequence(item, f"Sequence {i}") for i, item in enumerate(collect_sequences(X))
    ]
    first = sequences[0]
    for i, sequence in enumerate(sequences):
        if Counter(sequence.columns) != Counter(first.columns):
            raise ValueError(
                f"Sequence {i} has the columns {list(sequence.columns)}, but sequence "
                f"0 has {list(first.columns)}."
            )
        if sequence.index.nlevels != first.index.nlevels:
            raise ValueError(
                f"The index of sequence {i} has {sequence.index.nlevels} levels, but "
                f"that of sequence 0 has {first.index.nlevels}."
            )
    table = pd.concat(sequences, keys=range(len(sequences)))
    table.index.names = _make_level_names(first)
    for name, result in results.items():
        concatenated = _concatenate_result(name, result, list(map(len, sequences)))
        columns = {name: concatenated}
        if concatenated.ndim == 2:
            columns = {f"{name}_{k}": values for k, values in enumerate(concatenated.T)}
        used_names = [*table.columns, *table.index.names]
        if duplicates := [label for label in columns if label in used_names]:
            raise ValueError(
                f"The table already has {duplicates[0]!r}; pass the result under another keyword."
            )
        table = pd.concat([table, pd.DataFrame(columns, index=table.index)], axis=1)
    return table


def _convert_sequence(item: Any, description: str) -> Any:
    pd, item = import_extra("pandas", "pandas"), normalize_table(item)
    if is_pandas(item) or is_pandas_series(item):
        return pd.DataFrame(item)
    if is_data_frame(item) or is_series(item):
        return convert_to_pandas(item)
    table = to_table(item, description, True)
    return pd.DataFrame(table, columns=get_column_labels(item)).infer_objects()


def _make_level_names(sequence: Any) -> list[Any]:
    """Return index level names for the long table that do not clash with `sequence`."""
    used_names, names = [*sequence.columns, *sequence.index.names], []
    frame_levels = [(level_name, "frame") for level_name in sequence.index.names]
    for level_name, name in [(None, "sequence"), *frame_levels]:
        while name in used_names or name in names:
            name += "_"
        names.append(name if level_name is None else level_name)
    return names


def _concatenate_result(name: str, result: Any, lengths: list[int]) -> Array:
    """Concatenate the arrays of one result, whose lengths must equal `lengths`."""
    if isinstance(result, str) or not np.iterable(result):
        raise ValueError(f"{name} must hold an entry for each sequence: [{result!r}].")
    if len(result := list(result)) != len(lengths):
        raise ValueError(
            f"{name} has {len(result)} entries, but X has {len(lengths)} sequences. "
            "Pass an array for each sequence, as predict(X) gives."
        )
    parts: list[Array] = []
    for i, (entry, length) in enumerate(zip(result, lengths, strict=True)):
        values = np.asarray(entry)
        parts.append(values.repeat(length) if values.ndim == 0 else values)
        expected_shape = (length, *parts[0].shape[1:2])
        if parts[i].shape != expected_shape:
            raise ValueError(
                f"{name}[{i}] has shape {values.shape}, but X[{i}] needs {expected_shape}."
            )
    return np.concatenate(parts)


def find_segments(labels: Any, times: Any = None) -> list[Segment]:
    """Find the runs of equal labels, or states, in one sequence.

    Parameters
    ----------
    labels : array-like of shape (n_frames,)
        The label of each frame. A run of missing labels gets the label None.
    times : array-like of shape (n_frames,) or (n_frames + 1,), default=None
        The start time of each frame, as numbers or dates, optionally followed by the
        end time of the last. Without it, the last frame lasts one period of a pandas
        index that has a `freq`, or else as long as the previous frame. None uses
        frame indices.

    Returns
    -------
    list of named tuples (start, stop, label)
        The segments, in order. `stop` is exclusive: it is the next one's `start`.
        ``pandas.DataFrame(segments)`` makes a table of them.

    Examples
    --------
    >>> from sklearn_seqhmm import find_segments
    >>> find_segments(["rest", "rest", "run"])
    [Segment(start=0, stop=2, label='rest'), Segment(start=2, stop=3, label='run')]
    >>> find_segments([0, 1, 1], times=[10.0, 10.5, 11.0])[-1]
    Segment(start=10.5, stop=11.5, label=1)
    """
    values = np.asarray(labels, None if hasattr(labels, "dtype") else object)
    values = convert_string_dtype(values)
    if values.ndim != 1 or (len(values) and np.ndim(values[0])):
        raise ValueError(
            "labels must be those of one sequence, of shape (n_frames,), such as "
            f"predict(X)[0], but they are {'nested' if values.ndim else 'a scalar'}."
        )
    if len(values) == 0:
        return []
    missing_mask = is_missing(values)
    if np.ma.isMaskedArray(labels):
        missing_mask |= np.ma.getmaskarray(labels)
    if missing_mask.any():
        values = np.where(missing_mask, np.array(None), values.astype(object))
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    bounds = np.append(starts, len(values))
    edges = bounds.tolist() if times is None else _get_boundary_times(bounds, times)
    pairs = zip(pairwise(edges), values[starts].tolist(), strict=True)
    return [Segment(start, stop, label) for (start, stop), label in pairs]


def _get_boundary_times(bounds: IntArray, times: Any) -> list[Any]:
    """Return the times at the frame indices `bounds`; the last index is n_frames."""
    n_frames, freq = bounds[-1], getattr(times, "freq", None)
    # pandas' own arrays keep time zones and periods.
    times = times.array if hasattr(times, "array") else np.asarray(times)
    if times.shape not in [(n_frames,), (n_frames + 1,)]:
        raise ValueError(f"times has shape {times.shape}, but there are {n_frames} labels.")
    if len(times) > n_frames:
        end = times[n_frames]
    elif freq is not None:
        end = times[-1] + freq
    else:
        try:
            end = times[-1] + (times[-1] - times[-2])
        except (IndexError, TypeError) as error:
            raise ValueError(
                "times does not determine when the last frame ends. Pass at least two "
                f"numbers or dates, or {n_frames + 1} times of any type."
            ) from error
    boundary_times = [*times[bounds[:-1]], end]
    is_builtin_type = np.asarray(end).dtype.kind in "iufU"
    return np.array(boundary_times).tolist() if is_builtin_type else boundary_times
