"""Constrain a stream's labels to a syntax, which a decision at a timeout could violate."""

cimport cython

from ..core.memory cimport Arena
from .streaming cimport DecisionRule

import numpy as np


cdef enum:  # indices in `history`
    LAST_LABEL  # the last emitted label plus 1, or 0 for none
    N_VIOLATIONS  # consecutive frames whose best label the syntax forbade


@cython.final
cdef class SyntaxRule(DecisionRule):
    """A decision rule from the `labels` of the states and the `distances` between labels.

    `distances[a, b]` is the minimum number of label changes from a to b under the syntax,
    or the number of labels if b is unreachable.
    """

    cdef const int* labels
    cdef const int* distances
    cdef Py_ssize_t n_labels
    cdef Arena arena

    def __cinit__(self, labels, distances):
        self.n_states, self.n_labels, self.arena = len(labels), len(distances), Arena()
        if not 0 <= np.min(labels) <= np.max(labels) < self.n_labels:
            raise ValueError(f"labels must be in the range 0:{self.n_labels}, got {labels}.")
        self.labels = self.arena.as_ints(labels, self.n_states)
        self.distances = self.arena.as_ints(distances, self.n_labels * self.n_labels)

    cdef Py_ssize_t choose(self, Py_ssize_t state, const double* scores) noexcept nogil:
        if self.history[<int>LAST_LABEL]:
            state = self.enforce_syntax(state, scores)
        self.history[<int>LAST_LABEL] = self.labels[state] + 1
        return state

    cdef inline int get_distance(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        return self.distances[a * self.n_labels + b]

    cdef Py_ssize_t enforce_syntax(self, Py_ssize_t state, const double* scores) noexcept nogil:
        """Return `state` if its label may follow the last one, or else the best allowed state.

        If the target label is ahead of the last one, take the first step of a shortest path
        to it. If it is behind, the last label was probably emitted early, so repeat it
        until the violations have lasted as many frames as that shortest path has steps.
        """
        cdef Py_ssize_t last = self.history[<int>LAST_LABEL] - 1, target = self.labels[state], j
        cdef Py_ssize_t label
        cdef int distance = self.get_distance(last, target)
        self.history[<int>N_VIOLATIONS] = self.history[<int>N_VIOLATIONS] + 1 if distance > 1 else 0
        if distance <= 1:
            return state
        cdef bint advances = distance < self.n_labels and (
            distance <= self.get_distance(target, last)
            or self.history[<int>N_VIOLATIONS] >= distance
        )
        cdef Py_ssize_t best = -1
        for j in range(self.n_states):
            label = self.labels[j]
            if advances:
                if (
                    self.get_distance(last, label) != 1
                    or self.get_distance(label, target) >= distance
                ):
                    continue
            elif label != last:
                continue
            if best < 0 or scores[j] > scores[best]:
                best = j
        return state if best < 0 else best
