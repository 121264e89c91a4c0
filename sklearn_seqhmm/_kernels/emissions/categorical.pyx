"""Categorical columns, independent given the state: one table row for each category.

    log b[e](x) = sum_c log P[c][e, x[c]]
"""

cimport cython
cimport numpy as cnp
from libc.math cimport log
from libc.string cimport memset

from .base cimport Emission, EmissionAccumulator
from ..core.memory cimport MAX_LANES, Arena, make_zeros
from ..core.simd cimport (
    LANES, LOWEST, ROW_STRIDE, TILE, count_vectors, find_lane_max, if_equal, if_less, splat,
    transpose, vec, vexp, vlog,
)
from ..core.tile cimport Tile, get_row


cdef enum:
    NOT_OBSERVED, UNSEEN, FIRST_CATEGORY  # rows of the table


@cython.final
cdef class Categorical(Emission):
    """Takes one (n_emissions, n_categories) table of probabilities per column.

    A code outside its table has the probability `unseen` in every emission.
    """

    cdef Py_ssize_t n_rows, n_blocks
    cdef int* starts  # (n_columns + 1,) each column's first row
    cdef vec* logs  # (n_rows, n_blocks); the first rows are for missing and unseen codes
    cdef vec* probabilities  # exp(logs), if `is_normalised`

    def __cinit__(self, tables, double unseen):
        cdef Py_ssize_t E = len(tables[0]), i, e, k, size
        cdef const double* table
        self.n_columns, self.n_emissions = len(tables), E
        self.is_normalised = self.n_columns == 1
        self.n_blocks = count_vectors(E + self.is_normalised)
        self.starts = self.arena.allocate_ints(self.n_columns + 1)
        self.starts[0] = FIRST_CATEGORY
        for i in range(self.n_columns):
            self.starts[i + 1] = self.starts[i] + tables[i].shape[1]
        self.n_rows = self.starts[self.n_columns]
        self.n_sums, self.work = self.n_rows * self.n_blocks, 0.86 * self.n_columns * E
        self.scratch_size = ROW_STRIDE + self.n_columns * TILE // 2
        self.logs = <vec*>self.arena.allocate_filled(self.n_sums * LANES, 1)
        for e in range(E):
            self.get_table_row(self.logs, UNSEEN)[e] = unseen
        for i in range(self.n_columns):
            size = self.starts[i + 1] - self.starts[i]
            table = self.arena.as_doubles(tables[i], E * size)
            for k in range(size):
                for e in range(E):
                    self.get_table_row(self.logs, self.starts[i] + k)[e] = check_probability(
                        table[e * size + k]
                    )
        for i in range(self.n_sums):
            self.logs[i] = vlog(self.logs[i])
        if self.is_normalised:
            self.normalize_table()

    cdef inline double* get_table_row(self, const vec* table, Py_ssize_t k) noexcept:
        return <double*>(table + k * self.n_blocks)

    cdef normalize_table(self):
        """Normalize each category's row in advance, for a model with a single column.

        The values become relative to the row's maximum, whose log follows them in the row.
        """
        cdef Py_ssize_t E = self.n_emissions, k, e
        cdef double* logs
        cdef double max_log
        self.probabilities = <vec*>self.arena.allocate(self.n_sums, sizeof(vec))
        for k in range(self.n_rows):
            logs, max_log = self.get_table_row(self.logs, k), LOWEST
            for e in range(E):
                max_log = max(max_log, logs[e])
            for e in range(E):
                logs[e] -= max_log
            for e in range(k * self.n_blocks, (k + 1) * self.n_blocks):
                self.probabilities[e] = vexp(self.logs[e])
            logs[E] = self.get_table_row(self.probabilities, k)[E] = max_log

    cdef const int* look_up_codes(self, Tile tile) noexcept nogil:
        """Return the tile's values as offsets in the table, of shape (n_columns, TILE)."""
        cdef Py_ssize_t n = tile.n_vectors, i, t
        cdef const vec* values
        cdef double* rows = tile.scratch
        cdef int* codes = <int*>(rows + ROW_STRIDE)
        cdef vec x, row, unseen_row, start, size, zero = splat(0.0), unseen = zero
        cdef vec width = splat(self.n_blocks)
        for i in range(self.n_columns):
            values = get_row(tile.values, self.first_column + i)
            start, size = splat(self.starts[i]), splat(self.starts[i + 1] - self.starts[i])
            for t in range(n):
                x = values[t]
                row = if_less(x, size, x + start, zero)
                row = if_less(x, zero, zero, row)
                row = if_equal(x + 4503599627370496.0 - 4503599627370496.0, x, row, zero)
                unseen_row = if_equal(row, zero, if_equal(x, x, splat(UNSEEN), zero), zero)
                unseen += unseen_row
                (<vec*>rows)[t] = (row + unseen_row) * width
            for t in range(n * LANES):
                codes[i * TILE + t] = <int>rows[t]
        tile.has_unseen |= find_lane_max(unseen) > 0
        return codes

    cdef void sum_rows(self, const vec* table, Tile tile, bint add) noexcept nogil:
        """Set the tile's rows to the sum of each column's row of `table`, or add that sum."""
        cdef Py_ssize_t n_columns = self.n_columns, v, b, i, t
        cdef const int* codes = self.look_up_codes(tile)
        cdef double* rows = tile.rows
        cdef vec block[MAX_LANES]
        cdef vec* cell
        for v in range(tile.n_vectors):
            for b in range(self.n_blocks):
                for t in range(LANES):
                    block[t] = table[codes[t] + b]
                for i in range(1, n_columns):
                    for t in range(LANES):
                        block[t] += table[codes[i * TILE + t] + b]
                transpose(block)
                for t in range(LANES):
                    cell = get_row(rows, b * LANES + t) + v
                    cell[0] = cell[0] + block[t] if add else block[t]
            codes += LANES

    cdef int compute_log_likelihoods(self, Tile tile, bint add) except -1 nogil:
        self.sum_rows(self.logs, tile, add)
        return 0

    cdef void compute_normalised(self, Tile tile, bint in_logs) noexcept nogil:
        self.sum_rows(self.logs if in_logs else self.probabilities, tile, False)

    cdef EmissionAccumulator make_accumulator(self, bint scatter):
        return CategoricalAccumulator(self)


@cython.final
cdef class CategoricalAccumulator(EmissionAccumulator):
    """The expected count of each category in each emission, as an array per column."""

    cdef Categorical emission
    cdef vec* counts  # with the layout of `Categorical.logs`

    def __cinit__(self, Categorical emission not None):
        self.emission = emission
        self.counts = <vec*>self.arena.allocate_filled(emission.n_sums * LANES, 0)

    cdef int add(self, Tile tile) except -1 nogil:
        cdef const int* codes = self.emission.look_up_codes(tile)
        cdef Py_ssize_t n_columns = self.emission.n_columns, n_vectors = tile.n_vectors, b, v, i, t
        cdef const double* rows = tile.rows
        cdef vec* counts = self.counts
        cdef vec gamma[MAX_LANES]
        for b in range(count_vectors(self.emission.n_emissions)):
            for v in range(n_vectors):
                for t in range(LANES):
                    gamma[t] = get_row(rows, b * LANES + t)[v]
                transpose(gamma)
                for i in range(n_columns):
                    for t in range(LANES):
                        counts[codes[i * TILE + v * LANES + t] + b] += gamma[t]
        return 0

    cdef tuple read_and_reset(self):
        cdef Categorical c = self.emission
        cdef Py_ssize_t size, i, e, k
        cdef cnp.ndarray table
        cdef list tables = []
        for i in range(c.n_columns):
            size = c.starts[i + 1] - c.starts[i]
            table = make_zeros((c.n_emissions, size))
            for k in range(size):
                for e in range(c.n_emissions):
                    (<double*>table.data)[e * size + k] = (
                        c.get_table_row(self.counts, c.starts[i] + k)[e]
                    )
            tables.append(table)
        memset(self.counts, 0, c.n_sums * sizeof(vec))
        return tuple(tables)


def look_up_log_likelihoods(tables, double unseen, values):
    """Return the log-likelihoods of a few frames, and whether a code was unseen."""
    cdef Py_ssize_t n = len(values), n_columns = len(tables), E = len(tables[0]), size, i, t, e
    cdef Arena arena = Arena()
    cdef const double* codes = arena.as_doubles(values, n * n_columns)
    cdef const double* table
    cdef cnp.ndarray logs = make_zeros((n, E))
    cdef double code
    cdef bint is_valid, has_unseen = False
    for i in range(n_columns):
        size = tables[i].shape[1]
        table = arena.as_doubles(tables[i], E * size)
        for t in range(n):
            code = codes[t * n_columns + i]
            if code != code:
                continue
            is_valid = 0 <= code < size and code == <Py_ssize_t>code
            has_unseen |= not is_valid
            for e in range(E):
                (<double*>logs.data)[t * E + e] += log(
                    check_probability(table[e * size + <Py_ssize_t>code]) if is_valid else unseen
                )
    return logs, has_unseen


cdef inline double check_probability(double value) except -1:
    if not 0 <= value <= 1.00001:
        raise ValueError(f"Emission probabilities must be from 0 to 1, got {value}.")
    return value
