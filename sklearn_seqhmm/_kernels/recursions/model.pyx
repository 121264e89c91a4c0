"""Pack a model, and evaluate its emissions on a tile."""

cimport cython
from cpython.ref cimport PyObject

from ..emissions.base cimport Emission
from .graph cimport Graph, Transitions
from ..core.memory cimport MAX_LANES, Arena
from ..emissions.outliers cimport OutlierDensity
from ..emissions.point_masses cimport PointMasses
from .semirings cimport SUM, Semiring, reduce_lanes
from ..core.simd cimport (
    LANES, ROW_STRIDE, TILE, find_lane_max, if_less, splat, transpose, vec, vexp, vlog,
)
from ..core.tile cimport Tile, find_column_max, get_row, mask_unused_lanes


@cython.final
cdef class Model:
    """An HMM, packed for the kernels.

    The `emissions` read consecutive columns of a frame, and are conditionally independent
    given the state. `labels` names the columns in error messages. `emission_of` ties states
    to shared emissions. `penalty` is subtracted from the log transitions. `outliers` has
    the `parameters` and the `log_weight` of an `OutlierDensity`.
    """

    def __cinit__(
        self, startprob, transmat, list emissions, emission_of=None, labels=None, penalty=None,
        outliers=None,
    ):
        cdef Py_ssize_t S = len(startprob), i
        self.arena, self.n_states, self.penalty = Arena(), S, penalty
        self.set_transitions(startprob, transmat)
        self.emission_of = self.arena.allocate_ints(self.graph.row_stride)
        self.is_tied = emission_of is not None
        cdef const int* tied = self.arena.as_ints(emission_of, S) if self.is_tied else NULL
        for i in range(S):
            self.emission_of[i] = tied[i] if self.is_tied else i
            self.n_emissions = max(self.n_emissions, self.emission_of[i] + 1)
            if self.emission_of[i] < 0:
                raise ValueError(
                    f"emission_of[{i}] must be non-negative, got {self.emission_of[i]}."
                )
        add_emissions(self, tuple(emissions), labels)
        self.n_screened = self.n_families
        if outliers is not None:
            self.outliers = OutlierDensity(
                outliers.parameters, outliers.log_weight, tuple(emissions)
            )
            self.n_screened = self.outliers.n_families

    cdef set_transitions(self, startprob, transmat):
        """Pack `startprob` and `transmat`. Only a stream replaces them, in its private model."""
        cdef Py_ssize_t S = self.n_states, i
        if transmat.shape != (S, S):
            raise ValueError(f"transmat must have shape {(S, S)}, got {transmat.shape}.")
        self.transmat, self.forward = transmat, Transitions(transmat, self.penalty)
        self.graph = &self.forward.graph
        self.n_arc_blocks = self.graph.n_arc_blocks
        self.has_high_in_degree = self.graph.n_groups > self.graph.n_blocks
        cdef Arena arena = self.forward.arena
        cdef const double* start = arena.as_doubles(startprob, S)
        self.start = arena.allocate_filled(2 * self.graph.row_stride, 0)
        self.log_start = self.start + self.graph.row_stride
        for i in range(S):
            self.start[i] = start[i]
        for i in range(self.graph.n_blocks):
            (<vec*>self.log_start)[i] = vlog((<vec*>self.start)[i])

    cdef Transitions get_transposed(self):
        """Return the transposed transitions, which only smoothing needs."""
        with cython.critical_section(self):
            if self.backward is None:
                packed = pack_transposed(self)
                # NumPy may have released the lock, so keep the result of a thread that
                # finished first.
                self.backward = self.backward or packed
            return self.backward

    cdef void mask_point_masses(self, Tile tile) noexcept nogil:
        """Reset the tile's values, and replace this model's point masses by NaN."""
        tile.clear_mask()
        if self.point_masses is not None:
            self.point_masses.mask_tile(tile)

    cdef int detect_outliers(self, Tile tile) except -1 nogil:
        """Score the screened families, and mask outliers; return whether there are any.

        A frame is an outlier if epsilon g(x) > b[e](x) for every emission e.
        """
        cdef vec thresholds[TILE]
        cdef Py_ssize_t v
        self.mask_point_masses(tile)
        score_screened(self, tile)
        if self.outliers is None:
            return False
        for v in range(tile.n_vectors):
            thresholds[v] = splat(get_bound(self, tile))
        if not mark_low_likelihood(tile, self.n_emissions, thresholds, tile.outlier_flags):
            return False
        self.outliers.compute_log_density(tile, thresholds)
        if not mark_low_likelihood(tile, self.n_emissions, thresholds, tile.outlier_flags):
            return False
        mask_outliers(self, tile, thresholds)
        return True

    cdef int evaluate(self, Semiring semiring, Tile tile) except -1 nogil:
        """Fill the tile's rows relative to each frame's maximum, whose log is the last row."""
        cdef Py_ssize_t E = self.n_emissions, e
        if self.is_normalised:
            (<Emission>self.families[0]).compute_normalised(tile, semiring != SUM)
            return 0
        # Outliers are rare, so first test the per-frame maxima, which are needed anyway.
        if self.n_screened == self.n_families and not tile.needs_screening:
            self.mask_point_masses(tile)
            score_screened(self, tile)
            subtract_maxima(semiring, tile, E)
            if self.outliers is None or is_above_bound(self, tile):
                return 0
            tile.needs_screening = True
        self.detect_outliers(tile)
        for e in range(self.n_screened, self.n_families):
            (<Emission>self.families[e]).compute_log_likelihoods(tile, True)
        subtract_maxima(semiring, tile, E)
        return 0

    cdef vec emit(self, const Graph* graph, Tile tile, double* b) noexcept nogil:
        """After `evaluate`, write one row of `b` per frame, with one entry per state.

        Returns each sequence's sum of the per-frame log maxima that were factored out.
        """
        cdef Py_ssize_t row_stride = graph.row_stride, n_vectors = tile.n_vectors, t, v, j
        cdef vec total = splat(0.0)
        cdef vec block[MAX_LANES]
        cdef const vec* row = get_row(tile.rows, self.n_emissions)
        for v in range(n_vectors):
            total += mask_unused_lanes(tile, v, row[v])
        for j in range(graph.n_vectors):
            if graph.over_sequences:
                row = get_row(tile.rows, self.emission_of[j])
                for v in range(n_vectors):
                    (<vec*>(b + v * row_stride))[j] = row[v]
                continue
            for v in range(n_vectors):
                for t in range(LANES):
                    block[t] = get_row(tile.rows, self.emission_of[j * LANES + t])[v]
                transpose(block)
                for t in range(LANES):
                    (<vec*>(b + (v * LANES + t) * row_stride))[j] = block[t]
        return reduce_lanes(SUM, graph.over_sequences, total)


cdef inline int score_screened(Model model, Tile tile) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(TILE // LANES):
        get_row(tile.rows, model.n_emissions)[i] = splat(-0.0)  # +0 would be a slower memset
    for i in range(model.n_screened):
        (<Emission>model.families[i]).compute_log_likelihoods(tile, i > 0)
    return 0


cdef inline double get_bound(Model model, Tile tile) noexcept nogil:
    return model.outliers.bound_with_missing if tile.has_missing else model.outliers.bound


cdef inline bint is_above_bound(Model model, Tile tile) noexcept nogil:
    """After `subtract_maxima`, return whether no frame can be an outlier."""
    cdef vec bound = splat(get_bound(model, tile)), is_below = splat(0.0)
    cdef const vec* maxima = get_row(tile.rows, model.n_emissions)
    cdef Py_ssize_t v
    for v in range(tile.n_vectors):
        is_below = if_less(bound, maxima[v], is_below, splat(1.0))
    return find_lane_max(is_below) == 0


cdef inline bint mark_low_likelihood(
    Tile tile, Py_ssize_t E, const vec* thresholds, vec* flags
) noexcept nogil:
    """Flag the frames whose maximum log b is at most the threshold; return whether any is."""
    cdef vec n_flagged = splat(0.0)
    cdef Py_ssize_t v = 0
    while v + 4 <= tile.n_vectors:
        find_column_max(4, tile.rows + v * LANES, E, flags + v)
        v += 4
    find_column_max(tile.n_vectors - v, tile.rows + v * LANES, E, flags + v)
    for v in range(tile.n_vectors):
        flags[v] += get_row(tile.rows, E)[v]
        flags[v] = if_less(thresholds[v], flags[v], splat(0.0), splat(1.0))
        n_flagged += flags[v]
    return find_lane_max(n_flagged) > 0


cdef int mask_outliers(Model model, Tile tile, const vec* log_densities) except -1 nogil:
    """Score the flagged frames with g, whose `log_densities` include log epsilon.

    g scores only the out-of-range values of a frame if a state explains the other values.
    """
    cdef Py_ssize_t E = model.n_emissions, e, v
    cdef vec zero = splat(0.0), cost
    cdef vec remaining[TILE]  # log(epsilon g) of the values that are in range
    cdef vec is_entire[TILE]
    cdef const vec* flags = tile.outlier_flags
    tile.prepare_mask()
    tile.has_missing = tile.saw_outlier = True
    for v in range(tile.n_vectors):
        remaining[v], is_entire[v] = zero, flags[v]
    if model.outliers.mask_values_out_of_range(tile, flags):
        score_screened(model, tile)
        model.outliers.compute_log_density(tile, remaining)
        mark_low_likelihood(tile, E, remaining, is_entire)
    for v in range(tile.n_vectors):
        is_entire[v] *= flags[v]
        for e in range(E + 1):
            get_row(tile.rows, e)[v] = if_less(zero, is_entire[v], zero, get_row(tile.rows, e)[v])
        cost = if_less(zero, is_entire[v], zero, remaining[v] - model.outliers.log_weight)
        get_row(tile.rows, E)[v] += if_less(zero, flags[v], log_densities[v] - cost, zero)
    model.outliers.mask_frames(tile, is_entire)
    return 0


cdef void subtract_maxima(Semiring semiring, Tile tile, Py_ssize_t E) noexcept nogil:
    cdef Py_ssize_t v = 0
    while v + 4 <= tile.n_vectors:
        subtract_max(4, semiring, tile.rows + v * LANES, E)
        v += 4
    for v in range(v, tile.n_vectors):
        subtract_max(1, semiring, tile.rows + v * LANES, E)


cdef inline void subtract_max(int n, Semiring semiring, double* rows, Py_ssize_t E) noexcept nogil:
    """Subtract each frame's maximum in `n` vectors, which are interleaved to hide latency."""
    cdef vec maxima[4]
    cdef vec* row
    cdef Py_ssize_t e
    cdef int v
    find_column_max(n, rows, E, maxima)
    for v in range(n):
        get_row(rows, E)[v] += maxima[v]
    for e in range(E):
        row = get_row(rows, e)
        if semiring == SUM:
            for v in range(n):
                row[v] = vexp(row[v] - maxima[v])
        else:
            for v in range(n):
                row[v] -= maxima[v]


cdef Transitions pack_transposed(Model model):
    return Transitions(model.transmat.T, model.penalty)


cdef add_emissions(Model model, tuple emissions, labels):
    cdef Emission emission
    if not emissions:
        raise ValueError("emissions must not be empty.")
    model.arena.store_reference(emissions)
    model.families = <PyObject**>model.arena.allocate(len(emissions), sizeof(PyObject*))
    for emission in emissions:
        if emission.n_emissions != model.n_emissions:
            raise ValueError(
                f"n_emissions must be {model.n_emissions}, got {emission.n_emissions}."
            )
        emission.first_column, emission.labels = model.n_observations, labels
        model.families[model.n_families] = <PyObject*>emission
        model.n_families += 1
        model.n_observations += emission.n_columns
        model.n_features = max(model.n_features, model.n_observations)
        if emission.log_column >= 0:
            model.n_features = max(model.n_features, emission.log_column + model.n_emissions)
        model.emission_work += emission.work
        model.n_passes += emission.n_passes
        model.n_sums += emission.n_sums
        model.scratch_size = max(model.scratch_size, emission.scratch_size)
        model.is_normalised = emission.is_normalised and len(emissions) == 1
        if isinstance(emission, PointMasses):
            model.point_masses = emission
    if model.point_masses is not None and model.point_masses.width > model.n_observations:
        raise ValueError(f"A point mass has a column index of {model.n_observations} or more.")


cdef Tile make_tile(list models, Py_ssize_t n_features, bint over_sequences):
    """Return a tile of `n_features` columns that is large enough for all the `models`."""
    cdef Model model, first = models[0]
    cdef Py_ssize_t width = 0, n_emissions = 0, n_passes = 0, scratch_size = 0
    for model in models:
        if model.n_observations != first.n_observations:
            raise ValueError(
                "The models must have the same number of features, "
                f"got {first.n_observations} and {model.n_observations}."
            )
        width = max(width, model.n_features)
        n_emissions = max(n_emissions, model.n_emissions)
        n_passes = max(n_passes, model.n_passes)
        scratch_size = max(scratch_size, model.scratch_size)
    if width != n_features:
        raise ValueError(f"The model has {width} features, not {n_features}.")
    cdef Tile tile = Tile(n_features, over_sequences, n_emissions, n_passes, scratch_size)
    tile.n_observations = first.n_observations
    tile.masked_values = <double*>tile.arena.allocate(n_features * ROW_STRIDE, sizeof(double))
    return tile
