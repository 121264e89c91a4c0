"""Inference passes over sequences: likelihoods, paths, posteriors and statistics."""

from collections.abc import Sequence

import numpy as np

from .._kernels.core.probabilities import sum_weighted_logs
from .._kernels.core.sequences import Sequences
from .._kernels.recursions import posteriors as posteriors_kernel
from .._kernels.recursions.boundaries import Boundaries
from .._kernels.recursions.posteriors import write_filtered, write_log_likelihoods
from .._kernels.recursions.smoothing import sum_all_paths
from .._kernels.recursions.statistics import sum_given_paths, sum_posteriors
from .._kernels.recursions.viterbi import Viterbi, sum_best_paths
from .._model.model import Model
from .._model.statistics import EmissionStatistics, Statistics
from .._parallel import Threads
from .._typing import BoolArray, FloatArray, IntArray
from . import _costs as costs
from . import _schedule as schedule
from ._arcs import Arcs
from ._chunks import Chunks, decode_in_chunks, split_at
from ._packing import Density, PrecomputedDensity, pack
from ._varying import ModelTrellis, split_covariates


def score(models: Sequence[Model], sequences: Sequences, threads: Threads) -> FloatArray:
    """Return each sequence's log-likelihood under each model (vehicle paper, 8)."""
    if models[0].n_covariates:
        trellises = (ModelTrellis(model, sequences, threads) for model in models)
        return np.column_stack([trellis.score() for trellis in trellises])
    packed, extended = pack(models, sequences)
    if extended is not sequences and len(models) > 1:  # each model has its own columns
        return schedule.score(packed, extended, threads)
    chunked_scores = {}
    for i, model in enumerate(models):
        if chunks := Chunks.split(model, packed[i], extended, threads, is_smoothing=False):
            chunk_scores = schedule.score(
                [packed[i]], chunks.sequences, chunks.threads, chunks.boundaries
            )
            if chunks.is_consistent():
                chunked_scores[i] = np.bincount(chunks.sequence_indices, chunk_scores[:, 0])
    if not chunked_scores:
        return schedule.score(packed, extended, threads)
    if unchunked := [i for i in range(len(models)) if i not in chunked_scores]:
        scores = schedule.score([packed[i] for i in unchunked], extended, threads)
        chunked_scores.update(zip(unchunked, scores.T, strict=True))
    return np.column_stack([chunked_scores[i] for i in range(len(models))])


def filter_states(
    model: Model,
    sequences: Sequences,
    threads: Threads,
    frame_scores: FloatArray | None = None,
    columns: IntArray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-likelihoods, and the filtered state probabilities.

    `frame_scores` gets log p(frame | earlier frames). `columns` is as for
    `compute_posteriors`.
    """
    if model.n_covariates:
        trellis = ModelTrellis(model, sequences, threads)
        return trellis.totals, trellis.filter(frame_scores)
    (packed,), sequences = pack([model], sequences)
    n_columns = model.n_states if columns is None else columns.max() + 1
    filtered = np.empty((sequences.n_frames, n_columns))

    def filter_table(
        table: Sequences, threads: Threads, boundaries: Boundaries | None = None
    ) -> FloatArray:
        scores = np.empty(len(table))

        def run(over_sequences: bool, start: int, stop: int) -> None:
            write_filtered(
                packed,
                table,
                start,
                stop,
                over_sequences,
                threads.check_cancelled,
                scores,
                filtered,
                columns,
                boundaries,
                frame_scores,
            )

        schedule.run_ranges([packed], table, costs.DECODING, threads, run)
        return scores

    if chunks := Chunks.split(model, packed, sequences, threads, is_smoothing=False):
        chunk_scores = filter_table(chunks.sequences, chunks.threads, chunks.boundaries)
        if chunks.is_consistent():
            return np.bincount(chunks.sequence_indices, chunk_scores), filtered
    return filter_table(sequences, threads), filtered


def decode_states(
    model: Model, sequences: Sequences, threads: Threads, scores: FloatArray | None = None
) -> IntArray:
    """Return the concatenated Viterbi paths; `scores` gets their log probabilities."""
    if model.n_covariates:
        return ModelTrellis(model, sequences, threads).decode()
    (packed,), sequences = pack([model], sequences)
    states = np.empty(sequences.n_frames, np.intp)
    count = len(sequences)
    if (
        scores is None
        # The result is exact, so the decision may depend on the thread count.
        and costs.is_worth_chunking(packed, sequences, costs.DECODING, not threads.is_single)
        # Sequences are split one by one, so a typical one must give several chunks.
        and (count == 1 or sequences.n_frames >= count * 8 * costs.MIN_CHUNK_FRAMES)
        and model.is_mixing
    ):
        for index, path in enumerate(sequences.split(states)):
            sequence = split_at(sequences, np.array([index]), np.array([0]))
            decode_in_chunks(model, packed, sequence, path, threads)
        return states

    def run(over_sequences: bool, start: int, stop: int) -> None:
        viterbi = Viterbi(packed, sequences, over_sequences, threads.check_cancelled, states)
        viterbi.run(start, stop, None, scores)

    schedule.run_ranges([packed], sequences, costs.DECODING, threads, run)
    return states


def compute_posteriors(
    model: Model, sequences: Sequences, threads: Threads, columns: IntArray | None = None
) -> FloatArray:
    """Return the state posteriors of all frames, concatenated.

    With `columns`, the posterior of state i is added to column ``columns[i]``.
    """
    if model.n_covariates:
        return ModelTrellis(model, sequences, threads).smooth()
    (packed,), sequences = pack([model], sequences)
    n_columns = model.n_states if columns is None else columns.max() + 1
    out = np.empty((sequences.n_frames, n_columns)), columns
    if chunks := Chunks.split(model, packed, sequences, threads, is_smoothing=True):
        schedule.smooth(packed, chunks.sequences, chunks.threads, chunks.boundaries, *out)
    if not (chunks and chunks.is_consistent()):
        schedule.smooth(packed, sequences, threads, None, *out)
    return out[0]


def compute_log_densities(model: Model, sequences: Sequences, threads: Threads) -> FloatArray:
    """Return log b, with a row for each frame and a column for each emission."""
    n = model.emissions[0].n_emissions  # the transitions are unused placeholders
    identity = Arcs(np.arange(n), np.arange(n), np.ones(n), n)
    model = Model(
        np.ones(n), identity, model.emissions, None, model.labels, outliers=model.outliers
    )
    (packed,), sequences = pack([model], sequences)
    logs = np.empty((sequences.n_frames, model.n_states))
    write_log_likelihoods(packed, sequences, threads.check_cancelled, logs)
    return logs


def find_outliers(model: Model, sequences: Sequences, threads: Threads) -> BoolArray:
    """Return a concatenated mask of the frames that the outlier component explains."""
    if model.outliers is None:
        return np.zeros(sequences.n_frames, bool)
    frames = split_covariates(model.n_covariates, sequences, False)[0]
    (packed,), frames = pack([model], frames)
    return posteriors_kernel.find_outliers(packed, frames, threads.check_cancelled)


def check_support(
    emissions: tuple[Density, ...], labels: list[object], sequences: Sequences, weights: FloatArray
) -> None:
    """Raise for a weighted value outside the support of one-state `emissions`."""
    if not weights.all():
        unobserved = np.full((1, sequences.n_features), np.nan)
        pairs = zip(sequences.arrays, weights, strict=True)
        sequences = Sequences([frames if weight else unobserved for frames, weight in pairs])
    one_state_model = Model(np.ones(1), np.ones((1, 1)), emissions, None, labels)
    n_covariates = sequences.n_features - one_state_model.columns[-1].stop
    compute_log_densities(
        one_state_model, split_covariates(n_covariates, sequences, False)[0], Threads()
    )


def sample_paths(
    model: Model, sequences: Sequences, threads: Threads, uniforms: FloatArray
) -> IntArray:
    """Draw paths from the posterior: one for each column of uniform numbers."""
    return ModelTrellis(model, sequences, threads).sample_paths(uniforms)


def decode_minimum_risk(
    posteriors: FloatArray, sequences: Sequences, allowed: BoolArray
) -> IntArray:
    """Return the `allowed` path with the maximum expected number of correct frames."""
    if allowed.all():
        return posteriors.argmax(axis=1)
    # Viterbi maximizes any additive score; here allowed transitions have zero cost.
    model = Model(np.ones(len(allowed)), 1.0 * allowed, (PrecomputedDensity(len(allowed)),))
    return decode_states(model, Sequences(sequences.split(posteriors)), Threads())


def run_e_step(
    model: Model,
    sequences: Sequences,
    weights: FloatArray,
    threads: Threads,
    posteriors: FloatArray | None = None,
) -> Statistics:
    """Accumulate statistics over all paths: the E-step of Baum-Welch."""
    if model.n_covariates:
        return ModelTrellis(model, sequences, threads, True).run_e_step(weights)
    (packed,), sequences = pack([model], sequences, True)
    job, multiplier = (sum_all_paths, model, packed), costs.TRAINING
    if chunks := Chunks.split(model, packed, sequences, threads, True):
        data = weights[chunks.sequence_indices], posteriors, chunks.boundaries
        statistics = schedule.reduce_statistics(
            *job, chunks.sequences, chunks.threads, multiplier, *data
        )
        if chunks.is_consistent():
            return chunks.stitch(statistics, weights)
    return schedule.reduce_statistics(*job, sequences, threads, multiplier, weights, posteriors)


def run_viterbi_e_step(
    model: Model, sequences: Sequences, weights: FloatArray, threads: Threads, scatter: bool = False
) -> Statistics:
    """Accumulate statistics along the best paths: the E-step of Baum-Viterbi.

    With `scatter`, full scatter matrices are accumulated even for a diagonal model.
    """
    (packed,), extended = pack([model], sequences, True)
    multiplier = costs.PATH_TRAINING
    if costs.is_worth_chunking(packed, extended, multiplier, False) and model.is_mixing:
        states = decode_states(model, sequences, threads)
        statistics = accumulate_paths(model, sequences, weights, threads, states, True, scatter)
        path_score = sum_weighted_logs(statistics.starts, model.startprob)
        path_score += sum_weighted_logs(statistics.transitions, model.transmat)
        return statistics._replace(log_likelihood=statistics.log_likelihood + path_score)
    job = sum_best_paths, model, packed, extended, threads, multiplier
    return schedule.reduce_statistics(*job, weights, scatter)


def accumulate_posteriors(
    model: Model, sequences: Sequences, threads: Threads, posteriors: FloatArray
) -> tuple[EmissionStatistics, ...]:
    """Accumulate the emission statistics from each frame's weighted `posteriors`."""
    (packed,), sequences = pack([model], sequences, True)
    statistics = sum_posteriors(packed, sequences, threads.check_cancelled, posteriors)
    return model.build_statistics(statistics).emissions


def accumulate_paths(
    model: Model,
    sequences: Sequences,
    weights: FloatArray,
    threads: Threads,
    states: IntArray | None,
    score: bool = False,
    scatter: bool = False,
) -> Statistics:
    """Accumulate statistics along the concatenated `states`, skipping state -1.

    If `states` is None, each sequence is segmented uniformly. With `score`, the
    log-likelihood is that of the emissions along the paths.
    """
    (packed,), sequences = pack([model], sequences, True)
    job = sum_given_paths, model, packed, sequences, threads, costs.TRAINING
    return schedule.reduce_statistics(*job, weights, states, score, scatter)
