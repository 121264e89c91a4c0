"""Poisson counts:  log b(x) = -rate + x log rate - log x!,  so T is 1 and x."""

cimport cython

from .base cimport get_columns
from .exponential cimport Exponential, subtract_log_factorials
from ..core.simd cimport vec
from .special cimport check_counts, is_observed, zero_missing
from ..core.tile cimport Tile, get_row


@cython.final
cdef class Poisson(Exponential):
    cdef int compute_terms(self, Tile tile, double* rows, vec* h) except -1 nogil:
        cdef Py_ssize_t D = self.n_columns, n = tile.n_vectors, d, v
        cdef const vec* x
        for d in range(D):
            x = get_row(get_columns(self, tile), d)
            for v in range(n):
                get_row(rows, d)[v], get_row(rows, D + d)[v] = is_observed(x[v]), zero_missing(x[v])
            if h != NULL:
                check_counts(self, tile, d)
                subtract_log_factorials(get_row(rows, D + d), n, h)
        return 0
