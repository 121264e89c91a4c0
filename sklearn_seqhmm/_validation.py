"""Validate parameters and fitted attributes, with error messages that name them."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from ._kernels.core.probabilities import is_distribution
from ._typing import Array, FloatArray

SCALAR_OPTION_TYPES = frozenset([str, bool, type(None)])
MAX_SUM_ERROR = 1e-5  # accepts probabilities rounded to float32 or to six digits
EXACT_SUM_ERROR = 1e-12  # rounding error in float64; such rows are not renormalized


def check_integer(name: str, value: Any, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` if it is an integer from `minimum` to `maximum`."""
    if type(value) is int and minimum <= value <= maximum:
        return value
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise ValueError(f"{name} must be an integer, not {value!r}.")
    check_number(name, value, minimum, maximum)
    return int(value)


def check_number(name: str, value: Any, minimum: float, maximum: float = math.inf) -> float:
    """Return `value` if it is a finite number from `minimum` to `maximum`."""
    if not isinstance(value, (int, float, Real)) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    if not minimum <= float(value) <= maximum:
        bounds = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be {bounds}, not {value!r}.")
    return float(value)


def check_option(name: str, value: Any, options: Collection[object]) -> None:
    """Raise if `value` is not one of the `options`."""
    if type(value) in SCALAR_OPTION_TYPES and value in options:  # fast path
        return
    if getattr(value, "ndim", 0) or not any(value == option for option in options):
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {listed}, not {value!r}.")


def is_auto(value: object) -> bool:
    """Return whether a parameter is "auto"; it may be an array."""
    return isinstance(value, str) and value == "auto"


def validate_finite(name: str, values: Any) -> FloatArray:
    """Return a float64 copy of `values`, which must be finite."""
    array = np.array(values, dtype=float, order="C")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite.")
    return array


def validate_probabilities(name: str, values: Any, shape: tuple[int, ...]) -> FloatArray:
    """Return a copy of probabilities that sum to 1 along their last axis."""
    values = validate_finite(name, values)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}.")
    totals = values.sum(axis=-1, keepdims=True)
    if (values < 0).any() or (np.abs(totals - 1) > MAX_SUM_ERROR).any():
        raise ValueError(
            f"{name} must hold probabilities, none negative, that sum to 1 in each row."
        )
    return np.where(np.abs(totals - 1) > EXACT_SUM_ERROR, values / totals, values)


def check_distribution(name: str, values: Array, has_shape: bool) -> None:
    """Raise unless a fitted attribute has the right shape and holds probabilities."""
    if not (has_shape and is_distribution(values)):
        raise make_attribute_error(
            name, "probabilities that sum to 1 in each row, in its fitted shape"
        )


def make_attribute_error(name: str, requirement: str) -> ValueError:
    """Return the error for a fitted attribute that the user has made invalid."""
    return ValueError(f"{name} must hold {requirement}. For known parameters, use from_parameters.")


def to_native_dtype(values: Array, name: str) -> Array:
    """Convert a 1-D object array of only text, or only numbers, to a native dtype."""
    if values.dtype != object:
        return values
    types = set(map(type, values))
    is_text = [issubclass(value_type, str) for value_type in types]
    if any(is_text) and not all(is_text):
        examples = dict(zip(map(type, values), values, strict=True)).values()
        listed = ", ".join(map(repr, examples))
        raise ValueError(f"{name} mixes text with other values, such as {listed}.")
    if types <= {str, np.str_} or all(
        issubclass(value_type, Real | np.bool_) for value_type in types
    ):
        array = np.array(values.tolist())
        # NumPy converts int64 beside uint64 to float64, which merges large integers.
        is_rounded = array.dtype.kind == "f" and all(
            issubclass(value_type, Integral) for value_type in types
        )
        return values if is_rounded and types else array
    return values
