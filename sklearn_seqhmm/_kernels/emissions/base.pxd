# The interface of a family's kernel. Both classes are called once per tile.

from ..core.memory cimport Arena
from ..core.simd cimport ROW_STRIDE, splat, vec
from ..core.tile cimport Tile, get_row


cdef class Emission:
    # The packed parameters of all states. Read-only, since threads share it.
    cdef Py_ssize_t n_emissions, n_columns
    cdef Py_ssize_t n_regressors  # the last of its columns, which it reads but does not model
    cdef bint needs_all_columns  # whether one missing value makes the others unobserved
    cdef Py_ssize_t first_column  # in the tile; the model sets this and `labels`
    cdef object labels  # of the tile's columns, for messages
    cdef Py_ssize_t log_column  # the tile column of precomputed log-likelihoods, or -1
    cdef Py_ssize_t scratch_size  # doubles that it needs in `tile.scratch`
    # For the cost model: multiply-adds per frame, passes over the tile, and accumulated sums.
    cdef double work
    cdef Py_ssize_t n_passes, n_sums
    cdef bint is_normalised  # whether it has a fast normalized path, for a model's only emission
    cdef Arena arena

    # log b[e](x) = rows[e] + rows[n_emissions]: the last row holds the terms common to all states.
    # That row is always added to; the others are overwritten, unless `add`.
    cdef int compute_log_likelihoods(self, Tile tile, bint add) except -1 nogil
    # Set the rows to b[e] / max b (or its log, if `in_logs`), and the last row to log max b.
    cdef void compute_normalised(self, Tile tile, bint in_logs) noexcept nogil
    cdef EmissionAccumulator make_accumulator(self, bint scatter)
    cdef int raise_support_error(
        self, Tile tile, Py_ssize_t column, const double* errors, const char* support
    ) except -1 nogil


cdef class EmissionAccumulator:
    # One thread's sufficient statistics.
    cdef Arena arena

    # Add the tile's frames. `tile.rows` has each emission's weighted posteriors.
    cdef int add(self, Tile tile) except -1 nogil
    cdef tuple read_and_reset(self)

cdef object read_lanes(double* sums, tuple shape)


cdef inline double* get_columns(Emission emission, Tile tile) noexcept nogil:
    return tile.values + emission.first_column * ROW_STRIDE


cdef inline void find_unobserved(Emission emission, Tile tile, vec* nan_mask) noexcept nogil:
    """Set `nan_mask` to NaN for frames that lack a required column, and otherwise to 0."""
    cdef Py_ssize_t stop = emission.n_columns, d, v
    cdef Py_ssize_t start = 0 if emission.needs_all_columns else stop - emission.n_regressors
    for v in range(tile.n_vectors):
        nan_mask[v] = splat(0.0)
        for d in range(start, stop):
            nan_mask[v] += get_row(get_columns(emission, tile), d)[v] * 0.0
