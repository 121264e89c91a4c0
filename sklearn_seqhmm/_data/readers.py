"""Convert the input of a fitted estimator to frames for the kernels."""

from typing import Any, NamedTuple

import numpy as np

from .._kernels.core.sequences import Sequences, is_chunk, wrap_without_copy
from .._parallel import Threads
from .._typing import Array, IntArray
from .._warnings import warn_user
from .categories import CategoryEncoder, join_tables, select_columns
from .sequences import (
    CHUNK_DESCRIPTION,
    Layout,
    collect_sequences,
    is_empty_chunk,
    read_frames,
    split_sequences,
    validate_sequences,
)


class Reader:
    """Reads numeric frames."""

    n_lags = 0

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def read_sequences(self, X: Any) -> Sequences:
        """Read a collection of sequences."""
        return validate_sequences(X, self.layout)

    def read_chunk(self, frames: Any) -> Array:
        """Read one chunk of a stream."""
        if is_chunk(frames, self.layout.n_features):
            return frames
        if is_empty_chunk(frames):
            return np.empty((0, self.layout.n_features))
        return read_frames(frames, self.layout, CHUNK_DESCRIPTION)

    def apply_lags(self, chunk: Array, history: Array | None) -> tuple[Array, Array | None]:
        """Apply lags to `chunk`, given `history`; return it and the new history."""
        return chunk, None

    def restore(self, blocks: list[Array]) -> Array:
        """Convert blocks of kernel columns back to frames in the input layout."""
        return np.hstack(blocks)

    def open(self, X: Any, n_jobs: int | None) -> CallContext:
        """Return a context manager with the sequences and threads for one call."""
        return CallContext(self.read_sequences(X), Threads(n_jobs))


class CallContext(NamedTuple):
    """The context of one inference call. On exit, it warns of unseen categories."""

    sequences: Sequences
    threads: Threads

    def __enter__(self) -> CallContext:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self.sequences.has_unseen and error_type is None:
            warn_unseen()


class EncodingReader(Reader):
    """Reads selected columns, and encodes categories as codes."""

    def __init__(self, encoder: CategoryEncoder) -> None:
        super().__init__(encoder.layout)
        self.encoder = encoder
        self._columns = np.array(encoder.columns)
        # Numeric input with this column count needs no encoding; -1 if all input does.
        is_ordered = encoder.columns == sorted(set(encoder.columns)) and not encoder.n_covariates
        self.n_lags = max(encoder.lags)
        self._passthrough_width = len(encoder.columns) if encoder.is_identity and is_ordered else -1

    def read_sequences(self, X: Any) -> Sequences:
        """Read a collection of sequences."""
        items = collect_sequences(X)
        if sequences := wrap_without_copy(items, self._passthrough_width):
            return sequences
        table, lengths = join_tables(items, self.layout, self.encoder.columns)
        return Sequences(split_sequences(self.encode_sequences(table, lengths), lengths))

    def encode_sequences(self, table: Array, lengths: IntArray) -> Array:
        """Encode and lag `table`: the encoder's columns of concatenated sequences."""
        return self._shift_lagged_columns(self._encode(table, lengths), lengths)

    def read_chunk(self, frames: Any) -> Array:
        """Read one chunk of a stream."""
        if is_chunk(frames, self._passthrough_width):
            return frames
        if is_chunk(frames, self.layout.n_features):
            return self._encode(frames.take(self._columns, 1))
        if is_empty_chunk(frames):
            return np.empty((0, len(self._columns)))
        table = select_columns(frames, self.layout, self.encoder.columns, CHUNK_DESCRIPTION)
        return self._encode(table)

    def apply_lags(self, chunk: Array, history: Array | None) -> tuple[Array, Array | None]:
        """Apply lags to `chunk`, given `history`; return it and the new history."""
        if not self.n_lags:
            return chunk, None
        rows = chunk if history is None else np.concatenate([history, chunk])
        frames = self._shift_lagged_columns(rows, np.array([len(rows)]))
        return frames[len(rows) - len(chunk) :], rows[-self.n_lags :].copy()

    def _encode(self, table: Array, lengths: IntArray | None = None) -> Array:
        frames, n_covariates = self.encoder.encode(table), self.encoder.n_covariates
        if not n_covariates:
            return frames
        if not (is_finite := np.isfinite(frames[:, -n_covariates:])).all():
            row, covariate_index = np.argwhere(~is_finite)[0]
            location = f"frame {row} of the chunk"
            if lengths is not None:
                index = lengths.cumsum().searchsorted(row, side="right")
                location = f"frame {row - lengths[:index].sum()} of sequence {index}"
            raise ValueError(
                "The transition covariate "
                f"{self.encoder.labels[covariate_index - n_covariates]!r} is missing "
                f"or infinite at {location}. Impute it, or split the sequence there."
            )
        return frames

    def _shift_lagged_columns(self, frames: Array, lengths: IntArray) -> Array:
        """Delay each lagged column, with NaN before the start of each sequence."""
        if not self.n_lags:
            return frames
        frames = frames.astype(float)
        starts = lengths.cumsum() - lengths
        frame_indices = np.arange(len(frames)) - starts.repeat(lengths)
        for i, lag in enumerate(self.encoder.lags):
            if lag:
                shifted = np.roll(frames[:, i], lag)
                frames[:, i] = np.where(frame_indices < lag, np.nan, shifted)
        return frames

    def restore(self, blocks: list[Array]) -> Array:
        """Decode category codes to categories."""
        return self.encoder.decode([column for block in blocks for column in block.T])


def warn_unseen() -> None:
    """Warn that a categorical column has a value that was unseen in training."""
    warn_user("Some categories were unseen in training; they do not favour any state.")
