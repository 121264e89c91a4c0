# One step along the transitions:  out[j] = sum_i row[i] A[i, j],  in any semiring.

from .graph cimport MAX_REGISTER_STATES, Graph, Group
from ..core.memory cimport MAX_LANES
from .semirings cimport LOG, MAX, SUM, Semiring, add, get_zero, multiply, reduce_lanes, reduce_row
from ..core.simd cimport (
    LANES, LOWEST, broadcast_lane, get_batch_size, lane, load, splat, vec, vexp, vlog, vmax,
)


cdef inline const vec* get_weights(Semiring semiring, const Graph* graph) noexcept nogil:
    return graph.weights if semiring == SUM else graph.logs


cdef inline const double* get_small_matrix(Semiring semiring, const Graph* graph) noexcept nogil:
    return graph.matrix + (0 if semiring == SUM else MAX_REGISTER_STATES * MAX_REGISTER_STATES)


cdef inline vec propagate_registers(
    Semiring semiring, int n, const double* weights, const vec* row, int j
) noexcept nogil:
    """Propagate into state `j`, with one register per state."""
    cdef vec totals[2]
    cdef vec term
    cdef int i
    for i in range(n):
        term = multiply(semiring, row[i], splat(weights[i * MAX_REGISTER_STATES + j]))
        totals[i & 1] = term if i < 2 else add(semiring, totals[i & 1], term)
    return add(semiring, totals[0], totals[1])


cdef inline vec propagate_vector(Semiring semiring, const vec* weights, vec row) noexcept nogil:
    """Propagate through a dense graph that fits in one vector."""
    cdef vec terms[MAX_LANES]
    cdef int i, half = LANES // 2
    for i in range(LANES):
        terms[i] = multiply(semiring, broadcast_lane(row, i), weights[i])
    while half:
        for i in range(half):
            terms[i] = add(semiring, terms[i], terms[i + half])
        half //= 2
    return terms[0]


cdef inline void propagate_blocks(
    Semiring semiring, bint over_sequences, int n, int n_partials, const Graph* graph,
    Py_ssize_t first,
    const double* row, vec* out,
) noexcept nogil:
    """Propagate into `n` vectors of a dense graph, with `n_partials` sums to hide latency."""
    cdef Py_ssize_t S = graph.n_sources, i = 0
    cdef const double* weights = <const double*>get_weights(semiring, graph) + (
        first // LANES * S * LANES + first % LANES if over_sequences else first * S * LANES
    )
    cdef vec totals[12][4]
    # MAX adds with a fused multiply-add by 1, which is exact and frees the adders for the
    # comparisons. The factor must be opaque to the compiler, and must not multiply a
    # broadcast.
    cdef bint uses_fma = semiring == MAX and LANES >= 4 and n > 2
    cdef vec source, weight, one = splat(graph.is_dense)
    cdef int b, w
    for w in range(n_partials):
        for b in range(n):
            totals[b][w] = get_zero(semiring)
    while i < (graph.n_states if over_sequences else S):
        for w in range(n_partials):
            source = load(not over_sequences, row, i + w)
            if uses_fma and over_sequences:
                source *= one
            for b in range(n):
                weight = load(over_sequences, weights, (
                    (
                        b // LANES * S + i + w
                    ) * LANES + b % LANES if over_sequences else b * S + i + w
                ))
                if uses_fma and not over_sequences:
                    weight *= one
                totals[b][w] = add(semiring, totals[b][w], multiply(semiring, source, weight))
        i += n_partials
    for b in range(n):
        for w in range(2, n_partials):
            totals[b][w - 2] = add(semiring, totals[b][w - 2], totals[b][w])
        if n_partials > 1:
            totals[b][0] = add(semiring, totals[b][0], totals[b][1])
        if b <= n - 4 or first + b < graph.n_vectors:
            out[first + b] = totals[b][0]


cdef inline void propagate_dense(
    Semiring semiring, bint over_sequences, const Graph* graph, const double* row, vec* out
) noexcept nogil:
    cdef Py_ssize_t n = graph.n_vectors, first = 0
    # A remainder of up to four sums would be latency-bound, so it joins the last eight. The
    # weights are padded to full vectors, and the sums for the padding are discarded.
    cdef bint uses_padding = semiring == SUM and over_sequences and LANES >= 4
    while n - first >= (5 if uses_padding else 8):
        if uses_padding and 8 < n - first <= 12:
            propagate_blocks(semiring, over_sequences, 12, 1, graph, first, row, out)
            return
        propagate_blocks(semiring, over_sequences, 8, 1, graph, first, row, out)
        first += 8
    if first >= n:
        return
    if n & 4:
        propagate_blocks(
            semiring, over_sequences, 4, 1 if over_sequences else 2, graph, first, row, out
        )
        first += 4
    if n & 2:
        propagate_blocks(
            semiring, over_sequences, 2, 1 if over_sequences else 4, graph, first, row, out
        )
    if n & 1:
        propagate_blocks(
            semiring, over_sequences, 1, 1 if over_sequences else 4, graph, n - 1, row, out
        )


cdef inline vec gather(
    bint over_sequences, const Graph* graph, bint is_broadcast, Py_ssize_t arc_block, int j,
    const double* row
) noexcept nogil:
    """Return the values of an arc block's sources; over sequences, of the source of arc `j`."""
    if over_sequences:
        return (<const vec*>row)[graph.sources[arc_block] + (0 if is_broadcast else j)]
    return load(is_broadcast, row + graph.sources[arc_block], 0)


cdef inline vec load_weights(
    Semiring semiring, bint over_sequences, const Graph* graph, Py_ssize_t arc_block, int j
) noexcept nogil:
    return load(over_sequences, <const double*>(get_weights(semiring, graph) + arc_block), j)


cdef inline vec propagate_arcs(
    Semiring semiring, bint over_sequences, const Graph* graph, bint is_broadcast,
    Py_ssize_t arc_block, int j,
    const double* row,
) noexcept nogil:
    return multiply(
        semiring, gather(over_sequences, graph, is_broadcast, arc_block, j, row),
        load_weights(semiring, over_sequences, graph, arc_block, j),
    )


cdef inline void propagate_group(
    Semiring semiring, bint over_sequences, const Graph* graph, Py_ssize_t g, const double* row,
    vec* out,
) noexcept nogil:
    """Propagate group `g` into its targets: one vector, or over sequences one per state."""
    cdef const Group* group = graph.groups + g
    cdef bint per_lane = over_sequences or group.single_target < 0
    cdef vec totals[MAX_LANES]
    cdef vec maximum, total
    cdef Py_ssize_t k
    cdef int n = get_batch_size(over_sequences), j
    for j in range(n):
        totals[j] = get_zero(semiring)
    for k in range(group.first, group.first_broadcast):
        for j in range(n):
            totals[j] = add(
                semiring, totals[j],
                propagate_arcs(semiring, over_sequences, graph, False, k, j, row)
            )
    for k in range(group.first_broadcast, group.stop):
        for j in range(n):
            totals[j] = add(
                semiring, totals[j],
                propagate_arcs(semiring, over_sequences, graph, True, k, j, row)
            )
    for j in range(n):
        out[j] = reduce_lanes(semiring, per_lane, totals[j])
    if semiring != LOG:
        return
    for j in range(min(n, graph.n_vectors - g * n) if over_sequences else 1):
        maximum = vmax(out[j], splat(LOWEST))
        total = splat(0.0)
        for k in range(group.first, group.stop):
            total += vexp(
                propagate_arcs(
                    semiring, over_sequences, graph, k >= group.first_broadcast, k, j, row
                ) - maximum
            )
        out[j] = maximum + vlog(reduce_lanes(SUM, per_lane, total))


cdef inline double propagate_to_state(
    Semiring semiring, const Graph* graph, Py_ssize_t g, const double* row
) noexcept nogil:
    cdef vec total
    propagate_group(semiring, False, graph, g, row, &total)
    return lane(total, 0)


cdef inline void propagate(
    Semiring semiring, bint over_sequences, const Graph* graph, double* row, double* out
) noexcept nogil:
    """Propagate `row` into `out`; both have `graph.width` doubles."""
    cdef Py_ssize_t g
    cdef vec maximum
    cdef vec* scaled = <vec*>(row + graph.row_stride)
    cdef const Group* groups = graph.groups
    if graph.is_dense and semiring != LOG:
        propagate_dense(semiring, over_sequences, graph, row, <vec*>out)
        return
    if graph.is_positive:  # the best state reaches every state, so the step is exact in SUM
        maximum = vmax(reduce_row(MAX, graph, row), splat(LOWEST))
        for g in range(graph.n_vectors):
            scaled[g] = vexp((<vec*>row)[g] - maximum)
        propagate_dense(SUM, over_sequences, graph, <double*>scaled, <vec*>out)
        for g in range(graph.n_vectors):
            (<vec*>out)[g] = vlog((<vec*>out)[g]) + maximum
        return
    cdef Py_ssize_t first_non_emitting = graph.n_groups - graph.n_non_emitting
    if not over_sequences:
        for g in range(first_non_emitting, graph.n_groups):
            row[groups[g].single_target] = propagate_to_state(semiring, graph, g, row)
    for g in range(graph.n_blocks):
        propagate_group(
            semiring, over_sequences, graph, g, row, <vec*>out + g * get_batch_size(over_sequences)
        )
    if not over_sequences:
        for g in range(graph.n_blocks, first_non_emitting):
            out[groups[g].single_target] = propagate_to_state(semiring, graph, g, row)
