"""Student's t over p observed features, at squared Mahalanobis distance delta.

    log b(x) = C(p) - log det U / 2 - (df + p) / 2 log(1 + delta / df)
    C(p) = log Gamma((df + p) / 2) - log Gamma(df / 2) - p / 2 log(pi df)

It is a Gaussian whose precision each frame scales by u, where E u = (df + p) / (df + delta).
"""

cimport cython
cimport numpy as cnp
from libc.math cimport lgamma, log
from libc.string cimport memset

from .base cimport EmissionAccumulator, get_columns, read_lanes
from .gaussian cimport (
    Components, Frames, Gaussian, GaussianAccumulator, add_component, clear_missing_frames,
    compute_log_densities, prepare_frames,
)
from ..core.memory cimport make_zeros
from ..core.simd cimport LANES, TILE, if_less, splat, sum_lanes, vec, vmax
from .special cimport compute_log1p, is_observed
from ..core.tile cimport Tile, get_row


@cython.final
cdef class StudentT(Gaussian):
    """Takes the arrays of Gaussians with one component, and each one's `df`."""

    cdef const double* df
    cdef double* constants  # (n_emissions, n_columns + 1) C(p) minus the Gaussian's term

    def __cinit__(self, means, scales, weights, df):
        cdef Py_ssize_t D = self.n_columns, e, p
        self.df = self.arena.as_doubles(df, self.g.n_components)
        self.constants = self.arena.allocate_filled(self.n_emissions * (D + 1), 0)
        for e in range(self.n_emissions):
            for p in range(D + 1):
                self.constants[e * (D + 1) + p] = (
                    lgamma((self.df[e] + p) / 2) - lgamma(self.df[e] / 2)
                    - p / 2.0 * log(self.df[e] / 2)
                )
        self.work += 40 * self.n_emissions

    cdef int compute_log_likelihoods(self, Tile tile, bint add) except -1 nogil:
        cdef Frames f = prepare_frames(&self.g, tile, get_columns(self, tile), tile.scratch)
        cdef vec p[TILE]
        cdef vec peaks[TILE]
        cdef vec* delta = <vec*>f.components
        cdef const double* constants
        cdef Py_ssize_t e, v, t
        cdef vec term
        count_observed(&self.g, tile, &f, p)
        for e in range(self.n_emissions):
            compute_distances(&self.g, e, tile, &f, p, peaks)
            constants = self.constants + e * (self.n_columns + 1)
            if tile.has_missing:
                for t in range(f.n_vectors * LANES):
                    (<double*>peaks)[t] += constants[<int>(<double*>p)[t]]
            for v in range(f.n_vectors):
                term = peaks[v] + (0.0 if tile.has_missing else constants[self.n_columns])
                term -= 0.5 * (p[v] + self.df[e]) * compute_log1p(delta[v] * (1 / self.df[e]))
                get_row(tile.rows, e)[v] = get_row(tile.rows, e)[v] + term if add else term
        return 0

    cdef EmissionAccumulator make_accumulator(self, bint scatter):
        return StudentAccumulator(self, scatter)


@cython.final
cdef class StudentAccumulator(GaussianAccumulator):
    """The moments under weights gamma u, and then three arrays under weights gamma.

    Those are the weight of each feature, the weight of frames with p observed features,
    and the first and second derivatives by df of the term in delta.
    """

    cdef vec* weights  # (n_emissions, n_columns), with one sum per lane
    cdef vec* df_derivatives  # (n_emissions, 2)
    cdef double* weight_by_count  # (n_emissions, n_columns + 1)

    def __cinit__(self, StudentT emission not None, bint scatter):
        self.weights = <vec*>self.arena.allocate_filled(
            emission.n_emissions * emission.n_columns * LANES, 0
        )
        self.df_derivatives = <vec*>self.arena.allocate_filled(emission.n_emissions * 2 * LANES, 0)
        self.weight_by_count = self.arena.allocate_filled(
            emission.n_emissions * (emission.n_columns + 1), 0
        )

    cdef int add(self, Tile tile) except -1 nogil:
        cdef const Components* g = &self.emission.g
        cdef Frames f = prepare_frames(g, tile, get_columns(self.emission, tile), self.scratch)
        cdef Py_ssize_t D = g.n_features, e, d, v, t
        cdef vec p[TILE]
        cdef vec peaks[TILE]
        cdef vec gamma[TILE]
        cdef vec scaled[TILE]
        cdef vec* delta = <vec*>f.components
        cdef vec zero = splat(0.0), total, inverse, a
        cdef double df
        count_observed(g, tile, &f, p)
        clear_missing_frames(g, &f)
        for e in range(g.n_components):
            compute_distances(g, e, tile, &f, p, peaks)
            df, total = (<StudentT>self.emission).df[e], zero
            for v in range(f.n_vectors):
                gamma[v] = if_less(zero, p[v], get_row(tile.rows, e)[v], zero)
                inverse = splat(1.0) / (delta[v] + df)
                scaled[v], a = gamma[v] * (p[v] + df) * inverse, delta[v] * inverse
                total += gamma[v]
                self.df_derivatives[2 * e] += gamma[v] * 0.5 * (
                    (p[v] + df) * a * (1 / df) - compute_log1p(delta[v] * (1 / df))
                )
                self.df_derivatives[2 * e + 1] += gamma[v] * (0.5 / (df * df)) * a * (
                    df - p[v] - (p[v] + df) * (1.0 - a)
                )
            add_component(&self.m, g, e, tile, &f, scaled, gamma)
            for d in range(D):
                if f.has_partial_frames and not g.is_full:  # a full covariance imputes instead
                    for v in range(f.n_vectors):
                        self.weights[e * D + d] += gamma[v] * is_observed(get_row(f.values, d)[v])
                else:
                    self.weights[e * D + d] += total
            if f.has_partial_frames:
                for t in range(f.n_vectors * LANES):
                    self.weight_by_count[e * (D + 1) + <int>(<double*>p)[t]] += (<double*>gamma)[t]
            else:
                self.weight_by_count[e * (D + 1) + D] += sum_lanes(total)
        return 0

    cdef tuple read_and_reset(self):
        cdef Py_ssize_t E = self.emission.n_emissions, D = self.emission.n_columns, i
        cdef cnp.ndarray weight_by_count = make_zeros((E, D + 1))
        for i in range(E * (D + 1)):
            (<double*>weight_by_count.data)[i] = self.weight_by_count[i]
        memset(self.weight_by_count, 0, E * (D + 1) * sizeof(double))
        weights = read_lanes(<double*>self.weights, (E, 1, D))
        df_derivatives = read_lanes(<double*>self.df_derivatives, (E, 2))
        return (*GaussianAccumulator.read_and_reset(self), weights, weight_by_count, df_derivatives)


cdef void count_observed(const Components* g, Tile tile, const Frames* f, vec* p) noexcept nogil:
    cdef Py_ssize_t d, v
    for v in range(f.n_vectors):
        p[v] = splat(0 if tile.has_missing else g.n_features)
    if tile.has_missing:
        for d in range(g.n_features):
            for v in range(f.n_vectors):
                p[v] += is_observed(get_row(f.values, d)[v])


cdef void compute_distances(
    const Components* g, Py_ssize_t e, Tile tile, const Frames* f, const vec* p, vec* peaks
) noexcept nogil:
    """Set `peaks` to the observed features' Gaussian log peak, and `f.components` to delta."""
    cdef vec* delta = <vec*>f.components
    cdef vec zero = splat(0.0)
    cdef Py_ssize_t D = g.n_features, d, v
    compute_log_densities(g, e, 1, tile, f, f.components)
    for v in range(f.n_vectors):
        peaks[v] = splat(g.log_peaks[e])
        if f.has_partial_frames and g.is_full:
            peaks[v] += (<vec*>f.correction)[v]
        elif f.has_partial_frames:
            for d in range(D):
                peaks[v] += (
                    (1.0 - is_observed(get_row(f.values, d)[v])) * g.log_normalizers[e * D + d]
                )
        peaks[v] = if_less(zero, p[v], peaks[v], zero)
        delta[v] = -vmax(2.0 * (delta[v] - peaks[v]), splat(-1e300))
        delta[v] = vmax(delta[v], zero)
