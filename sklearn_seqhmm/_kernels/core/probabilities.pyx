"""Small operations of every call or iteration, whose cost in NumPy is mostly overhead."""

cimport numpy as cnp
from libc.math cimport log

from .memory cimport Arena, copy_array
from .rows cimport has_normalized_rows

cnp.import_array()

# Floor for an allowed probability, so that only the topology makes one zero.
cdef double MIN_PROBABILITY = 1e-12


def update_probabilities(old, counts, double prior=0):
    """Return p[j] = (counts[j] + prior) / sum_k (counts[k] + prior), by row.

    Zeros in `old` are preserved, and so are rows whose counts are zero.
    """
    new = copy_array(old)
    cdef Py_ssize_t size = cnp.PyArray_SIZE(new), n = new.shape[new.ndim - 1], i
    cdef Arena arena = Arena()
    cdef const double* count = arena.as_doubles(counts, size)
    cdef double* row = <double*>cnp.PyArray_DATA(new)
    cdef double total, floored_total
    for _ in range(size // max(n, 1)):
        total = floored_total = 0
        for i in range(n):
            total += count[i] + prior if row[i] > 0 else 0
        for i in range(n):
            if row[i] > 0:
                if total > MIN_OCCUPANCY:
                    row[i] = (count[i] + prior) / total
                row[i] = max(row[i], MIN_PROBABILITY)
                floored_total += row[i]
        for i in range(n):
            row[i] /= floored_total
        row += n
        count += n
    return new


def sum_weighted_logs(counts, probabilities):
    """Return the sum of count * log(p) over all p > 0; `counts` is broadcast over rows."""
    cdef cnp.ndarray c = cnp.PyArray_FROM_OTF(counts, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    cdef cnp.ndarray p = cnp.PyArray_FROM_OTF(
        probabilities, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY
    )
    cdef Py_ssize_t n = cnp.PyArray_SIZE(c), i
    cdef const double* row = <double*>p.data
    cdef double total = 0
    for _ in range(cnp.PyArray_SIZE(p) // max(n, 1)):
        for i in range(n):
            if row[i] > 0:
                total += (<double*>c.data)[i] * log(row[i])
        row += n
    return total


def is_finite(values):
    """Return whether all the values are finite."""
    cdef cnp.ndarray array = cnp.PyArray_FROM_OTF(values, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    cdef double nan_check = 0
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(array)):
        nan_check += (<double*>array.data)[i] * 0
    return nan_check == 0


def is_distribution(values):
    """Return whether `values` is non-negative and sums to 1 along its last axis."""
    cdef cnp.ndarray array = cnp.PyArray_FROM_OTF(values, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    cdef Py_ssize_t n = max(array.shape[array.ndim - 1], 1) if array.ndim else 1
    return has_normalized_rows(<double*>array.data, cnp.PyArray_SIZE(array) // n, n, 1e-5)
