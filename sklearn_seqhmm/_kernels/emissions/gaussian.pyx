"""Mixtures of Gaussians, diagonal or full, with support for missing values.

    b[e](x) = sum_m c[e, m] N(x; mu[e, m], U[e, m])        (Rabiner 1989, eq. 49)

Moments are centred on each component's mean. Raw moments would lose the variance of
data with a large offset to cancellation.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, isnan, log, sqrt
from libc.string cimport memcpy, memset

from .base cimport Emission, EmissionAccumulator, get_columns, read_lanes
from .missing_values cimport find_partial_frames, impute_missing
from ..core.linalg cimport factor_cholesky, invert_cholesky
from ..core.memory cimport MAX_LANES, Arena, copy_array, make_zeros
from ..core.probabilities cimport MIN_OCCUPANCY
from ..core.simd cimport (
    LANES, ROW_STRIDE, TILE, count_vectors, find_lane_max, if_equal, if_less, splat, sum_lanes,
    sum_lanes_by_row, vec, vlog,
)
from ..core.tile cimport Tile, get_row, log_sum_rows, prefetch_frames

cnp.import_array()


cdef class Gaussian(Emission):
    """Takes means (E, M, D), covariances (E, M, D[, D]) and weights (E, M)."""

    def __cinit__(self, cnp.ndarray means not None, covariances, weights, *_):
        cdef Components* g = &self.g
        pack_components(g, self.arena, means, covariances, weights)
        self.n_emissions, self.n_columns = len(means), g.n_features
        cdef Py_ssize_t D = g.n_features, K = g.n_components
        self.n_sums = K * D * (D + 3) // 4 if g.is_full else K * D
        self.work = self.n_sums + 10 * K * (g.n_mix > 1)
        self.n_passes = 4 * K if g.is_full else K
        self.scratch_size = get_scratch_size(g, g.is_full)

    cdef int compute_log_likelihoods(self, Tile tile, bint add) except -1 nogil:
        cdef const Components* g = &self.g
        cdef Frames f = prepare_frames(g, tile, get_columns(self, tile), tile.scratch)
        cdef double* out
        cdef Py_ssize_t e, v
        if g.n_mix == 1 and not add:
            compute_log_densities(g, 0, g.n_components, tile, &f, tile.rows)
            return 0
        for e in range(self.n_emissions):
            compute_log_densities(g, e * g.n_mix, g.n_mix, tile, &f, f.components)
            out = f.components
            if g.n_mix > 1:
                out = f.correction if add else tile.rows + e * ROW_STRIDE
                log_sum_rows(tile, f.components, g.n_mix, out)
            if add:
                for v in range(f.n_vectors):
                    get_row(tile.rows, e)[v] += (<vec*>out)[v]
        return 0

    cdef EmissionAccumulator make_accumulator(self, bint scatter):
        return GaussianAccumulator(self, scatter)


cdef class GaussianAccumulator(EmissionAccumulator):
    """Each component's occupancy, observed weight, and first and second moments."""

    def __cinit__(self, Gaussian emission not None, bint scatter):
        cdef const Components* g = &emission.g
        cdef Moments* m = &self.m
        cdef Py_ssize_t size = g.n_components * g.n_features
        self.emission, m.is_full = emission, g.is_full or scatter
        self.scratch = self.arena.allocate_filled(get_scratch_size(g, m.is_full), 0)
        m.occupancy = <vec*>self.arena.allocate_filled(g.n_components * LANES, 0)
        m.first = <vec*>self.arena.allocate_filled(size * LANES, 0)
        m.missing_weight = self.arena.allocate_filled(size, 0)
        if m.is_full:
            m.row_stride = (g.n_features + 7) // 8 * 8
            m.scatter = self.arena.allocate_filled(size * m.row_stride, 0)
        else:
            m.second = <vec*>self.arena.allocate_filled(size * LANES, 0)

    cdef int add(self, Tile tile) except -1 nogil:
        cdef const Components* g = &self.emission.g
        cdef Frames f = prepare_frames(g, tile, get_columns(self.emission, tile), self.scratch)
        cdef Py_ssize_t e, i, v
        cdef vec* gamma
        clear_missing_frames(g, &f)
        for e in range(self.emission.n_emissions):
            if g.n_mix == 1:
                add_component(&self.m, g, e, tile, &f, get_row(tile.rows, e), NULL)
                continue
            # gamma[t, e, m] = gamma[t, e] c[e, m] N(x[t]; mu[e, m], U[e, m]) / b[e](x[t])
            compute_log_densities(g, e * g.n_mix, g.n_mix, tile, &f, f.components)
            log_sum_rows(tile, f.components, g.n_mix, f.correction)
            for i in range(g.n_mix):
                gamma = get_row(f.components, i)
                for v in range(f.n_vectors):
                    gamma[v] *= get_row(tile.rows, e)[v]
                add_component(&self.m, g, e * g.n_mix + i, tile, &f, gamma, NULL)
        return 0

    cdef tuple read_and_reset(self):
        cdef Moments* m = &self.m
        cdef Py_ssize_t D = self.emission.n_columns, K = self.emission.g.n_components, k, i, j
        cdef tuple shape = (self.emission.n_emissions, self.emission.g.n_mix, D)
        cdef cnp.ndarray occupancy = read_lanes(<double*>m.occupancy, shape[:2])
        cdef cnp.ndarray observed = make_zeros(shape), second
        for i in range(K * D):
            (<double*>observed.data)[i] = (<double*>occupancy.data)[i // D] - m.missing_weight[i]
            m.missing_weight[i] = 0
        first = read_lanes(<double*>m.first, shape)
        if not m.is_full:
            return occupancy, observed, first, read_lanes(<double*>m.second, shape)
        second = make_zeros((*shape, D))
        cdef double* out = <double*>second.data
        for k in range(K):
            for i in range(D):
                for j in range(i + 1):
                    out[(k * D + i) * D + j] = m.scatter[(k * D + i) * m.row_stride + j]
                    out[(k * D + j) * D + i] = out[(k * D + i) * D + j]
        memset(m.scatter, 0, K * D * m.row_stride * sizeof(double))
        return occupancy, observed, first, second


cdef pack_components(Components* g, Arena arena, means, covariances, weights):
    g.n_mix, g.n_features, g.is_full = means.shape[1], means.shape[2], covariances.ndim == 4
    g.n_components = len(means) * g.n_mix
    cdef Py_ssize_t D = g.n_features, K = g.n_components, k, d
    cdef Py_ssize_t size = D * D if g.is_full else D
    cdef const double* variances = arena.as_doubles(covariances, K * size)
    cdef const double* mixture_weights = arena.as_doubles(weights, K)
    cdef double* factor = arena.allocate_filled(size, 0)
    g.means = <double*>memcpy(
        arena.allocate_filled(K * D + LANES, 0), arena.as_doubles(means, K * D),
        K * D * sizeof(double)
    )
    g.whitening = arena.allocate_filled(K * size, 0)
    g.covariances = variances
    g.log_weights, g.log_peaks = arena.allocate_filled(K, 0), arena.allocate_filled(K, 0)
    if g.is_full:
        g.precisions = arena.allocate_filled(K * size + LANES, 0)
    else:
        g.log_normalizers = arena.allocate_filled(K * D + LANES, 1)
        for d in range(K * D):
            if not 0 < variances[d] < INFINITY:
                raise ValueError(f"Variances must be positive and finite, got {variances[d]}.")
            g.whitening[d] = sqrt(0.5 / variances[d])
            g.log_normalizers[d] = variances[d]
        for d in range(count_vectors(K * D)):
            (<vec*>g.log_normalizers)[d] = (
                0.5 * (vlog((<vec*>g.log_normalizers)[d]) + log(2 * M_PI))
            )
    for k in range(K):
        g.log_peaks[k] = g.log_weights[k] = log(mixture_weights[k])
        if not g.is_full:
            for d in range(D):
                g.log_peaks[k] -= g.log_normalizers[k * D + d]
            continue
        for d in range(size):
            factor[d] = variances[k * size + d]
        g.log_peaks[k] -= factor_cholesky(factor, D) + 0.5 * D * log(2 * M_PI)
        if isnan(g.log_peaks[k]):
            raise ValueError(f"Covariances must be positive definite, but component {k} is not.")
        invert_cholesky(factor, D, g.whitening + k * size, g.precisions + k * size)
        for d in range(size):
            g.whitening[k * size + d] *= sqrt(0.5)


cdef Frames prepare_frames(
    const Components* g, Tile tile, double* values, double* scratch
) noexcept nogil:
    """Partition `scratch`, and detect the frames that lack some or all features."""
    cdef Py_ssize_t D = g.n_features, d, v
    cdef vec zero = splat(0.0), one = splat(1.0), n_partial = zero, n_empty = zero, count, x
    cdef vec n_missing[TILE]
    cdef Frames f
    f.values, f.n_vectors = values, tile.n_vectors
    f.observed, f.correction, f.components = (
        <vec*>scratch, scratch + ROW_STRIDE, scratch + 2 * ROW_STRIDE
    )
    f.residuals = f.components + g.n_mix * ROW_STRIDE
    f.has_partial_frames = f.has_missing_frames = False
    if not tile.has_missing:
        return f
    for v in range(f.n_vectors):
        count = zero
        for d in range(D):
            x = get_row(f.values, d)[v]
            count += if_equal(x, x, one, zero)
        n_missing[v] = <double>D - count
        n_partial += count * n_missing[v]
        f.observed[v] = if_less(zero, count, one, zero)
        n_empty += one - f.observed[v]
    f.has_partial_frames = find_lane_max(n_partial) > 0
    f.has_missing_frames = find_lane_max(n_empty) > 0
    if f.has_partial_frames and g.is_full:
        find_partial_frames(
            &f.partial, D, values, <double*>n_missing, f.n_vectors * LANES,
            f.residuals + (D + MAX_LANES) * ROW_STRIDE,
        )
    return f


cdef void clear_missing_frames(const Components* g, const Frames* f) noexcept nogil:
    """Set missing frames to zero, since a zero weight times NaN is still NaN."""
    cdef Py_ssize_t d, v
    cdef vec* x
    if f.has_missing_frames and not f.has_partial_frames:
        for d in range(g.n_features):
            x = get_row(f.values, d)
            for v in range(f.n_vectors):
                x[v] = if_equal(x[v], x[v], x[v], splat(0.0))


cdef void subtract_mean(
    const Components* g, Py_ssize_t k, const Frames* f, const double* gamma, double* scatter,
    Py_ssize_t scatter_stride,
) noexcept nogil:
    """Compute the residuals from component k's mean, and impute missing values.

    A missing value becomes its conditional mean. The density of the observed values is
    then the full density over the conditional one at its peak, whose log goes, negated,
    into `f.correction`. With `scatter`, the conditional covariances are added to it.
    """
    cdef Py_ssize_t D = g.n_features, n_vectors = f.n_vectors, d, v
    cdef const double* values = f.values
    cdef double* r = f.residuals
    cdef bint has_partial_frames = f.has_partial_frames
    cdef vec mean, x
    for d in range(D):
        mean = splat(g.means[k * D + d])
        for v in range(n_vectors):
            x = get_row(values, d)[v] - mean
            get_row(r, d)[v] = if_equal(x, x, x, splat(0.0)) if has_partial_frames else x
    if has_partial_frames and g.is_full:  # for a diagonal component, zero is the conditional mean
        memset(f.correction, 0, n_vectors * sizeof(vec))
        impute_missing(
            &f.partial, g.means + k * D, g.precisions + k * D * D, r, f.correction, gamma, scatter,
            scatter_stride,
        )


cdef inline void compute_diagonal_block(
    int n, bint has_missing, const Components* g, Py_ssize_t k, const double* values, vec* out
) noexcept nogil:
    """Compute the log density of `n` vectors of frames, accumulating in registers."""
    cdef Py_ssize_t D = g.n_features, d
    cdef vec total[8]
    cdef vec x, z
    cdef int v
    for v in range(n):
        total[v] = splat(g.log_peaks[k])
    for d in range(k * D, (k + 1) * D):
        for v in range(n):
            x = (<const vec*>values)[v]
            z = (x - g.means[d]) * g.whitening[d]
            if has_missing:
                z = if_equal(x, x, z, splat(0.0))
                total[v] += if_equal(x, x, splat(0.0), splat(g.log_normalizers[d]))
            total[v] -= z * z
        values += ROW_STRIDE
    for v in range(n):
        out[v] = total[v]


cdef inline void compute_full_block(
    int n, const Components* g, Py_ssize_t k, const double* residuals, vec* out
) noexcept nogil:
    cdef Py_ssize_t D = g.n_features, i, j
    cdef const double* whitening = g.whitening + k * D * D
    cdef vec z[8]
    cdef int v
    for v in range(n):
        out[v] = splat(g.log_peaks[k])
    for i in range(D):
        for v in range(n):
            z[v] = splat(0.0)
        for j in range(i + 1):
            for v in range(n):
                z[v] += (<const vec*>(residuals + j * ROW_STRIDE))[v] * whitening[i * D + j]
        for v in range(n):
            out[v] -= z[v] * z[v]
    for v in range(n):  # overflow may have left inf - inf
        out[v] = if_equal(out[v], out[v], out[v], splat(-INFINITY))


cdef inline Py_ssize_t compute_density_block(
    int n, const Components* g, Py_ssize_t k, const Frames* f, Py_ssize_t v, vec* out
) noexcept nogil:
    if g.is_full:
        compute_full_block(n, g, k, f.residuals + v * LANES, out + v)
    elif f.has_partial_frames:
        compute_diagonal_block(n, True, g, k, f.values + v * LANES, out + v)
    else:
        compute_diagonal_block(n, False, g, k, f.values + v * LANES, out + v)
    return v + n


cdef void compute_log_densities(
    const Components* g, Py_ssize_t first, Py_ssize_t count, Tile tile, const Frames* f,
    double* rows,
) noexcept nogil:
    """Write a row of weighted log densities for each of `count` components."""
    cdef Py_ssize_t k, v, n_vectors = f.n_vectors
    cdef vec* out
    for k in range(first, first + count):
        out = <vec*>(rows + (k - first) * ROW_STRIDE)
        prefetch_frames(tile, g.n_components - k)
        if g.is_full:
            subtract_mean(g, k, f, NULL, NULL, 0)
        v = 0
        while n_vectors - v >= 8:
            v = compute_density_block(8, g, k, f, v, out)
        if n_vectors & 4:
            v = compute_density_block(4, g, k, f, v, out)
        if n_vectors & 2:
            v = compute_density_block(2, g, k, f, v, out)
        if n_vectors & 1:
            compute_density_block(1, g, k, f, v, out)
        if g.is_full and f.has_partial_frames:
            for v in range(n_vectors):
                out[v] += (<vec*>f.correction)[v]
        if f.has_missing_frames:
            for v in range(n_vectors):
                out[v] = if_less(splat(0.0), f.observed[v], out[v], splat(g.log_weights[k]))


cdef inline void add_diagonal(
    Py_ssize_t n, bint has_missing, Moments* m, const Components* g, Py_ssize_t k,
    const double* values, const vec* gamma,
) noexcept nogil:
    cdef Py_ssize_t D = g.n_features, d, v
    cdef const double* means = g.means + k * D
    cdef vec* firsts = m.first + k * D
    cdef vec* seconds = m.second + k * D
    cdef vec x, r, weighted, first, second, second_odd, missing_weight
    for d in range(D):
        # Unlike + 0, + -0 is optimized away.
        first = second = second_odd = missing_weight = splat(-0.0)
        for v in range(n):
            x = (<const vec*>values)[v]
            r = x - means[d]
            if has_missing:
                r = if_equal(x, x, r, splat(0.0))
                missing_weight += if_equal(x, x, splat(0.0), gamma[v])
            weighted = gamma[v] * r
            first += weighted
            second, second_odd = second_odd, second + weighted * r  # two interleaved sums
        firsts[d] += first
        seconds[d] += second + second_odd
        if has_missing:
            m.missing_weight[k * D + d] += sum_lanes(missing_weight)
        values += ROW_STRIDE


cdef inline void add_full(
    Py_ssize_t n, Moments* m, Py_ssize_t D, Py_ssize_t k, const double* residuals,
    const vec* gamma,
) noexcept nogil:
    cdef Py_ssize_t i, j, v, c, block
    cdef double* scatter = m.scatter + k * D * m.row_stride
    cdef vec weighted[TILE]
    cdef vec sums[8]
    for i in range(D):
        sums[0] = splat(0.0)
        for v in range(n):
            weighted[v] = gamma[v] * (<const vec*>(residuals + i * ROW_STRIDE))[v]
            sums[0] += weighted[v]
        m.first[k * D + i] += sums[0]
        for j in range(0, i + 1, 8):
            for c in range(8):
                sums[c] = splat(0.0)
            for v in range(n):
                for c in range(8):
                    sums[c] += weighted[v] * (<const vec*>(residuals + (j + c) * ROW_STRIDE))[v]
            for block in range(8 // LANES):
                (<vec*>(scatter + i * m.row_stride + j))[block] += sum_lanes_by_row(
                    sums + block * LANES
                )


cdef void add_missing_frames(
    Moments* m, const Components* g, Py_ssize_t k, const Frames* f, const vec* gamma,
    vec* observed_gamma
) noexcept nogil:
    """Add the missing frames' expected moments; write the others' weights to the last argument."""
    cdef Py_ssize_t D = g.n_features, v, i, j
    cdef vec missing = splat(0.0)
    for v in range(f.n_vectors):
        observed_gamma[v] = gamma[v] * f.observed[v]
        missing += gamma[v] - observed_gamma[v]
    cdef double total = sum_lanes(missing)
    for i in range(k * D, (k + 1) * D):
        if not m.is_full:
            m.missing_weight[i] += total
        elif g.is_full:
            for j in range(D):
                m.scatter[i * m.row_stride + j] += total * g.covariances[i * D + j]


cdef void add_component(
    Moments* m, const Components* g, Py_ssize_t k, Tile tile, const Frames* f,
    const vec* gamma, const vec* imputation_gamma,
) noexcept nogil:
    """Accumulate component k; `imputation_gamma`, if not NULL, weights conditional covariances."""
    cdef Py_ssize_t v
    cdef vec total = splat(0.0)
    cdef vec observed_gamma[TILE]
    cdef vec local_gamma[TILE]  # a local copy can stay in registers
    prefetch_frames(tile, g.n_components - k)
    for v in range(f.n_vectors):
        total += gamma[v]
    if find_lane_max(total) == 0:
        return
    m.occupancy[k] += total
    if f.has_missing_frames:
        add_missing_frames(m, g, k, f, gamma, observed_gamma)
        gamma = observed_gamma
    if m.is_full:
        imputation_gamma = gamma if imputation_gamma == NULL else imputation_gamma
        subtract_mean(
            g, k, f, <const double*>imputation_gamma, m.scatter + k * g.n_features * m.row_stride,
            m.row_stride
        )
        if f.n_vectors == TILE // LANES:
            add_full(TILE // LANES, m, g.n_features, k, f.residuals, gamma)
        else:
            add_full(f.n_vectors, m, g.n_features, k, f.residuals, gamma)
    elif f.has_partial_frames:
        add_diagonal(f.n_vectors, True, m, g, k, f.values, gamma)
    elif f.n_vectors == TILE // LANES:
        for v in range(TILE // LANES):
            local_gamma[v] = gamma[v]
        add_diagonal(TILE // LANES, False, m, g, k, f.values, local_gamma)
    else:
        add_diagonal(f.n_vectors, False, m, g, k, f.values, gamma)


def update_gaussians(
    means, covariances, statistics, floor, bint update_means, shrinkage=None, target=None
):
    """Return new means and covariances (Rabiner 1989, eqs. 53 and 54).

        shift = first / n,    mu += shift,    U = (second - n shift shift' + k T) / (n + k)

    Here n is the observed weight, and k the `shrinkage` towards the variances T. Parameters
    without data are unchanged, as are the means unless `update_means`. Variances are floored.
    """
    cdef cnp.ndarray new_means = copy_array(means), new_covariances = copy_array(covariances)
    cdef Py_ssize_t size = cnp.PyArray_SIZE(new_means), D = means.shape[2], i, j, row
    cdef bint is_full = new_covariances.ndim == 4
    cdef Py_ssize_t width = D if is_full else 1
    cdef Arena arena = Arena()
    cdef const double* occupancy = arena.as_doubles(statistics[0], size // D)
    cdef const double* n = arena.as_doubles(statistics[1], size)
    cdef const double* first = arena.as_doubles(statistics[2], size)
    cdef const double* second = arena.as_doubles(statistics[3], size * width)
    cdef const double* min_variances = arena.as_doubles(floor, D)
    cdef const double* k = NULL
    cdef const double* T = NULL
    if target is not None:
        k, T = arena.as_doubles(shrinkage, size // D), arena.as_doubles(target, size)
    cdef double* U = <double*>arena.as_doubles(new_covariances, size * width)
    cdef double prior_count
    for i in range(size):
        if n[i] > 1e-9 * occupancy[i // D] + MIN_OCCUPANCY:
            if update_means:
                (<double*>new_means.data)[i] += first[i] / n[i]
            prior_count, row = 0 if k == NULL else k[i // D], i - i % D if is_full else i
            for j in range(width):
                U[i * width + j] = second[i * width + j]
                if update_means:  # in this order, it neither overflows nor loses its symmetry
                    U[i * width + j] -= first[i] / n[i] * (first[row + j] / n[i]) * n[i]
                if prior_count and row + j == i:
                    U[i * width + j] += prior_count * T[i]
                U[i * width + j] /= n[i] + prior_count
        if not is_full:
            U[i] = max(U[i], min_variances[i % D])
    return new_means, new_covariances


def is_above_floor(covariances, floor, double precision):
    """Return whether each matrix exceeds diag(floor), and `precision` times its diagonal."""
    cdef Py_ssize_t D = len(floor), count = covariances.size // (D * D), k, i
    cdef Arena arena = Arena()
    cdef const double* min_variances = arena.as_doubles(floor, D)
    cdef const double* matrix = arena.as_doubles(covariances, count * D * D)
    cdef double* excess = arena.allocate_filled(D * D, 0)
    for k in range(count):
        memcpy(excess, matrix + k * D * D, D * D * sizeof(double))
        for i in range(D):
            excess[i * D + i] -= max(min_variances[i], precision * excess[i * D + i])
        if isnan(factor_cholesky(excess, D)):
            return False
    return True
