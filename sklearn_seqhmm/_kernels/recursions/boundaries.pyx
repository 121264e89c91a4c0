"""Boundary messages."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport exp, log, rint
from libc.string cimport memcpy

from ..core.memory cimport Arena, get_output_data, make_zeros
from ..core.sequences cimport Sequence, Sequences

import numpy as np

cnp.import_array()

# A probability near this may have lost terms to underflow, so it never counts as a match.
cdef double NEGLIGIBLE_PROBABILITY = 1e-200


@cython.final
cdef class Boundaries:
    """The estimated and the recomputed messages at both ends of each chunk.

    A chunk starts from its row of `priors`, and is smoothed from its row of `betas`. The
    kernels store its last filtered row in `alphas`, with a bound on the underflow error,
    and its first frame's beta times likelihoods in `weighted_betas`. A 1-D `priors` or
    `betas` is broadcast to all chunks.
    """

    def __cinit__(self, Py_ssize_t count, priors, betas):
        self.n_states = priors.shape[priors.ndim - 1]
        cdef tuple shape = (count, self.n_states)
        self.priors, self.betas = as_rows(priors, shape), as_rows(betas, shape)
        self.alphas, self.weighted_betas = make_zeros(shape), make_zeros(shape)
        self.underflow_bounds = make_zeros((count,))

    def update_messages(
        self, transmat, bint is_backward, double tolerance, points, previous, converged
    ):
        """Propagate each chunk's forward or backward message to its entry of `points`.

        A message within `tolerance` of the point's row of `previous` is stored in
        `converged`, and any other in `previous`. Returns the points that have not
        converged.
        """
        cdef Py_ssize_t S = self.n_states, count = len(self.priors), n_points = len(previous), i, k
        cdef Arena arena = Arena()
        cdef const Py_ssize_t* point = validate_indices(arena, points, count, 0, n_points)
        cdef const double* A = arena.as_doubles(transmat.T if is_backward else transmat, S * S)
        cdef double* previous_rows = <double*>get_output_data(
            previous, cnp.NPY_DOUBLE, (n_points, S)
        )
        cdef double* out = <double*>get_output_data(converged, cnp.NPY_DOUBLE, (n_points, S))
        cdef double* message = arena.allocate_filled(S, 0)
        cdef list unconverged = []
        for i in range(count):
            k = point[i]
            propagate_message(
                get_row(self.weighted_betas if is_backward else self.alphas, i), A, S, message
            )
            if is_row_close(message, previous_rows + k * S, S, tolerance):
                memcpy(out + k * S, message, S * sizeof(double))
            else:
                memcpy(previous_rows + k * S, message, S * sizeof(double))
                unconverged.append(k)
        return np.array(unconverged, np.intp)

    def is_consistent(self, transmat, continuations, bint is_smoothing, double tolerance):
        """Return whether the messages around each of `continuations` match their estimates."""
        cdef Py_ssize_t S = self.n_states, count = len(continuations), i, j, k
        cdef Arena arena = Arena()
        cdef const Py_ssize_t* chunk = validate_indices(
            arena, continuations, count, 1, len(self.priors)
        )
        cdef const double* A = arena.as_doubles(transmat, S * S)
        cdef const double* transposed = (
            arena.as_doubles(transmat.T, S * S) if is_smoothing else NULL
        )
        cdef double* message = arena.allocate_filled(S, 0)
        for i in range(count):
            k = chunk[i]
            propagate_message(get_row(self.alphas, k - 1), A, S, message)
            if not is_row_close(message, get_row(self.priors, k), S, tolerance):
                return False
            for j in range(S):
                if not (<double*>self.underflow_bounds.data)[k - 1] < tolerance * message[j]:
                    return False
            if is_smoothing:
                propagate_message(get_row(self.weighted_betas, k), transposed, S, message)
                if not is_row_close(message, get_row(self.betas, k - 1), S, tolerance):
                    return False
        return True

    def count_transitions(self, continuations, weights):
        """Return the weighted start counts, and the transition counts into `continuations`.

        With c = sum_j prior[j] weighted_beta[j], a chunk contributes to one of

            starts[j] = prior[j] weighted_beta[j] / c
            steps[i, j] = alpha_before[i] weighted_beta[j] / c,    without the factor A[i, j]
        """
        cdef Py_ssize_t S = self.n_states, count = len(self.priors), n = len(continuations), i, j, k
        cdef Arena arena = Arena()
        cdef const Py_ssize_t* chunk = validate_indices(arena, continuations, n, 1, count)
        cdef const double* weight = arena.as_doubles(weights, count)
        cdef int* is_continuation = arena.allocate_ints(count)
        cdef cnp.ndarray starts = make_zeros((S,)), steps = make_zeros((S, S))
        cdef const double* prior
        cdef const double* beta
        cdef double c, source
        for i in range(n):
            is_continuation[chunk[i]] = True
        for k in range(count):
            if weight[k] == 0:
                continue
            prior, beta, c = get_row(self.priors, k), get_row(self.weighted_betas, k), 0
            for j in range(S):
                c += prior[j] * beta[j]
            for i in range(S):
                if not is_continuation[k]:
                    (<double*>starts.data)[i] += weight[k] / c * (prior[i] * beta[i])
                    continue
                source = weight[k] / c * get_row(self.alphas, k - 1)[i]
                for j in range(S):
                    get_row(steps, i)[j] += source * beta[j]
        return starts, steps

    cdef check(self, Py_ssize_t n_states, Sequences chunks):
        if self.priors.shape[0] != chunks.count or self.n_states != n_states:
            raise ValueError(
                f"boundaries has {self.priors.shape[0]} chunks and {self.n_states} states, "
                f"expected {chunks.count} and {n_states}."
            )

    cdef void load_prior(self, const Sequence* chunk, double* out, int stride) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_states):
            out[i * stride] = (<double*>self.priors.data)[chunk.index * self.n_states + i]

    cdef void load_beta(
        self, bint in_logs, const Sequence* chunk, double* out, int stride
    ) noexcept nogil:
        """After `store_alpha`, write beta scaled so that the posteriors sum to 1."""
        cdef const double* alpha = <double*>self.alphas.data + chunk.index * self.n_states
        cdef const double* beta = <double*>self.betas.data + chunk.index * self.n_states
        cdef double total = 1e-255
        cdef Py_ssize_t i
        for i in range(self.n_states):
            total += alpha[i] * beta[i]
        for i in range(self.n_states):
            out[i * stride] = log(beta[i] / total) if in_logs else beta[i] / total

    cdef void store_alpha(
        self, bint in_logs, const Sequence* chunk, const double* row, int stride, double bound
    ) noexcept nogil:
        cdef double* stored = <double*>self.underflow_bounds.data + chunk.index
        stored[0] = bound if in_logs else max(bound, stored[0])  # the end may be recomputed
        stored = <double*>self.alphas.data + chunk.index * self.n_states
        normalize(in_logs, row, stride, self.n_states, stored)

    cdef void store_weighted_beta(
        self, bint in_logs, const Sequence* chunk, const double* row, int stride
    ) noexcept nogil:
        cdef double* stored = <double*>self.weighted_betas.data + chunk.index * self.n_states
        normalize(in_logs, row, stride, self.n_states, stored)


def find_split_points(Sequences sequences not None, double length, Py_ssize_t step):
    """Return each equal-length chunk's sequence index and first frame, a multiple of `step`."""
    cdef const Py_ssize_t* lengths = <Py_ssize_t*>cnp.PyArray_DATA(sequences.lengths)
    cdef Py_ssize_t i, k, count
    cdef list sequence_indices = [], begins = []
    for i in range(sequences.count):
        count = max(<Py_ssize_t>rint(lengths[i] / length), 1)
        for k in range(count):
            sequence_indices.append(i)
            begins.append(k * lengths[i] // count // step * step)
    return np.array(sequence_indices, np.intp), np.array(begins, np.intp)


cdef inline double* get_row(cnp.ndarray rows, Py_ssize_t i) noexcept:
    return <double*>rows.data + i * rows.shape[1]


cdef cnp.ndarray as_rows(values, tuple shape):
    """Copy a matrix of `shape`, or broadcast one row to it."""
    cdef cnp.ndarray rows = make_zeros(shape)
    cdef Py_ssize_t count = rows.shape[0], S = rows.shape[1], step = S * (values.ndim > 1), i
    cdef Arena arena = Arena()
    cdef const double* data = arena.as_doubles(values, count * S if step else S)
    for i in range(count):
        memcpy(get_row(rows, i), data + i * step, S * sizeof(double))
    return rows


cdef const Py_ssize_t* validate_indices(
    Arena arena, values, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop
) except NULL:
    cdef const Py_ssize_t* indices = arena.as_indices(values, count)
    cdef Py_ssize_t i
    for i in range(count):
        if not start <= indices[i] < stop:
            raise IndexError(f"Index {indices[i]} is outside the range {start}:{stop}.")
    return indices


cdef void propagate_message(
    const double* message, const double* A, Py_ssize_t S, double* out
) noexcept:
    """out[j] = sum_i message[i] A[i, j]"""
    cdef Py_ssize_t i, j
    for j in range(S):
        out[j] = 0
    for i in range(S):
        for j in range(S):
            out[j] += message[i] * A[i * S + j]


cdef bint is_row_close(
    const double* message, const double* estimate, Py_ssize_t S, double tolerance
) noexcept:
    """Return whether two rows match within a relative `tolerance`, with no entry negligible."""
    cdef Py_ssize_t j
    for j in range(S):
        if not abs(message[j] - estimate[j]) + NEGLIGIBLE_PROBABILITY <= tolerance * message[j]:
            return False
    return True


cdef void normalize(
    bint in_logs, const double* row, int stride, Py_ssize_t n, double* out
) noexcept nogil:
    """Copy a row as probabilities that sum to 1, unless it is all zeros."""
    cdef double maximum = -DBL_MAX, total = 0
    cdef Py_ssize_t i
    for i in range(n):
        maximum = max(maximum, row[i * stride])
    for i in range(n):
        out[i] = exp(row[i * stride] - maximum) if in_logs else row[i * stride]
        total += out[i]
    if total:
        for i in range(n):
            out[i] /= total
