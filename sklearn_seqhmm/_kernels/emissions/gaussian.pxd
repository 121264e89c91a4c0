# Gaussian densities and moments, for the families that build on them.

from .base cimport Emission, EmissionAccumulator
from .missing_values cimport PartialFrames, get_partial_scratch_size
from ..core.memory cimport MAX_LANES, Arena
from ..core.simd cimport ROW_STRIDE, vec
from ..core.tile cimport Tile


cdef struct Components:
    Py_ssize_t n_features, n_mix, n_components
    bint is_full
    const double* means  # (K, D)
    double* whitening  # (K, D), or lower triangular (K, D, D): |W r|^2 = r' R^-1 r / 2
    const double* covariances  # (K, D), or (K, D, D)
    double* log_weights  # (K,)
    double* log_peaks  # (K,) log weight plus log density at the mean
    double* log_normalizers  # (K, D) diagonal only: log(2 pi variance) / 2
    double* precisions  # (K, D, D) full only


cdef struct Frames:
    # A tile's columns, and the workspace for them.
    double* values  # (D, ROW_STRIDE)
    Py_ssize_t n_vectors
    bint has_missing_frames  # frames that lack every feature; they are masked afterwards
    bint has_partial_frames  # frames that lack only some, which are much slower
    vec* observed  # 0 for a missing frame and otherwise 1
    double* correction  # (ROW_STRIDE,) to the log density of a frame with gaps
    double* components  # (n_mix, ROW_STRIDE)
    double* residuals  # (D, ROW_STRIDE) frames minus a mean, if `is_full`
    PartialFrames partial  # if `is_full` and `has_partial_frames`


cdef struct Moments:
    bint is_full  # also possible for diagonal components
    # One sum per lane, added across the lanes only when they are read.
    vec* occupancy  # (K,)
    vec* first  # (K, D)
    vec* second  # (K, D) diagonal only
    double* missing_weight  # (K, D) diagonal only: the occupancy of missing values
    double* scatter  # (K, D, row_stride) full only: the lower triangles
    Py_ssize_t row_stride


cdef class Gaussian(Emission):
    cdef Components g


cdef class GaussianAccumulator(EmissionAccumulator):
    cdef Gaussian emission
    cdef Moments m
    cdef double* scratch

cdef pack_components(Components* g, Arena arena, means, covariances, weights)
cdef Frames prepare_frames(
    const Components* g, Tile tile, double* values, double* scratch
) noexcept nogil
cdef void clear_missing_frames(const Components* g, const Frames* f) noexcept nogil
cdef void subtract_mean(
    const Components* g, Py_ssize_t k, const Frames* f, const double* gamma, double* scatter,
    Py_ssize_t scatter_stride,
) noexcept nogil
cdef void compute_log_densities(
    const Components* g, Py_ssize_t first, Py_ssize_t count, Tile tile, const Frames* f,
    double* rows,
) noexcept nogil
cdef void add_component(
    Moments* m, const Components* g, Py_ssize_t k, Tile tile, const Frames* f,
    const vec* gamma, const vec* imputation_gamma,
) noexcept nogil


cdef inline Py_ssize_t get_scratch_size(const Components* g, bint is_full) noexcept:
    cdef Py_ssize_t D = g.n_features
    return (
        (2 + g.n_mix + is_full * (D + MAX_LANES)) * ROW_STRIDE + g.is_full
        * get_partial_scratch_size(D)
    )
