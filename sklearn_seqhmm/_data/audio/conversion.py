"""Validate signals, and convert them to the dtypes that the kernels read."""

from collections.abc import Iterable, Mapping, Set
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
lazy from scipy.sparse import issparse

from ..._typing import Array
from ..._warnings import warn_user
from .files import decode_file, read_sample_rate
from .signal import Signal, attach_sample_rate, get_sample_rate

# The kernels read these dtypes without a copy.
DIRECT_DTYPES = frozenset(np.dtype(name) for name in ("float64", "float32", "int16"))
UINT8_ZERO_LEVEL = 128  # of 8-bit PCM, the one unsigned format of WAV files


def collect_signals(X: Any, check_finite: bool = True) -> list[Array | Path]:
    """Validate the arrays in `X`; return its paths without decoding them."""
    if isinstance(X, str | PathLike):
        raise ValueError(
            "X must hold signals, but is one path. For a recording, pass [X]; for a "
            "directory of recordings, load_audio_folder(X).data."
        )
    if isinstance(X, bytes | Mapping | Set) or issparse(X) or not np.iterable(X):
        raise ValueError(
            "X must be a list of 1-D signals, or a dense (n_signals, n_samples) array, "
            f"not a {type(X).__name__}."
        )
    if is_signal_matrix(X):
        X = np.asanyarray(X)  # iterating over a DataFrame gives its column names
    signals: list[Array | Path] = []
    for index, item in enumerate(X):
        if index == 0 and isinstance(item, int | float | np.number):
            raise ValueError("X holds numbers, but it must hold signals. For one signal, pass [X].")
        if isinstance(item, str | PathLike):
            signals.append(Path(item).expanduser())
        else:
            signals.append(validate_signal(item, f"Signal {index}", check_finite))
    if not signals:
        raise ValueError("X holds no signals.")
    return signals


def read_signal_rate(signal: Array | Path) -> float | None:
    """Return the sample rate of a file or a `Signal`, and None for another array."""
    return read_sample_rate(signal) if isinstance(signal, Path) else get_sample_rate(signal)


def validate_signals(X: Any) -> list[Array]:
    """Validate and decode all signals of `X`; raise if one is empty."""
    signals = [
        validate_signal(item, str(item)) if isinstance(item, Path) else item
        for item in collect_signals(X)
    ]
    for index, signal in enumerate(signals):
        check_length(signal, 1, f"Signal {index}")
    return signals


def find_lowest_rate(rates: Iterable[float | None]) -> float | None:
    """Return the minimum of the `rates` that are not None, or None."""
    return min(filter(None, rates), default=None)


def warn_of_ignored_rate(rates: Iterable[float | None]) -> None:
    """Warn if a signal has a rate, for a model that was fitted without one."""
    if rate := find_lowest_rate(rates):
        warn_user(
            f"A signal is at {rate:g} Hz, but the model was fitted on arrays of "
            "unknown sample_rate, so it is not resampled, and the result is wrong "
            "unless they had that rate too. Fit on Signal(samples, sample_rate) or "
            "with CepstrumTransformer(sample_rate=...); or pass np.asarray(signal)."
        )


def is_signal_matrix(X: Any) -> bool:
    """Return whether `X` is one ``(n_signals, n_samples)`` array."""
    return len(getattr(X, "shape", ())) == 2


def validate_signal(samples: Any, name: str, check_finite: bool = True) -> Array:
    """Convert a signal, path or chunk to a 1-D float64, float32 or int16 array.

    The result may be the user's array, so it must not be modified. `name` describes it
    in errors. Without `check_finite`, the caller must check for NaN and infinity.
    """
    if type(samples) not in (np.ndarray, Signal) or samples.dtype not in DIRECT_DTYPES:
        if isinstance(samples, str | PathLike):
            samples = decode_file(Path(samples).expanduser())
        else:
            samples = attach_sample_rate(_convert_samples(samples, name), get_sample_rate(samples))
    if samples.shape[1:] == (1,):  # one channel, as audio capture libraries return
        samples = attach_sample_rate(np.asarray(samples)[:, 0], get_sample_rate(samples))
    if samples.ndim != 1:
        hint = " If it has channels, select one or average them." * (samples.ndim == 2)
        raise ValueError(
            f"{name} has shape {samples.shape}, but a signal is a 1-D run of samples.{hint}"
        )
    if check_finite and samples.dtype.kind == "f" and not np.isfinite(samples).all():
        index = np.argmin(np.isfinite(samples))
        value = "NaN" if np.isnan(samples[index]) else "infinity"
        raise ValueError(f"{name} holds {value} at sample {index}.")
    return samples


def _convert_samples(samples: Any, name: str) -> Array:
    """Convert `samples` losslessly to one of the `DIRECT_DTYPES`."""
    if np.ma.isMaskedArray(samples) and np.ma.is_masked(samples):
        raise ValueError(f"{name} has masked samples, but a signal cannot have missing values.")
    try:
        array = np.asarray(samples)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a run of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
    if array.dtype == np.uint8:
        return array.astype(np.int16) - np.int16(UINT8_ZERO_LEVEL)
    return array if array.dtype in DIRECT_DTYPES else array.astype(np.float64)


def check_length(signal: Array, frame_length: int, name: str, is_matrix_row: bool = False) -> None:
    """Raise if `signal` is shorter than `frame_length` samples."""
    if len(signal) == 0:
        raise ValueError(f"{name} is empty.")
    if len(signal) < frame_length:
        rate = f" at {get_sample_rate(signal):g} Hz" if get_sample_rate(signal) else ""
        hint = " Each row of a 2-D X is a signal; if its columns are, pass X.T."
        raise ValueError(
            f"{name} has {len(signal)} samples{rate}, fewer than one frame of "
            f"{frame_length}.{hint * is_matrix_row}"
        )
