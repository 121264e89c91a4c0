"""Decision rules on joint log probabilities, of shape (n_sequences, n_classes)."""

import numpy as np

from .._typing import FloatArray


def compute_log_odds(joint: FloatArray) -> FloatArray:
    """Return the log of each class's probability over the sum of the others'.

    This is equation 13 of the vehicle paper, before the division by T. The others are
    summed directly: subtracting the largest term from the total would cancel
    catastrophically.
    """
    prefix_sums = np.full_like(joint, -np.inf)
    suffix_sums = prefix_sums.copy()
    np.logaddexp.accumulate(joint[:, :-1], axis=1, out=prefix_sums[:, 1:])
    np.logaddexp.accumulate(joint[:, :0:-1], axis=1, out=suffix_sums[:, -2::-1])
    return joint - np.logaddexp(prefix_sums, suffix_sums)


def compute_log_posterior(joint: FloatArray, temperature: float) -> FloatArray:
    """Return log softmax(joint / temperature), by row."""
    joint = (joint - joint.max(axis=1, keepdims=True)) / temperature
    return joint - np.log(np.exp(joint).sum(axis=1, keepdims=True))
