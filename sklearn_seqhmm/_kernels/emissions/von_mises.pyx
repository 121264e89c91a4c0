"""Angles:  log b(x) = kappa cos(x - mu) - log(2 pi I0(kappa)),  so T is 1, cos x, sin x."""

cimport cython

from .base cimport get_columns
from .exponential cimport Exponential
from ..core.simd cimport TILE, find_lane_max, splat, vec, vmax
from .special cimport is_observed, zero_missing
from ..core.tile cimport Tile, get_row


@cython.final
cdef class VonMises(Exponential):
    """Takes the size of the angles' unit in radians, and the largest valid magnitude."""

    cdef double radians_per_unit, max_magnitude

    def __init__(self, natural, double radians_per_unit, double max_magnitude):
        self.radians_per_unit, self.max_magnitude = radians_per_unit, max_magnitude

    cdef int compute_terms(self, Tile tile, double* rows, vec* h) except -1 nogil:
        cdef Py_ssize_t D = self.n_columns, d, v
        cdef vec errors[TILE]
        cdef vec max_error = splat(0.0), x, observed, s, c
        for d in range(D):
            for v in range(tile.n_vectors):
                x = get_row(get_columns(self, tile), d)[v]
                observed, x = is_observed(x), zero_missing(x)
                errors[v] = vmax(x, -x) - self.max_magnitude
                max_error = vmax(errors[v], max_error)
                compute_half_angle(x * self.radians_per_unit, &s, &c)
                get_row(rows, d)[v] = observed
                get_row(rows, D + d)[v] = observed - 2.0 * s * s
                get_row(rows, 2 * D + d)[v] = 2.0 * s * c
            if find_lane_max(max_error) > 0:
                self.raise_support_error(
                    tile, d, <double*>errors,
                    b"angles in radians, from -2 pi to 2 pi, under unit='auto', and within 1e12 "
                    b"under any unit. Set unit='degrees', or unit='radians' for unwrapped angles",
                )
        return 0


cdef inline void compute_half_angle(vec x, vec* sine, vec* cosine) noexcept nogil:
    """Compute sin(x / 2) and cos(x / 2) by Taylor series, after wrapping x to [-pi, pi]."""
    cdef vec turns = x * 0.15915494309189535 + 6755399441055744.0 - 6755399441055744.0
    cdef vec r = 0.5 * x - turns * 3.141592653589793
    cdef vec s = splat(1.0), c = splat(1.0), square = r * r
    cdef int k
    for k in range(10, 0, -1):
        s = 1.0 - s * square * (1.0 / (2 * k * (2 * k + 1)))
        c = 1.0 - c * square * (1.0 / (2 * k * (2 * k - 1)))
    sine[0], cosine[0] = s * r, c
