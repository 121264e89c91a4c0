# The forward pass over whole sequences: the scaling around `inner_loops.forward`.
#
# Every RESCALE_PERIOD frames, alpha is divided by its total c, and log P(O) is the sum of log c
# (Rabiner 1989, eqs. 91 to 103). In SUM that is exact unless a probability that
# underflowed becomes significant later. Likelihoods are at most 1, so the error can grow
# only by rescaling:
#
#     sum_j |true alpha[j] - alpha[j]| <= bound,   bound = (bound + UNDERFLOW_ERROR) / c
#
# The bound is reset to zero once every state's probability is 1e18 times larger. If it
# exceeds MAX_UNDERFLOW_BOUND, a second pass adds UNDERFLOW_ERROR to every state, so that
#
#     P(O) of the first pass <= P(O) <= P(O) of the second pass
#
# If these differ, a third pass computes P(O) in LOG. Each pass runs on the entire batch if
# any of its sequences needs it.

cimport cython

from .boundaries cimport Boundaries
from .graph cimport Graph
from ..core.interrupts cimport InterruptCheck
from ..core.memory cimport Arena
from .model cimport Model
from .semirings cimport Semiring
from ..core.sequences cimport Sequence, Sequences
from ..core.simd cimport TILE, vec
from ..core.tile cimport Tile


cdef extern from *:
    const double MAX_UNDERFLOW_BOUND "1e-13"  # relative; near the rounding error of a pass


@cython.final
cdef class Forward:
    cdef Model model
    cdef Graph graph
    cdef const Sequence* batch  # or NULL for a stream
    cdef Py_ssize_t position  # frames processed so far
    cdef Py_ssize_t capacity  # frames whose rows are stored: the checkpoint interval
    cdef vec lengths, log_likelihood, underflow_bound  # one sequence fills all the lanes
    cdef vec log_scale  # SUM's sum of log c, without the emission offsets that would dominate it
    cdef double floor  # added by SUM to each state at each frame
    cdef double* latest  # the last frame's alpha, with padding
    cdef double* prior  # that row before conditioning on its frame
    cdef double* alpha  # (capacity, row_stride), preceded by the previous frame's row
    cdef double* b  # (capacity, row_stride); MAX overwrites it with backpointers
    cdef vec* log_scales  # if not NULL, receives each log c, by index in the tile
    cdef Boundaries boundaries  # if the sequences are chunks
    cdef InterruptCheck interrupts
    cdef Arena arena

    cdef use_boundaries(self, Boundaries boundaries, Sequences chunks)
    cdef void reset(self, const Sequence* batch, double floor=*) noexcept nogil
    cdef void resume(self, const double* checkpoint, Py_ssize_t position) noexcept nogil
    cdef int process_tile(self, Semiring semiring, Tile tile, Py_ssize_t slot) except -1 nogil
    cdef int advance(
        self, Semiring semiring, Tile tile, Py_ssize_t end, Py_ssize_t begin
    ) except -1 nogil
    cdef int forward(
        self, Semiring semiring, double floor, Tile tile, const Sequence* batch, double* checkpoints
    ) except -1 nogil
    cdef int run_fallback(self, bint is_valid, Tile tile, double* checkpoints) except -1 nogil
    cdef int require_possible(self, vec log_likelihood) except -1 nogil


cdef inline Py_ssize_t get_interval_begin(Forward forward, Py_ssize_t k) noexcept nogil:
    """Return the first frame of interval `k`, counted from the end so that the last is full."""
    return max(((forward.batch.n_frames + TILE - 1) & -TILE) - (k + 1) * forward.capacity, 0)
