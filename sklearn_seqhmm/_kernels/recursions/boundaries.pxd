# The messages between the chunks of a long sequence, which the kernels process as separate
# sequences. The states of a row are `stride` doubles apart, and are logs if `in_logs`.

cimport cython
cimport numpy as cnp

from ..core.sequences cimport Sequence, Sequences


@cython.final
cdef class Boundaries:
    cdef readonly cnp.ndarray priors, betas, alphas, weighted_betas, underflow_bounds
    cdef Py_ssize_t n_states

    cdef check(self, Py_ssize_t n_states, Sequences chunks)
    cdef void load_prior(self, const Sequence* chunk, double* out, int stride) noexcept nogil
    cdef void load_beta(
        self, bint in_logs, const Sequence* chunk, double* out, int stride
    ) noexcept nogil
    cdef void store_alpha(
        self, bint in_logs, const Sequence* chunk, const double* row, int stride, double bound
    ) noexcept nogil
    cdef void store_weighted_beta(
        self, bint in_logs, const Sequence* chunk, const double* row, int stride
    ) noexcept nogil
