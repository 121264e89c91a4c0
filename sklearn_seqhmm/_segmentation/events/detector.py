"""Detect events in long sequences with a classifier of sliding windows."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter
lazy from sklearn.pipeline import Pipeline

from ..._base import SequenceEstimator, reset_before_fit
from ..._classification.classifier import HMMClassifier
from ..._classification.fisher.classifier import FisherHMMClassifier
from ..._data.labels import (
    FrameLabels,
    check_comparable,
    is_missing,
    validate_frame_labels,
    validate_labels,
)
from ..._data.sequences import (
    Layout,
    collect_sequences,
    infer_training_layout,
    split_sequences,
    validate_sequences,
)
from ..._data.weights import validate_weights
from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._parallel import Threads
from ..._preprocessing.lags import convert_lags_to_frames
from ..._serialization import set_module
from ..._typing import Array, FloatArray, IntArray, ObjectArray
from ..._validation import check_integer, check_number, check_option, is_auto
from ...inference import _passes as passes
from ...inference._packing import PrecomputedDensity
from ..decoding_graph import MAX_LABELS
from ..graph.segments import Segments
from .calibration import compute_balanced_weights, fit_calibration, split_single_groups
from .missing_values import Coverage
from .stream import EventStream, predict_chunk
from .window_statistics import StatisticsRegression, fit_statistics_regression
from .windows import EventReader, UnknownLabel, WindowGrid, check_no_infinite_frames

WINDOW_FRACTION = 0.4  # of the median clip
MAX_WINDOW_FRACTION = 0.5  # of any class's median clip, so that two windows fit in it
LATENCY_IN_WINDOWS = 1.5  # the default: a frame's own window, and some look-ahead
MAX_WINDOW_FRAMES = 2**40  # keeps frame indices within int64
MAX_LATENCY_FRAMES = 2**62  # likewise
MEDIAN_KNOWN_NATS = 8  # the log odds of the median known window against unknown_label
UNKNOWN_QUANTILE = 0.05  # of known windows score below the threshold
MAX_PROBABILITY_THRESHOLD = 0.9  # in-sample probabilities are overconfident


@set_module("sklearn_seqhmm")
class EventDetector(SequenceEstimator):
    """Detect and label events in long sequences, after training on labelled clips.

    A sequence classifier is trained on windows of the clips. On a long sequence, an HMM
    with one state per label decodes the probabilities of sliding windows, offline or as
    a stream. :func:`find_segments` converts the frame labels to events.

    Parameters
    ----------
    estimator : sequence classifier with ``predict_proba``, default=None
        None is ``FisherHMMClassifier(lags=())``, averaged with a kernel regression on
        each window's summary statistics. A given estimator is used alone. It receives
        windows as numeric arrays: at most 3,000, but at least one per clip. If its
        ``fit`` takes `groups`, the windows of a clip share a group.
    window : int, default=None
        The frames in a window. None is 0.4 of the median length of a clip, but at most
        half the median of any class. With a label per frame, each run of one label
        counts as a clip.
    hop : int, default=None
        The frames from one window to the next, which share a label. None is a quarter
        of the window.
    unknown_label : label, default=None
        The label for spans that match no class, of the same type as those in `y`. None
        gives every frame a known class.
    max_latency : int, "auto" or None, default="auto"
        The maximum delay of a stream's decision, in frames. "auto" is 1.5 windows. A
        frame always waits for its own window, which can take ``window - 1`` frames.
        With None, a stream gives the labels of `predict`.
    scale : float, default=0.5
        The weight of the emissions relative to the transitions. Lower gives fewer and
        longer events.
    n_jobs : int or None, default=None
        The number of threads that decode, and that the default classifier uses.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier.
    textures_ : dict of ndarray, or None
        The kernel regression, if `estimator` is None. It holds four statistics of each
        feature in each training window.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted, with any `unknown_label` among them.
    temperature_ : float
        The divisor of the classifier's log probabilities. For a
        :class:`FisherHMMClassifier` it is fitted on held-out windows, and else it is 1.
    intercept_ : ndarray of shape (n_known_classes,)
        The offset added to the scaled log probabilities, which removes the effect of
        the class frequencies in training.
    class_prior_ : ndarray of shape (n_known_classes,)
        The prior of those calibrated probabilities, which is divided out. `fit` makes
        it uniform; lower an entry to detect more of that class.
    coverage_ : dict of ndarray
        Each class's mean statistics, and each feature's observed fraction in training.
        They determine the discount on the evidence of a window with missing values.
    window_, hop_ : int
        The window and the hop, in frames.
    startprob_ : ndarray of shape (n_classes,)
        The probability of each label at the start, in proportion to its duration.
    transmat_ : ndarray of shape (n_classes, n_classes)
        The transitions from one hop to the next. A label lasts as long as its clips on
        average, and any other may follow.
    unknown_threshold_ : float
        The value of `score_frames` below which a window favours `unknown_label`: the
        5% quantile over known windows. Raise it to reject more windows. Only with
        `unknown_label`.
    unknown_unit_ : float
        The difference in that score per nat of log odds. Only with `unknown_label`.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if the sequences were DataFrames.

    See Also
    --------
    HybridHMM : Decodes a classifier of single frames.
    sklearn_seqhmm.metrics.event_f1_score : Scores the events.

    Notes
    -----
    `scale` and `max_latency` are read when they are used, so changing them needs no
    refit.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import EventDetector, find_segments
    >>> rng = np.random.default_rng(0)
    >>> clips = [rng.normal(level, size=(50, 2)) for level in [0, 3] * 10]
    >>> detector = EventDetector().fit(clips, ["quiet", "tram"] * 10)
    >>> recording = rng.normal(size=(500, 2))
    >>> recording[200:300] += 3
    >>> [event.label for event in find_segments(detector.predict([recording])[0])]
    ['quiet', 'tram', 'quiet']
    """

    _unsaved = ("_stream",)
    _stream: EventStream | None = None

    def __init__(
        self,
        estimator: Any = None,
        *,
        window: int | None = None,
        hop: int | None = None,
        unknown_label: Any = None,
        max_latency: int | str | None = "auto",
        scale: float = 0.5,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.window = window
        self.hop = hop
        self.unknown_label = unknown_label
        self.max_latency = max_latency
        self.scale = scale
        self.n_jobs = n_jobs

    @reset_before_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the classifier on windows of the clips.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The clips, or longer sequences.
        y : array-like of shape (n_sequences,), or list of array-like
            One label, or a label per frame, for each sequence. What lies between
            events needs a label too, such as "background". None or NaN marks a frame,
            or a sequence, without a label, which is not trained on.
        sample_weight : array-like of shape (n_sequences,), default=None
            The weight of each sequence's windows, which the classifier must accept.

        Returns
        -------
        EventDetector
            This estimator.
        """
        items = collect_sequences(X)
        layout = infer_training_layout(items)
        layout.record(self)
        sequences = check_no_infinite_frames(validate_sequences(items, layout))
        segments, runs = _find_labelled_segments(
            _validate_labels_per_frame(y, sequences.lengths),
            validate_weights(sample_weight, len(sequences)),
        )
        known_classes, codes = np.unique(segments.labels, return_inverse=True)
        self.classes_ = self._build_classes(known_classes)
        self.window_, self.hop_ = grid = self._choose_grid(segments, codes)
        self._resolve_latency(self.max_latency)
        check_number("scale", self.scale, 1e-9)

        windows, segment_indices = grid.extract_training_windows(sequences, segments)
        codes, weights = codes[segment_indices], segments.weights[segment_indices]
        self.coverage_ = Coverage.fit(windows, codes, weights)._asdict()
        groups, fit_weights = segment_indices, weights
        if self.estimator is None or isinstance(self.estimator, FisherHMMClassifier):
            # Unweighted least squares would nearly ignore a rare class.
            fit_weights = compute_balanced_weights(codes, weights)
            groups = split_single_groups(codes, segment_indices)
        self.estimator_ = self._fit_classifier(windows, known_classes[codes], fit_weights, groups)
        self._fit_transitions(runs)
        self.textures_: dict[str, FloatArray] | None = None
        held_out_scores = getattr(self.estimator_, "held_out_scores_", None)
        texture_outputs = None
        if self.estimator is None:
            regression, texture_outputs = fit_statistics_regression(
                windows, codes, fit_weights, groups
            )
            self.textures_ = regression._asdict()
            held_out_scores = texture_outputs.max(axis=1)
            held_out_scores = held_out_scores[~np.isnan(held_out_scores)]
        self.temperature_, self.intercept_ = self._calibrate(codes, weights, texture_outputs)
        self.class_prior_ = np.full(len(known_classes), 1 / len(known_classes))
        if self.unknown_label is not None:
            self._fit_threshold(windows, held_out_scores)
        return self

    def _build_classes(self, known_classes: Array) -> Array:
        """Validate the number of classes; return them with any `unknown_label`."""
        if len(known_classes) < 2:
            raise ValueError(
                "y holds one class only, but a classifier needs at least 2. Add clips "
                "of the background."
            )
        if len(known_classes) > MAX_LABELS:
            raise ValueError(
                f"y holds {len(known_classes)} labels, past the limit of {MAX_LABELS}."
            )
        if self.unknown_label is None:
            return known_classes
        unknown = validate_labels([self.unknown_label], name="unknown_label")
        check_comparable(known_classes, unknown, "y and unknown_label")
        if unknown[0] in known_classes:
            raise ValueError(
                f"unknown_label={self.unknown_label!r} is a class in y; it must be a new label."
            )
        return np.union1d(known_classes, unknown)

    def _choose_grid(self, segments: Segments, codes: IntArray) -> WindowGrid:
        if self.window is None:
            limits = [(WINDOW_FRACTION, segments)] + [
                (MAX_WINDOW_FRACTION, segments.select(codes == code))
                for code in range(codes.max() + 1)
            ]
            window = min(
                int(convert_lags_to_frames(fraction, clips.lengths, clips.weights)[0])
                for fraction, clips in limits
            )
        else:
            window = check_integer("window", self.window, 1, MAX_WINDOW_FRAMES)
        if self.hop is None:
            return WindowGrid(window, max(window // 4, 1))
        hop = check_integer("hop", self.hop, 1, MAX_WINDOW_FRAMES)
        if self.window is not None and hop > window:
            raise ValueError(f"hop={hop} would skip frames: it must be at most window={window}.")
        return WindowGrid(max(window, hop), hop)

    def _fit_classifier(
        self, windows: list[Array], labels: Array, weights: FloatArray, groups: IntArray
    ) -> Any:
        if self.estimator is None:
            estimator = FisherHMMClassifier(lags=(), n_jobs=self.n_jobs)
        else:
            estimator = clone(self.estimator)
        if not hasattr(estimator, "predict_proba"):
            raise ValueError(f"estimator must have predict_proba, got {estimator!r}.")
        options: dict[str, Array] = (
            {"groups": groups} if has_fit_parameter(estimator, "groups") else {}
        )
        if (weights != 1).any():
            if not has_fit_parameter(estimator, "sample_weight"):
                raise ValueError(
                    f"estimator={estimator!r} takes no sample_weight, so sample_weight "
                    "must be None."
                )
            options["sample_weight"] = weights
        estimator.fit(windows, labels, **options)
        if estimator.classes_.tolist() != np.unique(labels).tolist():
            raise ValueError(
                f"estimator has the classes {estimator.classes_}, but must have those "
                f"of y, {np.unique(labels)}."
            )
        return estimator

    def _calibrate(
        self, codes: IntArray, weights: FloatArray, texture_outputs: FloatArray | None
    ) -> tuple[float, FloatArray]:
        """Return `temperature_` and `intercept_`."""
        classifier = self.estimator_
        while isinstance(classifier, Pipeline):
            classifier = classifier[-1]
        if isinstance(classifier, FisherHMMClassifier):
            outputs = classifier.held_out_outputs_
            if texture_outputs is not None:
                outputs = (outputs + texture_outputs) / 2
            slope, intercepts = fit_calibration(outputs, codes, weights)
            return 1 / (slope * classifier.temperature_), intercepts
        if isinstance(classifier, HMMClassifier):  # its temperature also scales its prior
            prior = np.asarray(classifier.class_prior_)
            log_prior = np.log(prior, out=np.zeros(len(prior)), where=prior > 0)
            return 1.0, -log_prior / classifier.temperature_
        return 1.0, -np.log(np.bincount(codes, weights) / weights.sum())

    def _fit_transitions(self, segments: Segments) -> None:
        n_labels = len(self.classes_)
        codes = np.searchsorted(self.classes_, segments.labels)
        counts = np.bincount(codes, segments.weights, n_labels)
        frame_counts = np.bincount(codes, segments.weights * segments.lengths, n_labels)
        # A geometric duration of mean d steps ends with probability 1 / d. The unknown
        # label has no clips, and takes the mean of all.
        rates = np.full(n_labels, counts.sum() / frame_counts.sum())
        np.divide(counts, frame_counts, out=rates, where=counts > 0)
        exits = (self.hop_ * rates).clip(max=0.5)
        self.startprob_ = (1 / exits) / (1 / exits).sum()  # the stationary distribution
        self.transmat_ = np.tile(exits[:, None] / (n_labels - 1), n_labels)
        np.fill_diagonal(self.transmat_, 1 - exits)

    def _fit_threshold(self, windows: list[Array], held_out_scores: FloatArray | None) -> None:
        if held_out_scores is not None:
            scores, max_threshold = held_out_scores, np.inf
        else:
            reader = self._build_reader()
            scores = reader.apply_in_batches(reader.score_familiarity, windows)
            max_threshold = MAX_PROBABILITY_THRESHOLD
        threshold = min(float(np.quantile(scores, UNKNOWN_QUANTILE)), max_threshold)
        self.unknown_threshold_ = threshold
        margin = float(np.median(scores) - threshold)
        self.unknown_unit_ = max(margin / MEDIAN_KNOWN_NATS, 1e-3)

    def _resolve_latency(self, max_latency: object) -> int | None:
        if max_latency is None:
            return None
        if is_auto(max_latency):
            return int(LATENCY_IN_WINDOWS * self.window_)
        return check_integer("max_latency", max_latency, 0, MAX_LATENCY_FRAMES)

    def _build_reader(self) -> EventReader:
        self._check_fitted()
        unknown = None
        if hasattr(self, "unknown_threshold_"):
            column = int(np.isin(self.classes_, self.estimator_.classes_).argmin())
            unknown = UnknownLabel(column, self.unknown_threshold_, self.unknown_unit_)
        return EventReader(
            Layout.from_estimator(self),
            WindowGrid(self.window_, self.hop_),
            self.estimator_,
            StatisticsRegression(**self.textures_) if self.textures_ else None,
            self.temperature_,
            self.intercept_,
            self.class_prior_,
            check_number("scale", self.scale, 1e-9),
            unknown,
            Coverage(**self.coverage_),
            self.transmat_.diagonal(),
        )

    def _build_model(self) -> Model:
        return Model(self.startprob_, self.transmat_, (PrecomputedDensity(len(self.classes_)),))

    def _run_inference(
        self, inference_pass: Callable[[Model, Sequences, Threads], Array], X: Any
    ) -> tuple[Sequences, Array]:
        """Run `inference_pass` on the steps; return sequences and frame results."""
        reader = self._build_reader()
        sequences = reader.validate_frames(X)
        score_windows = partial(
            reader.compute_log_likelihoods, for_viterbi=inference_pass is passes.decode_states
        )
        log_likelihoods = reader.apply_in_batches(score_windows, reader.iterate_windows(sequences))
        steps = Sequences(
            split_sequences(log_likelihoods, reader.grid.count_steps(sequences.lengths))
        )
        result = inference_pass(self._build_model(), steps, Threads(self.n_jobs))
        return sequences, reader.grid.repeat_per_frame(result, sequences.lengths)

    def predict(self, X: Any) -> ObjectArray:
        """Label each frame, given the whole of its sequence.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences, of any length.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of labels, of shape (n_frames,), for each sequence.
        """
        sequences, states = self._run_inference(passes.decode_states, X)
        return sequences.split(self.classes_.take(states))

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
        sequences, posteriors = self._run_inference(passes.compute_posteriors, X)
        return sequences.split(posteriors)

    def score_frames(self, X: Any) -> ObjectArray:
        """Return the similarity of each frame's window to its closest known class.

        `unknown_threshold_` applies to this score. By default it is the maximum output
        of the kernel regression. With an `estimator`, it is its ``score_samples`` if it
        has ``held_out_scores_``, as :class:`FisherHMMClassifier` does, and otherwise
        its maximum probability.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of shape (n_frames,) for each sequence. Low means unknown.
        """
        reader = self._build_reader()
        sequences = reader.validate_frames(X)
        scores = reader.apply_in_batches(
            reader.score_familiarity, reader.iterate_windows(sequences)
        )
        return sequences.split(reader.grid.repeat_per_frame(scores, sequences.lengths))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fraction of labelled frames that `predict` labels correctly.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : array-like of shape (n_sequences,), or list of array-like
            One label, or a label per frame, for each sequence.
        sample_weight : array-like of shape (n_sequences,), default=None
            The weight of each sequence's frames.

        Returns
        -------
        float
            The accuracy over all the labelled frames.
        """
        sequences, states = self._run_inference(passes.decode_states, X)
        y_true, lengths, is_labelled = _validate_labels_per_frame(y, sequences.lengths)
        check_comparable(y_true, self.classes_, "y and the classes")
        weights = validate_weights(sample_weight, len(sequences)).repeat(lengths)
        is_correct = self.classes_[states[is_labelled]] == y_true
        return float(np.average(is_correct, weights=weights[is_labelled]))

    def start_stream(self, **overrides: Any) -> EventStream:
        """Start labelling a sequence as it arrives.

        Parameters
        ----------
        **overrides
            `max_latency`, for this stream alone.

        Returns
        -------
        EventStream
            An independent stream, with ``update(frames)`` and ``flush()``.
        """
        for name in overrides:
            check_option("A start_stream parameter", name, ["max_latency"])
        reader = self._build_reader()
        max_latency = self._resolve_latency(overrides.get("max_latency", self.max_latency))
        return EventStream(self._build_model(), reader, max_latency, self.classes_)

    def predict_partial(self, frames: Any, final: bool = False) -> Array:
        """Feed the next frames to the estimator's internal stream.

        Parameters
        ----------
        frames : array-like of shape (n_frames, n_features)
            Any number of frames.
        final : bool, default=False
            Whether the sequence ends here: decide the remaining frames, and reset.

        Returns
        -------
        ndarray of shape (n_decided,)
            The labels that this call decided, oldest first. There may be none, or more
            than there were frames.
        """
        stream = self._stream or self.start_stream()
        labels = predict_chunk(stream, frames, final)
        self._stream = None if final else stream
        return labels

    def reset_stream(self) -> Self:
        """Discard the stream of `predict_partial`, with its undecided frames.

        Returns
        -------
        self
            This estimator.
        """
        self._stream = None
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags


def _validate_labels_per_frame(y: Any, lengths: IntArray) -> FrameLabels:
    """Read one label, or one per frame, for each sequence. Any may be missing."""
    sequence_labels = y
    if not isinstance(y, list | tuple):
        sequence_labels = np.asarray(y) if hasattr(y, "__array__") else []
        if np.ndim(sequence_labels) == 0 or np.shape(sequence_labels)[1:] == (1,):  # or a column
            sequence_labels = []
    if not any(np.ndim(label) for label in sequence_labels) and not (
        is_missing(np.array(sequence_labels, object)).any()
    ):
        labels = validate_labels(y, len(lengths)).repeat(lengths)
        return FrameLabels(labels, lengths, np.ones(len(labels), bool))
    if len(sequence_labels) == len(lengths) and not all(
        np.ndim(label) for label in sequence_labels
    ):
        pairs = zip(sequence_labels, lengths, strict=True)
        y = [label if np.ndim(label) else np.full(length, label) for label, length in pairs]
    return validate_frame_labels(y, lengths, partial=True)


def _find_labelled_segments(labels: FrameLabels, weights: FloatArray) -> tuple[Segments, Segments]:
    """Return the labelled segments, and the runs merged across unlabelled frames.

    The segments give the training windows. The runs give the durations, since a label
    need not end where its annotation does.
    """
    classes, labelled_codes = np.unique(labels.joined, return_inverse=True)
    codes = np.full(len(labels.is_labelled), -1)
    codes[labels.is_labelled] = labelled_codes
    segments = Segments.from_labels(codes, labels.lengths, weights)
    segments = segments.select(segments.labels >= 0)
    is_run_start = np.diff([segments.labels, segments.sequences], prepend=-1).any(axis=0)
    segments = segments._replace(labels=classes[segments.labels])
    runs = segments.select(is_run_start)
    ends = (segments.begins + segments.lengths)[np.roll(is_run_start, -1)]
    return segments, runs._replace(lengths=ends - runs.begins)
