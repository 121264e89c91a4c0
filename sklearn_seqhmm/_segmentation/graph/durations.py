"""Explicit durations (hidden semi-Markov model) by state expansion.

A segment exits duration state d with the hazard P(length = d | length >= d). The
expansion stops where a constant hazard fits the tail, so long segments need few states,
and every length has a positive probability.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import ndtr

from ..._typing import FloatArray, IntArray
from ...inference._arcs import Arcs
from .label_graph import LabelHMM
from .segments import Segments

MAX_DURATION_FRAMES = 2048  # bounds the number of duration states per label
MIN_IMPROVEMENT_NATS = 2.0  # over a constant hazard, to justify duration states
TOLERANCE_NATS_PER_SEGMENT = 0.1  # log-likelihood traded for fewer duration states
MAX_HAZARD = 1 - 1e-9  # keeps every length possible
MAX_TAIL_HAZARD = 0.9  # keeps lengths beyond the last duration state plausible
MIN_GEOMETRIC_WEIGHT = 0.002  # mixture weight that covers lengths unseen in training
MIN_INTERIOR_SEGMENTS = 3  # weighted count needed to discard the first segments
MAX_LOG_RATE_FACTOR = 60  # brackets the root: exit probabilities saturate within it


def estimate_hazards(segments: Segments, max_duration: int) -> FloatArray:
    """Return the hazard after 1, 2, ... frames; the last applies to the tail."""
    # The last segment of a sequence is censored, and the first may be.
    uncensored = segments.select(~segments.is_last)
    if uncensored.weights[~uncensored.is_first].sum() >= MIN_INTERIOR_SEGMENTS:
        uncensored = uncensored.select(~uncensored.is_first)
    n_segments = uncensored.weights.sum()
    if n_segments == 0:
        return np.zeros(0)
    lengths, length_indices = np.unique(uncensored.lengths, return_inverse=True)
    weights = np.bincount(length_indices, uncensored.weights)
    mean_length = np.average(lengths, weights=weights)
    durations = np.arange(min(max_duration, MAX_DURATION_FRAMES, 2 * lengths[-1]) + 1)

    # Kernel density estimate over log lengths, mixed with a geometric distribution.
    survival = weights @ _compute_kernel_survival(
        lengths, durations, _select_bandwidth(lengths, weights)
    )
    geometric_weight = max(1 / float(n_segments + 2), MIN_GEOMETRIC_WEIGHT)
    survival *= (1 - geometric_weight) / survival[0]
    survival += geometric_weight * (1 - 1 / (mean_length + 1)) ** durations
    hazards = np.clip(1 - survival[1:] / survival[:-1], 1 - MAX_HAZARD, MAX_HAZARD)

    # Log-likelihood improvement over a constant hazard, for each truncation point.
    at_risk = survival[:-1] / survival[0]
    tail_frames = max(
        weights @ np.maximum(lengths - durations[-1], 0) / n_segments, survival[-1] * mean_length
    )
    remaining_frames = np.cumsum(at_risk[::-1])[::-1] + tail_frames
    tail_hazards = np.minimum(at_risk / remaining_frames, min(2 / mean_length, MAX_TAIL_HAZARD))
    hazard_terms = at_risk * (hazards * np.log(hazards) + (1 - hazards) * np.log1p(-hazards))
    log_likelihoods = np.cumsum(hazard_terms) - hazard_terms
    survival_terms = (remaining_frames - at_risk) * np.log1p(-tail_hazards)
    log_likelihoods += at_risk * np.log(tail_hazards) + survival_terms
    improvements = n_segments * (log_likelihoods - log_likelihoods[0])
    cutoff = np.argmax(improvements >= improvements.max() - TOLERANCE_NATS_PER_SEGMENT * n_segments)
    if improvements[cutoff] < MIN_IMPROVEMENT_NATS:
        return np.zeros(0)
    return np.append(hazards[:cutoff], tail_hazards[cutoff])


def _compute_kernel_survival(
    lengths: IntArray, durations: IntArray, bandwidth: float
) -> FloatArray:
    """Return P(length > duration) under the kernel centred on each of `lengths`."""
    return ndtr((np.log(lengths[:, None]) - np.log(durations + 0.5)) / bandwidth)


def _select_bandwidth(lengths: IntArray, weights: FloatArray) -> float:
    """Return Silverman's bandwidth, or a smaller one if leave-one-out prefers it."""
    n_segments, log_lengths = weights.sum(), np.log(lengths)
    sum_of_squares = (weights * (log_lengths - np.average(log_lengths, weights=weights)) ** 2).sum()
    max_bandwidth = np.sqrt((sum_of_squares + 0.25) / (n_segments + 1)) * (n_segments + 1) ** -0.2

    def score_leave_one_out(bandwidth: float) -> float:
        mass = _compute_kernel_survival(lengths, lengths - 1, bandwidth)
        mass -= _compute_kernel_survival(lengths, lengths, bandwidth)
        left_out_mass = weights @ mass - np.minimum(weights, 1) * mass.diagonal()
        return weights @ np.log(np.maximum(left_out_mass, 0) + 0.1 / lengths)

    return max(max_bandwidth / [1, 2, 4], key=score_leave_one_out)


def add_duration_states(hmm: LabelHMM, hazards: FloatArray) -> LabelHMM:
    """Replicate the states for each duration, so that segments end with `hazards`.

    At each duration, all exit rates are scaled by one factor to match the hazard, which
    preserves the states in which segments tend to end.
    """
    n_states, n_durations = len(hmm.entry), len(hazards)
    conditional_transitions = hmm.transitions.toarray() / (1 - hmm.exits[:, None])
    rates = -np.log1p(-hmm.exits)
    exits, occupancy = np.empty((2, n_durations, n_states))
    occupancy[0] = hmm.entry
    for duration, hazard in enumerate(hazards[:-1]):
        exits[duration] = _scale_exits(
            rates, occupancy[duration].dot, hazard * occupancy[duration].sum()
        )
        occupancy[duration + 1] = np.maximum(
            (occupancy[duration] * (1 - exits[duration])) @ conditional_transitions, 1e-300
        )

    def compute_tail_occupancy(exits: FloatArray) -> FloatArray:
        """Return the expected occupancy of each state of the last duration."""
        continuation = (1 - np.maximum(exits, 1e-12))[:, None] * conditional_transitions
        return np.linalg.solve(np.eye(n_states) - continuation.T, occupancy[-1])

    exits[-1] = _scale_exits(
        rates, lambda e: occupancy[-1].sum() / compute_tail_occupancy(e).sum(), hazards[-1]
    )
    occupancy[-1] = compute_tail_occupancy(exits[-1])
    sources, targets = np.nonzero(conditional_transitions)
    durations = np.arange(n_durations)[:, None]
    transitions = Arcs.sort(
        (durations * n_states + sources).ravel(),
        (np.minimum(durations + 1, n_durations - 1) * n_states + targets).ravel(),
        (conditional_transitions[sources, targets] * (1 - exits[:, sources])).ravel(),
        n_states * n_durations,
    )
    entry = np.append(hmm.entry, np.zeros(n_states * (n_durations - 1)))
    start = (entry + np.maximum(occupancy, 0).ravel() / occupancy.sum()) / 2
    return LabelHMM(entry, start, transitions, exits.ravel(), np.tile(hmm.emissions, n_durations))


def _scale_exits(
    rates: FloatArray, measure: Callable[[FloatArray], float], target: float
) -> FloatArray:
    """Return the exit probabilities of `rates`, scaled so `measure` gives `target`."""

    def compute_exits(log_factor: float) -> FloatArray:
        return -np.expm1(-np.exp(log_factor) * rates)

    root = brentq(
        lambda x: measure(compute_exits(x)) / target - 1, -MAX_LOG_RATE_FACTOR, MAX_LOG_RATE_FACTOR
    )
    return np.minimum(compute_exits(root), MAX_HAZARD)
