"""Runs of one exact value, such as padding, digital silence or an idle sensor."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, isnan

from ..core.memory cimport Arena
from ..core.sequences cimport Sequence, Sequences
from ..core.simd cimport LANES, ROW_STRIDE, find_lane_max, if_equal, if_less, splat, vec
from ..core.tile cimport Tile

import numpy as np

cnp.import_array()


cdef inline bint has_no_repeats(
    Tile tile, const double* row, double before, const double* values, Py_ssize_t n_values
) noexcept:
    """Return whether `row` has no consecutive repeat, and no element of `values`."""
    cdef vec x, repeats, matches = splat(0.0), one = splat(1.0)
    cdef Py_ssize_t v, k
    for v in range(tile.n_vectors):
        x = (<const vec*>row)[v]
        repeats = if_equal(x, (<const vec*>(row + 1))[v], one, matches)
        matches = if_less(splat(v + 1.0 / LANES), tile.ends, repeats, matches)
        for k in range(n_values):
            matches = if_equal(x, splat(values[k]), one, matches)
    return row[0] != before and find_lane_max(matches) == 0


def find_runs(Sequences sequences not None, weights, Py_ssize_t min_length):
    """Find the runs of at least `min_length` equal values in each feature.

    Returns a list of (feature, value, weighted length), and for each feature the
    weighted numbers of shorter runs and of the values in them, as (n_features, 2).
    """
    cdef Py_ssize_t D = sequences.n_features, i, d, t, begin, length, n_runs, n_values
    cdef Py_ssize_t skipped, rank
    cdef const Sequence* sequence
    cdef Arena arena = Arena()
    cdef Tile tile = Tile(D)
    cdef const double* weight = arena.as_doubles(weights, sequences.count)
    cdef double* last = arena.allocate_filled(D, 0)
    cdef Py_ssize_t* lengths = <Py_ssize_t*>arena.allocate(D, sizeof(Py_ssize_t))
    cdef double* row
    cdef double value
    cdef bint is_last_tile
    cdef list runs = []
    short_run_totals = np.zeros((D, 2))
    cdef double* sums = <double*>cnp.PyArray_DATA(short_run_totals)
    for rank in range(sequences.count):
        sequence = sequences.table + rank
        i = sequence.index
        begin = 0
        while begin < sequence.n_frames and weight[i]:
            tile.load(sequence, begin)
            PyErr_CheckSignals()
            is_last_tile = begin + tile.n_frames == sequence.n_frames
            for d in range(D):
                row = tile.values + d * ROW_STRIDE
                row[tile.n_frames] = NAN  # closes the sequence's last run
                value = last[d] if begin else NAN
                length = lengths[d] if begin else 0
                n_runs = n_values = 0
                skipped = 0
                if not tile.has_missing and has_no_repeats(tile, row, value, &value, 1):
                    # Every run has length 1; only the last may continue in the next tile.
                    n_runs = n_values = skipped = tile.n_frames - 1
                for t in range(skipped, tile.n_frames + is_last_tile):
                    if row[t] == value:
                        length += 1
                        continue
                    if length >= min_length:
                        runs.append((d, value, length * weight[i]))
                    elif not isnan(value):
                        n_runs += 1
                        n_values += length
                    value, length = row[t], 1
                last[d], lengths[d] = value, length
                sums[2 * d] += n_runs * weight[i]
                sums[2 * d + 1] += n_values * weight[i]
            begin += tile.n_frames
    return runs, short_run_totals


def mask_constant_runs(Sequences sequences not None, features, values, before):
    """Replace constant runs by NaN, in copies of the sequences that have any.

    In each of `features`, a value is masked if it is in that feature's row of `values` or equals
    the previous value; `before` is the frame before each sequence. Returns the sequences, and the
    counts of masked values, as (n_sequences, len(features)).
    """
    cdef Py_ssize_t n = len(features), width = values.shape[1], D = sequences.n_features
    cdef Py_ssize_t i, f, t, k, begin, rank
    cdef const Sequence* sequence
    cdef Arena arena = Arena()
    cdef Tile tile = Tile(D)
    cdef const int* columns = arena.as_ints(features, n)
    cdef const double* run_values = arena.as_doubles(values, n * width)
    cdef const double* first = arena.as_doubles(before, D)
    cdef double* last = arena.allocate_filled(n, 0)
    cdef const double* row
    cdef double* copy
    cdef double previous
    cdef bint is_masked
    cdef list arrays = list(sequences.arrays)
    counts = np.zeros((sequences.count, n))
    cdef double* count = <double*>cnp.PyArray_DATA(counts)
    for f in range(n):
        if not 0 <= columns[f] < D:
            raise ValueError(f"features must be from 0 to {D - 1}, got {columns[f]}.")
    for rank in range(sequences.count):
        sequence = sequences.table + rank
        i = sequence.index
        begin, copy = 0, NULL
        while begin < sequence.n_frames:
            tile.load(sequence, begin)
            PyErr_CheckSignals()
            for f in range(n):
                row = tile.values + columns[f] * ROW_STRIDE
                previous = last[f] if begin else first[columns[f]]
                last[f] = row[tile.n_frames - 1]
                if has_no_repeats(tile, row, previous, run_values + f * width, width):
                    continue
                for t in range(tile.n_frames):
                    is_masked = row[t] == previous
                    for k in range(f * width, (f + 1) * width):
                        is_masked |= row[t] == run_values[k]
                    previous = row[t]
                    if is_masked:
                        if copy == NULL:
                            arrays[i] = np.array(arrays[i], np.float64, order="C")
                            copy = <double*>cnp.PyArray_DATA(arrays[i])
                        copy[(begin + t) * D + columns[f]] = NAN
                        count[i * n + f] += 1
            begin += tile.n_frames
    masked = Sequences(arrays)
    masked.source = sequences
    return masked, counts
