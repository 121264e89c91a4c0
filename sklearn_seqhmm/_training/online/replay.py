"""Generative replay: repeat the search when a batch contains a new regime.

Stepwise EM cannot move a redundant state to a new regime, and earlier frames are not
stored. So frames sampled from the model replace them in a new search.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._model.outliers import LOG_OUTLIER_WEIGHT
from ..._model.statistics import Statistics
from ..._typing import FloatArray, IntArray
from ...emissions._base import CHANCE_IMPROVEMENT_NATS
from ...emissions._point_masses import draw_values
from ...inference import _passes as passes
from ...inference._sampling import draw_columns, extend_path
from ..em.loop import TrainingResult
from ..em.m_step import run_m_step
from ..em.trainer import Trainer
from .stepwise import compute_blend_weights, recenter_statistics

# Standard errors by which a batch's log-likelihood may differ from the running one.
MAX_STANDARD_ERRORS = 3
MIN_TRANSITION_PROBABILITY = 1e-3  # so that paths can bypass a removed state
# The replay matches the frame count so far, within these bounds on noise and cost.
MIN_REPLAY_FRAMES, MAX_REPLAY_FRAMES = 2**12, 2**15
REPLAY_SEQUENCE_FRAMES = 128  # short, so that the first states set the occupancy
MAX_DRAWN_MAGNITUDE = 1e100  # beyond it, an autoregression has diverged

type RefitFunction = Callable[[list[FloatArray], FloatArray], TrainingResult]


class Replay(NamedTuple):
    """Weighted sequences that were drawn from a model, and their states."""

    arrays: list[FloatArray]
    weights: FloatArray
    states: IntArray  # concatenated


def is_search_warranted(
    model: Model, running: Statistics, trainer: Trainer, log_likelihood: float
) -> bool:
    """Return whether the batch may gain more from a state than earlier frames lose.

    The tests are in order of cost. An ordinary batch fails the first, which is O(1).
    """
    frame_count = trainer.n_frames
    expected = frame_count * running.log_likelihood / running.state_occupancy.sum()
    # The log-density of a Gaussian column has a variance of 1/2.
    standard_error = np.sqrt(frame_count * trainer.sequences.n_features / 2)
    if (
        abs(log_likelihood - expected)
        < CHANCE_IMPROVEMENT_NATS + MAX_STANDARD_ERRORS * standard_error
    ):
        return False
    if (improvement := _estimate_improvement(model, trainer)) < CHANCE_IMPROVEMENT_NATS:
        return False
    decay, batch_weight = compute_blend_weights(running, frame_count)
    removal_loss = _estimate_removal_loss(model, running.scale_by(decay), trainer)
    return batch_weight * improvement > removal_loss


def _estimate_improvement(model: Model, trainer: Trainer) -> float:
    """Return the nats that refitted emissions add to the batch, less the BIC penalty.

    Existing states in other proportions add nothing, and neither do isolated outliers.
    """
    batch = trainer.run_e_step(model)
    priors = trainer.priors.build_stage_priors(model, batch)
    adapted = model._replace(emissions=run_m_step(model, batch, priors).emissions)
    improvement = trainer.compute_log_likelihood(adapted) - batch.log_likelihood
    is_outlier = passes.find_outliers(adapted, trainer.sequences, trainer.threads)
    weights = trainer.weights.repeat(trainer.sequences.lengths)
    repeated_count = weights[1:] @ (is_outlier[1:] & is_outlier[:-1])
    parameter_count = sum(sum(d.count_parameters().values()) for d in model.emissions)
    penalty = parameter_count * np.log1p(trainer.n_frames) / 2
    return improvement - LOG_OUTLIER_WEIGHT * repeated_count - penalty


def _estimate_removal_loss(model: Model, running: Statistics, batch: Trainer) -> float:
    """Return the nats that the earlier frames lose without the most redundant state."""
    frames = np.concatenate(batch.sequences.arrays, dtype=float)
    rng = np.random.default_rng(0)
    replay = draw_replay(model, running, frames, True, rng, MIN_REPLAY_FRAMES)
    trainer = replace(
        batch, sequences=Sequences(replay.arrays), weights=replay.weights, is_quiet=True
    ).split_covariates(model.n_covariates)
    model, reduced = with_uniform_start(model._replace(transition_model=None)), []
    for state in range(model.n_states):
        others = model.reorder(np.delete(np.arange(model.n_states), state))
        transmat = others.transmat + MIN_TRANSITION_PROBABILITY
        transmat /= transmat.sum(axis=1, keepdims=True)
        reduced.append(with_uniform_start(others._replace(transmat=transmat)))
    full, smaller = (
        trainer.early.baum_welch(start).log_likelihood
        for start in (model, max(reduced, key=trainer.compute_log_likelihood))
    )
    # The full model also fits the noise of the draw, by 1/2 nat for each parameter.
    noise = sum(model.count_parameters().values()) / 2 * replay.weights.mean()
    return float(full - smaller - noise)


def search_with_replay(
    model: Model,
    running: Statistics,
    stepwise_run: TrainingResult,
    trainer: Trainer,
    refit: RefitFunction,
    is_ergodic: bool,
    seed: int,
) -> TrainingResult:
    """Return a refit on replayed frames and the batch, if it beats `stepwise_run`.

    `model` and `running` precede the batch. A second draw scores both candidates.
    """
    rng = np.random.default_rng(seed)
    decay, batch_weight = compute_blend_weights(running, trainer.n_frames)
    running = running.scale_by(decay)
    batch_frames = np.concatenate(trainer.sequences.arrays, dtype=float)
    training, validation = (
        draw_replay(model, running, batch_frames, is_ergodic, rng) for _ in range(2)
    )
    batch = replace(trainer, weights=batch_weight * trainer.weights)
    run = refit(
        [*training.arrays, *trainer.sequences.split(batch_frames)],
        np.append(training.weights, batch.weights),
    )
    held_out = replace(trainer, sequences=Sequences(validation.arrays), weights=validation.weights)
    scores = []
    for candidate in run.model, stepwise_run.model:
        if is_ergodic:
            candidate = with_uniform_start(candidate)
        scores.append(
            held_out.compute_log_likelihood(candidate) + batch.compute_log_likelihood(candidate)
        )
    if not scores[0] > scores[1] + CHANCE_IMPROVEMENT_NATS * max(
        batch_weight, float(validation.weights.mean())
    ):
        return stepwise_run
    if is_ergodic:
        run = _align_states(run, running, validation, held_out, batch)
    return stepwise_run._replace(model=run.model, statistics=run.statistics)


def with_uniform_start(model: Model) -> Model:
    """Return the `model` for subsequences, which may begin in any state."""
    return model._replace(startprob=np.full(model.n_states, 1 / model.n_states))


def draw_replay(
    model: Model,
    running: Statistics,
    batch_frames: FloatArray,
    is_ergodic: bool,
    rng: np.random.Generator,
    max_frames: int = MAX_REPLAY_FRAMES,
) -> Replay:
    """Sample sequences whose total weight equals the frame count of `running`.

    The model has no density of inputs and covariates, so `batch_frames` supplies them.
    """
    occupancy = running.state_occupancy
    frame_count = int(np.clip(occupancy.sum(), MIN_REPLAY_FRAMES, max_frames))
    first_states: IntArray
    if is_ergodic:
        # Stratified by the first state, so that a rare state is not lost.
        length = REPLAY_SEQUENCE_FRAMES
        counts = np.ceil(occupancy / occupancy.sum() * frame_count / length)
        first_states = np.arange(model.n_states).repeat(counts.astype(np.intp))
        weights = occupancy[first_states] / counts[first_states] / length
    else:
        length = min(round(occupancy.sum() / running.starts.sum()), frame_count)
        rows = np.zeros(frame_count // length, np.intp)
        first_states = draw_columns(model.startprob[None], rows, rng)
        weights = np.full(len(rows), occupancy.sum() / len(rows) / length)
    arrays, paths = [], []
    for state in first_states.tolist():
        rows = rng.integers(len(batch_frames)) + np.arange(length)
        frames = np.nan_to_num(batch_frames.take(rows, axis=0, mode="wrap"))
        matrices = model.compute_transmats(frames[1:, model.columns[-1].stop :])
        paths.append(np.append(state, extend_path(state, matrices, rng)))
        _draw_outputs(model, paths[-1], frames, rng)
        arrays.append(frames)
    return Replay(arrays, weights, np.concatenate(paths))


def _draw_outputs(
    model: Model, states: IntArray, frames: FloatArray, rng: np.random.Generator
) -> None:
    """Overwrite the outputs in `frames`, and their lags, by draws along `states`."""
    for k, distribution in enumerate(model.families):
        values, width = frames[:, model.columns[k]], distribution.n_outputs
        lags = values[:, distribution.n_features - distribution.n_lags * width :]
        values[:, :width] = lags[:] = np.nan
        draws = draw_values(model, k, states[:, None], values[:, None].copy(), rng)
        draws = np.where(abs(draws) < MAX_DRAWN_MAGNITUDE, draws, np.nan)
        values[:, :width] = draws[:, 0]
        for lag in range(1, distribution.n_lags + 1):
            lags[lag:, (lag - 1) * width : lag * width] = draws[:-lag, 0]


def _align_states(
    run: TrainingResult,
    running: Statistics,
    replay: Replay,
    replay_trainer: Trainer,
    batch: Trainer,
) -> TrainingResult:
    """Give each new state the index of the old state whose frames it takes.

    Replayed sequences begin anywhere, so the start counts come from the real ones.
    """
    model = with_uniform_start(run.model)
    weights = replay.weights.repeat(replay_trainer.sequences.lengths)
    overlap = np.full((model.n_states, model.n_states), np.finfo(float).tiny)
    np.add.at(overlap, (replay.states, replay_trainer.decode(model)), weights)
    starts = running.starts @ (overlap / overlap.sum(axis=1, keepdims=True))
    starts += batch.run_e_step(model).starts
    statistics = replay_trainer.run_e_step(model).add(batch.run_e_step(model))
    # Rescale the transitions so that starts + transitions is still the frame count.
    factor = (statistics.state_occupancy.sum() - starts.sum()) / max(
        statistics.transitions.sum(), np.finfo(float).tiny
    )
    statistics = statistics._replace(starts=starts, transitions=factor * statistics.transitions)
    updated = run_m_step(model, statistics, batch.priors.build_stage_priors(model, statistics))
    order = linear_sum_assignment(overlap, maximize=True)[1]
    return run._replace(
        model=updated.reorder(order),
        statistics=recenter_statistics(statistics, model, updated).take(order),
    )
