"""Padding: a run of one frame at either end of a sequence, unseen in training.

No class models such frames, so the class that penalizes them least would be predicted.
"""

from typing import NamedTuple

import numpy as np

from .._kernels.core.sequences import Sequences
from .._kernels.features import padding as kernels
from .._typing import Array, FloatArray, IntArray

MIN_RUN_LENGTH = 8  # frames in a constant run; shorter ones are common in rounded data


class Padding(NamedTuple):
    """Which runs are cut off. A *flat* frame holds one value in all its features."""

    flats: bool  # a run of a flat frame; with a single feature, of zeros
    repeats: bool  # all but one frame of any other run
    # At the start and at the end: both types, from MIN_RUN_LENGTH frames on.
    end_runs: tuple[bool, ...] = (False, False)

    @classmethod
    def find_unseen(cls, sequences: Sequences, weights: FloatArray, ends_only: bool) -> Padding:
        """Select the run types that training data lacks, at the ends or anywhere."""
        if ends_only:
            flats, repeats = (
                bool(kernels.measure_padding(sequences, *run_types)[:, weights > 0].any())
                for run_types in [(True, False), (False, True)]
            )
        else:
            flats, repeats = kernels.find_flats_and_repeats(sequences, weights)
        return cls(not flats, not repeats)

    def measure(self, sequences: Sequences) -> IntArray:
        """Count the frames to cut from each start and each end, as (2, n_sequences)."""
        counts = kernels.measure_padding(sequences, self.flats, self.repeats)
        if any(self.end_runs) and not (self.flats and self.repeats):
            counts = np.maximum(counts, self.measure_end_runs(sequences))
            counts[1] = np.minimum(counts[1], sequences.lengths - counts[0] - 1)
        return counts

    def measure_end_runs(self, sequences: Sequences) -> IntArray:
        """Count as `measure` does, but only the frames that `end_runs` cuts."""
        run_lengths = kernels.measure_padding(sequences, False, True) + 1
        counts = kernels.measure_padding(sequences, True, True)
        return counts * (run_lengths >= MIN_RUN_LENGTH) * np.array(self.end_runs)[:, None]

    def mask_end_runs(self, sequences: Sequences) -> Sequences:
        """Return the sequences with NaN in the frames that `end_runs` would cut."""
        if not (counts := self.measure_end_runs(sequences)).any():
            return sequences
        arrays = list(sequences.arrays)
        for index in np.flatnonzero(counts.any(axis=0)):
            head, tail = counts[:, index]
            arrays[index] = frames = np.array(arrays[index], float)
            frames[:head] = frames[len(frames) - tail :] = np.nan
        return Sequences(arrays)

    def can_end_in_padding(self, previous_frame: FloatArray, frames: Array) -> bool:
        """Return whether the last of `frames` can be padding, by a cheap test."""
        last = frames[-1].tolist()
        previous = frames[-2, 0] if len(frames) > 1 else previous_frame[0]
        return last[0] == (last[-1] if len(last) > 1 else 0) or last[0] == previous

    def cut(self, sequences: Sequences) -> Sequences:
        """Return the sequences without their padding, as views."""
        heads, tails = counts = self.measure(sequences)
        if not np.count_nonzero(counts):
            return sequences
        spans = heads.tolist(), (sequences.lengths - tails).tolist()
        return Sequences([x[a:b] for x, a, b in zip(sequences.arrays, *spans, strict=True)])
