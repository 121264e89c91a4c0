# The innermost loops: `forward` and `backward`, and their forms for small graphs.
#
# Each step depends on the previous one, so a small graph is bound by latency, not by
# throughput. Its states therefore stay in one register each, or up to 8 in one vector.
# Larger graphs keep their rows in memory.

from .graph cimport MAX_REGISTER_STATES, Graph, copy_row
from ..core.memory cimport MAX_LANES
from .propagate cimport get_small_matrix, propagate, propagate_registers, propagate_vector
from .semirings cimport LOG, MAX, SUM, Semiring, get_zero, multiply, to_probabilities
from ..core.simd cimport LANES, broadcast_lane, get_lane_indices, if_equal, lane, load, splat, vec


cdef struct RecursionArgs:
    # A span of consecutive frames. Per-frame arrays have the graph's row stride.
    const Graph* graph  # transposed in the backward pass
    bint is_first_frame  # whether `prior` already is the first frame's prior
    double* latest  # alpha, or the weighted beta in the backward pass; with padding
    double* prior  # that row before conditioning on its frame; beta in the backward pass
    double* alpha  # by frame
    double* b  # by frame: the likelihoods, which MAX and `backward` overwrite
    Py_ssize_t count
    double floor  # added to each state by the forward pass in SUM
    double* gamma  # by frame
    vec weight  # of each sequence, in gamma


cdef inline void forward(
    Semiring semiring, bint over_sequences, RecursionArgs* args
) noexcept nogil:
    """Run the forward recursion (Rabiner 1989, eq. 20), which in MAX is Viterbi's (33a).

        alpha[t, j] = b[t, j] * sum_i alpha[t - 1, i] * A[i, j]

    MAX stores the maximum over i in b, from which `find_predecessor` recovers the argmax (33b).
    """
    cdef const Graph* graph = args.graph
    cdef Py_ssize_t n_vectors = graph.n_vectors, row_stride = graph.row_stride, t, j
    cdef vec* latest = <vec*>args.latest
    cdef vec* prior = <vec*>args.prior
    cdef vec* alpha
    cdef vec* b
    cdef vec predicted, conditioned, floor = splat(args.floor)
    cdef bint in_place = can_read_in_place(semiring, over_sequences, graph)
    for t in range(args.count):
        alpha, b = <vec*>(args.alpha + t * row_stride), <vec*>(args.b + t * row_stride)
        if t or not args.is_first_frame:
            propagate(semiring, over_sequences, graph, <double*>latest, <double*>prior)
        for j in range(n_vectors):
            predicted = prior[j]
            conditioned = condition(semiring, predicted, b[j], floor)
            if not in_place:
                latest[j] = conditioned
            alpha[j] = conditioned
            if semiring == MAX:
                b[j] = predicted
        if in_place:
            latest = alpha
    if in_place:
        copy_row(graph, args.latest, <double*>latest)


cdef inline void backward(
    Semiring semiring, bint over_sequences, RecursionArgs* args
) noexcept nogil:
    """Run the backward recursion (Rabiner 1989, eq. 25), and find the posteriors (27).

        beta[t - 1, i] = sum_j A[i, j] * b[t, j] * beta[t, j]
        gamma[t, j] = alpha[t, j] * beta[t, j]

    b has been scaled as alpha was, so gamma needs no division. The weighted beta,
    b[t, j] * beta[t, j], replaces b.
    """
    cdef const Graph* graph = args.graph
    cdef Py_ssize_t n_vectors = graph.n_vectors, row_stride = graph.row_stride, t, j
    cdef vec* beta = <vec*>args.prior
    cdef vec* alpha
    cdef vec* b
    cdef vec* gamma
    cdef vec weighted_beta, weight = args.weight
    cdef bint in_place = can_read_in_place(semiring, over_sequences, graph)
    for t in range(args.count - 1, -1, -1):
        alpha, b = <vec*>(args.alpha + t * row_stride), <vec*>(args.b + t * row_stride)
        gamma = <vec*>(args.gamma + t * row_stride)
        for j in range(n_vectors):
            weighted_beta = multiply(semiring, beta[j], b[j])
            gamma[j] = multiply(semiring, beta[j], alpha[j])
            if semiring == SUM:
                gamma[j] *= weight
            if not in_place:
                (<vec*>args.latest)[j] = weighted_beta
            b[j] = weighted_beta
        if semiring == LOG:
            to_probabilities(graph, <double*>gamma, <double*>gamma, weight)
        propagate(
            semiring, over_sequences, graph, <double*>b if in_place else args.latest, args.prior
        )


cdef inline bint can_read_in_place(
    Semiring semiring, bint over_sequences, const Graph* graph
) noexcept nogil:
    """Return whether a step can read a stored row directly, without a padded copy."""
    return over_sequences and semiring != LOG and graph.is_dense


cdef inline vec encode_states(vec states) noexcept nogil:
    """Add 2**52, so that the low bits of each double are the integer state index."""
    return states + 4503599627370496.0


cdef inline void store_state(bint over_sequences, double* row, int j, vec values) noexcept nogil:
    if over_sequences:
        (<vec*>row)[j] = values
    else:
        row[j] = lane(values, 0)


cdef inline vec condition(Semiring semiring, vec prior, vec b, vec floor) noexcept nogil:
    return prior * b + floor if semiring == SUM else prior + b


cdef inline void run_recursion(
    Semiring semiring, bint is_backward, RecursionArgs* args
) noexcept nogil:
    """Run the variant of `forward` or `backward` that is specialised for this graph."""
    cdef int n = 0 if semiring == LOG else args.graph.n_registers
    if LANES == 1 or not args.graph.over_sequences:
        if n == 2:
            run_variant(semiring, is_backward, False, 2, args)
        elif n == 3:
            run_variant(semiring, is_backward, False, 3, args)
        elif n == 4:
            run_variant(semiring, is_backward, False, 4, args)
        elif LANES == MAX_REGISTER_STATES and args.graph.is_one_vector and semiring != LOG:
            if is_backward:
                run_backward_in_vector(args)
            else:
                run_forward_in_vector(semiring, args)
        else:
            run_variant(semiring, is_backward, False, 0, args)
    elif n == 2:
        run_variant(semiring, is_backward, True, 2, args)
    elif n == 3:
        run_variant(semiring, is_backward, True, 3, args)
    elif n == 4:
        run_variant(semiring, is_backward, True, 4, args)
    elif n == 5:
        run_variant(semiring, is_backward, True, 5, args)
    elif n == 6:
        run_variant(semiring, is_backward, True, 6, args)
    elif n == 7:
        run_variant(semiring, is_backward, True, 7, args)
    elif n == 8:
        run_variant(semiring, is_backward, True, 8, args)
    else:
        run_variant(semiring, is_backward, True, 0, args)


cdef inline void run_variant(
    Semiring semiring, bint is_backward, bint over_sequences, int n_registers, RecursionArgs* args
) noexcept nogil:
    if n_registers and is_backward:
        run_backward_in_registers(over_sequences, n_registers, args)
    elif n_registers:
        run_forward_in_registers(semiring, over_sequences, n_registers, args)
    elif is_backward:
        backward(semiring, over_sequences, args)
    else:
        forward(semiring, over_sequences, args)


cdef inline void run_forward_in_vector(Semiring semiring, RecursionArgs* args) noexcept nogil:
    """Run `forward` in one vector. MAX computes backpointers within the latency of a step."""
    cdef vec weights[MAX_LANES]
    cdef vec* alpha = <vec*>args.alpha
    cdef vec* b = <vec*>args.b
    cdef vec state = (<vec*>args.latest)[0], prior = (<vec*>args.prior)[0]
    cdef vec best, state_codes = encode_states(get_lane_indices())
    cdef vec log_self_transitions = (<vec*>args.graph.log_diagonal)[0]
    cdef vec floor = splat(args.floor)
    cdef bint has_started = not args.is_first_frame
    cdef Py_ssize_t t
    cdef int i
    for i in range(LANES):
        weights[i] = (<const vec*>get_small_matrix(semiring, args.graph))[i]
    for t in range(args.count):
        if t or has_started:
            prior = propagate_vector(semiring, weights, state)
        best = state_codes
        if semiring == MAX:
            for i in range(LANES - 1, -1, -1):
                best = if_equal(
                    broadcast_lane(state, i) + weights[i], prior, broadcast_lane(state_codes, i),
                    best
                )
            best = if_equal(state + log_self_transitions, prior, state_codes, best)
        state = condition(semiring, prior, b[t], floor)
        alpha[t] = state
        if semiring == MAX:
            b[t] = best
    (<vec*>args.latest)[0], (<vec*>args.prior)[0] = state, prior


cdef inline void run_forward_in_registers(
    Semiring semiring, bint over_sequences, int n, RecursionArgs* args
) noexcept nogil:
    """Run `forward` with one register per state. Over sequences, MAX stores backpointers."""
    cdef Py_ssize_t row_stride = args.graph.row_stride, row = 0, stop = args.count * row_stride
    cdef double* alpha = args.alpha
    cdef double* b = args.b
    cdef vec floor = splat(args.floor)
    cdef const double* weights = get_small_matrix(semiring, args.graph)
    cdef vec state[MAX_REGISTER_STATES]
    cdef vec prior[MAX_REGISTER_STATES]
    cdef vec sources[MAX_REGISTER_STATES]
    cdef int j
    for j in range(n):
        state[j] = load(not over_sequences, args.latest, j)
        prior[j] = sources[j] = load(not over_sequences, args.prior, j)
    # peeled: a branch in the loop would make the compiler add each term twice
    if args.is_first_frame:
        condition_registers(semiring, over_sequences, n, prior, sources, floor, state, alpha, b)
        row = row_stride
    while row < stop:
        for j in range(n):
            prior[j] = sources[j] = propagate_registers(semiring, n, weights, state, j)
            if semiring == MAX and over_sequences:
                sources[j] = find_best_source(n, weights, state, j, prior[j])
        condition_registers(
            semiring, over_sequences, n, prior, sources, floor, state, alpha + row, b + row
        )
        row += row_stride
    if not over_sequences:
        for j in range(args.graph.n_vectors):
            (<vec*>args.latest)[j] = (<vec*>args.prior)[j] = get_zero(semiring)
    for j in range(n):
        store_state(over_sequences, args.latest, j, state[j])
        store_state(over_sequences, args.prior, j, prior[j])


cdef inline void condition_registers(
    Semiring semiring, bint over_sequences, int n, const vec* prior, const vec* sources,
    vec floor, vec* state, double* alpha, double* b,
) noexcept nogil:
    """Condition the registers on a frame, and store them; MAX stores `sources` in b."""
    cdef int j
    for j in range(n):
        state[j] = condition(semiring, prior[j], load(not over_sequences, b, j), floor)
        store_state(over_sequences, alpha, j, state[j])
        if semiring == MAX:
            store_state(over_sequences, b, j, sources[j])


cdef inline vec find_best_source(
    int n, const double* logs, const vec* row, int j, vec best_score
) noexcept nogil:
    """Return the encoded predecessor of state `j`, whose maximum is `best_score`."""
    cdef int last = n - 1 - (j == n - 1), i
    cdef vec best = encode_states(splat(last))  # the default, if no other source matches
    for i in range(n - 1, -1, -1):  # bounds independent of j let the loop unroll
        if i != j and i < last:
            best = if_equal(
                row[i] + logs[i * MAX_REGISTER_STATES + j], best_score, encode_states(splat(i)),
                best
            )
    return if_equal(
        row[j] + logs[j * MAX_REGISTER_STATES + j], best_score, encode_states(splat(j)), best
    )


cdef inline void run_backward_in_vector(RecursionArgs* args) noexcept nogil:
    cdef const vec* weights = <const vec*>get_small_matrix(SUM, args.graph)
    cdef const vec* alpha = <vec*>args.alpha
    cdef vec* b = <vec*>args.b
    cdef vec* gamma = <vec*>args.gamma
    cdef vec beta = (<vec*>args.prior)[0], weight = args.weight, weighted_beta
    cdef Py_ssize_t t
    for t in range(args.count - 1, -1, -1):
        weighted_beta = beta * b[t]
        gamma[t], b[t] = beta * alpha[t] * weight, weighted_beta
        beta = propagate_vector(SUM, weights, weighted_beta)
    (<vec*>args.prior)[0] = beta


cdef inline void run_backward_in_registers(
    bint over_sequences, int n, RecursionArgs* args
) noexcept nogil:
    cdef Py_ssize_t row_stride = args.graph.row_stride, row = args.count * row_stride
    cdef const double* alpha = args.alpha
    cdef double* b = args.b
    cdef double* gamma = args.gamma
    cdef const double* weights = get_small_matrix(SUM, args.graph)
    cdef vec beta[MAX_REGISTER_STATES]
    cdef vec weighted_beta[MAX_REGISTER_STATES]
    cdef vec weight = args.weight
    cdef int j
    for j in range(n):
        beta[j] = load(not over_sequences, args.prior, j)
    while row:
        row -= row_stride
        for j in range(n):
            weighted_beta[j] = beta[j] * load(not over_sequences, b + row, j)
            store_state(
                over_sequences, gamma + row, j,
                beta[j] * load(not over_sequences, alpha + row, j) * weight,
            )
            store_state(over_sequences, b + row, j, weighted_beta[j])
        for j in range(n):
            beta[j] = propagate_registers(SUM, n, weights, weighted_beta, j)
    for j in range(n):
        store_state(over_sequences, args.prior, j, beta[j])
