# The accumulator of the sufficient statistics of an E-step.

cimport cython
from cpython.ref cimport PyObject

from .graph cimport Graph
from ..core.interrupts cimport InterruptCheck
from ..core.memory cimport Arena
from .model cimport Model
from .semirings cimport Semiring
from ..core.sequences cimport Sequence
from ..core.simd cimport vec
from ..core.tile cimport Tile


@cython.final
cdef class ModelAccumulator:
    cdef Model model
    cdef double log_likelihood
    cdef double* starts  # (row_stride,)
    cdef vec* counts  # (n_arc_blocks,) expected transition counts
    cdef PyObject** sums  # each family's `EmissionAccumulator`
    cdef double* alpha  # this and the next are rows with entries for the non-emitting states
    cdef double* weighted_beta
    # The remaining fields are for known state paths.
    cdef double* path_counts  # (n_states, n_states) their transition counts
    cdef double* gamma  # (TILE, row_stride)
    cdef Tile tile
    cdef InterruptCheck interrupts
    cdef Arena arena

    cdef check_model(self, Model model)
    cdef int add_frames(
        self, const Graph* graph, Tile tile, double* gamma, bint first
    ) except -1 nogil
    cdef void add_transitions(
        self, Semiring semiring, const Graph* graph, const double* alpha,
        const double* weighted_beta,
        Py_ssize_t count, vec weight,
    ) noexcept nogil
    cdef prepare_paths(self, Py_ssize_t n_features, poll)
    cdef int add_path(
        self, const Sequence* sequence, const Py_ssize_t* path, double weight, bint score
    ) except -1 nogil
