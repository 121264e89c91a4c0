"""Transcripts: label order without times, with a linear graph per sequence."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._data.counts import count_pairs
from ..._data.labels import validate_transcripts
from ..._data.sequences import split_sequences
from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._model.statistics import Statistics
from ..._parallel import Threads
from ..._typing import Array, BoolArray, FloatArray, IntArray
from ...inference import _passes as passes
from ..graph.constraints import EmissionModel
from ..graph.label_graph import (
    DecodingGraph,
    LabelNgram,
    compile_transcript_graph,
    make_one_state_hmms,
    mark_exitable_labels,
)
from ..graph.segments import Segments
from .base import Supervision

MAX_TRELLIS_CELLS = 10**11  # frames * states per sequence; bounds the alignment time


# Receives the indices of the spans that share a transcript, its graph and masked model,
# the spans' frames, and the threads to use.
type TranscriptPass = Callable[[list[int], DecodingGraph, Model, Sequences, Threads], None]


@dataclass(frozen=True)
class TranscriptSupervision(Supervision):
    """Supervision by the label order in each span, which is a whole sequence."""

    transcripts: list[IntArray]

    def check_feasibility(self, classes: Array) -> None:
        """Raise ValueError if a transcript is too long or violates the syntax."""
        names = classes.tolist()
        may_follow = self.allowed & mark_exitable_labels(self.allowed)[:, None]
        sequences, lengths = self.spans.sequences, self.spans.lengths
        for i, n_frames, transcript in zip(sequences, lengths, self.transcripts, strict=True):
            if len(transcript) > n_frames:
                raise ValueError(
                    f"Sequence {i} has {n_frames} frames, too few for the "
                    f"{len(transcript)} labels of its transcript."
                )
            if not (is_allowed := may_follow[transcript[:-1], transcript[1:]]).all():
                k = is_allowed.argmin()
                raise ValueError(
                    f"Sequence {i} breaks the syntax at label {k + 1} of its "
                    f"transcript: {names[transcript[k + 1]]!r} may not follow "
                    f"{names[transcript[k]]!r}."
                )

    def check_size(self, n_states: IntArray) -> None:
        """Raise ValueError if a trellis is too large, given each label's `n_states`."""
        sequences, lengths = self.spans.sequences, self.spans.lengths.tolist()
        for i, n_frames, transcript in zip(sequences, lengths, self.transcripts, strict=True):
            if n_frames * (size := int(n_states[transcript].sum())) > MAX_TRELLIS_CELLS:
                raise ValueError(
                    f"Sequence {i} has {n_frames:,} frames and {size:,} states in its "
                    "transcript, whose product is past the limit of "
                    f"{MAX_TRELLIS_CELLS:,}. Split it, or use fewer states or "
                    "duration='geometric'."
                )

    def initialize_segments(self) -> Segments:
        """Return the uniform segmentation of each sequence."""
        pairs = zip(self.transcripts, self.spans.lengths.tolist(), strict=True)
        return self._build_segments(
            np.concatenate([np.arange(n) * len(transcript) // n for transcript, n in pairs])
        )

    def _build_segments(self, positions: IntArray) -> Segments:
        """Return the segments, given each frame's position in its transcript."""
        return self.spans.split(positions)._replace(labels=np.concatenate(self.transcripts))

    def _run_per_transcript(
        self, emission_model: EmissionModel, run_pass: TranscriptPass, threads: Threads
    ) -> None:
        """Call `run_pass` once per distinct transcript, on the spans that share it."""
        self.check_size(np.array([len(hmm.entry) for hmm in emission_model.label_hmms]))
        spans = self.spans
        groups: dict[bytes, list[int]] = {}
        for i, transcript in enumerate(self.transcripts):
            groups.setdefault(transcript.tobytes(), []).append(i)
        is_end = np.zeros(len(emission_model.frames), np.intp)
        is_end[spans.begins + spans.lengths - 1] = 1
        inner_threads = threads if len(groups) == 1 else threads.make_serial()

        def run_group(members: list[int]) -> None:
            group_spans = spans.select(np.array(members))
            transcript = self.transcripts[members[0]]
            label_hmms = [emission_model.label_hmms[label] for label in transcript.tolist()]
            graph, rows, mask = _mask_final_label(compile_transcript_graph(label_hmms))
            try:
                run_pass(
                    members,
                    graph,
                    *emission_model.build_masked_model(graph, rows, mask, group_spans, is_end),
                    inner_threads,
                )
            except ValueError as error:
                raise ValueError(
                    f"Sequence {group_spans.sequences[0]}, or another with the same "
                    "transcript, has probability zero under it."
                ) from error

        list(threads.map(run_group, list(groups.values())))

    def run_e_step(
        self, label_chain: Model, log_likelihoods: FloatArray, threads: Threads
    ) -> tuple[Statistics, FloatArray]:
        """Run the E-step over the consistent paths, with one state per label.

        Returns the statistics of `label_chain`, and the weighted posteriors in the
        spans.
        """
        n_labels, spans = label_chain.n_states, self.spans
        posteriors = np.zeros((spans.lengths.sum(), n_labels))
        span_posteriors = split_sequences(posteriors, spans.lengths)

        def store_posteriors(
            members: list[int],
            graph: DecodingGraph,
            model: Model,
            sequences: Sequences,
            threads: Threads,
        ) -> None:
            weights, transcript = spans.weights[members], self.transcripts[members[0]]
            labels, columns = np.unique(transcript, return_inverse=True)
            group_posteriors = sequences.split(
                passes.compute_posteriors(model, sequences, threads, columns)
            )
            for i, weight, unweighted in zip(members, weights, group_posteriors, strict=True):
                span_posteriors[i][:, labels] = weight * unweighted

        label_hmms = make_one_state_hmms(1 - label_chain.transmat.diagonal())
        self._run_per_transcript(
            EmissionModel.from_log_likelihoods(label_hmms, log_likelihoods),
            store_posteriors,
            threads,
        )
        # The transcript fixes all counts except the self-transitions.
        labels, _, _, _, weights, is_first, is_last = self.initialize_segments()
        starts = np.bincount(labels, weights * is_first, n_labels)
        transitions = count_pairs(
            labels[:-1], labels[1:], (weights * ~is_last)[:-1], n_labels, n_labels
        )
        self_transitions = np.maximum(
            posteriors.sum(axis=0) - np.bincount(labels, weights, n_labels), 0
        )
        transitions = transitions + np.diag(self_transitions)
        return Statistics(np.nan, starts, transitions, ()), posteriors

    def align(
        self,
        emission_model: EmissionModel,
        ngram: LabelNgram | None,
        threads: Threads,
        scale: float = 1,
    ) -> Segments:
        """Return the forced alignment, which depends on neither `ngram` nor `scale`."""
        positions = np.empty(self.spans.lengths.sum(), np.intp)
        span_positions = split_sequences(positions, self.spans.lengths)

        def store_positions(
            members: list[int],
            graph: DecodingGraph,
            model: Model,
            sequences: Sequences,
            threads: Threads,
        ) -> None:
            paths = sequences.split(graph.labels[passes.decode_states(model, sequences, threads)])
            for i, path in zip(members, paths, strict=True):
                span_positions[i][:] = path

        self._run_per_transcript(emission_model, store_positions, threads)
        return self._build_segments(positions)


def encode_transcripts(transcripts: object, n_sequences: int, classes: Array) -> list[IntArray]:
    """Validate `transcripts`, and encode their labels as indices into `classes`."""
    labels, lengths, _ = validate_transcripts(transcripts, n_sequences, "transcripts")
    index = {label: k for k, label in enumerate(classes.tolist())}
    codes = np.array([index.get(label, -1) for label in labels.tolist()])
    if codes.min() < 0:
        raise ValueError(
            f"The transcript of sequence {(lengths.cumsum() <= codes.argmin()).sum()} "
            f"has the label {labels.tolist()[codes.argmin()]!r}, which is not in "
            "classes_."
        )
    return list(split_sequences(codes, lengths))


def _mask_final_label(graph: DecodingGraph) -> tuple[DecodingGraph, IntArray, BoolArray]:
    """Give the last label separate emissions, and allow only those at the end.

    Returns the graph, and the `rows` and `mask` of `EmissionModel.build_masked_model`.
    """
    is_last = graph.labels == graph.labels[-1]
    keys, emissions = np.unique(2 * graph.emissions + is_last, return_inverse=True)
    mask = np.column_stack([np.ones(len(keys), bool), keys % 2 == 1])
    return graph._replace(emissions=emissions), keys // 2, mask
