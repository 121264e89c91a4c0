"""Regressions: a frame holds D responses y, and then K regressors x.

With eta = intercept + coef x, and r the residual,

    gaussian:   log b = log N(r; 0, U),               r = y - eta
    bernoulli:  log b = y eta - log(1 + exp(eta)),    r = y - p,  variance p (1 - p)
    poisson:    log b = y eta - exp(eta) - log y!,    r = y - m,  variance m

A frame that lacks a regressor counts as not observed.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, isnan
from libc.string cimport memset

from .base cimport Emission, EmissionAccumulator, find_unobserved, get_columns, read_lanes
from .exponential cimport subtract_log_factorials
from .gaussian cimport (
    Components, Frames, clear_missing_frames, compute_log_densities, get_scratch_size,
    pack_components, prepare_frames, subtract_mean,
)
from ..core.linalg cimport factor_cholesky
from ..core.memory cimport Arena, copy_array, get_output_data, make_zeros
from ..core.simd cimport (
    LANES, ROW_STRIDE, TILE, find_lane_max, if_equal, if_less, splat, vec, vexp, vmax,
)
from .special cimport check_counts, compute_log1p, is_observed, zero_missing
from ..core.tile cimport Tile, get_row, prefetch_frames


cdef enum:
    BLOCK_SIZE = 8  # vectors that stay in registers; divides a full tile

cdef enum ResponseFamily:
    GAUSSIAN, BERNOULLI, POISSON


@cython.final
cdef class Regression(Emission):
    """Takes an intercept (E, D), coef (E, D, K) and any covariances (E, D, D).

    The statistics are of x - `centre`.
    """

    cdef ResponseFamily family_code
    cdef Py_ssize_t D, K
    cdef const double* intercept
    cdef const double* coef
    cdef const double* centre
    cdef Components noise

    def __cinit__(self, str family, intercept, coef, covariances, centre):
        cdef Py_ssize_t E, D, K
        E, D, K = coef.shape
        self.family_code = <ResponseFamily><int>["gaussian", "bernoulli", "poisson"].index(family)
        self.n_emissions, self.D, self.K, self.n_columns = E, D, K, D + K
        self.intercept = self.arena.as_doubles(intercept, E * D)
        self.coef, self.centre = (
            self.arena.as_doubles(coef, E * D * K), self.arena.as_doubles(centre, K)
        )
        self.n_regressors, self.scratch_size = K, 2 * D * ROW_STRIDE
        if self.family_code == GAUSSIAN:
            noise = covariances if D == 1 else covariances[:, None]  # one column is diagonal
            pack_components(&self.noise, self.arena, make_zeros((E, 1, D)), noise, [1.0] * E)
            self.scratch_size += get_scratch_size(&self.noise, True)
        self.work, self.n_passes = E * D * (K + D + 40 * (self.family_code != GAUSSIAN)), 4 * E
        self.n_sums = E * (D + K + 1) * (D + K + 1)

    cdef const double* read_responses(self, Tile tile, double* workspace) noexcept nogil:
        """Return y, with NaN in the frames that lack a regressor."""
        cdef const double* values = get_columns(self, tile)
        cdef Py_ssize_t d, v
        cdef vec nan_mask[TILE]
        if not tile.has_missing:
            return values
        find_unobserved(self, tile, nan_mask)
        for d in range(self.D):
            for v in range(tile.n_vectors):
                get_row(workspace, d)[v] = get_row(values, d)[v] + nan_mask[v]
        return workspace

    cdef inline void predict(
        self, Tile tile, Py_ssize_t e, Py_ssize_t d, const vec* y, vec* out
    ) noexcept nogil:
        """Write eta, or the residuals if `y` is not NULL, in full blocks of vectors."""
        cdef const double* x = get_columns(self, tile) + self.D * ROW_STRIDE
        cdef const double* coef = self.coef + (e * self.D + d) * self.K
        cdef Py_ssize_t block, first, k, v
        cdef vec eta[BLOCK_SIZE]
        for block in range((tile.n_vectors + BLOCK_SIZE - 1) // BLOCK_SIZE):
            first = block * BLOCK_SIZE
            for v in range(BLOCK_SIZE):
                eta[v] = splat(self.intercept[e * self.D + d])
            for k in range(self.K):
                for v in range(BLOCK_SIZE):
                    eta[v] += get_row(x, k)[first + v] * coef[k]
            for v in range(BLOCK_SIZE):
                out[first + v] = eta[v] if y == NULL else y[first + v] - eta[v]

    cdef Frames compute_residuals(
        self, Tile tile, Py_ssize_t e, const double* y, double* out, double* scratch
    ) noexcept nogil:
        """Write state e's residuals to `out`, and return their `Frames`."""
        cdef Py_ssize_t d
        for d in range(self.D):
            self.predict(tile, e, d, get_row(y, d), get_row(out, d))
        return prepare_frames(&self.noise, tile, out, scratch + 2 * self.D * ROW_STRIDE)

    cdef int compute_log_likelihoods(self, Tile tile, bint add) except -1 nogil:
        cdef Py_ssize_t n = tile.n_vectors, e, d, v
        cdef vec eta[TILE]
        cdef vec terms[TILE]
        cdef vec zero = splat(0.0), term
        cdef const vec* y
        cdef vec* out
        cdef Frames f
        cdef const double* responses = self.read_responses(tile, tile.scratch)
        self.check_responses(tile, responses, eta)
        for e in range(self.n_emissions):
            out = get_row(tile.rows, e)
            if self.family_code == GAUSSIAN:
                f = self.compute_residuals(
                    tile, e, responses, tile.scratch + self.D * ROW_STRIDE, tile.scratch
                )
                compute_log_densities(&self.noise, e, 1, tile, &f, <double*>terms)
                for v in range(n):  # overflow may have left inf - inf
                    term = vmax(terms[v], splat(-INFINITY))
                    out[v] = out[v] + term if add else term
                continue
            prefetch_frames(tile, self.n_emissions - e)
            for d in range(self.D):
                y = get_row(responses, d)
                self.predict(tile, e, d, NULL, eta)
                # One loop per stage, so that the CPU can pipeline independent vectors.
                if self.family_code == POISSON:
                    for v in range(n):
                        terms[v] = compute_bounded_exp(eta[v])
                else:
                    for v in range(n):
                        terms[v] = vexp(-vmax(eta[v], -eta[v]))
                    for v in range(n):
                        terms[v] = vmax(eta[v], zero) + compute_log1p(terms[v])
                for v in range(n):
                    term = if_equal(y[v], y[v], y[v] * eta[v] - terms[v], zero)
                    out[v] = out[v] + term if add or d else term
        return 0

    cdef int check_responses(
        self, Tile tile, const double* responses, vec* workspace
    ) except -1 nogil:
        """Reject responses outside the support, and subtract log y! for the Poisson family."""
        cdef Py_ssize_t d, v
        cdef vec y, max_error = splat(0.0)
        for d in range(self.D):
            if self.family_code == POISSON:
                check_counts(self, tile, d)
                for v in range(tile.n_vectors):
                    workspace[v] = zero_missing(get_row(responses, d)[v])
                subtract_log_factorials(
                    workspace, tile.n_vectors, get_row(tile.rows, self.n_emissions)
                )
            elif self.family_code == BERNOULLI:
                for v in range(tile.n_vectors):
                    y = get_row(get_columns(self, tile), d)[v]
                    workspace[v] = vmax(y * (y - 1.0), y * (1.0 - y))
                    max_error = vmax(workspace[v], max_error)
                if find_lane_max(max_error) > 0:
                    self.raise_support_error(
                        tile, d, <double*>workspace, b'0 or 1, as its family is "bernoulli"'
                    )
        return 0

    cdef EmissionAccumulator make_accumulator(self, bint scatter):
        return RegressionAccumulator(self)


@cython.final
cdef class RegressionAccumulator(EmissionAccumulator):
    """Weighted products of (1, x - centre, r), of shape (E, n, size, size).

    A Gaussian has one matrix, with all the residuals. The others have one for each
    response, whose products of regressors are weighted by its variance too.
    """

    cdef Regression emission
    cdef Py_ssize_t n_matrices, size
    cdef vec* products  # the lower triangles, with one sum per lane
    cdef double* imputed_scatter  # (E, D, D) conditional, of missing residuals
    cdef double* rows  # (size, ROW_STRIDE)
    cdef double* scratch

    def __cinit__(self, Regression emission not None):
        cdef Py_ssize_t E = emission.n_emissions, D = emission.D
        self.emission, self.n_matrices = emission, 1 if emission.family_code == GAUSSIAN else D
        self.size = 1 + emission.K + D // self.n_matrices
        self.products = <vec*>self.arena.allocate_filled(
            E * self.n_matrices * self.size**2 * LANES, 0
        )
        self.imputed_scatter = self.arena.allocate_filled(E * D * D, 0)
        self.rows = self.arena.allocate_filled(self.size * ROW_STRIDE, 1)
        self.scratch = self.arena.allocate_filled(emission.scratch_size, 0)

    cdef int add(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t D = self.emission.D, K = self.emission.K, n = tile.n_vectors, e, d, v
        cdef const double* x = get_columns(self.emission, tile) + D * ROW_STRIDE
        cdef const double* y = self.emission.read_responses(tile, self.scratch)
        for d in range(K):
            for v in range(n):
                get_row(self.rows, 1 + d)[v] = zero_missing(
                    get_row(x, d)[v] - self.emission.centre[d]
                )
        for e in range(self.emission.n_emissions):
            prefetch_frames(tile, self.emission.n_emissions - e)
            if self.emission.family_code == GAUSSIAN:
                self.add_gaussian(tile, e, y)
                continue
            for d in range(D):
                self.add_response(tile, e, d, get_row(y, d))
        return 0

    cdef void add_gaussian(self, Tile tile, Py_ssize_t e, const double* y) noexcept nogil:
        cdef const Components* g = &self.emission.noise
        cdef Py_ssize_t D = g.n_features, v
        cdef double* r = self.rows + (self.size - D) * ROW_STRIDE
        cdef Frames f = self.emission.compute_residuals(tile, e, y, r, self.scratch)
        cdef const vec* gamma = get_row(tile.rows, e)
        cdef vec observed[TILE]
        if f.has_missing_frames:
            for v in range(f.n_vectors):
                observed[v] = gamma[v] * f.observed[v]
            gamma = observed
            clear_missing_frames(g, &f)
        if f.has_partial_frames:  # impute in place
            f.residuals = r
            subtract_mean(g, e, &f, <double*>gamma, self.imputed_scatter + e * D * D, D)
        self.add_products(e, 0, self.size, gamma, f.n_vectors)

    cdef void add_response(
        self, Tile tile, Py_ssize_t e, Py_ssize_t d, const vec* y
    ) noexcept nogil:
        cdef vec* r = get_row(self.rows, self.size - 1)
        cdef vec gamma[TILE]
        cdef vec hessian_weights[TILE]
        cdef vec eta, mean, variance, odds
        cdef Py_ssize_t v
        self.emission.predict(tile, e, d, NULL, r)
        for v in range(tile.n_vectors):
            eta = zero_missing(r[v])
            if self.emission.family_code == POISSON:
                mean = variance = compute_bounded_exp(eta)
            else:
                odds = vexp(-vmax(eta, -eta))
                mean = splat(1.0) / (odds + 1.0)
                variance = odds * mean * mean
                mean = if_less(eta, splat(0.0), odds * mean, mean)
            gamma[v] = get_row(tile.rows, e)[v] * is_observed(y[v])
            hessian_weights[v], r[v] = gamma[v] * variance, zero_missing(y[v] - mean)
        e = e * self.n_matrices + d
        self.add_products(e, 0, self.size - 1, hessian_weights, tile.n_vectors)
        self.add_products(e, self.size - 1, self.size, gamma, tile.n_vectors)

    cdef void add_products(
        self, Py_ssize_t matrix, Py_ssize_t start, Py_ssize_t stop, const vec* gamma, Py_ssize_t n
    ) noexcept nogil:
        """Accumulate rows `start` to `stop` of a matrix's lower triangle."""
        cdef vec* sums = self.products + matrix * self.size * self.size
        cdef Py_ssize_t v = 0
        while n - v >= BLOCK_SIZE:
            add_block(BLOCK_SIZE, start, stop, self.size, gamma + v, self.rows + v * LANES, sums)
            v += BLOCK_SIZE
        if n - v >= BLOCK_SIZE // 2:
            add_block(
                BLOCK_SIZE // 2, start, stop, self.size, gamma + v, self.rows + v * LANES, sums
            )
            v += BLOCK_SIZE // 2
        for v in range(v, n):
            add_block(1, start, stop, self.size, gamma + v, self.rows + v * LANES, sums)

    cdef tuple read_and_reset(self):
        cdef Py_ssize_t E = self.emission.n_emissions, D = self.emission.D, P = self.size, m, i, j
        cdef cnp.ndarray sums = read_lanes(<double*>self.products, (E, self.n_matrices, P, P))
        cdef double* out = <double*>sums.data
        for m in range(E * self.n_matrices):
            for i in range(P):
                for j in range(i + 1):
                    if self.emission.family_code == GAUSSIAN and j >= P - D:
                        out[i * P + j] += self.imputed_scatter[(m * D + i - P + D) * D + j - P + D]
                    out[j * P + i] = out[i * P + j]
            out += P * P
        memset(self.imputed_scatter, 0, E * D * D * sizeof(double))
        return (sums,)


def solve_per_state(information, gradient, is_free, double damping):
    """Return the (S, D, P) steps H^-1 g over the free parameters, or None if an H is indefinite.

    `information` is (S, D, P, P), or (S, 1, P, P). Its diagonal is scaled by 1 + `damping`.
    """
    cdef Arena arena = Arena()
    cdef cnp.ndarray steps = copy_array(gradient)
    cdef Py_ssize_t S, D, P, M = information.shape[1], m, i, j
    S, D, P = gradient.shape
    cdef const double* H = arena.as_doubles(information, S * M * P * P)
    cdef const int* free_mask = arena.as_ints(is_free, P)
    cdef double* L = arena.allocate_filled(P * P, 0)
    cdef double* x = <double*>steps.data
    for m in range(S * M):
        for i in range(P):
            for j in range(i):
                L[i * P + j] = H[(m * P + i) * P + j] if free_mask[i] and free_mask[j] else 0
            L[i * P + i] = H[(m * P + i) * P + i] * (1 + damping) + 1e-100 if free_mask[i] else 1
        if isnan(factor_cholesky(L, P)):
            return None
        for _ in range(D // M):
            for i in range(P):
                for j in range(i):
                    x[i] -= L[i * P + j] * x[j]
                x[i] = x[i] / L[i * P + i] if free_mask[i] else 0
            for i in range(P - 1, -1, -1):
                for j in range(i + 1, P):
                    x[i] -= L[j * P + i] * x[j]
                x[i] /= L[i * P + i]
            x += P
    return steps


def update_covariances(products, steps, old, bint is_shared):
    """Return the mean of r r' for the new residuals r - step z, or `old` where there is no data.

    With G = step (sum z r' - (sum z z') step' / 2), their sum is sum r r' - G - G'.
    """
    cdef Arena arena = Arena()
    cdef cnp.ndarray covariances = copy_array(old)
    cdef Py_ssize_t S, D, P, s, a, b, i, j
    S, D, P = steps.shape
    cdef Py_ssize_t size = P + D, row_stride = 0 if is_shared else D * D + 1
    cdef const double* sums = arena.as_doubles(products, S * size * size)
    cdef const double* step = arena.as_doubles(steps, S * D * P)
    cdef double* scatters = arena.allocate_filled(S * (D * D + 1), 0)  # each followed by its count
    cdef double* G = arena.allocate_filled(D * D, 0)
    cdef double* out = <double*>get_output_data(covariances, cnp.NPY_DOUBLE, (S, D, D))
    cdef double* scatter
    cdef double cross_term
    for s in range(S):
        scatter = scatters + s * row_stride
        memset(G, 0, D * D * sizeof(double))
        for b in range(D):
            for i in range(P):
                cross_term = sums[(P + b) * size + i]
                for j in range(P):
                    cross_term -= sums[i * size + j] * step[b * P + j] / 2
                for a in range(D):
                    G[a * D + b] += step[a * P + i] * cross_term
        for a in range(D):
            for b in range(D):
                scatter[a * D + b] += sums[(P + a) * size + P + b] - (G[a * D + b] + G[b * D + a])
        scatter[D * D] += sums[0]
        sums, step = sums + size * size, step + D * P
    for s in range(S):
        scatter = scatters + s * row_stride
        if scatter[D * D] > 1e-100:
            for i in range(D * D):
                out[s * D * D + i] = scatter[i] / scatter[D * D]
    return covariances


cdef inline void add_block(
    Py_ssize_t n, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t size, const vec* gamma,
    const double* rows, vec* sums,
) noexcept nogil:
    cdef vec weighted[BLOCK_SIZE]
    cdef vec total
    cdef Py_ssize_t i, j, v
    for i in range(start, stop):
        for v in range(n):
            weighted[v] = gamma[v] * get_row(rows, i)[v]
        for j in range(i + 1):
            total = sums[i * size + j]
            for v in range(n):
                total += weighted[v] * get_row(rows, j)[v]
            sums[i * size + j] = total


cdef inline vec compute_bounded_exp(vec x) noexcept nogil:
    return vexp(if_less(x, splat(300.0), x, splat(300.0)))
