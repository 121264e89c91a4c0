# Transpose frames of any strides and dtype into one row of doubles per feature.
#
# The SIMD dtypes are transposed in registers, in square blocks, if enough values are
# contiguous. Those functions return 0 times the sum of the values read, which is NaN if any
# value is not finite.

cimport numpy as cnp

from .memory cimport MAX_LANES
from .sequences cimport Sequence
from .simd cimport (
    LANES, ROW_STRIDE, TILE, count_vectors, get_batch_size, load_floats, load_longs, prefetch,
    splat, sum_lanes, transpose, vec,
)


cdef struct View:
    const Sequence* batch
    bint over_sequences
    Py_ssize_t begin, n_vectors, n_features
    Py_ssize_t prefetch_distance  # prefetch distance in frames, for wide frames; 0 for none

ctypedef fused simd_number:
    double
    float
    long

ctypedef fused number:
    double
    float
    long long
    long
    int
    short
    signed char
    unsigned char


cdef inline bint transpose_frames(const View* view, double* rows) noexcept nogil:
    """Fill `rows` from a view of a batch; return whether all the values are finite."""
    cdef int dtype = view.batch.dtype
    if dtype == cnp.NPY_DOUBLE:
        return sum_lanes(transpose_blocks(<double>0, view, rows)) == 0
    if dtype == cnp.NPY_FLOAT:
        return sum_lanes(transpose_blocks(<float>0, view, rows)) == 0
    if dtype == cnp.NPY_LONG:
        transpose_blocks(<long>0, view, rows)
    elif dtype == cnp.NPY_LONGLONG:
        transpose_values(<long long>0, view, rows)
    elif dtype == cnp.NPY_INT:
        transpose_values(<int>0, view, rows)
    elif dtype == cnp.NPY_SHORT:
        transpose_values(<short>0, view, rows)
    elif dtype == cnp.NPY_BYTE:
        transpose_values(<signed char>0, view, rows)
    else:
        transpose_values(<unsigned char>0, view, rows)
    return True


cdef inline const char* get_frame(const Sequence* sequence, Py_ssize_t t) noexcept nogil:
    """Return the address of frame `t`, clamped to the last frame."""
    return sequence.data + min(t, sequence.n_frames - 1) * sequence.frame_step


cdef inline vec transpose_blocks(
    simd_number type_tag, const View* view, double* rows
) noexcept nogil:
    cdef const Sequence* batch = view.batch
    cdef Py_ssize_t D = view.n_features, n = view.n_vectors, size = sizeof(type_tag), d, v
    cdef const char* runs[MAX_LANES]
    cdef vec nan_check = splat(0.0), x
    cdef bint is_full = view.over_sequences and batch[LANES - 1].n_frames >= view.begin + n
    cdef bint is_row_major = True, is_column_major = is_full and n >= LANES
    cdef bint is_contiguous = is_full and n * D >= LANES
    cdef int i
    for i in range(get_batch_size(view.over_sequences)):
        is_row_major &= batch[i].feature_step == size
        is_column_major &= batch[i].frame_step == size
        is_contiguous &= batch[i].frame_step == D * size
    if is_column_major:  # as in a DataFrame
        for d in range(D):
            for i in range(LANES):
                runs[i] = batch[i].data + view.begin * size + d * batch[i].feature_step
            # There are too many streams for the hardware prefetcher.
            nan_check += transpose_runs(
                type_tag, runs, 0, n, 1, 2 * n * size, rows + d * ROW_STRIDE
            )
    elif is_row_major and is_contiguous and D >= LANES:
        for i in range(LANES):
            runs[i] = batch[i].data + view.begin * D * size
        for v in range(n):
            nan_check += transpose_runs(
                type_tag, runs, v * D, D, 0, view.prefetch_distance * D * size, rows + v * LANES
            )
    elif is_row_major and D >= LANES:
        for v in range(n):
            for i in range(LANES):
                runs[i] = (
                    get_frame(batch + i, view.begin + v) if view.over_sequences
                    else get_frame(batch, view.begin + v * LANES + i)
                )
            nan_check += transpose_runs(
                type_tag, runs, 0, D, 0, view.prefetch_distance * batch.frame_step, rows + v * LANES
            )
    elif is_row_major and is_contiguous:
        for i in range(LANES):
            runs[i] = batch[i].data + view.begin * D * size
        nan_check = transpose_runs(type_tag, runs, 0, n * D, D, 0, rows)
    else:
        transpose_values(type_tag, view, rows)
        if simd_number is not long:
            for d in range(D):
                x = splat(0.0)
                for v in range(n):
                    x += (<const vec*>(rows + d * ROW_STRIDE))[v] * 0.0
                nan_check += x
    return nan_check


cdef inline vec transpose_runs(
    simd_number type_tag, const char** runs, Py_ssize_t skip, int count, int width,
    Py_ssize_t prefetch_bytes,
    double* rows,
) noexcept nogil:
    """Transpose one contiguous run per lane: frames of `width` features, or one frame if 0.

    Each run starts after `skip` values. `prefetch_bytes` is the prefetch distance, or 0.
    """
    cdef vec block[MAX_LANES]
    cdef vec nan_check = splat(0.0)
    cdef Py_ssize_t offset
    cdef int first, k, i, v, d
    for k in range(count_vectors(count)):
        first = min(k * LANES, count - LANES)  # the last block overlaps its neighbour
        offset = (skip + first) * sizeof(type_tag)
        for i in range(LANES):
            if simd_number is double:
                block[i] = (<const vec*>(runs[i] + offset))[0]
            elif simd_number is float:
                block[i] = load_floats(<const float*>(runs[i] + offset))
            else:
                block[i] = load_longs(<const long*>(runs[i] + offset))
        if prefetch_bytes:
            for i in range(LANES):
                prefetch(runs[i] + offset + prefetch_bytes)
        transpose(block)
        v = first // width if width else 0
        d = first - v * width
        for i in range(LANES):
            (<vec*>(rows + <Py_ssize_t>d * ROW_STRIDE))[v] = block[i]
            d += 1
            if width and d == width:
                v, d = v + 1, 0
        for i in range(LANES // 2):
            block[i] = block[i] * 0.0 + block[i + LANES // 2]
        for i in range(1, LANES // 2):
            block[0] = block[i] * 0.0 + block[0]
        nan_check += block[0] * 0.0
    return nan_check


cdef inline void transpose_values(number type_tag, const View* view, double* rows) noexcept nogil:
    cdef int i
    if not view.over_sequences:
        copy_values(type_tag, 1, view.n_vectors * LANES, view, view.batch, rows)
    elif view.n_vectors == TILE // LANES:
        for i in range(LANES):
            copy_values(type_tag, LANES, TILE // LANES, view, view.batch + i, rows + i)
    else:
        for i in range(LANES):
            copy_values(type_tag, LANES, view.n_vectors, view, view.batch + i, rows + i)


cdef inline void copy_values(
    number type_tag, int stride, Py_ssize_t count, const View* view, const Sequence* sequence,
    double* out,
) noexcept nogil:
    """Copy `count` frames of one sequence, value by value, at a stride of `stride` doubles."""
    cdef Py_ssize_t step = sequence.frame_step, feature_step = sequence.feature_step, t
    cdef Py_ssize_t last = max(sequence.n_frames - 1 - view.begin, 0)
    cdef const char* source = get_frame(sequence, view.begin)
    cdef const double* stop = out + view.n_features * ROW_STRIDE
    while out < stop:
        if last < count - 1:
            for t in range(count):
                out[t * stride] = (<const number*>(source + min(t, last) * step))[0]
        elif stride == 1 and step == sizeof(type_tag):  # this loop vectorises
            for t in range(count):
                out[t] = (<const number*>source)[t]
        else:
            for t in range(count):
                out[t * stride] = (<const number*>(source + t * step))[0]
        source += feature_step
        out += ROW_STRIDE
