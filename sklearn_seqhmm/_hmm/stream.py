"""Online Viterbi decoding of a sequence that arrives in chunks."""

from copy import deepcopy
from typing import Any

from .._data.readers import Reader
from .._kernels.recursions.streaming import DecisionRule, Decoder
from .._model.model import Model
from .._streaming.base import Decisions, Stream
from .._typing import Array, FloatArray, IntArray
from .._validation import check_integer, check_option
from ..inference._packing import pack_models, split_chunk

MIN_CHECKPOINT_FRAMES = 256  # between checkpoints, to amortize the cost of saving one
MAX_LATENCY_FRAMES = 2**62  # the decoder counts frames in 64-bit integers

# A linked list of chunks, the latest first.
type ChunkLog = tuple[Array, ChunkLog] | None


def check_stream_parameters(max_latency: object, on_timeout: object) -> None:
    """Raise if `max_latency` or `on_timeout` is invalid."""
    if max_latency is not None:
        check_integer("max_latency", max_latency, 0, MAX_LATENCY_FRAMES)
    check_option("on_timeout", on_timeout, ["oldest", "window"])


class StateStream(Stream):
    """Short-time Viterbi, optionally bounded (behaviour paper, section 3.2).

    Made by an estimator's ``start_stream``. It holds its own copy of the model.
    """

    def __init__(
        self,
        model: Model,
        reader: Reader,
        max_latency: int | None,
        on_timeout: str,
        rule: DecisionRule | None = None,
    ) -> None:
        super().__init__()
        check_stream_parameters(max_latency, on_timeout)
        model, self._reader = deepcopy((model, reader))
        self._model = model
        self._before: Array | None = None  # the previous frames, for lags
        (packed,), self._in_python = pack_models([model._replace(penalty=None)])
        penalised = pack_models([model])[0][0] if model.penalty else None
        latency_bound = -1 if max_latency is None else max_latency
        self._decoder = Decoder(packed, latency_bound, on_timeout == "window", rule, penalised)
        # The decoder is mutated in place. To roll back a call, it is restored to the
        # last checkpoint, and the chunks since then are replayed.
        self._initial_checkpoint = self._checkpoint = self._decoder.save()
        self._chunks_since_checkpoint: ChunkLog = None
        self._n_since = 0  # frames since the checkpoint
        self._is_ahead = False  # whether the decoder needs a rollback

    def _save_state(self) -> object:
        return (
            self._checkpoint,
            self._chunks_since_checkpoint,
            self._n_since,
            self._warned,
            self._before,
        )

    def _restore_state(self, state: Any) -> None:
        self._is_ahead = True
        (
            self._checkpoint,
            self._chunks_since_checkpoint,
            self._n_since,
            self._warned,
            self._before,
        ) = state

    def _get_decoder(self) -> Decoder:
        """Return the decoder for reading; a pending rollback takes the lock."""
        if self._is_ahead:
            return self._run_atomically(self._roll_back)
        return self._decoder

    def _roll_back(self) -> Decoder:
        """Return the decoder, after rolling back any failed call."""
        if self._is_ahead:
            chunks, node = [], self._chunks_since_checkpoint
            while node:
                chunk, node = node
                chunks.append(chunk)
            self._decoder.restore(self._checkpoint)
            for chunk in reversed(chunks):
                self._decoder.update(*split_chunk(chunk, [self._model], self._in_python))
            self._is_ahead = False
        return self._decoder

    def _advance(self, chunk: Array, final: bool) -> tuple[IntArray, IntArray]:
        """Decode a chunk, and log it for replay or save a checkpoint."""
        decoder = self._roll_back() if self._is_ahead else self._decoder
        frames, chains = split_chunk(chunk, [self._model], self._in_python)
        decisions = decoder.update(frames, chains, final)
        self._n_since += len(chunk)
        if final or MIN_CHECKPOINT_FRAMES < self._n_since > decoder.n_pending:
            self._checkpoint = self._initial_checkpoint if final else decoder.save()
            self._chunks_since_checkpoint, self._n_since = None, 0
        elif len(chunk):
            self._chunks_since_checkpoint = chunk.copy(), self._chunks_since_checkpoint
        return decisions

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of the frames so far."""
        return float(self._get_decoder().filter.get_log_likelihoods()[0])

    @property
    def posterior(self) -> FloatArray:
        """Each state's probability at the latest frame, given the frames so far."""
        return self._get_decoder().filter.compute_posterior()

    @property
    def n_frames(self) -> int:
        """The number of frames so far."""
        return self._get_decoder().filter.n_frames

    def update(self, frames: Any) -> Decisions:
        """Decode the next frames. If the call raises, the stream is unchanged.

        Parameters
        ----------
        frames : array-like of shape (n_frames, n_features)
            Any number of frames.

        Returns
        -------
        Decisions
            The frames that can now be decided.
        """
        return self._run_atomically(self._compute_decisions, frames, False)

    def flush(self) -> Decisions:
        """Decide the frames that are pending, and reset the stream.

        Returns
        -------
        Decisions
            The remaining frames.
        """
        return self._run_atomically(self._compute_decisions, None, True)

    def _compute_decisions(self, frames: Any, final: bool) -> Decisions:
        return self._make_decisions(*self._decode(frames, final))

    def _decode(self, frames: Any, final: bool) -> tuple[IntArray, IntArray]:
        chunk = self._reader.read_chunk(frames)
        if self._reader.n_lags:
            chunk, previous_frames = self._reader.apply_lags(chunk, self._before)
            self._before = None if final else previous_frames
        decisions = self._advance(chunk, final)
        if self._decoder.has_unseen:
            self._warn_unseen_once()
        return decisions

    def _make_decisions(self, states: IntArray, latency: IntArray) -> Decisions:
        return Decisions(states, states, None, latency)
