# Descriptors of the input sequences, which the kernels read without copying.
#
# A *batch* is processed together: one sequence, vectorised over its states, or one sequence
# per lane, vectorised over sequences. Those are adjacent in the table, longest first.

cimport cython
cimport numpy as cnp

from .memory cimport Arena


cdef struct Sequence:
    const char* data
    Py_ssize_t n_frames, frame_step, feature_step  # strides are in bytes
    Py_ssize_t index, offset  # the numbers of sequences and frames before it in input order
    Py_ssize_t first_frame  # the index of its first frame in the source sequence
    int source_index  # of the source sequence, for error messages; -1 for a stream's chunk
    int dtype


@cython.final
cdef class Sequences:
    cdef readonly object arrays, lengths  # in input order
    cdef readonly object sorted_lengths
    cdef readonly Py_ssize_t n_features, n_frames, max_length
    cdef public Sequences source  # the table from which this one was derived, or None
    cdef bint saw_unseen, saw_missing, saw_outlier
    cdef bint is_one_dtype
    cdef Py_ssize_t count
    cdef Sequence* table
    cdef Arena arena

    cdef reserve(self, arrays, Py_ssize_t count, Py_ssize_t n_features)
    cdef finish(self)
    cdef sort(self)
    cdef check_range(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t batch_size)

cdef describe_chunk(frames, Py_ssize_t n_features, Sequence* table)


cdef inline double read_value(const Sequence* sequence, Py_ssize_t t, Py_ssize_t d) noexcept nogil:
    """Return feature `d` of frame `t`, for a pass that does not load tiles."""
    cdef const char* address = sequence.data + t * sequence.frame_step + d * sequence.feature_step
    cdef int dtype = sequence.dtype
    if dtype == cnp.NPY_DOUBLE:
        return (<const double*>address)[0]
    if dtype == cnp.NPY_FLOAT:
        return (<const float*>address)[0]
    if dtype == cnp.NPY_LONG:
        return (<const long*>address)[0]
    if dtype == cnp.NPY_LONGLONG:
        return (<const long long*>address)[0]
    if dtype == cnp.NPY_INT:
        return (<const int*>address)[0]
    if dtype == cnp.NPY_SHORT:
        return (<const short*>address)[0]
    if dtype == cnp.NPY_BYTE:
        return (<const signed char*>address)[0]
    return (<const unsigned char*>address)[0]
