"""Cepstra of a signal that arrives in chunks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._data.audio.conversion import validate_signal
from ..._data.audio.resampling import Resampler, make_resampler
from ..._data.audio.signal import get_sample_rate
from ..._streaming.base import Stream
from ..._typing import Array, FloatArray
from .bandwidth import mask_missing_bands
from .front_end import FrontEnd

# Maps the first chunk to the front end and the sample rate of the signal.
type FrontEndResolver = Callable[[Array], tuple[FrontEnd, float | None]]


class CepstrumStream(Stream):
    """The state of a streamed signal, from `CepstrumTransformer.start_stream`."""

    def __init__(self, resolve_front_end: FrontEndResolver, n_features: int) -> None:
        super().__init__()
        self._resolve_front_end = resolve_front_end
        self._rows: FloatArray = np.empty((0, n_features))
        self._reset()

    def _reset(self) -> None:
        self._front_end: FrontEnd | None = None  # set by the first chunk
        self._rate: float | None = None
        self._resampler: Resampler | None = None
        # Pending resampler input. float32 is promoted to the dtype of the chunks.
        self._input = np.empty(0, np.float32)
        self._first_sample = 0.0
        self._samples: FloatArray = np.empty(0)  # from the start of the next frame
        self._n_samples_to_skip = 0  # samples to discard if hop_length > frame_length
        self._rows = self._rows[:0]
        self._n_emitted = 0  # leading rows already returned; context for deltas

    def update(self, samples: Any) -> np.ndarray:
        """Process the next chunk, and return the frames that it completes.

        Parameters
        ----------
        samples : array-like of shape (n_samples,) or (n_samples, 1)
            Any number of samples. If the call raises, the stream is unchanged.

        Returns
        -------
        ndarray of shape (n_frames, n_features)
            Possibly no frames.
        """
        return self._run_atomically(self._update, samples)

    def flush(self) -> np.ndarray:
        """End the signal, discard any incomplete frame, and reset the stream.

        Returns
        -------
        ndarray of shape (n_frames, n_features)
            The frames that were buffered for derivatives or for resampling.
        """
        return self._run_atomically(self._flush)

    def _update(self, samples: Any) -> FloatArray:
        chunk = validate_signal(samples, "The chunk")
        if not len(chunk):
            return self._rows[:0].copy()
        rate, is_first = get_sample_rate(chunk), self._front_end is None
        if is_first:
            self._front_end, self._rate = self._resolve_front_end(chunk)
            self._first_sample = float(chunk[0])
            self._rows = np.empty((0, self._front_end.n_features))
            if self._rate and self._rate != self._front_end.sample_rate != 0:
                self._resampler = make_resampler(self._rate, self._front_end.sample_rate)
        elif rate and self._rate and rate != self._rate:
            raise ValueError(
                f"The chunk is at {rate} Hz, but the previous chunks are at {self._rate} Hz."
            )
        if resampler := self._resampler:
            buffered = np.concatenate([self._input, resampler.pad_edges(chunk, is_first, False)])
            margins = 2 * resampler.margin
            n_ready = max(len(buffered) - margins, 0) // resampler.down * resampler.down
            self._input = buffered[n_ready:].copy()
            chunk = buffered[:0]
            if n_ready:
                padded = buffered[: n_ready + margins]
                chunk = resampler.resample_interior(padded, self._first_sample)
        return self._analyse(np.asarray(chunk), is_final=False)

    def _flush(self) -> FloatArray:
        remainder = self._input
        if self._resampler:
            padded = self._resampler.pad_edges(remainder, False, True)
            remainder = self._resampler.resample_interior(padded, self._first_sample)
        rows = self._analyse(remainder, is_final=True) if self._front_end else self._rows.copy()
        self._reset()
        return rows

    def _analyse(self, chunk: Array, is_final: bool) -> FloatArray:
        front_end = self._front_end
        assert front_end
        signal = np.concatenate([self._samples, chunk[self._n_samples_to_skip :]])
        if len(signal) < front_end.frame_length:
            self._samples = signal
            self._n_samples_to_skip = max(self._n_samples_to_skip - len(chunk), 0)
            rows: FloatArray = np.empty((0, front_end.n_features))
        else:
            rows, _ = front_end.analyse([signal])
            mask_missing_bands(rows, front_end, self._rate)
            n_consumed = len(rows) * front_end.hop_length
            self._samples = signal[n_consumed:].copy()
            self._n_samples_to_skip = max(n_consumed - len(signal), 0)
        if not (front_end.deltas and (is_final or len(rows))):
            return rows
        # Return the rows whose derivatives are complete, and retain their context.
        rows = np.concatenate([self._rows, rows])
        front_end.finalize_frames(rows, [0, len(rows)])
        start = self._n_emitted
        stop = len(rows) if is_final else max(len(rows) - front_end.context_width, start)
        context_start = max(stop - front_end.context_width, 0)
        self._rows, self._n_emitted = rows[context_start:].copy(), stop - context_start
        return rows[start:stop]
