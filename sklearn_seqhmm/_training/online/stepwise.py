"""Stepwise EM: blend batches into running statistics (Liang and Klein 2009)."""

import numpy as np

from ..._model.model import Model
from ..._model.statistics import Statistics
from ...transitions._topology import Topology
from ..em.loop import TrainingResult
from ..em.m_step import run_m_step
from ..em.trainer import Trainer

# Early frames were assigned to states by a poor model, so the i-th frame has a weight
# proportional to i ** RECENCY_EXPONENT, independent of the batch boundaries.
RECENCY_EXPONENT = 0.5
MAX_BATCH_ITERATIONS = 30  # scaled by the batch's fraction of the statistics
REENABLE_PSEUDO_COUNT = 0.1  # per row; EM cannot raise a zero probability


def recenter_statistics(statistics: Statistics, before: Model, after: Model) -> Statistics:
    """Convert `statistics` that were accumulated under `before` to `after`."""
    triples = zip(after.emissions, statistics.emissions, before.emissions, strict=True)
    return statistics._replace(
        emissions=tuple(
            [
                new.recenter_statistics(emission_statistics, old)
                for new, emission_statistics, old in triples
            ]
        ),
        covariate_statistics=statistics.covariate_statistics
        and after.transition_model.recenter_statistics(
            statistics.covariate_statistics, before.transition_model
        ),
    )


def compute_blend_weights(running: Statistics, frame_count: float) -> tuple[float, float]:
    """Return the factors on `running` and on a batch of `frame_count` frames."""
    running_count = float(running.state_occupancy.sum())
    decay = (running_count / (running_count + frame_count)) ** RECENCY_EXPONENT
    return decay, 1 + running_count * (1 - decay) / frame_count


def run_stepwise_em(
    model: Model, running: Statistics, trainer: Trainer, topology: Topology | None
) -> TrainingResult:
    """Blend the batch of `trainer` into `running`; the result has the new statistics.

        running = (1 - eta) running + eta batch,    both scaled to all frames so far

    A batch of high weight gets several iterations, with the earlier statistics fixed.
    `topology` marks the starts and transitions to re-enable, since the earlier frames
    may have set them to zero wrongly.
    """
    running_count, batch_count = running.state_occupancy.sum(), trainer.n_frames
    decay, batch_weight = compute_blend_weights(running, batch_count)
    if topology and not model.transition_model:
        model = _restore_transitions(model, running, topology)
    decayed, history = running.scale_by(decay), []
    total_count = running_count + batch_count
    n_iter = int(MAX_BATCH_ITERATIONS * batch_weight * batch_count / total_count) + 1
    for _ in range(min(n_iter, trainer.max_iter)):
        batch = trainer.run_e_step(model)
        history.append(batch.log_likelihood)
        running = batch.scale_by(batch_weight).add(decayed)
        before, priors = model, trainer.priors.build_stage_priors(model, running)
        model = run_m_step(model, running, priors)
        decayed = recenter_statistics(decayed, before, model)
    has_unseen = trainer.sequences.has_unseen
    return TrainingResult(
        model, history, False, np.nan, recenter_statistics(running, before, model), has_unseen
    )


def _restore_transitions(model: Model, statistics: Statistics, topology: Topology) -> Model:
    probabilities = []
    for values, counts, uniform in zip(
        model[:2], statistics[1:3], topology.compute_uniform_probabilities(), strict=True
    ):
        fraction = REENABLE_PSEUDO_COUNT / (counts.sum(axis=-1, keepdims=True) + 1)
        probabilities.append((1 - fraction) * values + fraction * uniform)
    return model.replace_transitions(*probabilities)
