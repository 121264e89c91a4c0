"""Validate `sample_weight`."""

from typing import Any

import numpy as np

from .._typing import FloatArray


def validate_weights(sample_weight: Any, n_sequences: int) -> FloatArray:
    """Return one weight per sequence, as an array of shape (n_sequences,)."""
    if sample_weight is None:
        return np.ones(n_sequences)
    weights = np.array(sample_weight, dtype=float)
    if weights.ndim == 0:
        weights = np.full(n_sequences, weights)
    if weights.shape != (n_sequences,):
        raise ValueError(
            f"sample_weight must hold one weight for each of {n_sequences} sequences, "
            f"but has shape {weights.shape}."
        )
    if (is_invalid := ~np.isfinite(weights) | (weights < 0)).any():
        raise ValueError(
            "sample_weight must be finite and not negative, but is "
            f"{weights[is_invalid][0]} for sequence {is_invalid.argmax()}."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero, but at least one must be positive.")
    return weights
