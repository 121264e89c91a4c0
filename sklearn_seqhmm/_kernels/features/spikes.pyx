"""Find spikes: values that lie far from both of their neighbours in time."""

from cpython.ref cimport PyObject
from libc.math cimport NAN, fabs, fmin

from ..core.interrupts cimport InterruptCheck, count_work
from ..core.memory cimport Arena
from ..core.sequences cimport Sequence, Sequences, read_value
from ..core.simd cimport LANES, ROW_STRIDE, TILE, find_lane_max, splat, vec, vmax
from ..core.tile cimport Tile


def find_spikes(Sequences sequences not None, thresholds, poll):
    """Return the (frame, column) pairs of spikes, indexing the concatenated frames.

    A spike differs from each observed neighbour by more than `thresholds[column]`.
    """
    cdef Py_ssize_t D = min(len(thresholds), sequences.n_features), i, d, t, begin
    cdef Arena arena = Arena()
    cdef const double* threshold = arena.as_doubles(thresholds, len(thresholds))
    cdef Tile tile = Tile(sequences.n_features)
    cdef InterruptCheck interrupts = InterruptCheck(<PyObject*>poll, 0)
    cdef const Sequence* sequence
    cdef list spikes = []
    with nogil:
        for i in range(sequences.count):
            sequence, begin = sequences.table + i, 0
            while begin < sequence.n_frames:
                tile.load(sequence, begin)
                count_work(&interrupts, 4 * TILE * tile.n_features)
                for d in range(D):
                    if not can_have_spike(tile, d, threshold[d]):
                        continue
                    for t in range(begin, begin + tile.n_frames):
                        if measure_jump(sequence, t, d) > threshold[d]:
                            with gil:
                                spikes.append((sequence.offset + t, d))
                begin += tile.n_frames
    return spikes


cdef inline bint can_have_spike(Tile tile, Py_ssize_t d, double threshold) noexcept nogil:
    """Return whether a step in the tile exceeds `threshold`, or missing values may conceal one."""
    cdef const double* row = tile.values + d * ROW_STRIDE
    cdef vec max_step = splat(0.0), step
    cdef Py_ssize_t v
    if tile.has_missing or tile.n_frames == 1:
        return True
    # Unused lanes repeat the last frame.
    (<double*>row)[tile.n_vectors * LANES] = row[tile.n_frames - 1]
    for v in range(tile.n_vectors):
        step = (<const vec*>(row + 1))[v] - (<const vec*>row)[v]
        max_step = vmax(vmax(step, -step), max_step)
    return find_lane_max(max_step) > threshold


cdef inline double measure_jump(
    const Sequence* sequence, Py_ssize_t t, Py_ssize_t d
) noexcept nogil:
    """Return the distance to the nearer observed neighbour, or NaN if there is none."""
    cdef double x = read_value(sequence, t, d)
    cdef double before = read_value(sequence, t - 1, d) if t else NAN
    cdef double after = read_value(sequence, t + 1, d) if t + 1 < sequence.n_frames else NAN
    return fmin(fabs(x - before), fabs(x - after))
