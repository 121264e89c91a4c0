"""Sparse transitions as a list of arcs, for graphs too large for a dense matrix."""

from typing import NamedTuple

import numpy as np

from .._typing import FloatArray, IntArray
from ._costs import MAX_DENSE_STATES


class Arcs(NamedTuple):
    """The arcs of a transition graph, sorted by target.

    Nodes from `n_states` on are non-emitting states: a path passes through one within a
    single step, so that m exits reach n entries by m + n arcs.
    """

    sources: IntArray
    targets: IntArray
    probabilities: FloatArray
    n_states: int

    @classmethod
    def sort(cls, sources: IntArray, targets: IntArray, probabilities: FloatArray, n: int) -> Arcs:
        """Build the arcs of `n` states from unsorted entries, dropping zeros."""
        order = np.argsort(targets, kind="stable")
        order = order[probabilities[order] > 0]
        return cls(sources[order], targets[order], probabilities[order], n)

    @classmethod
    def from_matrix(cls, matrix: FloatArray) -> Arcs:
        """Build the arcs from the non-zero entries of `matrix`."""
        targets, sources = np.nonzero(matrix.T)
        return cls(sources, targets, matrix[sources, targets], len(matrix))

    @property
    def n_nodes(self) -> int:
        """The number of states, emitting or not."""
        return max(self.n_states, self.sources.max() + 1, self.targets[-1] + 1)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix."""
        return self.n_states, self.n_states

    @property
    def T(self) -> Arcs:
        """The arcs of the transposed matrix."""
        return self.sort(self.targets, self.sources, self.probabilities, self.n_states)

    def toarray(self) -> FloatArray:
        """Return the matrix."""
        n = self.n_states
        matrix = np.zeros((self.n_nodes,) * 2)
        matrix[self.sources, self.targets] = self.probabilities
        return matrix[:n, :n] + matrix[:n, n:] @ matrix[n:, :n]

    def to_fastest_format(self) -> Arcs | np.ndarray:
        """Return a dense matrix for a small graph, and otherwise these arcs."""
        return self.toarray() if self.n_states <= MAX_DENSE_STATES else self
