"""Grow a model by binary splitting (vehicle paper, section 5.3).

States are split only in a model of one family, which has a splitter. Children inherit
their parent's point masses.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import xlogy

from ..._model.model import Model
from ..._model.statistics import Statistics
from ..._typing import BoolArray, FloatArray, IntArray
from ..em.loop import TrainingResult
from ..em.trainer import EARLY_TOL, Trainer
from .split_merge import (
    build_ergodic_model,
    merge_redundant_states,
    merge_states,
    stack_transition_counts,
)

# The loss, in nats per frame, from a hard split of one Gaussian at its mean.
UNIMODAL_SPLIT_LOSS_NATS = np.log(2) + 0.5 * np.log(1 - 2 / np.pi)
MIN_BIMODAL_NATS = 0.1  # per frame; a split that improves this much is bimodal
MAX_MERGED_STATES = 32  # every pair is tried
MIN_IMPROVEMENT_FRACTION = 0.1  # of the best split's; weaker splits are deferred
STICKY_SWITCH_FACTOR = 0.1  # scales the transitions between sticky siblings


class SplitPlan(NamedTuple):
    """The parameters of the split of each state."""

    offsets: FloatArray  # (S, M, D) from the parent's mean to a child's
    is_sticky: BoolArray  # (S,) whether the children have high self-transitions
    is_by_variance: BoolArray  # (S,) whether they differ in variance, not in mean


class SplitCandidate(NamedTuple):
    """A model in which every state i was split into 2i and 2i + 1."""

    model: Model
    statistics: Statistics
    improvements: FloatArray  # (S,) in the Viterbi log-likelihood, by split


def build_splitter(model: Model, trainer: Trainer, k: int = 0) -> Any:
    """Return the splitter of distribution `k` of `model`, or None."""
    return model.emissions[k].make_splitter(trainer.priors.emissions[k])


def can_split_states(model: Model, trainer: Trainer) -> bool:
    """Return whether `grow_states` supports `model`."""
    return len(model.families) == 1 and build_splitter(model, trainer) is not None


def grow_states(model: Model, n_states: int, trainer: Trainer) -> Model:
    """Split states until there are `n_states`, training at each size before that."""
    early = trainer.early
    while model.n_states < n_states:
        if model.n_states > 1:
            model = early.baum_welch(model).model
        candidate = try_all_splits(model, early)
        order = np.argsort(-candidate.improvements, kind="stable")
        threshold = MIN_IMPROVEMENT_FRACTION * candidate.improvements[order[0]]
        count = int((candidate.improvements >= threshold).sum())
        count = min(max(count, -(-model.n_states // 4)), n_states - model.n_states)
        model = apply_splits(model, candidate, order[:count])
    return model


def reuse_redundant_states(run: TrainingResult, trainer: Trainer) -> TrainingResult:
    """Merge two redundant states and split another, while the objective improves."""
    n_states = run.model.n_states
    for _ in range(n_states // 2 if 2 < n_states <= MAX_MERGED_STATES else 0):
        merged = merge_redundant_states(
            run.model, run.statistics, build_splitter(run.model, trainer)
        )
        if merged is None:
            break
        other = trainer.baum_welch(grow_states(merged, n_states, trainer))
        if other.history[-1] < run.history[-1] + EARLY_TOL * trainer.n_frames / n_states:
            break
        run = other
    return run


def grow_mixtures(
    model: Model, sizes: tuple[int, ...], trainer: Trainer, rng: np.random.Generator | None
) -> Model:
    """Split each state's heaviest components until each distribution has its size."""
    for k, size in enumerate(sizes):
        while (count := size - model.emissions[k].n_components) > 0:
            if any(d.n_components > 1 for d in model.emissions):
                model = trainer.early.baum_welch(model).model
            offsets = next(find_offsets(model, trainer, rng, k))
            splitter = build_splitter(model, trainer, k)
            emissions = list(model.emissions)
            emissions[k] = splitter.split_components(emissions[k], offsets, count)
            model = model._replace(emissions=tuple(emissions))
    return model


def find_offsets(
    model: Model, trainer: Trainer, rng: np.random.Generator | None, k: int = 0
) -> Iterator[FloatArray]:
    """Yield candidate offsets for the children of each component of distribution k."""
    splitter = build_splitter(model, trainer, k)
    statistics = trainer.run_viterbi_e_step(model, splitter.needs_scatter)
    return splitter.generate_offsets(statistics.emissions[k], rng)


def try_all_splits(model: Model, trainer: Trainer) -> SplitCandidate:
    """Split every state; try other split types for the unimodal states."""
    directions = find_offsets(model, trainer, None)
    all_false = np.zeros(model.n_states, bool)
    plan = SplitPlan(next(directions), all_false, all_false)
    candidate = try_splits(model, plan, trainer)
    sizes = candidate.statistics.state_occupancy.reshape(-1, 2)
    # An unbalanced split loses less.
    null_losses = UNIMODAL_SPLIT_LOSS_NATS * 2 * sizes.min(axis=1)
    improvements = candidate.improvements + null_losses
    is_unimodal = candidate.improvements < MIN_BIMODAL_NATS * sizes.sum(axis=1)
    if not is_unimodal.any():
        return candidate._replace(improvements=improvements)
    uses_second_axis = all_false
    if trainer.scale.varies.sum() > 1:
        second_offsets = np.where(is_unimodal[:, None, None], next(directions), plan.offsets)
        alternative = try_splits(model, plan._replace(offsets=second_offsets), trainer)
        new_improvements = alternative.improvements + null_losses
        # Each parameter adds about one nat by chance.
        uses_second_axis = is_unimodal & (
            new_improvements > improvements + 4 * trainer.scale.varies.sum() + 8
        )
        plan = plan._replace(
            offsets=np.where(uses_second_axis[:, None, None], second_offsets, plan.offsets)
        )
        improvements = np.where(uses_second_axis, new_improvements, improvements)
    # With uniform transitions, children alternate rapidly and miss overlapping regimes.
    alternative = try_splits(model, plan._replace(is_sticky=is_unimodal), trainer)
    new_improvements = alternative.improvements
    is_sticky = is_unimodal & (new_improvements > improvements / 2)
    improvements = np.where(is_sticky, np.maximum(new_improvements, improvements), improvements)
    variance_plan = SplitPlan(plan.offsets, is_unimodal, is_unimodal)
    new_improvements = try_splits(model, variance_plan, trainer).improvements
    is_by_variance = is_unimodal & (new_improvements > improvements)
    if (uses_second_axis | is_sticky | is_by_variance).any():
        plan = SplitPlan(plan.offsets, is_sticky | is_by_variance, is_by_variance)
        candidate = try_splits(model, plan, trainer)
    return candidate._replace(improvements=np.where(is_by_variance, new_improvements, improvements))


def try_splits(model: Model, plan: SplitPlan, trainer: Trainer) -> SplitCandidate:
    """Split every state, and separate the children by Baum-Viterbi."""
    splitter, (old, *others) = build_splitter(model, trainer), model.emissions
    parents = np.arange(model.n_states).repeat(2)
    transmat = model.transmat[parents][:, parents] / 2
    children = np.flatnonzero(plan.is_sticky[parents])
    transmat[children, children] *= 2 - STICKY_SWITCH_FACTOR
    transmat[children, children ^ 1] *= STICKY_SWITCH_FACTOR
    emissions = (
        splitter.split_states(old, plan.offsets, plan.is_by_variance),
        *[d.take(parents) for d in others],
    )
    start = Model(model.startprob[parents] / 2, transmat, emissions, None, model.labels)
    run = trainer.run_baum_viterbi(start)
    split, statistics = run.model, run.statistics
    improvements = splitter.compute_improvements(old, split.emissions[0], statistics.emissions[0])
    # Subtract the entropy of the choice of a child at each frame.
    arrivals = stack_transition_counts(statistics).reshape(-1, model.n_states, 2)
    parent_arrivals = arrivals.sum(axis=2)
    improvements += (
        xlogy(arrivals, arrivals).sum(axis=2) - xlogy(parent_arrivals, parent_arrivals)
    ).sum(axis=0)
    return SplitCandidate(split, statistics, improvements)


def apply_splits(model: Model, candidate: SplitCandidate, split_states: IntArray) -> Model:
    """Take the children of `split_states` from `candidate`, and the rest unsplit."""
    n_states = model.n_states
    is_split = np.bincount(split_states, minlength=n_states) > 0
    is_group_start = np.column_stack([np.ones(n_states, bool), is_split]).ravel()
    source_states = np.where(
        is_split.repeat(2), n_states + np.arange(2 * n_states), np.arange(n_states).repeat(2)
    )
    pairs = zip(model.emissions, candidate.model.emissions, strict=True)
    emissions = [old.join([new]).take(source_states[is_group_start]) for old, new in pairs]
    counts = merge_states(
        stack_transition_counts(candidate.statistics), is_group_start.cumsum() - 1
    )
    return build_ergodic_model(counts, emissions, model)
