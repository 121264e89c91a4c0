"""Positive values, and exact zeros with probability z.

    log b(0) = log z,    log b(x) = log(1 - z) + k log r - log Gamma(k) - r x + (k - 1) log x

So T is [x = 0], [x > 0], x and log x. Any further terms are indicators of the first cells of a
grid. A value in such a cell has its interval's probability, and its other terms are zero.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport lgamma, log, log1p, sqrt

from .base cimport get_columns
from .exponential cimport Exponential
from ..core.memory cimport Arena, copy_array, make_zeros
from ..core.simd cimport TILE, find_lane_max, if_equal, if_less, splat, vec, vlog, vmax
from ..core.tile cimport Tile, get_row


@cython.final
cdef class Gamma(Exponential):
    """Also takes each column's resolution, or 0 for a column that is not rounded."""

    cdef const double* resolutions

    def __init__(self, natural, resolutions):
        self.resolutions = self.arena.as_doubles(resolutions, self.n_columns)

    cdef int compute_terms(self, Tile tile, double* rows, vec* h) except -1 nogil:
        cdef Py_ssize_t D = self.n_columns, n_cells = self.n_terms // D - 4, d, m, v
        cdef vec errors[TILE]
        cdef vec zero = splat(0.0), one = splat(1.0), max_error = zero, x, edge
        for d in range(D):
            for v in range(tile.n_vectors):
                x = get_row(get_columns(self, tile), d)[v]
                get_row(rows, d)[v] = if_equal(x, zero, one, zero)
                errors[v], max_error = -x, vmax(-x, max_error)
                for m in range(n_cells):  # a value inside a cell becomes 0
                    edge = splat((m + 1.5) * self.resolutions[d])
                    get_row(rows, (4 + m) * D + d)[v] = if_less(
                        zero, x, if_less(x, edge, one, zero), zero
                    )
                    x = if_less(x, edge, zero, x)
                get_row(rows, D + d)[v] = if_less(zero, x, one, zero)
                get_row(rows, 2 * D + d)[v] = if_less(zero, x, x, zero)
                get_row(rows, 3 * D + d)[v] = vlog(if_less(zero, x, x, one))
            if find_lane_max(max_error) > 0:
                self.raise_support_error(
                    tile, d, <double*>errors, b"values that are positive or zero"
                )
        return 0


def compute_natural_parameters(means, stds, zero_mass):
    """Return the coefficients of T, as (E, 4, D), for k = (mean / std)^2 and r = k / mean."""
    cdef Arena arena = Arena()
    cdef Py_ssize_t E, D, i
    E, D = means.shape
    cdef const double* mean = arena.as_doubles(means, E * D)
    cdef const double* std = arena.as_doubles(stds, E * D)
    cdef const double* z = arena.as_doubles(zero_mass, E * D)
    cdef cnp.ndarray natural = make_zeros((E, 4, D))
    cdef double* eta
    cdef double k, rate
    for i in range(E * D):
        eta = <double*>natural.data + i // D * 4 * D + i % D
        k = (mean[i] / std[i]) * (mean[i] / std[i])
        rate = k / mean[i]
        eta[0], eta[D] = log(z[i]), log1p(-z[i]) + k * log(rate) - lgamma(k)
        eta[2 * D], eta[3 * D] = -rate, k - 1
    return natural


def estimate_stds(sums, means, old):
    """Return m / sqrt(k), given the sums of T and the means m; `old` where there is no data.

        log k - digamma(k) = mean of (x / m - 1 - log(x / m))
    """
    cdef Arena arena = Arena()
    cdef cnp.ndarray stds = copy_array(old)
    cdef Py_ssize_t E, D, i
    E, D = old.shape
    cdef const double* totals = arena.as_doubles(sums, E * 4 * D)
    cdef const double* m = arena.as_doubles(means, E * D)
    cdef const double* T
    cdef double log_ratio
    for i in range(E * D):
        T = totals + i // D * 4 * D + i % D
        if T[D] > 1e-100:
            log_ratio = T[2 * D] / T[D] / m[i] - 1 - T[3 * D] / T[D] + log(m[i])
            (<double*>stds.data)[i] = m[i] / sqrt(solve_shape(max(log_ratio, 1e-10)))
    return stds


cdef double solve_shape(double log_ratio) noexcept:
    """Solve log k - digamma(k) = gap, by Newton's method in 1 / k (Minka 2002)."""
    cdef double k = (
        (3 - log_ratio + sqrt((log_ratio - 3) * (log_ratio - 3) + 24 * log_ratio))
        / (12 * log_ratio)
    )
    cdef double z, r, s, value, derivative
    for _ in range(3):
        # Apply digamma(z) = digamma(z + 1) - 1 / z until the series is accurate to 1e-15.
        z, value, derivative = k, 0, 1 / k
        while z < 16:
            value, derivative, z = value + 1 / z, derivative - 1 / (z * z), z + 1
        r, s = 1 / z, 1 / (z * z)
        value += log(k / z) + r / 2 + s * (
            1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240 - s / 132)))
        )
        derivative = (
            derivative - r - s / 2 - r * s * (1.0 / 6 - s * (1.0 / 30 - s * (1.0 / 42 - s / 30)))
        )
        k = 1 / (1 / k + (value - log_ratio) / (k * k * derivative))
    return k
