# A vector of LANES doubles, and the arithmetic on it that C has no operator for.
#
# setup.py compiles each module that cimports this file once per CPU level. Cython treats
# `vec` as a double, so +, -, * and / compile to vector instructions. A `vec*` needs only
# the alignment of a double. Convert a scalar to a `vec` with `splat`.

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY

from .memory cimport MAX_LANES


cdef extern from *:
    """
    #include <stdint.h>
    #if LANES == 1
    typedef double vec;
    typedef union { double v; uint64_t u; } double_bits;
    #define BITS(x) (((double_bits){.v = (x)}).u)
    #define VEC(x) (((double_bits){.u = (x)}).v)
    #define SELECT(test, yes, no) ((test) ? (yes) : (no))
    #define splat(x) ((double)(x))
    #define lane(v, i) (v)
    #define broadcast_lane(v, i) (v)
    #define load_floats(p) ((double)*(p))
    #define load_longs load_floats
    #define zip_low(a, b) (a)
    #define zip_high(a, b) (b)
    #define prefetch(p) ((void)0)
    #else
    #define VECTOR(T) __attribute__((vector_size(LANES * sizeof(T)), \
                                     aligned(sizeof(T)), may_alias))
    typedef double vec VECTOR(double);
    typedef uint64_t bits VECTOR(uint64_t);
    typedef long longs VECTOR(long);
    #define load_longs(p) __builtin_convertvector(*(const longs*)(p), vec)
    #define BITS(x) ((bits)(x))
    #define VEC(x) ((vec)(x))
    #define SELECT(t, yes, no) VEC((BITS(t) & BITS(yes)) | (~BITS(t) & BITS(no)))
    #define splat(x) ((double)(x) - (vec){0})
    #define lane(v, i) ((v)[i])
    #define ZIP2(i) i, i + LANES
    #define ZIP4(i) ZIP2(i), ZIP2(i + 1)
    #define ZIP8(i) ZIP4(i), ZIP4(i + 2)
    #define ZIP_(n, i) ZIP##n(i)
    #define ZIP(n, i) ZIP_(n, i)
    #ifdef __clang__
    #define zip(a, b, i) __builtin_shufflevector(a, b, ZIP(LANES, i))
    #define broadcast_lane(v, i) splat((v)[i])
    #else
    #define broadcast_lane(v, i) __builtin_shuffle(v, (bits){0} + (uint64_t)(i))
    #define zip(a, b, i) __builtin_shuffle(a, b, (bits){ZIP(LANES, i)})
    #endif
    #define zip_low(a, b) zip(a, b, 0)
    #define zip_high(a, b) zip(a, b, LANES / 2)
    #define prefetch(p) __builtin_prefetch(p, 0, 2)
    #endif
    #define shift_bits_left(x) VEC(BITS(x) << 52)
    #define shift_bits_right(x) VEC((BITS(x) >> 52) | 0x4330000000000000)
    #define mantissa(x) VEC((BITS(x) & 0x000fffffffffffff) | 0x3ff0000000000000)
    #if LANES > 1 && defined(__x86_64__)
    #if LANES == 2
    #include <emmintrin.h>  /* compiles much faster than immintrin.h */
    #else
    #include <immintrin.h>
    #endif
    #define MAX2 _mm_max_pd
    #define MAX4 _mm256_max_pd
    #define MAX8 _mm512_max_pd
    #define MAX_(n) MAX##n
    #define MAX_OF(n) MAX_(n)
    #define vector_max MAX_OF(LANES)
    #else
    #define vector_max(a, b) if_less(b, a, a, b)
    #endif
    #if LANES == 8  /* GCC 12 would emit two or three instructions per blend */
    #define IF(a, op, OP, b, yes, no) _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, OP), no, yes)
    #elif LANES == 4
    #define IF(a, op, OP, b, yes, no) _mm256_blendv_pd(no, yes, _mm256_cmp_pd(a, b, OP))
    #else
    #define IF(a, op, OP, b, yes, no) SELECT((a) op (b), yes, no)
    #endif
    #define if_less(a, b, yes, no) IF(a, <, _CMP_LT_OQ, b, yes, no)
    #define if_equal(a, b, yes, no) IF(a, ==, _CMP_EQ_OQ, b, yes, no)
    #if LANES == 8  /* GCC 12 would convert in two halves */
    #define load_floats(p) _mm512_cvtps_pd(_mm256_loadu_ps(p))
    #elif LANES == 4
    #define load_floats(p) _mm256_cvtps_pd(_mm_loadu_ps(p))
    #elif LANES == 2
    #define load_floats(p) ((vec){(p)[0], (p)[1]})
    #endif
    """
    ctypedef double vec
    enum: LANES
    vec splat(double x) nogil
    double lane(vec v, int i) nogil
    vec broadcast_lane(vec v, int i) nogil  # lane i, in every lane
    vec load_floats(const float* p) nogil
    vec load_longs(const long* p) nogil
    vec zip_low(vec a, vec b) nogil  # a0 b0 a1 b1 ... from the first halves
    vec zip_high(vec a, vec b) nogil
    vec vmax "vector_max"(vec a, vec b) nogil  # b, if either is NaN
    vec if_less(vec a, vec b, vec yes, vec no) nogil
    vec if_equal(vec a, vec b, vec yes, vec no) nogil
    vec shift_bits_left(vec x) nogil  # the lowest 12 bits, as a sign and an exponent
    vec shift_bits_right(vec x) nogil  # 2**52 + the biased exponent
    vec mantissa(vec x) nogil  # in [1, 2)
    void prefetch(const void* p) nogil

cdef enum:
    TILE = 64  # frames per tile
    ROW_STRIDE = 72  # row stride in doubles; a power of two would cause cache conflicts

cdef extern from "<float.h>":
    const double LOWEST "(-DBL_MAX)"


cdef inline Py_ssize_t count_vectors(Py_ssize_t n) noexcept nogil:
    """Return the number of vectors needed for `n` doubles."""
    return (n + LANES - 1) // LANES


cdef inline Py_ssize_t get_batch_size(bint over_sequences) noexcept nogil:
    return LANES if over_sequences else 1


cdef inline vec get_lane_indices() noexcept nogil:
    cdef vec numbers
    cdef int i
    for i in range(LANES):
        (<double*>&numbers)[i] = i
    return numbers


cdef inline vec load(bint broadcast, const double* values, Py_ssize_t i) noexcept nogil:
    """Return vector `i` of `values`, or with `broadcast`, scalar `i` in every lane."""
    return splat(values[i]) if broadcast else (<const vec*>values)[i]


cdef inline int find_equal_lane(vec a, vec b) noexcept nogil:
    """Return the first lane in which a equals b, or LANES if there is none."""
    return <int>-find_lane_max(if_equal(a, b, -get_lane_indices(), splat(-LANES)))


cdef inline double sum_lanes(vec v) noexcept nogil:
    cdef int half = LANES // 2
    while half:
        v = zip_low(v, v) + zip_high(v, v)
        half //= 2
    return lane(v, 0)


cdef inline double find_lane_max(vec v) noexcept nogil:
    cdef int half = LANES // 2
    while half:
        v = vmax(zip_low(v, v), zip_high(v, v))
        half //= 2
    return lane(v, 0)


cdef inline void transpose(vec* rows) noexcept nogil:
    """Transpose LANES vectors in place, by log2(LANES) perfect shuffles."""
    cdef vec zipped[MAX_LANES]
    cdef int i, half = LANES // 2
    while half:
        for i in range(LANES // 2):
            zipped[2 * i] = zip_low(rows[i], rows[i + LANES // 2])
            zipped[2 * i + 1] = zip_high(rows[i], rows[i + LANES // 2])
        for i in range(LANES):
            rows[i] = zipped[i]
        half //= 2


cdef inline vec sum_lanes_by_row(vec* rows) noexcept nogil:
    """Return the totals of LANES vectors, one per lane; the vectors are overwritten."""
    cdef vec a, b
    cdef int i, half = LANES // 2
    while half:
        for i in range(half):
            a, b = rows[i], rows[i + half]
            rows[i] = zip_low(a, b) + zip_high(a, b)
        half //= 2
    return rows[0]


cdef inline vec vexp(vec x) noexcept nogil:
    """Return exp(x) for x < 709, or zero below -600.

    Flushing to zero there keeps products out of the subnormal range, where some CPUs are a
    hundred times slower.
    """
    # Adding 1.5 * 2**52 rounds to an integer, which is left in the lowest bits.
    cdef vec biased = x * 1.4426950408889634 + 6755399441056767.0
    cdef vec r = x - (biased - 6755399441056767.0) * 0.6931471805599453
    # A Chebyshev fit to exp(r) for |r| <= log(2) / 2, accurate to 2e-17.
    cdef vec r2 = r * r
    cdef vec even = r2 * 2.7620088445409746e-07 + 2.4801521295954376e-05
    cdef vec odd = r2 * 2.510038549551032e-08 + 2.7557268459997064e-06
    even = ((even * r2 + 0.0013888888917213717) * r2 + 0.04166666666662413) * r2 + 0.5
    odd = ((odd * r2 + 0.00019841269863053618) * r2 + 0.008333333333330062) * r2 + 1.0 / 6
    r = ((odd * r + even) * r2 + r) * shift_bits_left(biased) + shift_bits_left(biased)
    return if_less(x, splat(-600.0), splat(0.0), r)


cdef inline vec vlog(vec x) noexcept nogil:
    """Return log(x) for finite x >= 0."""
    cdef vec min_normal = splat(DBL_MIN), root2 = splat(1.4142135623730951)
    cdef vec normal = if_less(x, min_normal, x * 18014398509481984.0, x)  # 2**54
    cdef vec m = mantissa(normal)
    cdef vec k = shift_bits_right(normal) - 4503599627371519.0  # 2**52 + 1023
    k = if_less(x, min_normal, k - 54.0, k)
    k = if_less(root2, m, k + 1.0, k)
    m = if_less(root2, m, m * 0.5, m)
    # log(m) = 2 atanh(s), whose series is short because |s| < 0.172.
    cdef vec s = (m - 1.0) / (m + 1.0)
    cdef vec s2 = s * s
    cdef vec s4 = s2 * s2
    cdef vec a = ((s4 * (2.0 / 19) + 2.0 / 15) * s4 + 2.0 / 11) * s4 + 2.0 / 7
    cdef vec b = ((s4 * (2.0 / 17) + 2.0 / 13) * s4 + 2.0 / 9) * s4 + 2.0 / 5
    s = k * 0.6931471805599453 + s * ((a * s4 + 2.0 / 3) * s2 + (b * s4 + 2.0))
    return if_equal(x, splat(0.0), splat(-INFINITY), s)
