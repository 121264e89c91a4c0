"""Resolve `random_state` without using NumPy's global generator."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

MAX_SAMPLED_FRAMES = 10**9  # a larger sample is probably a mistake, and needs many GB


def resolve_seed(random_state: Any) -> int:
    """Convert `random_state` to an integer seed for training; None gives 0."""
    if random_state is None:
        return 0
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def resolve_generator(random_state: Any, estimator: Any) -> np.random.Generator:
    """Return a generator seeded by `random_state`, else by `estimator.random_state`.

    If both are None, it is seeded by the operating system.
    """
    state = estimator.random_state if random_state is None else random_state
    return np.random.default_rng(None if state is None else resolve_seed(state))
