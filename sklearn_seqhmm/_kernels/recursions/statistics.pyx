"""Accumulate start counts, transition counts and each family's sufficient statistics."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.string cimport memcpy, memset

from .arc_counts cimport FrameSpan, add_arcs, add_dense_arcs
from ..emissions.base cimport Emission, EmissionAccumulator
from .graph cimport Graph, allocate_rows
from ..core.interrupts cimport InterruptCheck, count_work
from ..core.memory cimport MAX_LANES, Arena, make_zeros
from .model cimport Model, estimate_work, make_tile
from .propagate cimport propagate_to_state
from .semirings cimport LOG, MAX, SUM, Semiring
from ..core.sequences cimport Sequence, Sequences
from ..core.simd cimport LANES, ROW_STRIDE, TILE, count_vectors, sum_lanes, transpose, vec
from ..core.tile cimport Tile, get_row


@cython.final
cdef class ModelAccumulator:
    """The accumulators of one model. With `scatter`, families add full scatter matrices."""

    def __cinit__(self, Model model not None, bint scatter=False):
        cdef Py_ssize_t i
        self.model = model
        self.arena = Arena()
        self.starts = self.arena.allocate_filled(model.graph.row_stride, 0)
        self.counts = <vec*>self.arena.allocate_filled(model.graph.n_arc_blocks * LANES, 0)
        self.sums = <PyObject**>self.arena.allocate(model.n_families, sizeof(PyObject*))
        for i in range(model.n_families):
            sums = (<Emission>model.families[i]).make_accumulator(scatter)
            self.arena.store_reference(sums)
            self.sums[i] = <PyObject*>sums
        if model.graph.n_non_emitting:
            model.get_transposed()
            self.alpha = allocate_rows(self.arena, model.graph, model.graph.width, True)
            self.weighted_beta = allocate_rows(self.arena, model.graph, model.graph.width, True)

    cdef check_model(self, Model model):
        if model is not self.model:
            raise ValueError("accumulator was created for a different model.")

    cdef int add_frames(
        self, const Graph* graph, Tile tile, double* gamma, bint first
    ) except -1 nogil:
        """Add a tile's frames, given a row of state posteriors for each."""
        cdef Py_ssize_t i
        # The families must see the values as the model masked them when it scored them.
        if tile.saw_outlier and self.model.outliers is not None:
            self.model.detect_outliers(tile)
        else:
            self.model.mask_point_masses(tile)
        if first:
            for i in range(graph.n_vectors):
                if graph.over_sequences:
                    self.starts[i] += sum_lanes((<vec*>gamma)[i])
                else:
                    (<vec*>self.starts)[i] += (<vec*>gamma)[i]
        if self.model.is_tied:
            memset(tile.rows, 0, self.model.n_emissions * ROW_STRIDE * sizeof(double))
            to_emission_rows(self.model.emission_of, graph, tile, gamma)
        else:
            to_emission_rows(NULL, graph, tile, gamma)
        for i in range(self.model.n_families):
            (<EmissionAccumulator>self.sums[i]).add(tile)
        return 0

    cdef void add_transitions(
        self, Semiring semiring, const Graph* graph, const double* alpha,
        const double* weighted_beta,
        Py_ssize_t count, vec weight,
    ) noexcept nogil:
        """Add alpha[t, i] A[i, j] weighted_beta[t, j] for each arc, over `count` frames."""
        cdef FrameSpan span = FrameSpan(graph, alpha, weighted_beta, count, weight, self.counts)
        cdef Py_ssize_t t
        if not graph.n_non_emitting:
            add_span(semiring, &span)
            return
        span.alpha, span.weighted_beta, span.count = self.alpha, self.weighted_beta, 1
        for t in range(count):
            extend_row(semiring, graph, alpha + t * graph.row_stride, self.alpha)
            extend_row(
                semiring, &self.model.backward.graph, weighted_beta + t * graph.row_stride,
                self.weighted_beta
            )
            add_span(semiring, &span)

    cdef prepare_paths(self, Py_ssize_t n_features, poll):
        cdef Py_ssize_t S = self.model.n_states
        if self.model.forward.n_arcs >= 0:
            raise ValueError("Counting transitions on known paths requires a matrix, got Arcs.")
        self.tile = make_tile([self.model], n_features, False)
        self.tile.saw_outlier = True  # no earlier pass on this tile has excluded outliers
        self.arena.store_reference(poll)
        self.interrupts = InterruptCheck(<PyObject*>poll, 0)
        if self.path_counts == NULL:
            self.path_counts = self.arena.allocate_filled(S * S, 0)
            self.gamma = self.arena.allocate_filled(TILE * self.model.graph.row_stride, 0)

    cdef int add_path(
        self, const Sequence* sequence, const Py_ssize_t* path, double weight, bint score
    ) except -1 nogil:
        """After `prepare_paths`, add a sequence whose states are known.

        A NULL `path` is a uniform segmentation; a sequence with fewer frames than states
        visits the first states. Frames of state -1 are skipped. With `score`, the emission
        log-likelihoods along the path are added to `log_likelihood`.
        """
        cdef Py_ssize_t row_stride = self.model.graph.row_stride, S = self.model.n_states, t
        cdef Py_ssize_t begin = 0
        cdef Py_ssize_t length = max(sequence.n_frames, S), state = 0, previous
        cdef const double* logs
        while begin < sequence.n_frames:
            self.tile.load(sequence, begin)
            if score:
                self.model.evaluate(MAX, self.tile)
            memset(self.gamma, 0, self.tile.n_frames * row_stride * sizeof(double))
            for t in range(begin, begin + self.tile.n_frames):
                previous = state
                state = path[t] if path != NULL else state + (t * S >= (state + 1) * length)
                if state < 0:
                    continue
                self.gamma[(t - begin) * row_stride + state] = weight
                if t and previous >= 0:
                    self.path_counts[previous * S + state] += weight
                if score:
                    logs = self.tile.rows + t - begin
                    self.log_likelihood += weight * (
                        logs[self.model.emission_of[state] * ROW_STRIDE]
                        + logs[self.model.n_emissions * ROW_STRIDE]
                    )
            self.add_frames(self.model.graph, self.tile, self.gamma, begin == 0)
            count_work(&self.interrupts, estimate_work(self.model, SUM, self.tile))
            begin += self.tile.n_frames
        return 0

    def read_and_reset(self):
        """Return the log-likelihood, the starts, the transitions and each family's statistics."""
        cdef Py_ssize_t S = self.model.n_states, i
        cdef cnp.ndarray starts = make_zeros((S,))
        cdef cnp.ndarray transitions = self.model.forward.read_counts(self.counts)
        for i in range(S):
            (<double*>starts.data)[i], self.starts[i] = self.starts[i], 0
        if self.path_counts != NULL:
            for i in range(S * S):
                (<double*>transitions.data)[i] += self.path_counts[i]
                self.path_counts[i] = 0
        sums = [
            (<EmissionAccumulator>self.sums[i]).read_and_reset()
            for i in range(self.model.n_families)
        ]
        log_likelihood, self.log_likelihood = self.log_likelihood, 0
        return log_likelihood, starts, transitions, sums


def sum_given_paths(
    Model model not None, Sequences sequences not None, bint over_sequences, poll,
    Py_ssize_t start, Py_ssize_t stop, weights, states, bint score, bint scatter,
):
    """Return the statistics of a range along the concatenated `states`; see `add_path`."""
    cdef ModelAccumulator accumulator = ModelAccumulator(model, scatter)
    sequences.check_range(start, stop, 1)
    accumulator.prepare_paths(sequences.n_features, poll)
    cdef Arena arena = Arena()
    cdef const double* weight = arena.as_doubles(weights, sequences.count)
    cdef const Py_ssize_t* joined = NULL
    cdef const Py_ssize_t* path = NULL
    cdef const Sequence* sequence
    cdef Py_ssize_t i, t
    if states is not None:
        joined = arena.as_indices(states, sequences.n_frames)
    with nogil:
        for i in range(start, stop):
            sequence = sequences.table + i
            if joined != NULL:
                path = joined + sequence.offset
                for t in range(sequence.n_frames):
                    if path[t] >= model.n_states:
                        raise IndexError(f"State {path[t]} is not below n_states={model.n_states}.")
            accumulator.add_path(sequence, path, weight[sequence.index], score)
    return accumulator.read_and_reset()


def sum_posteriors(Model model not None, Sequences sequences not None, poll, posteriors):
    """Return the statistics of all sequences, except transitions, from weighted `posteriors`."""
    cdef ModelAccumulator accumulator = ModelAccumulator(model)
    accumulator.prepare_paths(sequences.n_features, poll)
    cdef Py_ssize_t S = model.n_states, row_stride = model.graph.row_stride, begin, i, t
    cdef const double* posterior_data = accumulator.arena.as_doubles(
        posteriors, sequences.n_frames * S
    )
    cdef const Sequence* sequence
    with nogil:
        for i in range(sequences.count):
            sequence, begin = sequences.table + i, 0
            while begin < sequence.n_frames:
                accumulator.tile.load(sequence, begin)
                for t in range(accumulator.tile.n_frames):
                    memcpy(
                        accumulator.gamma + t * row_stride,
                        posterior_data + (sequence.offset + begin + t) * S,
                        S * sizeof(double),
                    )
                accumulator.add_frames(model.graph, accumulator.tile, accumulator.gamma, begin == 0)
                count_work(&accumulator.interrupts, estimate_work(model, SUM, accumulator.tile))
                begin += accumulator.tile.n_frames
    return accumulator.read_and_reset()


cdef void add_span(Semiring semiring, const FrameSpan* span) noexcept nogil:
    if semiring == LOG:
        add_arcs(LOG, span.graph.over_sequences, span)
    elif span.graph.is_dense:
        add_dense_arcs(span)
    elif LANES > 1 and span.graph.over_sequences:
        add_arcs(SUM, True, span)
    else:
        add_arcs(SUM, False, span)


cdef void extend_row(
    Semiring semiring, const Graph* graph, const double* row, double* out
) noexcept nogil:
    """Copy `row`, and propagate it into the non-emitting states."""
    cdef Py_ssize_t g
    memcpy(out, row, graph.n_vectors * sizeof(vec))
    for g in range(graph.n_groups - graph.n_non_emitting, graph.n_groups):
        out[graph.groups[g].single_target] = propagate_to_state(semiring, graph, g, out)


cdef inline void to_emission_rows(
    const int* emission_of, const Graph* graph, Tile tile, double* gamma
) noexcept nogil:
    """Write each state's posteriors as a row of the tile, or add them to its emission's."""
    cdef Py_ssize_t row_stride = graph.row_stride, S = graph.n_states, n_vectors = tile.n_vectors
    cdef Py_ssize_t j, v, i
    cdef double* rows = tile.rows
    cdef vec block[MAX_LANES]
    if graph.over_sequences:
        for j in range(S):
            for v in range(n_vectors):
                if emission_of == NULL:
                    get_row(rows, j)[v] = (<vec*>(gamma + v * row_stride))[j]
                else:
                    get_row(rows, emission_of[j])[v] += (<vec*>(gamma + v * row_stride))[j]
        return
    i = n_vectors * LANES - tile.n_frames
    memset(gamma + tile.n_frames * row_stride, 0, i * row_stride * sizeof(double))
    for j in range(count_vectors(S)):
        for v in range(n_vectors):
            for i in range(LANES):
                block[i] = (<vec*>(gamma + (v * LANES + i) * row_stride))[j]
            transpose(block)
            for i in range(LANES):
                if emission_of == NULL:
                    get_row(rows, j * LANES + i)[v] = block[i]
                elif j * LANES + i < S:
                    get_row(rows, emission_of[j * LANES + i])[v] += block[i]
