"""State merging and regrouping, to escape the local optima of splitting."""

from itertools import combinations
from typing import Protocol

import numpy as np
lazy from scipy.special import xlogy

from ..._kernels.core.probabilities import update_probabilities
from ..._model.model import Model
from ..._model.statistics import EmissionStatistics, Statistics
from ..._typing import FloatArray, IntArray
from ...emissions._base import Distribution

MAX_MERGE_LOSS_NATS = 0.05  # per frame; a cheaper merge is accepted


class Splitter(Protocol):
    """The merging methods of what `Distribution.make_splitter` returns."""

    def merge_states(
        self,
        states: Distribution,
        statistics: EmissionStatistics,
        first: IntArray,
        second: IntArray,
    ) -> tuple[Distribution, FloatArray]:
        """Return one state for each pair, and each merge's loss in log-likelihood."""

    def group_states(
        self, states: Distribution, statistics: EmissionStatistics, members: IntArray
    ) -> Distribution:
        """Return a mixture state for each row of `members`."""


def stack_transition_counts(statistics: Statistics) -> FloatArray:
    """Return the transition counts, with the start counts as an extra row."""
    return np.vstack([statistics.transitions, statistics.starts])


def merge_states(counts: FloatArray, groups: IntArray) -> FloatArray:
    """Sum the stacked transition `counts` over `groups` of states."""
    size = groups.max() + 1
    cells = np.append(groups, size)[:, None] * size + groups
    return np.bincount(cells.ravel(), counts.ravel()).reshape(size + 1, size)


def build_ergodic_model(
    counts: FloatArray, emissions: list[Distribution], template: Model
) -> Model:
    """Build an ergodic model from stacked transition `counts`, with smoothing."""
    rows = update_probabilities(np.ones_like(counts), counts + 0.5)
    return Model(rows[-1], rows[:-1], tuple(emissions), None, template.labels)


def merge_redundant_states(
    model: Model, statistics: Statistics, splitter: Splitter
) -> Model | None:
    """Merge the two most similar states; return None if the loss is too large."""
    emissions, *others = model.emissions
    emission_statistics, n_states = statistics.emissions[0], model.n_states
    counts = stack_transition_counts(statistics)
    first, second = np.triu_indices(n_states, 1)
    merged, losses = splitter.merge_states(emissions, emission_statistics, first, second)
    # Merging also loses the information that each state had about the next state.
    x, y = counts[first], counts[second]
    losses += (
        _compute_log_likelihoods(x) + _compute_log_likelihoods(y) - _compute_log_likelihoods(x + y)
    )
    # It saves the entropy of the choice between the two, given the previous state.
    x, y = counts.T[first], counts.T[second]
    losses += (xlogy(x, x) + xlogy(y, y) - xlogy(x + y, x + y)).sum(axis=1)
    best = losses.argmin()
    if losses[best] > MAX_MERGE_LOSS_NATS * counts.sum() / n_states:
        return None
    remaining = np.delete(np.arange(n_states), second[best])
    groups = np.insert(np.arange(n_states - 1), second[best], first[best])
    others = [d.take(remaining) for d in others]
    remaining[first[best]] = n_states + best
    return build_ergodic_model(
        merge_states(counts, groups), [emissions.join([merged]).take(remaining), *others], model
    )


def group_into_mixtures(
    model: Model, statistics: Statistics, n_mix: int, splitter: Splitter
) -> Model:
    """Group single-component states into mixtures, by their transitions."""
    counts = stack_transition_counts(statistics)

    def compute_mutual_information(groups: IntArray) -> float:
        merged = merge_states(counts, groups)
        joint = _compute_log_likelihoods(merged).sum()
        return float(joint - _compute_log_likelihoods(merged.sum(axis=0)))

    groups = np.arange(model.n_states) // n_mix
    best, has_improved = compute_mutual_information(groups), True
    while has_improved:
        has_improved = False
        for pair in map(list, combinations(range(model.n_states), 2)):
            candidate = groups.copy()
            candidate[pair] = groups[pair[::-1]]
            if (value := compute_mutual_information(candidate)) > best + 1e-9 * counts.sum():
                groups, best, has_improved = candidate, value, True
    members = np.argsort(groups, kind="stable").reshape(-1, n_mix)
    emissions = splitter.group_states(model.emissions[0], statistics.emissions[0], members)
    return build_ergodic_model(merge_states(counts, groups), [emissions], model)


def _compute_log_likelihoods(counts: FloatArray) -> FloatArray:
    """Return the log-likelihood of each row of `counts` under its frequencies."""
    totals = counts.sum(axis=-1)
    return xlogy(counts, counts).sum(axis=-1) - xlogy(totals, totals)
