"""Read the data frames and series of pandas, polars and pyarrow, through narwhals."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy from narwhals import dependencies

from .._typing import Array

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude


class Records(list[Sequence[object]]):
    """The rows of a table, with its column labels."""

    def __init__(self, rows: Iterable[Sequence[object]], labels: list[Hashable]) -> None:
        super().__init__(rows)
        self.labels = labels


def is_pandas(item: object) -> bool:
    """Return whether `item` is a pandas DataFrame, without importing pandas."""
    return isinstance(item, getattr(dependencies.get_pandas(), "DataFrame", ()))


def is_data_frame(item: Any) -> bool:
    """Return whether `item` is a table with labelled columns."""
    if not hasattr(type(item), "columns"):  # pyarrow builds the list on each access
        return False
    return is_pandas(item) or dependencies.is_into_dataframe(item)


def is_series(item: Any) -> bool:
    """Return whether `item` is a series of pandas, polars or pyarrow."""
    return type(item) not in (np.ndarray, list) and dependencies.is_into_series(item)


def get_column_labels(item: Any) -> list[Any] | None:
    """Return the column labels, of any type, or None if `item` is not a table."""
    if is_pandas(item):  # narwhals rejects duplicate labels, which pandas allows
        return list(item.columns)
    if isinstance(item, Records):
        return item.labels
    return nw.from_native(item).columns if is_data_frame(item) else None


def is_default_labels(labels: list[Hashable]) -> bool:
    """Return whether `labels` are the default column labels 0, 1, 2, ..."""
    return labels == list(range(len(labels)))


def wrap_table(table: Any) -> nw.DataFrame[Any]:
    """Wrap `table` in a narwhals DataFrame, for access to columns by index."""
    if is_pandas(table):
        table = table.set_axis(list(map(str, range(table.shape[1]))), axis=1)
    return nw.from_native(table, eager_only=True)


def is_int128(dtype: nw.dtypes.DType) -> bool:
    """Return whether `dtype` is a 128-bit integer, which NumPy cannot represent."""
    return isinstance(dtype, nw.Int128 | nw.UInt128)


def get_ordered_categories(series: nw.Series[Any]) -> list[Any] | None:
    """Return the categories of an ordered categorical in order, and else None."""
    if isinstance(dtype := series.dtype, nw.Enum):
        return list(dtype.categories)
    if dtype != nw.Categorical:
        return None
    native = series.to_native()
    if hasattr(getattr(native, "dtype", None), "pyarrow_dtype"):  # pandas' ArrowDtype
        native = native.array.__arrow_array__()
    if dependencies.is_pyarrow_chunked_array(native) and native.type.ordered:
        return native.combine_chunks().dictionary.to_pylist()
    return None


def convert_string_dtype(array: Array) -> Array:
    """Convert StringDType to objects, in which missing values can be detected."""
    return array.astype(object) if array.dtype.kind == "T" else array


def convert_series(series: nw.Series[Any]) -> Array:
    """Convert `series` to a numeric array if that is lossless, else to objects."""
    dtype = series.dtype
    if (dtype.is_numeric() or dtype == nw.Boolean) and not is_int128(dtype):
        values = series.to_numpy()
        is_promoted = dtype.is_integer() and values.dtype.kind == "f"
        if not (is_promoted and has_large_values(values)):
            return values
    return np.fromiter(series.to_list(), object, len(series))


def to_array(item: Any, preserve_integers: bool) -> Array:
    """Convert a table or series to a 2-D array.

    With `preserve_integers`, use dtype object where float64 would round an integer.
    """
    if is_pandas(item):  # ten times as fast as narwhals, and does not copy
        array = item.to_numpy()
        dtype_kind = array.dtype.kind
        if dtype_kind in "biu" or (
            dtype_kind == "f" and not (preserve_integers and has_large_values(array))
        ):
            return array
    elif is_series(item):
        return convert_series(nw.from_native(item, series_only=True))[:, None]
    columns = list(map(convert_series, wrap_table(item).iter_columns()))
    if not columns:
        return np.empty((len(item), 0))
    if not preserve_integers and all(column.dtype.kind in "biuf" for column in columns):
        return np.stack(columns, axis=1, dtype=float)
    return stack_columns(columns)


def find_categorical_dtypes(item: Any) -> list[int]:
    """Return the indices of the columns that have a categorical dtype."""
    if is_series(item):
        dtypes = [nw.from_native(item, series_only=True).dtype]
    else:
        dtypes = wrap_table(item).schema.dtypes() if is_data_frame(item) else []
    return [i for i, dtype in enumerate(dtypes) if dtype in (nw.Categorical, nw.Enum)]


def has_large_values(values: Array) -> bool:
    """Return whether any magnitude is at least `MAX_EXACT_INTEGER`."""
    return bool(((values >= MAX_EXACT_INTEGER) | (values <= -MAX_EXACT_INTEGER)).any())


def find_common_dtype(arrays: Sequence[Array], numeric_kinds: str = "iuf") -> type | None:
    """Return `object` if promotion would change a type or value, else None."""
    dtype_kinds = {array.dtype.kind for array in arrays}
    if len(dtype_kinds) == 1:
        return None
    would_round = any(array.dtype.kind in "iu" and has_large_values(array) for array in arrays)
    return object if would_round or not dtype_kinds <= set(numeric_kinds) else None


def stack_columns(columns: Sequence[Array]) -> Array:
    """Stack `columns`, with dtype object if promotion would lose information."""
    return np.stack(columns, axis=1, dtype=find_common_dtype(columns))
