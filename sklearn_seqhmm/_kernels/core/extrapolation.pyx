"""Squared extrapolation of EM (SQUAREM; Varadhan and Roland 2008).

From three successive estimates, with r = x1 - x0 and v = x2 - 2 x1 + x0:

    x = x0 + 2 a r + a^2 v,   a = |r| / |v|

With a = 1, x = x2.
"""

cimport numpy as cnp
from libc.math cimport sqrt

from .memory cimport Arena, copy_array

cnp.import_array()

# Lower bound on an extrapolated square root, as a ratio to that of x2: EM recovers slowly
# from a parameter near zero.
cdef double MIN_SHRINK_RATIO = 0.2


cdef struct Parameter:
    const double* estimates[3]
    const double* scales  # or NULL for a scale of 1
    Py_ssize_t size
    bint uses_sqrt


def extrapolate(parameters, double max_step_length):
    """Return the extrapolated arrays, and the step length a in [1, `max_step_length`].

    Each item of `parameters` is ``(x0, x1, x2, scales, uses_sqrt)``. With `uses_sqrt`, the
    square roots of its values are extrapolated, so that they stay positive.
    """
    cdef Arena arena = Arena()
    cdef Parameter* table = <Parameter*>arena.allocate(len(parameters), sizeof(Parameter))
    cdef Parameter* parameter
    cdef double x[3]
    cdef double r2 = 0, v2 = 1e-200, r, v, scale, step, value
    cdef Py_ssize_t k, i
    cdef list results = []
    cdef cnp.ndarray result
    for k, (*estimates, scales, uses_sqrt) in enumerate(parameters):
        results.append(copy_array(estimates[2]))
        parameter = table + k
        parameter.size, parameter.uses_sqrt = cnp.PyArray_SIZE(results[k]), uses_sqrt
        parameter.scales = NULL
        if scales is not None:
            parameter.scales = arena.as_doubles(scales, parameter.size)
        for i in range(3):
            parameter.estimates[i] = arena.as_doubles(estimates[i], parameter.size)
        for i in range(parameter.size):
            read_estimates(parameter, i, x)
            scale = 1 if parameter.scales == NULL else parameter.scales[i]
            r, v = (x[1] - x[0]) / scale, (x[2] - x[1] - (x[1] - x[0])) / scale
            r2 += r * r
            v2 += v * v
    step = min(sqrt(r2 / v2), max_step_length)
    if not step > 1:
        return results, 1.0
    for k, result in enumerate(results):
        for i in range(table[k].size):
            read_estimates(table + k, i, x)
            value = x[0] + step * (2 * (x[1] - x[0]) + step * (x[2] - x[1] - (x[1] - x[0])))
            if table[k].uses_sqrt:
                value = max(value, MIN_SHRINK_RATIO * x[2])
                value *= value
            (<double*>result.data)[i] = value
    return results, step


cdef inline void read_estimates(const Parameter* parameter, Py_ssize_t i, double* x) noexcept:
    cdef int k
    for k in range(3):
        x[k] = sqrt(parameter.estimates[k][i]) if parameter.uses_sqrt else parameter.estimates[k][i]
