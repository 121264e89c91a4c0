"""The recursions for transitions that vary by frame, one sequence at a time.

A[t] leads from frame t - 1 into frame t. All operations share one forward pass
(Rabiner 1989, eqs. 19 and 20, or with max for the sum, 32 and 33):

    prior[t, j] = sum_i alpha[t - 1, i] * A[t, i, j],    alpha[t, j] = prior[t, j] * b[t, j]

Each backward pass then needs only the probability of a state given the next:

    P(q[t - 1] = i | q[t] = j, O) = alpha[t - 1, i] * A[t, i, j] / prior[t, j]

Both are stored as probabilities with a scale factor per frame. Underflow removes less than
1e-260 from an alpha, which is negligible for a prior of at least MIN_PRIOR. If a prior is
smaller, the previous row is rescaled from its logs. If the prior is still smaller, its log
is stored instead, and is identified by its negative sign.
"""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.math cimport INFINITY, exp, log

from .transitions cimport TransitionSource
from ..core.interrupts cimport InterruptCheck, count_work
from ..core.memory cimport Arena, get_output_data, make_zeros
from ..core.rows cimport (
    MAX_SCALAR_STATES, compute_xi_row, copy, divide, find_max, find_row_max, get_vector_offset,
    has_normalized_rows, is_vectorized, multiply, predict, sum_row,
)
from ..core.sequences cimport Sequence, Sequences, read_value
from ..core.simd cimport (
    LANES, LOWEST, count_vectors, find_lane_max, if_less, prefetch, splat, vec, vexp,
)

cnp.import_array()


cdef extern from *:
    const double MIN_PRIOR "1e-100"  # a smaller prior is stored as a log

cdef enum Operation:
    FILTER, SMOOTH, DECODE, SAMPLE


@cython.final
cdef class Trellis:
    """One thread's passes over a range of the sequences of a `TransitionSource`.

    `starts` is one row, or a row for each sequence. Every pass puts each sequence's log
    probability in `totals`, and fills arrays that have a row for each frame.
    """

    cdef TransitionSource transitions
    cdef Py_ssize_t start, stop, start_step, n_draws
    cdef const double* starts
    cdef const double* weights
    cdef const double* uniforms
    cdef double* totals
    cdef double* rows  # alpha, of all the frames; or NULL
    cdef double* scores
    cdef double* sums
    cdef Py_ssize_t* paths
    # Of the current sequence.
    cdef const Sequence* sequence
    cdef double* alphas
    cdef double* priors
    cdef Py_ssize_t prior_step  # 0 if only the last prior is stored
    cdef double log_factor
    # Scratch.
    cdef double* b  # (tile, S)
    cdef double* xi  # (tile, S, S)
    cdef double* workspace
    cdef double* logs  # this and the next two are rows
    cdef double* terms
    cdef double* carry
    cdef InterruptCheck interrupts
    cdef Arena arena

    def __cinit__(
        self, TransitionSource transitions not None, cnp.ndarray starts not None, Py_ssize_t start,
        Py_ssize_t stop,
        poll, totals,
    ):
        if transitions.sequences is None:
            raise ValueError("transitions is not initialized with sequences.")
        cdef Py_ssize_t S = transitions.S, count = transitions.sequences.count
        transitions.sequences.check_range(start, stop, 1)
        self.transitions, self.start, self.stop, self.arena = transitions, start, stop, Arena()
        self.start_step = S * (starts.ndim > 1)
        self.starts = self.arena.as_doubles(starts, S * (count if self.start_step else 1))
        self.totals = <double*>get_output_data(totals, cnp.NPY_DOUBLE, (count,))
        self.interrupts = InterruptCheck(<PyObject*>poll, 0)
        self.arena.store_reference((poll, totals))
        self.b, self.logs = self.reserve(transitions.tile * S + LANES), self.reserve(4 * S)
        self.terms, self.carry = self.logs + S, self.logs + 2 * S
        self.workspace = self.reserve(transitions.workspace_size)

    cdef double* reserve(self, Py_ssize_t count) except NULL:
        return <double*>self.arena.allocate(count, sizeof(double))

    def filter(self, filtered, scores):
        """Fill in alpha, normalised, and log p(frame | earlier frames); either may be None."""
        cdef Py_ssize_t n_frames = self.transitions.sequences.n_frames
        self.rows = self.scores = NULL
        if filtered is not None:
            self.rows = <double*>get_output_data(
                filtered, cnp.NPY_DOUBLE, (n_frames, self.transitions.S)
            )
        if scores is not None:
            self.scores = <double*>get_output_data(scores, cnp.NPY_DOUBLE, (n_frames,))
        self.run(FILTER)

    def smooth(self, posteriors, weights, sums):
        """Fill `posteriors` with weighted gamma, and accumulate xi into `sums` unless None."""
        cdef TransitionSource transitions = self.transitions
        shape = transitions.sequences.n_frames, transitions.S
        self.rows = <double*>get_output_data(posteriors, cnp.NPY_DOUBLE, shape)
        self.weights = self.sums = self.scores = NULL
        if weights is not None:
            self.weights = self.arena.as_doubles(weights, transitions.sequences.count)
        if sums is not None:
            self.sums = <double*>get_output_data(sums, cnp.NPY_DOUBLE, (transitions.n_sums,))
        self.xi = self.reserve(transitions.tile * transitions.S * transitions.S)
        self.run(SMOOTH)

    def decode(self, path):
        """Fill `path` with the best paths. Ties go to a self-transition, then the lowest state."""
        self.paths = <Py_ssize_t*>get_output_data(
            path, cnp.NPY_INTP, (self.transitions.sequences.n_frames,)
        )
        self.rows = self.scores = NULL
        self.run(DECODE)

    def sample(self, uniforms, paths):
        """Draw paths from the posterior: one for each column of uniform numbers."""
        cdef Py_ssize_t n_frames = self.transitions.sequences.n_frames
        self.n_draws = uniforms.shape[1]
        self.uniforms = self.arena.as_doubles(uniforms, n_frames * self.n_draws)
        self.paths = <Py_ssize_t*>get_output_data(paths, cnp.NPY_INTP, (n_frames, self.n_draws))
        self.rows = self.scores = NULL
        self.xi = self.reserve(self.transitions.S * self.transitions.S)
        self.run(SAMPLE)

    cdef run(self, Operation operation):
        cdef const Sequence* table = self.transitions.sequences.table
        cdef Py_ssize_t S = self.transitions.S, size = table[self.start].n_frames * S, i
        cdef double small_rows[2 * MAX_SCALAR_STATES]  # which the compiler keeps in registers
        self.prior_step = 0 if operation == FILTER else S
        self.priors = self.reserve(S if operation == FILTER else size)
        if self.rows == NULL:
            self.alphas = self.reserve(size)
        with nogil:
            for i in range(self.start, self.stop):
                self.sequence = table + i
                if self.rows != NULL:
                    self.alphas = self.rows + table[i].offset * S
                if S == 2:
                    run_operation(self, operation, 2, small_rows)
                elif S == 3:
                    run_operation(self, operation, 3, small_rows)
                elif S == 4:
                    run_operation(self, operation, 4, small_rows)
                elif S == 5:
                    run_operation(self, operation, 5, small_rows)
                elif S == 8:
                    run_operation(self, operation, 8, self.carry)
                elif S == 16:
                    run_operation(self, operation, 16, self.carry)
                else:
                    run_operation(self, operation, S, self.carry)

    cdef int raise_error(self, const char* message) except -1 with gil:
        raise ValueError(message.decode().format(self.sequence.source_index))

    cdef double restore_logs(self, Py_ssize_t t) noexcept nogil:
        """Set `logs` to log alpha[t] minus its maximum; return that maximum."""
        cdef Py_ssize_t S = self.transitions.S, j
        cdef const double* prior = self.priors + t * self.prior_step
        cdef double shift, maximum
        for j in range(S):
            self.logs[j] = read_value(self.sequence, t, j)
        shift = find_max(self.logs, S)
        for j in range(S):
            self.logs[j] = self.logs[j] - shift + (prior[j] if prior[j] < 0 else log(prior[j]))
        maximum = find_max(self.logs, S)
        for j in range(S):
            self.logs[j] -= maximum
        return maximum if maximum > LOWEST else -INFINITY

    cdef void rescale(self, Py_ssize_t t) noexcept nogil:
        """Recompute alpha[t] from its logs, scaled to a maximum of 1."""
        cdef Py_ssize_t S = self.transitions.S, j
        cdef double maximum = self.restore_logs(t)
        for j in range(S):
            self.alphas[t * S + j] = exp(self.logs[j])
        self.log_factor += maximum
        if self.scores != NULL:
            self.scores[self.sequence.offset + t] += maximum

    cdef double compute_log_terms(self, const double* A, Py_ssize_t j) noexcept nogil:
        """Set `terms` to alpha[i] A[i, j] / max, from `logs`; return log(max)."""
        cdef Py_ssize_t S = self.transitions.S, i
        cdef double maximum
        for i in range(S):
            self.terms[i] = self.logs[i] + log(A[i * S + j]) if A[i * S + j] else -INFINITY
        maximum = find_max(self.terms, S)
        for i in range(S):
            self.terms[i] = exp(self.terms[i] - maximum) if self.terms[i] > -INFINITY else 0
        return maximum if maximum > LOWEST else -INFINITY

    cdef void step_in_logs(
        self, bint is_max, Py_ssize_t t, const double* A, const double* b
    ) noexcept nogil:
        """Recompute the step into frame `t`, at which a prior was below MIN_PRIOR."""
        cdef Py_ssize_t S = self.transitions.S, j
        cdef double* prior = self.priors + t * self.prior_step
        self.rescale(t - 1)
        predict(is_max, S, self.alphas + (t - 1) * S, A, prior)
        for j in range(S):
            if prior[j] < MIN_PRIOR:
                prior[j] = self.compute_log_terms(A, j)
                prior[j] += 0 if is_max else log(sum_row(self.terms, S))
            self.alphas[t * S + j] = b[j] * (exp(prior[j]) if prior[j] < 0 else prior[j])

    cdef const double* compute_source_weights(
        self, Py_ssize_t t, const double* A, Py_ssize_t j
    ) noexcept nogil:
        """Return a row proportional to P(q[t - 1] = i | q[t] = j, O)."""
        cdef Py_ssize_t S = self.transitions.S, i
        if self.priors[t * S + j] < 0:
            self.restore_logs(t - 1)
            self.compute_log_terms(A, j)
        else:
            for i in range(S):
                self.terms[i] = self.alphas[(t - 1) * S + i] * A[i * S + j]
        return self.terms

    cdef void add_log_targets(self, Py_ssize_t t, const double* A, double* xi) noexcept nogil:
        """Add to xi[t] and gamma[t - 1] the transitions into states whose prior is a log."""
        cdef Py_ssize_t S = self.transitions.S, i, j
        cdef const double* gamma = self.alphas + t * S
        cdef double factor
        for j in range(S):
            if self.priors[t * S + j] < 0 and gamma[j] > 0:
                factor = gamma[j] / sum_row(self.compute_source_weights(t, A, j), S)
                for i in range(S):
                    xi[i * S + j] = factor * self.terms[i]
                    self.alphas[(t - 1) * S + i] += xi[i * S + j]

    cdef int sample_backward(self) except -1 nogil:
        """Draw each path's last state from alpha, and each other given the next."""
        cdef Py_ssize_t S = self.transitions.S, R = self.n_draws, t = self.sequence.n_frames - 1
        cdef Py_ssize_t* q = self.paths + self.sequence.offset * R
        cdef const double* u = self.uniforms + self.sequence.offset * R
        # the frame for which each row of cumulative sums is valid
        cdef double* valid_frame = self.carry
        cdef const double* A
        cdef Py_ssize_t n, f, r, j
        compute_cumsum(self.alphas + t * S, S, self.xi)
        for r in range(R):
            q[t * R + r] = draw(self.xi, S, u[t * R + r])
        for j in range(S):
            valid_frame[j] = 0
        while t:
            n = min(self.transitions.tile, t)
            A = self.transitions.get_matrices(self.sequence, t - n + 1, n, self.workspace)
            for f in range(n - 1, -1, -1):
                for r in range(R):
                    j = q[t * R + r]
                    if valid_frame[j] != t:
                        valid_frame[j] = t
                        compute_cumsum(
                            self.compute_source_weights(t, A + f * self.transitions.step, j), S,
                            self.xi + j * S
                        )
                    q[(t - 1) * R + r] = draw(self.xi + j * S, S, u[(t - 1) * R + r])
                t -= 1
            count_work(&self.interrupts, n * S * (S + R) * 8)
        return 0


cdef inline int run_operation(
    Trellis trellis, Operation operation, Py_ssize_t S, double* carry
) except -1 nogil:
    """Run both passes over the current sequence. `carry` is a buffer of two rows."""
    cdef double total
    if operation == DECODE:
        total = forward(trellis, True, S, carry)
    else:
        total = forward(trellis, False, S, carry)
    trellis.totals[trellis.sequence.index] = total
    if operation == FILTER:
        normalize(trellis, S)
    elif total == -INFINITY:
        trellis.raise_error(
            b"Sequence {} has probability zero under the model, so no path of states explains it."
        )
    elif operation == SMOOTH:
        backward(trellis, S, carry)
    elif operation == DECODE:
        backtrack(trellis, S)
    else:
        trellis.sample_backward()
    return 0


cdef inline double forward(
    Trellis trellis, bint is_max, Py_ssize_t S, double* alpha
) except? 1 nogil:
    """Fill in the priors and alphas; return the log of the last alphas' sum or maximum."""
    cdef Py_ssize_t T = trellis.sequence.n_frames, step = trellis.transitions.step, t = 1
    cdef Py_ssize_t begin = 0, stop, j
    cdef const double* start = trellis.starts + trellis.sequence.index * trellis.start_step
    cdef double* prior = alpha + S
    cdef const double* A = NULL
    cdef const double* b
    cdef Py_ssize_t prefetch_offset = (
        trellis.transitions.is_user_input * trellis.transitions.tile * step
    )
    cdef double min_prior
    trellis.log_factor = 0
    while begin < T:
        stop = min(begin + trellis.transitions.tile, T)
        read_likelihoods(trellis, S, begin, stop - begin)
        if begin == 0:
            for j in range(S):
                trellis.priors[j] = start[j]
                trellis.alphas[j] = alpha[j] = start[j] * trellis.b[j]
        if t < stop:
            A = trellis.transitions.get_matrices(trellis.sequence, t, stop - t, trellis.workspace)
            if trellis.transitions.is_user_input and not has_normalized_rows(
                A, (stop - t) * S, S, 1e-5
            ):
                trellis.raise_error(
                    b"The transmat of sequence {} must hold probabilities, none negative, "
                    b"that sum to 1 in each row."
                )
        while t < stop:
            b, min_prior = trellis.b + (t - begin) * S, predict(is_max, S, alpha, A, prior)
            if min_prior >= MIN_PRIOR:
                multiply(S, prior, b, alpha)
                copy(S, prior, trellis.priors + t * trellis.prior_step)
                copy(S, alpha, trellis.alphas + t * S)
            else:
                trellis.step_in_logs(is_max, t, A, b)
                copy(S, trellis.alphas + t * S, alpha)
            prefetch_matrix(A + prefetch_offset, S, prefetch_offset)
            A += step
            t += 1
        count_work(&trellis.interrupts, (stop - begin) * S * (S + 32) * 4)
        begin = stop
    b = trellis.alphas + (T - 1) * S
    if find_max(b, S) < MIN_PRIOR:
        trellis.rescale(T - 1)
    return trellis.log_factor + log(find_max(b, S) if is_max else sum_row(b, S))


cdef inline int read_likelihoods(
    Trellis trellis, Py_ssize_t S, Py_ssize_t begin, Py_ssize_t n
) except -1 nogil:
    """Set b to the likelihoods of `n` frames divided by their maxima, and record the log maxima."""
    cdef const Sequence* sequence = trellis.sequence
    cdef bint is_contiguous = sequence.dtype == cnp.NPY_DOUBLE and sequence.feature_step == 8
    cdef double* b = trellis.b
    cdef const double* logs
    cdef double shift, shifts = 0
    cdef vec one = splat(1.0), invalid = splat(0.0)
    cdef Py_ssize_t f, j, v
    (<vec*>b)[count_vectors(n * S) - 1] = splat(0.0)
    for f in range(n):
        logs = <const double*>(sequence.data + (begin + f) * sequence.frame_step)
        if not is_contiguous:
            logs = read_frame(sequence, begin + f, S, trellis.terms)
        shift = find_max(logs, S)
        if is_vectorized(S):
            for v in range(count_vectors(S)):
                j = get_vector_offset(v, S)
                (<vec*>(b + f * S + j))[0] = (<const vec*>(logs + j))[0] - shift
        else:
            for j in range(S):
                b[f * S + j] = logs[j] - shift
        shifts += shift
        if trellis.scores != NULL:
            trellis.scores[sequence.offset + begin + f] = shift
    for v in range(count_vectors(n * S)):
        invalid = if_less((<vec*>b)[v], one, invalid, one)
        (<vec*>b)[v] = vexp((<vec*>b)[v])
    if find_lane_max(invalid) > 0:
        trellis.raise_error(
            b"Sequence {} has a log-likelihood that is NaN or plus infinity. Use 0 for a "
            b"frame that was not observed."
        )
    trellis.log_factor += shifts
    return 0


cdef const double* read_frame(
    const Sequence* sequence, Py_ssize_t t, Py_ssize_t S, double* out
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(S):
        out[j] = read_value(sequence, t, j)
    return out


cdef inline void normalize(Trellis trellis, Py_ssize_t S) noexcept nogil:
    """Normalize each alpha, and add the log ratio of consecutive sums to any `scores`."""
    cdef double total, factor, previous_factor = 1
    cdef double* alpha = trellis.alphas
    cdef Py_ssize_t n = S // LANES * is_vectorized(S), t, j
    if trellis.rows == NULL and trellis.scores == NULL:
        return
    for t in range(trellis.sequence.n_frames):
        total = sum_row(alpha, S)
        factor = 1 / total if total > 0 else 0
        for j in range(n):
            (<vec*>alpha)[j] *= factor
        for j in range(n * LANES, S):
            alpha[j] *= factor
        if trellis.scores != NULL:
            trellis.scores[trellis.sequence.offset + t] += log(total * previous_factor)
        previous_factor, alpha = factor, alpha + S


cdef inline int backward(Trellis trellis, Py_ssize_t S, double* gamma) except -1 nogil:
    """Overwrite alpha with weighted gamma, and accumulate xi (Rabiner 1989, eq. 37).

        xi[t, i, j] = alpha[t - 1, i] * A[t, i, j] * gamma[t, j] / prior[t, j]
        gamma[t - 1, i] = sum_j xi[t, i, j]
    """
    cdef Py_ssize_t t = trellis.sequence.n_frames - 1, step = trellis.transitions.step, n, f, i, j
    cdef double weight = 1 if trellis.weights == NULL else trellis.weights[trellis.sequence.index]
    cdef double factor
    cdef double* ratios = gamma + S
    cdef const double* first
    cdef const double* A
    cdef double* alpha
    cdef double* xi
    cdef double* xi_buffer
    cdef Py_ssize_t prefetch_offset = (
        trellis.transitions.is_user_input * trellis.transitions.tile * step
    )
    cdef bint has_logs
    while True:
        factor = sum_row(trellis.alphas + t * S, S)  # renormalize once per tile
        factor = weight / factor if factor > 0 else 0
        for j in range(S):
            trellis.alphas[t * S + j] = gamma[j] = trellis.alphas[t * S + j] * factor
        if t == 0:
            return 0
        n = min(trellis.transitions.tile, t)
        first = trellis.transitions.get_matrices(trellis.sequence, t - n + 1, n, trellis.workspace)
        xi_buffer = (
            trellis.xi
            if trellis.sums == NULL
            else trellis.transitions.get_xi_buffer(
                trellis.sequence, t - n + 1, trellis.xi, trellis.sums
            )
        )
        for f in range(n - 1, -1, -1):
            A, xi, alpha = first + f * step, xi_buffer + f * S * S, trellis.alphas + (t - 1) * S
            prefetch_matrix(A - prefetch_offset, S, prefetch_offset)
            has_logs = divide(S, gamma, trellis.priors + t * S, ratios)
            if has_logs:
                for j in range(S):
                    ratios[j] = 0 if trellis.priors[t * S + j] < 0 else ratios[j]
            for i in range(S):
                alpha[i] = gamma[i] = compute_xi_row(S, alpha[i], A + i * S, ratios, xi + i * S)
            if has_logs:
                trellis.add_log_targets(t, A, xi)
                for i in range(S):
                    gamma[i] = alpha[i]
            t -= 1
        if trellis.sums != NULL:
            trellis.transitions.accumulate(
                trellis.sequence, t + 1, n, trellis.xi, trellis.workspace, trellis.sums
            )
        count_work(&trellis.interrupts, n * (S * (S + 32) * 4 + trellis.transitions.workspace_size))


cdef inline int backtrack(Trellis trellis, Py_ssize_t S) except -1 nogil:
    """Trace the best path: q[t - 1] = argmax_i alpha[t - 1, i] A[t, i, q[t]]."""
    cdef Py_ssize_t t = trellis.sequence.n_frames - 1, step = trellis.transitions.step, n, f
    cdef Py_ssize_t* q = trellis.paths + trellis.sequence.offset
    cdef Py_ssize_t j = find_row_max(trellis.alphas + t * S, S, 0)
    cdef const double* A
    q[t] = j
    while t:
        n = min(trellis.transitions.tile, t)
        A = trellis.transitions.get_matrices(trellis.sequence, t - n + 1, n, trellis.workspace)
        for f in range(n - 1, -1, -1):
            if (
                trellis.alphas[(t - 1) * S + j] * A[f * step + j * S + j]
                != trellis.priors[t * S + j]
            ):
                j = find_row_max(trellis.compute_source_weights(t, A + f * step, j), S, j)
            t -= 1
            q[t] = j
        count_work(&trellis.interrupts, n * S * S * 4)
    return 0


def score_paths(Sequences logs not None, start, transmat, path):
    """Return the log probability of each path and its frames, under one dense matrix."""
    cdef Arena arena = Arena()
    cdef Py_ssize_t S = logs.n_features, i, t, j, last
    cdef const double* first = arena.as_doubles(start, S)
    cdef const double* A = arena.as_doubles(transmat, S * S)
    cdef const Py_ssize_t* q = arena.as_indices(path, logs.n_frames)
    cdef double* log_A = <double*>arena.allocate(S * S, sizeof(double))
    cdef cnp.ndarray totals = make_zeros((logs.count,))
    cdef const Sequence* sequence
    cdef double total
    for i in range(S * S):
        log_A[i] = log(A[i])
    for i in range(logs.count):
        sequence, total, last = logs.table + i, 0, 0
        for t in range(sequence.n_frames):
            j = q[sequence.offset + t]
            if not 0 <= j < S:
                raise IndexError(f"path contains state {j}, outside the range 0:{S}.")
            total += read_value(sequence, t, j) + (log_A[last * S + j] if t else log(first[j]))
            last = j
        (<double*>totals.data)[sequence.index] = total
    return totals


cdef inline void prefetch_matrix(const double* A, Py_ssize_t S, bint is_enabled) noexcept nogil:
    """Prefetch a matrix of the next tile. The hardware prefetcher handles large ones."""
    cdef Py_ssize_t line
    if is_enabled and 2 < S <= 16:
        for line in range((S * S + 7) // 8):
            prefetch(A + 8 * line)


cdef inline void compute_cumsum(const double* row, Py_ssize_t S, double* sums) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(S):
        sums[i] = row[i] + (sums[i - 1] if i else 0)


cdef inline Py_ssize_t draw(const double* sums, Py_ssize_t S, double uniform) noexcept nogil:
    """Return the state that `uniform` selects from the cumulative `sums`."""
    cdef Py_ssize_t state = 0, i
    for i in range(S - 1):
        state += sums[i] <= uniform * sums[S - 1]
    return state
