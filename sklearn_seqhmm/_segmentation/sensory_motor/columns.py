"""Resolve the motor columns of a `SensoryMotorHMM`, and each column's family."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._data.categories import find_categories, list_categorical_columns
from ..._data.columns import resolve_columns
from ..._data.factors import check_levels, find_levels, get_declared_levels
from ..._data.labels import is_missing
from ..._data.numeric_text import check_numeric_text
from ..._data.sequences import Layout, RawSequences
from ..._training.column_groups import ColumnGroup, ColumnGroups
from ..._typing import Array, BoolArray, IntArray
from ..._validation import check_option
from ...emissions import Categorical, Gaussian
from ...emissions._gaussian.family import COVARIANCE_IS_MATRIX
from ..graph.segments import Segments
from .integer_columns import is_continuous

DEFAULT_GROUP_KEY = object()  # for the columns that `emissions` does not name
MAX_FULL_COVARIANCE_COLUMNS = 12  # the cost is quadratic in the column count
MAX_UNCHECKED_CATEGORIES = 64  # this many need not recur, as in a short example
CONTINUOUS_HINT = "If it is a measurement, name it in continuous_features."


def resolve_column_groups(
    estimator: Any,
    table: Array,
    items: RawSequences,
    layout: Layout,
    describe_row: Callable[[int], str],
    segments: Segments,
) -> ColumnGroups:
    """Set the motor and category attributes; return groups that cover all columns.

    `describe_row` describes a row of `table` for error messages. `segments` give
    approximate labels for those rows.
    """
    motor = resolve_columns("motor_features", estimator.motor_features, layout)
    if len(motor) == layout.n_features:
        raise ValueError(
            f"motor_features={estimator.motor_features!r} names every column; at least "
            "one must be sensory."
        )
    explicit_groups = (
        ColumnGroups.parse(estimator.emissions, layout) if estimator.emissions else ColumnGroups()
    )
    declared, levels = list_categorical_columns(items, layout), {}
    for column in explicit_groups.regressors:
        column_levels = find_levels(table[:, column], get_declared_levels(items, layout, column))
        if column_levels is not None:
            levels[column] = check_levels(column_levels, layout.describe(column))
    explicit_groups = explicit_groups.expand_factors(levels)
    for column_group in explicit_groups:
        is_read = np.isin(column_group.source_columns, motor)
        if (
            column_group.has_regressors
            and is_read.any()
            and not is_read[: len(column_group.columns)].all()
        ):
            raise ValueError(
                f"emissions[{column_group.key!r}] combines a regressed sensory column "
                "with a motor column, but recognition never sees the motor columns."
            )
    default_columns = sorted(set(range(layout.n_features)) - set(explicit_groups.outputs))
    numeric_columns = resolve_columns("continuous_features", estimator.continuous_features, layout)
    numeric_columns += [
        column for column in explicit_groups.exogenous_columns if column not in levels
    ]
    coded_columns = [
        c for group in explicit_groups if group.family._is_categorical for c in group.columns
    ]
    categories: list[Array | None] = [None] * layout.n_features
    for column in [
        column for column in default_columns if column not in numeric_columns
    ] + coded_columns:
        values, name = table[:, column], layout.describe(column)
        if column in declared + coded_columns:
            column_categories = find_categories(values, name, None)
        else:
            check_numeric_text(values, name, describe_row)
            column_categories = find_categories(values, name, CONTINUOUS_HINT)
            is_automatic = estimator.continuous_features is None
            if is_automatic and _is_measurement(values, column_categories, segments):
                continue
            _check_values_recur(values, column_categories, name)
        # A column that is never observed gives no evidence.
        categories[column] = column_categories if len(column_categories) else np.zeros(1, int)
    continuous = [column for column in default_columns if categories[column] is None]
    categorical = [column for column in default_columns if categories[column] is not None]
    estimator.motor_features_ = np.array(motor, np.intp)
    estimator.categories_ = categories
    estimator.motor_is_continuous_ = np.array([categories[c] is None for c in motor], bool)

    covariance_type = estimator.covariance_type
    check_option("covariance_type", covariance_type, ["auto", *COVARIANCE_IS_MATRIX])
    if covariance_type == "auto":
        covariance_type = "full" if 2 <= len(continuous) <= MAX_FULL_COVARIANCE_COLUMNS else "diag"
    gaussian = Gaussian(
        covariance_type, n_mix=estimator.n_mix, variance_floor=estimator.variance_floor
    )
    gaussian._get_n_components()  # validates n_mix, even without continuous columns
    column_groups = (
        ColumnGroup(DEFAULT_GROUP_KEY, gaussian, continuous),
        *explicit_groups,
        ColumnGroup(DEFAULT_GROUP_KEY, Categorical(1.0), categorical),
    )
    return ColumnGroups(
        column_group for column_group in column_groups if column_group.columns
    ).expand_factors(levels)


def mark_sensory_columns(column_groups: ColumnGroups, motor: IntArray | list[int]) -> BoolArray:
    """Mask the frame columns that recognition reads; regressors follow their group."""
    masks = [np.zeros(0, bool)]
    for column_group in column_groups:
        is_sensory = ~np.isin(column_group.columns, motor)
        masks.append(np.resize(is_sensory, len(column_group.source_columns)))
    return np.concatenate(masks)


def _is_measurement(values: Array, categories: Array, segments: Segments) -> bool:
    if categories.dtype.kind not in "iuf" or len(categories) < 3:
        return False
    numbers = np.where(is_missing(values), np.nan, values).astype(float)
    labels = segments.labels.repeat(segments.lengths)
    return is_continuous(numbers, labels, segments.weights.repeat(segments.lengths))


def _check_values_recur(values: Array, categories: Array, name: str) -> None:
    if len(categories) > max(len(values) / 2, MAX_UNCHECKED_CATEGORIES):
        raise ValueError(
            f"{name} has {len(categories)} different values in {len(values)} frames, "
            f"too many for categories. {CONTINUOUS_HINT}"
        )
