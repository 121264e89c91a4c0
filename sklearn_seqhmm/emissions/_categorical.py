"""Categorical emissions: a table of probabilities for each column."""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from .._kernels.core.probabilities import sum_weighted_logs, update_probabilities
from .._kernels.emissions import categorical as kernels
from .._model.statistics import EmissionStatistics
from .._serialization import set_module
from .._typing import Array, BoolArray, FloatArray, IntArray
from .._validation import (
    check_distribution,
    check_number,
    is_auto,
    to_native_dtype,
    validate_probabilities,
)
from ..inference._sampling import draw_columns
from ._base import ColumnLabels, ColumnSummary, Distribution, Family, ParameterBlock

DEFAULT_ALPHA = 0.1  # frames; keeps every probability positive, with little bias
MIN_LOOKUP_CATEGORIES = 512  # a smaller table is faster to pack than to index
MAX_VALIDATED_SIZE = 2**16  # probabilities per table; bounds the cost of each call

type PseudoCounts = tuple[FloatArray, ...]  # the prior: one row per column


@set_module("sklearn_seqhmm.emissions")
class Categorical(Family["CategoricalDistribution"]):
    """Columns of categories, independent given the state.

    Categories may be integers, strings or booleans. A category that is not in the
    training data has the same probability in every state, and causes a warning.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The pseudo-count, in frames, added to each state in each column, and divided
        evenly among its categories. "auto" is 0.1, or 0 after a fitted `init`.

    Attributes
    ----------
    categories_ : list of ndarray
        The categories of each column.
    probabilities_ : list of ndarray of shape (n_states, n_categories)
        The probabilities of each column's categories.
    unseen_probability_ : float
        The probability of an unseen category in every state: 1 / (N + 1) after training
        on N frames, and 1 in a family made from parameters.

    Examples
    --------
    >>> from sklearn_seqhmm import HMM
    >>> from sklearn_seqhmm.emissions import Categorical
    >>> model = HMM(2, emissions=Categorical()).fit(["AAAAAAAACGCGGCCG" * 5])
    >>> model.emissions_.categories_[0].tolist()
    ['A', 'C', 'G']
    """

    _is_categorical = True

    def __init__(self, alpha: float | str = "auto") -> None:
        self.alpha = alpha

    @classmethod
    def from_parameters(cls, probabilities: Any, categories: Any = None) -> Categorical:
        """Make a fitted family from known parameters.

        Parameters
        ----------
        probabilities : array-like of shape (n_states, n_categories), or a list of them
            The probabilities of the categories: one table, or one for each column.
        categories : list of array-like, default=None
            The categories of each column. None makes them 0, 1, 2 and so on.

        Returns
        -------
        Categorical
            The family, for :meth:`~sklearn_seqhmm.HMM.from_parameters`.
        """
        family = cls()
        family._set_fitted_attributes(validate_tables(probabilities, categories, "probabilities"))
        return family

    def _initialize(
        self, columns: ColumnSummary, init: CategoricalDistribution | None
    ) -> tuple[CategoricalDistribution, PseudoCounts]:
        if is_auto(self.alpha):
            alpha = 0.0 if init else DEFAULT_ALPHA
        else:
            alpha = check_number("alpha, unless it is 'auto',", self.alpha, 0)
        uniform_tables = [np.ones((1, len(c))) / max(len(c), 1) for c in columns.categories]
        unseen_probability = 1 / (columns.n_frames + 1)
        tables = CategoricalDistribution(uniform_tables, unseen_probability, columns.categories)
        if init:
            tables = tables.replace_arrays(
                *tables.expand_tables(init.arrays, init, unseen_probability)
            )
        return tables, tuple(alpha * table[0] for table in uniform_tables)

    def _build_distribution(self) -> CategoricalDistribution:
        return check_tables(self, "probabilities_")

    def _set_fitted_attributes(self, distribution: CategoricalDistribution) -> None:
        self.probabilities_ = [table.copy() for table in distribution.arrays]
        self.categories_ = [levels.copy() for levels in distribution.categories]
        self.unseen_probability_ = float(distribution.unseen_probability)


class CategoricalDistribution(Distribution[PseudoCounts, EmissionStatistics]):
    """An (n_states, n_categories) table for each column of category codes."""

    names = ("probabilities",)

    def __init__(
        self,
        tables: Iterable[FloatArray],
        unseen_probability: float = 1.0,
        categories: Sequence[Array] = (),
    ) -> None:
        self.arrays, self.unseen_probability, self.categories = (
            tuple(tables),
            unseen_probability,
            categories,
        )

    def replace_arrays(self, *arrays: FloatArray) -> CategoricalDistribution:
        return CategoricalDistribution(arrays, self.unseen_probability, self.categories)

    @property
    def n_features(self) -> int:
        return len(self.arrays)

    @property
    def n_categories(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple([table.shape[1] for table in self.arrays])

    def marginalize(self, column_mask: BoolArray) -> CategoricalDistribution:
        categories = list(compress(self.categories, column_mask))
        return CategoricalDistribution(
            compress(self.arrays, column_mask), self.unseen_probability, categories
        )

    def pack_parameters(self, n_frames: int) -> kernels.Categorical | None:
        # For few frames and many categories, indexing is faster than packing the table.
        for table in self.arrays:
            if MIN_LOOKUP_CATEGORIES <= table.shape[1] >= 4 * n_frames:
                return None
        return kernels.Categorical(self.arrays, self.unseen_probability)

    def compute_log_likelihoods(self, values: FloatArray) -> tuple[FloatArray, bool]:
        return kernels.look_up_log_likelihoods(self.arrays, self.unseen_probability, values)

    def count_parameters(self) -> dict[str, int]:
        free_counts = [np.count_nonzero(table) - len(table) for table in self.arrays if table.size]
        return {"probabilities": int(sum(free_counts))}

    def estimate_operations(self) -> tuple[float, float]:
        return self.n_features, sum(self.n_categories)

    @property
    def n_sums(self) -> int:
        return sum(self.n_categories)

    def sample(self, states: IntArray, rng: np.random.Generator) -> Array:
        return np.column_stack([draw_columns(table, states, rng) for table in self.arrays])

    def describe_parameters(
        self, prior: PseudoCounts, labels: ColumnLabels
    ) -> list[ParameterBlock]:
        return [
            ParameterBlock(
                "probabilities",
                (None, [f"{label}={c}" for c in levels.tolist()]),
                0,
                1,
                sums_to_one=True,
            )
            for label, levels in zip(labels, self.categories, strict=True)
        ]

    def compute_gradient(self, statistics: EmissionStatistics) -> list[FloatArray]:
        return [n / np.maximum(p, 1e-300) for n, p in zip(statistics, self.arrays, strict=True)]

    def update(
        self, statistics: EmissionStatistics, prior: PseudoCounts, fixed: Collection[str]
    ) -> CategoricalDistribution:
        """Set P[j, k] in proportion to prior[k] + sum of gamma[t, j] where x[t] = k.

        See Rabiner 1989, eq. 40c.
        """
        counts = [
            observed + pseudo_counts
            for observed, pseudo_counts in zip(statistics, prior, strict=True)
        ]
        return self.project_arrays(counts, prior, fixed)

    def project_arrays(
        self, arrays: list[FloatArray], prior: PseudoCounts, fixed: Collection[str]
    ) -> CategoricalDistribution:
        if "probabilities" in fixed:
            return self
        return self.replace_arrays(*map(update_probabilities, self.arrays, arrays, strict=True))

    def expand_tables(
        self, tables: Sequence[FloatArray], previous: CategoricalDistribution, fill_value: float
    ) -> list[FloatArray]:
        """Expand `tables` from `previous`'s categories; new ones get `fill_value`."""
        expanded_tables = []
        for table, old_categories, categories in zip(
            tables, previous.categories, self.categories, strict=True
        ):
            if len(categories) > len(old_categories):
                expanded = np.full((len(table), len(categories)), fill_value)
                expanded[:, categories.searchsorted(old_categories)] = table
                table = expanded / (1 + fill_value * (len(categories) - len(old_categories)))
            expanded_tables.append(table)
        return expanded_tables

    def recenter_statistics(
        self, statistics: EmissionStatistics, previous: CategoricalDistribution
    ) -> EmissionStatistics:
        return type(statistics)(self.expand_tables(statistics, previous, 0.0))

    def compute_log_prior(self, prior: PseudoCounts) -> float:
        return sum(map(sum_weighted_logs, prior, self.arrays, strict=True))

    def build_shrinkage_prior(self, prior: PseudoCounts, strength: float) -> PseudoCounts:
        pairs = zip(prior, self.arrays, strict=True)
        return tuple(strength * counts.sum() * table[0] for counts, table in pairs)

    def compute_sort_keys(
        self, statistics: EmissionStatistics, prior: PseudoCounts
    ) -> tuple[FloatArray, FloatArray]:
        """Return 2 arcsin sqrt(p) for each category, from the last to the first."""
        reversed_tables = np.hstack([table[:, ::-1] for table in self.arrays])
        return 2 * np.arcsin(np.sqrt(reversed_tables.clip(max=1))), np.ones_like(reversed_tables)


def check_tables(fitted: Any, name: str) -> CategoricalDistribution:
    """Return the tables in the fitted attribute `name`; raise if they are invalid."""
    tables = tuple(map(np.asarray, getattr(fitted, name)))
    for table in tables:
        # A short call reads little of a large table; the kernel checks what it reads.
        rows = table[:1] if table.size > MAX_VALIDATED_SIZE else table
        check_distribution(name, rows, table.ndim == 2 and len(table) == len(tables[0]))
    return CategoricalDistribution(tables, fitted.unseen_probability_, fitted.categories_)


def validate_tables(probabilities: Any, categories: Any, name: str) -> CategoricalDistribution:
    """Validate a table of probabilities, and the categories, for each column."""
    if not len(probabilities) or np.ndim(probabilities[0]) < 2:
        probabilities = [probabilities]
    tables = [
        validate_probabilities(name, table, (len(probabilities[0]), np.shape(table)[-1]))
        for table in probabilities
    ]
    sizes = [table.shape[1] for table in tables]
    if categories is None:
        return CategoricalDistribution(tables, 1.0, [np.arange(size) for size in sizes])
    if np.ndim(categories[0]) == 0:
        categories = [categories]
    if any([len(container(c)) for c in categories] != sizes for container in (list, set)):
        raise ValueError(
            f"categories must list {sizes} different values, by column, got "
            f"{[len(set(c)) for c in categories]} among {[len(c) for c in categories]}."
        )
    levels = [to_native_dtype(np.array(c, dtype=object), "categories") for c in categories]
    return CategoricalDistribution(tables, 1.0, levels)
