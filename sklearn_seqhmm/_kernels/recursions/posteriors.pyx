"""Write a value for each frame and state: smoothed, filtered, or a log-likelihood."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.float cimport DBL_MIN
from libc.string cimport memset

from .boundaries cimport Boundaries
from .forward cimport MAX_UNDERFLOW_BOUND, Forward
from .graph cimport Graph
from ..core.interrupts cimport InterruptCheck, count_work
from ..core.memory cimport MAX_LANES, Arena, get_output_data
from .model cimport Model, estimate_work, make_tile
from .semirings cimport LOG, SUM, Semiring, reduce_row
from ..core.sequences cimport Sequence, Sequences
from ..core.simd cimport (
    LANES, ROW_STRIDE, TILE, count_vectors, find_lane_max, get_batch_size, lane, load, splat,
    sum_lanes, transpose, vec, vexp, vlog, vmax,
)
from ..core.tile cimport Tile

import numpy as np


@cython.final
cdef class Posteriors:
    """Fills an array that has a row for each frame of the sequences.

    It has a column per state, unless `columns` names the column to which each state adds.
    """

    def __cinit__(self, array, Py_ssize_t n_frames, Py_ssize_t n_states, columns):
        cdef Py_ssize_t i
        self.array, self.n_columns = array, n_states
        if columns is not None:
            if np.min(columns) < 0:
                raise ValueError(f"columns must be non-negative, got {np.min(columns)}.")
            self.arena = Arena()
            self.columns = self.arena.as_ints(columns, n_states)
            self.n_columns = np.max(columns) + 1
            self.sums = self.arena.allocate_filled(TILE * self.n_columns + MAX_LANES, 0)
            self.runs = self.arena.allocate_ints(n_states + 1)
            for i in range(1, n_states + 1):
                if i == n_states or self.columns[i] != self.columns[i - 1]:
                    self.n_runs += 1
                    self.runs[self.n_runs] = i
        self.data = <double*>get_output_data(array, cnp.NPY_DOUBLE, (n_frames, self.n_columns))

    cdef void write(
        self, const Graph* graph, const Sequence* batch, Py_ssize_t begin, Py_ssize_t end,
        const double* rows,
    ) noexcept nogil:
        """Write a batch's frames `begin` to `end`, truncated to each sequence's length."""
        cdef Py_ssize_t width = self.n_columns, size = get_batch_size(graph.over_sequences), i
        cdef Py_ssize_t row_stride = graph.row_stride
        cdef double* outputs[MAX_LANES]
        if self.columns != NULL:
            sum_into_columns(self, graph, rows, end - begin)
            rows, row_stride = self.sums, width * size
        for i in range(size):
            outputs[i] = self.data + (batch[i].offset + begin) * width
        if size > 1 and batch[size - 1].n_frames >= end and (end - begin) * width >= LANES:
            write_lanes(outputs, rows, row_stride, width, (end - begin) * width)
            return
        for i in range(size):
            write_sequence(
                outputs[i], rows + i, row_stride, width, size, min(end, batch[i].n_frames) - begin
            )


def write_filtered(
    Model model not None, Sequences sequences not None, Py_ssize_t start, Py_ssize_t stop,
    bint over_sequences, poll, scores, filtered, columns=None, Boundaries boundaries=None,
    frame_scores=None,
):
    """Fill the range's `scores`, and its rows of `filtered`: alpha[t] / sum_j alpha[t, j].

    `frame_scores`, unless None, receives log p(frame t | earlier frames), which is the log
    ratio of consecutive sums of alpha.
    """
    cdef Py_ssize_t size = get_batch_size(over_sequences), i
    sequences.check_range(start, stop, size)
    cdef Tile tile = make_tile([model], sequences.n_features, over_sequences)
    cdef Forward forward = Forward(model, over_sequences, TILE, poll)
    cdef Posteriors posteriors = Posteriors(filtered, sequences.n_frames, model.n_states, columns)
    cdef double* out = <double*>get_output_data(scores, cnp.NPY_DOUBLE, (sequences.count,))
    cdef const Sequence* batch = sequences.table + start
    cdef double* frame_data = NULL
    forward.use_boundaries(boundaries, sequences)
    forward.log_scales = <vec*>forward.arena.allocate_filled(TILE * LANES, 0)
    if frame_scores is not None:
        frame_data = <double*>get_output_data(frame_scores, cnp.NPY_DOUBLE, (sequences.n_frames,))
    with nogil:
        while batch < sequences.table + stop:
            # A second pass in SUM would bound the error of the last frame only.
            if not filter_batch(SUM, forward, tile, batch, posteriors, frame_data):
                filter_batch(LOG, forward, tile, batch, posteriors, frame_data)
            for i in range(size):
                if batch[i].n_frames:
                    out[batch[i].index] = lane(forward.log_likelihood, i)
            batch += size
    sequences.has_unseen |= tile.has_unseen
    sequences.has_missing, sequences.has_outliers = tile.saw_missing, tile.saw_outlier


cdef int filter_batch(
    Semiring semiring, Forward forward, Tile tile, const Sequence* batch, Posteriors posteriors,
    double* frame_scores,
) except -1 nogil:
    """Filter one batch; return 0 if the underflow error may be significant."""
    cdef const Graph* graph = &forward.graph
    cdef Py_ssize_t n_vectors = (
        graph.n_vectors if graph.over_sequences else count_vectors(graph.n_states)
    )
    cdef Py_ssize_t begin, t, j
    cdef double* row
    cdef vec totals[TILE]
    cdef vec factor, previous_log = splat(0.0)
    forward.reset(batch)
    while forward.position < batch.n_frames:
        begin = forward.position
        memset(forward.log_scales, 0, tile.capacity * sizeof(vec))
        if not forward.advance(semiring, tile, begin + 1, -1):
            return 0
        for t in range(tile.n_frames):
            row, totals[t] = forward.alpha + t * graph.row_stride, splat(1.0)
            if semiring == LOG:  # which is normalised at each frame
                for j in range(n_vectors):
                    (<vec*>row)[j] = vexp((<vec*>row)[j])
            elif graph.over_sequences:
                totals[t] = vmax(reduce_row(SUM, graph, row), splat(DBL_MIN))
                factor = splat(1.0) / totals[t]
                for j in range(n_vectors):
                    (<vec*>row)[j] *= factor
            else:
                totals[t] = splat(max(sum_values(row, graph.n_states), DBL_MIN))
                factor = splat(1.0 / lane(totals[t], 0))
                for j in range(graph.n_states):
                    row[j] *= lane(factor, 0)
        posteriors.write(graph, batch, begin, forward.position, forward.alpha)
        if frame_scores != NULL:
            write_scores(forward, tile, begin, totals, &previous_log, frame_scores)
    return find_lane_max(forward.underflow_bound) < MAX_UNDERFLOW_BOUND


cdef void write_scores(
    Forward forward, Tile tile, Py_ssize_t begin, const vec* totals, vec* previous_log, double* out
) noexcept nogil:
    """Write a tile's frame scores, given its row totals and the previous frame's log total."""
    cdef const double* log_maxima = tile.rows + forward.model.n_emissions * ROW_STRIDE
    cdef Py_ssize_t size = get_batch_size(tile.over_sequences), t, i
    cdef vec current_log, score
    for t in range(tile.n_frames):
        current_log = vlog(totals[t])
        score = (
            load(not tile.over_sequences, log_maxima, t)
            + (current_log - previous_log[0] + forward.log_scales[t])
        )
        previous_log[0] = current_log
        for i in range(size):
            if begin + t < forward.batch[i].n_frames:
                out[forward.batch[i].offset + begin + t] = lane(score, i)


def write_log_likelihoods(Model model not None, Sequences sequences not None, poll, logs):
    """Fill an array with log b: a row for each frame, and a column for each state."""
    cdef Tile tile = make_tile([model], sequences.n_features, False)
    cdef InterruptCheck interrupts = InterruptCheck(<PyObject*>poll, 0)
    cdef Py_ssize_t S = model.n_states, begin, i, t, j
    cdef double* data = <double*>get_output_data(logs, cnp.NPY_DOUBLE, (sequences.n_frames, S))
    cdef const double* log_maxima = tile.rows + model.n_emissions * ROW_STRIDE
    cdef double* out
    with nogil:
        for i in range(sequences.count):
            begin, out = 0, data + sequences.table[i].offset * S
            while begin < sequences.table[i].n_frames:
                tile.load(sequences.table + i, begin)
                model.evaluate(LOG, tile)
                for t in range(tile.n_frames):
                    for j in range(S):
                        out[j] = tile.rows[model.emission_of[j] * ROW_STRIDE + t] + log_maxima[t]
                    out += S
                begin += tile.n_frames
                count_work(&interrupts, estimate_work(model, SUM, tile))
    sequences.has_unseen |= tile.has_unseen
    sequences.has_missing, sequences.has_outliers = tile.saw_missing, tile.saw_outlier


def find_outliers(Model model not None, Sequences sequences not None, poll):
    """Return a mask of the frames that the outlier component explains, concatenated."""
    cdef Tile tile = make_tile([model], sequences.n_features, False)
    cdef InterruptCheck interrupts = InterruptCheck(<PyObject*>poll, 0)
    cdef cnp.npy_intp n_frames = sequences.n_frames
    cdef cnp.ndarray mask = cnp.PyArray_ZEROS(1, &n_frames, cnp.NPY_BOOL, 0)
    cdef Py_ssize_t begin, i, t
    cdef char* out
    with nogil:
        for i in range(sequences.count):
            begin, out = 0, mask.data + sequences.table[i].offset
            while begin < sequences.table[i].n_frames:
                tile.load(sequences.table + i, begin)
                if model.detect_outliers(tile):
                    for t in range(tile.n_frames):
                        out[begin + t] = (<double*>tile.outlier_flags)[t] > 0
                begin += tile.n_frames
                count_work(&interrupts, estimate_work(model, SUM, tile))
    return mask


cdef void sum_into_columns(
    Posteriors out, const Graph* graph, const double* row, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t size = out.n_columns * get_batch_size(graph.over_sequences), t, k, i, stop
    cdef double* sums = out.sums
    cdef vec total
    memset(sums, 0, count * size * sizeof(double))
    for t in range(count):
        for k in range(out.n_runs):
            i, stop, total = out.runs[k], out.runs[k + 1], splat(0.0)
            if graph.over_sequences:
                for i in range(i, stop):
                    total += (<const vec*>row)[i]
                (<vec*>(sums + t * size))[out.columns[stop - 1]] += total
            else:
                sums[t * size + out.columns[i]] += sum_values(row + i, stop - i)
        row += graph.row_stride


cdef void write_lanes(
    double** outputs, const double* rows, Py_ssize_t row_stride, int width, int count
) noexcept nogil:
    """Transpose the first `count` vectors of the rows into a run of values for each lane."""
    cdef int column, first, k, i
    cdef const double* row
    cdef vec block[MAX_LANES]
    for k in range(count_vectors(count)):
        first = min(k * LANES, count - LANES)  # the last block overlaps its neighbour
        row, column = rows + first // width * row_stride, first % width
        for i in range(LANES):
            block[i] = (<const vec*>row)[column]
            column += 1
            if column == width:
                row, column = row + row_stride, 0
        transpose(block)
        for i in range(LANES):
            (<vec*>(outputs[i] + first))[0] = block[i]


cdef void write_sequence(
    double* out, const double* row, Py_ssize_t row_stride, Py_ssize_t width, Py_ssize_t stride,
    Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t t, i
    for t in range(count):
        # Full vectors may overrun into rows that are written later.
        if stride == 1 and (count - 1 - t) * width >= LANES:
            for i in range(count_vectors(width)):
                (<vec*>out)[i] = (<const vec*>row)[i]
        else:
            for i in range(width):
                out[i] = row[i * stride]
        out += width
        row += row_stride


cdef inline double sum_values(const double* values, Py_ssize_t count) noexcept nogil:
    cdef vec totals = splat(0.0)
    cdef Py_ssize_t i
    for i in range(count // LANES):
        totals += (<const vec*>values)[i]
    cdef double total = sum_lanes(totals) if count >= LANES else 0
    for i in range(count // LANES * LANES, count):
        total += values[i]
    return total
