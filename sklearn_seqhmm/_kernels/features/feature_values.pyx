"""The resolution and robust range of each feature, from a sorted sample of its values."""

cimport numpy as cnp
from libc.math cimport INFINITY, exp, isnan, log

from ..core.memory cimport Arena, make_zeros
from ..core.sequences cimport Sequence, Sequences, read_value

cnp.import_array()


cdef enum:
    SAMPLE_SIZE = 512  # frames; bounds the cost of the sort
    MIN_CLUSTER_SIZE = 4  # distinct values, below which a variance is unreliable

# A cluster ends at a gap this many times the geometric mean gap. Among uniform draws,
# one gap in e^20 is as wide.
cdef double CLUSTER_GAP_RATIO = 35


def profile_values(
    Sequences sequences not None, weights, means, variances, steps, varies, minima, maxima
):
    """Return the last five fields of `Scale`, from its first six and a sample.

    The resolution is an upper bound, or 0 if no value recurs in the sample.
    """
    cdef Py_ssize_t D = len(minima), d, n, n_drawn
    cdef Arena arena = Arena()
    cdef const double* lows = arena.as_doubles(minima, D)
    cdef const double* highs = arena.as_doubles(maxima, D)
    cdef cnp.ndarray sample = make_zeros((D, min(sequences.n_frames, SAMPLE_SIZE) + 2))
    cdef cnp.ndarray result = make_zeros((5, D))
    cdef double* out = <double*>result.data
    cdef const double* variance = arena.as_doubles(variances, D)
    cdef const double* step = arena.as_doubles(steps, D)
    cdef const char* is_varying = <const char*>arena.as_array(varies, cnp.NPY_BOOL, D)
    cdef double* values
    cdef double low, high, local_variance, tail_extent
    draw_values(sequences, arena.as_doubles(weights, sequences.count), sample)
    for d in range(D):  # the extremes include a rare binary value that the sample misses
        values = <double*>sample.data + d * sample.shape[1]
        values[0], values[1] = lows[d], highs[d]
    cnp.PyArray_Sort(sample, 1, cnp.NPY_QUICKSORT)
    for d in range(D):
        values, n = <double*>sample.data + d * sample.shape[1], sample.shape[1]
        while n > 1 and isnan(values[n - 1]):
            n -= 1
        low, high = values[(n - 1) // 8], values[n - 1 - (n - 1) // 8]
        # The extremes were added to the sample, so one duplicate of each is not a tie.
        n_drawn = n - (values[0] == values[1]) - (n > 1 and values[n - 1] == values[n - 2])
        n = remove_duplicates(values, n)
        if is_varying[d] and n < n_drawn:
            out[d] = find_min_gap(values, n)
        # Widely separated levels must not raise the floor above the within-level variances.
        local_variance = min(step[d] * step[d], compute_cluster_variance(values, n))
        out[D + d] = min(max(100 * local_variance, 1e-40 * variance[d]), variance[d])
        tail_extent = max(highs[d] - high, low - lows[d])
        out[2 * D + d], out[3 * D + d] = low, high
        out[4 * D + d] = tail_extent / (high - low) if tail_extent > 0 else 0
    return result


cdef void draw_values(Sequences sequences, const double* weights, cnp.ndarray sample):
    """Fill the sample from its third column on.

    One frame is taken from each equal span, at aperiodic (golden ratio) offsets.
    """
    cdef Py_ssize_t width = sample.shape[1], n_frames = 0, offset = 0, k, i, d, t
    cdef const Sequence* sequence = sequences.table
    for i in range(sequences.count):
        n_frames += sequence[i].n_frames * (weights[sequence[i].index] > 0)
    for k in range(width - 2):
        t = <Py_ssize_t>((k + k * 0.6180339887498949 % 1) * n_frames / (width - 2))
        while weights[sequence.index] == 0 or t >= offset + sequence.n_frames:
            offset += sequence.n_frames * (weights[sequence.index] > 0)
            sequence += 1
        for d in range(sample.shape[0]):
            (<double*>sample.data)[d * width + 2 + k] = read_value(sequence, t - offset, d)


cdef Py_ssize_t remove_duplicates(double* values, Py_ssize_t n) noexcept:
    cdef Py_ssize_t count = 1, i
    for i in range(1, n):
        if values[i] > values[count - 1]:
            values[count] = values[i]
            count += 1
    return count


cdef double find_min_gap(const double* values, Py_ssize_t n) noexcept:
    """Return the minimum difference between sorted distinct values, or 0 if there is none."""
    cdef double min_gap = INFINITY
    cdef Py_ssize_t i
    for i in range(1, n):
        min_gap = min(min_gap, values[i] - values[i - 1])
    return min_gap if min_gap < INFINITY else 0


cdef double compute_cluster_variance(const double* values, Py_ssize_t n) noexcept:
    """Return the geometric mean, over the values, of the variance of their cluster."""
    cdef Py_ssize_t begin = 0, count = 0, i
    cdef double max_gap = 0, logs = 0, first = 0, second = 0, size
    for i in range(1, n):
        max_gap += log(values[i] - values[i - 1])
    max_gap = CLUSTER_GAP_RATIO * exp(max_gap / max(n - 1, 1))
    for i in range(1, n + 1):
        if i < n and values[i] - values[i - 1] <= max_gap:
            first += values[i] - values[begin]
            second += (values[i] - values[begin]) * (values[i] - values[begin])
            continue
        if i - begin >= MIN_CLUSTER_SIZE:
            size = i - begin
            logs += size * log((second - first * first / size) / size)
            count += i - begin
        begin, first, second = i, 0, 0
    return exp(logs / count) if 2 * count > n else INFINITY
