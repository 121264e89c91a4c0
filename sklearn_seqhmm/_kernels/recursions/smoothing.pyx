"""Forward-backward, in memory that does not grow with a sequence.

The forward pass stores checkpoints, from which the backward pass recomputes the rows of
each interval.
"""

cimport cython

from .boundaries cimport Boundaries
from .forward cimport Forward, get_interval_begin
from .graph cimport Graph, allocate_rows
from ..core.interrupts cimport count_work
from ..core.memory cimport Arena
from .model cimport Model, estimate_work, make_tile
from .posteriors cimport Posteriors
from .inner_loops cimport RecursionArgs, run_recursion
from .semirings cimport LOG, SUM, Semiring, get_zero
from ..core.sequences cimport Sequence, Sequences
from ..core.simd cimport (
    LANES, TILE, find_lane_max, get_batch_size, if_equal, lane, splat, sum_lanes, vec,
)
from .statistics cimport ModelAccumulator
from ..core.tile cimport Tile


@cython.final
cdef class Smoother:
    """Smooths sequences into `posteriors`, or into an `accumulator`, or both."""

    cdef Sequences sequences
    cdef Forward forward
    cdef Graph transposed
    cdef Tile tile
    cdef ModelAccumulator accumulator
    cdef Posteriors posteriors
    cdef double* checkpoints  # (n_intervals, row_stride) the row before each interval
    cdef double* beta  # (width,)
    cdef double* weighted_beta  # (width,) beta times the likelihoods, with padding
    cdef double* gamma  # a row for each of a tile's frames
    cdef Arena arena

    def __cinit__(
        self, Model model not None, Sequences sequences not None, bint over_sequences, poll,
        posteriors=None, ModelAccumulator accumulator=None, columns=None,
        Boundaries boundaries=None,
    ):
        if accumulator is not None:
            accumulator.check_model(model)
        self.sequences, self.accumulator = sequences, accumulator
        self.tile = make_tile([model], sequences.n_features, over_sequences)
        self.forward = Forward(model, over_sequences, sequences.max_length, poll)
        self.forward.use_boundaries(boundaries, sequences)
        self.transposed = model.get_transposed().get_layout(over_sequences)
        cdef Py_ssize_t row_stride = self.transposed.row_stride
        self.arena = Arena()
        if posteriors is not None:
            self.posteriors = Posteriors(posteriors, sequences.n_frames, model.n_states, columns)
        self.checkpoints = self.arena.allocate_filled(
            (sequences.max_length // self.forward.capacity + 1) * row_stride, 0
        )
        self.beta = self.arena.allocate_filled(self.transposed.width, 0)
        self.weighted_beta = allocate_rows(
            self.arena, &self.transposed, self.transposed.width, True
        )
        self.gamma = allocate_rows(
            self.arena, &self.transposed, self.tile.capacity * row_stride, True
        )

    def run(self, Py_ssize_t start, Py_ssize_t stop, weights=None):
        """Smooth sequences `start` to `stop`. One of weight zero may have probability zero."""
        cdef bint over_sequences = self.transposed.over_sequences
        self.sequences.check_range(start, stop, get_batch_size(over_sequences))
        cdef Arena arena = Arena()
        cdef const double* weight_data = NULL
        cdef const Sequence* batch = self.sequences.table + start
        cdef vec weight, scores, zero = splat(0.0)
        cdef Semiring semiring
        cdef int is_valid, i
        if weights is not None:
            weight_data = arena.as_doubles(weights, self.sequences.count)
        with nogil:
            while batch < self.sequences.table + stop:
                weight = splat(1.0)
                if weight_data != NULL:
                    for i in range(LANES):
                        (<double*>&weight)[i] = weight_data[batch[i * over_sequences].index]
                if find_lane_max(weight) > 0:
                    is_valid = self.forward.forward(SUM, 0, self.tile, batch, self.checkpoints)
                    semiring = <Semiring>self.forward.run_fallback(
                        is_valid, self.tile, self.checkpoints
                    )
                    scores = if_equal(weight, zero, zero, self.forward.log_likelihood)
                    self.forward.require_possible(scores)
                    if self.accumulator is not None:
                        self.accumulator.log_likelihood += (
                            sum_lanes(scores * weight) if over_sequences else lane(
                                scores * weight, 0
                            )
                        )
                    self.backward(semiring, weight)
                batch += get_batch_size(over_sequences)
        self.sequences.has_unseen |= self.tile.has_unseen
        self.sequences.has_outliers = self.tile.saw_outlier

    cdef int backward(self, Semiring semiring, vec weight) except -1 nogil:
        """Run the backward pass over the batch of the preceding forward pass."""
        cdef const Sequence* batch = self.forward.batch
        cdef Py_ssize_t row_stride = self.transposed.row_stride
        cdef Py_ssize_t size = get_batch_size(self.transposed.over_sequences), end = batch.n_frames
        cdef Py_ssize_t n_active = 0, begin, first, i, interval = 0
        cdef Py_ssize_t slot = end - get_interval_begin(self.forward, 0)
        cdef RecursionArgs args = RecursionArgs(
            &self.transposed, False, self.weighted_beta, self.beta, NULL, NULL, 0, 0, NULL, weight
        )
        for i in range(self.transposed.n_vectors):
            (<vec*>self.beta)[i] = get_zero(semiring)
        while end:
            if slot == 0:
                interval += 1
                begin = get_interval_begin(self.forward, interval)
                self.forward.resume(self.checkpoints + interval * row_stride, begin)
                self.forward.advance(semiring, self.tile, end, begin)
                slot = end - begin
            begin = (end - 1) & -self.tile.capacity
            first = end
            while first > begin:  # beta is zero past the end of a sequence
                while n_active < size and batch[n_active].n_frames >= first:
                    self.initialize_beta(semiring, batch + n_active, self.beta + n_active, size)
                    n_active += 1
                args.count = first - max(begin, batch[n_active].n_frames if n_active < size else 0)
                first, slot = first - args.count, slot - args.count
                args.alpha = self.forward.alpha + slot * row_stride
                args.b = self.forward.b + slot * row_stride
                args.gamma = self.gamma + (first - begin) * row_stride
                if semiring == SUM:
                    run_recursion(SUM, True, &args)
                else:
                    run_recursion(LOG, True, &args)
            if self.posteriors is not None:
                self.posteriors.write(&self.transposed, batch, begin, end, self.gamma)
            if self.accumulator is not None:
                self.accumulate(semiring, begin, &args)
            count_work(
                &self.forward.interrupts, estimate_work(self.forward.model, semiring, self.tile)
            )
            end = begin
        if self.forward.boundaries is not None:
            for i in range(n_active):
                self.forward.boundaries.store_weighted_beta(
                    semiring == LOG, batch + i, args.b + i, size
                )
        return 0

    cdef inline void initialize_beta(
        self, Semiring semiring, const Sequence* sequence, double* beta, int stride
    ) noexcept nogil:
        """Set the beta of a sequence's last frame (Rabiner 1989, eq. 24)."""
        cdef Py_ssize_t i
        if self.forward.boundaries is not None:
            self.forward.boundaries.load_beta(semiring == LOG, sequence, beta, stride)
            return
        for i in range(self.transposed.n_states):
            beta[i * stride] = semiring == SUM

    cdef int accumulate(
        self, Semiring semiring, Py_ssize_t begin, const RecursionArgs* args
    ) except -1 nogil:
        """Accumulate the tile that starts at frame `begin`, after its backward recursion."""
        cdef const Sequence* batch = self.forward.batch
        cdef const Graph* graph = &self.forward.graph
        cdef Py_ssize_t skip = begin == 0  # no transition leads to the first frame
        if begin + self.tile.capacity < batch.n_frames:  # the last tile is still loaded
            self.tile.load(batch, begin, True)
        self.accumulator.add_frames(graph, self.tile, self.gamma, begin == 0)
        if begin % TILE == 0:
            self.accumulator.add_transitions(
                semiring, graph, args.alpha + (skip - 1) * graph.row_stride,
                args.b + skip * graph.row_stride,
                min(TILE, batch.n_frames - begin) - skip, args.weight,
            )
        return 0


def sum_all_paths(
    Model model not None, Sequences sequences not None, bint over_sequences, poll,
    Py_ssize_t start, Py_ssize_t stop, weights, posteriors=None, Boundaries boundaries=None,
):
    """Return the sufficient statistics of a range, and fill `posteriors` unless None."""
    cdef ModelAccumulator accumulator = ModelAccumulator(model)
    smoother = Smoother(
        model, sequences, over_sequences, poll, posteriors, accumulator, None, boundaries
    )
    smoother.run(start, stop, weights)
    return accumulator.read_and_reset()
