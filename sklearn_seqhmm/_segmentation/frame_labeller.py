"""The decoding methods that `SensoryMotorHMM` and `HybridHMM` share."""

from typing import Any, Self

import numpy as np

from .._data.labels import check_comparable, validate_frame_labels, validate_transcripts
from .._data.readers import Reader
from .._data.weights import validate_weights
from .._hmm.stream import check_stream_parameters
from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._typing import Array, FloatArray, IntArray, ObjectArray
from .._validation import check_option, is_auto
from ..inference import _passes as passes
from .decoding_graph import DecodingGraphEstimator
from .graph.constraints import EmissionModel
from .graph.edit_distance import compute_edit_rate
from .graph.label_graph import extract_label_hmms
from .graph.segments import Segments
from .stream import LabelStream, predict_chunk
from .supervision.transcripts import TranscriptSupervision, encode_transcripts


class FrameLabeller(DecodingGraphEstimator):
    """Base class of per-frame label estimators. Subclasses supply the emissions."""

    _stream_type: type[LabelStream] = LabelStream
    _unsaved = ("_stream",)
    _stream: LabelStream | None = None

    def _build_reader(self) -> Reader:
        """Return the reader of the recognition model's frames."""
        raise NotImplementedError

    def _generate_motor_by_state(self) -> Array | None:
        """Return each state's most likely action, if there are motor columns."""
        return None

    def _decode_states(self, X: Any) -> tuple[Sequences, IntArray]:
        model = self._build_penalized_model()
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            return sequences, passes.decode_states(model, sequences, threads)

    def _compute_posteriors(self, X: Any, model: Model) -> tuple[Sequences, FloatArray]:
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            return sequences, passes.compute_posteriors(
                model, sequences, threads, self._get_state_codes()
            )

    def _predict_labels(self, X: Any) -> tuple[Sequences, Array]:
        check_option("decoder", self.decoder, ["viterbi", "posterior"])
        if self.decoder == "viterbi":
            sequences, states = self._decode_states(X)
            return sequences, self.state_labels_.take(states)
        # An "auto" penalty is tuned for Viterbi paths; posteriors rarely over-segment.
        model = (
            self._build_model() if is_auto(self.switch_penalty) else self._build_penalized_model()
        )
        sequences, posteriors = self._compute_posteriors(X, model)
        codes = passes.decode_minimum_risk(posteriors, sequences, self.allowed_)
        return sequences, self.classes_.take(codes)

    def predict(self, X: Any) -> ObjectArray:
        """Label each frame, given the whole of its sequence.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of labels, of shape (n_frames,), for each sequence.
        """
        sequences, labels = self._predict_labels(X)
        return sequences.split(labels)

    def align(self, X: Any, transcripts: Any) -> ObjectArray:
        """Find where each label of a transcript begins and ends (forced alignment).

        The result is the most likely path that has those labels in that order.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        transcripts : list of array-like of shape (n_labels,)
            The labels of each sequence, in order. Each takes at least one frame.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of labels, of shape (n_frames,), for each sequence.
        """
        model = self._build_model()
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            lengths, ones = sequences.lengths, np.ones(len(sequences))
            encoded = encode_transcripts(transcripts, len(sequences), self.classes_)
            spans = Segments.from_sequences(lengths, ones)
            supervision = TranscriptSupervision(spans, self.allowed_, encoded)
            supervision.check_feasibility(self.classes_)
            # Score with one state, so that an invalid value raises with its sequence
            # index.
            one = np.ones((1, 1))
            last_emission = np.array([model.emissions[0].n_emissions - 1])
            passes.score(
                [model._replace(startprob=one[0], transmat=one, emission_of=last_emission)],
                sequences,
                threads,
            )
            frames = np.concatenate(sequences.arrays, dtype=float)
            frames[passes.find_outliers(model, sequences, threads)] = np.nan
            emission_model = EmissionModel(
                extract_label_hmms(self._build_graph()), model.emissions, frames
            )
            segments = supervision.align(emission_model, None, threads)
        return sequences.split(self.classes_[segments.labels].repeat(segments.lengths))

    def predict_states(self, X: Any) -> ObjectArray:
        """Return the most likely path of states (behaviour paper, equation 2).

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            Indices into `state_labels_`, of shape (n_frames,), for each sequence.
        """
        sequences, states = self._decode_states(X)
        return sequences.split(states)

    def predict_proba(self, X: Any) -> ObjectArray:
        """Return the probability of each label at each frame, given the whole sequence.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of shape (n_frames, n_classes) for each sequence.
        """
        sequences, posteriors = self._compute_posteriors(X, self._build_model())
        return sequences.split(posteriors)

    def filter_proba(self, X: Any) -> ObjectArray:
        """Return the probability of each label at each frame, given the frames so far.

        In a :class:`HybridHMM`, a frame's window still looks ahead by ``max(context)``.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of shape (n_frames, n_classes) for each sequence.
        """
        model, codes = self._build_model(), self._get_state_codes()
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            filtered = passes.filter_states(model, sequences, threads, None, codes)[1]
        return sequences.split(filtered)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fraction of labelled frames that `predict` labels correctly.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : list of array-like of shape (n_frames,)
            Their true labels. With ``supervision="transcript"``, they may be
            transcripts.
        sample_weight : array-like of shape (n_sequences,), default=None
            The weight of each sequence's frames.

        Returns
        -------
        float
            The accuracy; for transcripts, 1 -
            :func:`~sklearn_seqhmm.metrics.edit_rate`.
        """
        sequences, y_pred = self._predict_labels(X)
        weights = validate_weights(sample_weight, len(sequences))
        lengths = sequences.lengths
        if self.supervision == "transcript":
            y_true, transcript_lengths, _ = validate_transcripts(y, len(sequences))
            if (transcript_lengths != lengths).any():
                check_comparable(y_true, y_pred, "y and the classes")
                reference = Segments.from_labels(y_true, transcript_lengths, weights)
                return 1 - compute_edit_rate(
                    reference, Segments.from_labels(y_pred, lengths, weights)
                )
        y_true, _, is_labelled = validate_frame_labels(y, lengths, partial=True)
        check_comparable(y_true, y_pred, "y and the classes")
        return float(
            np.average(y_pred[is_labelled] == y_true, weights=weights.repeat(lengths)[is_labelled])
        )

    def start_stream(self, **overrides: Any) -> LabelStream:
        """Start labelling a sequence as it arrives.

        Parameters
        ----------
        **overrides
            `max_latency` or `on_timeout`, for this stream alone.

        Returns
        -------
        LabelStream
            An independent stream, with ``update(frames)`` and ``flush()``.
        """
        for name in overrides:
            check_option("A start_stream parameter", name, ["max_latency", "on_timeout"])
        max_latency = overrides.get("max_latency", self.max_latency)
        on_timeout = overrides.get("on_timeout", self.on_timeout)
        check_stream_parameters(max_latency, on_timeout)
        return self._stream_type(
            self._build_penalized_model(max_latency),
            self._build_reader(),
            max_latency,
            on_timeout,
            self.classes_,
            self._get_state_codes(),
            self.allowed_,
            self._generate_motor_by_state(),
        )

    def predict_partial(self, frames: Any, final: bool = False, return_motor: bool = False) -> Any:
        """Feed the next frames to the estimator's internal stream.

        Parameters
        ----------
        frames : array-like of shape (n_frames, n_features)
            Any number of frames.
        final : bool, default=False
            Whether the sequence ends here: decide the remaining frames, and reset.
        return_motor : bool, default=False
            Whether to return the most likely actions too.

        Returns
        -------
        labels : ndarray of shape (n_decided,)
            The labels that this call decided, oldest first. There may be none, or more
            than there were frames.
        motor : ndarray of shape (n_decided, n_motor)
            Their actions. Only with `return_motor`.
        """
        stream = self._stream or self.start_stream()
        result = predict_chunk(stream, frames, final, return_motor)
        self._stream = None if final else stream
        return result

    def reset_stream(self) -> Self:
        """Discard the stream of `predict_partial`, with its undecided frames.

        Returns
        -------
        self
            This estimator.
        """
        self._stream = None
        return self
