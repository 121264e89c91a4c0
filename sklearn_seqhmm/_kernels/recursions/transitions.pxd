# The source of the transition matrices of `varying`, and the sink of their expected counts.

from ..core.memory cimport Arena
from ..core.sequences cimport Sequence, Sequences


cdef class TransitionSource:
    cdef Py_ssize_t S, tile  # the number of states, and of frames per tile
    cdef Py_ssize_t step  # doubles from one frame's matrix to the next
    cdef Py_ssize_t workspace_size, n_sums  # doubles in the workspace, and in the statistics
    cdef bint is_user_input  # whether the matrices are user input: unvalidated, and not in cache
    cdef Sequences sequences
    cdef Arena arena

    cdef prepare(self, Sequences sequences)
    cdef const double* get_matrices(
        self, const Sequence* sequence, Py_ssize_t t, Py_ssize_t n, double* workspace
    ) noexcept nogil
    cdef double* get_xi_buffer(
        self, const Sequence* sequence, Py_ssize_t t, double* scratch, double* sums
    ) noexcept nogil
    cdef void accumulate(
        self, const Sequence* sequence, Py_ssize_t t, Py_ssize_t n, const double* xi,
        double* workspace, double* sums,
    ) noexcept nogil
