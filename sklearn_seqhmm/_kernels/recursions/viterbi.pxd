# Backpointers (Rabiner 1989, eq. 33b), from the rows that MAX stores:
#
#     psi[t, j] = argmax_i delta[t - 1, i] + log A[i, j]
#
# Small graphs store psi. Others store the maximum, and search for i during the traceback.
# Ties go to the self-transition, then to the lowest state. The states of a row are `stride`
# doubles apart: 1, or LANES when vectorised over sequences.

from libc.string cimport memcpy

from .graph cimport Graph


cdef Py_ssize_t search_predecessor(
    const Graph* graph, int stride, const double* previous, Py_ssize_t target, double best_score
) noexcept nogil


cdef inline Py_ssize_t find_predecessor(
    const Graph* graph, int stride, const double* delta, const double* psi, Py_ssize_t target
) noexcept nogil:
    """Return the state before `target`, given its frame's delta and backpointers."""
    cdef const double* previous = delta - graph.row_stride
    cdef long long stored
    if graph.is_one_vector or stride > 1 and graph.n_registers:
        memcpy(&stored, psi + target * stride, sizeof(double))
        return <unsigned char>stored
    if previous[target * stride] + graph.log_diagonal[target] == psi[target * stride]:
        return target
    return search_predecessor(graph, stride, previous, target, psi[target * stride])


cdef inline Py_ssize_t find_best_state(const double* row, Py_ssize_t n, int stride) noexcept nogil:
    cdef Py_ssize_t best = 0, i
    cdef double maximum = row[0]
    for i in range(1, n):
        best = i if row[i * stride] > maximum else best
        maximum = max(maximum, row[i * stride])
    return best
