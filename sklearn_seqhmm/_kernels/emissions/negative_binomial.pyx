"""Counts of mean m and size r, whose variance is m + m^2 / r.

    log b(x) = G(x) + x log(m / (r + m)) - r log(1 + m / r) - log x!
    G(x) = log Gamma(x + r) - log Gamma(r)

G comes from Stirling's series, arranged to avoid cancellation at large r. A small r is
first shifted, by Gamma(z) = Gamma(z + k) / (z (z + 1) ... (z + k - 1)).
"""

cimport cython
from libc.math cimport log, log1p

from .base cimport Emission, EmissionAccumulator, get_columns, read_lanes
from .exponential cimport subtract_log_factorials
from ..core.simd cimport LANES, TILE, lane, splat, vec, vlog, vmax
from .special cimport (
    MIN_STIRLING, check_counts, compute_log1p, compute_stirling_tail, is_observed, zero_missing,
)
from ..core.tile cimport Tile, get_row


@cython.final
cdef class NegativeBinomial(Emission):
    """Takes positive means and sizes, of shape (n_emissions, n_columns)."""

    cdef const double* sizes
    cdef double* coefficients  # the coefficients of x
    cdef double* offsets

    def __cinit__(self, means, sizes):
        self.n_emissions, self.n_columns = means.shape
        cdef Py_ssize_t size = self.n_emissions * self.n_columns, i
        cdef const double* m = self.arena.as_doubles(means, size)
        cdef double r
        self.sizes = self.arena.as_doubles(sizes, size)
        self.coefficients, self.offsets = (
            self.arena.allocate_filled(size, 0), self.arena.allocate_filled(size, 0)
        )
        for i in range(size):
            r = self.sizes[i]
            self.coefficients[i] = log(m[i]) + log(shift_size(r) / (r + m[i])) - 1
            self.offsets[i] = -r * log1p(m[i] / r) - lane(compute_log_gamma(splat(0.0), r), 0)
        self.n_sums, self.work, self.n_passes = 4 * size, 80 * size, 4 * self.n_emissions

    cdef int compute_log_likelihoods(self, Tile tile, bint add) except -1 nogil:
        cdef Py_ssize_t D = self.n_columns, n = tile.n_vectors, e, d, v, i
        cdef vec x[TILE]
        cdef const vec* column
        cdef vec* out
        cdef vec term
        for d in range(D):
            check_counts(self, tile, d)
            column = get_row(get_columns(self, tile), d)
            for v in range(n):
                x[v] = zero_missing(column[v])
            subtract_log_factorials(x, n, get_row(tile.rows, self.n_emissions))
            for e in range(self.n_emissions):
                out, i = get_row(tile.rows, e), e * D + d
                for v in range(n):
                    term = (
                        compute_log_gamma(x[v], self.sizes[i])
                        + x[v] * self.coefficients[i] + self.offsets[i]
                    )
                    term *= is_observed(column[v])
                    out[v] = out[v] + term if add or d else term
        return 0

    cdef EmissionAccumulator make_accumulator(self, bint scatter):
        return NegativeBinomialAccumulator(self)


@cython.final
cdef class NegativeBinomialAccumulator(EmissionAccumulator):
    """The weighted sums of 1, of x, and of G's first and second derivatives by r."""

    cdef NegativeBinomial emission
    cdef vec* sums  # (n_emissions, 4, n_columns), with one sum per lane

    def __cinit__(self, NegativeBinomial emission not None):
        self.emission = emission
        self.sums = <vec*>self.arena.allocate_filled(emission.n_sums * LANES, 0)

    cdef int add(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t D = self.emission.n_columns, e, d, v
        cdef vec x, gamma, first, second, first_at_0, second_at_0
        cdef vec* sums
        cdef double r
        for e in range(self.emission.n_emissions):
            for d in range(D):
                sums, r = self.sums + 4 * e * D + d, self.emission.sizes[e * D + d]
                compute_polygammas(splat(0.0), r, &first_at_0, &second_at_0)
                for v in range(tile.n_vectors):
                    x = get_row(get_columns(self.emission, tile), d)[v]
                    gamma, x = get_row(tile.rows, e)[v] * is_observed(x), zero_missing(x)
                    x = vmax(x, splat(0.0))  # the log density rejects negative counts
                    compute_polygammas(x, r, &first, &second)
                    sums[0] += gamma
                    sums[D] += gamma * x
                    sums[2 * D] += gamma * (first - first_at_0)
                    sums[3 * D] += gamma * (second - second_at_0)
        return 0

    cdef tuple read_and_reset(self):
        cdef tuple shape = (self.emission.n_emissions, 4, self.emission.n_columns)
        return (read_lanes(<double*>self.sums, shape),)


cdef inline double shift_size(double r) noexcept nogil:
    return r + MIN_STIRLING if r < MIN_STIRLING else r


cdef inline vec compute_log_gamma(vec x, double r) noexcept nogil:
    """Return log Gamma(x + r) - x (log R - 1), up to a constant, where R = shift_size(r)."""
    cdef double R = shift_size(r)
    cdef vec product = splat(1.0)
    cdef vec series = (
        (x + (R - 0.5)) * compute_log1p(x * (1 / R)) + compute_stirling_tail(splat(1.0) / (x + R))
    )
    cdef int k
    if r >= MIN_STIRLING:
        return series
    for k in range(MIN_STIRLING):
        product *= x + (r + k)
    return series - vlog(product)


cdef inline void compute_polygammas(vec x, double r, vec* first, vec* second) noexcept nogil:
    """Set `first` to digamma(x + r) - log R, and `second` to trigamma(x + r)."""
    cdef double R = shift_size(r)
    cdef vec w = splat(1.0) / (x + R), p = splat(1.0), dp = splat(0.0), d2p = splat(0.0), z
    cdef vec s = w * w
    cdef int k
    first[0] = compute_log1p(x * (1 / R)) - 0.5 * w
    first[0] -= s * (((s * (-1.0 / 240) + 1.0 / 252) * s - 1.0 / 120) * s + 1.0 / 12)
    second[0] = w + s * (0.5 + w * (((s * (-1.0 / 30) + 1.0 / 42) * s - 1.0 / 30) * s + 1.0 / 6))
    if r < MIN_STIRLING:  # differentiating the product needs only one division
        for k in range(MIN_STIRLING):
            z = x + (r + k)
            p, dp, d2p = p * z, dp * z + p, d2p * z + 2.0 * dp
        w = splat(1.0) / p
        first[0] -= dp * w
        second[0] += (dp * w) * (dp * w) - d2p * w
