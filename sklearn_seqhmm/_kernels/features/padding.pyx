"""Padding: a run of one frame at either end of a sequence.

A frame is *flat* if all its features hold one value; with a single feature, only if that
value is zero.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals

from ..core.memory cimport Arena
from ..core.sequences cimport Sequence, Sequences, read_value

import numpy as np

cnp.import_array()


cdef inline bint is_flat(const Sequence* sequence, Py_ssize_t t, Py_ssize_t D) noexcept nogil:
    cdef double value = read_value(sequence, t, 0)
    cdef Py_ssize_t d
    for d in range(1, D):
        if read_value(sequence, t, d) != value:
            return False
    return value - value == 0 if D > 1 else value == 0  # infinity is rejected later


cdef inline bint is_repeat(const Sequence* sequence, Py_ssize_t t, Py_ssize_t D) noexcept nogil:
    cdef Py_ssize_t d
    for d in range(D):
        if read_value(sequence, t, d) != read_value(sequence, t - 1, d):
            return False
    return True


def find_flats_and_repeats(Sequences sequences not None, weights):
    """Return whether any frame is flat, and whether any repeats the previous frame."""
    cdef Arena arena = Arena()
    cdef const double* weight = arena.as_doubles(weights, sequences.count)
    cdef Py_ssize_t D = sequences.n_features, i, t
    cdef const Sequence* sequence
    cdef bint has_flats = False, has_repeats = False
    for i in range(sequences.count):
        sequence = sequences.table + i
        if weight[sequence.index] == 0:
            continue
        for t in range(sequence.n_frames):
            has_flats = has_flats or is_flat(sequence, t, D)
            has_repeats = has_repeats or (t > 0 and is_repeat(sequence, t, D))
            if t % 2**20 == 0:
                PyErr_CheckSignals()
    return has_flats, has_repeats


def measure_padding(Sequences sequences not None, bint flats, bint repeats):
    """Count the frames of padding at the start and at the end, as (2, n_sequences).

    With `flats`, padding is an entire run of a flat frame. With `repeats`, it is all but one
    frame of any other run. A constant sequence has none, and at least one frame remains.
    """
    cdef cnp.ndarray counts = np.zeros((2, sequences.count), np.intp)
    cdef Py_ssize_t* out = <Py_ssize_t*>counts.data
    cdef Py_ssize_t D = sequences.n_features, i, n, head, tail
    cdef const Sequence* sequence
    for i in range(sequences.count):
        sequence = sequences.table + i
        n, head, tail = sequence.n_frames, 1, 1
        while head < n and is_repeat(sequence, head, D):
            head += 1
        if head == n:
            continue
        while is_repeat(sequence, n - tail, D):
            tail += 1
        if not (flats and is_flat(sequence, 0, D)):
            head = (head - 1) * repeats
        if not (flats and is_flat(sequence, n - 1, D)):
            tail = (tail - 1) * repeats
        out[sequence.index] = head
        out[sequences.count + sequence.index] = min(tail, n - head - 1)
    return counts
