cimport cython

from .graph cimport Graph
from ..core.memory cimport Arena
from ..core.sequences cimport Sequence


@cython.final
cdef class Posteriors:
    cdef object array
    cdef double* data
    cdef Py_ssize_t n_columns, n_runs
    cdef const int* columns
    cdef int* runs  # (n_runs + 1,) the bounds of the runs of states that share a column
    cdef double* sums  # a tile's rows, with one entry per output column
    cdef Arena arena

    cdef void write(
        self, const Graph* graph, const Sequence* batch, Py_ssize_t begin, Py_ssize_t end,
        const double* rows,
    ) noexcept nogil
