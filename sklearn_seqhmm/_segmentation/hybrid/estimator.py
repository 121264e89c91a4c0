"""A hybrid HMM whose emission scores come from any tabular classifier."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags, get_tags
lazy from sklearn.ensemble import HistGradientBoostingClassifier
lazy from sklearn.impute import SimpleImputer
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import MaxAbsScaler

from ..._base import reset_before_fit
from ..._data.categories import (
    CategoryEncoder,
    find_categories,
    join_tables,
    list_categorical_columns,
)
from ..._data.labels import validate_classes
from ..._data.numeric_text import check_numeric_text, describe_cell
from ..._data.seeds import resolve_seed
from ..._data.sequences import collect_sequences, infer_training_layout
from ..._data.weights import validate_weights
from ..._serialization import set_module
from ..._typing import Array, IntArray, RandomStateLike
from ..._validation import check_integer
from ...inference._packing import PrecomputedDensity
from ..frame_labeller import FrameLabeller
from ..graph.label_graph import make_one_state_hmms
from ..supervision.imputation import estimate_exit_probabilities
from ..tuning import DecodingParameters
from .window_trainer import WindowTrainer
from .windows import ContextWindows, WindowReader, WindowStream

MAX_OFFSET_FRAMES = 10**6  # bounds the buffer of a stream
MAX_DENSE_CATEGORIES = 512  # with more, one-hot windows are sparse if possible
MAX_DENSE_VALUES = 2**30  # 8 GiB of windows, if the classifier takes no sparse input


@set_module("sklearn_seqhmm")
class HybridHMM(FrameLabeller):
    """Label each frame with a tabular classifier, and smooth the labels with an HMM.

    The classifier receives each frame concatenated with its context frames. The HMM
    then decodes with ``scale * (log p(label | frames) - prior_weight * log p(label))``
    as its emission log-likelihood, offline or as a stream.

    Parameters
    ----------
    estimator : classifier with ``predict_proba``, default=None
        None is a :class:`~sklearn.ensemble.HistGradientBoostingClassifier`. Columns of
        text or of a categorical dtype reach it one-hot encoded, and missing values as
        NaN. With over 512 categories its input is sparse, if it takes that, and None
        is a logistic regression. Fractional numbers stored as text are read as numbers,
        and a text cell in a numeric column raises an error.
    context : sequence of int, default=(0,)
        The offsets of the frames in a context window. A sequence is padded with its
        first and last frames. A positive offset adds to a stream's latency.
    scale : float or "auto", default="auto"
        The weight of the emissions relative to the transitions (the acoustic scale).
        Below 1 is best if adjacent frames are correlated. "auto" is selected on
        held-out training frames, for which the classifier is also fitted on each half
        of the data.
    prior_weight : float or "auto", default="auto"
        The exponent of the label prior that is divided out. Higher favours rare labels.
        "auto" is selected with `scale`.
    supervision : {"frames", "transcript"}, default="frames"
        What `y` holds for each sequence: a label for each frame, with None or NaN where
        it is not known; or the labels in order, without their times.
    syntax : list of (label, label), default=None
        The allowed (from, to) label transitions. Self-transitions are always allowed.
        None allows all.
    syntax_order : {2, 3}, default=2
        With 3, the next label depends on the last two.
    duration : {"geometric", "explicit"}, default="geometric"
        "explicit" learns a duration distribution for each label (a hidden semi-Markov
        model).
    switch_penalty : float or "auto", default="auto"
        The penalty per label change, in nats, in `predict` and in streams. It affects
        no probability or likelihood. "auto" is selected on held-out training frames,
        and means 0 for the posterior decoder.
    decoder : {"viterbi", "posterior"}, default="viterbi"
        Whether `predict` returns the Viterbi path, or maximizes the expected frame
        accuracy subject to the syntax. Streams always use Viterbi decoding.
    max_latency : int or None, default=10
        The maximum delay of a stream's decision, in frames, beyond the largest offset.
    on_timeout : {"oldest", "window"}, default="oldest"
        Whether a timeout decides only the oldest frame, or all undecided frames.
    n_jobs : int or None, default=None
        The number of threads that decode. The classifier has its own setting.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the default classifier. None is the seed 0.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier.
    context_ : ndarray of shape (n_offsets,)
        The offsets that it was fitted with.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_prior_ : ndarray of shape (n_classes,)
        Each label's fraction of the frames.
    scale_, prior_weight_, switch_penalty_ : float
        The selected or given values.
    switch_delay_ : float
        As in :class:`SensoryMotorHMM`.
    categories_ : list
        The categories of each column that has them, and None for the others.
    is_sparse_ : bool
        Whether the classifier is given sparse matrices.
    allowed_, startprob_, edges_, edge_probabilities_, state_labels_, state_emissions_
        The decoding graph, as in :class:`SensoryMotorHMM`.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if the sequences were DataFrames.

    See Also
    --------
    SensoryMotorHMM : The same decoding graph, with generative emissions.

    Notes
    -----
    `scale`, `prior_weight`, `switch_penalty`, `decoder` and the stream parameters are
    read when they are used, so changing them needs no refit, unless it is to "auto".

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_seqhmm import HybridHMM
    >>> y = np.tile(np.repeat([0, 1], 50), (8, 1))
    >>> X = y[:, :, None] + np.random.default_rng(0).normal(size=(8, 100, 1))
    >>> model = HybridHMM(LogisticRegression(), context=(-1, 0, 1)).fit(X[:6], y[:6])
    >>> model.score(X[6:], y[6:]) > 0.9
    True
    """

    _stream_type = WindowStream
    _tunable_parameters = ("scale", "switch_penalty", "prior_weight")
    _default_decoding = DecodingParameters(0.5, 0.5, 0.0)

    def __init__(
        self,
        estimator: Any = None,
        *,
        context: Sequence[int] = (0,),
        scale: float | str = "auto",
        prior_weight: float | str = "auto",
        supervision: str = "frames",
        syntax: Any = None,
        syntax_order: int = 2,
        duration: str = "geometric",
        switch_penalty: float | str = "auto",
        decoder: str = "viterbi",
        max_latency: int | None = 10,
        on_timeout: str = "oldest",
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
    ) -> None:
        self.estimator = estimator
        self.context = context
        self.scale = scale
        self.prior_weight = prior_weight
        self.supervision = supervision
        self.syntax = syntax
        self.syntax_order = syntax_order
        self.duration = duration
        self.switch_penalty = switch_penalty
        self.decoder = decoder
        self.max_latency = max_latency
        self.on_timeout = on_timeout
        self.n_jobs = n_jobs
        self.random_state = random_state

    @reset_before_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the classifier on context windows, and the transitions on the labels.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : list of array-like of shape (n_frames,)
            The label of each frame, or a transcript; see `supervision`.
        sample_weight : array-like of shape (n_sequences,), default=None
            The weight of each sequence's frames, which the classifier must accept.

        Returns
        -------
        HybridHMM
            This estimator.
        """
        items = collect_sequences(X)
        layout = infer_training_layout(items)
        layout.record(self)
        table, lengths = join_tables(items, layout, list(range(layout.n_features)))
        weights = validate_weights(sample_weight, len(items))
        supervision = self._fit_supervision(y, lengths, weights)
        frame_indices = supervision.spans.get_frame_indices()
        self.context_ = self._validate_context()
        declared = list_categorical_columns(items, layout)
        describe_row = partial(describe_cell, lengths, frame_indices)
        self.categories_ = [
            _detect_categories(
                values[frame_indices], layout.describe(column), column in declared, describe_row
            )
            for column, values in enumerate(table.T)
        ]
        estimator = self._choose_classifier(len(frame_indices))
        windows = self._build_windows()
        trainer = WindowTrainer(
            estimator,
            self.estimator is None,
            windows,
            windows.encode_features(table[:, windows.encoder.columns], lengths),
            lengths,
            self.classes_,
        )
        segments = trainer.impute_segments(supervision.drop_distant_frames(), self.n_jobs)
        self.estimator_ = trainer.train(segments)
        frame_counts = np.bincount(segments.labels, segments.weights * segments.lengths)
        self.class_prior_ = frame_counts / frame_counts.sum()
        label_hmms = make_one_state_hmms(estimate_exit_probabilities(segments, self.allowed_))
        self._fit_graph(label_hmms, segments)
        score_held_out = partial(trainer.score_held_out, segments)
        self._tune_decoding(label_hmms, segments, score_held_out, np.log(self.class_prior_))
        return self

    def _validate_context(self) -> IntArray:
        if np.ndim(self.context) != 1 or not len(self.context):
            raise ValueError(f"context must be a non-empty list of offsets, got {self.context!r}.")
        name = "Each offset in context"
        return np.array(
            [check_integer(name, k, -MAX_OFFSET_FRAMES, MAX_OFFSET_FRAMES) for k in self.context]
        )

    def _choose_classifier(self, n_frames: int) -> Any:
        """Return the unfitted classifier, and set `is_sparse_`."""
        validate_classes(self.classes_)
        n_categories = sum(
            len(categories) for categories in self.categories_ if categories is not None
        )
        is_wide = n_categories > MAX_DENSE_CATEGORIES
        if self.estimator is not None:
            estimator = clone(self.estimator)
        elif is_wide:  # boosting takes no sparse input
            estimator = make_pipeline(
                SimpleImputer(keep_empty_features=True),
                MaxAbsScaler(),
                LogisticRegression(alpha=0.1, max_iter=1000),
            )
        else:
            # Early stopping would validate on frames adjacent to its training frames.
            estimator = HistGradientBoostingClassifier(
                early_stopping=False,
                l2_regularization=1.0,
                random_state=resolve_seed(self.random_state),
            )
        if not hasattr(estimator, "predict_proba"):
            raise ValueError(f"estimator must have predict_proba, got {estimator!r}.")
        self.is_sparse_ = is_wide and (
            self.estimator is None or get_tags(estimator).input_tags.sparse
        )
        n_values = n_frames * self._build_windows().width
        if is_wide and not self.is_sparse_ and n_values > MAX_DENSE_VALUES:
            raise ValueError(
                f"With {n_categories:,} categories, the windows hold {n_values:,} "
                f"values, past the limit of {MAX_DENSE_VALUES:,}. Use an estimator "
                "that takes sparse input."
            )
        return estimator

    def _build_windows(self) -> ContextWindows:
        categories = self.categories_
        columns = sorted(range(len(categories)), key=lambda column: categories[column] is not None)
        encoder = CategoryEncoder.from_estimator(
            self, columns, [categories[column] for column in columns]
        )
        return ContextWindows(encoder, self.context_, self.is_sparse_)

    def _build_emissions(self) -> tuple[tuple[PrecomputedDensity], None]:
        return (PrecomputedDensity(len(self.classes_)),), None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    def _build_reader(self) -> WindowReader:
        scale, prior_weight, _ = self._resolve_decoding()
        bias = prior_weight * np.log(self.class_prior_)
        return WindowReader(self._build_windows(), self.estimator_, scale, bias)


def _detect_categories(
    values: Array, name: str, is_declared: bool, describe_row: Callable[[int], str]
) -> Array | None:
    """Return the categories of a text or declared categorical column, else None."""
    is_text = values.dtype.kind in "US"
    if values.dtype.kind == "O":
        is_text = any(isinstance(value, str) for value in values)
    if not is_declared and (not is_text or check_numeric_text(values, name, describe_row)):
        return None
    categories = find_categories(values, name, None)
    return categories if len(categories) else None
