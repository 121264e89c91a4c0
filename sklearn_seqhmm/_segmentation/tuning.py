"""Select the decoding parameters on held-out training frames.

Adjacent frames are correlated, so the Viterbi path of the unadjusted model switches
label too often (over-segmentation).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from .._data.counts import count_pairs
from .._data.sequences import split_sequences
from .._kernels.core.sequences import Sequences
from .._model.model import Model, Penalty
from .._parallel import Threads
from .._training.initialization.subsample import sample_stratified
from .._typing import FloatArray, IntArray
from ..inference import _passes as passes
from ..inference._packing import PrecomputedDensity
from .graph.label_graph import DecodingGraph, get_node_labels
from .graph.segments import Segments

N_BLOCKS = 16  # long sequences are split into about this many blocks in total
MIN_LABEL_CHANGES = 20  # with fewer label changes, the selection would be noise
# Bounds on the decoding cost: a graph with more arcs than REFERENCE_ARC_COUNT decodes
# proportionally fewer frames, within the frame minimum and the memory limit.
REFERENCE_ARC_COUNT, MIN_DECODED_FRAMES, MAX_LOG_LIKELIHOOD_VALUES = 1000, 2000, 2**24
F1_WEIGHT, SEGMENT_COUNT_WEIGHT = 0.5, 0.1  # loss terms, relative to frame error
LOG_COUNT_TOLERANCE = 0.15  # unpenalized |log(predicted / true segment count)|
MAX_EVIDENCE_NATS = 100.0  # per frame, so that outliers do not dominate the mean
LOSS_TIE_RATIO = 1.02  # a loss within this factor of the minimum counts as a tie


class DecodingParameters(NamedTuple):
    """Decoding uses ``scale * (log b - prior_weight * log prior)`` and a penalty."""

    scale: float
    prior_weight: float
    switch_penalty: float


PARAMETER_GRID = {
    "scale": [1 / 32, 1 / 16, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0],
    "prior_weight": [0.0, 0.25, 0.5, 0.75, 1.0],
    "switch_penalty": [0.0, *(2.0 ** np.arange(11)).tolist()],
}


@dataclass(frozen=True)
class HeldOutFolds:
    """A two-fold split of the segments, and the contiguous blocks to decode."""

    folds: IntArray  # of each training segment
    blocks: Segments
    block_folds: IntArray
    segments: Segments  # those in the blocks

    @classmethod
    def from_segments(cls, segments: Segments, graph: DecodingGraph) -> HeldOutFolds | None:
        """Assign blocks to alternate folds; return None if labels rarely change."""
        if (~segments.is_last).sum() < MIN_LABEL_CHANGES:
            return None
        n_frames = segments.lengths.sum()
        max_frames: float = n_frames * REFERENCE_ARC_COUNT / len(graph.arcs.sources)
        max_frames = min(
            max(max_frames, MIN_DECODED_FRAMES),
            MAX_LOG_LIKELIHOOD_VALUES / (graph.emissions.max() + 1),
        )
        # Split a sequence only if it is a large fraction of the frames to decode.
        spans = segments.merge_into_spans()
        block_length = min(n_frames, max_frames) / N_BLOCKS
        span_indices = segments.is_first.cumsum() - 1
        block_positions = (segments.begins - spans.begins[span_indices]) // block_length
        block_positions *= spans.lengths[span_indices] > 4 * block_length
        is_start = (np.diff(block_positions, prepend=0) != 0) | segments.is_first
        block_indices, blocks = is_start.cumsum() - 1, segments.merge(is_start)
        n_blocks = len(blocks.lengths)
        selected = sample_stratified(
            int(np.ceil(n_blocks * min(max_frames / n_frames, 1))), n_blocks
        )
        block_segments = segments._replace(is_first=is_start).select(
            np.isin(block_indices, selected)
        )
        return cls(block_indices % 2, blocks.select(selected), selected % 2, block_segments)

    def select_parameters(
        self,
        graph: DecodingGraph,
        log_likelihoods: FloatArray,
        log_prior: FloatArray | None,
        initial: DecodingParameters,
        names: list[str],
        threads: Threads,
    ) -> DecodingParameters:
        """Optimize the parameters in `names` by two rounds of coordinate descent.

        `log_likelihoods` scores each block with a model trained on the other fold.
        """
        model = Model(
            graph.startprob,
            graph.arcs.to_fastest_format(),
            (PrecomputedDensity(log_likelihoods.shape[1]),),
            graph.emissions,
        )
        groups, lengths = get_node_labels(graph), self.blocks.lengths

        @cache
        def compute_loss(decoding: DecodingParameters) -> float:
            scale, prior_weight, penalty = decoding
            values = (
                log_likelihoods
                if log_prior is None
                else scale * (log_likelihoods - prior_weight * log_prior)
            )
            sequences = Sequences(split_sequences(values, lengths))
            penalized_model = model._replace(penalty=Penalty(groups, penalty))
            predicted = graph.labels[passes.decode_states(penalized_model, sequences, threads)]
            return self.compute_loss(predicted, graph.labels.max() + 1)

        best = initial
        for name in names * 2:
            values = PARAMETER_GRID[name]
            candidates = [best._replace(**{name: value}) for value in values]
            best = search_locally(candidates, values.index(getattr(best, name)), compute_loss)
        return best

    def compute_mean_evidence(self, graph: DecodingGraph, log_likelihoods: FloatArray) -> float:
        """Return the mean log-likelihood ratio of a label to the previous one."""
        labels, _, lengths, _, weights, is_first, _ = self.segments
        label_scores = log_likelihoods.reshape(
            len(log_likelihoods), graph.labels.max() + 1, -1
        ).max(axis=2)
        frame_indices = np.arange(len(log_likelihoods))
        previous = np.roll(labels, 1).repeat(lengths)
        log_ratios = (
            label_scores[frame_indices, self._true_labels] - label_scores[frame_indices, previous]
        ).clip(0, MAX_EVIDENCE_NATS)
        weights = (weights * ~is_first).repeat(lengths)
        return float(weights @ log_ratios / max(weights.sum(), 1e-300))

    @cached_property
    def _true_labels(self) -> IntArray:
        return self.segments.labels.repeat(self.segments.lengths)

    @cached_property
    def _frame_weights(self) -> FloatArray:
        return self.blocks.weights.repeat(self.blocks.lengths)

    def _count_runs(self, labels: IntArray) -> IntArray:
        """Count the runs of one label in each block."""
        ends = self.blocks.lengths.cumsum()
        changes = (labels[1:] != labels[:-1]).nonzero()[0]
        return 1 + changes.searchsorted(ends - 1) - changes.searchsorted(ends - self.blocks.lengths)

    def compute_loss(self, predicted: IntArray, n_labels: int) -> float:
        """Return the weighted sum of frame, macro-F1 and segment count errors."""
        confusion = count_pairs(
            self._true_labels, predicted, self._frame_weights, n_labels, n_labels
        )
        true_positives, support = confusion.diagonal(), confusion.sum(axis=1)
        totals = support + confusion.sum(axis=0)
        f1 = 2 * true_positives[support > 0] / totals[support > 0]
        true_counts, predicted_counts = (
            self.blocks.weights * self._count_runs(labels)
            for labels in (self._true_labels, predicted)
        )
        count_difference = abs(predicted_counts - true_counts).sum()
        count_error = SEGMENT_COUNT_WEIGHT * count_difference / true_counts.sum()
        log_ratio = np.log(predicted_counts.sum() / true_counts.sum())
        count_error += max(abs(log_ratio) - LOG_COUNT_TOLERANCE, 0)
        frame_error = 1 - true_positives.sum() / support.sum()
        return float(frame_error + F1_WEIGHT * (1 - f1.mean()) + count_error)


def search_locally(
    candidates: list[DecodingParameters],
    start: int,
    compute_loss: Callable[[DecodingParameters], float],
) -> DecodingParameters:
    """Search both ways from `start` until the loss rises; return the nearest tie."""
    losses = {start: compute_loss(candidates[start])}
    for direction in range(start + 1, len(candidates)), range(start - 1, -1, -1):
        for i in direction:
            losses[i] = compute_loss(candidates[i])
            if losses[i] > LOSS_TIE_RATIO**2 * min(losses.values()):
                break
    ties = [i for i in losses if losses[i] <= LOSS_TIE_RATIO * min(losses.values())]
    return candidates[min(ties, key=lambda i: (abs(i - start), losses[i]))]
