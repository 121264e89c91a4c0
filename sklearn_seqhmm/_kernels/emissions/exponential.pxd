# Exponential families: the log density is linear in some functions T of the values,
#
#     log b[e](x) = sum_k natural[e, k] T[k](x) + h(x)
#
# and the sums of T are the sufficient statistics. A subclass implements T and h.

from .base cimport Emission
from ..core.simd cimport vec
from ..core.tile cimport Tile


cdef class Exponential(Emission):
    cdef Py_ssize_t n_terms
    cdef double* natural  # (n_emissions, n_terms)
    cdef bint has_log_zero  # whether any natural parameter is minus infinity
    cdef tuple shape

    # Write one row per T. Unless `h` is NULL, also validate the values and add h(x) to it.
    cdef int compute_terms(self, Tile tile, double* rows, vec* h) except -1 nogil

cdef void subtract_log_factorials(const vec* counts, Py_ssize_t n, vec* out) noexcept nogil
