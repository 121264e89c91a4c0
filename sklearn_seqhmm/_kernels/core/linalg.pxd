# Small dense matrices, in C order.

from libc.math cimport log, sqrt


cdef inline double factor_cholesky(double* a, Py_ssize_t n) noexcept nogil:
    """Factor `a` in place as L L'; return log det L, or NaN if it is not positive definite."""
    cdef Py_ssize_t i, j, k
    cdef double residual, log_det = 0
    for i in range(n):
        for j in range(i + 1):
            residual = a[i * n + j]
            for k in range(j):
                residual -= a[i * n + k] * a[j * n + k]
            a[i * n + j] = residual / a[j * n + j] if j < i else sqrt(residual if residual else -1)
        log_det += log(a[i * n + i])
    return log_det


cdef inline void invert_cholesky(
    const double* factor, Py_ssize_t n, double* inverse_factor, double* inverse
) noexcept nogil:
    """Compute the inverses of L and of L L' from L. `inverse` may alias `factor`."""
    cdef Py_ssize_t i, j, k
    cdef double* row
    for i in range(n):
        row = inverse_factor + i * n
        for j in range(n):
            row[j] = i == j
        for k in range(i):
            for j in range(k + 1):
                row[j] -= factor[i * n + k] * inverse_factor[k * n + j]
        for j in range(i + 1):
            row[j] /= factor[i * n + i]
    for i in range(n * n):
        inverse[i] = 0
    for k in range(n):
        row = inverse_factor + k * n
        for i in range(k + 1):
            for j in range(k + 1):
                inverse[i * n + j] += row[i] * row[j]
