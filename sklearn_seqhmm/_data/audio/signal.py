"""An array of samples with a sample rate."""

import re
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from ..._serialization import set_module
from ..._typing import Array
from .import_hooks import call_after_import

PUBLIC_MODULE = "sklearn_seqhmm.datasets"
RATE_CLASS_NAME = re.compile(r"Signal_([1-9]\d*)_([1-9]\d*)")  # the rate, as a ratio


@set_module("sklearn_seqhmm.datasets")
class Signal(np.ndarray):
    """A 1-D array of samples with a sample rate.

    The rate survives slicing, copies, arithmetic, `np.concatenate`, pickles, Dask and
    skops, and is part of joblib's cache keys. Indexing that skips samples gives an
    ndarray; other changes of shape reset the rate to None.

    Parameters
    ----------
    samples : array-like of shape (n_samples,)
        The samples, which are not copied.
    sample_rate : float, default=None
        Samples per second.

    Attributes
    ----------
    sample_rate : float or None
        Samples per second, or None if it is unknown.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm.datasets import Signal
    >>> signal = Signal(np.zeros(48_000), sample_rate=48_000)
    >>> (0.5 * signal[1000:2000]).sample_rate
    48000
    >>> type(signal[::2])
    <class 'numpy.ndarray'>
    """

    sample_rate: float | None

    def __new__(cls, samples: Any, sample_rate: float | None = None) -> Signal:
        """Make a view of the samples."""
        if sample_rate is not None and not 0 < sample_rate < np.inf:
            raise ValueError(f"sample_rate must be positive and finite, got {sample_rate!r}.")
        signal = np.asarray(samples).view(cls)
        signal.sample_rate = sample_rate
        return signal

    @property  # type: ignore[misc]
    def __class__(self) -> type[Signal]:
        """A subclass named after the rate.

        joblib's hash and skops ignore an array's attributes and its `__reduce_ex__`.
        They use only its data and this class, so the class must identify the rate.
        """
        if self.sample_rate is None:
            return type(self)
        return make_rate_class(*float(self.sample_rate).as_integer_ratio())

    def __array_finalize__(self, source: object) -> None:
        has_same_shape = getattr(source, "shape", None) == self.shape
        self.sample_rate = get_sample_rate(source) if has_same_shape else None

    def __array_wrap__(self, array: Any, *args: Any, **kwargs: Any) -> Any:
        if array.shape != self.shape:  # a reduction gives a scalar or an ndarray
            return np.asarray(array)[()]
        return array if isinstance(array, Signal) else Signal(array, self.sample_rate)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function in (np.concatenate, np.hstack, np.stack, np.pad):
            parts = [self] if function is np.pad else args[0]
            rates = {rate for rate in map(get_sample_rate, parts) if rate}
            if len(rates) > 1:
                raise ValueError(f"Signals at {sorted(rates)} Hz cannot be joined.")
            return attach_sample_rate(result, rates.pop() if rates else None)
        return result

    def __getitem__(self, key: Any) -> Any:
        selection = np.asarray(self)[key]
        keys = key if isinstance(key, tuple) else (key,)
        # Each row is a signal, so any selection of rows preserves the rate.
        if self.ndim == 2 and self.shape[1] > 1:
            keys = keys[1:]
        is_contiguous = np.ndim(selection) > 0 and all(map(_is_contiguous_key, keys))
        return attach_sample_rate(selection, self.sample_rate if is_contiguous else None)

    def repeat(self, *args: Any, **kwargs: Any) -> Any:
        """Repeat samples, and return an ndarray."""
        return np.asarray(self).repeat(*args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> Any:
        return Signal, (np.asarray(self), self.sample_rate)


def _register_dask_tokenizer(module: ModuleType) -> None:
    def normalize_signal(signal: Signal) -> tuple[object, float | None]:
        return module.normalize_token(np.asarray(signal)), signal.sample_rate

    module.normalize_token.register(Signal, normalize_signal)


def _register_dask_serializer(module: ModuleType) -> None:
    def reject_signal(signal: Signal) -> NoReturn:
        raise NotImplementedError  # Dask then tries its next serializer, pickle

    module.dask_serialize.register(Signal, reject_signal)


# Dask hashes and sends any subclass as an ndarray, unless it is registered. It has
# no entry point for that, and is too slow to import for users who do not need it.
call_after_import("dask.tokenize", _register_dask_tokenizer)
call_after_import("distributed.protocol.serialize", _register_dask_serializer)


@cache
def make_rate_class(numerator: int, denominator: int) -> type[Signal]:
    """Return a class whose constructor gives a `Signal` at this ratio, in Hz."""
    rate = numerator if denominator == 1 else numerator / denominator

    def create_signal(_: type, samples: Any, sample_rate: float | None = rate) -> Signal:
        return Signal(samples, sample_rate)

    namespace = {"__new__": create_signal, "__module__": __name__}
    return type(f"Signal_{numerator}_{denominator}", (Signal,), namespace)


def get_rate_class(name: str) -> type[Signal]:
    """Resolve the name of `Signal.__class__`, as a module's `__getattr__`."""
    if match := RATE_CLASS_NAME.fullmatch(name):
        return make_rate_class(*map(int, match.groups()))
    raise AttributeError(f"module {PUBLIC_MODULE!r} has no attribute {name!r}")


__getattr__ = get_rate_class


def _is_contiguous_key(key: Any) -> bool:
    if isinstance(key, slice):
        return key.step in (None, 1)
    return key is None or key is Ellipsis or isinstance(key, int | np.integer)


def get_sample_rate(samples: object) -> float | None:
    """Return the sample rate of a `Signal`, and None for any other object."""
    return samples.sample_rate if isinstance(samples, Signal) else None


def attach_sample_rate(samples: Array, rate: float | None) -> Array:
    """Return `samples` as a `Signal` at `rate`, or unchanged if `rate` is None."""
    return samples if rate is None else Signal(samples, rate)
