"""The forward pass, and the log-likelihood of sequences."""

cimport cython
cimport numpy as cnp
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport PyObject
from libc.math cimport INFINITY

from .boundaries cimport Boundaries
from .graph cimport Graph, allocate_rows, copy_row
from ..core.interrupts cimport InterruptCheck, count_work
from ..core.memory cimport Arena, get_output_data
from .model cimport Model, estimate_work, make_tile
from .inner_loops cimport RecursionArgs, run_recursion
from .semirings cimport (
    LOG, MAX, SUM, UNDERFLOW_ERROR, Semiring, multiply, reduce_lanes, reduce_row, to_probabilities,
)
from ..core.sequences cimport Sequence, Sequences
from ..core.simd cimport (
    LANES, TILE, find_equal_lane, find_lane_max, get_batch_size, if_equal, if_less, lane, load,
    splat, vec, vlog, vmax,
)
from ..core.tile cimport Tile, get_batch_lengths


cdef enum:
    RESCALE_PERIOD = 32  # frames from one rescaling to the next; divides TILE
    MAX_INTERVAL_FRAMES = 8192  # frames from one checkpoint to the next


@cython.final
cdef class Forward:
    """The state of a forward recursion over a batch, and the rows of its latest frames."""

    def __cinit__(
        self, Model model not None, bint over_sequences, Py_ssize_t n_frames, poll=None,
        Py_ssize_t step=TILE,
    ):
        self.model, self.interrupts = model, InterruptCheck(<PyObject*>poll, 0)
        self.graph = model.forward.get_layout(over_sequences)
        cdef Py_ssize_t row_stride = self.graph.row_stride
        n_frames = min(n_frames, MAX_INTERVAL_FRAMES, 2**20 // row_stride)
        self.capacity = max((n_frames + step - 1) // step, 1) * step
        self.arena = Arena()
        self.arena.store_reference(poll)
        self.latest = allocate_rows(self.arena, &self.graph, self.graph.width, True)
        self.prior = self.arena.allocate_filled(self.graph.width, 0)
        # One allocation: malloc reuses one large block across calls, but would unmap two.
        self.b = allocate_rows(self.arena, &self.graph, (2 * self.capacity + 1) * row_stride, False)
        self.alpha = self.b + (self.capacity + 1) * row_stride
        self.reset(NULL)

    cdef use_boundaries(self, Boundaries boundaries, Sequences chunks):
        if boundaries is not None:
            boundaries.check(self.model.n_states, chunks)
            self.boundaries = boundaries

    cdef void reset(self, const Sequence* batch, double floor=0) noexcept nogil:
        self.batch, self.position, self.floor = batch, 0, floor
        self.lengths = splat(INFINITY)
        if batch != NULL:
            self.lengths = get_batch_lengths(self.graph.over_sequences, batch)
        self.log_likelihood = self.log_scale = self.underflow_bound = splat(0.0)

    cdef void resume(self, const double* checkpoint, Py_ssize_t position) noexcept nogil:
        copy_row(&self.graph, self.latest, checkpoint)
        self.position = position
        self.underflow_bound = splat(0.0)

    cdef int process_tile(self, Semiring semiring, Tile tile, Py_ssize_t slot) except -1 nogil:
        """Process an evaluated tile into the rows from `slot` on; return 0 if SUM failed."""
        cdef Py_ssize_t row_stride = self.graph.row_stride, stop = self.position + tile.n_frames
        cdef Py_ssize_t next_rescale, end
        cdef Py_ssize_t period = 1 if semiring == LOG else RESCALE_PERIOD
        cdef RecursionArgs args = RecursionArgs(
            &self.graph, False, self.latest, self.prior, self.alpha + slot * row_stride,
            self.b + slot * row_stride, 0, self.floor, NULL, splat(0.0),
        )
        if slot == 0:
            copy_row(&self.graph, args.alpha - row_stride, self.latest)
        self.log_likelihood += self.model.emit(&self.graph, tile, args.b)
        count_work(&self.interrupts, estimate_work(self.model, semiring, tile))
        while self.position < stop:
            args.is_first_frame = self.position == 0
            if args.is_first_frame:
                set_initial_prior(self, semiring)
            # A sequence is rescaled after each period, and at its end.
            next_rescale, end = (self.position | (period - 1)) + 1, find_next_end(self)
            next_rescale = min(next_rescale, end)
            args.count = min(next_rescale, stop) - self.position
            if semiring == SUM:
                run_recursion(SUM, False, &args)
            elif semiring == MAX:
                run_recursion(MAX, False, &args)
            else:
                run_recursion(LOG, False, &args)
            self.position += args.count
            args.alpha += args.count * row_stride
            args.b += args.count * row_stride
            if self.position == next_rescale:
                if not rescale(
                    self, semiring, next_rescale & (period - 1) == 0, args.b - row_stride
                ):
                    return 0
                copy_row(&self.graph, args.alpha - row_stride, self.latest)
                if self.boundaries is not None and next_rescale == end:
                    store_chunk_alphas(self, semiring)
        return 1

    cdef int advance(
        self, Semiring semiring, Tile tile, Py_ssize_t end, Py_ssize_t begin
    ) except -1 nogil:
        """Advance to frame `end`; return 0 if SUM failed.

        Unless `begin` is negative, the rows are stored, with frame `begin` in slot 0.
        """
        while self.position < end:
            tile.load(self.batch, self.position)
            self.model.evaluate(semiring, tile)
            if not self.process_tile(semiring, tile, 0 if begin < 0 else self.position - begin):
                return 0
        return 1

    cdef int forward(
        self, Semiring semiring, double floor, Tile tile, const Sequence* batch, double* checkpoints
    ) except -1 nogil:
        """Run the recursion over an entire batch; return 0 if SUM failed.

        With `checkpoints`, save the row before each interval, and store the last interval's
        rows.
        """
        cdef Py_ssize_t k, end
        self.reset(batch, floor)
        for k in range((batch.n_frames - 1) // self.capacity, -1, -1):
            if checkpoints != NULL:
                copy_row(&self.graph, checkpoints + k * self.graph.row_stride, self.latest)
            end = get_interval_begin(self, k - 1) if k else batch.n_frames
            if not self.advance(
                semiring, tile, end, -1 if k or checkpoints == NULL else self.position
            ):
                return 0
        return 1

    cdef int run_fallback(self, bint is_valid, Tile tile, double* checkpoints) except -1 nogil:
        """After a pass in SUM, run the fallback passes if needed; return the last semiring.

        An impossible sequence is left with a log-likelihood of minus infinity.
        """
        cdef vec lower = self.log_scale
        if is_valid and find_lane_max(self.underflow_bound) < MAX_UNDERFLOW_BOUND:
            return SUM
        if is_valid and self.forward(SUM, UNDERFLOW_ERROR, tile, self.batch, checkpoints):
            if find_lane_max(self.log_scale - lower - vmax(lower, -lower) * 1e-15) < 1e-11:
                return SUM
        self.forward(LOG, 0, tile, self.batch, checkpoints)
        return LOG

    cdef int require_possible(self, vec log_likelihood) except -1 nogil:
        cdef int i = find_equal_lane(log_likelihood, splat(-INFINITY))
        if i < LANES:
            with gil:
                raise ValueError(
                    f"Sequence {self.batch[i].source_index} has probability zero under the model, "
                    "so no path of states explains it."
                )
        return 0


cdef inline Py_ssize_t find_next_end(Forward forward) noexcept nogil:
    """Return the length of the shortest unfinished sequence."""
    cdef Py_ssize_t i = get_batch_size(forward.graph.over_sequences) - 1
    if forward.batch == NULL:
        return PY_SSIZE_T_MAX
    while i and forward.batch[i].n_frames <= forward.position:
        i -= 1
    return forward.batch[i].n_frames


cdef inline void set_initial_prior(Forward forward, Semiring semiring) noexcept nogil:
    """Set the prior of the first frame (Rabiner 1989, eq. 19)."""
    cdef Py_ssize_t size = get_batch_size(forward.graph.over_sequences), i
    cdef bint in_logs = semiring != SUM and forward.boundaries is None
    cdef const double* start = forward.model.log_start if in_logs else forward.model.start
    for i in range(forward.graph.n_vectors):
        (<vec*>forward.prior)[i] = load(forward.graph.over_sequences, start, i)
    if forward.boundaries is not None:
        for i in range(size):
            forward.boundaries.load_prior(forward.batch + i, forward.prior + i, size)
        if semiring != SUM:
            for i in range(forward.graph.n_vectors):
                (<vec*>forward.prior)[i] = vlog((<vec*>forward.prior)[i])


cdef void store_chunk_alphas(Forward forward, Semiring semiring) noexcept nogil:
    cdef Py_ssize_t size = get_batch_size(forward.graph.over_sequences), i
    cdef double bound
    for i in range(size):
        if forward.batch[i].n_frames == forward.position:
            bound = lane(forward.underflow_bound, i) if semiring == SUM else UNDERFLOW_ERROR
            forward.boundaries.store_alpha(
                semiring != SUM, forward.batch + i, forward.latest + i, size, bound
            )


cdef inline bint rescale(
    Forward forward, Semiring semiring, bint is_period_end, double* b
) noexcept nogil:
    """Normalize alpha, and scale the likelihoods `b` equally for the backward pass.

    Unless `is_period_end`, only the sequences that end at this frame are rescaled.
    """
    cdef const Graph* graph = &forward.graph
    cdef vec zero = splat(0.0), one = splat(1.0), position = splat(forward.position)
    cdef vec needs_rescaling = if_less(forward.lengths, position, zero, one)
    cdef vec total, factor, no_incoming, bound = forward.underflow_bound, min_prior = splat(-1.0)
    cdef Py_ssize_t j
    if not is_period_end:
        needs_rescaling = if_equal(forward.lengths, position, one, zero)
    if semiring == SUM:
        total = if_equal(needs_rescaling, one, reduce_row(SUM, graph, forward.latest), one)
        if not UNDERFLOW_ERROR < MAX_UNDERFLOW_BOUND * -find_lane_max(-total):
            return False
        for j in range(graph.n_vectors):
            no_incoming = load(graph.over_sequences, graph.no_incoming, j)
            min_prior = vmax(min_prior, -(<vec*>forward.prior)[j] - no_incoming)
        min_prior = -reduce_lanes(MAX, graph.over_sequences, min_prior)
        factor = one / total
        bound = if_less((bound + UNDERFLOW_ERROR) * 1e18, min_prior, zero, bound)
        bound = if_less(bound, splat(MAX_UNDERFLOW_BOUND), (bound + UNDERFLOW_ERROR) * factor, one)
        forward.underflow_bound = if_equal(needs_rescaling, one, bound, forward.underflow_bound)
        total = vlog(total)
        forward.log_likelihood += total
        forward.log_scale += total
        # avoids subnormals in unused lanes
        factor = if_less(forward.lengths, position, zero, factor)
    else:
        if semiring == LOG:
            total = to_probabilities(graph, forward.latest, forward.prior, one)
        else:
            total = reduce_row(MAX, graph, forward.latest)
        total = if_equal(needs_rescaling, one, total, zero)
        forward.log_likelihood += total
        factor = if_equal(total, splat(-INFINITY), zero, -total)
    if forward.log_scales != NULL:
        j = (forward.position - 1) % (TILE // get_batch_size(graph.over_sequences))
        forward.log_scales[j] = total
    for j in range(graph.n_vectors):
        (<vec*>forward.latest)[j] = multiply(semiring, (<vec*>forward.latest)[j], factor)
        if semiring != MAX:
            (<vec*>b)[j] = multiply(semiring, (<vec*>b)[j], factor)
    return True


def score(
    list models, Sequences sequences not None, Py_ssize_t start, Py_ssize_t stop,
    bint over_sequences, poll, scores, Boundaries boundaries=None,
):
    """Fill rows `start:stop` of `scores` (n_sequences, n_models), loading each tile once.

    `boundaries` belongs to the first model.
    """
    sequences.check_range(start, stop, get_batch_size(over_sequences))
    cdef Tile tile = make_tile(models, sequences.n_features, over_sequences)
    cdef list forwards = [Forward(model, over_sequences, TILE, poll) for model in models]
    cdef Py_ssize_t n_models = len(models), size = get_batch_size(over_sequences), i, m, begin
    cdef double* out = <double*>get_output_data(scores, cnp.NPY_DOUBLE, (sequences.count, n_models))
    cdef Arena arena = Arena()
    cdef PyObject** pointers = <PyObject**>arena.allocate(n_models, sizeof(PyObject*))
    cdef int* is_valid = arena.allocate_ints(n_models)
    cdef const Sequence* batch = sequences.table + start
    for m in range(n_models):
        pointers[m] = <PyObject*>forwards[m]
    (<Forward>pointers[0]).use_boundaries(boundaries, sequences)

    with nogil:
        while batch < sequences.table + stop:
            for m in range(n_models):
                (<Forward>pointers[m]).reset(batch)
                is_valid[m] = True
            begin = 0
            while begin < batch.n_frames:
                tile.load(batch, begin)
                begin += tile.n_frames
                for m in range(n_models):
                    if is_valid[m]:
                        (<Forward>pointers[m]).model.evaluate(SUM, tile)
                        is_valid[m] = (<Forward>pointers[m]).process_tile(SUM, tile, 0)
            for m in range(n_models):
                (<Forward>pointers[m]).run_fallback(is_valid[m], tile, NULL)
                for i in range(size):
                    if batch[i].n_frames:
                        out[batch[i].index * n_models + m] = lane(
                            (<Forward>pointers[m]).log_likelihood, i
                        )
            batch += size
    sequences.has_unseen |= tile.has_unseen
    sequences.has_missing, sequences.has_outliers = tile.saw_missing, tile.saw_outlier
