"""Context windows for a tabular classifier, over whole sequences or a stream."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from ..._data.categories import CategoryEncoder, join_tables, select_columns
from ..._data.infinity import check_no_infinity
from ..._data.readers import Reader
from ..._data.sequences import CHUNK_DESCRIPTION, collect_sequences, is_empty_chunk, split_sequences
from ..._kernels.core.sequences import Sequences
from ..._preprocessing.sparse_output import configure_sparse_output
from ..._typing import Array, BoolArray, FloatArray, IntArray
from ..stream import LabelStream

PROBABILITY_FLOOR = 1e-8  # a predicted zero must not make a label impossible
MAX_BATCH_VALUES = 2**23  # bounds the memory of one batch of windows


def mark_valid_codes(values: Array, n_categories: int) -> BoolArray:
    """Return a mask of the `values` that are valid category codes."""
    return (values >= 0) & (values < n_categories) & (values == np.floor(values))


class ContextWindows(NamedTuple):
    """Concatenates each frame with the frames at `offsets` from it."""

    encoder: CategoryEncoder
    offsets: IntArray
    is_sparse: bool

    @property
    def width(self) -> int:
        """The number of columns in a window."""
        sizes = [
            1 if column_categories is None else len(column_categories)
            for column_categories in self.encoder.categories
        ]
        return sum(sizes) * len(self.offsets)

    def encode_features(self, table: Array, lengths: IntArray | None = None) -> FloatArray:
        """Encode `table`, whose columns are in the encoder's order, as floats."""
        return check_no_infinity(np.asarray(self.encoder.encode(table), float), lengths)

    def has_unseen(self, features: FloatArray) -> bool:
        """Return whether `features` contains a category unseen in training."""
        return any(
            column_categories is not None
            and bool((~mark_valid_codes(codes, len(column_categories)) & ~np.isnan(codes)).any())
            for codes, column_categories in zip(features.T, self.encoder.categories, strict=True)
        )

    def build_rows(
        self, features: FloatArray, centres: IntArray, low: int | IntArray, high: int | IntArray
    ) -> FloatArray | csr_array:
        """Return a row for each centre, with frame indices clipped to [`low`, `high`].

        Categories are one-hot encoded.
        """
        unclipped = centres + self.offsets[:, None]
        positions = np.clip(unclipped, low, high).T
        rows = features[positions].reshape(len(centres), -1)
        categories = self.encoder.categories * len(self.offsets)
        if all(column_categories is None for column_categories in categories):
            return rows
        columns, n_columns = np.zeros(rows.shape, np.int32), 0
        for i, column_categories in enumerate(categories):
            if column_categories is not None:
                is_set = mark_valid_codes(rows[:, i], len(column_categories))
                columns[:, i], rows[:, i] = np.where(is_set, rows[:, i], 0), is_set
            columns[:, i] += n_columns
            n_columns += 1 if column_categories is None else len(column_categories)
        indptr = np.arange(0, rows.size + 1, rows.shape[1], dtype=np.int32)
        matrix = csr_array((rows.ravel(), columns.ravel(), indptr), (len(rows), n_columns))
        matrix.eliminate_zeros()
        return matrix if self.is_sparse else matrix.toarray()

    def build_sequence_rows(
        self, features: FloatArray, lengths: IntArray, centres: IntArray
    ) -> FloatArray | csr_array:
        """Return a row for each centre, without crossing sequence boundaries."""
        ends = np.cumsum(lengths)
        sequence_indices = np.searchsorted(ends, centres, side="right")
        return self.build_rows(
            features,
            centres,
            ends[sequence_indices] - lengths[sequence_indices],
            ends[sequence_indices] - 1,
        )


class WindowReader(Reader):
    """Reads frames as each label's scaled log-likelihood."""

    def __init__(
        self, windows: ContextWindows, classifier: Any, scale: float, bias: FloatArray
    ) -> None:
        super().__init__(windows.encoder.layout)
        self.windows, self.classifier = windows, classifier
        self.scale, self.bias = scale, bias

    def score_rows(self, rows: FloatArray | csr_array) -> FloatArray:
        """Return the emission log-likelihoods of window `rows`."""
        with configure_sparse_output(self.windows.is_sparse):
            probabilities = np.asarray(self.classifier.predict_proba(rows), dtype=float)
        return self.scale * (np.log(probabilities + PROBABILITY_FLOOR) - self.bias)

    def score_frames(
        self, features: FloatArray, lengths: IntArray, centres: IntArray
    ) -> FloatArray:
        """Return the emission log-likelihoods at the frame indices `centres`."""
        windows = self.windows
        sparse_width = features.shape[1] * len(windows.offsets)
        size = len(centres) * (sparse_width if windows.is_sparse else windows.width)
        batches = np.array_split(centres, min(-(-size // MAX_BATCH_VALUES), len(centres)))
        rows = (windows.build_sequence_rows(features, lengths, batch) for batch in batches)
        return np.concatenate(list(map(self.score_rows, rows)))

    def read_sequences(self, X: Any) -> Sequences:
        """Read a collection of sequences."""
        windows = self.windows
        table, lengths = join_tables(collect_sequences(X), self.layout, windows.encoder.columns)
        features = windows.encode_features(table, lengths)
        log_likelihoods = self.score_frames(features, lengths, np.arange(len(table)))
        sequences = Sequences(split_sequences(log_likelihoods, lengths))
        sequences.has_unseen = windows.has_unseen(features)
        return sequences


class WindowStream(LabelStream):
    """A stream that buffers each frame until its context window is complete."""

    _reader: WindowReader

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        offsets: list[int] = self._reader.windows.offsets.tolist()
        self._behind, self._ahead = max(-min(offsets), 0), max(max(offsets), 0)
        self._context_frames: FloatArray | None = None  # the frames that windows still need
        self._n_held = 0  # of those, the number not yet passed to the decoder
        self._n_undecided = 0

    def _save_state(self) -> Any:
        return super()._save_state(), self._context_frames, self._n_held, self._n_undecided

    def _restore_state(self, state: Any) -> None:
        super()._restore_state(state[0])
        self._context_frames, self._n_held, self._n_undecided = state[1:]

    def _decode(self, frames: Any, final: bool) -> tuple[IntArray, IntArray]:
        reader, windows = self._reader, self._reader.windows
        frames = np.empty((0, reader.layout.n_features)) if is_empty_chunk(frames) else frames
        table = select_columns(frames, reader.layout, windows.encoder.columns, CHUNK_DESCRIPTION)
        new_features = windows.encode_features(table)
        features = (
            new_features
            if self._context_frames is None
            else np.concatenate([self._context_frames, new_features])
        )
        n_pending = self._n_held + len(new_features)
        first = len(features) - n_pending
        centres = np.arange(first, len(features) - (0 if final else self._ahead))
        log_likelihoods: FloatArray = np.empty((0, len(reader.bias)))
        if len(centres):
            log_likelihoods = reader.score_rows(
                windows.build_rows(features, centres, 0, len(features) - 1)
            )
        states, latency = self._advance(log_likelihoods, final)
        n_undecided = self._n_undecided + len(new_features)
        latency = np.minimum(latency + self._ahead, n_undecided - 1 - np.arange(len(states)))
        self._n_undecided = n_undecided - len(states)
        self._n_held = n_pending - len(centres)
        oldest = max(len(features) - self._n_held - self._behind, 0)
        self._context_frames = None if final else features[oldest:].copy()
        if not self._warned and windows.has_unseen(new_features):
            self._warn_unseen_once()
        return states, latency
