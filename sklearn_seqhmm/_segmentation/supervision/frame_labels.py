"""Full or partial frame labels, applied as a mask on the states."""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.sparse.csgraph import shortest_path

from ..._data.sequences import split_sequences
from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._model.statistics import Statistics
from ..._parallel import Threads
from ..._typing import Array, BoolArray, FloatArray, IntArray
from ...inference import _passes as passes
from ...inference._packing import PrecomputedDensity
from ..graph.constraints import EmissionModel
from ..graph.label_graph import LabelNgram, compile_graph
from ..graph.segments import Segments
from .base import Supervision

# The longest unlabelled run to impute, in median intervals between labelled frames.
# The labels at the ends of a longer run do not constrain its interior.
MAX_UNLABELLED_INTERVALS = 20
MIN_PROBABILITY = 1e-150  # keeps an allowed transition from underflowing when scaled


@dataclass(frozen=True)
class FrameSupervision(Supervision):
    """Supervision by the labels of some or all frames."""

    codes: IntArray  # (n_frames,); n_labels marks an unlabelled frame

    @property
    def is_labelled(self) -> BoolArray:
        """A mask of the frames that have labels."""
        return self.codes < len(self.allowed)

    @property
    def is_complete(self) -> bool:
        """Whether every frame in the spans is labelled."""
        return bool(self.is_labelled[self.spans.get_frame_indices()].all())

    def find_labelled_segments(self) -> Segments:
        """Return the runs of labelled frames."""
        runs = self.spans.split(self.codes[self.spans.get_frame_indices()])
        return runs.select(runs.labels < len(self.allowed))

    def _find_nearest_labelled(self) -> IntArray:
        """Return the index of the nearest labelled frame to each, within its span."""
        frame_indices, lengths = self.spans.get_frame_indices(), self.spans.lengths
        # Offset the spans so that the nearest frame is never in another span.
        span_indices = np.arange(len(lengths)).repeat(lengths)
        positions = frame_indices + len(self.codes) * 2 * span_indices
        labelled_indices = self.is_labelled[frame_indices].nonzero()[0]
        midpoints = (positions[labelled_indices[1:]] + positions[labelled_indices[:-1]]) / 2
        return frame_indices[labelled_indices[midpoints.searchsorted(positions)]]

    def drop_distant_frames(self) -> FrameSupervision:
        """Drop the unlabelled runs that exceed `MAX_UNLABELLED_INTERVALS`."""
        frame_indices, spans = self.spans.get_frame_indices(), self.spans
        if (is_labelled := self.is_labelled[frame_indices]).all():
            return self
        runs = spans.split(is_labelled)
        unlabelled_lengths = runs.lengths * ~runs.labels
        intervals = np.diff(frame_indices[is_labelled], prepend=-1)
        max_length = MAX_UNLABELLED_INTERVALS * np.median(intervals)
        is_retained = unlabelled_lengths <= max_length
        is_retained &= ~(runs.is_first & runs.is_last) | runs.labels
        runs = spans.split(is_retained.repeat(runs.lengths))
        return replace(self, spans=runs.select(runs.labels))

    def initialize_segments(self) -> Segments:
        """Assign each frame the label of the nearest labelled frame."""
        frame_indices = (
            self.spans.get_frame_indices() if self.is_complete else self._find_nearest_labelled()
        )
        return self.spans.split(self.codes[frame_indices])

    def check_feasibility(self, classes: Array) -> None:
        """Raise ValueError if two labels are too close for a path under the syntax."""
        if self.allowed.all():
            return
        frame_indices, spans = self.spans.get_frame_indices(), self.spans
        span_indices = np.arange(len(spans.lengths)).repeat(spans.lengths)
        is_labelled = self.is_labelled[frame_indices]
        span_indices = span_indices[is_labelled]
        frame_indices = frame_indices[is_labelled]
        previous = self.codes[frame_indices[:-1]]
        following = self.codes[frame_indices[1:]]
        min_transitions = shortest_path(1.0 * self.allowed, "D")[previous, following]
        is_infeasible = min_transitions > np.diff(frame_indices)
        is_infeasible &= np.diff(span_indices) == 0
        if is_infeasible.any():
            i, names = is_infeasible.argmax(), classes.tolist()
            span = span_indices[i]
            frame = frame_indices[i + 1] - spans.begins[span]
            raise ValueError(
                f"Sequence {spans.sequences[span]} breaks the syntax at frame "
                f"{frame}: {names[following[i]]!r} may not follow "
                f"{names[previous[i]]!r}."
            )

    def _build_mask(self, labels: IntArray) -> BoolArray:
        """Return whether each emission, given its label, is allowed at each code."""
        n = len(self.allowed)
        return np.column_stack([labels[:, None] == np.arange(n), np.ones(len(labels), bool)])

    def run_e_step(
        self, label_chain: Model, log_likelihoods: FloatArray, threads: Threads
    ) -> tuple[Statistics, FloatArray]:
        """Run the E-step over the consistent paths, with one state per label.

        Returns the statistics of `label_chain`, and the weighted posteriors in the
        spans.
        """
        labels, spans = np.arange(label_chain.n_states), self.spans
        frame_indices = spans.get_frame_indices()
        frame_codes = self.codes[frame_indices]
        is_allowed = self._build_mask(labels).T[frame_codes]
        frame_log_likelihoods = log_likelihoods[frame_indices]
        log_likelihoods = np.where(is_allowed, frame_log_likelihoods, -np.inf)
        sequences = Sequences(split_sequences(log_likelihoods, spans.lengths))
        model = label_chain._replace(emissions=(PrecomputedDensity(len(labels)),), labels=None)
        posteriors = np.empty(log_likelihoods.shape)
        statistics = passes.run_e_step(model, sequences, spans.weights, threads, posteriors)
        return statistics._replace(emissions=()), posteriors

    def align(
        self, emission_model: EmissionModel, ngram: LabelNgram, threads: Threads, scale: float = 1
    ) -> Segments:
        """Return the best consistent segmentation; `scale` weights the emissions."""
        graph = compile_graph(emission_model.label_hmms, ngram)
        # The best path under scale * log b + log A is that under log b + log A / scale.
        start, transitions = (
            np.maximum(p ** (1 / scale), MIN_PROBABILITY * (p > 0))
            for p in (graph.startprob, graph.arcs.probabilities)
        )
        graph = graph._replace(startprob=start, arcs=graph.arcs._replace(probabilities=transitions))
        labels = np.zeros(graph.emissions.max() + 1, np.intp)
        labels[graph.emissions] = graph.labels
        model, sequences = emission_model.build_masked_model(
            graph, np.arange(len(labels)), self._build_mask(labels), self.spans, self.codes
        )
        return self.spans.split(graph.labels[passes.decode_states(model, sequences, threads)])
