# A packed model: start probabilities, a transition graph, and emission kernels.

cimport cython
from cpython.ref cimport PyObject

from .graph cimport Graph, Transitions
from ..core.memory cimport Arena
from ..emissions.outliers cimport OutlierDensity
from ..emissions.point_masses cimport PointMasses
from .semirings cimport LOG, Semiring
from ..core.simd cimport vec
from ..core.tile cimport Tile


@cython.final
cdef class Model:
    cdef readonly Py_ssize_t n_states, n_emissions, n_features
    # For the cost model.
    cdef readonly Py_ssize_t n_arc_blocks, n_sums
    cdef readonly double emission_work
    cdef readonly bint has_high_in_degree, is_normalised
    cdef Py_ssize_t n_families, n_observations, n_passes, scratch_size
    cdef PyObject** families  # their `Emission`s
    cdef Py_ssize_t n_screened  # the number of leading families that `outliers` covers
    cdef OutlierDensity outliers  # or None
    cdef PointMasses point_masses  # one of the families, or None
    cdef const Graph* graph
    cdef Transitions forward, backward
    cdef object transmat, penalty
    cdef bint is_tied
    cdef int* emission_of  # (row_stride,) each state's emission index
    cdef double* start  # (row_stride,)
    cdef double* log_start
    cdef Arena arena

    cdef set_transitions(self, startprob, transmat)
    cdef Transitions get_transposed(self)
    cdef void mask_point_masses(self, Tile tile) noexcept nogil
    cdef int detect_outliers(self, Tile tile) except -1 nogil
    cdef int evaluate(self, Semiring semiring, Tile tile) except -1 nogil
    cdef vec emit(self, const Graph* graph, Tile tile, double* b) noexcept nogil

cdef Tile make_tile(list models, Py_ssize_t n_features, bint over_sequences)


cdef inline double estimate_work(Model model, Semiring semiring, Tile tile) noexcept nogil:
    """Estimate a tile's operation count, which LOG and missing values multiply."""
    cdef double work = model.emission_work + 16 * model.n_states + 8 * model.n_arc_blocks
    return tile.n_vectors * work * (16 if semiring == LOG or tile.has_missing else 1)
