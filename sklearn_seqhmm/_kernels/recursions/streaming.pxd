cdef class DecisionRule:
    # Return the state to emit for a frame, given the best path's state and the Viterbi
    # scores.
    cdef Py_ssize_t choose(self, Py_ssize_t state, const double* scores) noexcept nogil
    cdef Py_ssize_t n_states
    cdef Py_ssize_t history[2]  # its only mutable state; zeros at the start of a sequence
