from .exponential cimport Exponential
from ..core.tile cimport Tile


cdef class PointMasses(Exponential):
    cdef Py_ssize_t n_masks, width  # `width` bounds all the column indices
    cdef const Py_ssize_t* term_columns
    cdef const double* term_values
    cdef const Py_ssize_t* mask_columns
    cdef const double* mask_values

    cdef void mask_tile(self, Tile tile) noexcept nogil
