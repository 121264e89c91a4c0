"""Convert other containers with column names to the tables that the readers support."""

import re
from typing import Any

lazy import narwhals as nw
lazy from narwhals import dependencies

from .data_frames import Records, is_pandas

# The columns in which pandas and Dask store an unnamed index in Arrow and Parquet.
INDEX_COLUMN_PATTERN = re.compile(r"__index_level_\d+__|__null_dask_index__")


def is_lazy_candidate(item_type: type) -> bool:
    """Return whether `evaluate_lazy_table` may convert an instance of `item_type`."""
    # The type is inspected, since LazyFrame.columns resolves the query plan.
    if item_type is getattr(dependencies.get_pandas(), "DataFrame", None):
        return False
    return hasattr(item_type, "columns") or _is_dask_frame(item_type)


def _is_dask_frame(item_type: type) -> bool:
    return hasattr(item_type, "compute") and hasattr(item_type, "index")


def evaluate_lazy_table(item: Any) -> Any:
    """Evaluate a lazy frame, or convert a RecordBatch to a Table; pass others on."""
    if not is_lazy_candidate(type(item)):
        return item
    if _is_dask_frame(type(item)):
        return item.compute()
    if dependencies.is_into_dataframe(item):
        return item
    pyarrow = dependencies.get_pyarrow()
    if pyarrow is not None and isinstance(item, pyarrow.RecordBatch):
        return pyarrow.table(item)
    frame = nw.from_native(item, pass_through=True)
    return frame.collect().to_native() if isinstance(frame, nw.LazyFrame) else item


def convert_to_table(item: Any) -> Any:
    """Return a data frame or `Records` if `item` names its columns, and else `item`."""
    if type(item) not in (list, tuple):
        return evaluate_lazy_table(item)
    if item and dependencies.is_pandas_series(item[0]):
        return dependencies.get_pandas().DataFrame(list(item))
    if item and hasattr(item[0], "_fields"):
        return _convert_named_tuples(item)
    return item


def _convert_named_tuples(rows: list[Any] | tuple[Any, ...]) -> Any:
    fields = list(rows[0]._fields)
    # DataFrame.itertuples prepends the index, and names a field `_i` if its label is
    # not an identifier, which includes the default labels 0, 1, 2, ...
    if type(rows[0]).__name__ == "Pandas" and fields[:1] == ["Index"]:
        del fields[0]
    field_order = rows[0]._fields
    values = []
    for index, row in enumerate(rows):
        row_fields = getattr(row, "_fields", field_order)
        if row_fields == field_order:
            values.append(row[len(field_order) - len(fields) :])
        elif set(row_fields) == set(field_order):
            values.append([getattr(row, field) for field in fields])
        else:
            raise ValueError(
                f"Named tuple {index} of a sequence has the fields {list(row_fields)}, "
                f"but named tuple 0 has {list(field_order)}."
            )
    if all(re.fullmatch(r"_\d+", field) for field in fields):
        return values
    return Records(values, fields)


def is_index_column(label: object) -> bool:
    """Return whether `label` is one under which an unnamed index is stored."""
    return isinstance(label, str) and bool(INDEX_COLUMN_PATTERN.fullmatch(label))


def find_index_columns(item: Any) -> list[str]:
    """Return the labels of the columns of a data frame that store an unnamed index."""
    if not hasattr(type(item), "columns"):
        return []
    if is_pandas(item):  # a lookup is much faster than listing the labels
        labels = item.columns
        if "__index_level_0__" not in labels:
            return []
    elif dependencies.is_pyarrow_table(item):
        labels = item.column_names
    else:
        labels = item.columns if dependencies.is_polars_dataframe(item) else []
    return list(filter(is_index_column, labels))


def normalize_table(item: Any) -> Any:
    """Apply `convert_to_table`, and then `drop_index_columns`."""
    return drop_index_columns(convert_to_table(item))


def drop_index_columns(table: Any) -> Any:
    """Return `table` without the columns that store an unnamed index."""
    if index_columns := find_index_columns(table):
        return nw.from_native(table).drop(index_columns).to_native()
    return table
