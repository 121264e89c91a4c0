# Transitions, packed into arc blocks: vectors of LANES arcs that one instruction processes.
#
# The states of a row are divided into blocks of LANES, and one group of arc blocks enters
# each. A *parallel* arc block connects consecutive sources to the lanes, which suits banded
# matrices and duration counters. A *broadcast* arc block connects one source to all the
# lanes. A state of high in-degree is the single target of its own group of parallel arc
# blocks, which is summed across the lanes. So is a non-emitting state, whose sum propagates
# within the same step, so that m exits reach n entries by m + n arcs. Non-emitting states
# follow the state blocks in a row. A dense matrix has only broadcast blocks, so the cost is
# proportional to the number of arcs in both cases.
#
# When vectorised over sequences, the arc blocks are the same, but each state is a vector.

cimport cython

from ..core.memory cimport Arena
from ..core.simd cimport LANES, vec


cdef enum:
    MAX_BLOCK_IN_DEGREE = 24  # arcs; a state with more gets its own group
    MAX_REGISTER_STATES = 8  # the largest graph whose states fit in registers


cdef struct Group:
    int first, first_broadcast, stop  # the range of its arc blocks
    int single_target  # the state that all its arcs enter, or -1


cdef struct Graph:
    Py_ssize_t n_states, n_blocks, n_groups, n_arc_blocks, n_non_emitting
    bint over_sequences
    Py_ssize_t n_vectors  # in a row
    Py_ssize_t row_stride  # doubles from one frame's row to the next
    Py_ssize_t width  # of a row with space for non-emitting states or a copy, and padding
    bint is_dense  # every state block has a broadcast block from each source, in order
    bint is_positive  # dense, with no transition small enough for underflow to matter
    Py_ssize_t n_sources
    int n_registers  # the number of states with one register each, or 0
    bint is_one_vector  # whether all the states fit in one vector
    Group* groups  # the state blocks, then the high in-degree and the non-emitting states
    int* group_of  # (width,) the group that enters each state
    int* sources  # (n_arc_blocks,) each arc block's first or only source
    vec* weights  # (n_arc_blocks,)
    vec* logs  # (n_arc_blocks,)
    double* matrix  # a small graph's padded matrix, followed by its logs; or NULL
    double* log_diagonal  # (row_stride,) the logs of the diagonal
    double* no_incoming  # (row_stride,) 1 where no arc enters, and 0 elsewhere


@cython.final
cdef class Transitions:
    cdef Graph graph
    cdef Py_ssize_t n_arcs  # for `Arcs` input, and otherwise -1
    cdef int* slots  # (n_arcs,) each arc's index in `weights`
    cdef Arena arena

    cdef Graph get_layout(self, bint over_sequences) except *
    cdef object read_counts(self, vec* sums)

cdef double* allocate_rows(Arena arena, const Graph* graph, Py_ssize_t size, bint clear) except NULL


cdef inline Py_ssize_t get_source(
    const Graph* graph, const Group* group, Py_ssize_t arc_block, Py_ssize_t position
) noexcept nogil:
    return graph.sources[arc_block] + (position if arc_block < group.first_broadcast else 0)


cdef inline void copy_row(const Graph* graph, double* out, const double* row) noexcept nogil:
    cdef Py_ssize_t b
    for b in range(graph.n_vectors):
        (<vec*>out)[b] = (<const vec*>row)[b]
