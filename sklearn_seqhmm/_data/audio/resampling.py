"""Resample a complete or streamed signal."""

import math
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
lazy import soxr

from ..._typing import Array
from .conversion import find_lowest_rate
from .signal import Signal, get_sample_rate
from .silence import find_constant_runs

# soxr's response is flat to 0.92 of the lower Nyquist frequency, and zero at 1. Cepstra
# weight all frequencies equally, so that notch would shift every coefficient. Passing
# through this multiple of the lower rate moves the transition band to 0.97 to 1.05.
INTERMEDIATE_RATIO = 1.05
# soxr's phase is exact only for ratios of small integers. From this many samples in a
# period, rounding the intermediate rate changes it by at most 0.5%.
MIN_ROUNDED_RATE = 100
# The next two count samples at the lower rate, on each side of an output sample.
MARGIN_SAMPLES = 240  # beyond it, soxr's impulse response is under its rounding error
RINGING_SAMPLES = 44  # beyond it, the impulse response is 45 dB under its peak
MAX_PERIOD_SAMPLES = 2000  # limits a stream's latency; standard rates need at most 640


class Resampler(NamedTuple):
    """Output sample k lies at input sample k * down / up.

    It has no state, unlike `soxr.ResampleStream`, so a stream can undo an update.
    """

    up: int
    down: int
    margin: int  # input samples of context on each side; a multiple of `down`

    def pad_edges(self, samples: Array, at_start: bool, at_end: bool) -> Array:
        """Repeat the end samples for a margin, so that a DC offset has no step."""
        samples = np.asarray(samples)
        head = samples[:1].repeat(self.margin * at_start)
        tail = samples[-1:].repeat(self.margin * at_end)
        dtype = np.float32 if samples.dtype == np.float32 else np.float64
        return np.concatenate([head, samples, tail], dtype=dtype)

    def resample_interior(self, padded: Array, first_sample: float) -> Array:
        """Resample all but a margin at each end.

        soxr turns a DC offset into ripple of 1e-9 of it, so the first sample of the
        signal bypasses it. In float32, rounding exceeds the ripple.
        """
        if padded.dtype == np.float32:
            output = self._convert_rate(padded)
        else:
            output = self._convert_rate(padded - first_sample) + first_sample
        self._restore_constant_runs(padded, output)
        start = self.margin // self.down * self.up
        count = -(-(len(padded) - 2 * self.margin) * self.up // self.down)
        return output[start : start + count]

    def _convert_rate(self, samples: Array) -> Array:
        """Convert to the intermediate rate and from it, with `down` as the input rate.

        soxr would filter at the Nyquist frequency of an end rate that is below the
        intermediate one. Such a rate is doubled: by inserting zeros in the input, or by
        dropping every other sample of the output.
        """
        intermediate_rate = INTERMEDIATE_RATIO * min(self.up, self.down)
        if intermediate_rate >= MIN_ROUNDED_RATE:
            intermediate_rate = round(intermediate_rate)
        expansion = 2 if self.down < intermediate_rate else 1
        decimation = 2 if self.up < intermediate_rate else 1
        if expansion > 1:
            expanded = np.zeros(expansion * len(samples), samples.dtype)
            expanded[::expansion] = expansion * samples
            samples = expanded
        quality = "HQ" if samples.dtype == np.float32 else "VHQ"  # VHQ is in float64
        rates = expansion * self.down, intermediate_rate, decimation * self.up
        for input_rate, output_rate in pairwise(rates):
            samples = soxr.resample(samples, input_rate, output_rate, quality)
        return np.ascontiguousarray(samples[::decimation])

    def _restore_constant_runs(self, samples: Array, output: Array) -> None:
        """Make digital silence exact again: cepstra would amplify soxr's rounding."""
        width = math.ceil(RINGING_SAMPLES * max(self.down / self.up, 1))
        for start, stop in find_constant_runs(samples, 2 * width + 1).tolist():
            first = -(-(start + width) * self.up // self.down)
            last = (stop - 1 - width) * self.up // self.down
            output[first : last + 1] = samples[start]


@lru_cache(maxsize=16)
def make_resampler(rate: float, new_rate: float) -> Resampler | None:
    """Return a resampler, or None if the ratio of the rates rounds to 1."""
    max_denominator = MAX_PERIOD_SAMPLES + int(rate / new_rate)
    ratio = Fraction(new_rate / rate).limit_denominator(max_denominator)
    if ratio == 1:
        return None
    up, down = ratio.as_integer_ratio()
    return Resampler(up, down, down * math.ceil(MARGIN_SAMPLES / min(up, down)))


def resample(signal: Array, new_rate: float, rate: float | None = None) -> Array:
    """Resample `signal` to `new_rate`. `rate` applies if it has no sample rate."""
    rate = get_sample_rate(signal) or rate or new_rate
    resampler = None if rate == new_rate else make_resampler(rate, new_rate)
    if resampler and len(signal):
        padded = resampler.pad_edges(signal, True, True)
        signal = resampler.resample_interior(padded, padded[0])
    return Signal(signal, new_rate)


def resample_to_lowest_rate(signals: list[Array]) -> list[Array]:
    """Resample `signals` to their lowest known rate, so that they can be mixed."""
    rate = find_lowest_rate(map(get_sample_rate, signals))
    return [resample(signal, rate) for signal in signals] if rate else signals
