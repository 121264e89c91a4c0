"""Sufficient statistics. They can be added, scaled and pickled."""

from operator import add
from typing import Any, NamedTuple

from .._typing import FloatArray, IntArray


class EmissionStatistics(tuple[Any, ...]):
    """One family's sufficient statistics: arrays with the emission axis first."""

    def add(self, other: Any) -> EmissionStatistics:
        """Return the sum of these statistics and `other`."""
        return type(self)(map(add, self, other, strict=True))

    def scale_by(self, factor: float) -> EmissionStatistics:
        """Return the statistics with every frame weighted by `factor`."""
        return type(self)([factor * values for values in self])

    def take(self, emissions: IntArray) -> EmissionStatistics:
        """Return the statistics of the emissions at the indices `emissions`."""
        return type(self)([values[emissions] for values in self])


class Statistics(NamedTuple):
    """The sufficient statistics of a model, summed over weighted sequences."""

    log_likelihood: float
    starts: FloatArray  # (S,)
    transitions: FloatArray  # by arc: (S, S) for a matrix, and (n_arcs,) for `Arcs`
    emissions: tuple[Any, ...]  # each distribution's subclass of `EmissionStatistics`
    covariate_statistics: Any = None  # the statistics of a transition model with covariates

    @property
    def state_occupancy(self) -> FloatArray:
        """The expected number of frames in each state; requires dense `transitions`."""
        return self.starts + self.transitions.sum(axis=0)

    def take(self, states: IntArray) -> Statistics:
        """Return the statistics with ``states[i]`` as state i; dense matrices only."""
        return Statistics(
            self.log_likelihood,
            self.starts[states],
            self.transitions[states][:, states],
            tuple([sums.take(states) for sums in self.emissions]),
            self.covariate_statistics and self.covariate_statistics.take(states),
        )

    def scale_by(self, factor: float) -> Statistics:
        """Return the statistics with every sequence weighted by a factor."""
        total, starts, transitions, emissions, covariate_statistics = self
        emissions = tuple([sums.scale_by(factor) for sums in emissions])
        covariate_statistics = covariate_statistics and covariate_statistics.scale_by(factor)
        return Statistics(
            factor * total, factor * starts, factor * transitions, emissions, covariate_statistics
        )

    def add(self, other: Statistics) -> Statistics:
        """Return the sum of these statistics and `other`."""
        pairs = zip(self.emissions, other.emissions, strict=True)
        return Statistics(
            self.log_likelihood + other.log_likelihood,
            self.starts + other.starts,
            self.transitions + other.transitions,
            tuple([a.add(b) for a, b in pairs]),
            self.covariate_statistics and self.covariate_statistics.add(other.covariate_statistics),
        )
