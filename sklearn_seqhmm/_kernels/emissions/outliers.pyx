"""The heavy-tailed density g that all states share, a two-sided Lomax in each column.

    g(x) = a / (2 s) (1 + |x - c| / s) ^ -(1 + a)
"""

cimport cython
from cpython.ref cimport PyObject
from libc.math cimport INFINITY, NAN, log

from .base cimport Emission, find_unobserved, get_columns
from ..core.memory cimport Arena
from ..core.simd cimport TILE, find_lane_max, if_equal, if_less, splat, vec, vlog, vmax
from ..core.tile cimport Tile, get_row

# The tail index a. For small a, -log g is about log |x|, as for a state of scale |x|.
cdef double A = 0.25
TAIL_INDEX = A
# In units of the scale. A product of 8 factors stays finite, and -log g is bounded.
cdef double MAX_DISTANCE = 1e30


@cython.final
cdef class OutlierDensity:
    """Takes `parameters` (4, n): centres, scales, and the inliers' lower and upper bounds.

    They are for the modelled columns of the first `emissions`.
    """

    def __cinit__(self, parameters, double log_weight, tuple emissions):
        cdef Py_ssize_t n = parameters.shape[1], n_covered = 0, d
        cdef Emission emission
        self.arena, self.log_weight = Arena(), log_weight
        self.arena.store_reference(emissions)
        self.families = <PyObject**>self.arena.allocate(len(emissions), sizeof(PyObject*))
        for emission in emissions:
            if n_covered < n:
                self.families[self.n_families] = <PyObject*>emission
                self.n_families += 1
                n_covered += emission.n_columns - emission.n_regressors
        if n_covered != n or n == 0:
            raise ValueError(f"The outlier density has {n} columns, not {n_covered}.")
        self.centres = self.arena.as_doubles(parameters, 4 * n)
        self.lows, self.highs = self.centres + 2 * n, self.centres + 3 * n
        self.inverse_scales, self.log_peaks = (
            self.arena.allocate_filled(n, 0), self.arena.allocate_filled(n, 0)
        )
        self.bound = self.bound_with_missing = log_weight
        for d in range(n):
            if not 0 < self.centres[n + d] < INFINITY:
                raise ValueError("The scales of the outlier density must be positive.")
            self.inverse_scales[d] = 1 / self.centres[n + d]
            self.log_peaks[d] = log(A / 2 * self.inverse_scales[d])
            self.bound += self.log_peaks[d]
            self.bound_with_missing += max(self.log_peaks[d], 0)

    cdef void compute_log_density(self, Tile tile, vec* out) noexcept nogil:
        """Write log(epsilon g) of the values that the emissions score."""
        cdef Py_ssize_t k, d, v, index = 0
        cdef vec nan_mask[TILE]
        cdef vec products[TILE]
        cdef vec zero = splat(0.0), z
        cdef const vec* x
        for v in range(tile.n_vectors):
            out[v], products[v] = splat(self.log_weight), splat(1.0)
        for k in range(self.n_families):
            find_unobserved(<Emission>self.families[k], tile, nan_mask)
            for d in range(count_outputs(<Emission>self.families[k])):
                x = get_row(get_columns(<Emission>self.families[k], tile), d)
                for v in range(tile.n_vectors):
                    z = (x[v] - self.centres[index]) * self.inverse_scales[index] + nan_mask[v]
                    out[v] += if_equal(z, z, splat(self.log_peaks[index]), zero)
                    z = vmax(vmax(z, -z), zero)  # vmax ignores NaN
                    products[v] *= 1.0 - vmax(-z, splat(-MAX_DISTANCE))
                index += 1
                if index % 8 == 0:
                    subtract_tails(tile.n_vectors, products, out)
        subtract_tails(tile.n_vectors, products, out)

    cdef bint mask_values_out_of_range(self, Tile tile, const vec* flags) noexcept nogil:
        """In flagged frames, mask values outside the inlier range; return whether any was."""
        cdef Py_ssize_t k, d, v, index = 0
        cdef vec zero = splat(0.0), n_masked = zero, excess, is_masked
        cdef vec* x
        for k in range(self.n_families):
            for d in range(count_outputs(<Emission>self.families[k])):
                x = get_row(get_columns(<Emission>self.families[k], tile), d)
                for v in range(tile.n_vectors):
                    excess = vmax(x[v] - self.highs[index], self.lows[index] - x[v])
                    is_masked = if_less(zero, excess, flags[v], zero)
                    x[v] = if_less(zero, is_masked, splat(NAN), x[v])
                    n_masked += is_masked
                index += 1
        return find_lane_max(n_masked) > 0

    cdef void mask_frames(self, Tile tile, const vec* flags) noexcept nogil:
        """Mask all the covered columns of the flagged frames, regressors included."""
        cdef Py_ssize_t k, d, v
        cdef vec* x
        for k in range(self.n_families):
            for d in range((<Emission>self.families[k]).n_columns):
                x = get_row(get_columns(<Emission>self.families[k], tile), d)
                for v in range(tile.n_vectors):
                    x[v] = if_less(splat(0.0), flags[v], splat(NAN), x[v])


cdef inline Py_ssize_t count_outputs(Emission emission) noexcept nogil:
    return emission.n_columns - emission.n_regressors


cdef inline void subtract_tails(Py_ssize_t n_vectors, vec* products, vec* out) noexcept nogil:
    """Subtract (1 + a) log(products) from `out`, and reset the products of 1 + |z|."""
    cdef Py_ssize_t v
    for v in range(n_vectors):
        out[v] -= vlog(products[v]) * (1 + A)
        products[v] = splat(1.0)
