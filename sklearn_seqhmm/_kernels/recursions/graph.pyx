"""Pack transitions for the recursions, and unpack their expected counts."""

cimport cython
cimport numpy as cnp
from libc.math cimport exp
from libc.string cimport memcpy, memset

from ..core.memory cimport MAX_LANES, Arena, make_zeros
from ..core.simd cimport LANES, count_vectors, get_batch_size, vec, vlog

cnp.import_array()


@cython.final
cdef class Transitions:
    """The arc blocks of a square array or of `Arcs`, with an optional `Penalty` applied."""

    def __cinit__(self, matrix, penalty=None):
        cdef Graph* graph = &self.graph
        cdef bint is_array = cnp.PyArray_Check(matrix)
        cdef Py_ssize_t S = len(matrix) if is_array else matrix.n_states, i
        self.arena = Arena()
        graph.n_states = S
        graph.n_sources = (S + 3) // 4 * 4
        graph.n_blocks = graph.n_vectors = count_vectors(graph.n_sources)
        graph.row_stride = compute_row_stride(graph.n_vectors)
        graph.n_non_emitting = 0 if is_array else max(matrix.n_nodes - S, 0)
        graph.width = graph.row_stride + (max(graph.n_non_emitting, S) + 15) // 8 * 8
        graph.group_of = self.arena.allocate_ints(graph.width)
        for i in range(S):
            graph.group_of[i] = i // LANES
        graph.log_diagonal = self.arena.allocate_filled(graph.width, 0)
        graph.no_incoming = self.arena.allocate_filled(graph.width, 1)
        self.n_arcs = i = -1 if is_array else len(matrix.probabilities)
        if is_array:
            pack_matrix(self, self.arena.as_doubles(matrix, S * S))
        else:
            pack_sparse(
                self, i, compute_positions(self, matrix.sources, i),
                compute_positions(self, matrix.targets, i),
                self.arena.as_doubles(matrix.probabilities, i),
            )
        graph.logs = <vec*>self.arena.allocate(graph.n_arc_blocks, sizeof(vec))
        for i in range(graph.n_arc_blocks):
            graph.logs[i] = vlog(graph.weights[i])
        for i in range(graph.n_blocks):
            (<vec*>graph.log_diagonal)[i] = vlog((<vec*>graph.log_diagonal)[i])
        if penalty is not None:
            i = S + graph.n_non_emitting
            apply_penalty(graph, self.arena.as_ints(penalty.groups[:i], i), penalty.nats)

    cdef Graph get_layout(self, bint over_sequences) except *:
        """Return the graph with the row layout of one sequence, or of one per lane."""
        cdef Graph graph = self.graph
        if over_sequences:
            if graph.n_groups > graph.n_blocks:
                raise ValueError(
                    "over_sequences requires a graph without high in-degree or non-emitting states."
                )
            graph.over_sequences, graph.is_one_vector = True, False
            graph.n_vectors = max(graph.n_states, 2)
            graph.n_registers = graph.n_vectors if graph.is_dense and graph.matrix else 0
            graph.row_stride = compute_row_stride(graph.n_vectors)
            graph.width *= LANES
        return graph

    cdef object read_counts(self, vec* sums):
        """Return the per-block `sums` in the format of the input transitions, and zero them."""
        cdef const Graph* graph = &self.graph
        cdef Py_ssize_t S = graph.n_states, g, arc_block, i, target
        cdef const Group* group
        cdef cnp.ndarray counts = (
            make_zeros((S, S)) if self.n_arcs < 0 else make_zeros((self.n_arcs,))
        )
        cdef double* out = <double*>counts.data
        if self.n_arcs >= 0:
            for i in range(self.n_arcs):
                out[i] = (<double*>sums)[self.slots[i]]
        else:
            for g in range(graph.n_groups):
                group = graph.groups + g
                for arc_block in range(group.first, group.stop):
                    for i in range(LANES):
                        if (<double*>(graph.weights + arc_block))[i] > 0:
                            target = (
                                g * LANES + i if group.single_target < 0 else group.single_target
                            )
                            target += get_source(graph, group, arc_block, i) * S
                            out[target] = (<double*>(sums + arc_block))[i]
        memset(sums, 0, graph.n_arc_blocks * sizeof(vec))
        return counts


cdef reserve(Transitions out, Py_ssize_t n_groups, Py_ssize_t n_arc_blocks):
    out.graph.groups = <Group*>out.arena.allocate(n_groups, sizeof(Group))
    out.graph.sources = out.arena.allocate_ints(n_arc_blocks)
    out.graph.weights = <vec*>out.arena.allocate_filled(n_arc_blocks * LANES, 0)


cdef inline void set_arc(
    Transitions out, Py_ssize_t arc_block, Py_ssize_t position, Py_ssize_t source,
    Py_ssize_t target, double weight,
) noexcept:
    (<double*>(out.graph.weights + arc_block))[position] = weight
    if weight > 0:
        out.graph.no_incoming[target] = 0
    if source == target:
        out.graph.log_diagonal[target] = weight


cdef pack_matrix(Transitions out, const double* matrix):
    """Pack a square array densely or sparsely, depending on its number of arcs."""
    cdef Py_ssize_t S = out.graph.n_states, n = 0, i, j
    if S <= MAX_REGISTER_STATES:
        store_small_matrix(out, matrix)
    for i in range(S * S):
        n += matrix[i] != 0
    if S <= 4 or n > max(2 * S, S * S // 4):
        pack_dense(out, matrix)
        return
    cdef int* sources = out.arena.allocate_ints(n)
    cdef int* targets = out.arena.allocate_ints(n)
    cdef double* weights = out.arena.allocate_filled(n, 0)
    n = 0
    for j in range(S):
        for i in range(S):
            if matrix[i * S + j] != 0:
                sources[n], targets[n], weights[n] = i, j, matrix[i * S + j]
                n += 1
    pack_sparse(out, n, sources, targets, weights)


cdef store_small_matrix(Transitions out, const double* matrix):
    cdef Graph* graph = &out.graph
    cdef Py_ssize_t S = graph.n_states
    cdef Py_ssize_t size = count_vectors(MAX_REGISTER_STATES * MAX_REGISTER_STATES), i
    graph.n_registers = max(S, 2) if S <= 4 else 0
    graph.is_one_vector = LANES == MAX_REGISTER_STATES and S > 4
    graph.matrix = out.arena.allocate_filled(2 * MAX_REGISTER_STATES * MAX_REGISTER_STATES, 0)
    for i in range(S):
        memcpy(graph.matrix + i * MAX_REGISTER_STATES, matrix + i * S, S * sizeof(double))
    for i in range(size):
        (<vec*>graph.matrix)[size + i] = vlog((<vec*>graph.matrix)[i])


cdef pack_dense(Transitions out, const double* matrix):
    cdef Graph* graph = &out.graph
    cdef Py_ssize_t S = graph.n_states, b, i, j
    graph.is_dense = graph.is_positive = True
    for i in range(S * S):
        graph.is_positive &= matrix[i] > 1e-200
    graph.n_groups = graph.n_blocks
    graph.n_arc_blocks = graph.n_blocks * graph.n_sources
    reserve(out, graph.n_groups, graph.n_arc_blocks)
    for b in range(graph.n_blocks):
        i = b * graph.n_sources
        graph.groups[b] = Group(i, i, i + S, -1)
        for i in range(S):
            graph.sources[b * graph.n_sources + i] = i
            for j in range(b * LANES, min(S, (b + 1) * LANES)):
                set_arc(
                    out, b * graph.n_sources + i, j - b * LANES, i, j, matrix[i * S + j]
                )


cdef pack_sparse(
    Transitions out, Py_ssize_t n, const int* sources, const int* targets, const double* weights
):
    """Pack arcs that are sorted by target."""
    cdef Graph* graph = &out.graph
    cdef Py_ssize_t S = graph.n_states, b, e, j
    cdef Py_ssize_t first_non_emitting = graph.n_blocks * LANES
    cdef Py_ssize_t end = first_non_emitting + graph.n_non_emitting
    cdef int* first = out.arena.allocate_ints(graph.width + 1)  # each target's first arc
    cdef int* scratch = out.arena.allocate_ints(3 * (graph.width + LANES))
    for e in range(n):
        if (e and targets[e - 1] > targets[e]) or min(sources[e], targets[e]) >= S:
            raise ValueError(
                "Arcs must be sorted by target, and each must touch an emitting state."
            )
        first[targets[e] + 1] += 1
    reserve(out, graph.n_blocks + S + graph.n_non_emitting, n)
    out.slots = out.arena.allocate_ints(n)
    graph.n_groups = graph.n_blocks
    for j in range(end):
        if first[j + 1] > MAX_BLOCK_IN_DEGREE or j >= first_non_emitting:
            graph.group_of[j] = graph.n_groups
            graph.n_groups += 1
        first[j + 1] += first[j]
    for b in range(graph.n_blocks):
        pack_group(
            out, b, -1, first[b * LANES], first[(b + 1) * LANES], sources, targets, weights, scratch
        )
    for j in range(end):
        if graph.group_of[j] >= graph.n_blocks:
            pack_group(
                out, graph.group_of[j], j, first[j], first[j + 1], sources, targets, weights,
                scratch,
            )


cdef void apply_penalty(Graph* graph, const int* groups, double nats) noexcept:
    """Subtract `nats` from each arc between two groups. The logs stay exact at any penalty."""
    cdef Py_ssize_t S = graph.n_states, padding = graph.n_blocks * LANES - S, g, arc_block, i, j, k
    cdef double factor = exp(-nats)
    cdef const Group* group
    graph.is_positive = False
    for g in range(graph.n_groups):
        group = graph.groups + g
        for arc_block in range(group.first, group.stop):
            for k in range(LANES):
                if (<double*>(graph.weights + arc_block))[k] > 0:
                    i = get_source(graph, group, arc_block, k)
                    j = g * LANES + k if group.single_target < 0 else group.single_target
                    if groups[i - padding * (i >= S)] != groups[j - padding * (j >= S)]:
                        (<double*>(graph.weights + arc_block))[k] *= factor
                        (<double*>(graph.logs + arc_block))[k] -= nats
    if graph.matrix:
        for i in range(S):
            for j in range(S):
                if groups[i] != groups[j]:
                    graph.matrix[i * MAX_REGISTER_STATES + j] *= factor
                    graph.matrix[(MAX_REGISTER_STATES + i) * MAX_REGISTER_STATES + j] -= nats


cdef int* compute_positions(Transitions out, nodes, Py_ssize_t n) except NULL:
    """Return the index of each node in a padded row."""
    cdef const int* indices = out.arena.as_ints(nodes, n)
    cdef int* positions = out.arena.allocate_ints(n)
    cdef Py_ssize_t S = out.graph.n_states, e
    for e in range(n):
        if not 0 <= indices[e] < S + out.graph.n_non_emitting:
            raise ValueError(f"An arc refers to node {indices[e]}, which is out of range.")
        positions[e] = indices[e] + (0 if indices[e] < S else out.graph.n_blocks * LANES - S)
    return positions


cdef void pack_group(
    Transitions out, int index, int single_target, Py_ssize_t begin, Py_ssize_t end,
    const int* sources,
    const int* targets, const double* weights, int* scratch,
) noexcept:
    """Assign each arc of a group to the type of arc block that contains more arcs."""
    cdef Graph* graph = &out.graph
    cdef Group* group = graph.groups + index
    cdef Py_ssize_t size = graph.width + LANES, e, step, position, origin, key
    # Indexed by first source, which in a parallel block may be slightly negative.
    cdef int* parallel_counts = scratch + LANES
    cdef int* broadcast_counts = parallel_counts + size
    cdef int* block_of = broadcast_counts + size
    cdef bint is_broadcast
    group.single_target = single_target
    group.first = graph.n_arc_blocks
    for step in range(4):  # count, fill parallel blocks, fill broadcast blocks, clear
        if step == 2:
            group.first_broadcast = graph.n_arc_blocks
        for e in range(begin, end):
            if graph.group_of[targets[e]] != index:
                continue
            position = (targets[e] if single_target < 0 else sources[e]) % LANES
            origin = sources[e] - position
            if step == 0:
                parallel_counts[origin] += 1
                broadcast_counts[sources[e]] += 1
            elif step == 3:
                parallel_counts[origin] = broadcast_counts[sources[e]] = 0
            else:
                is_broadcast = (
                    single_target < 0 and broadcast_counts[sources[e]] >= parallel_counts[origin]
                )
                if is_broadcast != (step == 2):
                    continue
                key = sources[e] if is_broadcast else origin
                if block_of[key] <= (group.first_broadcast if is_broadcast else group.first):
                    graph.sources[graph.n_arc_blocks] = key
                    graph.n_arc_blocks += 1
                    block_of[key] = graph.n_arc_blocks  # one more than its index
                out.slots[e] = (block_of[key] - 1) * LANES + position
                set_arc(out, block_of[key] - 1, position, sources[e], targets[e], weights[e])
    group.stop = graph.n_arc_blocks


cdef inline Py_ssize_t compute_row_stride(Py_ssize_t n_vectors) noexcept nogil:
    # With a stride of a multiple of 64 doubles, all rows would map to the same cache sets.
    return n_vectors * LANES + (8 if n_vectors * LANES % 64 == 0 else 0)


cdef double* allocate_rows(
    Arena arena, const Graph* graph, Py_ssize_t size, bint clear
) except NULL:
    """Allocate `size` doubles, with padding on both sides that an arc block may read."""
    cdef Py_ssize_t padding = MAX_LANES * get_batch_size(graph.over_sequences)
    if clear:
        return arena.allocate_filled(size + 2 * padding, 0) + padding
    return <double*>arena.allocate(size + 2 * padding, sizeof(double)) + padding
