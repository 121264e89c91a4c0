"""The EM loop over any E-step: Baum-Welch or Baum-Viterbi, local or distributed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._model.model import Model
from ..._model.statistics import Statistics
from ..._typing import FloatArray
from .m_step import Priors, backtrack_step, is_exact, run_m_step
from .squarem import extrapolate_models

type EStep = Callable[[Model], Statistics]
type Report = Callable[[Model, list[float]], None] | None
MAX_STEP_HALVINGS = 10  # reduces a Newton step to under 0.1% of its length
# On data of any size, a run has not converged while HORIZON_ITERATIONS more EM
# iterations at its last rate of improvement would add over MAX_REMAINING_NATS. Aitken's
# estimate alone misses slow directions.
MAX_REMAINING_NATS, HORIZON_ITERATIONS = 0.4, 200
MIN_RELATIVE_TOLERANCE = 1e-12  # of the objective; smaller changes are rounding errors
# The SQUAREM step limit grows by this on success, and shrinks by it on failure.
STEP_GROWTH_FACTOR = 4.0
MAX_AITKEN_RATE = 0.99  # keeps the geometric series finite


class TrainingResult(NamedTuple):
    """The result of one training stage."""

    model: Model
    history: list[float]  # the objective after each iteration
    converged: bool
    log_likelihood: float = np.nan  # of the model, with no prior
    statistics: Any = None  # the `Statistics` of the last E-step, or None
    has_unseen: bool = False  # whether a category was unseen in training
    implied_transitions: FloatArray | None = None  # (S, S) counts, from any covariates


class Estimate(NamedTuple):
    """A model, with its E-step statistics and objective."""

    model: Model
    statistics: Statistics
    objective: float


def evaluate_model(model: Model, e_step: EStep, priors: Priors) -> Estimate:
    """Run the E-step at `model`, and compute the objective."""
    statistics = e_step(model)
    return Estimate(model, statistics, statistics.log_likelihood + priors.compute_log_prior(model))


def backtrack_m_step(
    current: Estimate, proposal: Model, e_step: EStep, priors: Priors, is_first_iteration: bool
) -> Estimate:
    """Halve the Newton step to `proposal` until the objective does not decrease.

    If halving fails, return `current`. The first iteration takes the full step instead,
    since the initial model may violate the floors.
    """
    full_step = candidate = evaluate_model(proposal, e_step, priors)
    min_objective = current.objective - 1e-13 * abs(current.objective)
    if candidate.objective >= min_objective or is_exact(proposal):
        return candidate
    for _ in range(MAX_STEP_HALVINGS):
        proposal = backtrack_step(current.model, proposal)
        candidate = evaluate_model(proposal, e_step, priors)
        if candidate.objective >= min_objective:
            return candidate
    return full_step if is_first_iteration else current


def run_baum_welch(
    model: Model,
    e_step: EStep,
    priors: Priors,
    max_iter: int,
    min_improvement: float,
    report: Report = None,
    score: Callable[[Model], float] | None = None,
) -> TrainingResult:
    """Run EM until the improvement is below `min_improvement` (Rabiner 1989, III.C).

    The E-step accumulates gamma and xi, and the M-step returns a model that is at least
    as likely. With an E-step along the best paths, this is Baum-Viterbi. `score`
    replaces the E-step of the last iteration, whose statistics are not needed.
    """
    statistics = e_step(model)
    priors = priors.build_stage_priors(model, statistics)
    objective = statistics.log_likelihood + priors.compute_log_prior(model)
    current = Estimate(model, statistics, objective)
    history: list[float] = []
    converged = False
    while len(history) < max_iter and not converged:
        model = run_m_step(current.model, current.statistics, priors)
        previous_objective = current.objective
        if score and len(history) + 1 == max_iter and is_exact(model):
            log_likelihood = score(model)
            history.append(log_likelihood + priors.compute_log_prior(model))
        else:
            current = backtrack_m_step(current, model, e_step, priors, not history)
            model, log_likelihood = current.model, current.statistics.log_likelihood
            history.append(current.objective)
        converged = abs(history[-1] - previous_objective) < min_improvement
        if report:
            report(model, history)
    return TrainingResult(model, history, converged, log_likelihood, current.statistics)


def run_accelerated_baum_welch(
    model: Model,
    e_step: EStep,
    priors: Priors,
    max_iter: int,
    tol: float,
    doubling_iterations: float,
    report: Report = None,
    statistics: Statistics | None = None,
    max_remaining: float = MAX_REMAINING_NATS,
) -> TrainingResult:
    """Run SQUAREM-accelerated EM until the remaining improvement is below `tol`.

    A cycle is two EM iterations and an extrapolation, which is accepted if it does not
    lower the objective. The threshold is tol * (1 + (n_iter / doubling_iterations)^2),
    since a model with redundant states converges sublinearly. Regardless of the
    threshold, a run that is projected to improve by `max_remaining` nats has not
    converged. Precomputed `statistics` at `model` save one E-step.
    """
    statistics = statistics or e_step(model)
    priors = priors.build_stage_priors(model, statistics)
    objective = statistics.log_likelihood + priors.compute_log_prior(model)
    cycle = [Estimate(model, statistics, objective)]
    rounding = MIN_RELATIVE_TOLERANCE * abs(objective)
    max_improvement = max(max_remaining / HORIZON_ITERATIONS, rounding)
    history: list[float] = []
    converged, max_step_length = False, STEP_GROWTH_FACTOR
    while len(history) < max_iter and not converged:
        current = cycle[-1]
        model = run_m_step(current.model, current.statistics, priors)
        if len(cycle) < 3:
            cycle.append(backtrack_m_step(current, model, e_step, priors, not history))
            improvement = cycle[-1].objective - current.objective
            converged = improvement < min(tol / 100, max_improvement)
            if not history and improvement < -tol / 100:  # init violated the floors
                cycle, converged = cycle[1:], False
        else:
            extrapolated, step_length = extrapolate_models(
                (cycle[1].model, current.model, model), priors, max_step_length
            )
            candidate = evaluate_model(extrapolated, e_step, priors) if step_length > 1 else current
            if step_length == 1 or not candidate.objective >= current.objective:
                candidate = backtrack_m_step(current, model, e_step, priors, False)
                if step_length > 1:
                    max_step_length = max(step_length / STEP_GROWTH_FACTOR, 2)
            elif step_length == max_step_length:
                max_step_length *= STEP_GROWTH_FACTOR
            threshold = tol * (1 + (len(history) / doubling_iterations) ** 2)
            remaining = _estimate_remaining_improvement([e.objective for e in (*cycle, candidate)])
            limit = min(threshold, HORIZON_ITERATIONS * max_improvement)
            converged = remaining < limit and improvement < max_improvement
            cycle = [candidate]
        history.append(cycle[-1].objective)
        if report:
            report(model, history)
    model, statistics, _ = cycle[-1]
    return TrainingResult(model, history, converged, statistics.log_likelihood, statistics)


def has_stale_prior(run: TrainingResult, priors: Priors, tolerance: float) -> bool:
    """Return whether the prior of `run` still depends on its initialization.

    A stage shrinks covariances towards their initial values. If those were poor, the
    log prior of a new stage at the same model is higher by over `tolerance` nats.
    """
    log_prior = priors.build_stage_priors(run.model, run.statistics).compute_log_prior(run.model)
    return log_prior - (run.history[-1] - run.log_likelihood) > tolerance


def _estimate_remaining_improvement(objectives: list[float]) -> float:
    """Estimate the remaining improvement from the four objectives of a cycle.

    Improvements d that shrink at a rate c sum to d * c / (1 - c) (Aitken). The
    improvement of the cycle is added, since a fast direction can mask a slow one in c.
    """
    start, first, second, end = objectives
    rate = min((second - first) / (first - start), MAX_AITKEN_RATE)
    return end - start + (second - first) * rate / (1 - rate)
