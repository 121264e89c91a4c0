"""Streaming class posteriors, updated chunk by chunk."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from .._data.readers import Reader
from .._kernels.core.sequences import Sequences
from .._kernels.recursions.streaming import Filter
from .._streaming.base import Stream
from .._typing import Array, FloatArray
from ..inference._packing import PythonDensities, pack_models, split_chunk
from .class_models import ClassModels
from .decisions import compute_log_posterior
from .padding import MIN_RUN_LENGTH, Padding


class PrefixState(NamedTuple):
    """The forward variables and the counts after a prefix of the stream."""

    forward_rows: FloatArray  # (n_models, 1 + stride) log-likelihood, then forward row
    n_frames: int
    masked_counts: FloatArray  # (1, n_masked_features)
    last_frame: FloatArray  # (n_features,), NaN at first
    has_unseen: bool = False


class RunningEvidence(NamedTuple):
    """The stream's state. It is immutable, so a chunk that raises changes nothing."""

    classes: ClassModels
    python_density: PythonDensities
    filter: Filter
    initial: PrefixState
    consumed: PrefixState  # of the frames after any leading padding
    unpadded: PrefixState  # of those, less the current trailing padding
    is_one_run: bool = True
    run_length: int = 0  # of the last frame's run, up to MIN_RUN_LENGTH
    before_run: PrefixState | None = None  # of the frames left if that run is cut

    @classmethod
    def from_models(cls, classes: ClassModels) -> RunningEvidence:
        """Return the evidence of no frames."""
        packed, python_density = pack_models(classes.models)
        forward_filter, model = Filter(packed), classes.models[0]
        n_features = model.columns[-1].stop + model.n_covariates
        counts = np.zeros((1, len(classes.constant_runs.features)))
        initial = PrefixState(forward_filter.save(), 0, counts, np.full(n_features, np.nan))
        return cls(classes, python_density, forward_filter, initial, initial, initial)

    def reset(self) -> RunningEvidence:
        """Return the evidence of no frames, under the same models."""
        return RunningEvidence(*self[:4], self.initial, self.initial)

    def compute_joint(self) -> FloatArray:
        """Return `ClassModels.compute_joint` of the frames so far, without padding."""
        forward_rows, n_frames, counts, *_ = self.unpadded
        return forward_rows[:, 0] + self.classes.score_priors_and_runs(counts, np.array([n_frames]))

    def add_chunk(self, chunk: Array) -> RunningEvidence:
        """Return the evidence after the frames of `chunk`."""
        if not len(chunk):
            return self
        padding = self.classes.padding
        consumed = self.consumed
        last_frame = self.consumed.last_frame
        if not self.is_one_run and not padding.can_end_in_padding(last_frame, chunk):
            consumed = self._advance(consumed, chunk)  # fast path, same result
            return RunningEvidence(*self[:4], consumed, consumed, False, 1, consumed)
        # Copies represent the current run, and a NaN frame any frames before it.
        context = [last_frame * np.nan] * (not self.is_one_run)
        context += [last_frame] * self.run_length
        window = np.concatenate([context, chunk]) if context else chunk
        sequences, before_run = Sequences([window]), self.before_run or self.initial
        (head,), (tail,) = padding.measure(sequences)
        if head:
            consumed, chunk = self.initial, window[head:]
        # A run that is too short to be cut may still grow, so its start is recorded.
        _, (max_tail,) = Padding(True, True).measure(sequences)
        max_tail = min(max_tail, len(window) - head - 1)
        start = 0
        if max_tail <= len(chunk):
            start = len(chunk) - max_tail
            before_run = consumed = self._advance(consumed, chunk[:start])
        unpadded = before_run if tail == max_tail else self.unpadded
        if tail < max_tail and tail <= len(chunk):
            stop = len(chunk) - tail
            unpadded = consumed = self._advance(consumed, chunk[start:stop])
            start = stop
        consumed = self._advance(consumed, chunk[start:])
        is_in_run = (window == window[-1]).all(axis=1)
        is_one_run = self.is_one_run and bool(is_in_run.all())
        run_length = max(int(is_in_run[::-1][:MIN_RUN_LENGTH].cumprod().sum()), 1)
        return RunningEvidence(*self[:4], consumed, unpadded, is_one_run, run_length, before_run)

    def _advance(self, state: PrefixState, frames: Array) -> PrefixState:
        if not len(frames):
            return state
        masked_frames, counts = frames, state.masked_counts
        if counts.size:
            runs = self.classes.constant_runs
            masked, new_counts = runs.mask(Sequences([frames]), state.last_frame)
            masked_frames, counts = masked.arrays[0], counts + new_counts
        masked_frames, chains = split_chunk(masked_frames, self.classes.models, self.python_density)
        self.filter.restore(state.forward_rows, state.n_frames)
        has_unseen = self.filter.update(masked_frames, chains) or state.has_unseen
        last_frame = frames[-1].astype(float)
        return PrefixState(self.filter.save(), self.filter.n_frames, counts, last_frame, has_unseen)


class PosteriorStream(Stream):
    """The class posterior of a recording in progress.

    Returned by :meth:`HMMClassifier.start_stream`.
    """

    def __init__(self, classes: ClassModels, temperature: float, reader: Reader) -> None:
        super().__init__()
        self._evidence = RunningEvidence.from_models(deepcopy(classes))
        self._temperature, self._reader = temperature, reader
        self._before: Array | None = None  # the latest frames, for any lags

    @property
    def log_likelihood(self) -> FloatArray:
        """The log-likelihood of the frames so far under each class's model."""
        return self._evidence.unpadded.forward_rows[:, 0].copy()

    @property
    def posterior(self) -> FloatArray:
        """The probability of each class, in the order of `classes_`."""
        return np.exp(compute_log_posterior(self._evidence.compute_joint(), self._temperature))[0]

    def update(self, frames: Any) -> FloatArray:
        """Process the next frames. If the call raises, the stream is unchanged.

        Parameters
        ----------
        frames : array-like of shape (n_frames, n_features)
            Any number of frames.

        Returns
        -------
        ndarray of shape (n_classes,)
            The posterior, given all the frames so far.
        """
        return self._run_atomically(self._update, frames)

    def _update(self, frames: Any) -> FloatArray:
        chunk, self._before = self._reader.apply_lags(self._reader.read_chunk(frames), self._before)
        self._evidence = self._evidence.add_chunk(chunk)
        if self._evidence.consumed.has_unseen:
            self._warn_unseen_once()
        return self.posterior

    def flush(self) -> FloatArray:
        """End the recording, and reset the stream.

        Returns
        -------
        ndarray of shape (n_classes,)
            The final posterior.
        """
        return self._run_atomically(self._flush)

    def _flush(self) -> FloatArray:
        posterior = self.posterior
        self._evidence, self._before = self._evidence.reset(), None
        return posterior
