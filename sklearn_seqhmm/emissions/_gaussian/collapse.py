"""Detect Gaussians that have collapsed onto a few frames, or the zeros of counts."""

import numpy as np

from ..._typing import FloatArray
from .._base import CHANCE_IMPROVEMENT_NATS, MIN_FRAMES_AT_FLOOR, MIN_STATE_FRAMES, FrameSampler
from .components import GaussianComponents
from .moments import Prior

MIN_ZERO_RUNS = 20  # fewer runs of zeros do not show that the value is transient
MIN_REGIME_FRAMES = 8  # a mean run length from which zeros are a regime


def detect_zero_state(
    gaussians: GaussianComponents, occupancy: FloatArray, prior: Prior, frames: FrameSampler
) -> tuple[int, str] | None:
    """Find a state that models only the zeros of a count column."""
    scale = prior.scale
    is_count = (scale.minimum == 0) & (scale.resolution == 1) & (scale.maximum > 1)
    for d in is_count.nonzero()[0].tolist():
        means, variances = gaussians.means[..., d], gaussians.variances[..., d]
        costs = means**2 / variances + np.log(variances)
        state, component = np.unravel_index(costs.argmin(), costs.shape)
        if means[state, component] >= 0.5:
            continue
        is_zero = frames()[:, d] == 0
        n_runs = (np.diff(is_zero, prepend=False) & is_zero).sum()
        is_transient = n_runs >= MIN_ZERO_RUNS and is_zero.sum() < MIN_REGIME_FRAMES * n_runs
        if is_transient and is_zero.mean() > occupancy[state, component] / occupancy.sum() / 3:
            return d, (
                f"State {state} has collapsed onto the value 0 of {{}}, so the states "
                "may separate that value from the others, not the regimes. The column "
                "holds counts: use the Poisson family."
            )
    return None


def compute_degeneracy_penalty(
    gaussians: GaussianComponents, occupancy: FloatArray, prior: Prior
) -> float:
    """Return the nats that low-occupancy components gain by collapse or chance."""
    is_at_floor = gaussians.variances < prior.near_floor
    if not np.count_nonzero(is_at_floor) and occupancy.min() >= MIN_STATE_FRAMES:
        return 0.0
    # A floor set by the resolution bounds probabilities by 1: collapse gains nothing.
    is_at_floor &= prior.scale.resolution**2 < np.pi * prior.floor
    is_collapsed = occupancy < np.where(
        is_at_floor.any(axis=2), MIN_FRAMES_AT_FLOOR, MIN_STATE_FRAMES
    )
    if not is_collapsed.any():
        return 0.0
    log_determinants = gaussians.compute_log_determinants()
    log_volume_deficit = np.maximum(
        np.average(log_determinants, weights=occupancy) - log_determinants, 0
    )
    return float((occupancy * log_volume_deficit / 2 + CHANCE_IMPROVEMENT_NATS)[is_collapsed].sum())
