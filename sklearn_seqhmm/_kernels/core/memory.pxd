# Every buffer belongs to an arena, so every allocation is checked, traced and freed.

cimport cython
cimport numpy as cnp


cdef enum:
    MAX_LANES = 8  # the maximum over CPU levels; buffers are padded by this many doubles


@cython.final
cdef class Arena:
    cdef void** last_block  # linked list: each block starts with the address of the previous one
    cdef list references

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t size) except NULL
    cdef double* allocate_filled(self, Py_ssize_t count, double value) except NULL
    cdef int* allocate_ints(self, Py_ssize_t count) except NULL
    cdef store_reference(self, item)
    cdef const void* as_array(self, values, int dtype, Py_ssize_t count) except NULL
    cdef const double* as_doubles(self, values, Py_ssize_t count) except NULL
    cdef const Py_ssize_t* as_indices(self, values, Py_ssize_t count) except NULL
    cdef const int* as_ints(self, values, Py_ssize_t count) except NULL

cdef cnp.ndarray make_zeros(tuple shape)
cdef cnp.ndarray copy_array(values)
cdef char* get_output_data(cnp.ndarray array, int dtype, tuple shape) except NULL
