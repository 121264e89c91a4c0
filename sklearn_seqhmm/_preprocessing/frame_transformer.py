"""Apply a scikit-learn transformer to every frame."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter
lazy from scipy import sparse
lazy from sklearn.frozen import FrozenEstimator

from .._base import SequenceTransformer, reset_before_fit
from .._data.data_frames import get_column_labels, is_data_frame
from .._data.frames import concatenate_frames, copy_chunk, count_repeats
from .._data.labels import broadcast_targets
from .._data.sequences import (
    Layout,
    RawSequences,
    collect_sequences,
    infer_training_layout,
    is_empty_chunk,
    split_sequences,
)
from .._data.weights import validate_weights
from .._serialization import set_module
from .._typing import Array, BoolArray, IntArray
from .sparse_output import configure_sparse_output, is_data_frame_output_enabled

TRANSCRIPT_ERROR_MESSAGE = (
    "The transformer needs a label per frame or per sequence, but the lengths in y "
    "differ from those of the sequences. Transcripts do not tell which frame has "
    "which label: use an unsupervised transformer, such as PCA."
)


def _can_invert(self: FrameTransformer) -> bool:
    return hasattr(getattr(self, "transformer_", self.transformer), "inverse_transform")


@set_module("sklearn_seqhmm")
class FrameTransformer(SequenceTransformer):
    """Apply a transformer of tables, such as a scaler or PCA, to every frame.

    The transformer sees the frames of all the sequences as the rows of one table. If
    the sequences have named columns, that is a pandas DataFrame, so that a
    :class:`~sklearn.compose.ColumnTransformer` can choose them by name or by dtype.

    Sparse output is made dense. The output sequences are DataFrames if the
    transformer itself returns DataFrames, as after its own
    ``set_output(transform="pandas")``.

    Parameters
    ----------
    transformer : estimator
        It must return one output row for each input row. Wrap a fitted one in
        :class:`~sklearn.frozen.FrozenEstimator` to prevent refitting.

    Attributes
    ----------
    transformer_ : estimator
        The fitted clone of `transformer`.
    n_features_in_ : int
        The number of features in a frame.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if the sequences were DataFrames.
    n_features_out_ : int
        The number of features in a transformed frame.
    feature_names_out_ : ndarray of shape (n_features_out_,)
        Their names, if the transformer gives DataFrames.
    is_sparse_ : bool
        Whether the transformer gives sparse matrices. It then runs without
        scikit-learn's global ``transform_output``, which does not support them.

    Examples
    --------
    >>> from sklearn.preprocessing import MinMaxScaler
    >>> from sklearn_seqhmm import FrameTransformer
    >>> X = [[[0], [2], [4]], [[8], [6]]]
    >>> scaled = FrameTransformer(MinMaxScaler()).fit_transform(X)
    >>> [frames.ravel().tolist() for frames in scaled]
    [[0.0, 0.25, 0.5], [1.0, 0.75]]
    """

    # With metadata routing on, sample_weight is requested by default.
    __metadata_request__fit = {"sample_weight": True}  # noqa: RUF012

    def __init__(self, transformer: BaseEstimator) -> None:
        self.transformer = transformer

    @reset_before_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the transformer to the frames of all the sequences.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : array-like of shape (n_sequences,), or a list of arrays, default=None
            A label for each sequence or for each frame, if the transformer needs them.
            It is then fitted on the labelled frames alone, and cannot take transcripts.
            Any other transformer is fitted on all the frames.
        sample_weight : array-like of shape (n_sequences,), default=None
            The weight of each sequence's frames; 0 excludes them. If the transformer
            does not accept weights, frames are repeated in proportion. That is exact
            for integers, until the table has grown tenfold and past 2**20 frames.

        Returns
        -------
        FrameTransformer
            This transformer.
        """
        self._fit_rows(*self._prepare_fit(collect_sequences(X), y), sample_weight)
        return self

    @reset_before_fit
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit the transformer, and transform the same sequences.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : array-like of shape (n_sequences,), or a list of arrays, default=None
            As for `fit`.
        sample_weight : array-like of shape (n_sequences,), default=None
            As for `fit`.

        Returns
        -------
        ndarray
            See `transform`.
        """
        items = collect_sequences(X)
        table, targets, lengths, is_used = self._prepare_fit(items, y)
        can_fit_transform = hasattr(self.transformer, "fit_transform") and is_used.all()
        if sample_weight is not None or not can_fit_transform:
            self._fit_rows(table, targets, lengths, is_used, sample_weight)
            return self.transform(items)
        output = self._run_fit(
            lambda rows: self.transformer_.fit_transform(rows, targets), table, targets, len(table)
        )
        return _split_output(output, lengths, items)

    def transform(self, X: Any) -> np.ndarray:
        """Transform every frame.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray
            An ``(n_sequences,)`` object array of ``(n_frames, n_features_out_)``
            sequences or, for a 3-D `X`, one 3-D array.
        """
        self._check_fitted()
        with configure_sparse_output(self.is_sparse_):
            return _apply_to_frames(self.transformer_.transform, X, Layout.from_estimator(self))

    @available_if(_can_invert)  # type: ignore[untyped-decorator]
    def inverse_transform(self, X: Any) -> np.ndarray:
        """Apply the transformer's `inverse_transform` to every frame.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features_out_)
            Transformed sequences.

        Returns
        -------
        ndarray
            Sequences of `n_features_in_` features, in the form that `transform` gives.
        """
        self._check_fitted()
        names = list(getattr(self, "feature_names_out_", ())) or None
        layout = Layout(self.n_features_out_, names, "inverse_transform")
        return _apply_to_frames(self.transformer_.inverse_transform, X, layout)

    def start_stream(self) -> FrameStream:
        """Start to transform a sequence that arrives in chunks.

        Returns
        -------
        FrameStream
            An independent stream. Its ``update(frames)`` returns those frames
            transformed, as an ``(n_frames, n_features_out_)`` array, and ``flush()``
            returns an empty array.
        """
        self._check_fitted()
        return FrameStream(
            self.transformer_, Layout.from_estimator(self), self.n_features_out_, self.is_sparse_
        )

    def _prepare_fit(
        self, items: RawSequences, y: Any
    ) -> tuple[Any, Array | None, IntArray, BoolArray]:
        """Clone the transformer, and validate the data.

        Return the training frames, their targets, the sequence lengths, and a mask of
        the training frames among all frames.
        """
        if not all(hasattr(self.transformer, name) for name in ("fit", "transform")):
            raise ValueError(
                "transformer must have fit and transform, as StandardScaler() does, "
                f"but is {self.transformer!r}. FunctionTransformer wraps a function."
            )
        self.transformer_ = clone(self.transformer)
        layout = infer_training_layout(items)
        layout.record(self)
        table, lengths = concatenate_frames(items, layout)
        labels = None if y is None else broadcast_targets(y, lengths)
        if labels is not None and labels.is_labelled.all():
            return table, labels.joined, lengths, labels.is_labelled
        if y is None or not _is_supervised(self.transformer_):
            return table, None, lengths, np.ones(len(table), bool)
        if labels is None:
            raise ValueError(TRANSCRIPT_ERROR_MESSAGE)
        if not labels.is_labelled.any():
            raise ValueError("The transformer needs labels, but all labels in y are missing.")
        table = table.take(np.flatnonzero(labels.is_labelled), axis=0)
        return table, labels.joined, lengths, labels.is_labelled

    def _fit_rows(
        self,
        table: Any,
        targets: Array | None,
        lengths: IntArray,
        is_used: BoolArray,
        sample_weight: Any,
    ) -> None:
        fit_params = {}
        if sample_weight is not None:
            sequence_weights = validate_weights(sample_weight, len(lengths))
            weights = sequence_weights.repeat(lengths)[is_used]
            rows = np.flatnonzero(weights)
            if not len(rows):
                raise ValueError("sample_weight is zero for every labelled frame.")
            if not has_fit_parameter(self.transformer_, "sample_weight"):
                rows = np.repeat(rows, count_repeats(weights[rows]))
            elif not _is_weight_request_disabled(self.transformer_):
                fit_params = {"sample_weight": weights[rows]}
            table = table.take(rows, axis=0)
            targets = None if targets is None else targets[rows]

        def fit_and_transform_first_row(rows: Any) -> Any:
            first = rows[:1].copy()  # `fit` may modify `rows` in place
            self.transformer_.fit(rows, targets, **fit_params)
            return self.transformer_.transform(first)

        self._run_fit(fit_and_transform_first_row, table, targets, 1)

    def _run_fit(
        self, fit: Callable[[Any], Any], table: Any, targets: Array | None, n_output_rows: int
    ) -> Any:
        """Call `fit` on `table`; record the output's format, and return it dense."""
        # No tag declares sparse output, so only the failure reveals it.
        can_retry = is_data_frame_output_enabled()
        with _add_transcript_hint(self.transformer_, targets):
            try:
                output = fit(table.copy() if can_retry else table)
                self.is_sparse_ = sparse.issparse(output)
            except ValueError as error:
                if not (can_retry and "sparse" in str(error).lower()):
                    raise
                self.transformer_, self.is_sparse_ = clone(self.transformer), True
                with configure_sparse_output(True):
                    output = fit(table)
        output = _to_dense(output, n_output_rows)
        self.n_features_out_ = output.shape[1]
        names = get_column_labels(output)
        if Layout(output.shape[1], names).has_text_names:
            self.feature_names_out_ = np.array(names, dtype=object)
        return output


class FrameStream:
    """The state of a streamed sequence, from `FrameTransformer.start_stream`."""

    def __init__(
        self, transformer: BaseEstimator, layout: Layout, n_features_out: int, is_sparse: bool
    ) -> None:
        self._transformer, self._layout = deepcopy(transformer), layout
        self._n_features_out, self._is_sparse = n_features_out, is_sparse

    def update(self, frames: Any) -> np.ndarray:
        """Transform the next chunk.

        Parameters
        ----------
        frames : array-like of shape (n_frames, n_features)
            Any number of frames.

        Returns
        -------
        ndarray of shape (n_frames, n_features_out)
            The same frames, transformed.
        """
        table = () if is_empty_chunk(frames) else copy_chunk(frames, self._layout)
        if not len(table):  # scikit-learn's transformers reject empty input
            return self.flush()
        with configure_sparse_output(self._is_sparse):
            output = self._transformer.transform(table)
        return np.asarray(_to_dense(output, len(table)))

    def flush(self) -> np.ndarray:
        """End the sequence.

        Returns
        -------
        ndarray of shape (0, n_features_out)
            An empty array, since no frames are buffered.
        """
        return np.empty((0, self._n_features_out))


def _is_supervised(estimator: object) -> bool:
    """Return whether `estimator`, or any estimator nested in it, requires `y`.

    The tags of a pipeline, union or selector do not reflect its nested estimators.
    """
    if isinstance(estimator, list | tuple):
        return any(map(_is_supervised, estimator))
    if not isinstance(estimator, BaseEstimator) or isinstance(estimator, FrozenEstimator):
        return False
    if callable(score := getattr(estimator, "score_func", None)):  # as in SelectKBest
        return all(
            parameter.default is not None
            for parameter in [*signature(score).parameters.values()][1:2]
        )
    nested = list(estimator.get_params(deep=False).values())
    # Only a selector passes y to a nested predictor; an imputer, for example, does not.
    if not isinstance(estimator, SelectorMixin):
        nested = [
            parameter
            for parameter in nested
            if isinstance(parameter, list | tuple) or hasattr(parameter, "transform")
        ]
    return get_tags(estimator).target_tags.required or _is_supervised(nested)


@contextmanager
def _add_transcript_hint(transformer: BaseEstimator, targets: Array | None) -> Iterator[None]:
    """Add a hint to a ValueError for 2-D targets, which may be transcripts.

    Numeric transcripts of equal length are indistinguishable from multi-output targets.
    """
    try:
        yield
    except ValueError as error:
        if targets is None or targets[0].size == 1 or not _is_supervised(transformer):
            raise
        raise ValueError(f"{error}\nIf y holds transcripts: {TRANSCRIPT_ERROR_MESSAGE}") from error


def _is_weight_request_disabled(transformer: BaseEstimator) -> bool:
    """Return whether ``set_fit_request(sample_weight=False)`` was called."""
    request = get_routing_for_object(transformer)
    if isinstance(request, MetadataRouter):  # its own request is one of its routes
        request = getattr(dict(request).get("$self_request"), "router", None)
    fit = getattr(request, "fit", None)
    return fit is not None and fit.requests.get("sample_weight") is False


def _apply_to_frames(method: Callable[[Any], object], X: Any, layout: Layout) -> Array:
    items = collect_sequences(X)
    table, lengths = concatenate_frames(items, layout)
    return _split_output(_to_dense(method(table), len(table)), lengths, items)


def _to_dense(output: Any, n_frames: int) -> Any:
    """Return a transformer's output as a 2-D array or a DataFrame."""
    if not is_data_frame(output):
        output = output.toarray() if sparse.issparse(output) else np.asarray(output)
        output = output[:, None] if output.ndim == 1 else output
    if len(output.shape) != 2 or len(output) != n_frames:
        raise ValueError(
            "The transformer must return one row per frame, but transformed "
            f"{n_frames} frames into shape {output.shape}."
        )
    return output


def _split_output(output: Any, lengths: IntArray, items: RawSequences) -> Array:
    if isinstance(items, np.ndarray) and isinstance(output, np.ndarray):
        return output.reshape(*items.shape[:2], -1)
    return split_sequences(output, lengths)
