"""Add recordings of single sources into one signal (vehicle paper, section 5.5)."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..._typing import Array, FloatArray
from .signal import attach_sample_rate, get_sample_rate

MAX_LEVEL_SPREAD_DB = 200  # the largest accepted range of source levels


def add_signals(signals: Sequence[Array], levels: Iterable[float]) -> FloatArray:
    """Sum signals of one sample rate, each scaled to its level, in dB re unit power.

    The sum is float64 and has the length of the shortest signal. A longer signal
    contributes its loudest span of that length, so that a source is never cropped to
    silence. A silent signal contributes nothing.
    """
    total, rate = np.zeros(min(map(len, signals))), get_sample_rate(signals[0])
    for signal, level in zip(map(np.asarray, signals), levels, strict=True):
        # As floats, since the negative of the lowest integer overflows.
        peak = max(float(signal.max()), -float(signal.min()))
        if peak > 0:
            span = find_loudest_span(np.divide(signal, peak, dtype=float), len(total))
            span *= 10 ** (level / 20) / np.sqrt(np.mean(np.square(span)))
            total += span
    return attach_sample_rate(total, rate)


def find_loudest_span(signal: Array, length: int) -> Array:
    """Return a view of the span of `length` samples that has the most energy."""
    if len(signal) == length:
        return signal
    energy = np.zeros(len(signal) + 1)
    np.cumsum(np.square(signal), out=energy[1:])
    start = np.argmax(energy[length:] - energy[:-length])
    return signal[start : start + length]
