"""Passes for time-varying transitions, on fully materialized log-likelihoods."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .._kernels.core.sequences import Sequences
from .._kernels.recursions import transitions, varying
from .._kernels.recursions.posteriors import write_log_likelihoods
from .._kernels.recursions.statistics import sum_posteriors
from .._model.model import Model
from .._model.statistics import Statistics
from .._parallel import Threads
from .._typing import FloatArray, IntArray
from . import _costs as costs
from ._packing import PrecomputedDensity, pack


class Trellis:
    """The log-likelihoods and the transitions of sequences.

    Per-frame results are concatenated over sequences.
    """

    def __init__(self, source: Any, starts: FloatArray, logs: Sequences, threads: Threads) -> None:
        self.source, self.starts, self.logs, self.threads = (source, starts, logs, threads)
        self.totals = np.empty(len(logs))  # the log probabilities from the last pass

    def score(self) -> FloatArray:
        """Return each sequence's log-likelihood."""
        self._map_ranges(lambda kernel_trellis: kernel_trellis.filter(None, None))
        return self.totals

    def filter(self, frame_scores: FloatArray | None = None) -> FloatArray:
        """Return alpha, normalised. `frame_scores` gets log p(frame | earlier ones)."""
        filtered = np.empty((self.logs.n_frames, self.logs.n_features))
        self._map_ranges(lambda kernel_trellis: kernel_trellis.filter(filtered, frame_scores))
        return filtered

    def smooth(self, sums: FloatArray | None = None) -> FloatArray:
        """Return gamma. `sums`, unless None, receives each sequence's xi."""
        gamma = np.empty((self.logs.n_frames, self.logs.n_features))
        self._map_ranges(lambda kernel_trellis: kernel_trellis.smooth(gamma, None, sums))
        return gamma

    def decode(self) -> IntArray:
        """Return the best paths."""
        path = np.empty(self.logs.n_frames, np.intp)
        self._map_ranges(lambda kernel_trellis: kernel_trellis.decode(path))
        return path

    def sample_paths(self, uniforms: FloatArray) -> IntArray:
        """Draw a path from the posterior for each column of uniform numbers."""
        paths = np.empty(uniforms.shape, np.intp)
        self._map_ranges(lambda kernel_trellis: kernel_trellis.sample(uniforms, paths))
        return paths

    def _map_ranges[Result](self, run: Callable[[varying.Trellis], Result]) -> list[Result]:
        """Call `run` on ranges of sequences that are independent of the threads."""
        logs, threads = self.logs, self.threads

        def run_range(bounds: tuple[int, int]) -> Result:
            arguments = self.source, self.starts, *bounds, threads.check_cancelled, self.totals
            return run(varying.Trellis(*arguments))

        if len(logs) == 1:
            return [run_range((0, 1))]
        work = costs.estimate_trellis_work(logs)
        return list(threads.map(run_range, costs.split_work(logs.sorted_lengths, work)))


class ModelTrellis(Trellis):
    """The trellis of a model, on frames whose last columns are its covariates."""

    def __init__(
        self, model: Model, sequences: Sequences, threads: Threads, for_statistics: bool = False
    ) -> None:
        self.model, self.first_frames = (model, sequences.lengths.cumsum() - sequences.lengths)
        frames, covariates = split_covariates(model.n_covariates, sequences, False)
        (self.packed,), self.frames = pack([model], frames, for_statistics)
        joined = np.empty((sequences.n_frames, model.n_states))
        write_log_likelihoods(self.packed, self.frames, threads.check_cancelled, joined)
        sequences.has_unseen |= self.frames.has_unseen
        sequences.has_missing |= self.frames.has_missing
        sequences.has_outliers |= self.frames.has_outliers
        logs = Sequences(sequences.split(joined))
        self.first_covariates = covariates[self.first_frames]
        source = (
            model.transition_model.pack_parameters(logs, covariates)
            if model.n_covariates
            else transitions.ConstantTransitions(logs, model.transmat)
        )
        super().__init__(source, model.compute_startprobs(self.first_covariates), logs, threads)

    def run_e_step(self, weights: FloatArray) -> Statistics:
        """Accumulate the sufficient statistics over all paths."""
        gamma = np.empty((self.logs.n_frames, self.logs.n_features))

        def accumulate(kernel_trellis: varying.Trellis) -> np.ndarray:
            statistics = self.source.allocate_statistics()
            kernel_trellis.smooth(gamma, weights, statistics)
            return statistics

        counts, *derivatives = self.source.unpack_statistics(
            reduce(np.add, self._map_ranges(accumulate))
        )
        sums = sum_posteriors(self.packed, self.frames, self.threads.check_cancelled, gamma)
        starts = gamma[self.first_frames]
        return Statistics(
            float((self.totals * weights).sum()),
            starts.sum(axis=0),
            counts,
            self.model.build_statistics(sums).emissions,
            self.model.transition_model.build_statistics(
                *derivatives, self.first_covariates, starts
            ),
        )


def count_implied_transitions(
    model: Model, sequences: Sequences, weights: FloatArray, threads: Threads
) -> FloatArray:
    """Return the expected (S, S) transition counts, given only the covariates.

    counts[i, j] = sum_t p[t - 1, i] A(z[t])[i, j],    p[t] = p[t - 1] A(z[t])
    """
    covariates = split_covariates(model.n_covariates, sequences, False)[1]
    frames = np.hstack([np.zeros((len(covariates), model.n_states)), covariates])
    model = model._replace(
        emissions=(PrecomputedDensity(model.n_states),), labels=None, outliers=None
    )
    trellis = ModelTrellis(model, Sequences(sequences.split(frames)), threads, True)
    return trellis.run_e_step(weights).transitions


def split_covariates(
    count: int, sequences: Sequences, compact: bool = True
) -> tuple[Sequences, np.ndarray]:
    """Return the sequences without the last `count` columns, and those, concatenated.

    `compact` makes a contiguous copy, which is faster to read repeatedly.
    """
    if not count:
        return sequences, np.empty((sequences.n_frames, 0))
    arrays = sequences.arrays
    joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    joined = joined.astype(float, copy=False)
    frames = joined[:, :-count].copy() if compact else joined[:, :-count]
    return Sequences(sequences.split(frames)), joined[:, -count:]
