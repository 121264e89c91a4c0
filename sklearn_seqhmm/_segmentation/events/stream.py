"""A stream that classifies each window as soon as it is complete."""

from typing import Any

import numpy as np

from ..._data.infinity import check_no_infinity
from ..._hmm.stream import StateStream
from ..._model.model import Model
from ..._streaming.base import Decisions
from ..._typing import Array, FloatArray, IntArray
from .windows import EventReader


class EventStream(StateStream):
    """A stream that outputs a label per frame, one hop at a time.

    Returned by :meth:`EventDetector.start_stream`. It buffers one window of frames. Its
    `posterior` is that of the labels at the latest complete window.
    """

    _reader: EventReader

    def __init__(
        self, model: Model, reader: EventReader, max_latency: int | None, classes: Array
    ) -> None:
        max_latency_steps = (
            None if max_latency is None else reader.grid.convert_latency_to_steps(max_latency)
        )
        super().__init__(model, reader, max_latency_steps, "oldest")
        self._classes = classes.copy()
        self._reset_buffer()

    def _reset_buffer(self) -> None:
        self._context_frames = np.empty((0, self._reader.layout.n_features))
        self._n_frames = self._n_decided_steps = 0

    def _save_state(self) -> Any:
        return super()._save_state(), self._context_frames, self._n_frames, self._n_decided_steps

    def _restore_state(self, state: Any) -> None:
        super()._restore_state(state[0])
        self._context_frames, self._n_frames, self._n_decided_steps = state[1:]

    @property
    def n_frames(self) -> int:
        """The number of frames so far."""
        return self._n_frames

    def _decode(self, frames: Any, final: bool) -> tuple[IntArray, IntArray]:
        reader, grid = self._reader, self._reader.grid
        new_frames = reader.read_chunk(frames)
        check_no_infinity(new_frames)
        buffered = np.concatenate([self._context_frames, new_frames])
        n_frames = self._n_frames + len(new_frames)
        n_steps = grid.count_steps(n_frames) if final else grid.count_complete_steps(n_frames)
        steps = np.arange(grid.count_complete_steps(self._n_frames), n_steps)
        log_likelihoods: FloatArray = np.empty((0, len(self._classes)))
        if len(steps):
            starts = grid.get_window_starts(steps, n_frames) - (n_frames - len(buffered))
            windows = (buffered[start : start + grid.window] for start in starts)
            log_likelihoods = reader.apply_in_batches(reader.compute_log_likelihoods, windows)
        states, step_latency = self._advance(log_likelihoods, final)

        # A step is decided at the last frame of the last window that it waited for.
        first, stop = self._n_decided_steps, self._n_decided_steps + len(states)
        ends = grid.get_window_starts(np.arange(first, stop) + step_latency, n_frames) + grid.window
        decided_frames = np.arange(first * grid.hop, min(stop * grid.hop, n_frames))
        step_indices = decided_frames // grid.hop - first
        if final:
            self._reset_buffer()
        else:
            self._context_frames = buffered[-grid.window :].copy()
            self._n_frames, self._n_decided_steps = n_frames, stop
        return states[step_indices], ends.clip(max=n_frames)[step_indices] - 1 - decided_frames

    def _make_decisions(self, states: IntArray, latency: IntArray) -> Decisions:
        return Decisions(self._classes[states], states, None, latency)


def predict_chunk(stream: EventStream, frames: Any, final: bool) -> Array:
    """Run `predict_partial` on `stream`, which is left unchanged on an error."""
    return stream._run_atomically(stream._compute_decisions, frames, final).labels
