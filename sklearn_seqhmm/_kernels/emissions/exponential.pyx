"""The log densities and sufficient statistics common to the exponential families."""

cimport cython
from libc.math cimport INFINITY, lgamma
from libc.string cimport memset

from .base cimport Emission, EmissionAccumulator, read_lanes
from ..core.simd cimport LANES, ROW_STRIDE, TILE, find_lane_max, if_less, splat, vec, vmax
from .special cimport compute_log_factorial
from ..core.tile cimport Tile, get_row, prefetch_frames


cdef enum:
    FACTORIAL_TABLE_SIZE = 256  # counts below this have a tabulated log factorial
    BLOCK_SIZE = 8  # vectors whose sums stay in registers; divides a full tile

# A finite substitute for minus infinity, whose product with T = 0 would be NaN.
cdef double LOG_ZERO = -1e290
cdef double LOG_FACTORIALS[FACTORIAL_TABLE_SIZE]
LOG_FACTORIALS[:] = [lgamma(count + 1) for count in range(FACTORIAL_TABLE_SIZE)]


cdef class Exponential(Emission):
    """Takes natural parameters of shape (n_emissions, terms per column, n_columns)."""

    def __cinit__(self, natural, *subclass_arguments):
        self.shape = natural.shape
        self.n_emissions, self.n_columns = natural.shape[0], natural.shape[2]
        self.n_terms = natural.shape[1] * self.n_columns
        self.n_sums, self.n_passes = self.n_emissions * self.n_terms, self.n_emissions
        self.work, self.scratch_size = self.n_sums + 20 * self.n_columns, self.n_terms * ROW_STRIDE
        cdef const double* source = self.arena.as_doubles(natural, self.n_sums)
        cdef Py_ssize_t i
        self.natural = self.arena.allocate_filled(self.n_sums, 0)
        for i in range(self.n_sums):
            self.natural[i] = max(source[i], LOG_ZERO)
            self.has_log_zero |= source[i] == -INFINITY

    cdef int compute_terms(self, Tile tile, double* rows, vec* h) except -1 nogil:
        raise NotImplementedError

    cdef int compute_log_likelihoods(self, Tile tile, bint add) except -1 nogil:
        cdef Py_ssize_t K = self.n_terms, n = tile.n_vectors, e, k, block, v
        cdef const double* rows = tile.scratch
        cdef const double* natural = self.natural
        cdef bint has_log_zero = self.has_log_zero
        cdef vec total[BLOCK_SIZE]
        cdef vec* out
        self.compute_terms(tile, tile.scratch, get_row(tile.rows, self.n_emissions))
        if n % BLOCK_SIZE:
            for k in range(K):
                memset(get_row(rows, k) + n, 0, (BLOCK_SIZE - n % BLOCK_SIZE) * sizeof(vec))
        for e in range(self.n_emissions):
            prefetch_frames(tile, self.n_emissions - e)
            for block in range((n + BLOCK_SIZE - 1) // BLOCK_SIZE):
                out = get_row(tile.rows, e) + block * BLOCK_SIZE
                for v in range(BLOCK_SIZE):
                    total[v] = splat(0.0)
                for k in range(K):
                    for v in range(BLOCK_SIZE):
                        total[v] += get_row(rows, k)[block * BLOCK_SIZE + v] * natural[e * K + k]
                if has_log_zero:
                    for v in range(BLOCK_SIZE):
                        total[v] = if_less(
                            total[v], splat(LOG_ZERO / 2), splat(-INFINITY), total[v]
                        )
                if add:
                    for v in range(BLOCK_SIZE):
                        total[v] += out[v]
                for v in range(BLOCK_SIZE):
                    out[v] = total[v]
        return 0

    cdef EmissionAccumulator make_accumulator(self, bint scatter):
        return TermAccumulator(self)


@cython.final
cdef class TermAccumulator(EmissionAccumulator):
    """The weighted sums of T, shaped as the natural parameters are."""

    cdef Exponential emission
    cdef vec* sums  # with one sum per lane
    cdef double* rows

    def __cinit__(self, Exponential emission not None):
        self.emission = emission
        self.sums = <vec*>self.arena.allocate_filled(emission.n_sums * LANES, 0)
        self.rows = self.arena.allocate_filled(emission.scratch_size, 0)

    cdef int add(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t E = self.emission.n_emissions, K = self.emission.n_terms, e
        self.emission.compute_terms(tile, self.rows, NULL)
        for e in range(E):
            prefetch_frames(tile, E - e)
            if tile.n_vectors == TILE // LANES:
                add_terms(TILE // LANES, K, get_row(tile.rows, e), self.rows, self.sums + e * K)
            else:
                add_terms(tile.n_vectors, K, get_row(tile.rows, e), self.rows, self.sums + e * K)
        return 0

    cdef tuple read_and_reset(self):
        return (read_lanes(<double*>self.sums, self.emission.shape),)


cdef inline void add_terms(
    Py_ssize_t n, Py_ssize_t K, const vec* gamma, const double* rows, vec* sums
) noexcept nogil:
    cdef Py_ssize_t k, v
    cdef vec total
    cdef vec local_gamma[TILE]  # a local copy can stay in registers
    for v in range(n):
        local_gamma[v] = gamma[v]
    for k in range(K):
        total = splat(0.0)
        for v in range(n):
            total += local_gamma[v] * get_row(rows, k)[v]
        sums[k] += total


cdef void subtract_log_factorials(const vec* counts, Py_ssize_t n, vec* out) noexcept nogil:
    """Subtract log x! from `n` vectors of `out`. `counts` are validated and have no NaN."""
    cdef vec maxima = splat(0.0), negated_minima = splat(-INFINITY)
    cdef Py_ssize_t v, t
    for v in range(n):
        maxima, negated_minima = vmax(maxima, counts[v]), vmax(negated_minima, -counts[v])
    cdef double max_count = find_lane_max(maxima)
    if max_count >= FACTORIAL_TABLE_SIZE:
        for v in range(n):
            out[v] -= compute_log_factorial(counts[v])
    elif max_count == -find_lane_max(negated_minima):  # all equal, as multinomial totals often are
        for v in range(n):
            out[v] -= LOG_FACTORIALS[<int>max_count]
    elif max_count > 1:
        for t in range(n * LANES):
            (<double*>out)[t] -= LOG_FACTORIALS[<int>(<const double*>counts)[t]]
