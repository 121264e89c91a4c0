"""Train a model with its outlier component, and with censoring at clipped limits.

EM cannot move a state away from outliers that it has absorbed. So the states are fitted
to all values and, if suspect values affect that fit, again without them. The likelihood
under the outlier component selects between the fits.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._kernels.core.sequences import Sequences
from .._kernels.features.spikes import find_spikes
from .._model.model import Model
from .._model.outliers import LOG_OUTLIER_WEIGHT, OutlierDensity
from .._parallel import Threads
from .._typing import BoolArray, IntArray
from ..emissions._base import CHANCE_IMPROVEMENT_NATS
from ..emissions._point_masses import PointMasses, locate_column, mask_point_masses
from ..inference import _passes as passes
from .em.loop import TrainingResult
from .em.trainer import Trainer
from .initialization.strategies import sort_states_canonically
from .spec import ModelSpec
from .survey import Survey

# The spike threshold, in typical differences between frames: 6 standard deviations of
# Gaussian noise. A false positive costs only two passes.
SPIKE_STEPS = 8
MIN_CAPTURED_FRACTION = 1 / 3  # of a state's frames, for it to be devoted to outliers
MIN_DISTORTION = 1e-3  # nats per frame; the minimum that justifies another fit
MAX_RESTARTS = 10  # of EM, after a change of the outliers has lowered its objective

type FitFunction = Callable[[Sequences, ModelSpec], TrainingResult]


class Candidate(NamedTuple):
    """A run under the outlier component, and the mask of its outliers."""

    run: TrainingResult
    is_outlier: BoolArray  # (n_frames,)


def add_outlier_component(
    run: TrainingResult, trainer: Trainer, spec: ModelSpec, survey: Survey, fit: FitFunction
) -> TrainingResult:
    """Return the best model with outliers, given a `run` of `fit` that allowed none."""
    if (density := survey.outliers) is None:
        return run
    baseline = _attach_density(run, trainer, density)
    is_suspect = find_suspects(trainer.sequences, survey, trainer.threads)
    if is_suspect is None or not _is_contaminated(run, trainer, density, is_suspect):
        return baseline.run
    frames = np.concatenate(trainer.sequences.arrays, dtype=float)
    frames[:, : is_suspect.shape[1]][is_suspect] = np.nan
    masked = Sequences(trainer.sequences.split(frames))
    robust = _train_with_density(fit(masked, spec).model, trainer, density)
    columns = np.flatnonzero(is_suspect.any(axis=0)).tolist()
    candidates, is_ergodic = [baseline, robust], spec.topology.is_ergodic
    can_add_state = is_ergodic and not (spec.transition_model or survey.has_extreme_values)
    best = _select_run(candidates, robust.is_outlier, trainer, columns)
    if can_add_state and spec.n_states > 1 and best is robust.run and robust.is_outlier.any():
        smaller_model = fit(masked, spec.with_ergodic_topology(spec.n_states - 1)).model
        for model in _add_outlier_state(smaller_model, trainer, masked, robust.is_outlier):
            candidates.append(_train_with_density(model, trainer, density))
        best = _select_run(candidates, robust.is_outlier, trainer, columns)
    return sort_states_canonically(best, trainer) if is_ergodic else best


def resume_training(model: Model, trainer: Trainer, survey: Survey) -> TrainingResult:
    """Resume EM from `model`, even if it classifies the data as outliers."""
    run = _run_em(model, trainer)
    if model.outliers is None or not trainer.sequences.has_outliers:
        return run
    robust = _count_outliers(run, trainer)
    if not robust.is_outlier.any():
        return robust.run
    masked_trainer = replace(trainer, sequences=survey.mask_extreme_values(trainer.sequences))
    run = masked_trainer.baum_welch(model._replace(outliers=None))
    candidates = [robust, _attach_density(run, trainer, model.outliers)]
    columns = np.flatnonzero(np.isfinite(survey.fences[0])).tolist()
    return _select_run(candidates, robust.is_outlier, trainer, columns)


def find_suspects(sequences: Sequences, survey: Survey, threads: Threads) -> BoolArray | None:
    """Mark the numeric values that are spikes or beyond the fences; None if none is."""
    (low, high), frames = survey.fences, None
    if survey.masses or np.isfinite(low).any():
        frames = mask_point_masses(np.concatenate(sequences.arrays), survey.masses)
        sequences = Sequences(sequences.split(frames))
    spikes = find_spikes(sequences, SPIKE_STEPS * survey.scale.step, threads.check_cancelled)
    if frames is None and not spikes:
        return None
    is_suspect = np.zeros((sequences.n_frames, len(low)), bool)
    if frames is not None:
        is_suspect = (frames[:, : len(low)] < low) | (frames[:, : len(low)] > high)
    if spikes:
        is_suspect[tuple(np.transpose(spikes))] = True
    return is_suspect if is_suspect.any() else None


def _find_devoted_states(
    model: Model, sequences: Sequences, states: IntArray, is_marked: BoolArray, columns: list[int]
) -> BoolArray:
    """Find the states whose frames, or values in one of `columns`, are often marked.

    Missing values and point masses do not constrain a family's parameters, so a state
    that has mostly those can absorb outliers at little cost.
    """
    is_devoted = np.bincount(states, is_marked) > MIN_CAPTURED_FRACTION * np.bincount(states)
    if not (columns and is_marked.any()):
        return is_devoted
    frames = np.concatenate(sequences.arrays, dtype=float)
    if model.point_masses:
        frames = mask_point_masses(frames, model.point_masses.masses)
    for column in columns:
        is_value = ~np.isnan(frames[:, column])
        marked_counts = np.bincount(states, is_marked & is_value)
        is_devoted |= marked_counts > MIN_CAPTURED_FRACTION * np.bincount(states, is_value)
    return is_devoted


def _is_contaminated(
    run: TrainingResult, trainer: Trainer, density: OutlierDensity, is_suspect: BoolArray
) -> bool:
    """Return whether some suspects are outliers relative to the other frames.

    The emissions are re-estimated without the suspects, and states devoted to suspects
    are dropped. The outliers must also have lowered the likelihood of the other frames,
    or have occupied a state.
    """
    has_suspect, states = is_suspect.any(axis=1), trainer.decode(run.model)
    columns = np.flatnonzero(is_suspect.any(axis=0)).tolist()
    is_devoted = _find_devoted_states(run.model, trainer.sequences, states, has_suspect, columns)
    if not len(inlier_state_indices := np.flatnonzero(~is_devoted & (np.bincount(states) > 0))):
        return False
    trainer = trainer.split_covariates(run.model.n_covariates)
    model = run.model._replace(transition_model=None)
    refit = trainer.fit_to_paths(model, np.where(has_suspect, -1, states))
    remaining = refit.reorder(inlier_state_indices)._replace(outliers=density)
    is_outlier = passes.find_outliers(remaining, trainer.sequences, trainer.threads)
    if not (is_outlier := is_outlier & has_suspect).any():
        return False
    if is_devoted[states[is_outlier]].any():
        return True
    inlier_states = np.where(is_outlier, -1, states)
    data = trainer.sequences, trainer.weights, trainer.threads, inlier_states, True
    before, after = (
        passes.accumulate_paths(trainer.fit_to_paths(model, paths), *data).log_likelihood
        for paths in (states, inlier_states)
    )
    return after - before > MIN_DISTORTION * trainer.n_frames


def _run_em(model: Model, trainer: Trainer) -> TrainingResult:
    """Run EM, and restart it if re-admitting an outlier has lowered the objective."""
    for _ in range(MAX_RESTARTS):
        run = trainer.baum_welch(model)
        if not trainer.sequences.has_outliers:
            break
        model, history = run.model, np.array(run.history)
        if (np.diff(history) >= -1e-10 * abs(history[1:])).all():
            break
    return run


def _count_outliers(run: TrainingResult, trainer: Trainer) -> Candidate:
    """Find the outliers of a `run` whose model has the outlier component."""
    model = run.model
    assert model.outliers is not None
    is_outlier = passes.find_outliers(model, trainer.sequences, trainer.threads)
    density = model.outliers._replace(outlier_count=int(np.count_nonzero(is_outlier)))
    return Candidate(run._replace(model=model._replace(outliers=density)), is_outlier)


def _train_with_density(model: Model, trainer: Trainer, density: OutlierDensity) -> Candidate:
    return _count_outliers(_run_em(model._replace(outliers=density), trainer), trainer)


def _attach_density(run: TrainingResult, trainer: Trainer, density: OutlierDensity) -> Candidate:
    """Add the outlier component to `run`; resume EM if it explains any frame."""
    model = run.model._replace(outliers=density)
    candidate = _count_outliers(run._replace(model=model), trainer)
    return _train_with_density(model, trainer, density) if candidate.is_outlier.any() else candidate


def _select_run(
    candidates: list[Candidate], is_outlier: BoolArray, trainer: Trainer, columns: list[int]
) -> TrainingResult:
    """Return the most likely run, with a penalty for states devoted to outliers.

    The small outlier weight protects genuine tails, but makes a state more valuable for
    scattered outliers than for a regime. So such a state is credited only with its
    improvement over an outlier component of optimal weight. `is_outlier` marks the
    outliers of the robust fit, and `columns` are those with suspects.
    """
    # A run of outliers counts once, with the frames that have the first as a lag.
    span = 1 + max(d.n_lags for d in candidates[0].run.model.emissions)
    indices = np.flatnonzero(is_outlier)
    indices = indices[indices - np.append(np.full(span, -np.inf), indices)[:-span] > span]
    weights = np.zeros(len(is_outlier))
    weights[indices] = trainer.weights.repeat(trainer.sequences.lengths)[indices]
    scores = []
    for run, is_remaining in candidates:
        states, is_captured = trainer.decode(run.model), is_outlier & ~is_remaining
        is_devoted = _find_devoted_states(
            run.model, trainer.sequences, states, is_captured, columns
        )
        penalty = 0.0
        if count := weights @ (is_captured & is_devoted[states]):
            log_weight = np.log(weights.sum() / span / trainer.n_frames) / span
            # A redundant state improves the likelihood only by chance.
            penalty = max(count * (log_weight - LOG_OUTLIER_WEIGHT) - CHANCE_IMPROVEMENT_NATS, 0)
        scores.append(round(run.log_likelihood - penalty, 3))
    return candidates[int(np.argmax(scores))].run


def _add_outlier_state(
    model: Model, trainer: Trainer, masked: Sequences, is_outlier: BoolArray
) -> Iterator[Model]:
    """Yield the `model` with one more state: for all the outliers, or those in runs."""
    n_states = model.n_states
    states = replace(trainer, sequences=masked).decode(model)
    states[is_outlier] = -1
    uniform = np.full((n_states + 1, n_states + 1), 1 / (n_states + 1))
    model = model.select_emissions(np.arange(n_states + 1) % n_states).replace_transitions(
        uniform[0], uniform
    )
    is_in_run = is_outlier & np.roll(is_outlier, 1) & np.roll(is_outlier, -1)
    for is_member in [is_outlier, is_in_run][: 1 + is_in_run.any()]:
        paths = np.where(is_member, n_states, states)
        # Two passes, since moments about a distant mean lose precision.
        yield trainer.fit_to_paths(trainer.fit_to_paths(model, paths), paths)


def add_censoring(run: TrainingResult, trainer: Trainer) -> TrainingResult:
    """Treat each mass at an end of its column's range as a limit, if BIC improves."""
    scale, masses = trainer.scale, run.model.point_masses.masses
    for index, mass in enumerate(masses):
        model, d = run.model, mass.column
        family = model.emissions[locate_column(model, d)[0]]
        if (
            mass.type != "value"
            or not family.can_censor
            or scale.minimum[d] < mass.value < scale.maximum[d]
        ):
            continue
        limit = mass._replace(
            type="upper_limit" if mass.value >= scale.maximum[d] else "lower_limit"
        )
        current = model.point_masses
        if any(other[0] == d and other.type == limit.type for other in current.masses):
            continue
        probabilities = current.compute_probabilities(model)[:, current.is_mass]
        new_masses = [*current.masses[:index], limit, *current.masses[index + 1 :]]
        censored = PointMasses.from_masses(new_masses, list(probabilities.T))
        model = model._replace(emissions=(*model.families, censored))
        other = _run_em(model, trainer)
        penalty = model.n_states * np.log(trainer.n_frames) / 2
        if other.log_likelihood + penalty > run.log_likelihood:
            run = other
    return run
