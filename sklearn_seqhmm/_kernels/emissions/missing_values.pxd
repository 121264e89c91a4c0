# Frames that lack some features, under a Gaussian with a full precision matrix P.
#
# Let r be a frame minus the mean, with zeros in its missing features m. Given the others,
# those are Gaussian too (Bishop 2006, eqs. 2.73 and 2.75):
#
#     covariance = P[m, m]^-1,    mean = -P[m, m]^-1 P[m, :] r
#
# So a frame costs one linear solve of size len(m). Frames are sorted by that size and assigned to
# lanes; each system is padded with the identity to the largest size in its vector.

from libc.math cimport M_PI, NAN, isnan, log
from libc.string cimport memset

from ..core.memory cimport MAX_LANES
from ..core.simd cimport (
    LANES, ROW_STRIDE, TILE, count_vectors, if_equal, if_less, splat, sum_lanes_by_row, vec, vlog,
)


cdef struct PartialFrames:
    Py_ssize_t n_features, n_groups  # a group is a vector of partially observed frames
    vec* sizes  # (n_groups,) the numbers of missing features, in descending order
    int* frames  # (n_groups, LANES) their indices in the tile
    int* missing  # (n_groups, n_features, LANES) those features, ascending, and then zeros
    vec* values  # (n_groups, LANES, count_vectors(n_features)) the frames, padded with NaN
    # Workspace for the current group.
    vec* residuals  # (count_vectors(n_features), LANES)
    vec* matrix  # a lower triangle: P[m, m], then its factors, then its inverse
    vec* solution  # (n_features,)
    vec* column  # (n_features,)


cdef inline Py_ssize_t get_partial_scratch_size(Py_ssize_t D) noexcept nogil:
    """Return the number of scratch doubles that `find_partial_frames` needs."""
    cdef Py_ssize_t width = count_vectors(D) * LANES
    return TILE * (2 + 2 * width) + LANES * (3 * width + D * (D + 1) // 2)


cdef inline vec* get_triangle_row(const PartialFrames* partial, Py_ssize_t i) noexcept nogil:
    return partial.matrix + (i * (i + 1) >> 1)


cdef inline void find_partial_frames(
    PartialFrames* partial, Py_ssize_t D, const double* values, const double* sizes,
    Py_ssize_t n_frames,
    double* scratch,
) noexcept nogil:
    """List a tile's partially observed frames; `sizes` has each frame's missing count."""
    cdef Py_ssize_t width = count_vectors(D) * LANES, count = 0, t, d, n, slot
    cdef double* frame
    cdef int* missing
    partial.sizes, partial.frames = <vec*>scratch, <int*>(scratch + TILE)
    partial.values = <vec*>(scratch + 2 * TILE)
    partial.missing = <int*>(scratch + TILE * (2 + width))
    partial.residuals = <vec*>(scratch + TILE * (2 + 2 * width))
    partial.solution, partial.column = partial.residuals + width, partial.residuals + 2 * width
    partial.matrix = partial.residuals + 3 * width

    cdef int* slots = <int*>partial.solution  # a counting sort: the next slot for each size
    memset(slots, 0, (D + 1) * sizeof(int))
    for t in range(n_frames):
        slots[<int>sizes[t]] += 1
    for n in range(D - 1, 0, -1):
        slots[n], count = count, count + slots[n]
    partial.n_features, partial.n_groups = D, count_vectors(count)
    memset(scratch, 0, 2 * TILE * sizeof(double))
    memset(partial.missing, 0, partial.n_groups * D * LANES * sizeof(int))
    for d in range(count * width // LANES, partial.n_groups * width):
        partial.values[d] = splat(NAN)
    for t in range(n_frames):
        n = <Py_ssize_t>sizes[t]
        if not 0 < n < D:
            continue
        slot = slots[n]
        slots[n] += 1
        (<double*>partial.sizes)[slot], partial.frames[slot] = n, t
        frame = <double*>partial.values + slot * width
        missing = partial.missing + (slot - slot % LANES) * D + slot % LANES
        (<vec*>(frame + width - LANES))[0] = splat(NAN)
        for d in range(D):  # branch-free, since the pattern is unpredictable
            frame[d], missing[0] = values[d * ROW_STRIDE + t], d
            missing += LANES * (isnan(frame[d]) != 0)
        missing[0] = 0


cdef inline void impute_missing(
    const PartialFrames* partial, const double* mean, const double* precision, double* residuals,
    double* correction, const double* gamma, double* scatter, Py_ssize_t row_stride,
) noexcept nogil:
    """Add the conditional means to the zeros in a tile's residuals.

    `correction` is increased by log det(2 pi P[m, m]^-1) / 2, and `scatter` by the conditional
    covariances, weighted by gamma. `mean` and `precision` must be padded by a vector.
    """
    cdef Py_ssize_t D = partial.n_features, group, n, i
    cdef const int* frames
    cdef const int* missing
    cdef vec sizes, logs
    cdef int a
    for group in range(partial.n_groups):
        sizes, n = partial.sizes[group], <Py_ssize_t>(<double*>partial.sizes)[group * LANES]
        frames, missing = partial.frames + group * LANES, partial.missing + group * D * LANES
        set_system(partial, group, n, mean, precision)
        logs = 0.5 * (sizes * log(2 * M_PI) - factor_system(partial, n, sizes))
        solve_system(partial, n)
        for a in range(LANES):
            correction[frames[a]] += (<double*>&logs)[a]
        for i in range(n):
            for a in range(LANES):
                residuals[missing[i * LANES + a] * ROW_STRIDE + frames[a]] -= (
                    (<double*>partial.solution)[i * LANES + a]
                )
        if scatter != NULL:
            invert_factors(partial, n)
            add_covariances(partial, group, n, gamma, scatter, row_stride)


cdef inline void set_system(
    const PartialFrames* partial, Py_ssize_t group, Py_ssize_t n, const double* mean,
    const double* precision
) noexcept nogil:
    """Set a group's matrix to P[m, m], and its solution to P[m, :] r."""
    cdef Py_ssize_t D = partial.n_features, n_blocks = count_vectors(D), i, j, b
    cdef const int* missing = partial.missing + group * D * LANES
    cdef const vec* values = partial.values + group * LANES * n_blocks
    cdef vec* r = partial.residuals
    cdef double* cell = <double*>partial.matrix
    cdef const double* rows[MAX_LANES]
    cdef vec totals[MAX_LANES]
    cdef vec x, zero = splat(0.0), sizes = partial.sizes[group]
    cdef int a
    for b in range(n_blocks):
        for a in range(LANES):
            x = values[a * n_blocks + b]
            r[b * LANES + a] = if_equal(x, x, x - (<const vec*>mean)[b], zero)
    for i in range(n):
        for a in range(LANES):
            rows[a], totals[a] = precision + missing[i * LANES + a] * D, zero
        for j in range(i + 1):
            for a in range(LANES):
                cell[a] = rows[a][missing[j * LANES + a]]
            cell += LANES
        for b in range(n_blocks):
            for a in range(LANES):
                totals[a] += (<const vec*>rows[a])[b] * r[b * LANES + a]
        partial.solution[i] = if_less(splat(i), sizes, sum_lanes_by_row(totals), zero)


cdef inline vec factor_system(const PartialFrames* partial, Py_ssize_t n, vec sizes) noexcept nogil:
    """Pad the matrix, and factor it as L diag(d) L'; return its log determinant.

    L goes below the diagonal, and 1 / d on it.
    """
    cdef vec* scaled = partial.column  # L[i, j] d[j]
    cdef vec* row
    cdef const vec* previous_row
    cdef vec zero = splat(0.0), one = splat(1.0), log_det = zero, remainder, pivot
    cdef Py_ssize_t i, j, k
    for i in range(n):
        row = get_triangle_row(partial, i)
        pivot = if_less(splat(i), sizes, row[i], one)
        for j in range(i):
            previous_row, remainder = (
                get_triangle_row(partial, j), if_less(splat(i), sizes, row[j], zero)
            )
            for k in range(j):
                remainder -= scaled[k] * previous_row[k]
            scaled[j], row[j] = remainder, remainder * previous_row[j]
            pivot -= remainder * row[j]
        row[i] = one / if_less(zero, pivot, pivot, splat(NAN))
        log_det += vlog(pivot)
    return log_det


cdef inline void solve_system(const PartialFrames* partial, Py_ssize_t n) noexcept nogil:
    """Multiply the solution by L^-1, by 1 / d, and by L'^-1."""
    cdef vec* y = partial.solution
    cdef const vec* row
    cdef vec remainder
    cdef Py_ssize_t i, j
    for i in range(n):
        row, remainder = get_triangle_row(partial, i), y[i]
        for j in range(i):
            remainder -= row[j] * y[j]
        y[i] = remainder
    for i in range(n):
        y[i] *= get_triangle_row(partial, i)[i]
    for i in range(n - 1, 0, -1):
        row, remainder = get_triangle_row(partial, i), y[i]
        for j in range(i):
            y[j] -= row[j] * remainder


cdef inline void invert_factors(const PartialFrames* partial, Py_ssize_t n) noexcept nogil:
    """Replace the factors by the inverse Z, last column first (Takahashi et al. 1973).

        Z[i, j] = (i == j) / d[j] - sum_{k > j} Z[i, k] L[k, j],    for i >= j
    """
    cdef vec* L = partial.column
    cdef vec remainder, diagonal
    cdef Py_ssize_t i, j, k
    for j in range(n - 2, -1, -1):
        for k in range(j + 1, n):
            L[k] = get_triangle_row(partial, k)[j]
        diagonal = get_triangle_row(partial, j)[j]
        for i in range(j + 1, n):
            remainder = splat(0.0)
            for k in range(j + 1, i):
                remainder -= get_triangle_row(partial, i)[k] * L[k]
            for k in range(i, n):
                remainder -= get_triangle_row(partial, k)[i] * L[k]
            get_triangle_row(partial, i)[j] = remainder
            diagonal -= remainder * L[i]
        get_triangle_row(partial, j)[j] = diagonal


cdef inline void add_covariances(
    const PartialFrames* partial, Py_ssize_t group, Py_ssize_t n, const double* gamma,
    double* scatter,
    Py_ssize_t row_stride,
) noexcept nogil:
    cdef const int* missing = partial.missing + group * partial.n_features * LANES
    cdef Py_ssize_t i, j, row, column
    cdef vec weight, term
    cdef int a
    for a in range(LANES):
        (<double*>&weight)[a] = gamma[partial.frames[group * LANES + a]]
    for i in range(n):
        for j in range(i + 1):
            term = if_less(
                splat(i), partial.sizes[group], weight * get_triangle_row(partial, i)[j], splat(0.0)
            )
            for a in range(LANES):
                row, column = missing[i * LANES + a], missing[j * LANES + a]
                scatter[row * row_stride + column] += (<double*>&term)[a]
                if j < i:
                    scatter[column * row_stride + row] += (<double*>&term)[a]
