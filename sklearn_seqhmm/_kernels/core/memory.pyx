"""Buffers and arrays."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.pyport cimport PY_SSIZE_T_MAX

cnp.import_array()


@cython.final
cdef class Arena:
    """Owns buffers and object references, and releases them when it is deallocated."""

    def __dealloc__(self):
        cdef void** block
        while self.last_block != NULL:
            block, self.last_block = self.last_block, <void**>self.last_block[0]
            PyMem_RawFree(block)

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t size) except NULL:
        """Allocate `count` items of `size` bytes, aligned to a cache line."""
        cdef void** block = NULL
        if 0 <= count < PY_SSIZE_T_MAX // (2 * size):
            block = <void**>PyMem_RawMalloc(count * size + 64 + sizeof(void*))
        if block == NULL:
            raise MemoryError(f"Cannot allocate {count:,} items of {size} bytes.")
        block[0], self.last_block = self.last_block, block
        return <void*>((<size_t>(block + 1) + 63) // 64 * 64)

    cdef double* allocate_filled(self, Py_ssize_t count, double value) except NULL:
        cdef double* values = <double*>self.allocate(count, sizeof(double))
        cdef Py_ssize_t i
        for i in range(count):
            values[i] = value
        return values

    cdef int* allocate_ints(self, Py_ssize_t count) except NULL:
        cdef int* values = <int*>self.allocate(count, sizeof(int))
        cdef Py_ssize_t i
        for i in range(count):
            values[i] = 0
        return values

    cdef store_reference(self, item):
        """Store a reference to `item` for the lifetime of the arena."""
        if self.references is None:
            self.references = []
        self.references.append(item)

    cdef const void* as_array(self, values, int dtype, Py_ssize_t count) except NULL:
        """Convert `values` to a C-contiguous array of `count` items, and return its data."""
        array = cnp.PyArray_FROM_OTF(
            values, dtype, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
        )
        if cnp.PyArray_SIZE(array) != count:
            raise ValueError(
                f"The model needs an array of {count} values, got shape {array.shape}."
            )
        self.store_reference(array)
        return cnp.PyArray_DATA(array)

    cdef const double* as_doubles(self, values, Py_ssize_t count) except NULL:
        return <const double*>self.as_array(values, cnp.NPY_DOUBLE, count)

    cdef const Py_ssize_t* as_indices(self, values, Py_ssize_t count) except NULL:
        return <const Py_ssize_t*>self.as_array(values, cnp.NPY_INTP, count)

    cdef const int* as_ints(self, values, Py_ssize_t count) except NULL:
        return <const int*>self.as_array(values, cnp.NPY_INT, count)


cdef cnp.ndarray make_zeros(tuple shape):
    """Return `np.zeros(shape)`, in a third of the time."""
    cdef cnp.npy_intp sizes[4]
    cdef int i
    for i in range(min(len(shape), 4)):
        sizes[i] = shape[i]
    return cnp.PyArray_ZEROS(min(len(shape), 4), sizes, cnp.NPY_DOUBLE, 0)


cdef cnp.ndarray copy_array(values):
    """Return a C-ordered copy in float64."""
    return cnp.PyArray_FROM_OTF(
        values, cnp.NPY_DOUBLE,
        cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_ENSURECOPY | cnp.NPY_ARRAY_ENSUREARRAY
        | cnp.NPY_ARRAY_FORCECAST,
    )


cdef char* get_output_data(cnp.ndarray array, int dtype, tuple shape) except NULL:
    """Validate the `dtype` and `shape` of an output array, and return its data."""
    if (
        (<object>array).shape != shape
        or not cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), dtype)
        or not cnp.PyArray_ISCARRAY(array)
    ):
        raise ValueError(
            f"The output must be a writable C-contiguous array of shape {shape}, "
            f"got shape {(<object>array).shape}."
        )
    return array.data
