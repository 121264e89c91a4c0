"""Point masses: recurring values with a probability in each state, beside a density."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
lazy from scipy.special import entr

from .._kernels.core.probabilities import sum_weighted_logs, update_probabilities
from .._kernels.core.sequences import Sequences
from .._kernels.emissions import point_masses as kernels
from .._model.model import Model
from .._model.statistics import EmissionStatistics
from .._parallel import Threads
from .._typing import BoolArray, FloatArray, IntArray
from ..inference import _passes as passes
from ._base import ColumnLabels, Distribution, ParameterBlock
from ._marginals import Marginal

PSEUDO_COUNT = 0.5  # frames added to each outcome in each state (Jeffreys' prior)
MIN_REGIME_PROBABILITY = 0.95  # a sentinel this probable in some state is a regime

# A sentinel lies as far from the other values as an outlier. A limit is a censored end
# of the range, whose probability is that of the family's tail.
type PointMassType = Literal["value", "sentinel", "lower_limit", "upper_limit"]


class PointMass(NamedTuple):
    """One value in one column of the frames."""

    column: int
    value: float
    type: PointMassType = "value"
    # The other columns that copy this one, as lags or inputs. A sentinel is missing
    # there.
    regressor_columns: tuple[int, ...] = ()

    @property
    def is_censored(self) -> bool:
        """Whether it is a lower or an upper limit."""
        return self.type in ("lower_limit", "upper_limit")

    @property
    def masked_columns(self) -> tuple[int, ...]:
        """The columns in which it is masked as missing for the families."""
        return self.column, *self.regressor_columns * (self.type == "sentinel")


def mask_point_masses(frames: FloatArray, masses: Sequence[PointMass]) -> FloatArray:
    """Return the frames that the families receive, with NaN for the `masses`."""
    masked = frames.astype(float) if masses else frames
    for mass in masses:
        for column in mass.masked_columns:
            masked[masked[:, column] == mass.value, column] = np.nan
    return masked


class PointMasses(Distribution[None, EmissionStatistics]):
    """An (n_states, 1 + n_masses) table for each column that has point masses.

    A table's first entry is for all other values. A censored mass is one of those, so
    its entry is 0: its probability is that entry times the family's tail. The
    distribution has no columns, and no prior except `PSEUDO_COUNT`.
    """

    names = ("point_masses",)
    is_point_masses, n_features = True, 0

    def __init__(self, tables: Sequence[FloatArray], groups: Sequence[Sequence[PointMass]]) -> None:
        self.arrays, self.groups = tuple(tables), groups  # a group for each table

    @classmethod
    def from_masses(cls, masses: Sequence[PointMass], probabilities: Sequence[FloatArray]) -> Self:
        """Group `masses` by column, given the (n_states,) probabilities of each."""
        tables, groups = [], []
        for column in dict.fromkeys(mass.column for mass in masses):
            indices = [i for i, mass in enumerate(masses) if mass.column == column]
            table = np.column_stack(
                [probabilities[i] * (not masses[i].is_censored) for i in indices]
            )
            tables.append(np.column_stack([1 - table.sum(axis=1), table]))
            groups.append([masses[i] for i in indices])
        return cls(tables, groups)

    @classmethod
    def initialize(cls, masses: Sequence[PointMass]) -> Self:
        """Return the one-state distribution from which training starts."""
        return cls.from_masses(masses, [np.array([0.5 / len(masses)])] * len(masses))

    @cached_property
    def masses(self) -> list[PointMass]:
        """All the masses, in the order of the tables."""
        return [mass for group in self.groups for mass in group]

    @cached_property
    def is_mass(self) -> BoolArray:
        """A mask of the concatenated table entries, False at each table's first."""
        return np.concatenate([np.arange(1 + len(group)) > 0 for group in self.groups])

    def replace_arrays(self, *arrays: FloatArray) -> Self:
        return type(self)(arrays, self.groups)

    def select_columns(self, mask: BoolArray) -> list[Self]:
        """Return the distribution of the masked columns, unless it is empty."""
        new_indices = (mask.cumsum() - 1).tolist()

        def reindex_mass(mass: PointMass) -> PointMass:
            regressors = [new_indices[c] for c in mass.regressor_columns if mask[c]]
            return mass._replace(
                column=new_indices[mass.column], regressor_columns=tuple(regressors)
            )

        selected = [k for k, group in enumerate(self.groups) if mask[group[0].column]]
        groups = [list(map(reindex_mass, self.groups[k])) for k in selected]
        return [type(self)([self.arrays[k] for k in selected], groups)] if groups else []

    def compute_probabilities(self, model: Model) -> FloatArray:
        """Return the joined tables, with the probabilities of the censored masses."""
        tables = [table.copy() for table in self.arrays]
        for table, group in zip(tables, self.groups, strict=True):
            for index, mass in enumerate(group, 1):
                if mass.is_censored:
                    marginal = _get_family_marginal(model, mass.column)
                    tail = marginal.compute_tail(mass.value, mass.type == "upper_limit")
                    table[:, index] = table[:, 0] * tail.clip(1e-250)
        return np.hstack(tables)

    def build_kernel(self, model: Model) -> kernels.PointMasses:
        """Pack the probabilities, some of which depend on the `model`'s families."""
        with np.errstate(divide="ignore"):
            log_probabilities = np.log(self.compute_probabilities(model))
        columns = [group[0].column for group in self.groups for _ in range(1 + len(group))]
        values = np.full(len(columns), np.nan)
        values[self.is_mass] = [mass.value for mass in self.masses]
        masks = [(c, mass.value) for mass in self.masses for c in mass.masked_columns]
        mask_columns, mask_values = map(np.array, zip(*masks, strict=True))
        return kernels.PointMasses(
            log_probabilities[..., None], np.array(columns), values, mask_columns, mask_values
        )

    def split_counts(self, statistics: EmissionStatistics) -> list[FloatArray]:
        """Return the counts for each table; censored values count as other values."""
        tables = np.hsplit(statistics[0][..., 0].copy(), np.flatnonzero(~self.is_mass)[1:])
        for counts, group in zip(tables, self.groups, strict=True):
            is_censored = np.array([False, *(mass.is_censored for mass in group)])
            counts[:, 0] += counts[:, is_censored].sum(axis=1)
            counts[:, is_censored] = 0
        return tables

    def compute_entropies(self, statistics: EmissionStatistics) -> FloatArray:
        """Return the total entropy of each mass's indicator, given the states."""
        entropies = []
        for counts in np.hsplit(statistics[0][..., 0], np.flatnonzero(~self.is_mass)[1:]):
            totals = counts.sum(axis=1, keepdims=True)
            fractions = (counts[:, 1:] / totals.clip(1e-300)).clip(0, 1)
            entropies.append(totals[:, 0] @ (entr(fractions) + entr(1 - fractions)))
        return np.concatenate(entropies)

    def impute_censored_values(
        self, model: Model, statistics: tuple[EmissionStatistics, ...]
    ) -> tuple[EmissionStatistics, ...]:
        """Add the expected statistics of the censored values to the families' ones.

        sums[j] += count[j] E[T(x) | x beyond the limit, state j], by quadrature
        """
        completed = list(statistics)
        counts = statistics[model.emissions.index(self)][0][:, self.is_mass, 0]
        for mass, count in zip(self.masses, counts.T, strict=True):
            if not mass.is_censored:
                continue
            k, column = locate_column(model, mass.column)
            marginal = _get_family_marginal(model, mass.column)
            nodes, weights = marginal.integrate_tail(mass.value, mass.type == "upper_limit")
            weights *= (count / weights.sum(axis=(0, 2)))[:, None]
            frames = np.full((nodes.size, model.emissions[k].n_features), np.nan)
            frames[:, column] = nodes.ravel()
            n_states = len(count)
            posteriors = weights[..., None] * np.eye(n_states)[:, None]
            family_model = Model(np.ones(n_states), np.eye(n_states), (model.emissions[k],))
            (imputed,) = passes.accumulate_posteriors(
                family_model, Sequences([frames]), Threads(), posteriors.reshape(-1, n_states)
            )
            completed[k] = completed[k].add(imputed)
        return tuple(completed)

    def update(self, statistics: EmissionStatistics, prior: None, fixed: Collection[str]) -> Self:
        pairs = zip(self.split_counts(statistics), self.arrays, strict=True)
        return self.project_arrays([n + PSEUDO_COUNT * (p > 0) for n, p in pairs], prior, fixed)

    def project_arrays(self, arrays: list[FloatArray], prior: None, fixed: Collection[str]) -> Self:
        if "point_masses" in fixed:
            return self
        return self.replace_arrays(*map(update_probabilities, self.arrays, arrays, strict=True))

    def compute_log_prior(self, prior: None) -> float:
        return sum(sum_weighted_logs(PSEUDO_COUNT, table) for table in self.arrays)

    def count_parameters(self) -> dict[str, int]:
        n_free = sum(not mass.is_censored for mass in self.masses)
        return {"point_masses": self.n_emissions * n_free}

    def compute_sort_keys(
        self, statistics: EmissionStatistics, prior: None
    ) -> tuple[FloatArray, FloatArray]:
        others = np.column_stack([table[:, 0] for table in self.arrays])
        return 2 * np.arcsin(np.sqrt(others.clip(max=1))), np.ones_like(others)

    def describe_parameters(self, prior: None, labels: ColumnLabels) -> list[ParameterBlock]:
        """Describe the tables, given the `labels` of all of a frame's columns."""
        blocks = []
        for group in self.groups:
            label = labels[group[0].column]
            names = [f"{label}=other", *(f"{label}={mass.value:.10g}" for mass in group)]
            is_free = np.array([False, *(not mass.is_censored for mass in group)])
            is_free[0] = is_free.any()
            blocks.append(
                ParameterBlock(
                    "point_masses", (None, names), 0, 1, is_free=is_free, sums_to_one=True
                )
            )
        return blocks

    def compute_gradient(self, statistics: EmissionStatistics) -> list[FloatArray]:
        pairs = zip(self.split_counts(statistics), self.arrays, strict=True)
        return [counts / np.maximum(table, 1e-300) for counts, table in pairs]

    def find_sentinels(self) -> list[PointMass]:
        """List the sentinels that denote missing values, and not a state's regime."""
        max_probabilities = np.hstack(self.arrays)[:, self.is_mass].max(axis=0)
        pairs = zip(self.masses, max_probabilities.tolist(), strict=True)
        return [mass for mass, p in pairs if mass.type == "sentinel" and p < MIN_REGIME_PROBABILITY]

    def describe_column(
        self, column: int
    ) -> tuple[list[tuple[float, FloatArray]], tuple[float, float]]:
        """Return `column`'s atoms, given that it is not a sentinel, and its limits."""
        atoms, limits = [], {"lower_limit": -np.inf, "upper_limit": np.inf}
        for table, group in zip(self.arrays, self.groups, strict=True):
            if group[0].column != column:
                continue
            sentinels = self.find_sentinels()
            is_retained = np.array([True, *(mass not in sentinels for mass in group)])
            table = table / table[:, is_retained].sum(axis=1, keepdims=True)
            for mass, probabilities in zip(group, table.T[1:], strict=True):
                if mass.is_censored:
                    limits[mass.type] = mass.value
                elif mass not in sentinels:
                    atoms.append((mass.value, probabilities))
        return atoms, (limits["lower_limit"], limits["upper_limit"])


def locate_column(model: Model, column: int) -> tuple[int, int]:
    """Return the index of the emission that has `column`, and its index there."""
    k = next(k for k, columns in enumerate(model.columns) if column < columns.stop)
    return k, column - model.columns[k].start


def _get_family_marginal(model: Model, column: int) -> Marginal:
    """Return the family's marginal of a column without regressors or point masses."""
    k, index = locate_column(model, column)
    return model.emissions[k].get_marginal(index, np.empty((0, 0)))


def get_column_marginal(model: Model, k: int, index: int, values: FloatArray) -> Marginal | None:
    """Return the marginal of column `index` of emission k, with its point masses."""
    marginal = model.emissions[k].get_marginal(index, values)
    if marginal is None or not model.point_masses:
        return marginal
    column = model.columns[k].start + index
    return marginal.add_point_masses(*model.point_masses.describe_column(column))


def draw_values(
    model: Model, k: int, paths: IntArray, values: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Draw emission k's frames along `paths`, including its point masses."""
    distribution = model.emissions[k]
    if not model.point_masses:
        return distribution.sample_along(paths, values, rng)
    values = np.broadcast_to(values, (*paths.shape, values.shape[-1])).copy()
    limits = np.empty((2, distribution.n_outputs))
    for index in range(distribution.n_outputs):
        atoms, limits[:, index] = model.point_masses.describe_column(model.columns[k].start + index)
        uniforms = rng.random(paths.shape)
        for value, probabilities in atoms:
            values[(uniforms >= 0) & (uniforms < probabilities[paths]), index] = value
            uniforms -= probabilities[paths]
    draws = distribution.sample_along(paths, values, rng)
    return draws.clip(*limits) if np.isfinite(limits).any() else draws
