"""Recursions that keep their state between calls: a filter, and short-time Viterbi."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from .forward cimport Forward
from .graph cimport Graph, copy_row
from ..core.memory cimport Arena, make_zeros
from .model cimport Model, make_tile
from .semirings cimport LOG, MAX
from ..core.sequences cimport Sequence, describe_chunk
from ..core.simd cimport TILE, lane, splat
from ..core.tile cimport Tile
from .viterbi cimport find_best_state, find_predecessor

import numpy as np

cnp.import_array()


@cython.final
cdef class Filter:
    """The filtered posteriors and running log-likelihoods of one or more models."""

    cdef list forwards
    cdef Tile tile
    cdef double* saved  # (n_models, row_stride + 1) each log-likelihood and forward row
    cdef Py_ssize_t row_stride
    cdef readonly Py_ssize_t n_frames
    cdef Arena arena

    def __cinit__(self, list models):
        cdef Model model
        self.tile = make_tile(models, max([model.n_features for model in models]), False)
        self.forwards = [Forward(model, False, TILE) for model in models]
        for model in models:
            self.row_stride = max(self.row_stride, model.graph.row_stride)
        self.arena = Arena()
        self.saved = self.arena.allocate_filled(len(models) * (self.row_stride + 1), 0)

    def update(self, frames, transitions=None):
        """Process a chunk atomically; return whether it contained an unseen category.

        For time-varying transitions, `transitions` has one pair per model: the start
        probabilities, and the transition matrix into each frame.
        """
        return self.process_chunk(frames, transitions, None)

    cdef bint process_chunk(self, frames, transitions, Decoder decoder) except -1:
        """Implement `update`, and pass each evaluated tile to `decoder` unless None."""
        cdef Sequence chunk[2]
        describe_chunk(frames, self.tile.n_features, chunk)
        cdef Forward forward
        cdef Py_ssize_t begin = 0, m
        cdef double* saved
        for m, forward in enumerate(self.forwards):
            saved = self.saved + m * (self.row_stride + 1)
            forward.resume(saved + 1, self.n_frames)
            forward.log_likelihood = splat(saved[0])
        self.tile.has_unseen = False
        while begin < chunk[0].n_frames:
            PyErr_CheckSignals()
            if transitions is not None:
                self.tile.capacity = 1
                for forward, (startprob, matrices) in zip(self.forwards, transitions):
                    forward.model.set_transitions(startprob, matrices[begin])
                    forward.graph = forward.model.graph[0]
            self.tile.load(chunk, begin)
            begin += self.tile.n_frames
            for forward in self.forwards:
                with nogil:
                    forward.model.evaluate(LOG, self.tile)
                    forward.process_tile(LOG, self.tile, 0)
                if lane(forward.log_likelihood, 0) == -INFINITY:
                    raise ValueError("The chunk has probability zero under the model.")
            if decoder is not None:
                decoder.process_tile(self.tile)
        for m, forward in enumerate(self.forwards):
            saved = self.saved + m * (self.row_stride + 1)
            copy_row(&forward.graph, saved + 1, forward.latest)
            saved[0] = lane(forward.log_likelihood, 0)
        self.n_frames += chunk[0].n_frames
        return self.tile.has_unseen

    cdef reset(self):
        """Reset the filter to the start of a sequence."""
        self.n_frames = 0
        memset(self.saved, 0, len(self.forwards) * (self.row_stride + 1) * sizeof(double))

    def save(self):
        """Return each model's log-likelihood and forward row, as a row of an array."""
        cdef cnp.ndarray rows = make_zeros((len(self.forwards), self.row_stride + 1))
        memcpy(rows.data, self.saved, cnp.PyArray_NBYTES(rows))
        return rows

    def restore(self, rows, Py_ssize_t n_frames):
        """Restore the `rows` that `save` returned after `n_frames` frames."""
        cdef Py_ssize_t size = len(self.forwards) * (self.row_stride + 1)
        cdef Arena arena = Arena()
        memcpy(self.saved, arena.as_doubles(rows, size), size * sizeof(double))
        self.n_frames = n_frames

    def get_log_likelihoods(self):
        """Return the log-likelihood of the frames so far, under each model."""
        return np.array(
            [self.saved[m * (self.row_stride + 1)] for m in range(len(self.forwards))]
        )

    def compute_posterior(self):
        """Return the first model's state probabilities, given the frames so far."""
        cdef Model model = (<Forward>self.forwards[0]).model
        cdef const double* logs = self.saved + 1 if self.n_frames else model.log_start
        return np.exp([logs[i] for i in range(model.n_states)])


cdef class DecisionRule:
    """A hook with which a decoder emits a state other than the best path's."""

    cdef Py_ssize_t choose(self, Py_ssize_t state, const double* scores) noexcept nogil:
        return state


cdef struct Pending:
    # One undecided frame. The survivors are the best paths to each present state.
    int n_alive  # states that some survivor passes through
    int traced  # the best path's state at the last traceback, or -1
    int* predecessors  # (n_states,) predecessors
    int* out_degrees  # (n_states,) the number of survivor arcs out of each state
    double* scores  # (n_states,) the Viterbi scores


@cython.final
cdef class Decoder:
    """Short-time Viterbi, bounded unless `max_latency` is negative (behaviour paper, 3.2).

    Paths are decoded under `penalized`, the same model with a penalty, unless it is None.
    """

    cdef readonly Filter filter
    cdef Forward forward
    cdef Py_ssize_t n_states, max_latency
    cdef bint emits_window
    cdef readonly bint has_unseen
    cdef DecisionRule rule
    cdef Pending* pending  # ring buffer: frame t is at index t & (capacity - 1)
    cdef Py_ssize_t capacity
    cdef Py_ssize_t oldest, newest  # the undecided frames, inclusive
    cdef Py_ssize_t* states  # where decisions are written
    cdef Py_ssize_t* latencies
    cdef Py_ssize_t n_decided
    cdef Arena arena

    def __cinit__(
        self, Model model not None, Py_ssize_t max_latency, bint emits_window,
        DecisionRule rule=None, Model penalized=None,
    ):
        self.filter = Filter([model])
        self.forward = Forward(penalized or model, False, TILE)
        if penalized and (
            penalized.n_states != model.n_states or penalized.n_emissions != model.n_emissions
        ):
            raise ValueError("penalized must have the same n_states and n_emissions as model.")
        self.n_states = model.n_states
        self.max_latency, self.emits_window = max_latency, emits_window
        self.rule = rule or DecisionRule()
        if rule is not None and rule.n_states != self.n_states:
            raise ValueError(f"rule has {rule.n_states} states, expected {self.n_states}.")
        self.reset()

    cdef reset(self):
        self.filter.reset()
        self.forward.reset(NULL)
        self.oldest, self.newest = 0, -1
        self.rule.history[0] = self.rule.history[1] = 0

    def update(self, frames, transitions=None, bint final=False):
        """Process a chunk; return the states and latencies of the newly decided frames.

        After an exception, the decoder is invalid until `restore` is called.
        """
        cdef cnp.npy_intp size = self.newest + 1 - self.oldest + len(frames)
        cdef cnp.ndarray states = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INTP, 0)
        cdef cnp.ndarray latencies = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INTP, 0)
        self.states, self.latencies = <Py_ssize_t*>states.data, <Py_ssize_t*>latencies.data
        self.n_decided = 0
        self.has_unseen = self.filter.process_chunk(frames, transitions, self)
        if final:
            self.emit_best_path(self.newest)
            self.reset()
        if self.n_decided == size:
            return states, latencies
        return copy_prefix(states, self.n_decided), copy_prefix(latencies, self.n_decided)

    cdef process_tile(self, Tile tile):
        cdef Py_ssize_t t
        self.reserve(TILE)
        self.forward.graph = self.forward.model.graph[0]
        with nogil:
            self.forward.process_tile(MAX, tile, 0)
            for t in range(tile.n_frames):
                self.extend(t)
                self.emit_decided()

    @property
    def n_pending(self):
        """The number of undecided frames."""
        return self.newest + 1 - self.oldest

    def save(self):
        """Return a copy of the state that `update` modifies."""
        cdef Py_ssize_t S = self.n_states, t
        cdef cnp.ndarray ints = np.empty((self.n_pending, 2 + 2 * S), np.intc)
        cdef cnp.ndarray scores = np.empty((self.n_pending, S))
        cdef cnp.ndarray row = np.empty(self.forward.graph.row_stride)
        cdef Pending* node
        cdef int* out
        for t in range(self.n_pending):
            node, out = self.get_frame(self.oldest + t), <int*>ints.data + t * (2 + 2 * S)
            out[0], out[1] = node.n_alive, node.traced
            memcpy(out + 2, node.predecessors, 2 * S * sizeof(int))
            memcpy(<double*>scores.data + t * S, node.scores, S * sizeof(double))
        copy_row(&self.forward.graph, <double*>row.data, self.forward.latest)
        return self.filter.save(), row, ints, scores, self.oldest, self.rule.history

    def restore(self, saved):
        """Restore the state that this decoder's `save` returned."""
        cdef Py_ssize_t S = self.n_states, count = len(saved[2]), t
        cdef Arena arena = Arena()
        cdef const double* row = arena.as_doubles(saved[1], self.forward.graph.row_stride)
        cdef const int* ints = arena.as_ints(saved[2], count * (2 + 2 * S))
        cdef const double* scores = arena.as_doubles(saved[3], count * S)
        cdef Pending* node
        self.oldest, (self.rule.history[0], self.rule.history[1]) = saved[4:]
        self.newest = self.oldest - 1
        self.reserve(count + TILE)
        self.newest += count
        for t in range(count):
            node = self.get_frame(self.oldest + t)
            node.n_alive, node.traced = ints[0], ints[1]
            memcpy(node.predecessors, ints + 2, 2 * S * sizeof(int))
            memcpy(node.scores, scores + t * S, S * sizeof(double))
            ints += 2 + 2 * S
        self.filter.restore(saved[0], self.newest + 1)
        self.forward.reset(NULL)
        self.forward.resume(row, self.newest + 1)

    cdef reserve(self, Py_ssize_t n_more):
        """Resize the ring buffer if `n_more` frames would overflow it, or it is mostly empty."""
        cdef Py_ssize_t needed = self.newest + 2 - self.oldest + n_more, capacity = 2 * TILE
        cdef Py_ssize_t S = self.n_states, t
        if needed <= self.capacity < 8 * needed:
            return
        while capacity < needed:
            capacity *= 2
        cdef Arena arena = Arena()
        cdef Pending* pending = <Pending*>arena.allocate(capacity, sizeof(Pending))
        cdef int* ints = <int*>arena.allocate(2 * capacity * S, sizeof(int))
        cdef double* scores = <double*>arena.allocate(capacity * S, sizeof(double))
        cdef Pending* new
        cdef Pending* old
        for t in range(capacity):
            pending[t] = Pending(0, -1, ints + 2 * t * S, ints + (2 * t + 1) * S, scores + t * S)
        for t in range(self.oldest, self.newest + 1):
            old, new = self.get_frame(t), pending + (t & (capacity - 1))
            new.n_alive, new.traced = old.n_alive, old.traced
            memcpy(new.predecessors, old.predecessors, 2 * S * sizeof(int))
            memcpy(new.scores, old.scores, S * sizeof(double))
        self.pending, self.capacity, self.arena = pending, capacity, arena

    cdef inline Pending* get_frame(self, Py_ssize_t t) noexcept nogil:
        return self.pending + (t & (self.capacity - 1))

    cdef void extend(self, Py_ssize_t slot) noexcept nogil:
        """Add a frame to the tree of survivors, and prune the dead branches.

        Each node is added and pruned once, so the amortized cost per frame is constant.
        """
        self.newest += 1
        cdef Pending* new = self.get_frame(self.newest)
        cdef Pending* last = self.get_frame(self.newest - 1)
        cdef Pending* node
        cdef bint has_pending = self.oldest < self.newest
        cdef Py_ssize_t j, t, state
        cdef const Graph* graph = &self.forward.graph
        cdef const double* row = self.forward.alpha + slot * graph.row_stride
        cdef const double* psi = self.forward.b + slot * graph.row_stride
        memcpy(new.scores, row, self.n_states * sizeof(double))
        new.n_alive, new.traced = 0, -1
        for j in range(self.n_states):
            new.out_degrees[j] = new.scores[j] > -INFINITY  # the end of a survivor
            new.n_alive += new.out_degrees[j]
            if new.out_degrees[j] and has_pending:
                new.predecessors[j] = find_predecessor(graph, 1, row, psi, j)
                last.out_degrees[new.predecessors[j]] += 1
        if not has_pending:
            return
        for j in range(self.n_states):
            if last.scores[j] == -INFINITY:
                continue
            t, state, node = self.newest - 1, j, last
            node.out_degrees[state] -= 1
            while not node.out_degrees[state]:
                node.n_alive -= 1
                if t == self.oldest:
                    break
                t, state = t - 1, node.predecessors[state]
                node = self.get_frame(t)
                node.out_degrees[state] -= 1

    cdef void emit_decided(self) noexcept nogil:
        """Emit the frames up to the fusion point, then those that exceed `max_latency`."""
        cdef Py_ssize_t state
        while self.oldest <= self.newest and self.get_frame(self.oldest).n_alive == 1:
            state = 0
            while not self.get_frame(self.oldest).out_degrees[state]:
                state += 1
            self.emit_state(state)
        if 0 <= self.max_latency <= self.newest - self.oldest:
            self.emit_best_path(self.newest if self.emits_window else self.oldest)

    cdef void emit_best_path(self, Py_ssize_t last) noexcept nogil:
        """Emit the frames up to `last` from the best path, without pruning any path."""
        if self.oldest > last:
            return
        cdef Py_ssize_t t = self.newest
        cdef Py_ssize_t state = find_best_state(self.get_frame(t).scores, self.n_states, 1)
        while self.get_frame(t).traced != state:
            self.get_frame(t).traced = state
            if t == self.oldest:
                break
            t, state = t - 1, self.get_frame(t).predecessors[state]
        while self.oldest <= last:
            self.emit_state(self.get_frame(self.oldest).traced)

    cdef void emit_state(self, Py_ssize_t state) noexcept nogil:
        self.states[self.n_decided] = self.rule.choose(state, self.get_frame(self.oldest).scores)
        self.latencies[self.n_decided] = self.newest - self.oldest
        self.n_decided += 1
        self.oldest += 1


cdef object copy_prefix(cnp.ndarray array, cnp.npy_intp count):
    """Copy the first `count` indices of `array`, which is faster than slicing it."""
    items = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INTP, 0)
    memcpy(cnp.PyArray_DATA(items), array.data, count * sizeof(Py_ssize_t))
    return items
