"""Encode the categorical columns of frames as numeric codes for the kernels."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._kernels.core.sequences import find_nonconforming, to_readable
from .._typing import Array, FloatArray, IntArray
from .._validation import to_native_dtype
from .data_frames import (
    find_categorical_dtypes,
    find_common_dtype,
    is_data_frame,
    is_series,
    stack_columns,
)
from .factors import Indicator, encode_levels
from .labels import is_missing
from .sequences import (
    Layout,
    RawSequences,
    check_not_empty,
    convert_numeric_column,
    convert_to_layout,
    prepare_table,
    to_table,
)

UNSEEN_CODE = -1.0  # the kernels treat any out-of-range code as unseen
MAX_DICT_LOOKUPS = 64  # up to this count, a dict is faster than a NumPy call
MAX_CATEGORIES_PER_VALUE = 8  # above it, sorting the categories costs more than lookups

# Stored outside the estimators, since a prediction must not modify them.
_ENCODER_CACHE: WeakKeyDictionary[object, tuple[object, CategoryEncoder]] = WeakKeyDictionary()


def select_columns(item: Any, layout: Layout, columns: list[int], description: str) -> Array:
    """Return `columns` of `item`, in that order. The other columns are optional."""
    if len(distinct := list(dict.fromkeys(columns))) < len(columns):
        table = select_columns(item, layout, distinct, description)
        return table[:, [distinct.index(column) for column in columns]]
    if len(columns) < layout.n_features or layout.ignores_other_columns:
        item = prepare_table(item, layout, description, len(columns))
        if (names := layout.get_matching_labels(item, columns)) and layout.names:
            required_names = [layout.names[column] for column in columns]
            expected_names = [
                name for name in layout.names if name in required_names or name in names
            ]
            if layout.ignores_other_columns:
                expected_names += [name for name in names if name not in layout.names]
            sublayout = Layout(len(expected_names), expected_names, layout.owner)
            table = convert_to_layout(item, sublayout, description, True)
            return table[:, [expected_names.index(name) for name in required_names]]
        table = to_table(item, description, True)
        if table.shape[1] == len(columns):
            return table[:, np.argsort(np.argsort(columns))]
        if table.shape[1] > layout.n_features and layout.ignores_other_columns and not layout.names:
            return table[:, columns]
        if table.shape[1] != layout.n_features > len(columns):
            raise ValueError(
                f"{description} has {table.shape[1]} features, but {layout.n_features} "
                f"are expected, or {len(columns)} without the motor features and any "
                "that the model ignores."
            )
    table = convert_to_layout(item, layout, description, True)
    return table if columns == list(range(layout.n_features)) else table[:, columns]


def list_categorical_columns(items: RawSequences, layout: Layout) -> list[int]:
    """Return the columns that have a categorical dtype in the first table or series."""
    for item in items if isinstance(items, list) else []:
        if is_data_frame(item) or is_series(item):
            columns = find_categorical_dtypes(item)
            labels = layout.get_matching_labels(item)
            if labels and layout.names and labels != layout.names:
                return [layout.names.index(labels[column]) for column in columns]
            return columns
    return []


def join_tables(items: RawSequences, layout: Layout, columns: list[int]) -> tuple[Array, IntArray]:
    """Return `columns` of the concatenated sequences, and the sequence lengths."""
    if isinstance(items, np.ndarray):
        select_columns(items[0], layout, columns, "Sequence 0")
        tables = [items.reshape(-1, items.shape[2])]
        lengths = [items.shape[1]] * len(items)
    elif not find_nonconforming(items, layout.n_features):
        tables, lengths = items, list(map(len, items))
    else:
        tables = [
            check_not_empty(select_columns(item, layout, columns, f"Sequence {i}"), i)
            for i, item in enumerate(items)
        ]
        dtype = find_common_dtype(tables, "biuf")
        return np.concatenate(tables, dtype=dtype), np.array(list(map(len, tables)))
    table = select_columns(np.concatenate(tables), layout, columns, "X")
    return table, np.array(lengths)


def find_categories(values: Array, name: str, hint: str | None) -> Array:
    """Return the sorted distinct values of a column, without missing values.

    Fractional values raise a ValueError that ends with `hint`. If `hint` is None, they
    are accepted as categories.
    """
    if values.dtype == object:
        try:
            values = np.fromiter(set(values.tolist()), dtype=object)
        except TypeError as error:
            raise TypeError(f"{name} holds a value that cannot be a category: {error}") from None
    categories = np.unique(to_native_dtype(values[~is_missing(values)], name))
    if categories.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    if categories.dtype.kind == "f":
        if np.isinf(categories).any():
            raise ValueError(f"{name} holds infinity. Use NaN for a value that is missing.")
        if hint and (fractions := categories[categories % 1 != 0]).size:
            raise ValueError(
                f"{name} holds fractions, such as {fractions[0]}, so it is unlikely to "
                f"be categorical. {hint}"
            )
    return categories


class CategoryEncoder:
    """Encodes the input `columns`, in that order, as numbers and category codes.

    `categories` has one entry per column, which is None for a numeric column. So do the
    optional `lags`, in frames, and `indicators` of factors. The last `n_covariates`
    columns must have no missing values.
    """

    def __init__(
        self,
        layout: Layout,
        columns: list[int],
        categories: list[Any],
        lags: Sequence[int] = (),
        n_covariates: int = 0,
        indicators: Sequence[Indicator | None] = (),
    ) -> None:
        self.indicators = list(indicators) or [None] * len(columns)
        self.lags, self.n_covariates = list(lags) or [0] * len(columns), n_covariates
        self.layout, self.columns, self.categories = layout, columns, categories
        if {len(categories), len(self.lags), len(self.indicators)} != {len(columns)}:
            raise ValueError(
                f"The model describes {len(categories)} columns, but reads {len(columns)}."
            )
        self.labels = [layout.get_label(column) for column in columns]
        # Categories 0, 1, 2, ... equal their codes.
        self.is_identity = not any(self.indicators) and all(
            vocabulary is None
            or (
                vocabulary.dtype.kind in "biuf" and (vocabulary == np.arange(len(vocabulary))).all()
            )
            for vocabulary in self.categories
        )

    @classmethod
    def from_estimator(
        cls,
        estimator: object,
        columns: list[int],
        categories: list[Any],
        lags: Sequence[int] = (),
        n_covariates: int = 0,
        indicators: Sequence[Indicator | None] = (),
    ) -> CategoryEncoder:
        """Return the encoder of a fitted estimator, cached because it may be large."""
        layout = Layout.from_estimator(estimator)
        # The cached encoder keeps these arrays alive, so their ids are not reused.
        arrays = [*categories, *(entry and entry.levels for entry in indicators)]
        key = layout, columns, list(lags), n_covariates, list(map(id, arrays))
        cached_key, encoder = _ENCODER_CACHE.get(estimator, (None, None))
        if encoder is None or cached_key != key:
            encoder = cls(layout, columns, categories, lags, n_covariates, indicators)
            _ENCODER_CACHE[estimator] = key, encoder
        return encoder

    @cached_property
    def _codes(self) -> list[dict[Hashable, int] | None]:
        return [
            None if vocabulary is None else {v: i for i, v in enumerate(vocabulary.tolist())}
            for vocabulary in self.categories
        ]

    def encode(self, table: Array) -> Array:
        """Encode a table whose columns are in the order of `columns`."""
        if self.is_identity and table.dtype.kind in "biuf":
            return to_readable(table)
        frames = np.empty(table.shape, order="F")
        for i, (values, codes) in enumerate(zip(table.T, self._codes, strict=True)):
            if indicator := self.indicators[i]:
                if indicator.level_index == 1:  # a factor's indicators are adjacent
                    description = self.layout.describe(self.columns[i])
                    level_codes = encode_levels(values, indicator.levels, description)
                frames[:, i] = indicator.evaluate(level_codes)
            elif codes is None:
                frames[:, i] = convert_numeric_column(values, self.layout, self.columns[i])
            elif (
                len(values) > max(MAX_DICT_LOOKUPS, len(codes) / MAX_CATEGORIES_PER_VALUE)
                and values.dtype.kind in "biuf"
            ):
                frames[:, i] = _encode_by_binary_search(values, self.categories[i])
            else:
                frames[:, i] = _encode_by_lookup(values.tolist(), codes)
        return frames

    def decode(self, columns: Sequence[Array]) -> Array:
        """Convert values and codes to the input layout, with NaN in unused columns."""
        table = [np.full(len(columns[0]), np.nan)] * self.layout.n_features
        column_info = zip(self.columns, columns, self.categories, self.lags, strict=True)
        for (column, values, vocabulary, lag), indicator in zip(
            column_info, self.indicators, strict=True
        ):
            if indicator:
                levels, level_index = indicator
                other_levels = levels[:1] if level_index == 1 else table[column]
                level = levels[min(level_index, len(levels) - 1) :][:1]
                table[column] = np.where(values == 1, level, other_levels)
            elif not lag:
                table[column] = values if vocabulary is None else vocabulary[values.astype(np.intp)]
        return stack_columns(table)


def _encode_by_binary_search(values: Array, categories: Array) -> FloatArray:
    if categories.dtype.kind not in "biuf" or not len(categories):
        codes = np.full(len(values), UNSEEN_CODE)
    else:
        order = np.argsort(categories)
        indices = order[np.searchsorted(categories[order], values).clip(max=len(order) - 1)]
        codes = np.where(categories[indices] == values, indices, UNSEEN_CODE)
    return np.where(np.isfinite(values), codes, values)


def _encode_by_lookup(values: list[Hashable], codes: dict[Hashable, int]) -> list[float]:
    encoded: list[Any] = list(map(codes.get, values))
    if None not in encoded:
        return encoded
    missing_mask = is_missing(np.fromiter(values, dtype=object))
    for i, (value, code) in enumerate(zip(values, encoded, strict=True)):
        if code is None:
            is_infinite = isinstance(value, float) and np.isinf(value)
            encoded[i] = np.nan if missing_mask[i] else value if is_infinite else UNSEEN_CODE
    return encoded
