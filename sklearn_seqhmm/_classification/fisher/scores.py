"""Fisher scores: the standardized gradient of a sequence's log-likelihood.

Each block is divided by the square root of its complete-data Fisher information per
frame, so the scores do not depend on the units of the data.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._parallel import Threads
from ..._typing import BoolArray, FloatArray
from ...emissions._gaussian.moments import Moments
from ...inference._packing import pack_models
from ...inference._schedule import accumulate_per_sequence
from ..padding import MIN_RUN_LENGTH

# Regularizers: a parameter that training rarely used has almost no information, so its
# standardized score would dominate the row.
MIN_OCCUPANCY = 1e-3  # relative to a uniform occupancy
PROBABILITY_OFFSET = 1e-2  # added to each probability in its information


class FisherScores:
    """Computes a row of scores per sequence, under a model of one mixture distribution.

    `occupancy` (S, M) is each component's fraction of the training frames. The scores
    of a feature are zero unless `varies` (D,) marks it.
    """

    def __init__(self, model: Model, occupancy: FloatArray, varies: BoolArray) -> None:
        self.model, (self.mixture,) = model, model.families
        self.emission_scores = self.mixture.make_fisher_scores(varies)
        self.state_occupancy = occupancy.sum(axis=1)
        self.occupancy = occupancy + MIN_OCCUPANCY / occupancy.size
        # The free entries of each distribution over states or components.
        self.free_masks = {
            "startprob": _mark_free_entries(model.startprob),
            "transmat": _mark_free_entries(model.transmat),
            "occupancy": _mark_free_entries(np.ones(model.n_states)),
            "weights": _mark_free_entries(self.mixture.weights),
        }

    def get_column_names(self, features: Sequence[str]) -> list[str]:
        """Name the columns after the parameter, the state, component and features."""
        names = [
            "_".join([name, *map(str, index)])
            for name, is_free in self.free_masks.items()
            for index in np.argwhere(is_free)
        ]
        n_states, n_mix = self.occupancy.shape
        components = [
            f"{state}_{component}" if n_mix > 1 else f"{state}"
            for state, component in product(range(n_states), range(n_mix))
        ]
        for name, suffixes in self.emission_scores.get_names(features).items():
            names += map("_".join, product([name], components, suffixes))
        return names

    @property
    def n_columns(self) -> int:
        """The length of a row."""
        n_free = sum(map(np.count_nonzero, self.free_masks.values()))
        return int(n_free + self.emission_scores.n_scores * self.occupancy.size)

    def write_rows(
        self, sequences: Sequences, rows: FloatArray, normalize: bool, threads: Threads
    ) -> None:
        """Fill `rows` with each sequence's scores per frame."""

        def write_batch(indices: list[int], results: list[Any]) -> None:
            _, starts, transitions, emissions = zip(*results, strict=True)
            stacked = map(np.array, zip(*(families[0] for families in emissions), strict=True))
            moments = self.mixture.build_statistics(tuple(stacked))
            scores = self._compute_scores(np.array(starts), np.array(transitions), moments)
            scores /= sequences.lengths[indices, None]
            rows[indices] = _normalize_rows(scores) if normalize else scores

        accumulate_per_sequence(pack_models([self.model])[0][0], sequences, threads, write_batch)

    def _compute_scores(
        self, starts: FloatArray, transitions: FloatArray, moments: Moments
    ) -> FloatArray:
        """Return a row for each sequence, from statistics stacked on a first axis."""
        state_occupancy = self.occupancy.sum(axis=1, keepdims=True)
        discrete_scores = {
            "startprob": _compute_logit_scores(starts, self.model.startprob, 1),
            "transmat": _compute_logit_scores(transitions, self.model.transmat, state_occupancy),
            # State occupancy is no parameter, as a few transitions determine it. But a
            # state that fits a sequence has zero gradient, so only this shows its use.
            "occupancy": _compute_logit_scores(
                moments.occupancy.sum(axis=2), self.state_occupancy, 1
            ),
            "weights": _compute_logit_scores(
                moments.occupancy, self.mixture.weights, state_occupancy
            ),
        }
        parts = [discrete_scores[name][:, is_free] for name, is_free in self.free_masks.items()]
        for part in self.emission_scores.compute_scores(moments):
            parts.append((part / np.sqrt(self.occupancy)[..., None]).reshape(len(part), -1))
        return np.concatenate(parts, axis=1)


def _mark_free_entries(probabilities: FloatArray) -> BoolArray:
    """Mark the nonzero entries of the distributions that have more than one."""
    is_nonzero = probabilities > 0
    return is_nonzero & (is_nonzero.sum(axis=-1, keepdims=True) > 1)


def _compute_logit_scores(
    counts: FloatArray, probabilities: FloatArray, rate: FloatArray | int
) -> FloatArray:
    """Return the score for the logits of distributions used `rate` times per frame."""
    expected = counts.sum(axis=-1, keepdims=True) * probabilities
    return (counts - expected) / np.sqrt(rate * (probabilities + PROBABILITY_OFFSET))


def _normalize_rows(scores: FloatArray) -> FloatArray:
    """Take signed square roots, to reduce heavy tails, and scale rows to norm 1."""
    magnitudes = np.abs(scores)
    totals = magnitudes.sum(axis=1, keepdims=True)
    return np.copysign(np.sqrt(magnitudes / np.where(totals > 0, totals, 1)), scores)


def drop_missing_frames(sequences: Sequences) -> Sequences:
    """Drop the fully missing frames at either end and in long runs.

    They carry no information, but would count towards state occupancy. A sequence of
    only such frames keeps one.
    """
    first_column = np.concatenate([frames[:, 0] for frames in sequences.arrays])
    if not np.isnan(first_column.min()):
        return sequences
    arrays, ends = list(sequences.arrays), sequences.lengths.cumsum()
    for index in np.unique(
        ends.searchsorted(np.flatnonzero(np.isnan(first_column)), "right")
    ).tolist():
        frames = arrays[index]
        observed = np.flatnonzero(~np.isnan(frames).all(axis=1))
        if not len(observed):
            arrays[index] = frames[:1]
        elif len(observed) < len(frames):
            # Each observed frame keeps the missing run after it, if that is short.
            steps = np.append(np.diff(observed), 1)
            span_lengths = np.where(steps > MIN_RUN_LENGTH, 1, steps)
            rows = np.arange(span_lengths.sum()) + (
                observed + span_lengths - span_lengths.cumsum()
            ).repeat(span_lengths)
            arrays[index] = frames[rows]
    return Sequences(arrays)
