"""Validate `X`: a collection of sequences, each of shape (n_frames, n_features)."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
lazy from narwhals.dependencies import is_pandas_series
lazy from scipy import sparse

from .._kernels.core.sequences import Sequences, find_nonconforming, to_readable, wrap_without_copy
from .._typing import Array
from .._warnings import warn_user
from .containers import (
    convert_to_table,
    drop_index_columns,
    evaluate_lazy_table,
    is_lazy_candidate,
    normalize_table,
)
from .data_frames import (
    convert_string_dtype,
    get_column_labels,
    has_large_values,
    is_data_frame,
    is_default_labels,
    is_pandas,
    is_series,
    to_array,
)
from .labels import is_missing
from .ragged import make_ragged_array
from .time_order import check_index_order, check_time_order

# Strings that repeat at least this often on average are values, not sequences.
MIN_MEAN_VALUE_REPEATS = 10
# A 3-D array with this many features, and twice as many as frames, may be transposed.
MIN_TRANSPOSED_FEATURES = 10

type RawSequences = list[Any] | Array  # a list of unvalidated sequences, or one 3-D array

CHUNK_DESCRIPTION = "The chunk"  # the description of a stream's input in error messages
RESHAPE_HINT = (
    "One sample is one sequence, of shape (n_frames, n_features). Reshape your data: "
    "pass [X] if X is a single sequence, {} if each row is a sequence of one feature, "
    "or split_sequences({}, lengths) if X contains concatenated sequences."
)


class NotANumberError(ValueError, TypeError):
    """A numeric column contains a non-numeric value."""


class Layout(NamedTuple):
    """The columns of a frame."""

    n_features: int
    names: list[Any] | None = None  # column labels, of any type
    owner: str = "the model"  # the estimator's name in error messages
    ignores_other_columns: bool = False  # those with other names or higher indices

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Return the layout that an estimator was fitted on."""
        fitted = vars(estimator)
        names = fitted.get("feature_names_in_", fitted.get("column_labels_"))
        names = None if names is None else list(names)
        ignores_others = getattr(estimator, "_ignores_other_columns", False)
        return cls(estimator.n_features_in_, names, type(estimator).__name__, ignores_others)

    @property
    def has_text_names(self) -> bool:
        """Whether all names are strings, as scikit-learn requires of feature names."""
        return bool(self.names) and all(isinstance(n, str) for n in self.names or ())

    def record(self, estimator: Any) -> None:
        """Set the layout's fitted attributes on `estimator`."""
        estimator.n_features_in_ = self.n_features
        if self.names is not None:
            name = "feature_names_in_" if self.has_text_names else "column_labels_"
            setattr(estimator, name, make_ragged_array(self.names))

    def get_label(self, column: int) -> Any:
        """Return the name of `column`, or its index if there are no names."""
        return self.names[column] if self.names else column

    def describe(self, column: int) -> str:
        """Describe `column` for an error message."""
        return f"Column {self.get_label(column)!r}"

    def get_matching_labels(
        self, item: Any, columns: Iterable[int] | None = None
    ) -> list[Any] | None:
        """Return the labels of `item` if `columns` are matched by label, else None.

        The default labels 0, 1, 2, ..., on either side, count as names only if they
        match.
        """
        labels = self.names and get_column_labels(item)
        if not (labels and self.names) or labels == self.names:
            return labels or None
        required = self.names if columns is None else [self.names[i] for i in columns]
        has_default_labels = is_default_labels(labels) or is_default_labels(self.names)
        if has_default_labels and not set(required) <= set(labels):
            return None
        return labels


def collect_sequences(X: Any) -> RawSequences:
    """Return the sequences of `X` unconverted; raise if it is not a collection."""
    if type(X) is list and X and type(X[0]) is np.ndarray:  # fast path
        return X.copy()
    if sparse.issparse(X):
        hint = RESHAPE_HINT.format("X[:, :, None]", "X")
        raise TypeError(f"Sparse data is not supported; use X.toarray(). {hint}")
    if not isinstance(X, Iterable) and hasattr(X, "__array__"):
        X = np.asarray(X)
    if not isinstance(X, Iterable) or isinstance(X, str | bytes | Mapping):
        hint = " For one sequence of letters, pass [X]." * isinstance(X, str)
        raise ValueError(f"X must be a list of sequences, not a {type(X).__name__}.{hint}")
    shape: tuple[int, ...] = getattr(X, "shape", (0,))
    if len(shape) not in (1, 3):
        rows = "X[:, :, None]" if type(X) is np.ndarray else "np.array(X)[:, :, None]"
        hint = f" {RESHAPE_HINT.format(rows, 'X')}" * (len(shape) == 2)
        raise ValueError(f"X is {len(shape)}-D, with shape {shape}.{hint}")
    is_stacked = len(shape) == 3 and 0 not in shape and not np.ma.isMaskedArray(X)
    items: RawSequences = convert_string_dtype(np.asarray(X)) if is_stacked else list(X)
    if not is_stacked and any(map(is_lazy_candidate, set(map(type, items)))):
        items = list(map(evaluate_lazy_table, items))  # so that each is evaluated once
    if len(items) == 0:
        raise ValueError("X holds 0 sequences, while a minimum of 1 is required.")
    if not is_stacked and _is_one_column(items, type(X) is list):
        raise ValueError(
            "X holds single values, but it must hold sequences. Reshape your data: if "
            "it is one sequence of one feature, pass [np.reshape(X, (-1, 1))]."
        )
    return items


def _is_one_column(items: RawSequences, is_list: bool) -> bool:
    """Return whether `items` are scalars, single letters or often repeated strings."""
    if not isinstance(items[0], str):
        return np.isscalar(items[0])
    texts = [item for item in items if isinstance(item, str)]
    is_repetitive = MIN_MEAN_VALUE_REPEATS * len(set(texts)) <= len(texts)
    if is_repetitive and not is_list:
        return True
    return len(texts) > 1 and max(map(len, texts)) == 1


def find_layout(items: RawSequences) -> Layout:
    """Infer the width from the first sequence, and the names from the first table."""
    n_features = to_table(items[0], "Sequence 0").shape[1]
    if n_features == 0:
        raise ValueError(
            f"Sequence 0 has 0 feature(s) (shape=({len(items[0])}, 0)) while a minimum "
            "of 1 is required."
        )
    if isinstance(items, list):
        for index in find_nonconforming(items, n_features):
            names = get_column_labels(normalize_table(items[index]))
            if names and len(names) == n_features:
                return Layout(n_features, names)
    return Layout(n_features)


def infer_training_layout(items: RawSequences) -> Layout:
    """Infer the layout, and warn if a 3-D array appears to be channels-first."""
    if not isinstance(items, np.ndarray):
        return find_layout(items)
    if items.shape[2] >= max(2 * items.shape[1], MIN_TRANSPOSED_FEATURES):
        warn_user(
            f"X has shape {items.shape}: {items.shape[2]} features, but only "
            f"{items.shape[1]} frames. If it is (n_sequences, n_channels, n_times), "
            "transpose it: X.transpose(0, 2, 1). If not, list(X) does not warn."
        )
    return find_layout(items)


def to_table(item: Any, description: str, preserve_integers: bool = False) -> Array:
    """Convert one sequence to a 2-D array, with a dtype that represents its values.

    A series or a string has one feature. `preserve_integers` is as for `to_array`.
    """
    if type(item) is np.ndarray and item.ndim == 2:
        return convert_string_dtype(item)
    return _convert_to_array(normalize_table(item), description, preserve_integers)


def _convert_to_array(item: Any, description: str, preserve_integers: bool) -> Array:
    """Implement `to_table` for an item that `normalize_table` has returned."""
    if is_data_frame(item) or is_series(item):
        return to_array(item, preserve_integers)
    if isinstance(item, str):
        return np.array(list(item), "U1")[:, None]
    if sparse.issparse(item):
        raise TypeError(f"{description} is sparse, which is not supported; use toarray().")
    try:
        if isinstance(item, list | tuple) and np.ma.MaskedArray in map(type, item):
            item = np.ma.array(item)
        table = np.asarray(item)
    except ValueError as error:
        raise ValueError(f"{description} has frames of unequal length.") from error
    if np.ma.isMaskedArray(item):
        is_numeric = item.dtype.kind in "biuf" and not (
            preserve_integers and has_large_values(table)
        )
        table = np.ma.filled(item.astype(float if is_numeric else object), np.nan)
    elif not isinstance(item, np.ndarray):
        dtype_kind = table.dtype.kind  # promotion to text or float may alter numbers
        if dtype_kind in "US" or (
            dtype_kind == "f" and preserve_integers and has_large_values(table)
        ):
            table = np.array(item, dtype=object)
    if table.ndim != 2:
        raise ValueError(_describe_shape(table.shape, description))
    return convert_string_dtype(table)


def _describe_shape(shape: tuple[int, ...], description: str) -> str:
    if description == CHUNK_DESCRIPTION:
        return (
            f"A chunk must have shape (n_frames, n_features), not {shape}. "
            "Pass [frame] for a single frame."
        )
    if 0 in shape:
        return f"{description} is empty: it has 0 frames, but needs at least 1."
    hint = RESHAPE_HINT.format("[np.reshape(x, (-1, 1)) for x in X]", "np.array(X)")
    message = f"{description} is {len(shape)}-D, with shape {shape}."
    return f"{message} {hint}" if len(shape) == 1 else message


def prepare_table(item: Any, layout: Layout, description: str, n_selected_columns: int) -> Any:
    """Normalize a table and check its time order. A chunk may be one named row."""
    if type(item) is np.ndarray:
        return item
    if description == CHUNK_DESCRIPTION and is_pandas_series(item):
        names = [] if is_default_labels(layout.names or []) else layout.names or []
        if n_selected_columns > 1 or any(name in item.index for name in names):
            item = [item]
    item = convert_to_table(item)
    # Only sequences and chunks have a row order.
    if description == CHUNK_DESCRIPTION or description.startswith("Sequence "):
        check_time_order(item, description)
    return drop_index_columns(item)


def convert_to_layout(
    item: Any, layout: Layout, description: str, preserve_integers: bool = False
) -> Array:
    """Convert one sequence to a 2-D array with its columns in the order of `layout`."""
    item = prepare_table(item, layout, description, layout.n_features)
    table = _convert_to_array(item, description, preserve_integers)
    names = layout.get_matching_labels(item)
    if table.shape[1] != layout.n_features:
        message = (
            f"{description}{'' if description == CHUNK_DESCRIPTION else ' of X'} has "
            f"{table.shape[1]} features, but {layout.owner} is expecting "
            f"{layout.n_features} features as input."
        )
        is_first = description in ("Sequence 0", CHUNK_DESCRIPTION)
        if names and layout.names:
            message += _describe_column_mismatch(names, layout.names)
        elif len(table) == layout.n_features or not is_first:
            message += " If its rows are features, transpose it: rows must be frames."
        raise ValueError(message)
    if names and layout.names and names != layout.names:
        if set(names) != set(layout.names) or len(set(names)) < len(names):
            mismatch = _describe_column_mismatch(names, layout.names)
            raise ValueError(f"{description} has the wrong columns.{mismatch}")
        table = table[:, [names.index(name) for name in layout.names]]
    return table


def _describe_column_mismatch(names: list[Any], expected: list[Any]) -> str:
    mismatches = {
        "Missing": [name for name in expected if name not in names],
        "Unexpected": [name for name in names if name not in expected],
        "Repeated": [name for name, count in Counter(names).items() if count > 1],
    }
    return "".join(f" {category}: {labels}." for category, labels in mismatches.items() if labels)


def convert_to_numeric(values: Array, layout: Layout, description: str) -> Array:
    """Convert frames to a kernel dtype, with NaN for None and `pd.NA`."""
    if values.dtype.kind in "biuf":
        return to_readable(values)
    columns = [
        convert_numeric_column(values[..., i], layout, i, description)
        for i in range(values.shape[-1])
    ]
    return np.stack(columns, axis=-1)


def convert_numeric_column(
    values: Array, layout: Layout, column: int, description: str = "X"
) -> Array:
    """Convert one column to numbers, or raise an error that names the invalid value."""
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {description} holds complex numbers.")
    try:
        if values.dtype.kind not in "OUS":
            raise TypeError(f"its dtype is {values.dtype}")
        missing_mask = is_missing(values.ravel()).reshape(values.shape)
        return np.where(missing_mask, np.nan, values.astype(object)).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise NotANumberError(
            f"{description} holds a value that is not a number. {layout.describe(column)}: {error}"
        ) from None


def is_empty_chunk(chunk: Any) -> bool:
    """Return whether `chunk` is None or an empty 1-D container."""
    if isinstance(chunk, list | tuple):
        return not chunk
    if chunk is None:
        return True
    return len(getattr(chunk, "shape", ())) == 1 and len(chunk) == 0


def read_frames(item: Any, layout: Layout, description: str) -> Array:
    """Convert one sequence, or one chunk of a stream, to numeric frames."""
    table = convert_to_layout(item, layout, description)
    return convert_to_numeric(table, layout, description)


def check_not_empty(table: Array, index: int) -> Array:
    """Return `table`, the sequence at `index`; raise if it has no frames."""
    if len(table) == 0:
        raise ValueError(f"Sequence {index} is empty: it has 0 frames, but needs at least 1.")
    return table


def check_sequences(items: RawSequences) -> None:
    """Raise if a sequence, of any dtype, is empty or has inconsistent columns."""
    layout = find_layout(items)
    for index in find_nonconforming(list(items), layout.n_features):
        table = convert_to_layout(items[index], layout, f"Sequence {index}")
        check_not_empty(table, index)


def validate_sequences(X: Any, layout: Layout | None = None) -> Sequences:
    """Validate numeric sequences, without copying those that the kernels can read.

    The kernels reject infinity during their computation, which saves a pass over `X`.
    """
    items = collect_sequences(X)
    if layout is None:
        layout = find_layout(items)
    if isinstance(items, np.ndarray):
        convert_to_layout(items[0], layout, "Sequence 0")
        return Sequences(convert_to_numeric(items, layout, "X"))
    if sequences := wrap_without_copy(items, layout.n_features):
        return sequences
    if layout.names is None:  # the tables must have consistent columns
        inferred_layout = find_layout(items)
        if inferred_layout.n_features == layout.n_features:
            layout = inferred_layout
    matching_columns = None  # Index.equals is faster than listing the labels
    for index in find_nonconforming(items, layout.n_features):
        item, description = items[index], f"Sequence {index}"
        if (
            matching_columns is not None
            and is_pandas(item)
            and matching_columns.equals(item.columns)
        ):
            check_index_order(item.index, description)
            frames = convert_to_numeric(to_array(item, False), layout, description)
        else:
            frames = read_frames(item, layout, description)
            if matching_columns is None and is_pandas(item):
                matching_columns = item.columns if get_column_labels(item) == layout.names else None
        items[index] = check_not_empty(frames, index)
    return Sequences(items)


def split_sequences(X: Any, lengths: Any) -> np.ndarray:
    """Split concatenated frames, in hmmlearn's input format, into sequences.

    Parameters
    ----------
    X : array-like or DataFrame of shape (n_frames, n_features) or (n_frames,)
        The frames of all the sequences, or their labels.
    lengths : array-like of shape (n_sequences,)
        The number of frames in each sequence. They must sum to `n_frames`.

    Returns
    -------
    ndarray of shape (n_sequences,), dtype=object
        The sequences, as views of `X`. Slices of a DataFrame keep its columns.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import split_sequences
    >>> [sequence.shape for sequence in split_sequences(np.zeros((10, 3)), [4, 6])]
    [(4, 3), (6, 3)]
    """
    X = evaluate_lazy_table(X)
    frames = X if is_data_frame(X) else np.asanyarray(X)
    lengths = np.asarray(lengths)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or (lengths % 1).any():
        raise ValueError(f"lengths must be a list of integers, got {lengths!r}.")
    if (lengths < 1).any():
        index = np.argmax(lengths < 1)
        raise ValueError(f"lengths must be positive, but entry {index} is {lengths[index]}.")
    ends = np.cumsum(lengths, dtype=np.intp).tolist()
    if ends[-1:] != [len(frames)]:
        raise ValueError(f"lengths sum to {lengths.sum()}, but X has {len(frames)} frames.")
    rows = getattr(frames, "iloc", frames)
    return make_ragged_array(
        rows[start:stop] for start, stop in zip([0, *ends], ends, strict=False)
    )
