"""Sequential sampling: state paths, and categorical codes with persistence."""

cimport numpy as cnp

from ..core.memory cimport Arena

import numpy as np

cnp.import_array()


def sample_path(transposed, Py_ssize_t state, uniforms):
    """Sample one transition from `state` onward for each pair of `uniforms`.

    The second of a pair selects the arc out of a non-emitting state. `transposed` is the
    transposed `Arcs`, which are sorted by source state.
    """
    cdef Arena arena = Arena()
    cdef Py_ssize_t n = len(uniforms), S = transposed.n_states, t, hop
    cdef Py_ssize_t n_nodes = transposed.n_nodes, n_arcs = len(transposed.sources)
    bounds = np.searchsorted(transposed.targets, np.arange(n_nodes + 1))
    cdef const int* first = arena.as_ints(bounds, n_nodes + 1)
    cdef const int* ends = arena.as_ints(transposed.sources, n_arcs)
    cdef const double* weights = arena.as_doubles(transposed.probabilities, n_arcs)
    cdef const double* draws = arena.as_doubles(uniforms, 2 * n)
    cdef int arc
    states = np.empty(n, np.intp)
    cdef Py_ssize_t* out = <Py_ssize_t*>cnp.PyArray_DATA(states)
    for t in range(n):
        for hop in range(2):
            if not 0 <= state < n_nodes or first[state] >= first[state + 1]:
                raise ValueError(f"No transition leaves state {state}.")
            arc = first[state]
            arc += select_index(weights + arc, first[state + 1] - arc, draws[2 * t + hop], -1)
            state = ends[arc]
            if state < S:
                break
        out[t] = state
    return states


def draw_persistent(
    probabilities, repeat_probabilities, changes, emissions, is_first_frame, uniforms
):
    """Draw a code per frame: repeat the previous one, or change it, as its emission specifies."""
    cdef Arena arena = Arena()
    cdef Py_ssize_t n = len(emissions), E = probabilities.shape[0], K = probabilities.shape[1]
    cdef const double* probability = arena.as_doubles(probabilities, E * K)
    cdef const double* repeat = arena.as_doubles(repeat_probabilities, E * K)
    cdef const double* change = arena.as_doubles(changes, E * K)
    cdef const double* draws = arena.as_doubles(uniforms, 2 * n)
    cdef const int* emission = arena.as_ints(emissions, n)
    cdef const char* first = <const char*>arena.as_array(is_first_frame, cnp.NPY_BOOL, n)
    cdef Py_ssize_t t, row, code = 0
    codes = np.empty(n, np.intp)
    cdef Py_ssize_t* out = <Py_ssize_t*>cnp.PyArray_DATA(codes)
    for t in range(n):
        if not (0 <= emission[t] < E and K):
            raise ValueError(
                f"Emission {emission[t]} has no row in probabilities of shape {(E, K)}."
            )
        row = emission[t] * K
        if first[t]:
            code = select_index(probability + row, K, draws[2 * t], -1)
        elif draws[2 * t + 1] >= repeat[row + code]:
            code = select_index(change + row, K, draws[2 * t] * (1 - change[row + code]), code)
        out[t] = code
    return codes


cdef Py_ssize_t select_index(
    const double* weights, Py_ssize_t n, double threshold, Py_ssize_t skipped
) noexcept:
    """Return the first index, except `skipped`, whose cumulative weight exceeds `threshold`."""
    cdef Py_ssize_t i, selected = max(skipped, 0)
    for i in range(n):
        if i != skipped and weights[i] > 0:
            selected = i
            threshold -= weights[i]
            if threshold < 0:
                break
    return selected
