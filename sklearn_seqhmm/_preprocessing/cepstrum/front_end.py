"""From signals to sequences of cepstra (vehicle paper, sections 2 and 5.2)."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._kernels.audio import cepstrum as kernel
from ..._kernels.audio.cosine import Grid
from ..._parallel import Threads
from ..._typing import Array, FloatArray
from ...inference._costs import split_work
from .spectrum import (
    LAG_WINDOWS,
    TAPERS,
    make_cosine_weights,
    make_grid,
    make_limited_bands,
    make_mel_bands,
    make_split_bands,
)

MAX_QUADRATURE_ERROR = 2e-5  # per coefficient; below the documented accuracy of 1e-4
FREQUENCIES_PER_LAG = 2.0  # on the first grid; most frames of real audio need no finer
# Limits on grid refinement, which bound the size of the tables.
MAX_GRID_COUNT = 7
MAX_GRID_FREQUENCIES = 2**18
RAMP_PERIODS = 4  # of the split frequency; the fade at each end of a frame
PASSBAND_FRACTION = 0.9  # above it, the roll-off depends on the recorder and resampler
BLOCK_FRAMES = 32  # threads process complete blocks, to fill the SIMD lanes
COST_PER_SAMPLE, COST_PER_LAG = 0.5, 3  # of a frame, in the time unit of `split_work`


class NotFiniteError(ValueError):
    """A signal contains NaN or infinity."""


class FrontEnd(NamedTuple):
    """The validated settings of a cepstral analysis, in samples at `sample_rate`."""

    n_coefficients: int
    frame_length: int
    hop_length: int
    max_lag: int  # 0 is no lag window
    lag_window: str
    taper: str | None
    n_mels: int | None
    n_high_bands: int  # the coefficients for bands above `split_frequency`
    split_frequency: float
    is_band_limited: bool  # whether `max_frequency` is set
    sample_rate: float  # 0 if it is unknown
    remove_dc_offset: bool
    subtract_mean: bool
    energy: bool
    deltas: int

    @property
    def n_features(self) -> int:
        """The number of columns of the result."""
        return (self.n_coefficients + self.energy) * (self.deltas + 1)

    @property
    def context_width(self) -> int:
        """The number of frames on each side that a frame's derivatives depend on."""
        return kernel.DELTA_CONTEXT_FRAMES * self.deltas

    def analyse(
        self, signals: list[Array], n_jobs: int | None = None
    ) -> tuple[FloatArray, list[int]]:
        """Return the concatenated cepstra, and the row bounds of each signal.

        The rows are complete only after `finalize_frames`.
        """
        analyser = build_analyser(self)
        frames = kernel.Frames(signals, self.frame_length, self.hop_length)
        n_frames = frames.bounds[-1]
        rows = np.empty((n_frames, self.n_features))

        def analyse_blocks(blocks: tuple[int, int]) -> bool:
            start = BLOCK_FRAMES * blocks[0]
            stop = min(BLOCK_FRAMES * blocks[1], n_frames)
            return analyser.analyse(frames, start, stop, rows, self.energy)

        blocks = np.full(n_frames // BLOCK_FRAMES + 1, BLOCK_FRAMES)
        cost = COST_PER_SAMPLE * self.frame_length + COST_PER_LAG * self.max_lag
        ranges = split_work(blocks, cost * n_frames)
        threads = Threads(n_jobs)
        if not all(threads.map(analyse_blocks, ranges)):
            raise NotFiniteError
        return rows, frames.bounds

    def finalize_frames(self, rows: FloatArray, bounds: list[int]) -> None:
        """Set the relative energy, subtract the mean and add derivatives, in place."""
        if self.energy or self.subtract_mean or self.deltas:
            kernel.finalize_cepstra(rows, bounds, self.energy, self.subtract_mean, self.deltas)


@lru_cache(maxsize=8)
def build_analyser(front_end: FrontEnd) -> kernel.Analyzer:
    """Build the kernel's tables; cached, as that costs more than a short transform."""
    frame_length, n_lags = front_end.frame_length, front_end.max_lag
    taper = TAPERS[front_end.taper]((np.arange(frame_length) + 0.5) / frame_length)
    lag_window = LAG_WINDOWS[front_end.lag_window](np.linspace(0, 1, n_lags, False))
    # On a grid this fine, no lag in use is aliased.
    grid = make_grid((frame_length + n_lags) // 2 + 1)
    n_coefficients, rate = front_end.n_coefficients, front_end.sample_rate
    quadratures, bands, weights = [], None, None
    if front_end.n_mels:
        bands = make_mel_bands(grid.frequencies, front_end.n_mels, rate)
        weights = make_cosine_weights(n_coefficients + 1, front_end.n_mels)
    elif front_end.n_high_bands:
        split = 2 * np.pi * front_end.split_frequency / rate
        bands, weights = make_split_bands(
            grid.frequencies, split, n_coefficients, front_end.n_high_bands
        )
        # Untapered frame edges would leak the low band into all the high bands.
        edges = np.minimum(np.arange(frame_length), np.arange(frame_length)[::-1]) + 0.5
        taper *= TAPERS["hann"](np.minimum(edges * split / (4 * np.pi * RAMP_PERIODS), 0.5))
    elif front_end.is_band_limited:
        bands, weights = make_limited_bands(
            grid.frequencies, PASSBAND_FRACTION * np.pi, n_coefficients
        )
    else:
        quadratures = list_quadratures(n_coefficients, n_lags)
    return kernel.Analyzer(
        n_coefficients,
        front_end.remove_dc_offset,
        taper,
        grid,
        lag_window,
        quadratures,
        bands,
        weights,
    )


def list_quadratures(n_coefficients: int, n_lags: int) -> list[tuple[Grid, FloatArray]]:
    """List successively finer grids for equation 1, with limits on their last cepstra.

    On G frequencies, the error in c(n) is c(2 G - n). A pair of zeros of the spectrum
    at radius r adds at most 2 r**n / n to c(n), and the limits are that curve for the
    r whose error is at the limit. They cover `n_lags` terms, since an echo can leave
    the cepstrum near zero for that long.
    """
    quadratures: list[tuple[Grid, FloatArray]] = []
    size = max(int(FREQUENCIES_PER_LAG * n_lags), 2 * n_coefficients, n_lags + 16)
    while len(quadratures) < MAX_GRID_COUNT and size <= MAX_GRID_FREQUENCIES:
        grid = make_grid(size)
        size = len(grid.frequencies)
        alias_index = 2 * size - n_coefficients
        radius = min(MAX_QUADRATURE_ERROR * alias_index / 2, 0.5) ** (1 / alias_index)
        tail = np.arange(size - n_lags, size)
        quadratures.append((grid, 2 * radius**tail / tail))
        size *= 2
    return quadratures
