"""Viterbi decoding with checkpoints, in memory that grows slowly with sequence length.

Each checkpoint interval is traced back immediately from its best last state. The next
interval may correct that provisional state; the preceding frames are then recomputed from
their checkpoints and traced again, until the path merges with the stored one. Paths merge
quickly.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memcmp

from .boundaries cimport Boundaries
from .forward cimport Forward
from .graph cimport Graph, Group, copy_row, get_source
from ..core.memory cimport MAX_LANES, Arena, get_output_data
from .model cimport Model, make_tile
from .propagate cimport propagate_to_state
from .semirings cimport MAX
from ..core.sequences cimport Sequence, Sequences
from ..core.simd cimport LANES, TILE, get_batch_size, lane, vec
from .statistics cimport ModelAccumulator
from ..core.tile cimport Tile

MAX_CHECKPOINT_DOUBLES = 2**25  # 256 MiB; above this, checkpoints are spaced further apart


@cython.final
cdef class Checkpoints:
    """The rows of a batch, or of a sequence that is decoded in chunks, at regular steps.

    A step is one tile. If that needs more than `max_doubles`, the step grows towards
    sqrt(n_frames) / 2, which roughly minimizes the memory of the checkpoints and one step's
    rows.
    """

    cdef double* rows  # (n_steps + 1, row_stride) the row before each step
    cdef int* is_stale  # (n_steps,) whether a step's path must be traced again
    cdef Py_ssize_t n_frames, row_stride, step
    cdef Arena arena

    def __cinit__(
        self, Model model not None, Py_ssize_t n_frames, bint over_sequences=False, max_doubles=None
    ):
        self.n_frames, self.row_stride = (
            n_frames, model.forward.get_layout(over_sequences).row_stride
        )
        self.step = TILE
        while (
            max_doubles is not None
            and n_frames > max(max_doubles // self.row_stride, 4 * self.step) * self.step
        ):
            self.step *= 2
        self.arena = Arena()
        self.rows = self.arena.allocate_filled((n_frames // self.step + 2) * self.row_stride, 0)
        self.is_stale = self.arena.allocate_ints(n_frames // self.step + 1)

    cdef check(self, Py_ssize_t n_frames, const Graph* graph):
        if self.n_frames < n_frames or self.row_stride != graph.row_stride:
            raise ValueError(
                f"checkpoints has n_frames={self.n_frames} and row_stride={self.row_stride}, "
                f"expected at least {n_frames} and exactly {graph.row_stride}."
            )

    cdef inline double* get_row_before(self, Py_ssize_t frame) noexcept nogil:
        return self.rows + (frame + self.step - 1) // self.step * self.row_stride


@cython.final
cdef class Viterbi:
    """Decodes sequences into `states`, concatenated, or else into an `accumulator`."""

    cdef Sequences sequences
    cdef Forward forward
    cdef Tile tile
    cdef Checkpoints checkpoints
    cdef Checkpoints sequence_checkpoints  # of the sequence whose chunks these are
    cdef ModelAccumulator accumulator
    cdef object states
    cdef Py_ssize_t* out
    cdef Py_ssize_t* paths[MAX_LANES]  # of the current batch

    def __cinit__(
        self, Model model not None, Sequences sequences not None, bint over_sequences, poll,
        states=None, ModelAccumulator accumulator=None, Checkpoints checkpoints=None,
    ):
        self.sequences, self.accumulator = sequences, accumulator
        self.checkpoints = checkpoints or Checkpoints(
            model, sequences.max_length, over_sequences, MAX_CHECKPOINT_DOUBLES
        )
        self.tile = make_tile([model], sequences.n_features, over_sequences)
        # An interval fits in the cache, and is long enough to amortize its traceback.
        interval = min(sequences.max_length, 1024, max(256, 2**15 // self.checkpoints.row_stride))
        self.forward = Forward(model, over_sequences, interval, poll, self.checkpoints.step)
        self.checkpoints.check(sequences.max_length, &self.forward.graph)
        if accumulator is None:
            self.states = states
            self.out = <Py_ssize_t*>get_output_data(states, cnp.NPY_INTP, (sequences.n_frames,))
        else:
            accumulator.check_model(model)
            accumulator.prepare_paths(sequences.n_features, poll)
            self.out = <Py_ssize_t*>self.forward.arena.allocate(
                sequences.max_length * get_batch_size(over_sequences), sizeof(size_t)
            )

    def run(self, Py_ssize_t start, Py_ssize_t stop, weights=None, scores=None):
        """Decode a range of the sequences, and put log P(O, best path) in `scores`.

        An accumulator needs their `weights`.
        """
        self.sequences.check_range(start, stop, get_batch_size(self.tile.over_sequences))
        cdef Arena arena = Arena()
        cdef const Sequence* batch = self.sequences.table + start
        cdef Py_ssize_t size = get_batch_size(self.tile.over_sequences), i
        cdef const double* weight_data = NULL
        cdef double* out = NULL
        cdef vec best
        if self.accumulator is not None:
            weight_data = arena.as_doubles(weights, self.sequences.count)
        if scores is not None:
            out = <double*>get_output_data(scores, cnp.NPY_DOUBLE, (self.sequences.count,))
        with nogil:
            while batch < self.sequences.table + stop:
                self.viterbi(batch, &best)
                for i in range(size):
                    if out != NULL and batch[i].n_frames:
                        out[batch[i].index] = lane(best, i)
                    if weight_data != NULL:
                        self.accumulator.log_likelihood += (
                            weight_data[batch[i].index] * lane(best, i)
                        )
                        self.accumulator.add_path(
                            batch + i, self.paths[i], weight_data[batch[i].index], False
                        )
                batch += size
        self.sequences.has_unseen |= self.tile.has_unseen

    cdef int viterbi(self, const Sequence* batch, vec* best) except -1 nogil:
        """Find the best paths, and their log probabilities (Rabiner 1989, 32 to 35).

            delta[t, j] = log b[t, j] + max_i (delta[t - 1, i] + log A[i, j])
            q[T - 1] = argmax_j delta[T - 1, j],    q[t - 1] = psi[t, q[t]]
        """
        cdef Py_ssize_t begin, end
        self.start_batch(batch)
        while self.forward.position < batch.n_frames:
            begin = self.forward.position
            end = min(begin + self.forward.capacity, batch.n_frames)
            while self.forward.position < end:
                self.advance(begin, min(self.forward.position + TILE, end))
                self.store_checkpoint()
            self.trace(begin, end, True, begin > 0)
        best[0] = self.forward.log_likelihood
        return self.backtrack_stale_paths()

    cdef void start_batch(self, const Sequence* batch) noexcept nogil:
        cdef int i
        self.forward.reset(batch)
        for i in range(get_batch_size(self.tile.over_sequences)):
            self.paths[i] = self.out + (
                batch[i].offset if self.accumulator is None else i * batch.n_frames
            )

    cdef int advance(self, Py_ssize_t begin, Py_ssize_t end) except -1 nogil:
        """Advance to frame `end`, storing the rows with frame `begin` in slot 0."""
        self.forward.advance(MAX, self.tile, end, begin)
        return self.forward.require_possible(self.forward.log_likelihood)

    cdef void trace(
        self, Py_ssize_t begin, Py_ssize_t end, bint from_best, bint corrects_previous
    ) noexcept nogil:
        """Trace back from frame `end` - 1; with `corrects_previous`, also set frame `begin` - 1.

        With `from_best`, each path starts at its best state, and otherwise at its stored
        state.
        """
        cdef const Graph* graph = &self.forward.graph
        cdef const Sequence* batch = self.forward.batch
        cdef Py_ssize_t size = get_batch_size(graph.over_sequences), n = 0, t = end, stop, i, state
        cdef const double* delta = self.forward.alpha - begin * graph.row_stride
        cdef const double* psi = self.forward.b - begin * graph.row_stride
        while t > begin:
            while n < size and batch[n].n_frames >= t:
                if from_best:
                    self.paths[n][t - 1] = find_best_state(
                        delta + (t - 1) * graph.row_stride + n, graph.n_states, size
                    )
                n += 1
            stop = max(begin, batch[n].n_frames if n < size else 0)
            if n == size > 1:
                backtrack(LANES, LANES, graph, delta, psi, self.paths, t, max(stop, begin + 1))
            elif size == 1:
                backtrack(1, 1, graph, delta, psi, self.paths, t, begin + 1)
            else:
                backtrack(n, LANES, graph, delta, psi, self.paths, t, max(stop, begin + 1))
            t = stop
        if not corrects_previous:
            return
        for i in range(n):
            state = find_predecessor(
                graph, size, self.forward.alpha + i, self.forward.b + i, self.paths[i][begin]
            )
            if self.paths[i][begin - 1] != state:
                self.paths[i][begin - 1] = state
                self.checkpoints.is_stale[begin // self.checkpoints.step - 1] = True

    cdef int backtrack_stale_paths(self) except -1 nogil:
        cdef Py_ssize_t n_frames = self.forward.batch.n_frames, step = self.checkpoints.step
        cdef Py_ssize_t k, begin, end
        for k in range((n_frames - 1) // step, -1, -1):
            if self.checkpoints.is_stale[k]:
                self.checkpoints.is_stale[k] = False
                begin, end = k * step, min((k + 1) * step, n_frames)
                self.forward.resume(self.checkpoints.get_row_before(begin), begin)
                self.advance(begin, end)
                self.trace(begin, end, False, begin > 0)
        return 0

    def run_chunks(
        self, Py_ssize_t start, Py_ssize_t stop, Boundaries boundaries,
        Checkpoints sequence_checkpoints not None
    ):
        """Decode a range of the chunks of one sequence, and fill that sequence's checkpoints."""
        sequence_checkpoints.check(self.sequences.n_frames, self.forward.model.graph)
        self.forward.use_boundaries(boundaries, self.sequences)
        self.sequence_checkpoints = sequence_checkpoints
        self.run(start, stop)

    cdef void store_checkpoint(self) noexcept nogil:
        cdef const Graph* graph = &self.forward.graph
        cdef Py_ssize_t size = get_batch_size(
            graph.over_sequences
        ), position = self.forward.position, i, j
        cdef const Sequence* chunk
        cdef double* checkpoint = self.checkpoints.get_row_before(position)
        copy_row(graph, checkpoint, self.forward.latest)
        if self.sequence_checkpoints is None:
            return
        for i in range(size):
            chunk = self.forward.batch + i
            if chunk.n_frames >= position:
                checkpoint = self.sequence_checkpoints.get_row_before(chunk.offset + position)
                for j in range(graph.n_states):
                    checkpoint[j] = self.forward.latest[j * size + i]

    def stitch(self, split_points):
        """After `run_chunks` between the split points, make the path that `run` would give.

        Once all paths pass through the state that a rescaling set to zero, the rows are
        bitwise independent of earlier frames. Each chunk is recomputed only up to that
        frame.
        """
        cdef Py_ssize_t n_frames = self.sequences.max_length, S = self.forward.graph.n_states
        cdef Py_ssize_t point, end = 0
        cdef bint has_converged
        if self.checkpoints.step != TILE:
            raise ValueError(
                f"Chunks require a checkpoint step of {TILE}, got {self.checkpoints.step}."
            )
        self.start_batch(self.sequences.table)
        for point in split_points:
            if point % TILE or not 0 < point < n_frames or self.tile.over_sequences:
                raise ValueError(f"A sequence cannot be split at frame {point}.")
            if point < end:
                continue
            end, has_converged = point, False
            self.forward.resume(self.checkpoints.get_row_before(point), point)
            with nogil:
                while end < n_frames and not has_converged:
                    self.checkpoints.is_stale[end // TILE] = True
                    self.advance(end, min(end + TILE, n_frames))
                    end = self.forward.position
                    has_converged = not memcmp(
                        self.forward.latest, self.checkpoints.get_row_before(end),
                        S * sizeof(double)
                    )
                    self.store_checkpoint()
        if end == n_frames:
            self.paths[0][n_frames - 1] = find_best_state(self.forward.latest, S, 1)
        with nogil:
            self.backtrack_stale_paths()


def sum_best_paths(
    Model model not None, Sequences sequences not None, bint over_sequences, poll,
    Py_ssize_t start, Py_ssize_t stop, weights, bint scatter,
):
    """Return the sufficient statistics of a range of sequences, along their best paths."""
    cdef ModelAccumulator accumulator = ModelAccumulator(model, scatter)
    Viterbi(model, sequences, over_sequences, poll, None, accumulator).run(start, stop, weights)
    return accumulator.read_and_reset()


cdef inline void backtrack(
    int n, int stride, const Graph* shared_graph, const double* delta, const double* psi,
    Py_ssize_t** paths, Py_ssize_t end, Py_ssize_t stop,
) noexcept nogil:
    """Extend n paths from frame `end` - 1 to frame `stop` - 1, interleaved."""
    cdef Graph graph = shared_graph[0]  # a local copy cannot alias the paths
    cdef Py_ssize_t states[MAX_LANES]
    cdef Py_ssize_t t, i
    for i in range(n):
        states[i] = paths[i][end - 1]
    for t in range(end - 1, stop - 1, -1):
        for i in range(n):
            states[i] = find_predecessor(
                &graph, stride, delta + t * graph.row_stride + i, psi + t * graph.row_stride + i,
                states[i]
            )
            paths[i][t - 1] = states[i]


cdef Py_ssize_t search_predecessor(
    const Graph* graph, int stride, const double* previous, Py_ssize_t target, double best_score
) noexcept nogil:
    cdef const Group* group = graph.groups + graph.group_of[target]
    cdef Py_ssize_t best_source = graph.n_states - 1, target_lane = target % LANES, arc_block, i
    cdef Py_ssize_t source
    cdef const double* logs = <const double*>graph.logs
    cdef double node_score
    if graph.is_dense:
        logs += group.first * LANES + target_lane
        for i in range(best_source):
            if previous[i * stride] + logs[i * LANES] == best_score:
                return i
        return best_source
    for arc_block in range(group.first, group.stop):
        for i in range(
            target_lane if group.single_target < 0 else 0,
            target_lane + 1 if group.single_target < 0 else LANES
        ):
            if logs[arc_block * LANES + i] == -INFINITY:
                continue
            source = get_source(graph, group, arc_block, i)
            if source < graph.n_states:
                if previous[source * stride] + logs[arc_block * LANES + i] == best_score:
                    best_source = min(best_source, source)
                continue
            node_score = propagate_to_state(MAX, graph, graph.group_of[source], previous)
            if node_score + logs[arc_block * LANES + i] == best_score:
                best_source = min(
                    best_source, search_predecessor(graph, 1, previous, source, node_score)
                )
    return best_source
