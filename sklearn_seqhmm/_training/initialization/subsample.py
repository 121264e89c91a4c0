"""A bounded subsample of the training data, for the multi-start search."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._typing import FloatArray, IntArray
from ...inference import _passes as passes
from ..em.trainer import Trainer
from ..spec import ModelSpec

MAX_UNSAMPLED_FRAMES = 2**16  # up to this size, the subsample is all the data
SUBSAMPLE_FRAMES = 2**15  # frames in a subsample; it bounds the cost of the search
FRAMES_PER_STATE = 256  # the minimum for each component, in large models
MAX_CHUNK_FRAMES = 512  # long sequences are chunked to fill the SIMD lanes
MIN_CHUNKED_FRAMES = 4 * MAX_CHUNK_FRAMES  # fewer frames fill too few lanes
N_WORST_CHUNKS = 4  # each is tried as the frames of a new state
# Per state; without it, EM cannot leave the initial state that it first chose.
SUBSAMPLE_START_PSEUDO_COUNT = 0.2
GOLDEN_RATIO_FRACTION = 0.6180339887498949  # its multiples modulo 1 have no period


def sample_stratified(count: int, total: int) -> IntArray:
    """Return one index from each of `count` equal strata, at aperiodic offsets."""
    steps = np.arange(count)
    offsets = steps * total // count
    widths = np.diff(np.arange(count + 1) * total // count)
    return offsets + (steps * GOLDEN_RATIO_FRACTION % 1 * widths).astype(np.intp)


class Subsample:
    """Evenly spaced chunks; for a left-right topology, complete sequences."""

    def __init__(self, full_trainer: Trainer, spec: ModelSpec) -> None:
        self.full_trainer = full_trainer
        lengths = full_trainer.sequences.lengths
        is_chunked = (
            not spec.topology.is_left_right
            and full_trainer.sequences.max_length >= 2 * MAX_CHUNK_FRAMES
            and lengths.sum() >= MIN_CHUNKED_FRAMES
        )
        counts = -(-lengths // MAX_CHUNK_FRAMES) if is_chunked else np.ones_like(lengths)
        sequence_indices = np.arange(len(lengths)).repeat(counts)
        self._sequence_indices = sequence_indices
        first_chunks = sequence_indices.searchsorted(sequence_indices)
        ranks = np.arange(len(sequence_indices)) - first_chunks
        self._begins, self._ends = (
            k * lengths[sequence_indices] // counts[sequence_indices] for k in (ranks, ranks + 1)
        )
        size = max(SUBSAMPLE_FRAMES, FRAMES_PER_STATE * spec.n_states * spec.n_mix)
        count = len(sequence_indices)
        if full_trainer.sequences.n_frames > max(size, MAX_UNSAMPLED_FRAMES):
            count = -(-count * size // full_trainer.sequences.n_frames)
        self._chunk_indices = sample_stratified(count, len(sequence_indices))
        self.fraction = len(self._chunk_indices) / len(sequence_indices)
        self.is_full_data = self.fraction == 1 and not is_chunked

    @cached_property
    def trainer(self) -> Trainer:
        """The trainer on the sample, whose weights have a mean of 1."""
        return self._build_trainer(self._chunk_indices, 1)

    def insert_worst_chunks(self, model: Model) -> tuple[Trainer, int]:
        """Return a trainer with the least likely chunks first, and their count.

        They probably contain any regime that the subsample missed. Their weights are
        scaled by the sampling fraction.
        """
        chunks = self.full_trainer.sequences.select_chunks(
            self._sequence_indices, self._begins, self._ends
        )
        scores = passes.score([model], chunks, self.full_trainer.threads)[:, 0]
        excess_losses = (np.median(scores / chunks.lengths) * chunks.lengths - scores).round(6)
        worst = (-excess_losses).argsort(kind="stable")[:N_WORST_CHUNKS]
        factors = np.repeat([self.fraction, 1], [len(worst), len(self._chunk_indices)])
        chunk_indices = np.append(worst, self._chunk_indices)
        return self._build_trainer(chunk_indices, factors), len(worst)

    def _build_trainer(self, chunk_indices: IntArray, factors: FloatArray | int) -> Trainer:
        full_trainer = self.full_trainer
        sequence_indices = self._sequence_indices[chunk_indices]
        sequences = full_trainer.sequences
        if not self.is_full_data:
            spans = (
                sequence_indices.tolist(),
                self._begins[chunk_indices].tolist(),
                self._ends[chunk_indices].tolist(),
            )
            sequences = Sequences(
                [sequences.arrays[i][a:b] for i, a, b in zip(*spans, strict=True)]
            )
        weights = full_trainer.weights[sequence_indices]
        return replace(
            full_trainer,
            sequences=sequences,
            weights=factors * weights / weights.mean(),
            priors=full_trainer.priors._replace(
                start_smoothing=0, start_counts=SUBSAMPLE_START_PSEUDO_COUNT
            ),
            is_quiet=True,
        )
