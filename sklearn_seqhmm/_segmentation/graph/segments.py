"""Segments: the maximal runs of one label in labelled sequences."""

from typing import NamedTuple

import numpy as np

from ..._typing import Array, BoolArray, FloatArray, IntArray


class Segments(NamedTuple):
    """One entry per segment, in order. `begins` indexes the concatenated frames."""

    labels: Array
    begins: IntArray
    lengths: IntArray
    sequences: IntArray
    weights: FloatArray
    is_first: BoolArray  # of its sequence
    is_last: BoolArray

    @classmethod
    def from_labels(cls, labels: Array, lengths: IntArray, weights: FloatArray) -> Segments:
        """Split concatenated `labels` into segments, omitting zero-weight sequences."""
        starts = np.cumsum(lengths) - lengths
        is_start = np.append(True, labels[1:] != labels[:-1])
        is_start[starts] = True
        begins = np.flatnonzero(is_start)
        sequences = np.searchsorted(starts, begins, side="right") - 1
        is_first = begins == starts[sequences]
        segments = cls(
            labels[begins],
            begins,
            np.diff(begins, append=len(labels)),
            sequences,
            weights[sequences],
            is_first,
            np.append(is_first[1:], True),
        )
        return segments.select(segments.weights > 0)

    @classmethod
    def from_sequences(cls, lengths: IntArray, weights: FloatArray) -> Segments:
        """Return one segment for each sequence of positive weight."""
        return cls.from_labels(np.zeros(lengths.sum(), bool), lengths, weights)

    def select(self, selection: BoolArray | IntArray) -> Segments:
        """Return the segments selected by a boolean mask or an index array."""
        return Segments._make(values[selection] for values in self)

    def get_frame_indices(self) -> IntArray:
        """Return the indices of all frames in the segments."""
        offsets = np.cumsum(self.lengths) - self.lengths
        return np.arange(self.lengths.sum()) + (self.begins - offsets).repeat(self.lengths)

    def slice_frames(self, frames: Array) -> list[Array]:
        """Return each segment's view of `frames`, which has a row for every frame."""
        bounds = zip(self.begins.tolist(), self.lengths.tolist(), strict=True)
        return [frames[begin : begin + length] for begin, length in bounds]

    def split(self, labels: Array) -> Segments:
        """Treat each segment as a sequence, and split it by per-frame `labels`."""
        subsegments = Segments.from_labels(labels, self.lengths, self.weights)
        return subsegments._replace(
            begins=self.get_frame_indices()[subsegments.begins],
            sequences=self.sequences[subsegments.sequences],
        )

    def merge(self, is_start: BoolArray) -> Segments:
        """Merge each segment into its predecessor, unless `is_start` or `is_first`."""
        is_start = is_start | self.is_first
        lengths = np.add.reduceat(self.lengths, is_start.nonzero()[0])
        is_last = np.append(self.is_first[is_start][1:], True)
        return self.select(is_start)._replace(lengths=lengths, is_last=is_last)

    def merge_into_spans(self) -> Segments:
        """Merge the segments from each `is_first` to the next `is_last`."""
        return self.merge(self.is_first)
