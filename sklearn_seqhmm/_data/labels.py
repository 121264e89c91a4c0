"""Validate `y`: a label or a set of labels per sequence, or a label per frame."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import DataConversionWarning
lazy import narwhals as nw
lazy from narwhals.dependencies import is_polars_series
lazy from scipy import sparse

from .._typing import Array, BoolArray, IntArray
from .._validation import to_native_dtype
from .._warnings import warn_user
from .containers import normalize_table
from .data_frames import (
    convert_string_dtype,
    get_column_labels,
    is_data_frame,
    is_default_labels,
    is_int128,
    to_array,
)

MAX_CLASSES = 10_000  # more distinct labels than this are probably sequence ids


class Sources(NamedTuple):
    """The classes that are present in each sequence, as an indicator matrix."""

    classes: Array  # (n_classes,)
    is_present: BoolArray  # (n_sequences, n_classes)
    counts: IntArray  # (n_sequences,); labels outside `classes` count too


class FrameLabels(NamedTuple):
    """The concatenated labels of the labelled frames."""

    joined: Array  # (n_labelled,)
    lengths: IntArray  # (n_sequences,), including unlabelled frames
    is_labelled: BoolArray  # (n_frames,)


def is_missing(values: Array) -> BoolArray:
    """Return a mask of the None, NaN, NaT and `pd.NA` in a 1-D array."""
    if values.dtype != object:
        return values != values
    if set(map(type, values)) <= {str, int, bool}:
        return np.zeros(len(values), dtype=bool)
    return np.fromiter(map(_is_missing_value, values), dtype=bool, count=len(values))


def check_comparable(first: Array, second: Array, names: str) -> None:
    """Raise if one array has string labels and the other numeric, so none can match."""
    first_label, second_label = first[:1].tolist()[0], second[:1].tolist()[0]
    if isinstance(first_label, str) != isinstance(second_label, str):
        raise ValueError(
            f"{names} hold different kinds of label, such as {first_label!r} and {second_label!r}."
        )


def validate_labels(y: Any, n_sequences: int | None = None, name: str = "y") -> Array:
    """Validate one label per sequence, and return an array of shape (n_sequences,)."""
    labels = _as_array(y, name)
    if labels.ndim == 2 and labels.shape[1] == 1:
        warn_user(
            "A column-vector y was passed when a 1d array was expected. Change its "
            "shape to (n_sequences,), for example with ravel().",
            DataConversionWarning,
        )
        labels = labels[:, 0]
    if labels.ndim != 1 or (labels.dtype == object and any(map(_is_nested, labels))):
        raise ValueError(
            f"{name} must hold one label per sequence, but holds several. One label "
            "per frame is for SensoryMotorHMM and HybridHMM. Sets of labels are for "
            "ForneyListClassifier, as an indicator matrix (see MultiLabelBinarizer)."
        )
    _check_count(len(labels), n_sequences, name)
    return _check_discrete(labels, name, lambda row: f"sequence {row}")


def check_class_count(count: int, name: str = "y") -> None:
    """Raise if `count` exceeds `MAX_CLASSES`."""
    if count > MAX_CLASSES:
        raise ValueError(
            f"{name} holds {count:,} different labels, past the limit of "
            f"{MAX_CLASSES:,}. Check that they are classes and not sequence ids."
        )


def validate_classes(labels: Array, name: str = "y") -> Array:
    """Return the sorted classes of `labels`; raise if there are too few or too many."""
    classes = np.unique(labels)
    if len(classes) < 2:
        raise ValueError(
            f"{name} holds one class only, {classes.tolist()[0]!r}, but a classifier "
            "needs at least 2 classes."
        )
    check_class_count(len(classes), name)
    return classes


def validate_targets(y: Any, n_sequences: int) -> Array:
    """Validate one target of any type per sequence, to forward to a transformer."""
    targets = _as_array(y, "y")
    _check_count(len(targets), n_sequences, "y")
    return to_native_dtype(targets.ravel(), "y").reshape(targets.shape)


def is_indicator(y: Any) -> bool:
    """Return whether `y` is 2-D with several columns, as an indicator matrix is."""
    y = normalize_table(y) if hasattr(type(y), "columns") else y
    shape = y.shape if hasattr(y, "shape") else _as_array(y, "y").shape
    return len(shape) == 2 and shape[1] > 1


def validate_sources(
    y: Any, n_sequences: int | None = None, classes: Array | None = None, name: str = "y"
) -> Sources:
    """Validate labels or an indicator matrix, with a column for each of `classes`.

    Without `classes`, they are the sorted labels, or the matrix's columns: their
    names if these are text or numbers, or else their positions.
    """
    if is_indicator(y):
        observed_classes, is_present = _read_indicator(y, name)
        _check_count(len(is_present), n_sequences, name)
        if classes is not None and not _has_class_names(observed_classes, classes):
            if len(observed_classes) != len(classes):
                raise ValueError(
                    f"{name} has {len(observed_classes)} columns, but there are "
                    f"{len(classes)} classes. An indicator matrix needs one column per "
                    "class."
                )
            observed_classes = classes
    else:
        observed_classes, codes = np.unique(
            validate_labels(y, n_sequences, name), return_inverse=True
        )
        check_class_count(len(observed_classes), name)
        is_present = codes[:, None] == np.arange(len(observed_classes))
    counts = is_present.sum(axis=1)
    if classes is None:
        return Sources(observed_classes, is_present, counts)
    check_comparable(observed_classes, classes, f"{name} and the classes")
    return Sources(classes, align_columns(is_present, observed_classes, classes, False), counts)


def align_columns(matrix: Array, columns: Array, classes: Array, fill_value: float) -> Array:
    """Reorder the `columns` of `matrix` to `classes`; absent ones get `fill_value`."""
    index_by_label = {label: j for j, label in enumerate(columns.tolist())}
    padded = np.column_stack([matrix, np.full(len(matrix), fill_value, dtype=matrix.dtype)])
    return padded[:, [index_by_label.get(label, -1) for label in classes.tolist()]]


def validate_frame_labels(
    y: Any, lengths: IntArray | None = None, name: str = "y", partial: bool = False
) -> FrameLabels:
    """Validate one array of frame labels per sequence, against any `lengths`.

    With `partial`, a missing value marks an unlabelled frame or sequence.
    """
    entries = _list_entries(y, None if lengths is None else len(lengths), name)
    if partial and lengths is not None:
        entries = [
            np.full(n, None) if not _is_nested(entry) and _is_missing_value(entry) else entry
            for entry, n in zip(entries, lengths, strict=True)
        ]
    arrays = [_convert_frame_labels(labels, i, name) for i, labels in enumerate(entries)]
    label_counts = np.array([len(labels) for labels in arrays])
    if lengths is not None and (label_counts != lengths).any():
        i = int(np.argmax(label_counts != lengths))
        raise ValueError(
            f"Sequence {i} has {lengths[i]} frames, but {label_counts[i]} labels in {name}."
        )
    return _concatenate_labels(arrays, name, "frame", partial)


def validate_transcripts(y: Any, n_sequences: int | None, name: str = "y") -> FrameLabels:
    """Validate transcripts: the ordered labels of each sequence, without times."""
    arrays = []
    for i, labels in enumerate(_list_entries(y, n_sequences, name)):
        arrays.append(_as_array(labels, name) if _is_nested(labels) else np.zeros(0))
        if arrays[-1].ndim != 1 or not len(arrays[-1]):
            raise ValueError(
                f"Sequence {i} needs a list of one label or more in {name}, such as "
                f"['walk', 'run'], but has {labels!r}."
            )
    return _concatenate_labels(arrays, name, "label", False)


def validate_label_sequences(y: Any, n_sequences: int, name: str) -> FrameLabels:
    """Validate a transcript, or possibly missing frame labels, for each sequence."""
    entries = _list_entries(y, n_sequences, name)
    lengths = [len(_as_array(entry, name)) if _is_nested(entry) else 1 for entry in entries]
    return validate_frame_labels(entries, np.array(lengths), name, partial=True)


def is_unlabelled(labels: Any) -> bool:
    """Return whether all labels in one sequence's entry of `y` are missing."""
    values = _as_array(labels if _is_nested(labels) else [labels], "y").ravel()
    return (
        len(values) > 0 and not any(map(_is_nested, values[:1])) and bool(is_missing(values).all())
    )


def broadcast_targets(y: Any, lengths: IntArray) -> FrameLabels | None:
    """Return a target per frame, from `y` with one per frame or one per sequence.

    Return None for transcripts, which do not align labels with frames.
    """
    if isinstance(y, list | tuple):  # stacking would drop the masks
        y = [entry.tolist() if np.ma.is_masked(entry) else entry for entry in y]
    array = _as_array(y, "y")
    _check_count(len(array), len(lengths), "y")
    if array.ndim == 1 and any(map(_is_nested, array)):
        labels = validate_label_sequences(array, len(lengths), "y")
        if not all(map(is_unlabelled, array[labels.lengths != lengths])):
            return None
        is_aligned = labels.lengths == lengths
        is_labelled = is_aligned.repeat(lengths)
        is_selected = is_aligned.repeat(labels.lengths)
        is_labelled[is_labelled.copy()] = labels.is_labelled[is_selected]
        return FrameLabels(labels.joined, lengths, is_labelled)
    if array.ndim > 1 and (lengths == array.shape[1]).all() and array.size == lengths.sum():
        is_labelled = ~is_missing(array.ravel())
        return FrameLabels(to_native_dtype(array.ravel()[is_labelled], "y"), lengths, is_labelled)
    targets = validate_targets(array, len(lengths))
    if targets.dtype.kind == "U" and targets[0].size > 1:
        return None
    return FrameLabels(targets.repeat(lengths, axis=0), lengths, np.ones(lengths.sum(), bool))


def _list_entries(y: Any, n_sequences: int | None, name: str) -> list[Any]:
    if is_data_frame(y) or not _is_nested(y):
        y = _as_array(y, name)  # a DataFrame would iterate over its column names
    entries = list(y)
    if entries and len(entries) != n_sequences and not any(map(_is_nested, entries)):
        _convert_frame_labels(entries[0], 0, name)  # raises a more specific error
    _check_count(len(entries), n_sequences, name)
    return entries


def _concatenate_labels(arrays: list[Array], name: str, unit: str, partial: bool) -> FrameLabels:
    # NumPy would concatenate text and numbers by converting the numbers to text.
    has_mixed_dtypes = len({labels.dtype.kind for labels in arrays}) > 1
    concatenated = np.concatenate(arrays, dtype=object if has_mixed_dtypes else None)
    lengths = np.array([len(labels) for labels in arrays])
    is_labelled = ~is_missing(concatenated) if partial else np.ones(len(concatenated), bool)
    if not is_labelled.any():
        raise ValueError(f"{name} holds no label: every one is missing.")

    def locate(index: int) -> str:
        frame_index = is_labelled.nonzero()[0][index]
        starts = lengths.cumsum() - lengths
        i = np.searchsorted(starts, frame_index, side="right") - 1
        return f"{unit} {frame_index - starts[i]} of sequence {i}"

    labels = concatenated if is_labelled.all() else concatenated[is_labelled]
    return FrameLabels(_check_discrete(labels, name, locate), lengths, is_labelled)


def _is_missing_value(value: object) -> bool:
    # NaN is unequal to itself, and `pd.NA` compares as neither True nor False.
    is_equal: object = value == value
    return value is None or not (is_equal is True or is_equal is np.True_)


def _is_nested(value: object) -> bool:
    return (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes)
        and getattr(value, "ndim", 1) > 0
    )


def _as_array(y: Any, name: str) -> Array:
    if y is None:
        raise ValueError("This call requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        return y.toarray()
    if type(y) not in (np.ndarray, list, tuple):
        if is_data_frame(y := normalize_table(y)):
            return to_array(y, True)
        if is_polars_series(y) and is_int128(nw.from_native(y, series_only=True).dtype):
            y = y.to_list()
    if np.ma.is_masked(y):
        return np.array(y.tolist(), dtype=object)  # with None where it is masked
    # As objects, or NumPy would turn the NaN or the 1 in a list of text into text.
    array = np.asarray(y, dtype=None if hasattr(y, "__array__") else object)
    if array.ndim == 0:
        raise ValueError(f"{name} must be a list or an array, got {y!r}.")
    return convert_string_dtype(array)


def _check_count(count: int, n_sequences: int | None, name: str) -> None:
    if n_sequences is not None and count != n_sequences:
        raise ValueError(
            f"Found inconsistent numbers of samples: {n_sequences} sequences, but "
            f"{count} entries in {name}."
        )
    if count == 0:
        raise ValueError(f"{name} is empty.")


def _check_discrete(labels: Array, name: str, locate: Callable[[int], str]) -> Array:
    """Return 1-D `labels` in a native dtype; raise if one is missing or continuous."""
    missing_mask = is_missing(labels)
    if missing_mask.any():
        location = locate(int(missing_mask.argmax()))
        raise ValueError(f"{name} has a missing value (None or NaN) for {location}.")
    labels = to_native_dtype(labels, name)
    if labels.dtype.kind == "f":
        is_continuous = np.isinf(labels) | (labels != np.floor(labels))
        if is_continuous.any():
            i = int(is_continuous.argmax())
            raise ValueError(
                f"Unknown label type: continuous. {name} has {labels[i]} for "
                f"{locate(i)}, but labels must be strings, integers or booleans."
            )
    return labels


def _read_indicator(y: Any, name: str) -> tuple[Array, BoolArray]:
    matrix = _as_array(y := normalize_table(y), name)
    if is_missing(matrix.ravel()).any() or not ((matrix == 0) | (matrix == 1)).all():
        raise ValueError(
            f"{name} is 2-D, so it must be an indicator matrix of 0 and 1, with one "
            "column per class. MultiLabelBinarizer makes one from lists of labels."
        )
    labels = get_column_labels(y) or []
    has_uniform_type = all(isinstance(label, str) for label in labels) or all(
        isinstance(label, Real) for label in labels
    )
    if has_uniform_type and len(set(labels)) == matrix.shape[1]:
        return np.array(labels), matrix == 1
    return np.arange(matrix.shape[1]), matrix == 1


def _has_class_names(columns: Array, classes: Array) -> bool:
    """Return whether any non-default label in `columns` is one of `classes`."""
    labels = columns.tolist()
    return not (is_default_labels(labels) or set(labels).isdisjoint(classes.tolist()))


def _convert_frame_labels(labels: Any, index: int, name: str) -> Array:
    if not _is_nested(labels):
        raise ValueError(
            f"{name} must hold one array of labels for each sequence, but entry "
            f"{index} is the single value {labels!r}. For one sequence pass [{name}]; "
            "split concatenated labels with np.split; or call sequences_from_table "
            "with label_per='frame'."
        )
    array = _as_array(labels, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or len(array) == 0:
        raise ValueError(
            f"Sequence {index} needs one label per frame, but its labels in {name} "
            f"have shape {array.shape}."
        )
    return array
