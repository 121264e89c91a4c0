"""The first pass over the training data: the moments and range of each feature."""

cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.math cimport INFINITY, M_LN2, NAN, exp, isnan, sqrt

from ..core.interrupts cimport InterruptCheck, count_work
from ..core.memory cimport Arena, make_zeros
from ..core.sequences cimport Sequences
from ..core.simd cimport (
    LANES, ROW_STRIDE, TILE, find_lane_max, get_lane_indices, if_equal, if_less, mantissa,
    shift_bits_right, splat, sum_lanes, vec, vlog, vmax,
)
from ..core.tile cimport Tile, mask_unused_lanes, prefetch_frames

cnp.import_array()

# Beyond these, variances and their floors would leave the range of float64.
cdef double MIN_VARIANCE = 1e-280, MAX_VARIANCE = 1e280


cdef struct Moments:
    double origin  # a value that was observed
    double count, first, second  # of the observed values, about the origin
    double n_steps, log_steps  # of the non-zero steps between frames, in a quarter of the tiles
    double negated_min, max_value  # the negated minimum, and the maximum


def compute_feature_moments(
    Sequences sequences not None, Py_ssize_t start, Py_ssize_t stop, weights,
    Py_ssize_t n_features, poll,
):
    """Return `Moments` for each of the first features, as (n_features, 8) weighted sums."""
    sequences.check_range(start, stop, 1)
    n_features = min(n_features, sequences.n_features)
    cdef Arena arena = Arena()
    cdef Tile tile = Tile(sequences.n_features)
    cdef InterruptCheck interrupts = InterruptCheck(<PyObject*>poll, 0)
    cdef const double* sequence_weights = arena.as_doubles(weights, sequences.count)
    cdef double* origins = arena.allocate_filled(n_features, NAN)
    cdef vec* sums = <vec*>arena.allocate_filled(7 * n_features * LANES, 0)
    cdef Py_ssize_t i, d, t, begin
    cdef double* row
    cdef double weight
    for d in range(n_features):
        sums[7 * d + 5] = sums[7 * d + 6] = splat(-INFINITY)
    with nogil:
        for i in range(start, stop):
            begin, weight = 0, sequence_weights[sequences.table[i].index]
            while begin < sequences.table[i].n_frames:
                tile.load(sequences.table + i, begin)
                count_work(&interrupts, 4 * TILE * tile.n_features)
                begin += tile.n_frames
                if weight == 0:  # loaded only to reject infinity
                    continue
                for d in range(n_features):
                    prefetch_frames(tile, n_features - d)
                    row = tile.values + d * ROW_STRIDE
                    t = tile.n_frames
                    while t and isnan(origins[d]):
                        t -= 1
                        origins[d] = row[t]
                    add_row(tile, row, origins[d], weight, sums + 7 * d)
                    if (begin - tile.n_frames) % (4 * TILE) == 0:
                        add_steps(tile, row, weight, sums + 7 * d)
    cdef cnp.ndarray result = make_zeros((n_features, 8))
    cdef double* out = <double*>result.data
    for d in range(n_features):
        out[8 * d] = origins[d]
        for i in range(7):
            out[8 * d + 1 + i] = (
                sum_lanes(sums[7 * d + i]) if i < 5 else find_lane_max(sums[7 * d + i])
            )
    return result


def pool_moments(list partial_moments, fallback):
    """Return each feature's mean, variance, geometric mean step, `varies`, minimum and maximum.

    A constant feature gets variance 1, and one that is never observed the `fallback` mean.
    """
    cdef Py_ssize_t D = len(partial_moments[0]), n = len(partial_moments), d, i
    cdef Arena arena = Arena()
    cdef const Moments** parts = <const Moments**>arena.allocate(n, sizeof(Moments*))
    for i in range(n):
        parts[i] = <const Moments*>arena.as_doubles(partial_moments[i], 8 * D)
    cdef cnp.ndarray means = make_zeros((D,)), variances = make_zeros((D,))
    cdef cnp.ndarray steps = make_zeros((D,))
    cdef cnp.ndarray minima = make_zeros((D,)), maxima = make_zeros((D,))
    cdef cnp.ndarray varies = cnp.PyArray_ZEROS(1, means.shape, cnp.NPY_BOOL, 0)
    cdef const double* fallback_means = arena.as_doubles(fallback, D)
    cdef Moments total
    cdef double variance, step
    for d in range(D):
        total = Moments(0, 0, 0, 0, 0, 0, -INFINITY, -INFINITY)
        for i in range(n):
            merge_moments(&total, parts[i] + d)
        variance = total.second / total.count if total.count else 0
        if not variance < MAX_VARIANCE:
            raise ValueError(
                f"Feature {d} spreads over more than 1e140, so float64 cannot hold its "
                "variance. Give it in a larger unit."
            )
        varies.data[d] = not variance <= MIN_VARIANCE
        variance = variance if varies.data[d] else 1
        step = exp(total.log_steps / total.n_steps) if total.n_steps and varies.data[d] else 0
        (<double*>means.data)[d] = total.origin if total.count else fallback_means[d]
        (<double*>variances.data)[d] = variance
        (<double*>steps.data)[d] = max(step if step > 0 else sqrt(variance), 1e-20 * sqrt(variance))
        if total.count:
            (<double*>minima.data)[d], (<double*>maxima.data)[d] = (
                -total.negated_min, total.max_value
            )
    return means, variances, steps, varies, minima, maxima


cdef void merge_moments(Moments* total, const Moments* part) noexcept:
    """Merge `part` into `total`, whose origin is its mean. A constant keeps zero variance."""
    if not part.count > 0:
        return
    cdef double shift = part.first / part.count, fraction = part.count / (total.count + part.count)
    cdef double mean_difference = part.origin - total.origin + shift
    total.second += (
        part.second - part.first * shift
        + mean_difference * (mean_difference * fraction * total.count)
    )
    total.origin += mean_difference * fraction
    total.count += part.count
    total.n_steps += part.n_steps
    total.log_steps += part.log_steps
    total.negated_min, total.max_value = (
        max(total.negated_min, part.negated_min), max(total.max_value, part.max_value)
    )


cdef inline void add_row(
    Tile tile, const double* row, double origin, double weight, vec* sums
) noexcept nogil:
    cdef Py_ssize_t v
    cdef vec zero = splat(0.0), one = splat(1.0), x, observed
    cdef vec count = zero, first = zero, second = zero, negated_min = sums[5], max_value = sums[6]
    cdef bint is_complete = tile.n_frames == TILE and not tile.has_missing
    for v in range(tile.n_vectors):
        x, observed = (<const vec*>row)[v], one
        if not is_complete:
            observed = if_equal(x, x, mask_unused_lanes(tile, v, one), zero)
            x = if_less(zero, observed, x, splat(origin))
        negated_min, max_value = vmax(-x, negated_min), vmax(x, max_value)  # vmax ignores NaN
        x = x - origin if is_complete else if_less(zero, observed, x - origin, zero)
        count += observed
        first += x
        second += x * x
    sums[0] += count * weight
    sums[1] += first * weight
    sums[2] += second * weight
    sums[5], sums[6] = negated_min, max_value


cdef inline void add_steps(Tile tile, const double* row, double weight, vec* sums) noexcept nogil:
    """Count the steps, and add their logs:  sum log(m 2^k) = log(prod m) + log(2) sum k."""
    cdef Py_ssize_t v
    cdef vec zero = splat(0.0), one = splat(1.0), count = zero, exponents = zero, product = one
    cdef vec step, observed
    for v in range(tile.n_vectors):
        step = (<const vec*>(row + 1))[v] - (<const vec*>row)[v]
        step = vmax(step, -step) * 18014398509481984.0  # 2**54, so that none is subnormal
        observed = if_less(get_lane_indices(), splat(tile.n_frames - 1 - v * LANES), step, zero)
        count += if_less(zero, observed, one, zero)
        step = if_less(zero, observed, step, splat(18014398509481984.0))
        product *= mantissa(step)
        exponents += shift_bits_right(step) - 4503599627371573.0  # 2**52 + 1023 + 54
    sums[3] += count * weight
    sums[4] += (vlog(product) + exponents * M_LN2) * weight
