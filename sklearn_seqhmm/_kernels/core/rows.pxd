# Arithmetic on unpadded rows of S doubles. A constant S unrolls it.

from libc.math cimport INFINITY, fabs

from .memory cimport MAX_LANES
from .simd cimport (
    LANES, LOWEST, count_vectors, find_lane_max, if_equal, splat, sum_lanes, sum_lanes_by_row, vec,
    vmax,
)


cdef enum:
    MAX_SCALAR_STATES = 5  # the largest S for which a row is processed in scalars


cdef inline bint is_vectorized(Py_ssize_t S) noexcept nogil:
    """Return whether a row of S values is processed in SIMD vectors."""
    return S >= LANES and S > MAX_SCALAR_STATES


cdef inline Py_ssize_t get_vector_offset(Py_ssize_t v, Py_ssize_t S) noexcept nogil:
    """Return the offset of vector `v` in a row; the last vector overlaps the previous one."""
    return min(v * LANES, S - LANES)


cdef inline void copy(Py_ssize_t S, const double* row, double* out) noexcept nogil:
    cdef Py_ssize_t j, v
    if is_vectorized(S):
        for v in range(count_vectors(S)):
            j = get_vector_offset(v, S)
            (<vec*>(out + j))[0] = (<const vec*>(row + j))[0]
    else:
        for j in range(S):
            out[j] = row[j]


cdef inline void multiply(
    Py_ssize_t S, const double* a, const double* b, double* out
) noexcept nogil:
    cdef Py_ssize_t j, v
    if is_vectorized(S):
        for v in range(count_vectors(S)):
            j = get_vector_offset(v, S)
            (<vec*>(out + j))[0] = (<const vec*>(a + j))[0] * (<const vec*>(b + j))[0]
    else:
        for j in range(S):
            out[j] = a[j] * b[j]


cdef inline bint divide(
    Py_ssize_t S, const double* gamma, const double* prior, double* out
) noexcept nogil:
    """Set `out` to gamma / prior; return whether any prior is stored as a log (negative)."""
    cdef Py_ssize_t j, v
    cdef vec negated_min = splat(0.0)
    cdef bint has_logs = False
    if not is_vectorized(S):
        for j in range(S):
            out[j] = gamma[j] * (1 / prior[j])  # the division does not depend on gamma
            has_logs |= prior[j] < 0
        return has_logs
    for v in range(count_vectors(S)):
        j = get_vector_offset(v, S)
        (<vec*>(out + j))[0] = (<const vec*>(gamma + j))[0] / (<const vec*>(prior + j))[0]
        negated_min = vmax(negated_min, -(<const vec*>(prior + j))[0])
    return find_lane_max(negated_min) > 0


cdef inline vec add_or_max(bint is_max, vec a, vec b) noexcept nogil:
    return vmax(a, b) if is_max else a + b


cdef inline double predict(
    bint is_max, Py_ssize_t S, const double* alpha, const double* A, double* prior
) noexcept nogil:
    """Set prior[j] to the sum, or maximum, of alpha[i] A[i, j] over i; return min(prior)."""
    cdef Py_ssize_t i, j, v, k
    cdef double total, term, min_prior = INFINITY
    cdef vec partials[4]  # independent accumulators hide the latency of addition
    cdef vec negated_min = splat(-INFINITY)
    if not is_vectorized(S):
        for j in range(S):
            total = alpha[0] * A[j]
            for i in range(1, S):
                term = alpha[i] * A[i * S + j]
                total = (term if term > total else total) if is_max else total + term
            prior[j], min_prior = total, total if total < min_prior else min_prior
        return min_prior
    for v in range(count_vectors(S)):
        j = get_vector_offset(v, S)
        for k in range(4):
            partials[k] = splat(0.0)
        for i in range(0, S - 3, 4):
            for k in range(4):
                partials[k] = add_or_max(
                    is_max, partials[k], (<vec*>(A + (i + k) * S + j))[0] * alpha[i + k]
                )
        for i in range(S // 4 * 4, S):
            partials[0] = add_or_max(is_max, partials[0], (<vec*>(A + i * S + j))[0] * alpha[i])
        partials[0] = add_or_max(
            is_max, add_or_max(is_max, partials[0], partials[1]),
            add_or_max(is_max, partials[2], partials[3])
        )
        (<vec*>(prior + j))[0], negated_min = partials[0], vmax(negated_min, -partials[0])
    return -find_lane_max(negated_min)


cdef inline double compute_xi_row(
    Py_ssize_t S, double alpha, const double* A, const double* ratios, double* xi
) noexcept nogil:
    """Set xi[j] to alpha A[j] ratios[j]; return their sum."""
    cdef Py_ssize_t n = S // LANES * is_vectorized(S), j
    cdef vec totals = splat(0.0), terms
    cdef double total = -0.0, term
    if n:
        for j in range(n):
            terms = (<const vec*>A)[j] * alpha * (<const vec*>ratios)[j]
            (<vec*>xi)[j], totals = terms, totals + terms
        total = sum_lanes(totals)
    for j in range(n * LANES, S):
        term = A[j] * alpha * ratios[j]
        xi[j], total = term, total + term
    return total


cdef inline double sum_row(const double* row, Py_ssize_t S) noexcept nogil:
    cdef Py_ssize_t n = S // LANES * is_vectorized(S), j
    cdef vec totals = splat(0.0)
    cdef double total = -0.0
    if n:
        for j in range(n):
            totals += (<const vec*>row)[j]
        total = sum_lanes(totals)
    for j in range(n * LANES, S):
        total += row[j]
    return total


cdef inline double find_max(const double* row, Py_ssize_t S) noexcept nogil:
    """Return the maximum, clamped to a finite value so that it can be subtracted."""
    cdef Py_ssize_t n = S // LANES * is_vectorized(S), j
    cdef vec maxima = splat(LOWEST)
    cdef double maximum = LOWEST
    if n:
        for j in range(n):
            maxima = vmax((<const vec*>row)[j], maxima)
        maximum = find_lane_max(maxima)
    for j in range(n * LANES, S):
        maximum = row[j] if row[j] > maximum else maximum
    return maximum


cdef inline Py_ssize_t find_row_max(
    const double* row, Py_ssize_t S, Py_ssize_t best
) noexcept nogil:
    """Return the argmax of `row`. Ties go to `best`, then to the lowest index."""
    cdef double maximum = row[best]
    cdef Py_ssize_t i
    for i in range(S):
        best, maximum = i if row[i] > maximum else best, row[i] if row[i] > maximum else maximum
    return best


cdef inline bint has_normalized_rows(
    const double* rows, Py_ssize_t n_rows, Py_ssize_t S, double tolerance
) noexcept nogil:
    """Return whether each row is non-negative and sums to 1 within `tolerance`."""
    cdef Py_ssize_t size = n_rows * S, n_blocks = n_rows // LANES * (S % LANES == 0), i, k, v
    cdef vec zero = splat(0.0), one = splat(1.0), errors = zero, x
    cdef vec totals[MAX_LANES]
    cdef double max_error = 0, error
    for i in range(n_blocks):
        for k in range(LANES):
            totals[k] = zero
            for v in range(S // LANES):
                totals[k] += (<const vec*>(rows + (i * LANES + k) * S))[v]
        x = sum_lanes_by_row(totals) - one
        errors = vmax(vmax(x, -x), errors)
    for i in range(n_blocks * LANES, n_rows):
        error = fabs(sum_row(rows + i * S, S) - 1)
        max_error = error if error > max_error else max_error
    for v in range(size // LANES):  # NaN fails this too
        x = (<const vec*>rows)[v]
        errors = vmax(errors, if_equal(vmax(x, zero), x, zero, one))
    for i in range(size // LANES * LANES, size):
        max_error = max_error if rows[i] >= 0 else 1
    return max(max_error, find_lane_max(errors)) <= tolerance
