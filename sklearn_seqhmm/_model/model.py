"""The parameters of a hidden Markov model."""

from collections.abc import Collection
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from .._typing import BoolArray, FloatArray, IntArray
from .outliers import OutlierDensity
from .statistics import Statistics


class Penalty(NamedTuple):
    """The extra cost, in nats, of a transition between two groups of states."""

    groups: IntArray  # of each state, then of each non-emitting state
    nats: float


class Model(NamedTuple):
    """A Markov chain of S states and their emissions (vehicle paper, equations 5-8).

    Each of `emissions` is a `Density` of consecutive columns of a frame. They are
    conditionally independent given the state. One of them may model the point masses of
    the others' columns.
    """

    startprob: FloatArray  # (S,)
    transmat: Any  # (S, S), an array or `Arcs`
    emissions: tuple[Any, ...]
    emission_of: IntArray | None = None  # (S,) if states share emissions
    labels: Any = None  # column names for error messages
    # Optional: ties `startprob` to `transmat`, or `transmat` to covariates. Covariates
    # are the last columns of a frame, and `transmat` is the matrix at their mean.
    transition_model: Any = None
    penalty: Penalty | None = None  # only for decoding
    outliers: OutlierDensity | None = None

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.startprob)

    @property
    def n_covariates(self) -> int:
        """The number of covariate columns of the transition model."""
        return self.transition_model.n_covariates if self.transition_model else 0

    @property
    def is_stationary(self) -> bool:
        """Whether `startprob` is the stationary distribution of `transmat`."""
        return bool(self.transition_model and self.transition_model.is_stationary)

    @property
    def columns(self) -> list[slice]:
        """The columns of each distribution."""
        ends = accumulate([d.n_features for d in self.emissions], initial=0)
        return [slice(*bounds) for bounds in pairwise(ends)]

    @property
    def point_masses(self) -> Any:
        """The distribution of the point masses, or None."""
        for distribution in self.emissions:
            if distribution.is_point_masses:
                return distribution
        return None

    @property
    def families(self) -> tuple[Any, ...]:
        """The emission distributions other than the point masses."""
        return tuple([d for d in self.emissions if not d.is_point_masses])

    @property
    def is_mixing(self) -> bool:
        """Whether `transmat` has forward and backward arcs, so that paths may merge."""
        if not isinstance(self.transmat, np.ndarray):
            return False
        states = np.arange(self.n_states)
        is_forward, allowed = states[:, None] < states, self.transmat > 0
        is_bidirectional = allowed[is_forward].any() and allowed[is_forward.T].any()
        return self.n_states == 1 or bool(is_bidirectional)

    def replace_transitions(self, startprob: FloatArray, transmat: Any) -> Model:
        """Return a copy with a new `startprob` and `transmat`."""
        return Model(startprob, transmat, *self[2:])

    def replace_transition_model(self, transition_model: Any) -> Model:
        """Return a copy with `transition_model` and the probabilities it implies."""
        startprob, transmat = transition_model.compute_probabilities(self.startprob, self.transmat)
        return Model(startprob, transmat, *self[2:5], transition_model, None, self.outliers)

    def compute_transmats(self, covariates: FloatArray) -> FloatArray:
        """Return the (n, S, S) transitions into frames with the given covariates."""
        if self.n_covariates:
            return self.transition_model.compute_transmats(covariates)
        return np.broadcast_to(self.transmat, (len(covariates), *self.transmat.shape))

    def compute_startprobs(self, covariates: FloatArray) -> FloatArray:
        """Return the (n, S) start probabilities, given first-frame `covariates`."""
        if self.n_covariates and self.is_stationary:
            return self.transition_model.compute_startprobs(covariates)
        return np.tile(self.startprob, (len(covariates), 1))

    def select_emissions(self, states: IntArray) -> Model:
        """Give state i the emissions of ``states[i]``."""
        return self._replace(emissions=tuple([d.take(states) for d in self.emissions]))

    def reorder(self, order: IntArray) -> Model:
        """Return the same model, with state ``order[i]`` as its state i."""
        probabilities = self.startprob[order], self.transmat[order][:, order]
        if transition_model := self.transition_model:
            transition_model = transition_model.reorder(order)
        return (
            self.select_emissions(order)
            .replace_transitions(*probabilities)
            ._replace(transition_model=transition_model)
        )

    def marginalize(self, mask: BoolArray) -> Model:
        """Return the marginal model of the columns that `mask` selects."""
        emissions = []
        for d, columns in zip(self.emissions, self.columns, strict=True):
            if d.is_point_masses:
                emissions += d.select_columns(mask)
            elif mask[columns].any():
                emissions.append(d if mask[columns].all() else d.marginalize(mask[columns]))
        labels = self.labels and [self.labels[i] for i in np.flatnonzero(mask)]
        return self._replace(emissions=tuple(emissions), labels=labels)

    def count_parameters(self) -> dict[str, int]:
        """Count the free parameters by name, excluding structural zeros."""
        counts = {
            "startprob": int(np.count_nonzero(self.startprob)) - 1,
            "transmat": int(np.count_nonzero(self.transmat)) - self.n_states,
        }
        if self.transition_model:
            counts["startprob"] *= not self.transition_model.is_stationary
            counts["transmat"] *= 1 + self.n_covariates
        for distribution in self.emissions:
            for name, count in distribution.count_parameters().items():
                counts[name] = counts.get(name, 0) + count
        return counts

    def count_aliased_parameters(self, statistics: Statistics, fixed: Collection[str]) -> int:
        """Count the free parameters that collinear regressors leave unidentified."""
        pairs = zip(self.emissions, statistics.emissions, strict=True)
        count = sum(d.count_aliased_parameters(sums, fixed) for d, sums in pairs)
        if self.n_covariates and "transmat" not in fixed:
            count += self.transition_model.count_aliased_parameters(statistics)
        return count

    def build_statistics(self, sums: tuple[Any, ...]) -> Statistics:
        """Convert the output of a kernel accumulator to `Statistics`."""
        total, starts, transitions, parts = sums
        for k, distribution in enumerate(self.emissions):
            parts[k] = distribution.build_statistics(parts[k])
        return Statistics(total, starts, transitions, tuple(parts))
