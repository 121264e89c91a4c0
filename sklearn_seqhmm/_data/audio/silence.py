"""Digital silence: runs of constant samples in a signal."""

import numpy as np

from ..._typing import Array, IntArray


def is_silent(signal: Array) -> bool:
    """Return whether all samples of `signal` are equal."""
    return bool(signal.min() == signal.max())


def find_constant_runs(signal: Array, min_length: int) -> IntArray:
    """Return the (start, stop) of each run of at least `min_length` equal samples."""
    samples = np.asarray(signal)
    # Such a run covers three consecutive points of this grid. Most signals have none.
    grid = samples[:: max(min_length // 3, 1)]
    is_repeat = grid[1:] == grid[:-1]
    if min_length >= 3 and not (is_repeat[1:] & is_repeat[:-1]).any():
        return np.empty((0, 2), np.intp)
    is_repeat = samples[1:] == samples[:-1]
    is_edge = np.diff(is_repeat, prepend=False, append=False)
    runs = np.flatnonzero(is_edge).reshape(-1, 2)
    runs[:, 1] += 1  # n repeats span n + 1 samples
    return runs[runs[:, 1] - runs[:, 0] >= min_length]


def remove_silence(signal: Array, frame_length: int) -> Array:
    """Remove constant runs of at least `frame_length` samples; pad to one frame.

    All silent frames are equal, so a state that collapsed onto them would dominate its
    model's likelihood regardless of the other frames. `signal` must not be silent.
    """
    runs = find_constant_runs(signal, frame_length)
    if not len(runs):
        return signal
    bounds = np.concatenate([[0], runs.ravel(), [len(signal)]]).reshape(-1, 2)
    active_samples = np.concatenate([signal[start:stop] for start, stop in bounds.tolist()])
    if not active_samples.any():  # the signal is piecewise constant
        return signal
    return np.pad(active_samples, (0, max(frame_length - len(active_samples), 0)))
