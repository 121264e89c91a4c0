"""Counts of a varying total n:  log b(x) = sum_d (x[d] log p[d] - log x[d]!) + log n!.

T is x. A frame with any missing value has an unknown total, so it counts as not observed.
"""

cimport cython
from libc.string cimport memcpy

from .base cimport get_columns
from .exponential cimport Exponential, subtract_log_factorials
from ..core.simd cimport TILE, if_equal, splat, vec
from .special cimport check_counts, zero_missing
from ..core.tile cimport Tile, get_row


@cython.final
cdef class Multinomial(Exponential):
    def __cinit__(self, natural):
        self.needs_all_columns = True

    cdef int compute_terms(self, Tile tile, double* rows, vec* h) except -1 nogil:
        cdef Py_ssize_t D = self.n_columns, n = tile.n_vectors, d, v
        cdef const double* values = get_columns(self, tile)
        cdef vec totals[TILE]
        cdef vec total, zero = splat(0.0)
        if not tile.has_missing:
            for d in range(D):
                memcpy(get_row(rows, d), get_row(values, d), TILE * sizeof(double))
            if h == NULL:
                return 0
        for v in range(n):
            totals[v] = get_row(values, 0)[v]
        for d in range(1, D):
            for v in range(n):
                totals[v] += get_row(values, d)[v]
        if tile.has_missing:
            for v in range(n):
                total, totals[v] = totals[v], zero_missing(totals[v])
                for d in range(D):
                    get_row(rows, d)[v] = if_equal(total, total, get_row(values, d)[v], zero)
        if h == NULL:
            return 0
        for d in range(D):
            check_counts(self, tile, d)
        for v in range(n):
            h[v] = -h[v]
        subtract_log_factorials(totals, n, h)
        for v in range(n):
            h[v] = -h[v]
        for d in range(D):
            subtract_log_factorials(get_row(rows, d), n, h)
        return 0
