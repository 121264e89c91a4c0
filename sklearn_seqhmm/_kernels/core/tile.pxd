# A tile: up to TILE frames, transposed so that each feature is a row of vectors. A vector
# holds successive frames of one sequence, or one frame of each sequence of a batch.

cimport cython

from .memory cimport Arena
from .sequences cimport Sequence
from .simd cimport (
    LANES, LOWEST, ROW_STRIDE, TILE, get_batch_size, if_less, prefetch, splat, vec, vmax,
)


@cython.final
cdef class Tile:
    cdef bint over_sequences, has_unseen
    cdef bint has_missing  # whether any value is not finite
    cdef bint saw_missing  # whether any tile so far had missing values
    # whether a tile takes too little time to hide the next one's prefetch
    cdef bint is_memory_bound
    cdef Py_ssize_t n_features, n_vectors
    cdef Py_ssize_t n_observations  # the first features; the others are log-likelihoods
    cdef Py_ssize_t begin, n_frames, capacity  # of each sequence
    cdef vec ends  # a lane of vector v is unused unless v is less than this
    cdef double* values  # raw_values or masked_values
    cdef double* raw_values  # as they were loaded
    cdef double* masked_values  # a copy, with NaN for a model's point masses and outliers
    cdef bint raw_has_missing
    cdef bint needs_screening  # whether any tile so far had a frame below the outlier bound
    cdef bint saw_outlier  # whether any tile so far may have had an outlier
    cdef vec outlier_flags[TILE]  # 1 at the outliers of the last evaluation
    cdef double* rows  # (n_emissions + 1, ROW_STRIDE) likelihoods, or posteriors
    cdef double* scratch  # workspace of the current emission
    cdef const Sequence* batch
    cdef const Sequence* next_batch  # the batch of the next tile
    cdef Py_ssize_t next_begin, n_unfetched
    cdef Arena arena

    cdef int load(self, const Sequence* batch, Py_ssize_t begin, bint is_backward=*) except -1 nogil
    cdef void clear_mask(self) noexcept nogil
    cdef void prepare_mask(self) noexcept nogil
    cdef int reject_value(self, Py_ssize_t index, str description) except -1

cdef void log_sum_rows(Tile tile, double* rows, Py_ssize_t n_rows, double* result) noexcept nogil


cdef inline vec* get_row(const double* rows, Py_ssize_t i) noexcept nogil:
    return <vec*>(rows + i * ROW_STRIDE)


cdef inline vec mask_unused_lanes(Tile tile, Py_ssize_t v, vec values) noexcept nogil:
    return if_less(splat(v), tile.ends, values, splat(0.0))


cdef inline vec get_batch_lengths(bint over_sequences, const Sequence* batch) noexcept nogil:
    """Return each lane's number of frames; a single sequence fills all the lanes."""
    cdef vec lengths = splat(batch.n_frames)
    cdef int i
    if over_sequences and batch[LANES - 1].n_frames < batch.n_frames:
        for i in range(LANES):
            (<double*>&lengths)[i] = batch[i].n_frames
    return lengths


cdef inline void prefetch_frames(Tile tile, Py_ssize_t n_parts) noexcept nogil:
    """Prefetch one of `n_parts` parts of the next tile while this one is processed."""
    if not tile.n_unfetched:
        return
    cdef Py_ssize_t n_remaining = <int>tile.n_unfetched * <int>(n_parts - 1) // <int>n_parts
    cdef Py_ssize_t part, begin, count, step
    cdef const Sequence* sequence
    cdef const char* line
    cdef const char* stop
    while tile.n_unfetched > n_remaining:
        part = LANES - tile.n_unfetched
        sequence = tile.next_batch + part * tile.over_sequences
        begin = tile.next_begin + (0 if tile.over_sequences else part * (TILE // LANES))
        count, step = min(TILE // LANES, sequence.n_frames - begin), sequence.frame_step
        line = sequence.data + (begin if step > 0 else begin + count - 1) * step
        stop = line + count * max(step, -step)
        while line < stop:
            prefetch(line)
            line += 64
        tile.n_unfetched -= 1


cdef inline void find_column_max(
    Py_ssize_t n_vectors, const double* rows, Py_ssize_t n_rows, vec* maxima
) noexcept nogil:
    """Store each frame's maximum, clamped to a finite value so that it can be subtracted."""
    cdef Py_ssize_t m, v
    for v in range(n_vectors):
        maxima[v] = splat(LOWEST)
    for m in range(n_rows):
        for v in range(n_vectors):
            maxima[v] = vmax(maxima[v], get_row(rows, m)[v])
