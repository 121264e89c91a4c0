"""Log-likelihoods that are computed outside the kernel, and passed as extra columns."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memcpy

from .base cimport Emission, EmissionAccumulator, find_unobserved
from ..core.memory cimport make_zeros
from ..core.simd cimport LANES, ROW_STRIDE, TILE, find_equal_lane, if_equal, if_less, splat, vec
from ..core.tile cimport Tile, get_row

import numpy as np


@cython.final
cdef class Precomputed(Emission):
    """Covers `n_columns` of observations, whose log-likelihoods begin at `log_column`."""

    def __cinit__(
        self, Py_ssize_t n_emissions, Py_ssize_t n_columns, Py_ssize_t log_column,
        bint needs_all_columns=False,
    ):
        self.needs_all_columns = needs_all_columns
        if min(n_emissions, n_columns, log_column) < 0:
            raise ValueError(
                "n_emissions, n_columns and log_column cannot be negative, got "
                f"{n_emissions}, {n_columns} and {log_column}."
            )
        self.n_emissions, self.n_columns, self.log_column = n_emissions, n_columns, log_column

    cdef int compute_log_likelihoods(self, Tile tile, bint add) except -1 nogil:
        cdef Py_ssize_t n_vectors = tile.n_vectors, e, v
        cdef const vec* logs
        cdef vec* out
        cdef vec invalid = splat(0.0), one = splat(1.0), term
        cdef vec nan_mask[TILE]  # NaN where a value was masked after Python scored it
        cdef bint is_masked = self.needs_all_columns and tile.has_missing
        if is_masked:
            find_unobserved(self, tile, nan_mask)
        for e in range(self.n_emissions):
            logs, out = get_row(tile.values, self.log_column + e), get_row(tile.rows, e)
            for v in range(n_vectors):
                term = (
                    if_equal(nan_mask[v], nan_mask[v], logs[v], splat(0.0))
                    if is_masked else logs[v]
                )
                out[v] = out[v] + term if add else term
                invalid = if_less(logs[v], splat(INFINITY), invalid, one)
        if tile.has_missing and find_equal_lane(invalid, one) < LANES:
            for v in range(n_vectors * LANES):
                for e in range(self.n_emissions):
                    if not tile.values[(self.log_column + e) * ROW_STRIDE + v] < INFINITY:
                        with gil:
                            tile.reject_value(
                                v,
                                "has a log-likelihood that is NaN or plus infinity. That of a "
                                "frame not observed is 0.",
                            )
        return 0

    cdef EmissionAccumulator make_accumulator(self, bint scatter):
        return WeightedFrames(self)


@cython.final
cdef class WeightedFrames(EmissionAccumulator):
    """The frames and their posteriors, for a family without sufficient statistics."""

    cdef Precomputed emission
    cdef cnp.ndarray table  # a row per frame: its columns, and then its posteriors
    cdef Py_ssize_t count, capacity

    def __cinit__(self, Precomputed emission not None):
        self.emission = emission
        self.table = make_zeros((0, emission.n_columns + emission.n_emissions))

    cdef int add(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t D = self.emission.n_columns, E = self.emission.n_emissions, t, i
        cdef double* row
        cdef double total
        if D == 0:
            return 0
        if self.count + TILE > self.capacity:
            with gil:
                self.grow_table(2 * self.capacity + TILE, D + E)
        for t in range(tile.n_vectors * LANES):
            row, total = <double*>self.table.data + self.count * (D + E), 0
            for i in range(D):
                row[i] = tile.values[(self.emission.first_column + i) * ROW_STRIDE + t]
            for i in range(E):
                row[D + i] = tile.rows[i * ROW_STRIDE + t]
                total += row[D + i]
            self.count += total > 0  # unused lanes have zero weight
        return 0

    cdef grow_table(self, Py_ssize_t capacity, Py_ssize_t width):
        cdef cnp.ndarray table = make_zeros((capacity, width))
        memcpy(table.data, self.table.data, self.count * width * sizeof(double))
        self.table, self.capacity = table, capacity

    cdef tuple read_and_reset(self):
        columns = np.array(self.table[:self.count].T, order="C")
        self.count = 0
        return columns[self.emission.n_columns:], columns[:self.emission.n_columns].T
