"""Fast cosine transforms between a series a(k) and its values at the frequencies
w = pi (j + 1/2) / size. Each lane holds an independent series.

The frequencies are the roots of cos(size w). A node of the tree holds the series
modulo cos(n w) - cos(angle), and splits it into the two factors of half that degree
(Steidl and Tasche's polynomial method). That needs no complex numbers and, since the
order of the frequencies is arbitrary, no permutation. The transform back to lags is the
transpose of each step, in reverse order.

A store costs more than the arithmetic, so each pass over memory does two levels (radix 4).
"""

cimport cython

from ..core.memory cimport Arena
from ..core.simd cimport vec


cdef enum:
    MIN_LEAF_SIZE = 4
    MAX_LEAF_SIZE = 7
    MAX_BOTTOM_SIZE = 4 * MAX_LEAF_SIZE
LEAF_SIZES = MIN_LEAF_SIZE, MAX_LEAF_SIZE


@cython.final
cdef class Grid:
    """A grid of frequencies, with the tables of its transforms."""

    def __cinit__(self, frequencies, cosines, leaves):
        self.frequencies, self.arena = frequencies, Arena()
        cdef Py_ssize_t size = len(frequencies), n_leaves = len(cosines)
        cdef Py_ssize_t leaf_size = size // n_leaves
        if n_leaves < 4 or not MIN_LEAF_SIZE <= leaf_size <= MAX_LEAF_SIZE:
            raise ValueError(
                f"Grid needs at least 4 leaves of {MIN_LEAF_SIZE} to {MAX_LEAF_SIZE} frequencies "
                f"each, got {n_leaves} leaves and {size} frequencies."
            )
        self.tree = Tree(
            size=size,
            first_bottom_node=n_leaves // 4,
            has_odd_depth=(<object>n_leaves).bit_length() % 2 == 0,
            cosines=self.arena.as_doubles(cosines, n_leaves),
            leaves=self.arena.as_doubles(leaves, size * leaf_size),
        )


cdef inline void split_pair(vec* t, int i, int j, double cosine, bint transposed) noexcept nogil:
    """Split terms 0 and m of 2 m, modulo cos(m w) - cosine and cos(m w) + cosine."""
    if transposed:
        t[i], t[j] = t[i] + t[j], (t[i] - t[j]) * cosine
    else:
        t[i], t[j] = t[i] + t[j] * cosine, t[i] - t[j] * cosine


cdef inline void split_quad(
    vec* t, int p, int q, int r, int s, double cosine, bint transposed
) noexcept nogil:
    """Split terms k, m - k, m + k and 2 m - k, in the same way.

    It uses cos((m + k) w) = 2 cos(m w) cos(k w) - cos((m - k) w).
    """
    cdef vec low, mirror_low, high = t[r], mirror_high = t[s]
    cosine *= 2
    if transposed:
        low, mirror_low = t[p] + high, t[q] + mirror_high
        high, mirror_high = t[p] - high, t[q] - mirror_high
        t[p], t[r] = low, high * cosine - mirror_low
        t[q], t[s] = mirror_low, mirror_high * cosine - low
    else:
        low, mirror_low = t[p] - mirror_high, t[q] - high
        t[p], t[r] = low + high * cosine, low - high * cosine
        t[q] = mirror_low + mirror_high * cosine
        t[s] = mirror_low - mirror_high * cosine


cdef inline void apply_radix2(vec* a, int m, double cosine, bint transposed) noexcept nogil:
    """Apply one level of the tree to 2 m terms."""
    cdef int k
    split_pair(a, 0, m, cosine, transposed)
    for k in range(1, m // 2 + 1):
        split_quad(a, k, m - k, m + k, 2 * m - k, cosine, transposed)


cdef inline void apply_radix4(
    const Tree* tree, const vec* a, vec* out, Py_ssize_t m, Py_ssize_t node, bint transposed
) noexcept nogil:
    """Apply two levels of the tree to 4 m terms; `out` may alias `a`."""
    cdef double top = tree.cosines[node]
    cdef double left = tree.cosines[2 * node], right = tree.cosines[2 * node + 1]
    cdef vec t[8]
    cdef Py_ssize_t j, k
    for j in range(4):
        t[j] = a[j * m]
    if not transposed:
        apply_radix2(t, 2, top, transposed)
    split_pair(t, 0, 1, left, transposed)
    split_pair(t, 2, 3, right, transposed)
    if transposed:
        apply_radix2(t, 2, top, transposed)
    for j in range(4):
        out[j * m] = t[j]
    for k in range(1, m // 2 + 1):
        for j in range(4):
            t[2 * j], t[2 * j + 1] = a[j * m + k], a[j * m + m - k]
        if not transposed:
            split_quad(t, 0, 3, 4, 7, top, transposed)
            split_quad(t, 1, 2, 5, 6, top, transposed)
        split_quad(t, 0, 1, 2, 3, left, transposed)
        split_quad(t, 4, 5, 6, 7, right, transposed)
        if transposed:
            split_quad(t, 0, 3, 4, 7, top, transposed)
            split_quad(t, 1, 2, 5, 6, top, transposed)
        for j in range(4):
            out[j * m + k], out[j * m + m - k] = t[2 * j], t[2 * j + 1]


cdef inline vec multiply_row(
    const vec* terms, const double* table, Py_ssize_t m, Py_ssize_t j, bint transposed
) noexcept nogil:
    """Multiply by row j, or column j, of a leaf's table, whose first column is ones."""
    cdef vec total = terms[0]
    cdef Py_ssize_t k
    if transposed and j > 0:
        total *= table[j]
    for k in range(1, m):
        if transposed and j == 0:
            total += terms[k]
        else:
            total += terms[k] * table[k * m + j if transposed else j * m + k]
    return total


cdef inline void transform_leaf(
    const vec* terms, vec* out, const double* table, Py_ssize_t m, bint transposed
) noexcept nogil:
    # Unrolled manually, since compilers do not unroll a loop of this size.
    out[0] = multiply_row(terms, table, m, 0, transposed)
    out[1] = multiply_row(terms, table, m, 1, transposed)
    out[2] = multiply_row(terms, table, m, 2, transposed)
    out[3] = multiply_row(terms, table, m, 3, transposed)
    if m > 4:
        out[4] = multiply_row(terms, table, m, 4, transposed)
    if m > 5:
        out[5] = multiply_row(terms, table, m, 5, transposed)
    if m > 6:
        out[6] = multiply_row(terms, table, m, 6, transposed)


cdef inline void transform_bottom_node(
    const Tree* tree, vec* a, Py_ssize_t m, Py_ssize_t node, bint transposed
) noexcept nogil:
    """Transform 4 m terms in registers: two levels, and a small matrix per leaf."""
    cdef const double* table = tree.leaves + (node - tree.first_bottom_node) * 4 * m * m
    cdef vec terms[MAX_BOTTOM_SIZE]
    cdef vec* source = a if transposed else &terms[0]
    cdef vec* target = &terms[0] if transposed else a
    if not transposed:
        apply_radix4(tree, a, terms, m, node, transposed)
    transform_leaf(source, target, table, m, transposed)
    transform_leaf(source + m, target + m, table + m * m, m, transposed)
    transform_leaf(source + 2 * m, target + 2 * m, table + 2 * m * m, m, transposed)
    transform_leaf(source + 3 * m, target + 3 * m, table + 3 * m * m, m, transposed)
    if transposed:
        apply_radix4(tree, terms, a, m, node, transposed)


cdef inline void dispatch_bottom_node(
    const Tree* tree, vec* a, Py_ssize_t m, Py_ssize_t node, bint transposed
) noexcept nogil:
    if m == 4:
        transform_bottom_node(tree, a, 4, node, transposed)
    elif m == 5:
        transform_bottom_node(tree, a, 5, node, transposed)
    elif m == 6:
        transform_bottom_node(tree, a, 6, node, transposed)
    else:
        transform_bottom_node(tree, a, 7, node, transposed)


cdef void transform_subtree(
    const Tree* tree, vec* a, Py_ssize_t n, Py_ssize_t node
) noexcept nogil:
    cdef Py_ssize_t j, m = n // 4
    if n <= MAX_BOTTOM_SIZE:
        dispatch_bottom_node(tree, a, m, node, False)
    else:
        apply_radix4(tree, a, a, m, node, False)
        for j in range(4):
            transform_subtree(tree, a + j * m, m, 4 * node + j)


cdef void transform_subtree_transposed(
    const Tree* tree, vec* a, Py_ssize_t n, Py_ssize_t node
) noexcept nogil:
    cdef Py_ssize_t j, m = n // 4
    if n <= MAX_BOTTOM_SIZE:
        dispatch_bottom_node(tree, a, m, node, True)
    else:
        for j in range(4):
            transform_subtree_transposed(tree, a + j * m, m, 4 * node + j)
        apply_radix4(tree, a, a, m, node, True)


cdef void to_frequencies(const Tree* tree, vec* a) noexcept nogil:
    """Replace a(k) by the sum over k of a(k) cos(k w), at each frequency (DCT-III)."""
    cdef int m = tree.size // 2
    if tree.has_odd_depth:
        apply_radix2(a, m, tree.cosines[1], False)
        transform_subtree(tree, a, m, 2)
        transform_subtree(tree, a + m, m, 3)
    else:
        transform_subtree(tree, a, tree.size, 1)


cdef void to_lags(const Tree* tree, vec* a) noexcept nogil:
    """Replace a(w) by the sum over w of a(w) cos(k w), at each lag k (DCT-II)."""
    cdef int m = tree.size // 2
    if tree.has_odd_depth:
        transform_subtree_transposed(tree, a, m, 2)
        transform_subtree_transposed(tree, a + m, m, 3)
        apply_radix2(a, m, tree.cosines[1], True)
    else:
        transform_subtree_transposed(tree, a, tree.size, 1)
