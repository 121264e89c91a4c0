"""Append forward and backward differences to each frame."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np

from .._base import SequenceTransformer, reset_before_fit
from .._data.columns import to_column_list
from .._data.infinity import check_no_infinity
from .._data.readers import Reader
from .._data.sequences import Layout, collect_sequences, infer_training_layout, validate_sequences
from .._data.weights import validate_weights
from .._serialization import set_module
from .._streaming.base import Stream
from .._typing import Array, FloatArray, IntArray
from .._validation import check_integer, check_number, check_option

MAX_LAG_COUNT = 100  # each lag adds two columns per feature
MAX_LAG_FRAMES = 10**9  # keeps index arithmetic from overflowing
MIN_LAG_FRACTION = 1e-9  # of the median length; excludes 0


@set_module("sklearn_seqhmm")
class LagTransformer(SequenceTransformer):
    """Append to each frame its differences from later and earlier frames.

    For each lag k, a frame gains ``x[t + k] - x[t]`` and ``x[t] - x[t - k]``. Beyond
    either end of a sequence, the edge frame is repeated. A difference with NaN is NaN.

    Parameters
    ----------
    lags : int, float or a list of them, default=1
        An integer counts frames. A float is a fraction, up to 1, of the median length
        in training, and gives at least one frame.
    time : bool, default=False
        Also append the position in the sequence, from 0 to 1. Disables streaming.

    Attributes
    ----------
    lags_ : ndarray of shape (n_lags,)
        The lags, in frames.
    n_features_in_ : int
        The number of features in a frame.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if the sequences were DataFrames.

    See Also
    --------
    FisherHMMClassifier : A classifier that uses lags.

    Examples
    --------
    >>> from sklearn_seqhmm import LagTransformer
    >>> LagTransformer(1).fit_transform([[[0], [1], [4]]])[0].tolist()
    [[0.0, 1.0, 0.0], [1.0, 3.0, 1.0], [4.0, 0.0, 3.0]]
    """

    def __init__(self, lags: Any = 1, *, time: bool = False) -> None:
        self.lags = lags
        self.time = time

    @reset_before_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Convert the lags to frame counts, and record the columns.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_sequences,), default=None
            The weight of each sequence in the median length.

        Returns
        -------
        LagTransformer
            This transformer.
        """
        check_option("time", self.time, [True, False])
        layout = infer_training_layout(items := collect_sequences(X))
        lengths = validate_sequences(items, layout).lengths
        self.lags_ = convert_lags_to_frames(
            self.lags, lengths, validate_weights(sample_weight, len(items))
        )
        layout.record(self)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Append the differences, and any position.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            For each sequence, frames of ``n_features * (1 + 2 * n_lags) + time``
            columns: the input features, the forward and backward differences for each
            lag, and the position.
        """
        self._check_fitted()
        sequences = validate_sequences(X, Layout.from_estimator(self))
        frames = np.concatenate(sequences.arrays, dtype=float)
        check_no_infinity(frames, sequences.lengths)
        return sequences.split(append_lags(frames, sequences.lengths, self.lags_, self.time))

    def start_stream(self) -> LagStream:
        """Start to transform a sequence that arrives in chunks.

        Returns
        -------
        LagStream
            An independent stream, with ``update(frames)`` and ``flush()``. Its latency
            in frames is the longest lag.
        """
        self._check_fitted()
        if self.time:
            raise ValueError("time=True cannot stream: it needs a sequence's length.")
        return LagStream(self.lags_.copy(), Reader(Layout.from_estimator(self)))


class LagStream(Stream):
    """The state of a streamed sequence, from :meth:`LagTransformer.start_stream`."""

    def __init__(self, lags: IntArray, reader: Reader) -> None:
        super().__init__()
        self._lags, self._reader = lags, reader
        self._frames = reader.read_chunk(None)
        self._n_emitted = 0  # leading frames already returned, retained as context

    def update(self, frames: Any) -> np.ndarray:
        """Process the next frames. If the call raises, the stream is unchanged.

        Parameters
        ----------
        frames : array-like of shape (n_frames, n_features)
            Any number of frames.

        Returns
        -------
        ndarray
            The transformed frames whose longest lag has now arrived.
        """
        return self._run_atomically(self._advance, frames, self._lags.max(initial=0))

    def flush(self) -> np.ndarray:
        """End the sequence, and reset the stream.

        Returns
        -------
        ndarray
            The remaining buffered frames.
        """
        return self._run_atomically(self._advance, None, 0)

    def _advance(self, frames: Any, context_width: int) -> FloatArray:
        chunk = check_no_infinity(self._reader.read_chunk(frames))
        buffered = np.concatenate([self._frames, chunk], dtype=float)
        rows = slice(self._n_emitted, max(len(buffered) - context_width, self._n_emitted))
        first = max(rows.stop - context_width, 0)
        self._frames, self._n_emitted = buffered[first:].copy(), rows.stop - first
        return append_lags(buffered, np.array([len(buffered)]), self._lags, False, rows)


def convert_lags_to_frames(lags: Any, lengths: IntArray, weights: FloatArray) -> IntArray:
    """Convert `lags` to frames; a float is a fraction of the weighted median length."""
    order = lengths.argsort()
    cumulative_weights = weights[order].cumsum()
    median = lengths[order[cumulative_weights.searchsorted(cumulative_weights[-1] / 2)]]
    lags = to_column_list(lags)
    check_integer("The number of lags", len(lags), 0, MAX_LAG_COUNT)
    frame_counts = []
    for lag in lags:
        if isinstance(lag, Integral):
            frame_counts.append(check_integer("A lag", lag, 1, MAX_LAG_FRAMES))
        else:
            fraction = check_number("A lag that is not an integer", lag, MIN_LAG_FRACTION, 1)
            frame_counts.append(max(round(fraction * median), 1))
    return np.array(frame_counts, np.intp)


def append_lags(
    frames: Array,
    lengths: IntArray,
    lags: Sequence[int] | IntArray,
    time: bool,
    rows: slice = slice(None),
) -> FloatArray:
    """Return `rows` of concatenated sequences, with their differences appended."""
    t, current = np.arange(len(frames))[rows], frames[rows]
    ends, sizes = lengths.cumsum().repeat(lengths)[rows], lengths.repeat(lengths)[rows]
    parts = [current]
    for lag in lags:
        later_indices = np.minimum(t + lag, ends - 1)
        parts.append(frames[later_indices] - current)
        earlier_indices = np.maximum(t - lag, ends - sizes)
        parts.append(current - frames[earlier_indices])
    if time:
        parts.append((1 - (ends - t - 0.5) / sizes)[:, None])
    return np.hstack(parts)
