# Vectorized special functions, and the validation of counts.

from libc.math cimport M_PI, log

from .base cimport Emission, get_columns
from ..core.simd cimport TILE, find_lane_max, if_equal, if_less, splat, vec, vlog, vmax
from ..core.tile cimport Tile, get_row


cdef enum:
    MIN_STIRLING = 10  # from this argument on, the series below are accurate to 1e-13


cdef inline vec zero_missing(vec x) noexcept nogil:
    """Return x, with 0 in place of NaN."""
    return if_equal(x, x, x, splat(0.0))


cdef inline vec is_observed(vec x) noexcept nogil:
    return if_equal(x, x, splat(1.0), splat(0.0))


cdef inline vec compute_log1p(vec x) noexcept nogil:
    """Return log(1 + x), corrected for the rounding of 1 + x."""
    cdef vec u = x + 1.0
    return vlog(u) + (x - (u - 1.0)) / u


cdef inline vec compute_stirling_tail(vec r) noexcept nogil:
    """Return log Gamma(z) - (z - 1/2) log z + z - log(2 pi) / 2, for r = 1 / z."""
    cdef vec s = r * r
    return r * ((((s * (1.0 / 1188) - 1.0 / 1680) * s + 1.0 / 1260) * s - 1.0 / 360) * s + 1.0 / 12)


cdef inline vec compute_log_factorial(vec x) noexcept nogil:
    """Return log x!. A small x is first shifted, by x! = (x + k)! / ((x + 1) ... (x + k))."""
    cdef vec threshold = splat(MIN_STIRLING), low = if_less(x, threshold, x, threshold)
    cdef vec product = low + 1.0
    cdef int k
    for k in range(2, MIN_STIRLING + 1):
        product *= low + <double>k
    cdef vec z = if_less(x, threshold, x + <double>MIN_STIRLING, x)
    cdef vec series = (
        (z + 0.5) * vlog(z) - z + compute_stirling_tail(splat(1.0) / z) + log(2 * M_PI) / 2
    )
    series -= vlog(if_less(x, threshold, product, splat(1.0)))
    return if_less(x, splat(2.0), splat(0.0), series)


cdef inline int check_counts(Emission emission, Tile tile, Py_ssize_t column) except -1 nogil:
    """Raise ValueError if `column` has a value that is not a non-negative integer."""
    cdef const vec* values = get_row(get_columns(emission, tile), column)
    cdef vec errors[TILE]
    cdef vec x, rounded, max_error = splat(0.0), max_count = splat(4503599627370496.0)  # 2**52
    cdef Py_ssize_t n = tile.n_vectors, v
    for v in range(n):
        x = values[v]
        rounded = vmax(x, splat(0.0)) + max_count - max_count  # adding 2**52 rounds to an integer
        errors[v] = vmax(vmax(rounded - x, x - rounded), x - max_count)
        max_error = vmax(errors[v], max_error)  # vmax ignores NaN
    if find_lane_max(max_error) > 0:
        emission.raise_support_error(
            tile, column, <double*>errors, b"counts: whole numbers from 0 to 2**52"
        )
    return 0
