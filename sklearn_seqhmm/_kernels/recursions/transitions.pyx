"""Per-frame transitions: a constant matrix, precomputed matrices, or logits of covariates."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY

from ..core.memory cimport Arena, get_output_data, make_zeros
from ..core.rows cimport has_normalized_rows
from ..core.sequences cimport Sequence, Sequences
from ..core.simd cimport (
    LANES, LOWEST, TILE, count_vectors, if_equal, splat, sum_lanes, vec, vexp, vmax,
)

import numpy as np

cnp.import_array()


cdef enum:
    MAX_TILE_DOUBLES = 2048  # in a tile's matrices, so that they fit in the L1 cache


cdef class TransitionSource:
    """The transition matrices of each sequence. Immutable, because threads share it."""

    cdef prepare(self, Sequences sequences):
        self.sequences, self.S, self.arena = sequences, sequences.n_features, Arena()
        self.step = self.S * self.S
        self.tile = min(max(MAX_TILE_DOUBLES // self.step, 1), TILE)

    cdef const double* get_matrices(
        self, const Sequence* sequence, Py_ssize_t t, Py_ssize_t n, double* workspace
    ) noexcept nogil:
        """Return the transition matrices into the `n` frames from `t` on."""
        return NULL

    cdef double* get_xi_buffer(
        self, const Sequence* sequence, Py_ssize_t t, double* scratch, double* sums
    ) noexcept nogil:
        """Return the buffer for xi from frame `t` on."""
        return scratch

    cdef void accumulate(
        self, const Sequence* sequence, Py_ssize_t t, Py_ssize_t n, const double* xi,
        double* workspace, double* sums,
    ) noexcept nogil:
        """Accumulate the `xi` of the frames of the preceding `get_matrices` call."""


@cython.final
cdef class ConstantTransitions(TransitionSource):
    """One matrix for all frames. Its statistics are each sequence's xi, summed over frames."""

    cdef const double* A

    def __cinit__(self, Sequences logs not None, matrix):
        self.prepare(logs)
        self.A, self.n_sums = self.arena.as_doubles(matrix, self.step), logs.count * self.step
        self.step = 0

    cdef const double* get_matrices(
        self, const Sequence* sequence, Py_ssize_t t, Py_ssize_t n, double* workspace
    ) noexcept nogil:
        return self.A

    cdef void accumulate(
        self, const Sequence* sequence, Py_ssize_t t, Py_ssize_t n, const double* xi,
        double* workspace, double* sums,
    ) noexcept nogil:
        cdef Py_ssize_t size = self.S * self.S, k, f
        cdef vec totals
        cdef double total
        sums += sequence.index * size
        for k in range(size // LANES):
            totals = splat(0.0)
            for f in range(n):
                totals += (<const vec*>(xi + f * size))[k]
            (<vec*>sums)[k] += totals
        for k in range(size // LANES * LANES, size):
            total = 0
            for f in range(n):
                total += xi[f * size + k]
            sums[k] += total

    def allocate_statistics(self):
        """Return an array for `smooth` to fill, and each sequence's view of it."""
        sums = make_zeros((self.n_sums,))
        return sums, split_matrices(sums, self.sequences, False)


@cython.final
cdef class VaryingTransitions(TransitionSource):
    """(n_frames - 1, S, S) matrices per sequence. Its statistics are each frame's xi."""

    cdef const double** A

    def __cinit__(self, Sequences logs not None, matrices):
        cdef const Py_ssize_t* lengths = <Py_ssize_t*>cnp.PyArray_DATA(logs.lengths)
        cdef cnp.ndarray array
        cdef Py_ssize_t i
        self.prepare(logs)
        self.n_sums, self.is_user_input = (logs.n_frames - logs.count) * self.step, True
        self.A = <const double**>self.arena.allocate(logs.count, sizeof(double*))
        for i in range(logs.count):
            array = as_doubles(matrices[i])
            if not (
                array.ndim == 3 and array.shape[0] == lengths[i] - 1
                and array.shape[1] == array.shape[2] == self.S
            ):
                raise ValueError(
                    f"The transmat of sequence {i} must have shape "
                    f"{(lengths[i] - 1, self.S, self.S)}, not {(<object>array).shape}."
                )
            self.arena.store_reference(array)
            self.A[i] = <double*>array.data

    cdef const double* get_matrices(
        self, const Sequence* sequence, Py_ssize_t t, Py_ssize_t n, double* workspace
    ) noexcept nogil:
        return self.A[sequence.index] + (t - 1) * self.step

    cdef double* get_xi_buffer(
        self, const Sequence* sequence, Py_ssize_t t, double* scratch, double* sums
    ) noexcept nogil:
        return sums + (sequence.offset - sequence.index + t - 1) * self.step

    def allocate_statistics(self):
        """Return an array for `smooth` to fill, and each sequence's view of it."""
        sums = np.empty(self.n_sums)
        return sums, split_matrices(sums, self.sequences, True)


@cython.final
cdef class Logits(TransitionSource):
    """Multinomial logits with `coef` (S, S, K) of covariates `x` (n_frames, K - 1).

        A[t, i] = softmax(coef[i] z[t]),    z[t] = (1, (x[t] - mean) / scale)

    For n = sum_j xi[i, j], it sums xi, the gradient (xi[i, j] - n A[i, j]) z, and row i's
    information n (diag(A[i]) - A[i] A[i]') (x) z z'. A vector holds successive frames.
    """

    cdef Py_ssize_t K
    cdef const double* coef
    cdef const double* mean
    cdef const double* scale
    cdef cnp.ndarray x
    cdef const char* x_data
    cdef Py_ssize_t frame_step, column_step  # in bytes

    def __cinit__(self, Sequences logs not None, coef, x, mean, scale):
        self.prepare(logs)
        cdef Py_ssize_t S = self.S, K = 1 + len(mean)
        self.K, self.tile = K, count_vectors(self.tile) * LANES
        self.coef = self.arena.as_doubles(coef, S * S * K)
        self.mean, self.scale = (
            self.arena.as_doubles(mean, K - 1), self.arena.as_doubles(scale, K - 1)
        )
        self.x = np.require(x, float, "A")
        if (<object>self.x).shape != (logs.n_frames, K - 1):
            raise ValueError(
                f"x must have shape {(logs.n_frames, K - 1)}, got {(<object>self.x).shape}."
            )
        self.x_data = self.x.data
        self.frame_step, self.column_step = self.x.strides[0], self.x.strides[1]
        # The per-frame matrices, then one row for each matrix entry, each z, and each xi[i,
        # :].
        self.workspace_size = (2 * S * S + K + S) * self.tile
        self.n_sums = S * S * (1 + K + S * K * K)

    cdef const double* get_matrices(
        self, const Sequence* sequence, Py_ssize_t t, Py_ssize_t n, double* workspace
    ) noexcept nogil:
        cdef Py_ssize_t S = self.S, K = self.K, V = self.tile // LANES, i, j, k, v, f
        cdef vec* cells = <vec*>workspace + S * S * V
        cdef vec* z = cells + S * S * V
        cdef const double* coef
        cdef vec* row
        cdef vec maximum, total, logit
        cdef const char* x = self.x_data + (sequence.offset + t) * self.frame_step
        for v in range(count_vectors(n)):
            z[v] = splat(1.0)
        for k in range(K - 1):
            row = z + (1 + k) * V
            row[count_vectors(n) - 1] = splat(self.mean[k])
            for f in range(n):
                (<double*>row)[f] = (<double*>(x + f * self.frame_step + k * self.column_step))[0]
            for v in range(count_vectors(n)):
                row[v] = (row[v] - self.mean[k]) / splat(self.scale[k])
        for i in range(S):
            coef = self.coef + i * S * K
            for v in range(count_vectors(n)):
                row, maximum, total = cells + i * S * V + v, splat(-INFINITY), splat(0.0)
                for j in range(S):
                    logit = splat(coef[j * K])
                    for k in range(1, K):
                        logit += z[k * V + v] * coef[j * K + k]
                    row[j * V], maximum = logit, vmax(logit, maximum)
                for j in range(S):  # floored: only the topology makes a probability zero
                    logit = if_equal(row[j * V], maximum, splat(0.0), row[j * V] - maximum)
                    row[j * V] = vexp(vmax(logit, splat(-600.0))) * <double>(coef[j * K] >= LOWEST)
                    total += row[j * V]
                total = splat(1.0) / total
                for j in range(S):
                    row[j * V] *= total
        for k in range(S * S):
            for f in range(n):
                workspace[f * S * S + k] = (<double*>(cells + k * V))[f]
        return workspace

    cdef void accumulate(
        self, const Sequence* sequence, Py_ssize_t t, Py_ssize_t n, const double* xi,
        double* workspace, double* sums,
    ) noexcept nogil:
        cdef Py_ssize_t S = self.S, K = self.K, V = self.tile // LANES, N = count_vectors(n)
        cdef Py_ssize_t i, j, k, m, h, v, f
        cdef const vec* z = <vec*>workspace + 2 * S * S * V
        cdef vec* xi_rows = <vec*>z + K * V
        cdef const vec* A
        cdef double* gradient = sums + S * S
        cdef double* information = gradient + S * S * K
        cdef vec occupancy[TILE]
        cdef vec weights[TILE]
        for i in range(S):
            A = <vec*>workspace + (S + i) * S * V
            for j in range(S):
                xi_rows[j * V + N - 1] = splat(0.0)
                for f in range(n):
                    (<double*>(xi_rows + j * V))[f] = xi[(f * S + i) * S + j]
            for v in range(N):
                occupancy[v] = splat(0.0)
                for j in range(S):
                    occupancy[v] += xi_rows[j * V + v]
            for j in range(S):
                sums[i * S + j] += sum_products(xi_rows + j * V, z, z, N)
                for v in range(N):
                    weights[v] = xi_rows[j * V + v] - occupancy[v] * A[j * V + v]
                for k in range(K):
                    gradient[(i * S + j) * K + k] += sum_products(weights, z + k * V, z, N)
                for m in range(j + 1):  # `unpack_statistics` fills the symmetric half
                    for v in range(N):
                        weights[v] = occupancy[v] * A[j * V + v] * (<double>(m == j) - A[m * V + v])
                    for k in range(K):
                        for h in range(k + 1):
                            information[(((i * S + j) * K + k) * S + m) * K + h] += sum_products(
                                weights, z + k * V, z + h * V, N
                            )

    def allocate_statistics(self):
        """Return an array for `smooth` to add to."""
        return make_zeros((self.n_sums,))

    def unpack_statistics(self, sums):
        """Return the counts, the gradient and the information."""
        cdef Py_ssize_t S = self.S, K = self.K, P = S * K, i, j, k, m, h
        cdef cnp.ndarray information = make_zeros((S, P, P))
        cdef const double* triangle = <double*>get_output_data(sums, cnp.NPY_DOUBLE, (self.n_sums,))
        cdef double* cell = <double*>information.data
        triangle += S * S + S * P
        for i in range(S):
            for j in range(S):
                for k in range(K):
                    for m in range(S):
                        for h in range(K):
                            cell[m * K + h] = triangle[
                                (i * P + max(j, m) * K + max(k, h)) * P + min(j, m) * K + min(k, h)
                            ]
                    cell += P
        return sums[:S * S].reshape(S, S), sums[S * S:S * (S + P)].reshape(S, S, K), information


cdef cnp.ndarray as_doubles(values):
    if cnp.PyArray_CheckExact(values) and cnp.PyArray_TYPE(values) == cnp.NPY_DOUBLE:
        if cnp.PyArray_ISCARRAY_RO(values):
            return values
    return np.array(values, float, order="C")


def as_exact_probabilities(values, tuple shape):
    """Return `values` as float64 if it has `shape` and its rows sum to 1, or else None."""
    if not cnp.PyArray_CheckExact(values) or values.shape != shape:
        return None
    cdef cnp.ndarray array = as_doubles(values)
    cdef Py_ssize_t S = shape[0], size = cnp.PyArray_SIZE(array)
    return array if S and has_normalized_rows(<double*>array.data, size // S, S, 1e-12) else None


cdef cnp.ndarray split_matrices(cnp.ndarray joined, Sequences sequences, bint by_frame):
    """Split an array into views: one matrix per sequence, or with `by_frame` per transition."""
    cdef const Py_ssize_t* lengths = <Py_ssize_t*>cnp.PyArray_DATA(sequences.lengths)
    cdef object[::1] views = np.empty(sequences.count, object)
    cdef double* data = <double*>joined.data
    cdef cnp.npy_intp shape[3]
    cdef Py_ssize_t i
    shape[1] = shape[2] = sequences.n_features
    for i in range(sequences.count):
        shape[0] = lengths[i] - 1 if by_frame else 1
        views[i] = view = cnp.PyArray_SimpleNewFromData(
            2 + by_frame, shape + 1 - by_frame, cnp.NPY_DOUBLE, data
        )
        cnp.set_array_base(view, joined)
        data += shape[0] * shape[1] * shape[2]
    return views.base


cdef inline double sum_products(
    const vec* a, const vec* b, const vec* c, Py_ssize_t n
) noexcept nogil:
    cdef vec total = splat(0.0)
    cdef Py_ssize_t v
    for v in range(n):
        total += a[v] * b[v] * c[v]
    return sum_lanes(total)
