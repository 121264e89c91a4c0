"""Normalize the text in the feature columns of a long table."""

from collections.abc import Hashable
from typing import Any

lazy import narwhals as nw
lazy from narwhals.dependencies import get_pandas

from .data_frames import get_ordered_categories
from .text import check_case_variants, normalize_text


def normalize_text_column(
    series: nw.Series[Any], name: Hashable, case_sensitive: bool
) -> nw.Series[Any] | None:
    """Strip a column's text and make blank cells null; return None if none changes."""
    if series.dtype not in (nw.String, nw.Categorical, nw.Enum, nw.Object):
        return None
    native, is_pandas = series.to_native(), series.implementation.is_pandas()
    # An object column may hold unhashable values.
    distinct = series if is_pandas and native.dtype == object else series.unique()
    texts = {value for value in distinct.to_list() if isinstance(value, str)}
    normalized = {text: normalize_text(text) or None for text in texts}
    if not case_sensitive:
        check_case_variants(sorted(filter(None, normalized.values())), name)
    if all(text == replacement for text, replacement in normalized.items()):
        return None

    def replace_text(value: object) -> object:
        return normalized.get(value, value) if isinstance(value, str) else value

    values = list(map(replace_text, series.to_list()))
    if series.implementation.is_polars() and series.dtype == nw.String:
        numbers = _parse_padded_numbers(series)
        if numbers is not None:
            return numbers
    categories = get_ordered_categories(series)
    if categories is not None:
        replaced = dict.fromkeys(map(replace_text, categories))
        categories = [category for category in replaced if category is not None]
    if is_pandas:
        pandas, dtype = get_pandas(), native.dtype
        if series.dtype in (nw.Categorical, nw.Enum):
            dtype = pandas.CategoricalDtype(categories, categories is not None)
        column = pandas.Series(values, native.index, dtype, series.name)
        return nw.from_native(column, series_only=True)
    dtype = nw.Enum(categories or ()) if series.dtype == nw.Enum else series.dtype
    return nw.new_series(series.name, values, dtype, backend=series.implementation)


def _parse_padded_numbers(series: nw.Series[Any]) -> nw.Series[Any] | None:
    """Parse the numbers of "a, 1, 2", which polars, unlike pandas, reads as text."""
    if not series.str.starts_with(" ").all():
        return None
    stripped = series.str.strip_chars()
    missing_count = stripped.null_count() + (stripped == "").sum()
    for dtype in (int, float):
        numbers = stripped.to_native().cast(dtype, strict=False)
        if numbers.null_count() == missing_count:
            return nw.from_native(numbers, series_only=True)
    return None
