"""A canonical state order, independent of the initialization."""

import numpy as np

from ..._model.model import Model
from ..._model.statistics import Statistics
from ..._typing import IntArray

# The first sort key with this fraction of the best separation is used, so that noise
# does not decide between similar keys.
MIN_SEPARATION_FRACTION = 0.8
TIE_STANDARD_ERRORS = 4  # states that are closer than this in a key are tied in it


def compute_canonical_order(
    model: Model, statistics: Statistics, priors: tuple[object, ...]
) -> IntArray:
    """Order the states by the mean or variance that separates them most.

    States that are tied in that key are ordered recursively.
    """
    triples = zip(model.emissions, statistics.emissions, priors, strict=True)
    constant_key = (np.ones((model.n_states, 1)),) * 2  # if no distribution has keys
    sort_keys = [
        d.compute_sort_keys(emission_statistics, prior) for d, emission_statistics, prior in triples
    ]
    levels, variances = map(np.hstack, zip(*sort_keys, constant_key, strict=True))
    occupancy = statistics.state_occupancy + 1e-9

    def sort_states(states: IntArray) -> list[int]:
        if len(states) == 1:
            return [states[0]]
        fractions = (occupancy[states] / occupancy[states].sum())[:, None]
        keys = levels[states] / np.sqrt((fractions * variances[states]).sum(axis=0))
        separation = (fractions * (keys - (fractions * keys).sum(axis=0)) ** 2).sum(axis=0)
        key = keys[:, np.argmax(separation >= MIN_SEPARATION_FRACTION * separation.max())]
        states, key = states[key.argsort(kind="stable")], np.sort(key)
        errors = np.sqrt(1 / occupancy[states[1:]] + 1 / occupancy[states[:-1]])
        groups = np.split(states, 1 + np.flatnonzero(np.diff(key) > TIE_STANDARD_ERRORS * errors))
        if len(groups) == 1:
            return states.tolist()
        return [state for group in groups for state in sort_states(group)]

    return np.array(sort_states(np.arange(model.n_states)))
