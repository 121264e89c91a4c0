"""The recordings of each class, their mixing, and their conversion to sequences."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._data.audio.mixing import add_signals
from .._data.audio.signal import get_sample_rate
from .._data.audio.silence import remove_silence
from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._parallel import Threads
from .._typing import Array, FloatArray, IntArray
from ..inference import _passes as passes

BATCH_SAMPLES = 2**20  # transformed at once, which bounds the memory
HOLD_OUT_DIVISOR = 4  # a quarter of a class's recordings is held out


class FrontEnd(NamedTuple):
    """The conversion of signals to sequences, which all the models share."""

    transform: Callable[[list[Array]], Iterable[ArrayLike]]
    frame_length: int
    sample_rate: float | None  # to which `frame_length` refers

    def get_frame_length(self, signal: Array) -> int:
        """Return the frame length in samples at the sample rate of `signal`."""
        rate = get_sample_rate(signal)
        if not (rate and self.sample_rate):
            return self.frame_length
        return math.ceil(self.frame_length * rate / self.sample_rate)

    def normalize_signal(self, signal: Array) -> FloatArray:
        """Remove silence and normalize the power, so that level identifies nothing."""
        return add_signals([remove_silence(signal, self.get_frame_length(signal))], [0])

    def pad_to_frame(self, signal: Array) -> Array:
        """Repeat a signal that is shorter than a frame."""
        n_missing = self.get_frame_length(signal) - len(signal)
        return np.pad(signal, (0, n_missing), "wrap") if n_missing > 0 else signal

    def iter_normalized_batches(self, signals: Iterable[Array]) -> Iterator[list[FloatArray]]:
        """Yield the normalized signals in batches of about `BATCH_SAMPLES`."""
        batch, n_samples = [], 0
        for signal in signals:
            batch.append(self.normalize_signal(signal))
            n_samples += len(signal)
            if n_samples >= BATCH_SAMPLES:
                yield batch
                batch, n_samples = [], 0
        if batch:
            yield batch

    def iter_sequence_batches(self, signals: Iterable[Array]) -> Iterator[list[FloatArray]]:
        """Yield the sequences in batches."""
        return map(self.transform_normalized, self.iter_normalized_batches(signals))

    def compute_sequences(self, signals: Iterable[Array]) -> list[FloatArray]:
        """Return the sequence of each signal."""
        return [frames for batch in self.iter_sequence_batches(signals) for frames in batch]

    def score(
        self, models: list[Model], signals: Iterable[Array], threads: Threads
    ) -> tuple[FloatArray, IntArray]:
        """Return the (n_signals, n_models) log-likelihoods, and the frame counts."""
        scores, lengths = [], []
        for batch in map(Sequences, self.iter_sequence_batches(signals)):
            scores.append(passes.score(models, batch, threads))
            lengths.append(batch.lengths)
        return np.concatenate(scores), np.concatenate(lengths)

    def transform_normalized(self, signals: list[Array]) -> list[FloatArray]:
        """Return the sequences of signals that are already normalized."""
        return [np.asarray(frames, dtype=float) for frames in self.transform(signals)]


class Source(NamedTuple):
    """The recordings of one class."""

    signals: list[Array]
    weights: FloatArray

    @property
    def mean_length(self) -> float:
        """The mean number of samples in a recording."""
        return float(np.average(list(map(len, self.signals)), weights=self.weights))

    def draw(self, count: int, rng: np.random.Generator) -> list[Array]:
        """Return `count` recordings in random order, in proportion to the weights."""
        fractions = np.cumsum(self.weights) / self.weights.sum()
        points = (rng.permutation(count) + rng.random()) / count
        return [self.signals[i] for i in np.searchsorted(fractions[:-1], points)]

    def split_train_test(
        self, frame_length: int, rng: np.random.Generator
    ) -> tuple[Source, Source]:
        """Return a training subset and a held-out subset."""
        if len(self.signals) == 1:
            signal = remove_silence(self.signals[0], frame_length)
            split_index = len(signal) - len(signal) // HOLD_OUT_DIVISOR
            head, tail = signal[:split_index], signal[split_index:]
            if len(tail) < frame_length:
                return self, self
            return Source([head], self.weights), Source([tail], self.weights)
        order = rng.permutation(len(self.signals))
        split_index = len(order) - max(len(order) // HOLD_OUT_DIVISOR, 1)
        train, test = order[:split_index], order[split_index:]
        return self._select_recordings(train), self._select_recordings(test)

    def _select_recordings(self, indices: IntArray) -> Source:
        return Source([self.signals[i] for i in indices], self.weights[indices])


def mix_recordings(
    recordings: Sequence[Array], level_spread: float, rng: np.random.Generator
) -> FloatArray:
    """Add recordings at random levels, which differ by up to `level_spread` dB.

    Each mean is subtracted, since a DC offset would count in a quiet recording's power.
    """
    levels = level_spread * rng.uniform(-0.5, 0.5, len(recordings))
    return add_signals([r - r.mean(dtype=float) for r in recordings], levels)
