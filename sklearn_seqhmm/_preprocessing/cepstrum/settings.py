"""Resolve `CepstrumTransformer`'s parameters and a sample rate to a `FrontEnd`."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from ..._validation import check_integer, check_number, check_option, is_auto
from .front_end import FrontEnd
from .spectrum import LAG_WINDOWS, TAPERS

# Upper limits, which bound the size of the kernel's tables and its indices.
MAX_FRAME_SAMPLES = 2**16
MAX_HOP_SAMPLES = 2**31 - 1
MAX_COEFFICIENTS = 2**12
MAX_MEL_BANDS = 512
MIN_FRAME_SAMPLES = 3  # so that the default max_lag, a third of it, is positive

# The paper's sizes apply up to this rate; above it, frames keep their duration.
PAPER_RATE_HZ, PAPER_FRAME_SAMPLES, PAPER_COEFFICIENTS = 8000, 160, 30
BANDS_PER_OCTAVE = 3  # above `split_frequency`


def scale_sample_count(rate: float | None, n_samples: int) -> int:
    """Scale `n_samples`, specified for up to 8 kHz, to the same duration at `rate`."""
    return round(n_samples * max((rate or 0) / PAPER_RATE_HZ, 1))


class Settings(NamedTuple):
    """The unvalidated parameters that determine the cepstra."""

    n_coefficients: Any
    frame_length: Any
    hop_length: Any
    max_lag: Any
    lag_window: Any
    subtract_mean: Any
    energy: Any
    deltas: Any
    taper: Any
    n_mels: Any
    max_frequency: Any
    split_frequency: Any
    remove_dc_offset: Any

    def build_front_end(self, rate: float | None) -> FrontEnd:
        """Validate the parameters, and resolve those that depend on `rate`."""
        for name in ("subtract_mean", "energy", "remove_dc_offset"):
            check_option(name, getattr(self, name), (False, True))
        check_option("lag_window", self.lag_window, LAG_WINDOWS)
        check_option("taper", self.taper, TAPERS)
        n_mels = self.n_mels
        if n_mels is not None:
            n_mels = check_integer("n_mels", n_mels, 2, MAX_MEL_BANDS)
        for name in ("n_mels", "max_frequency"):
            if getattr(self, name) is not None and not rate:
                raise ValueError(
                    f"{name} needs sample_rate, or signals with a sample rate; got "
                    f"{name}={getattr(self, name)!r} and sample_rate=None."
                )
        # A narrower band is analysed at a lower rate, with sizes scaled accordingly.
        analysis_rate, ratio = rate or 0.0, 1.0
        if rate and self.max_frequency is not None:
            analysis_rate = min(rate, 2 * check_number("max_frequency", self.max_frequency, 1))
            ratio = analysis_rate / rate
        frame_length, hop_length, max_lag = self.resolve_sizes(rate)
        frame_length = max(round(frame_length * ratio), MIN_FRAME_SAMPLES)
        if max_lag is None:
            max_lag = 0 if n_mels else frame_length // 3
        else:
            max_lag = min(max(round(max_lag * ratio), 1), frame_length)

        split_frequency, n_high_bands = self._resolve_split(analysis_rate)
        n_coefficients = self.n_coefficients
        if n_coefficients is None:
            bandwidth_ratio = min(analysis_rate / min(rate, PAPER_RATE_HZ), 1) if rate else 1
            n_coefficients = max(round(PAPER_COEFFICIENTS * bandwidth_ratio), 1) + n_high_bands
        else:
            check_integer("n_coefficients", n_coefficients, 1, MAX_COEFFICIENTS)
            fraction = n_high_bands / (PAPER_COEFFICIENTS + n_high_bands)
            n_high_bands = min(
                math.ceil(n_coefficients * fraction), n_high_bands, n_coefficients - 1
            )
        if n_mels and n_coefficients >= n_mels:
            raise ValueError(
                f"n_mels={n_mels} gives at most {n_mels - 1} coefficients, but "
                f"n_coefficients is {n_coefficients}."
            )
        return FrontEnd(
            n_coefficients=int(n_coefficients),
            frame_length=frame_length,
            hop_length=max(round(hop_length * ratio), 1),
            max_lag=max_lag,
            lag_window=self.lag_window,
            taper=self.taper,
            n_mels=n_mels,
            n_high_bands=n_high_bands,
            split_frequency=split_frequency,
            is_band_limited=self.max_frequency is not None,
            sample_rate=analysis_rate,
            remove_dc_offset=bool(self.remove_dc_offset),
            subtract_mean=bool(self.subtract_mean),
            energy=bool(self.energy),
            deltas=check_integer("deltas", self.deltas, 0, 2),
        )

    def resolve_sizes(self, rate: float | None) -> tuple[int, int, int | None]:
        """Return `frame_length`, `hop_length` and `max_lag`, in samples at `rate`."""
        frame_length, hop_length = self.frame_length, self.hop_length
        max_lag = self.max_lag
        if frame_length is None:
            frame_length = scale_sample_count(rate, PAPER_FRAME_SAMPLES)
        frame_length = check_integer(
            "frame_length", frame_length, MIN_FRAME_SAMPLES, MAX_FRAME_SAMPLES
        )
        if hop_length is not None:
            hop_length = check_integer("hop_length", hop_length, 1, MAX_HOP_SAMPLES)
        if max_lag is not None:
            max_lag = check_integer("max_lag", max_lag, 1, frame_length)
        return frame_length, hop_length or frame_length, max_lag

    def _resolve_split(self, rate: float) -> tuple[float, int]:
        """Return the split frequency, and the number of bands above it."""
        split_frequency = self.split_frequency
        if is_auto(split_frequency):
            split_frequency = PAPER_RATE_HZ / 2 if self.frame_length is None else None
        if split_frequency is None or self.n_mels or not rate:
            return 0.0, 0
        split_frequency = check_number("split_frequency", split_frequency, 1)
        n_octaves = math.log2(rate / 2 / split_frequency)
        return split_frequency, max(math.ceil(BANDS_PER_OCTAVE * n_octaves), 0)


@lru_cache(maxsize=32, typed=True)
def build_cached_front_end(rate: float | None, *settings: Any) -> FrontEnd:
    """Cache `Settings.build_front_end`, which costs as much as a short transform."""
    return Settings(*settings).build_front_end(rate)
