"""Cepstra of frames, one frame in each vector lane.

Lanes are independent, so a frame's result is bit-identical in any batch, on any thread
and in any chunk of a stream.
"""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, M_LN2, M_SQRT2, isfinite, log
from libc.stdint cimport int16_t
from libc.string cimport memset

from .cosine cimport Grid, Tree, to_frequencies, to_lags
from ..core.memory cimport MAX_LANES, Arena, get_output_data
from ..core.simd cimport (
    LANES, find_lane_max, if_equal, if_less, mantissa, prefetch, shift_bits_right, splat, sum_lanes,
    transpose, vec, vlog, vmax,
)

import numpy as np

cnp.import_array()

# Added before each logarithm, relative to the frame's mean power: -120 dB.
cdef double RELATIVE_POWER_FLOOR = 1e-12

cdef enum:
    CONTEXT_FRAMES = 2  # on each side of a time derivative
    GROUP_SIZE = 4  # vectors per pipelined logarithm; divides the size of every grid
    CACHE_LINE_BYTES = 64
DELTA_CONTEXT_FRAMES = CONTEXT_FRAMES


cdef struct Signal:
    const void* samples
    int dtype
    int itemsize
    Py_ssize_t length
    Py_ssize_t first_frame


cdef struct Quadrature:
    const Tree* tree
    const double* weights  # (n_lags,) scale the cepstrum's tail so that its tolerance is 1


# Buffers are reused, so that those of typical frame lengths fit the L1 cache.
cdef struct Scratch:
    vec* frame  # (frame_length + 1,)
    vec* even  # (periodogram grid,): then the periodogram, then the autocorrelation
    vec* odd  # (max_size,): first the converted samples, last the spectrum
    vec* bands  # (n_bands + GROUP,)
    vec* cepstrum  # (n_coefficients + 1,)


cdef inline vec compute_abs(vec x) noexcept nogil:
    return vmax(x, -x)


cdef void compute_logs(vec* powers, Py_ssize_t count, vec floor) noexcept nogil:
    """Replace each power by log(power + floor), to 1e-12, in complete groups only.

    The floor excludes zeros and subnormals, so this needs half the operations of `vlog`. Each
    operation depends on the previous one, so a group's vectors are interleaved.
    """
    cdef vec exponent[GROUP_SIZE]
    cdef vec s[GROUP_SIZE]
    cdef vec s2[GROUP_SIZE]
    cdef vec series[GROUP_SIZE]
    cdef vec x
    cdef Py_ssize_t _, i, term
    for _ in range(count // GROUP_SIZE):
        for i in range(GROUP_SIZE):
            # Rounding can leave a power below zero.
            x = (vmax(powers[i], splat(0.0)) + floor) * M_SQRT2
            exponent[i] = shift_bits_right(x) - 4503599627371519.0  # 2**52 + 1023
            # The remainder is log(mantissa / sqrt(2)) = 2 atanh(s), with |s| < 0.172.
            s[i] = (mantissa(x) - M_SQRT2) / (mantissa(x) + M_SQRT2)
        for i in range(GROUP_SIZE):
            s2[i], series[i] = s[i] * s[i], splat(2.0 / 13)
        for term in range(6):
            for i in range(GROUP_SIZE):
                series[i] = series[i] * s2[i] + 2.0 / (11 - 2 * term)
        for i in range(GROUP_SIZE):
            powers[i] = exponent[i] * M_LN2 + s[i] * series[i]
        powers += GROUP_SIZE


cdef inline const double* read_samples(
    const Signal* signal, Py_ssize_t start, Py_ssize_t count, double* buffer
) noexcept nogil:
    """Return `count` samples as doubles: in place if float64, else converted into `buffer`."""
    cdef const float* floats
    cdef const int16_t* shorts
    cdef Py_ssize_t i
    if signal.dtype == cnp.NPY_DOUBLE:
        return <const double*>signal.samples + start
    if signal.dtype == cnp.NPY_FLOAT:
        floats = <const float*>signal.samples + start
        for i in range(count):
            buffer[i] = floats[i]
    else:
        shorts = <const int16_t*>signal.samples + start
        for i in range(count):
            buffer[i] = shorts[i]
    return buffer


cdef inline void prefetch_frames(
    const Signal* signal, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    """Prefetch the samples of the next batch, one cache line at a time."""
    cdef Py_ssize_t byte = start * signal.itemsize
    while byte < min(start + count, signal.length) * signal.itemsize:
        prefetch(<const char*>signal.samples + byte)
        byte += CACHE_LINE_BYTES


cdef bint is_all_finite(
    const Signal* signal, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double buffer
    if signal.dtype != cnp.NPY_INT16:
        for i in range(start, stop):
            if not isfinite(read_samples(signal, i, 1, &buffer)[0]):
                return False
    return True


@cython.final
cdef class Frames:
    """The complete frames of a list of signals, indexed consecutively and read in place."""

    cdef Signal* signals
    cdef Py_ssize_t frame_length, hop_length
    cdef Arena arena
    cdef readonly list bounds

    def __cinit__(self, list signals, Py_ssize_t frame_length, Py_ssize_t hop_length):
        cdef Py_ssize_t i, length, total = 0
        cdef int dtype
        self.frame_length, self.hop_length = frame_length, hop_length
        self.arena = Arena()
        self.signals = <Signal*>self.arena.allocate(len(signals) + 1, sizeof(Signal))
        self.bounds = [0]
        for i in range(len(signals)):
            dtype, length = cnp.PyArray_TYPE(<cnp.ndarray?>signals[i]), len(signals[i])
            if dtype != cnp.NPY_FLOAT and dtype != cnp.NPY_INT16:
                dtype = cnp.NPY_DOUBLE
            self.signals[i] = Signal(
                samples=self.arena.as_array(signals[i], dtype, length),
                dtype=dtype,
                itemsize=cnp.PyArray_DescrFromType(dtype).itemsize,
                length=length,
                first_frame=total,
            )
            if length >= frame_length:
                total += (length - frame_length) // hop_length + 1
            self.bounds.append(total)
        self.signals[len(signals)].first_frame = total


@cython.final
cdef class Analyzer:
    """The read-only tables of one cepstrum configuration, shared between threads."""

    cdef Py_ssize_t frame_length, n_coefficients, n_lags, n_bands, n_grids, max_size
    cdef bint remove_dc_offset
    cdef const Tree* periodogram
    cdef const double* taper
    cdef const double* lag_weights
    cdef Quadrature* quadratures
    cdef const int* band_starts
    cdef const int* band_bins
    cdef const double* band_weights
    cdef const double* band_cosines
    cdef Arena arena

    def __cinit__(
        self, Py_ssize_t n_coefficients, bint remove_dc_offset, taper, Grid grid not None,
        lag_window, quadratures, bands, cosines,
    ):
        cdef Arena arena = Arena()
        cdef Grid quadrature_grid
        cdef Py_ssize_t i
        self.arena, self.remove_dc_offset = arena, remove_dc_offset
        arena.store_reference((grid, quadratures))
        self.frame_length, self.n_coefficients = len(taper), n_coefficients
        self.n_lags, self.n_grids = len(lag_window), len(quadratures)
        self.periodogram = &grid.tree
        self.max_size = max(grid.tree.size, self.frame_length)
        self.taper = arena.as_doubles(np.append(taper, 0), self.frame_length + 1)
        # Lags k and -k are one term of the cosine series.
        self.lag_weights = arena.as_doubles(
            lag_window * np.where(np.arange(self.n_lags), 2, 1) / grid.tree.size,
            self.n_lags,
        )
        self.quadratures = <Quadrature*>arena.allocate(self.n_grids, sizeof(Quadrature))
        for i, (quadrature_grid, limits) in enumerate(quadratures):
            self.quadratures[i] = Quadrature(
                &quadrature_grid.tree,
                arena.as_doubles(1 / (limits * quadrature_grid.tree.size), self.n_lags)
            )
            self.max_size = max(self.max_size, quadrature_grid.tree.size)
        if bands is not None:
            self.n_bands = bands.shape[0]
            self.band_starts = arena.as_ints(bands.indptr, self.n_bands + 1)
            self.band_bins = arena.as_ints(bands.indices, bands.nnz)
            self.band_weights = arena.as_doubles(bands.data, bands.nnz)
            self.band_cosines = arena.as_doubles(cosines, (n_coefficients + 1) * self.n_bands)

    def analyse(
        self, Frames frames not None, Py_ssize_t start, Py_ssize_t stop,
        cnp.ndarray out not None, bint energy,
    ):
        """Fill out[start:stop] from c(0) or c(1) on; return whether all samples are finite."""
        cdef Arena arena = Arena()
        cdef Scratch scratch = Scratch(
            <vec*>arena.allocate(self.frame_length + 1, sizeof(vec)),
            <vec*>arena.allocate(self.periodogram.size, sizeof(vec)),
            <vec*>arena.allocate(self.max_size, sizeof(vec)),
            <vec*>arena.allocate(self.n_bands + GROUP_SIZE, sizeof(vec)),
            <vec*>arena.allocate(self.n_coefficients + 1, sizeof(vec)),
        )
        cdef const Signal* signal = frames.signals
        cdef const double* rows[MAX_LANES]
        cdef const double* results = <double*>(scratch.cepstrum + (not energy))
        cdef Py_ssize_t i, k, count, offset, unframed_stop
        cdef Py_ssize_t n_rows = len(out), stride = out.size // max(n_rows, 1)
        cdef double* data = <double*>get_output_data(out, cnp.NPY_DOUBLE, (n_rows, stride))
        cdef bint is_finite = True
        with nogil:
            while start < stop and is_finite:
                count = min(<Py_ssize_t>LANES, stop - start)
                for i in range(count):
                    while signal[1].first_frame <= start + i:
                        signal += 1
                    offset = (start + i - signal.first_frame) * frames.hop_length
                    rows[i] = read_samples(
                        signal, offset, self.frame_length,
                        <double*>scratch.odd + i * self.frame_length,
                    )
                    prefetch_frames(
                        signal, offset + LANES * frames.hop_length, self.frame_length
                    )
                    unframed_stop = offset + frames.hop_length
                    if start + i + 1 == signal[1].first_frame:
                        unframed_stop = signal.length
                    is_finite &= is_all_finite(
                        signal, offset + self.frame_length, unframed_stop
                    )
                for i in range(count, LANES):
                    rows[i] = rows[0]
                is_finite &= self.analyze_lanes(rows, &scratch)
                for i in range(count):
                    for k in range(self.n_coefficients + energy):
                        data[(start + i) * stride + k] = results[k * LANES + i]
                start += count
        return is_finite

    cdef bint analyze_lanes(self, const double** rows, Scratch* s) noexcept nogil:
        """Compute c(0) to c(n_coefficients) of one frame per lane; c(0) of silence is -inf."""
        cdef vec zero = splat(0.0)
        cdef vec mean
        cdef vec peak = self.gather_frames(rows, s.frame, &mean)
        # Normalizing the peak to 1 prevents overflow and underflow of the squares.
        cdef vec gain = splat(1.0) / peak
        cdef vec power = self.compute_periodogram(
            s, gain, mean * gain if self.remove_dc_offset else zero
        )
        if not isfinite(sum_lanes(power)):
            return False
        if self.remove_dc_offset:  # a constant frame leaves only rounding error
            power = if_less(power, splat(1e-23 * self.frame_length), zero, power)
        # A floor of one makes every logarithm of a silent frame exactly zero.
        cdef vec floor = if_equal(power, zero, splat(1.0), power * RELATIVE_POWER_FLOOR)
        if self.n_lags:
            to_lags(self.periodogram, s.even)
        if self.n_bands:
            self.sum_bands(s, floor)
        else:
            self.integrate_log_spectrum(s, floor)
        s.cepstrum[0] = if_equal(
            power, zero, splat(-INFINITY), s.cepstrum[0] + vlog(peak) * 2.0
        )
        return True

    cdef vec gather_frames(self, const double** rows, vec* frame, vec* mean) noexcept nogil:
        """Transpose `rows` into lanes, set `mean`, and return the peaks, which are never zero."""
        cdef vec block[MAX_LANES]
        cdef vec peak = splat(DBL_MIN), total = splat(0.0), block_peak, block_sum
        cdef Py_ssize_t i, n, start, length = self.frame_length
        cdef double fraction = 1.0 / length
        for n in range(length // LANES):
            start = n * LANES
            for i in range(LANES):
                block[i] = (<const vec*>(rows[i] + start))[0]
            transpose(block)
            frame[start] = block[0]
            block_peak, block_sum = compute_abs(block[0]), block[0] * fraction
            for i in range(1, LANES):
                frame[start + i] = block[i]
                block_peak = vmax(block_peak, compute_abs(block[i]))
                block_sum += block[i] * fraction
            peak, total = vmax(peak, block_peak), total + block_sum
        for n in range(length // LANES * LANES, length):
            for i in range(LANES):
                (<double*>(frame + n))[i] = rows[i][n]
            peak, total = vmax(peak, compute_abs(frame[n])), total + frame[n] * fraction
        frame[length], mean[0] = splat(0.0), total
        return peak

    cdef vec compute_periodogram(self, Scratch* s, vec gain, vec offset) noexcept nogil:
        """Put the periodogram in `even`, and return its mean.

        About the frame's middle, the even part gives the real part of the Fourier
        transform. The odd part gives the imaginary part as a cosine series too, since
        sin(k w) equals cos((size - k) w) on the grid, up to sign.
        """
        cdef Py_ssize_t k, size = self.periodogram.size, half = self.frame_length // 2
        cdef const vec* middle = s.frame + half
        cdef const double* taper = self.taper + half
        cdef vec* even = s.even
        cdef vec* odd = s.odd
        cdef vec before, after = (middle[0] * gain - offset) * taper[0]
        cdef vec power = after * after
        even[0] = after
        for k in range(1, half + 1):
            before = (middle[-k] * gain - offset) * taper[-k]
            after = (middle[k] * gain - offset) * taper[k]
            even[k], odd[size - k] = after + before, after - before
            power += after * after + before * before
        memset(even + half + 1, 0, (size - half - 1) * sizeof(vec))
        memset(odd, 0, (size - half) * sizeof(vec))
        to_frequencies(self.periodogram, even)
        to_frequencies(self.periodogram, odd)
        for k in range(size):
            even[k] = even[k] * even[k] + odd[k] * odd[k]
        return power

    cdef vec* compute_spectrum(self, Scratch* s, const Tree* tree) noexcept nogil:
        """Transform the windowed autocorrelation (vehicle paper, section 5.2)."""
        cdef Py_ssize_t k, n_lags = self.n_lags
        cdef const double* weights = self.lag_weights
        cdef const vec* autocorrelation = s.even
        cdef vec* spectrum = s.odd
        for k in range(n_lags):
            spectrum[k] = autocorrelation[k] * weights[k]
        memset(spectrum + n_lags, 0, (tree.size - n_lags) * sizeof(vec))
        to_frequencies(tree, spectrum)
        return spectrum

    cdef void integrate_log_spectrum(self, Scratch* s, vec floor) noexcept nogil:
        """Apply the midpoint rule to equation 1 of the vehicle paper.

        The quadrature error is the aliased cepstrum beyond the grid. Each lane keeps the
        result of the first grid on which its cepstrum's tail is within tolerance.
        """
        cdef vec one = splat(1.0), tail = splat(INFINITY), new_tail
        cdef vec* values
        cdef Quadrature quadrature
        cdef Py_ssize_t level, k, size
        for level in range(self.n_grids):
            quadrature = self.quadratures[level]
            size = quadrature.tree.size
            values = self.compute_spectrum(s, quadrature.tree)
            compute_logs(values, size, floor)
            to_lags(quadrature.tree, values)
            for k in range(self.n_coefficients + 1):
                s.cepstrum[k] = if_less(
                    one, tail, values[k] * (1.0 / size), s.cepstrum[k]
                )
            values += size - self.n_lags
            new_tail = splat(0.0)
            for k in range(self.n_lags):
                new_tail = vmax(new_tail, compute_abs(values[k] * quadrature.weights[k]))
            tail = if_less(one, tail, new_tail, tail)
            if find_lane_max(tail) <= 1:
                break

    cdef void sum_bands(self, Scratch* s, vec floor) noexcept nogil:
        """Evaluate equation 1 as a sum over bands that are uniform on a warped frequency axis."""
        cdef const vec* spectrum = s.even
        cdef const double* cosines = self.band_cosines
        cdef vec* bands = s.bands
        cdef vec total
        cdef Py_ssize_t band, k
        if self.n_lags:
            spectrum = self.compute_spectrum(s, self.periodogram)
        for band in range(self.n_bands):
            total = splat(0.0)
            for k in range(self.band_starts[band], self.band_starts[band + 1]):
                total += spectrum[self.band_bins[k]] * self.band_weights[k]
            bands[band] = total
        memset(bands + self.n_bands, 0, (GROUP_SIZE - 1) * sizeof(vec))
        compute_logs(bands, self.n_bands + GROUP_SIZE - 1, floor)
        for k in range(self.n_coefficients + 1):
            total = splat(0.0)
            for band in range(self.n_bands):
                total += bands[band] * cosines[k * self.n_bands + band]
            s.cepstrum[k] = total


cdef void normalize_energy(
    double* levels, Py_ssize_t n_frames, Py_ssize_t stride
) noexcept nogil:
    cdef double max_level = -INFINITY, min_level = log(RELATIVE_POWER_FLOOR), level
    cdef Py_ssize_t t
    for t in range(n_frames):
        max_level = max(max_level, levels[t * stride])
    for t in range(n_frames):
        level = levels[t * stride]
        levels[t * stride] = 0.0 if level == max_level else max(level - max_level, min_level)


cdef void subtract_means(
    double* rows, Py_ssize_t n_frames, Py_ssize_t width, Py_ssize_t stride, double* sums
) noexcept nogil:
    cdef Py_ssize_t t, k
    memset(sums, 0, width * sizeof(double))
    for t in range(n_frames):
        for k in range(width):
            sums[k] += rows[t * stride + k]
    for k in range(width):
        sums[k] /= n_frames
    for t in range(n_frames):
        for k in range(width):
            rows[t * stride + k] -= sums[k]


cdef void compute_deltas(
    double* rows, Py_ssize_t n_frames, Py_ssize_t width, Py_ssize_t stride
) noexcept nogil:
    """Write the five-frame regression slopes (deltas) into the next `width` columns."""
    cdef const double* context[2 * CONTEXT_FRAMES + 1]
    cdef Py_ssize_t t, k
    for t in range(n_frames):
        for k in range(2 * CONTEXT_FRAMES + 1):
            context[k] = rows + min(max(t + k - CONTEXT_FRAMES, 0), n_frames - 1) * stride
        for k in range(width):
            rows[t * stride + width + k] = 0.1 * (
                (context[3][k] - context[1][k]) + 2 * (context[4][k] - context[0][k])
            )


def finalize_cepstra(
    cnp.ndarray out not None, list bounds, bint energy, bint subtract_mean, int deltas
):
    """Normalize the energy, subtract the means and append deltas, per signal and in place."""
    cdef Arena arena = Arena()
    cdef Py_ssize_t i, _, n_frames, n_signals = len(bounds) - 1
    cdef Py_ssize_t stride = out.shape[1], width = stride // (deltas + 1)
    cdef const Py_ssize_t* starts = arena.as_indices(bounds, n_signals + 1)
    cdef double* data = <double*>get_output_data(out, cnp.NPY_DOUBLE, (len(out), stride))
    cdef double* sums = arena.allocate_filled(width, 0.0)
    cdef double* rows
    with nogil:
        for i in range(n_signals):
            rows, n_frames = data + starts[i] * stride, starts[i + 1] - starts[i]
            if energy:
                normalize_energy(rows, n_frames, stride)
            if subtract_mean:
                subtract_means(rows + energy, n_frames, width - energy, stride, sums)
            for _ in range(deltas):
                compute_deltas(rows, n_frames, width, stride)
                rows += width
