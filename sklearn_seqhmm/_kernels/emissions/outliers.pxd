cimport cython
from cpython.ref cimport PyObject

from ..core.memory cimport Arena
from ..core.simd cimport vec
from ..core.tile cimport Tile


@cython.final
cdef class OutlierDensity:
    cdef Py_ssize_t n_families  # the density covers a model's first `n_families` emissions
    cdef PyObject** families
    cdef const double* centres
    cdef const double* lows
    cdef const double* highs
    cdef double* inverse_scales
    cdef double* log_peaks
    cdef double log_weight  # log epsilon
    cdef double bound, bound_with_missing  # upper bounds on log(epsilon g)
    cdef Arena arena

    cdef void compute_log_density(self, Tile tile, vec* out) noexcept nogil
    cdef bint mask_values_out_of_range(self, Tile tile, const vec* flags) noexcept nogil
    cdef void mask_frames(self, Tile tile, const vec* flags) noexcept nogil
