"""Fit, tune and store the decoding graph of a frame-label estimator."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .._base import SequenceEstimator
from .._data.labels import validate_frame_labels, validate_transcripts
from .._data.sequences import split_sequences
from .._hmm.stream import check_stream_parameters
from .._model.model import Model, Penalty
from .._parallel import Threads
from .._typing import FloatArray, IntArray
from .._validation import check_distribution, check_integer, check_number, check_option, is_auto
from ..inference._arcs import Arcs
from ..inference._packing import Density
from .graph.durations import add_duration_states, estimate_hazards
from .graph.label_graph import (
    DecodingGraph,
    LabelHMM,
    check_arc_count,
    check_arcs,
    compile_graph,
    get_node_labels,
    mark_exitable_labels,
)
from .graph.ngrams import count_label_transitions, fit_ngram
from .graph.segments import Segments
from .graph.syntax import parse_syntax
from .supervision.base import Supervision
from .supervision.frame_labels import FrameSupervision
from .supervision.transcripts import TranscriptSupervision
from .tuning import DecodingParameters, HeldOutFolds

MAX_LABELS = 1000  # the n-gram grows with the square of the label count
MAX_GRAPH_STATES = 20_000  # duration states are truncated to stay within this
MIN_LOG_LIKELIHOOD_NATS = -1e15  # replaces -inf, so that held-out decoding succeeds
MIN_EVIDENCE_NATS_PER_FRAME = 1e-3  # keeps `switch_delay_` finite


class DecodingGraphEstimator(SequenceEstimator):
    """The parameters and fitted attributes of a decoding graph."""

    supervision: str
    switch_penalty: float | str
    syntax: Any
    syntax_order: int
    duration: str
    decoder: str
    max_latency: int | None
    on_timeout: str
    n_jobs: int | None

    # The parameters that accept "auto", and their values if no data can be held out.
    _tunable_parameters: tuple[str, ...] = ("switch_penalty",)
    _default_decoding = DecodingParameters(1.0, 0.0, 0.0)

    def _build_emissions(self) -> tuple[tuple[Density, ...], Sequence[Hashable] | None]:
        """Return the recognition model's densities, and the labels of their columns."""
        raise NotImplementedError

    def _fit_supervision(self, y: Any, lengths: IntArray, weights: FloatArray) -> Supervision:
        """Validate `y` and the graph parameters; set `classes_` and `allowed_`."""
        check_option("supervision", self.supervision, ["frames", "transcript"])
        check_integer("syntax_order", self.syntax_order, 2, 3)
        check_option("duration", self.duration, ["geometric", "explicit"])
        check_option("decoder", self.decoder, ["viterbi", "posterior"])
        check_stream_parameters(self.max_latency, self.on_timeout)
        self._resolve_decoding(self._default_decoding)
        if self.supervision == "frames":
            labels = validate_frame_labels(y, lengths, partial=True)
        else:
            labels = validate_transcripts(y, len(lengths))
        is_used = (weights > 0).repeat(labels.lengths)
        used_labels = labels.joined[is_used[labels.is_labelled]]
        if not len(used_labels):
            raise ValueError(
                "sample_weight gives every labelled sequence a weight of zero; at "
                "least one must be positive."
            )
        # Sorting every frame's label is slow, so sort only the first of each run.
        is_start = np.append(True, used_labels[1:] != used_labels[:-1])
        self.classes_, codes = np.unique(used_labels[is_start], return_inverse=True)
        if len(self.classes_) > MAX_LABELS:
            raise ValueError(
                f"y holds {len(self.classes_)} different labels, past the limit of {MAX_LABELS}."
            )
        self.allowed_ = parse_syntax(self.syntax, self.classes_)
        frame_codes = np.full(len(is_used), len(self.classes_))
        frame_codes[is_used & labels.is_labelled] = codes[is_start.cumsum() - 1]
        spans = Segments.from_sequences(lengths, weights)
        supervision: Supervision
        if self.supervision == "frames":
            supervision = FrameSupervision(spans, self.allowed_, frame_codes)
        else:
            if (labels.lengths == lengths).all() and 2 * is_start.sum() < len(is_start):
                raise ValueError(
                    "supervision='transcript', but y has a label for every frame. Use "
                    "supervision='frames', or list each run of a label once."
                )
            transcripts = split_sequences(frame_codes, labels.lengths)[spans.sequences]
            supervision = TranscriptSupervision(spans, self.allowed_, list(transcripts))
        supervision.check_feasibility(self.classes_)
        segments = supervision.drop_distant_frames().initialize_segments()
        check_arc_count(
            count_label_transitions(segments, self.allowed_, self.syntax_order)
            * self._count_entry_states()
        )
        return supervision

    def _resolve_decoding(
        self, auto_values: DecodingParameters | None = None
    ) -> DecodingParameters:
        """Return the decoding parameters, taking each "auto" one from `auto_values`."""
        values = {}
        for name in self._tunable_parameters:
            if is_auto(value := getattr(self, name)):
                value = getattr(auto_values, name) if auto_values else getattr(self, f"{name}_")
            minimum = 1e-9 if name == "scale" else 0
            values[name] = check_number(f"{name}, unless it is 'auto',", value, minimum)
        return self._default_decoding._replace(**values)

    def _tune_decoding(
        self,
        label_hmms: list[LabelHMM],
        segments: Segments,
        score_held_out: Callable[[HeldOutFolds], FloatArray],
        log_prior: FloatArray | None = None,
    ) -> None:
        """Select the "auto" decoding parameters on held-out frames, and store all."""
        decoding = self._resolve_decoding(self._default_decoding)
        self.switch_delay_ = 0.0
        if auto_names := [
            name for name in self._tunable_parameters if is_auto(getattr(self, name))
        ]:
            # Tune on a bigram graph: durations and trigrams make decoding much slower.
            graph = compile_graph(label_hmms, fit_ngram(segments, self.allowed_, 2))
            if held_out := HeldOutFolds.from_segments(segments, graph):
                log_likelihoods = np.maximum(score_held_out(held_out), MIN_LOG_LIKELIHOOD_NATS)
                threads = Threads(self.n_jobs)
                decoding = held_out.select_parameters(
                    graph, log_likelihoods, log_prior, decoding, auto_names, threads
                )
                if penalty := decoding.switch_penalty:
                    evidence = held_out.compute_mean_evidence(graph, log_likelihoods)
                    rate = max(decoding.scale * evidence, MIN_EVIDENCE_NATS_PER_FRAME)
                    self.switch_delay_ = penalty / rate
        for name in self._tunable_parameters:
            setattr(self, f"{name}_", getattr(decoding, name))

    def _count_entry_states(self) -> int:
        """Return the number of states in which a label may begin."""
        return 1

    def _fit_graph(self, label_hmms: list[LabelHMM], segments: Segments) -> None:
        """Compile `label_hmms` under the fitted n-gram, and store the graph."""
        ngram = fit_ngram(segments, self.allowed_, self.syntax_order)
        label_hmms = list(label_hmms)
        if self.duration == "explicit":
            n_states = sum(len(label_hmms[label].entry) for label in ngram.labels)
            for label in np.flatnonzero(mark_exitable_labels(self.allowed_)):
                label_segments = segments.select(segments.labels == label)
                hazards = estimate_hazards(label_segments, max(MAX_GRAPH_STATES // n_states, 1))
                if len(hazards):
                    label_hmms[label] = add_duration_states(label_hmms[label], hazards)
        self.startprob_, arcs, labels, self.state_emissions_ = compile_graph(label_hmms, ngram)
        self.state_labels_ = self.classes_[labels]
        self.edges_ = np.array([arcs.sources, arcs.targets], np.int32)
        self.edge_probabilities_ = arcs.probabilities

    def _build_arcs(self) -> Arcs:
        sources, targets = self.edges_
        return Arcs(sources, targets, self.edge_probabilities_, len(self.startprob_))

    @property
    def transmat_(self) -> FloatArray:
        """The transition matrix, of shape (n_chain, n_chain), built from `edges_`."""
        return self._build_arcs().toarray()

    def _build_model(self) -> Model:
        self._check_fitted()
        arcs, startprob = self._build_arcs(), self.startprob_
        check_arcs(arcs)
        check_distribution("startprob_", startprob, startprob.ndim == 1)
        emissions, labels = self._build_emissions()
        return Model(startprob, arcs.to_fastest_format(), emissions, self.state_emissions_, labels)

    def _get_state_codes(self) -> IntArray:
        return np.searchsorted(self.classes_, self.state_labels_)

    def _build_graph(self) -> DecodingGraph:
        return DecodingGraph(
            self.startprob_, self._build_arcs(), self._get_state_codes(), self.state_emissions_
        )

    def _build_penalized_model(self, max_latency: int | None = None) -> Model:
        """Return the model with the switch penalty, adjusted for `max_latency`."""
        model, penalty = self._build_model(), self._resolve_decoding().switch_penalty
        # A penalty above the evidence within max_latency frames only delays switches.
        if is_auto(self.switch_penalty) and max_latency is not None:
            penalty *= min(max_latency / max(self.switch_delay_, 1e-9), 1)
        if not penalty:
            return model
        return model._replace(penalty=Penalty(get_node_labels(self._build_graph()), penalty))
