"""Factors: covariates and regression inputs whose values are categories.

A factor with L levels enters a model as indicators of its last L - 1 levels.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
lazy import narwhals as nw

from .._typing import Array, FloatArray
from .._validation import to_native_dtype
from .containers import drop_index_columns
from .data_frames import get_ordered_categories, is_data_frame, is_pandas, wrap_table
from .labels import is_missing
from .numeric_text import parse_number
from .sequences import Layout, RawSequences, convert_numeric_column

MAX_LEVELS = 256  # each level adds a column to every frame

type Levels = Mapping[int, np.ndarray]  # of each factor, by its index among the columns


class Indicator(NamedTuple):
    """A column that is 1 where a factor equals ``levels[level_index]``, and else 0."""

    levels: Array
    level_index: int

    def format_label(self, factor_label: object) -> str:
        """Return a label such as "cover=forest"."""
        level = self.levels[min(self.level_index, len(self.levels) - 1)]
        return f"{factor_label}={level}"

    def evaluate(self, codes: FloatArray) -> Array:
        """Return the indicator of level `codes`, with NaN where they are NaN."""
        return (codes == self.level_index) + 0 * codes


def expand_columns(columns: Iterable[int], levels: Levels) -> list[int]:
    """Repeat each distinct column once for each of its regressors."""
    return [
        column
        for column in dict.fromkeys(columns)
        for _ in range(count_indicators(levels.get(column)))
    ]


def list_indicators(columns: Iterable[int], levels: Levels) -> list[Indicator | None]:
    """Describe each of the `expand_columns`; a numeric column gets None."""
    return [
        Indicator(levels[column], 1 + index) if column in levels else None
        for column in dict.fromkeys(columns)
        for index in range(count_indicators(levels.get(column)))
    ]


def get_declared_levels(items: RawSequences, layout: Layout, column: int) -> list[object] | None:
    """Return the categories of a column's dtype, in order; None for another dtype."""
    table = next(filter(is_data_frame, items if isinstance(items, list) else []), None)
    if table is None:
        return None
    table = drop_index_columns(table)
    labels = layout.get_matching_labels(table, [column])
    index = labels.index(layout.get_label(column)) if labels else column
    series = wrap_table(table)[:, index]
    if (ordered := get_ordered_categories(series)) is not None:
        return ordered
    if series.dtype != nw.Categorical:
        return None
    # Only pandas gives an unordered categorical column an order of its own.
    return list(getattr(table.dtypes.iloc[index], "categories", ())) if is_pandas(table) else []


def find_levels(values: Array, declared: list[object] | None) -> list[object] | None:
    """Return the levels that occur in a column, or None if it holds numbers.

    The `declared` levels come first, in their order. Partly numeric text is not a
    factor, so that numeric conversion reports the invalid cell.
    """
    if declared is None and values.dtype.kind not in "OU":
        return None
    observed = set(values[~is_missing(values)].tolist())
    if declared is None and not (observed and all(map(_is_text_level, observed))):
        return None
    levels = [level for level in declared or () if level in observed]
    return levels + sorted(observed.difference(levels), key=str)


def check_levels(levels: list[object], description: str) -> Array:
    """Return a factor's levels as an array, if their count is within the limit."""
    if not 0 < len(levels) <= MAX_LEVELS:
        raise ValueError(
            f"{description} is a categorical covariate or input with {len(levels):,} "
            f"levels, but it needs from 1 to {MAX_LEVELS}."
        )
    return to_native_dtype(np.fromiter(levels, object), description)


def encode_levels(values: Array, levels: Array, description: str) -> FloatArray:
    """Return the index of each value's level as a float, with NaN where missing."""
    code_by_level = {level: code for code, level in enumerate(levels.tolist())}
    flat = values.ravel()
    codes = np.array([code_by_level.get(value, np.nan) for value in flat.tolist()], float)
    unknown = flat[np.isnan(codes)]
    if len(unknown := unknown[~is_missing(unknown)]):
        raise ValueError(
            f"{description} holds {unknown[:1].tolist()[0]!r}, which has no "
            f"coefficient: the levels in training were {levels.tolist()}."
        )
    return codes.reshape(values.shape)


def encode_regressors(
    table: Array, columns: Iterable[int], levels: Levels, layout: Layout, name: str
) -> dict[int, Array]:
    """Return each column of a complete `table` as numbers, or a factor as its codes."""
    encoded = {}
    for column, values in zip(columns, table.T, strict=True):
        if column in levels:
            encoded[column] = encode_levels(values, levels[column], layout.describe(column))
        else:
            numbers = convert_numeric_column(values, layout, column)
            encoded[column] = numbers.astype(float)
        if not np.isfinite(encoded[column]).all():
            raise ValueError(
                f"{name} must be finite, but has a missing or infinite value in column "
                f"{layout.get_label(column)!r}."
            )
    return encoded


def stack_regressors(
    encoded: Mapping[int, Array], columns: Iterable[int], levels: Levels, shape: tuple[int, ...]
) -> Array:
    """Return the `expand_columns` along a last axis; one not `encoded` is NaN."""
    expanded = expand_columns(columns, levels)
    stacked = np.full((*shape, len(expanded)), np.nan)
    pairs = zip(expanded, list_indicators(expanded, levels), strict=True)
    for index, (column, indicator) in enumerate(pairs):
        if (values := encoded.get(column)) is not None:
            stacked[..., index] = indicator.evaluate(values) if indicator else values
    return stacked


def _is_text_level(value: object) -> bool:
    return isinstance(value, str) and parse_number(value) is None


def count_indicators(levels: Array | None) -> int:
    """Count a column's regressors. A single-level factor has one, always 0."""
    return 1 if levels is None else max(len(levels) - 1, 1)
