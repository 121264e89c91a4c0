"""A table of descriptors of the input arrays."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from libc.string cimport memcpy

from .memory cimport MAX_LANES, Arena

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject*, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*, void*, int, void*
    )


cdef inline bint is_readable(item, int ndim):
    """Return whether the kernels can read `item` without converting it."""
    if not cnp.PyArray_CheckExact(item) or cnp.PyArray_NDIM(item) != ndim:
        return False
    return cnp.PyArray_ISBEHAVED_RO(item) and cnp.PyArray_TYPE(item) in (
        cnp.NPY_DOUBLE, cnp.NPY_FLOAT, cnp.NPY_LONGLONG, cnp.NPY_LONG, cnp.NPY_INT,
        cnp.NPY_SHORT, cnp.NPY_BYTE, cnp.NPY_UBYTE, cnp.NPY_BOOL,
    )


cdef inline Sequence describe(cnp.ndarray array, Py_ssize_t index) noexcept:
    """Describe a 2-D array, or one slice of a 3-D array."""
    cdef int axis = array.ndim - 2
    return Sequence(
        array.data + index * array.strides[0],
        array.shape[axis],
        array.strides[axis],
        array.strides[axis + 1],
        0,
        0,
        0,
        -1,
        cnp.PyArray_TYPE(array),
    )


cdef inline bint is_readable_sequence(item, int ndim, Py_ssize_t n_features):
    return (
        is_readable(item, ndim)
        and cnp.PyArray_DIM(item, ndim - 2) > 0
        and cnp.PyArray_DIM(item, ndim - 1) == n_features
    )


def find_nonconforming(list items, Py_ssize_t n_features):
    """Return the indices of the items that are not readable sequences of `n_features`."""
    return [i for i in range(len(items)) if not is_readable_sequence(items[i], 2, n_features)]


cpdef bint is_chunk(item, Py_ssize_t n_features):
    """Return whether `item` is a readable, possibly empty, array of `n_features` columns."""
    return is_readable(item, 2) and cnp.PyArray_DIM(item, 1) == n_features


cpdef to_readable(cnp.ndarray array):
    """Return `array` itself if the kernels can read it, and otherwise a float64 copy."""
    return array if is_readable(array, array.ndim) else np.array(array, np.float64)


cdef inline Sequence make_padding(Sequence sequence) noexcept nogil:
    """Return an empty descriptor that pads a table. Its first frame remains readable."""
    sequence.n_frames = sequence.frame_step = 0
    return sequence


@cython.final
cdef class Sequences:
    """A table of sequences, from a list of 2-D arrays or from one 3-D array.

    The table is sorted by decreasing length, and the kernels process ranges of it.
    """

    def __init__(self, arrays):
        # Arrays that have been sent to another process may arrive unaligned.
        if cnp.PyArray_Check(arrays) and arrays.ndim == 3:
            arrays = to_readable(arrays)
        else:
            arrays = [to_readable(a) for a in arrays]
        if not (len(arrays) and fill_table(self, arrays, arrays[0].shape[1])):
            raise ValueError("arrays must be one or more non-empty sequences of equal n_features.")

    def select_chunks(self, sequence_indices, begins, ends):
        """Return a table whose entry i is frames begins[i]:ends[i] of sequence_indices[i]."""
        cdef Py_ssize_t n = len(sequence_indices), i
        cdef Arena arena = Arena()
        cdef const Py_ssize_t* sequence_index = arena.as_indices(sequence_indices, n)
        cdef const Py_ssize_t* begin = arena.as_indices(begins, n)
        cdef const Py_ssize_t* end = arena.as_indices(ends, n)
        cdef Sequence** unsorted = <Sequence**>arena.allocate(self.count, sizeof(Sequence*))
        cdef Sequences chunks = Sequences.__new__(Sequences)
        chunks.reserve(self.arrays, n, self.n_features)
        for i in range(self.count):
            unsorted[self.table[i].index] = self.table + i
        for i in range(n):
            if not (
                0 <= sequence_index[i] < self.count
                and 0 <= begin[i] < end[i] <= unsorted[sequence_index[i]].n_frames
            ):
                raise IndexError(
                    f"Chunk {i}, frames {begin[i]}:{end[i]} of sequence {sequence_index[i]}, "
                    "is out of bounds."
                )
            chunks.table[i] = unsorted[sequence_index[i]][0]
            chunks.table[i].data += begin[i] * chunks.table[i].frame_step
            chunks.table[i].first_frame += begin[i]
            chunks.table[i].n_frames = end[i] - begin[i]
        chunks.finish()
        chunks.source = self
        return chunks

    cdef reserve(self, arrays, Py_ssize_t count, Py_ssize_t n_features):
        if count == 0:
            raise ValueError("A table needs at least one sequence, got 0.")
        self.arrays, self.count, self.n_features = arrays, count, n_features
        self.arena = Arena()
        self.table = <Sequence*>self.arena.allocate(count + 2 * MAX_LANES, sizeof(Sequence))

    cdef finish(self):
        """Set the indices, offsets and lengths, then sort and pad the table."""
        cdef cnp.npy_intp count = self.count
        cdef Sequence* table = self.table
        cdef Py_ssize_t i, n_frames = 0, max_length = 0
        cdef bint is_sorted = True, is_one_dtype = True
        self.lengths = self.sorted_lengths = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INTP, 0)
        cdef Py_ssize_t* lengths = <Py_ssize_t*>cnp.PyArray_DATA(self.lengths)
        for i in range(count):
            table[i].index, table[i].offset, lengths[i] = i, n_frames, table[i].n_frames
            n_frames += lengths[i]
            max_length = max(max_length, lengths[i])
            is_sorted &= i == 0 or lengths[i] <= lengths[i - 1]
            is_one_dtype &= table[i].dtype == table.dtype
        self.n_frames, self.max_length = n_frames, max_length
        if not is_sorted:
            self.sort()
        for i in range(count, count + 2 * MAX_LANES):
            table[i] = make_padding(table[count - 1])
        self.is_one_dtype = is_one_dtype

    def compute_lane_utilization(self, Py_ssize_t n_lanes):
        """Return the lane utilization with one sequence per lane, or 0 for mixed dtypes."""
        cdef Py_ssize_t n_slots = 0, i
        for i in range((self.count + n_lanes - 1) // n_lanes):
            n_slots += n_lanes * self.table[i * n_lanes].n_frames
        return self.is_one_dtype * self.n_frames / <double>n_slots

    cdef sort(self):
        cdef Arena arena = Arena()
        cdef Sequence* unsorted = <Sequence*>arena.allocate(self.count, sizeof(Sequence))
        memcpy(unsorted, self.table, self.count * sizeof(Sequence))
        # NumPy sorts narrow integers by radix.
        keys = (self.max_length - self.lengths).astype(np.min_scalar_type(self.max_length))
        order = keys.argsort(kind="stable")
        cdef const Py_ssize_t* index = arena.as_indices(order, self.count)
        cdef Py_ssize_t i
        for i in range(self.count):
            self.table[i] = unsorted[index[i]]
        self.sorted_lengths = self.lengths[order]

    @property
    def has_unseen(self):
        """Whether a kernel read an unseen category, in this table or a derived one."""
        return self.saw_unseen

    @has_unseen.setter
    def has_unseen(self, bint value):
        if value:  # never cleared, so that one thread cannot reset another's flag
            self.saw_unseen = True
            if self.source is not None:
                self.source.has_unseen = True

    @property
    def has_missing(self):
        """Whether a scoring pass read NaN, in this table or a derived one."""
        return self.saw_missing

    @has_missing.setter
    def has_missing(self, bint value):
        if value:
            self.saw_missing = True
            if self.source is not None:
                self.source.has_missing = True

    @property
    def has_outliers(self):
        """Whether a pass over all paths detected an outlier, in this table or a derived one."""
        return self.saw_outlier

    @has_outliers.setter
    def has_outliers(self, bint value):
        if value:
            self.saw_outlier = True
            if self.source is not None:
                self.source.has_outliers = True

    def __len__(self):
        return self.count

    cdef check_range(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t batch_size):
        if not 0 <= start <= stop <= self.count:
            raise IndexError(
                f"The range {start}:{stop} is out of bounds for {self.count} sequences."
            )
        cdef bint is_misaligned = start % batch_size or stop % batch_size and stop < self.count
        if batch_size > 1 and (is_misaligned or not self.is_one_dtype):
            raise ValueError(
                f"The range {start}:{stop} does not divide into batches of {batch_size}."
            )

    def count_weighted_frames(self, weights):
        """Return the weighted number of frames, given one weight per sequence."""
        cdef Arena arena = Arena()
        cdef const double* weight = arena.as_doubles(weights, self.count)
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(self.count):
            total += weight[self.table[i].index] * self.table[i].n_frames
        return total

    def get_indices(self, Py_ssize_t start, Py_ssize_t stop):
        """Return the input-order indices of the table entries `start` to `stop`."""
        self.check_range(start, stop, 1)
        return [self.table[i].index for i in range(start, stop)]

    def split(self, cnp.ndarray joined not None):
        """Split an array with one row per frame into an object array of views."""
        cdef cnp.npy_intp shape[2]
        cdef Py_ssize_t i
        if not 1 <= joined.ndim <= 2 or joined.shape[0] != self.n_frames:
            raise ValueError(
                f"joined must have {self.n_frames} rows, got shape {(<object>joined).shape}."
            )
        shape[1] = joined.shape[joined.ndim - 1]
        cdef cnp.ndarray views = np.empty(self.count, object)
        cdef PyObject** slots = <PyObject**>views.data
        cdef char* data = joined.data
        cdef cnp.dtype dtype = (<object>joined).dtype
        for i in range(self.count):
            shape[0] = (<Py_ssize_t*>cnp.PyArray_DATA(self.lengths))[i]
            Py_INCREF(dtype)  # the new array steals a reference
            view = PyArray_NewFromDescr(
                <PyTypeObject*>cnp.ndarray, dtype, joined.ndim, shape, joined.strides,
                data, cnp.PyArray_FLAGS(joined) & cnp.NPY_ARRAY_WRITEABLE, NULL,
            )
            data += shape[0] * joined.strides[0]
            cnp.set_array_base(view, joined)
            Py_XDECREF(slots[i])
            Py_INCREF(view)
            slots[i] = <PyObject*>view
        return views


cdef bint fill_table(Sequences sequences, arrays, Py_ssize_t n_features) except -1:
    """Describe a 3-D array or a list of 2-D arrays; return False if one is not readable."""
    cdef bint is_stacked = cnp.PyArray_Check(arrays)
    cdef Py_ssize_t i
    arrays = arrays if is_stacked else tuple(arrays)
    sequences.reserve(arrays, len(arrays), n_features)
    for i in range(sequences.count):
        array = arrays if is_stacked else (<tuple>arrays)[i]
        if not (is_stacked and i or is_readable_sequence(array, 2 + is_stacked, n_features)):
            return False
        sequences.table[i] = describe(<cnp.ndarray>array, i if is_stacked else 0)
        sequences.table[i].source_index = i
    sequences.finish()
    return True


def wrap_without_copy(items, Py_ssize_t n_features):
    """Return a table of `items` if all are readable with `n_features` columns, or None."""
    cdef Sequences sequences = Sequences.__new__(Sequences)
    return sequences if fill_table(sequences, items, n_features) else None


cdef describe_chunk(frames, Py_ssize_t n_features, Sequence* table):
    """Fill `table` with the descriptor of `frames`, followed by an empty one."""
    if not is_chunk(frames, n_features):
        raise TypeError(f"frames must be a numeric array of {n_features} columns.")
    table[0] = describe(frames, 0)
    table[1] = make_padding(table[0])
