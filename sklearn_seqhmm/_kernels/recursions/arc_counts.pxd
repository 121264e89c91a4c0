# Expected transition counts (Rabiner 1989, eq. 37), accumulated by arc block:
#
#     xi[i, j] = sum_t alpha[t - 1, i] * A[i, j] * b[t, j] * beta[t, j]

from .graph cimport Graph, Group
from ..core.memory cimport MAX_LANES
from .propagate cimport gather, load_weights
from .semirings cimport LOG, SUM, Semiring
from ..core.simd cimport (
    LANES, count_vectors, get_batch_size, if_less, load, splat, sum_lanes_by_row, vec, vexp,
)


cdef struct FrameSpan:
    const Graph* graph
    const double* alpha  # alpha at the source frame of each transition
    const double* weighted_beta  # the weighted beta at the target frame
    Py_ssize_t count
    vec weight  # of each sequence
    vec* counts  # (n_arc_blocks,) the accumulators


cdef inline void add_arcs(
    Semiring semiring, bint over_sequences, const FrameSpan* span
) noexcept nogil:
    cdef const Graph* graph = span.graph
    cdef const Group* group
    cdef Py_ssize_t g, arc_block
    cdef vec totals[MAX_LANES]
    cdef vec total
    cdef bint is_broadcast
    cdef int n, j
    for g in range(count_vectors(graph.n_states) if over_sequences else graph.n_groups):
        group = graph.groups + g
        n = min(graph.n_states - g * LANES, LANES) if over_sequences else 1
        for arc_block in range(group.first, group.stop):
            for j in range(get_batch_size(over_sequences)):
                totals[j] = splat(0.0)
            is_broadcast = arc_block >= group.first_broadcast
            if semiring == LOG or not over_sequences:
                for j in range(n):
                    sum_over_frames(
                        semiring, over_sequences, 1, j, g, is_broadcast, arc_block, span, totals
                    )
            elif is_broadcast:
                sum_in_lanes(n, g, True, arc_block, span, totals)
            else:
                sum_in_lanes(n, g, False, arc_block, span, totals)
            total = sum_lanes_by_row(totals) if over_sequences else totals[0]
            span.counts[arc_block] += total * graph.weights[arc_block] if semiring == SUM else total


cdef inline void sum_in_lanes(
    int n, Py_ssize_t g, bint is_broadcast, Py_ssize_t arc_block, const FrameSpan* span, vec* totals
) noexcept nogil:
    if n == LANES:
        sum_over_frames(SUM, True, LANES, 0, g, is_broadcast, arc_block, span, totals)
        return
    if LANES > 4 and n & 4:
        sum_over_frames(SUM, True, 4, 0, g, is_broadcast, arc_block, span, totals)
    if n & 2:
        sum_over_frames(SUM, True, 2, n & 4, g, is_broadcast, arc_block, span, totals)
    if n & 1:
        sum_over_frames(SUM, True, 1, n - 1, g, is_broadcast, arc_block, span, totals)


cdef inline void sum_over_frames(
    Semiring semiring, bint over_sequences, int n, int first, Py_ssize_t g, bint is_broadcast,
    Py_ssize_t arc_block,
    const FrameSpan* span, vec* totals,
) noexcept nogil:
    """Set the total of an arc block of group `g`; over sequences, the totals of `n` arcs."""
    cdef const Graph* graph = span.graph
    cdef Py_ssize_t single_target = graph.groups[g].single_target, t
    cdef const double* weighted_beta
    cdef vec sums[MAX_LANES]
    cdef vec source, target
    cdef int j
    for j in range(n):
        sums[j] = splat(0.0)
    for t in range(span.count):
        weighted_beta = span.weighted_beta + t * graph.row_stride
        for j in range(n):
            source = gather(
                over_sequences, graph, is_broadcast, arc_block, first + j,
                span.alpha + t * graph.row_stride
            )
            if over_sequences:
                target = (<const vec*>weighted_beta)[g * LANES + first + j]
            else:
                target = load(
                    single_target >= 0, weighted_beta, g if single_target < 0 else single_target
                )
            if semiring == SUM:
                sums[j] += source * target
            else:  # clamp to 0, which only rounding in very large logs can exceed
                source = source + load_weights(
                    LOG, over_sequences, graph, arc_block, first + j
                ) + target
                sums[j] += vexp(if_less(source, splat(0.0), source, splat(0.0)))
    for j in range(n):
        totals[first + j] = sums[j] * span.weight


cdef inline void add_dense_arcs(const FrameSpan* span) noexcept nogil:
    """Accumulate the arcs of a dense graph, in SUM."""
    cdef Py_ssize_t block
    if LANES > 1 and span.graph.over_sequences:
        add_dense_in_lanes(span)
        return
    for block in range(0, span.graph.n_blocks - 1, 2):
        add_dense_blocks(2, block, span)
    if span.graph.n_blocks & 1:
        add_dense_blocks(1, span.graph.n_blocks - 1, span)


cdef inline void add_dense_blocks(int n, Py_ssize_t block, const FrameSpan* span) noexcept nogil:
    """Add the arcs into n blocks, four sources at a time."""
    cdef const Graph* graph = span.graph
    cdef vec totals[4][2]
    cdef Py_ssize_t source, t, i, b, arc_block
    for source in range(0, graph.n_sources, 4):
        for i in range(4):
            for b in range(n):
                totals[i][b] = splat(0.0)
        for t in range(span.count):
            for i in range(4):
                for b in range(n):
                    totals[i][b] += (
                        (<const vec*>(span.weighted_beta + t * graph.row_stride))[block + b]
                        * span.alpha[t * graph.row_stride + source + i]
                    )
        for i in range(4):
            for b in range(n):
                arc_block = (block + b) * graph.n_sources + source + i
                span.counts[arc_block] += totals[i][b] * graph.weights[arc_block] * span.weight


cdef inline void add_dense_in_lanes(const FrameSpan* span) noexcept nogil:
    """Accumulate the arcs in register tiles of sources by targets, to reuse each load."""
    cdef const Graph* graph = span.graph
    cdef Py_ssize_t S = graph.n_states, source = 0, block, first, n, i, arc_block
    cdef vec totals[4][MAX_LANES]
    cdef int n_sources = 4 if LANES == 8 else 3, j  # as many as the registers allow
    while source < S:
        for block in range(graph.n_blocks):
            for i in range(n_sources):
                for j in range(LANES):
                    totals[i][j] = splat(0.0)
            first = block * LANES
            while first < min(S, (block + 1) * LANES):
                n = min(S - first, min(LANES, 4))
                if n == 4:
                    sum_products(n_sources, 4, source, first, span, totals)
                elif n == 3:
                    sum_products(n_sources, 3, source, first, span, totals)
                elif n == 2:
                    sum_products(n_sources, 2, source, first, span, totals)
                else:
                    sum_products(n_sources, 1, source, first, span, totals)
                first += n
            for i in range(min(n_sources, S - source)):
                arc_block = block * graph.n_sources + source + i
                span.counts[arc_block] += sum_lanes_by_row(totals[i]) * graph.weights[arc_block]
        source += n_sources


cdef inline void sum_products(
    int n_sources, int n_targets, Py_ssize_t source, Py_ssize_t target, const FrameSpan* span,
    vec totals[4][MAX_LANES],
) noexcept nogil:
    """Sum alpha[t, i] weighted_beta[t, j] over t; i is clamped to the last state."""
    cdef Py_ssize_t row_stride = span.graph.row_stride, last = span.graph.n_states - 1, t
    cdef vec sums[4][4]
    cdef vec alpha
    cdef int i, j
    for i in range(n_sources):
        for j in range(n_targets):
            sums[i][j] = splat(0.0)
    for t in range(span.count):
        for i in range(n_sources):
            alpha = (<const vec*>(span.alpha + t * row_stride))[min(source + i, last)]
            for j in range(n_targets):
                sums[i][j] += (
                    alpha * (<const vec*>(span.weighted_beta + t * row_stride))[target + j]
                )
    for i in range(n_sources):
        for j in range(n_targets):
            totals[i][target % LANES + j] = sums[i][j] * span.weight
