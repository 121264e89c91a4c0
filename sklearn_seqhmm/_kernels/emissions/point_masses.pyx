"""Point masses in the columns of other emissions, for which those values are missing.

    log b(x) = sum_v [x = v] log p[v] + [x is another value] log(1 - sum_v p[v])
"""

from libc.math cimport NAN, isnan

from .exponential cimport Exponential
from ..core.simd cimport find_lane_max, if_equal, splat, vec
from .special cimport is_observed
from ..core.tile cimport Tile, get_row


cdef class PointMasses(Exponential):
    """Takes log probabilities (E, n_terms, 1), and each term's column and value.

    A column's first term has the value NaN, which denotes all its other values.
    `mask_values[k]` is replaced by NaN in column `mask_columns[k]`.
    """

    def __init__(self, natural, term_columns, term_values, mask_columns, mask_values):
        self.n_columns, self.n_masks = 0, len(mask_columns)
        self.term_columns = self.arena.as_indices(term_columns, self.n_terms)
        self.term_values = self.arena.as_doubles(term_values, self.n_terms)
        self.mask_columns = self.arena.as_indices(mask_columns, self.n_masks)
        self.mask_values = self.arena.as_doubles(mask_values, self.n_masks)
        columns = [*term_columns, *mask_columns]
        if min(columns) < 0 or not isnan(self.term_values[0]):
            raise ValueError("Point masses need column indices, and a first term of NaN.")
        self.width = max(columns) + 1

    cdef void mask_tile(self, Tile tile) noexcept nogil:
        """Replace the point masses by NaN."""
        cdef Py_ssize_t k, v
        cdef vec value, n_matches = splat(0.0)
        cdef vec* x
        tile.prepare_mask()
        for k in range(self.n_masks):
            x, value = get_row(tile.values, self.mask_columns[k]), splat(self.mask_values[k])
            for v in range(tile.n_vectors):
                n_matches += if_equal(x[v], value, splat(1.0), splat(0.0))
                x[v] = if_equal(x[v], value, splat(NAN), x[v])
        tile.has_missing |= find_lane_max(n_matches) > 0

    cdef int compute_terms(self, Tile tile, double* rows, vec* h) except -1 nogil:
        cdef Py_ssize_t k, v
        cdef const vec* x
        cdef vec* others = NULL
        for k in range(self.n_terms):
            x = get_row(tile.raw_values, self.term_columns[k])
            if isnan(self.term_values[k]):
                others = get_row(rows, k)
                for v in range(tile.n_vectors):
                    others[v] = is_observed(x[v])
                continue
            for v in range(tile.n_vectors):
                get_row(rows, k)[v] = if_equal(
                    x[v], splat(self.term_values[k]), splat(1.0), splat(0.0)
                )
                others[v] -= get_row(rows, k)[v]
        return 0
