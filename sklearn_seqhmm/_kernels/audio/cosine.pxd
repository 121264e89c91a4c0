cimport cython

from ..core.memory cimport Arena
from ..core.simd cimport vec


cdef struct Tree:
    Py_ssize_t size
    Py_ssize_t first_bottom_node  # the first node that has four leaves below it
    bint has_odd_depth
    const double* cosines  # cos(angle / 2) of each node, in heap order from 1
    const double* leaves  # (size, leaf size): cos(k w)


@cython.final
cdef class Grid:
    cdef Tree tree
    cdef Arena arena
    cdef readonly object frequencies

cdef void to_frequencies(const Tree* tree, vec* a) noexcept nogil
cdef void to_lags(const Tree* tree, vec* a) noexcept nogil
