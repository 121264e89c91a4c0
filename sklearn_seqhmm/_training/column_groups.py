"""Parse `emissions` into column groups: which family models which columns."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from .._base import drop_fitted_attributes
from .._data.categories import find_categories, join_tables, list_categorical_columns
from .._data.columns import resolve_columns
from .._data.factors import (
    Indicator,
    Levels,
    expand_columns,
    find_levels,
    get_declared_levels,
    list_indicators,
)
from .._data.sequences import Layout, RawSequences
from .._kernels.core.sequences import Sequences
from .._typing import Array, BoolArray, IntArray
from ..emissions._base import ColumnSummary, Distribution, Family
from ..emissions._custom import Custom
from ..emissions._scale import Scale
from .survey import ColumnRole, attach_regressors

CONTINUOUS_COLUMN_HINT = "For continuous values, use the Gaussian family or KBinsDiscretizer."


class ColumnGroup(NamedTuple):
    """A family, the columns that it models, and any regressors."""

    key: Hashable  # the key in `emissions`; None for all columns
    family: Family
    columns: list[int]
    inputs: Sequence[int] = ()  # a factor is repeated, once for each indicator
    lags: int = 0

    @property
    def has_regressors(self) -> bool:
        """Whether the group has inputs or lags."""
        return bool(self.inputs or self.lags)

    @property
    def source_columns(self) -> list[int]:
        """The source column of each of its frame columns: outputs, inputs, lags."""
        return [*self.columns, *self.inputs, *self.columns * self.lags]


class ColumnGroups(tuple[ColumnGroup, ...]):
    """The column groups in kernel order, with the categorical ones last.

    Any transition `covariates` follow them in a frame.
    """

    covariates: Sequence[int] = ()  # a factor is repeated, once for each indicator
    levels: Levels = frozendict()

    @classmethod
    def parse(cls, emissions: Any, layout: Layout, covariates: Any = None) -> ColumnGroups:
        """Parse one family for all columns, or a dict from columns to families."""
        covariate_columns = resolve_columns("transition_covariates", covariates, layout, True)
        pairs = emissions.items() if isinstance(emissions, dict) else [(None, emissions)]
        groups = [
            _parse_column_group(key, family, layout, covariate_columns) for key, family in pairs
        ]
        if not (groups and all(group.columns for group in groups)):
            raise ValueError(
                "emissions must have some columns to model, other than inputs and "
                f"covariates, but is {emissions!r}."
            )
        column_groups = cls(
            sorted(groups, key=lambda group: (group.family._is_categorical, group.columns))
        )
        if len(set(columns := column_groups.outputs)) < len(columns):
            duplicate_label = layout.get_label(max(columns, key=columns.count))
            raise ValueError(
                f"emissions gives the column {duplicate_label!r} more than one family."
            )
        if shared_labels := [
            layout.get_label(column) for column in covariate_columns if column in columns
        ]:
            raise ValueError(
                f"The column {shared_labels[0]!r} is both a transition covariate "
                "and an emission, so it would predict itself. In "
                "transition_covariates, use a copy that is lagged by one frame."
            )
        if len(column_groups) > 1 or column_groups[0].inputs:
            column_groups.sampling_order  # noqa: B018 (raises on a cycle)
        column_groups.covariates = covariate_columns
        return column_groups

    @classmethod
    def parse_fitted(
        cls,
        emissions: Any,
        layout: Layout,
        covariates: Any = None,
        covariate_levels: Iterable[Array | None] = (),
    ) -> ColumnGroups:
        """Parse fitted families, and expand factors by their fitted levels."""
        column_groups = cls.parse(emissions, layout, covariates)
        pairs = list(zip(column_groups.covariates, covariate_levels, strict=False))
        for group in column_groups:
            pairs += zip(group.inputs, group.family._get_input_levels(), strict=False)
        levels = {column: each for column, each in pairs if each is not None}
        return column_groups.expand_factors(levels) if levels else column_groups

    def expand_factors(
        self, levels: Levels, covariates: Sequence[int] | None = None
    ) -> ColumnGroups:
        """Return the groups with indicators for factors, and any new `covariates`."""
        column_groups = ColumnGroups(
            group._replace(inputs=expand_columns(group.inputs, levels)) for group in self
        )
        covariates = self.covariates if covariates is None else covariates
        column_groups.covariates = expand_columns(covariates, levels)
        column_groups.levels = levels
        return column_groups

    @property
    def has_regressors(self) -> bool:
        """Whether there are any inputs, lags or covariates."""
        return bool(self.covariates) or any(group.has_regressors for group in self)

    @property
    def has_bounded_support(self) -> bool:
        """Whether some family may reject a finite number."""
        return not all(group.family._is_real or group.family._is_categorical for group in self)

    @property
    def regressors(self) -> list[int]:
        """The distinct columns that are inputs or covariates."""
        return sorted({*self.covariates, *(c for group in self for c in group.inputs)})

    @property
    def indicators(self) -> list[Indicator | None]:
        """The factor level that each of `columns` indicates, if any."""
        indicators: list[Indicator | None] = []
        for group in self:
            indicators += [None] * len(group.columns)
            indicators += list_indicators(group.inputs, self.levels)
            indicators += [None] * (group.lags * len(group.columns))
        return indicators + list_indicators(self.covariates, self.levels)

    def get_labels(self, layout: Layout) -> list[Hashable]:
        """Return the label of each of `columns`."""
        labels = list(map(layout.get_label, self.columns))
        if not self.levels:
            return labels
        return [
            indicator.format_label(label) if indicator else label
            for label, indicator in zip(labels, self.indicators, strict=True)
        ]

    def get_levels(self, columns: Iterable[int]) -> list[Array | None]:
        """Return the levels of each distinct column; None for a numeric one."""
        return [self.levels.get(column) for column in dict.fromkeys(columns)]

    def count_observed_frames(self, sequences: Sequences) -> IntArray:
        """Count each sequence's frames that have a value and all its regressors."""
        is_observed = self.mark_observed(np.concatenate(sequences.arrays)).any(axis=0)
        first_frames = sequences.lengths.cumsum() - sequences.lengths
        return np.add.reduceat(is_observed, first_frames, dtype=np.intp)

    def mark_observed(self, frames: Array) -> BoolArray:
        """Return an (n_groups, n_frames) mask of the frames that each group scores."""
        is_present, first, masks = ~np.isnan(frames), 0, []
        for group in self:
            middle = first + len(group.columns)
            stop = first + len(group.source_columns)
            has_output = is_present[:, first:middle].any(axis=1)
            masks.append(has_output & is_present[:, middle:stop].all(axis=1))
            first = stop
        return np.array(masks)

    @property
    def outputs(self) -> list[int]:
        """The columns that are modelled."""
        return [column for group in self for column in group.columns]

    @property
    def is_output(self) -> BoolArray:
        """The mask of output columns among a frame's non-covariate columns."""
        return np.array(
            [i < len(group.columns) for group in self for i in range(len(group.source_columns))],
            bool,
        )

    @property
    def exogenous_columns(self) -> list[int]:
        """The exogenous columns: those that are inputs or covariates, not outputs."""
        return sorted(set(self.columns) - set(self.outputs))

    @property
    def columns(self) -> list[int]:
        """The source column of each column of an encoded frame."""
        return [*(column for group in self for column in group.source_columns), *self.covariates]

    @property
    def lags(self) -> list[int]:
        """The lag of each of `columns`, in frames."""
        column_lags = []
        for _, _, outputs, inputs, lags in self:
            column_lags += [0] * (len(outputs) + len(inputs))
            column_lags += [lag + 1 for lag in range(lags) for _ in outputs]
        return column_lags + [0] * len(self.covariates)

    @property
    def sampling_order(self) -> list[int]:
        """The group indices in topological order, with inputs before their users."""
        group_of_column = {column: k for k, group in enumerate(self) for column in group.columns}
        dependencies = {
            k: [group_of_column[c] for c in group.inputs if c in group_of_column]
            for k, group in enumerate(self)
        }
        try:
            return list(TopologicalSorter(dependencies).static_order())
        except CycleError as error:
            raise ValueError(
                f"The inputs of emissions[{self[error.args[1][0]].key!r}] lead back "
                "to its outputs in the same frame, which is a cycle. Use lags instead."
            ) from None

    @property
    def has_additive_statistics(self) -> bool:
        """Whether all families have sufficient statistics of a fixed size."""
        return not any(isinstance(group.family, Custom) for group in self)

    @property
    def family_signatures(self) -> list[tuple[type, list[int]]]:
        """The type of each family, and its source columns."""
        return [(type(group.family), group.source_columns) for group in self.expand_factors({})]

    def mark_columns(self, trait: str) -> BoolArray:
        """Mark the numeric columns whose family has a true attribute `trait`."""
        numeric = [group for group in self if not group.family._is_categorical]
        return np.array(
            [getattr(group.family, trait) for group in numeric for _ in group.source_columns], bool
        )

    def get_column_roles(self) -> list[ColumnRole]:
        """Describe the numeric columns, which come first in a frame."""
        roles = [
            ColumnRole(
                source,
                is_output,
                is_output and group.family._is_continuous,
                group.family._built_in_point_masses if group.family._is_continuous else (0.0,),
            )
            for group in self
            if not group.family._is_categorical
            for index, source in enumerate(group.source_columns)
            for is_output in [index < len(group.columns)]
        ]
        return attach_regressors(roles) if self.has_regressors else roles

    def get_categories(self) -> list[Array | None]:
        """Return the fitted categories of each column, or None for a numeric one."""
        column_categories: list[Array | None] = []
        for group in self:
            column_categories += getattr(group.family, "categories_", None) or [None] * len(
                group.source_columns
            )
        return column_categories + [None] * len(self.covariates)

    def find_categories(
        self, items: RawSequences, layout: Layout, is_used: BoolArray
    ) -> list[Array | None]:
        """Return each column's categories in the `is_used` sequences, or None."""
        categorical_columns = [
            c for group in self if group.family._is_categorical for c in group.columns
        ]
        first = len(self.columns) - len(categorical_columns) - len(self.covariates)
        column_categories: list[Array | None] = [None] * first
        if categorical_columns:
            table, lengths = join_tables(items, layout, self.columns)
            rows = slice(None) if is_used.all() else is_used.repeat(lengths)
            declared = list_categorical_columns(items, layout)
            for column, values in zip(categorical_columns, table[rows, first:].T, strict=False):
                hint = None if column in declared else CONTINUOUS_COLUMN_HINT
                column_categories.append(find_categories(values, layout.describe(column), hint))
        return column_categories + [None] * len(self.covariates)

    def initialize_distributions(
        self,
        scale: Scale,
        categories: list[Any],
        n_frames: float,
        init: Sequence[Distribution] = (),
    ) -> tuple[tuple[Distribution, ...], tuple[object, ...]]:
        """Return each family's initial distribution, or its `init`, and the priors."""
        pairs, first = [], 0
        for k, group in enumerate(self):
            span = slice(first, first + len(group.source_columns))
            summary = ColumnSummary(
                scale if len(self) == 1 else scale.take(span),
                categories[span],
                n_frames,
                self.get_levels(group.inputs),
            )
            pairs.append(group.family._initialize(summary, init[k] if init else None))
            first = span.stop
        distributions, priors = zip(*pairs, strict=True)
        return distributions, priors

    def iter_fitted_families(
        self, distributions: Sequence[Distribution]
    ) -> Iterator[tuple[Hashable, Family]]:
        """Yield each key, with a copy of its family fitted to the distribution."""
        for (key, family, *_), distribution in zip(self, distributions, strict=True):
            fitted_family = object.__new__(type(family))
            fitted_family.__dict__ = drop_fitted_attributes(family.__dict__)
            fitted_family._set_fitted_attributes(distribution)
            yield key, fitted_family


def find_factor_levels(
    items: RawSequences, layout: Layout, columns: list[int], is_used: BoolArray
) -> dict[int, list[object]]:
    """Return the levels of those `columns` that are factors in `is_used` sequences."""
    if not columns:
        return {}
    table, lengths = join_tables(items, layout, columns)
    table = table if is_used.all() else table[is_used.repeat(lengths)]
    levels = {
        column: find_levels(values, get_declared_levels(items, layout, column))
        for column, values in zip(columns, table.T, strict=True)
    }
    return {column: each for column, each in levels.items() if each is not None}


def _parse_column_group(
    key: Hashable, family: Any, layout: Layout, covariates: list[int]
) -> ColumnGroup:
    family = to_family(family)
    names, lags = family._get_regressors()
    inputs = resolve_columns("inputs", names, layout, by_label=True)
    if key is None:
        regressor_columns = {*inputs, *covariates}
        columns = [c for c in range(layout.n_features) if c not in regressor_columns]
    else:
        keys = [key]
        if isinstance(key, tuple) and key not in (layout.names or ()):
            keys = list(key)
        columns = resolve_columns("emissions", keys, layout, True)
    return ColumnGroup(key, family, columns, inputs, lags)


def to_family(family: Any) -> Family:
    """Return `family` if it is a `Family`, or else wrap the estimator in `Custom`."""
    if isinstance(family, Family):
        return family
    if isinstance(family, type) or not hasattr(family, "score_samples"):
        raise ValueError(
            "emissions must be a family, as in sklearn_seqhmm.emissions.Gaussian(); "
            "an estimator with fit and score_samples; or a dict from columns to those. "
            f"Got {family!r}."
        )
    return Custom(family)
