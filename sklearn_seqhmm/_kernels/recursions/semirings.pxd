# The three semirings in which one recursion computes likelihoods, posteriors and best
# paths.

from libc.math cimport INFINITY

from .graph cimport Graph
from ..core.simd cimport LOWEST, find_lane_max, splat, sum_lanes, vec, vexp, vlog, vmax


cdef enum Semiring:
    SUM  # probabilities: fast, but subject to underflow
    LOG  # log probabilities: always exact
    MAX  # log probabilities, with max in place of the sum: Viterbi

cdef extern from *:
    const double UNDERFLOW_ERROR "1e-255"  # SUM's maximum loss per rescaling period


cdef inline vec get_zero(Semiring semiring) noexcept nogil:
    return splat(0.0 if semiring == SUM else -INFINITY)


cdef inline vec multiply(Semiring semiring, vec a, vec b) noexcept nogil:
    return a * b if semiring == SUM else a + b


cdef inline vec add(Semiring semiring, vec a, vec b) noexcept nogil:
    """Return a + b in SUM, and otherwise max(a, b): for LOG, the first pass of log-sum-exp."""
    return a + b if semiring == SUM else vmax(a, b)


cdef inline vec reduce_lanes(Semiring semiring, bint per_lane, vec v) noexcept nogil:
    """Broadcast the semiring sum of the lanes, or with `per_lane` return `v` unchanged."""
    return v if per_lane else splat(sum_lanes(v) if semiring == SUM else find_lane_max(v))


cdef inline vec reduce_row(Semiring semiring, const Graph* graph, const double* row) noexcept nogil:
    """Return each sequence's sum over the states, or in MAX its largest value."""
    cdef vec total = get_zero(semiring)
    cdef Py_ssize_t b
    for b in range(graph.n_vectors):
        total = add(semiring, total, (<const vec*>row)[b])
    return reduce_lanes(semiring, graph.over_sequences, total)


cdef inline vec to_probabilities(
    const Graph* graph, const double* logs, double* out, vec total
) noexcept nogil:
    """Write exp(logs), scaled to sum to `total`; return log(sum(exp(logs)))."""
    cdef vec maximum = vmax(reduce_row(MAX, graph, logs), splat(LOWEST))
    cdef Py_ssize_t b
    for b in range(graph.n_vectors):
        (<vec*>out)[b] = vexp((<const vec*>logs)[b] - maximum)
    cdef vec exp_total = reduce_row(SUM, graph, out)
    total /= vmax(exp_total, splat(1.0))  # the sum is either 0 or at least 1
    for b in range(graph.n_vectors):
        (<vec*>out)[b] *= total
    return maximum + vlog(exp_total)
