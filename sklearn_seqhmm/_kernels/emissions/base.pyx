"""The base classes of the families' kernels."""

cimport numpy as cnp

from ..core.memory cimport Arena, make_zeros
from ..core.simd cimport ROW_STRIDE, splat, sum_lanes, vec
from ..core.tile cimport Tile


cdef class Emission:
    """The log-likelihoods of some of a frame's columns."""

    def __cinit__(self):
        self.arena, self.log_column = Arena(), -1

    cdef int compute_log_likelihoods(self, Tile tile, bint add) except -1 nogil:
        raise NotImplementedError

    cdef void compute_normalised(self, Tile tile, bint in_logs) noexcept nogil:
        pass

    cdef EmissionAccumulator make_accumulator(self, bint scatter):
        """Return an empty accumulator. `scatter` requests cross-products, where supported."""
        raise NotImplementedError

    cdef int raise_support_error(
        self, Tile tile, Py_ssize_t column, const double* errors, const char* support
    ) except -1 nogil:
        """Raise ValueError for the first value in `column` whose entry in `errors` is positive."""
        cdef Py_ssize_t t = 0
        while not errors[t] > 0:
            t += 1
        column += self.first_column
        with gil:
            label = self.labels[column] if self.labels else column
            return tile.reject_value(
                t,
                f"holds {tile.values[column * ROW_STRIDE + t]:.15g} in column {label!r}, but the "
                f"{type(self).__name__} family needs {support.decode()}.",
            )


cdef class EmissionAccumulator:
    """An accumulator of the sufficient statistics for the M-step."""

    def __cinit__(self):
        self.arena = Arena()

    cdef int add(self, Tile tile) except -1 nogil:
        raise NotImplementedError

    cdef tuple read_and_reset(self):
        """Return arrays whose first axis is the emission, and reset the statistics to zero."""
        raise NotImplementedError


cdef object read_lanes(double* sums, tuple shape):
    """Return the total of each vector of running sums, and reset the vectors."""
    cdef cnp.ndarray totals = make_zeros(shape)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(totals)):
        (<double*>totals.data)[i] = sum_lanes((<vec*>sums)[i])
        (<vec*>sums)[i] = splat(0.0)
    return totals
