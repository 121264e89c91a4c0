"""Buffers for the current tile of frames."""

cimport cython
from libc.math cimport INFINITY, isinf
from libc.string cimport memcpy

from .memory cimport MAX_LANES, Arena
from .sequences cimport Sequence
from .simd cimport (
    LANES, ROW_STRIDE, TILE, count_vectors, find_equal_lane, get_batch_size, get_lane_indices,
    splat, vec, vexp, vlog, vmax,
)
from .transposition cimport View, transpose_frames

N_LANES, TILE_SIZE = LANES, TILE


@cython.final
cdef class Tile:
    """Buffers for the frames, and for emissions that read them `n_passes` times."""

    def __cinit__(
        self, Py_ssize_t n_features, bint over_sequences=False, Py_ssize_t n_emissions=0,
        Py_ssize_t n_passes=0, Py_ssize_t scratch_size=0,
    ):
        self.n_features = self.n_observations = n_features
        self.over_sequences, self.is_memory_bound = over_sequences, n_passes < 4
        self.capacity = TILE // get_batch_size(over_sequences)
        if self.is_memory_bound and n_passes and n_features > 64:  # to fit the L1 cache
            self.capacity //= 2
        self.arena = Arena()
        self.values = self.raw_values = self.arena.allocate_filled(n_features * ROW_STRIDE, 0)
        self.rows = self.arena.allocate_filled((n_emissions + MAX_LANES) * ROW_STRIDE, 0)
        self.scratch = <double*>self.arena.allocate(scratch_size, sizeof(double))

    cdef int load(
        self, const Sequence* batch, Py_ssize_t begin, bint is_backward=False
    ) except -1 nogil:
        """Load the frames of `batch` from `begin` on; raise if a value is infinite.

        With `is_backward`, the tile to prefetch is the preceding one.
        """
        cdef Py_ssize_t prefetch_distance = -self.capacity if is_backward else self.capacity
        self.n_frames = min(self.capacity, batch.n_frames - begin)
        if self.over_sequences:
            self.n_vectors = self.n_frames
            self.ends = get_batch_lengths(True, batch) - <double>begin
        else:
            self.n_vectors = count_vectors(self.n_frames)
            self.ends = (splat(self.n_frames) - get_lane_indices()) * (1.0 / LANES)
        cdef View view = View(
            batch, self.over_sequences, begin, self.n_vectors, self.n_features,
            prefetch_distance * self.is_memory_bound
        )
        self.batch, self.raw_has_missing = batch, not transpose_frames(&view, self.raw_values)
        self.clear_mask()
        if 0 <= begin + prefetch_distance < batch.n_frames:
            schedule_prefetch(self, batch, begin + prefetch_distance)
        else:
            schedule_prefetch(self, batch + get_batch_size(self.over_sequences), 0)
        self.begin = begin
        if self.has_missing:
            self.saw_missing = True
            if has_infinity(self):
                with gil:
                    self.reject_value(
                        find_infinity(self),
                        "holds infinity. Use NaN for a value that was not observed.",
                    )
        return 0

    cdef void clear_mask(self) noexcept nogil:
        """Point `values` at the unmasked values."""
        self.values, self.has_missing = self.raw_values, self.raw_has_missing

    cdef void prepare_mask(self) noexcept nogil:
        """Point `values` at a copy, because other models may share `raw_values`."""
        if self.values == self.raw_values:
            self.values = <double*>memcpy(
                self.masked_values, self.raw_values, self.n_features * ROW_STRIDE * sizeof(double)
            )

    cdef int reject_value(self, Py_ssize_t index, str description) except -1:
        """Raise for the value at `index` in a row, naming the input sequence and frame."""
        cdef const Sequence* sequence = self.batch + (index % LANES) * self.over_sequences
        cdef Py_ssize_t t = self.begin + (index // LANES if self.over_sequences else index)
        # An unused lane repeats a frame of its sequence.
        t = max(min(t, sequence.n_frames - 1), 0)
        source = "The chunk" if sequence.source_index < 0 else f"Sequence {sequence.source_index}"
        raise ValueError(
            f"{source} {description} The value is at frame {sequence.first_frame + t}."
        )


cdef inline void schedule_prefetch(
    Tile tile, const Sequence* batch, Py_ssize_t begin
) noexcept nogil:
    """Record the next tile, to be prefetched if its frames are nearly contiguous rows."""
    cdef Py_ssize_t step = max(batch.frame_step, -batch.frame_step)
    tile.next_batch, tile.next_begin = batch, begin
    tile.n_unfetched = LANES * (32 < step <= 2 * tile.n_features * batch.feature_step)
    if tile.is_memory_bound and begin:
        tile.n_unfetched = 0


cdef Py_ssize_t find_infinity(Tile tile) noexcept nogil:
    """Return the first index in a row at which any feature is infinite."""
    cdef Py_ssize_t index, d
    for index in range(tile.n_vectors * LANES):
        for d in range(tile.n_observations):
            if isinf(tile.values[d * ROW_STRIDE + index]):
                return index
    return 0


cdef bint has_infinity(Tile tile) noexcept nogil:
    cdef vec maximum = splat(0.0), row_top, x
    cdef Py_ssize_t d, v
    for d in range(tile.n_observations):
        row_top = splat(0.0)
        for v in range(tile.n_vectors):
            x = (<const vec*>(tile.values + d * ROW_STRIDE))[v]
            row_top = vmax(vmax(x, -x), row_top)  # ignores NaN
        maximum = vmax(maximum, row_top)
    return find_equal_lane(maximum, splat(INFINITY)) < LANES


cdef void log_sum_rows(
    Tile tile, double* rows, Py_ssize_t n_rows, double* result
) noexcept nogil:
    """Set `result` to log(sum(exp(rows))), and `rows` to their softmax."""
    cdef Py_ssize_t n = tile.n_vectors, v, m
    cdef vec totals[TILE]
    cdef vec* maxima = <vec*>result
    cdef vec* row
    cdef vec maximum
    # Each stage is a separate loop, so that the CPU can pipeline the vectors.
    for v in range(n):
        find_column_max(1, rows + v * LANES, n_rows, &maximum)
        maxima[v], totals[v] = maximum, splat(0.0)
    for m in range(n_rows):
        row = <vec*>(rows + m * ROW_STRIDE)
        for v in range(n):
            row[v] = vexp(row[v] - maxima[v])
            totals[v] += row[v]
    for v in range(n):
        maxima[v] += vlog(totals[v])
        totals[v] = splat(1.0) / vmax(totals[v], splat(1.0))
    for m in range(n_rows):
        for v in range(n):
            (<vec*>(rows + m * ROW_STRIDE))[v] *= totals[v]
