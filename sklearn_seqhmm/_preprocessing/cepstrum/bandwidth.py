"""Signals whose sample rate is too low to fill the band of the training signals."""

from functools import lru_cache

import numpy as np
lazy from scipy.fft import irfft, rfft, rfftfreq

from ..._typing import Array, FloatArray
from .front_end import PASSBAND_FRACTION, FrontEnd
from .spectrum import TAPERS, compute_high_band_edges

# The summary of the training signals, small enough to add little to the fit time.
MAX_SPECTRA = 32
SEGMENTS_PER_SPECTRUM = 4
SEGMENT_SAMPLES = 512
SEGMENT_TAPER = TAPERS["hann"]((np.arange(SEGMENT_SAMPLES) + 0.5) / SEGMENT_SAMPLES) ** 2
N_FREQUENCIES = SEGMENT_SAMPLES // 2 + 1

SIMULATED_FRAMES = 32  # for each spectrum; enough for a standard deviation to 13%
# The largest tolerated shift of the cepstra, in standard deviations of the training
# frames, as a root mean square over the columns: one standard error of the mean of a
# clip of 100 frames.
MAX_STANDARDIZED_SHIFT = 0.1


def select_training_indices(n_signals: int) -> list[int]:
    """Select the signals to summarize, at random since labels may be periodic."""
    if n_signals <= MAX_SPECTRA:
        return list(range(n_signals))
    rng = np.random.default_rng(0)
    return sorted(rng.choice(n_signals, MAX_SPECTRA, replace=False).tolist())


def estimate_spectrum(signal: Array) -> FloatArray:
    """Return the mean periodogram of evenly spaced segments, with a peak of 1 or 0."""
    samples = np.asarray(signal)
    if len(samples) < SEGMENT_SAMPLES:
        samples = np.pad(samples, (0, SEGMENT_SAMPLES - len(samples)), "reflect")
    step = (len(samples) - SEGMENT_SAMPLES) // SEGMENTS_PER_SPECTRUM
    starts = (step // 2 + step * k for k in range(SEGMENTS_PER_SPECTRUM))
    segments = np.array([samples[t : t + SEGMENT_SAMPLES] for t in starts], float)
    segments /= np.abs(segments).max() or 1  # prevents overflow in the square
    segments -= segments.mean(axis=1, keepdims=True)
    power = np.square(np.abs(rfft(segments * SEGMENT_TAPER))).sum(axis=0)
    return (power / (power.max() or 1)).astype(np.float32)


def mask_missing_bands(rows: FloatArray, front_end: FrontEnd, rate: float | None) -> None:
    """Set to NaN, in place, the high bands that a signal at `rate` does not fill."""
    if not (front_end.n_high_bands and rate and rate < front_end.sample_rate):
        return
    nyquist = front_end.sample_rate / 2
    edges = compute_high_band_edges(front_end.split_frequency, nyquist, front_end.n_high_bands)
    is_missing = np.zeros(front_end.n_coefficients + front_end.energy, bool)
    is_missing[-front_end.n_high_bands :] = edges[2:] > PASSBAND_FRACTION * rate / 2
    rows[:, np.tile(is_missing, front_end.deltas + 1)] = np.nan


def check_bandwidth(
    front_end: FrontEnd, spectra: FloatArray | None, rate: float | None, name: str
) -> None:
    """Raise if the band that `rate` lacks changes columns that cannot be missing."""
    cepstral_nyquist = (
        front_end.split_frequency if front_end.n_high_bands else front_end.sample_rate / 2
    )
    if not rate or rate / 2 >= cepstral_nyquist:
        return
    if spectra is None or not spectra.any():  # unknown, so assume white noise
        spectra = np.ones((1, N_FREQUENCIES))
    spectra_bytes = spectra[spectra.any(axis=1)].astype(np.float32).tobytes()
    if _simulate_shift(front_end, spectra_bytes, rate) > MAX_STANDARDIZED_SHIFT:
        raise ValueError(
            f"{name} is at {rate:g} Hz, so it lacks the band from {rate / 2:g} to "
            f"{cepstral_nyquist:g} Hz, on which the cepstra of the training signals "
            f"depend. Fit the CepstrumTransformer with max_frequency={rate / 2:g} or "
            f"less, or train on signals at {rate:g} Hz."
        )


@lru_cache(maxsize=8)
def _simulate_shift(front_end: FrontEnd, spectra_bytes: bytes, rate: float) -> float:
    """Measure how far a low-pass filter moves the cepstra of noise with these spectra.

    shift = sqrt(mean_j (mean_t (filtered[t, j] - full[t, j]) / std_t full[t, j]) ** 2)
    """
    spectra = np.frombuffer(spectra_bytes, np.float32).reshape(-1, N_FREQUENCIES)
    n_samples = SIMULATED_FRAMES * front_end.frame_length
    frequencies = rfftfreq(n_samples, 1 / front_end.sample_rate)
    grid = rfftfreq(SEGMENT_SAMPLES, 1 / front_end.sample_rate)
    static = front_end._replace(hop_length=front_end.frame_length, energy=False, deltas=0)
    n_columns = front_end.n_coefficients - front_end.n_high_bands
    rng, cepstra = np.random.default_rng(0), []
    for spectrum in spectra:
        noise = rfft(rng.normal(size=n_samples))
        noise *= np.sqrt(np.interp(frequencies, grid, spectrum))
        pair = irfft([noise, noise * (frequencies <= PASSBAND_FRACTION * rate / 2)], n_samples)
        rows, _ = static.analyse(list(pair))
        cepstra.append(np.split(rows[:, :n_columns], 2))
    full, filtered = np.concatenate(cepstra, axis=1)
    shifts = (filtered - full).mean(axis=0) / full.std(axis=0)
    return float(np.sqrt(np.mean(np.square(shifts))))
