"""The running statistics from which `partial_fit` resumes.

They are stored as a dict of built-in tuples and arrays, which later releases can load.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._model.outliers import OutlierDensity
from ..._model.statistics import Statistics
from ..._parallel import Threads
from ..._typing import FloatArray, IntArray
from ..._validation import is_auto
from ...emissions._point_masses import mask_point_masses
from ...emissions._scale import Scale
from ...inference import _passes as passes
from ...transitions._logits import LogitStatistics
from ...transitions._topology import Topology, parse_topology
from ..em.loop import TrainingResult
from ..jobs import Job
from ..refitting import refit_job
from ..spec import ModelSpec
from ..training_set import START_PSEUDO_COUNT, TrainingSet, add_implied_transitions
from . import stepwise
from .replay import is_search_warranted, search_with_replay

type SavedStatistics = dict[str, Any]


def save_statistics(statistics: Statistics | None, data: TrainingSet) -> SavedStatistics | None:
    """Serialize `statistics` with their scales; None if they are not additive."""
    if statistics is None or not data.column_groups.has_additive_statistics:
        return None
    scales = {"scale": tuple(data.scale), "covariate_scale": data.covariate_scale}
    return scales | _serialize_statistics(statistics)


def _serialize_statistics(statistics: Statistics) -> SavedStatistics:
    return {
        "log_likelihood": statistics.log_likelihood,
        "starts": statistics.starts,
        "transitions": statistics.transitions,
        "emissions": tuple(map(tuple, statistics.emissions)),
        "chain": statistics.covariate_statistics and tuple(statistics.covariate_statistics),
    }


def _load_statistics(saved: SavedStatistics, model: Model) -> Statistics:
    total = saved.get("log_likelihood", np.nan)
    statistics = total, saved["starts"], saved["transitions"], list(saved["emissions"])
    return model.build_statistics(statistics)._replace(
        covariate_statistics=saved["chain"] and LogitStatistics(saved["chain"])
    )


def _load_recentered(saved: SavedStatistics, before: Model, after: Model) -> Statistics:
    """Load statistics that were saved under `before`, recentred on `after`."""
    return stepwise.recenter_statistics(_load_statistics(saved, before), before, after)


def reorder_statistics(
    saved: SavedStatistics | None, model: Model, order: IntArray
) -> SavedStatistics | None:
    """Return the `saved` statistics with state ``order[i]`` as state i."""
    return saved and saved | _serialize_statistics(_load_statistics(saved, model).take(order))


def resume_scales(data: TrainingSet, estimators: Sequence[Any]) -> None:
    """Merge the scales of the earlier batches of `estimators` into `data`."""
    if saved_statistics := [
        estimator.statistics_ for estimator in estimators if estimator.statistics_
    ]:
        scale = Scale(*saved_statistics[0]["scale"]).update_scale(data.scale)
        data.survey = data.survey._replace(scale=scale)
        data.covariate_scale = saved_statistics[0]["covariate_scale"]
        data.n_frames += sum(s["starts"].sum() + s["transitions"].sum() for s in saved_statistics)
    if data.survey.outliers and len(estimators) > 1:
        # Classes share the inlier range, which a new regime in any of them widens.
        densities = filter(None, (estimator.outlier_density_ for estimator in estimators))
        if bounds := [density[end] for density in densities for end in ("low", "high")]:
            widened = _extend_inlier_range(data.survey.outliers, np.array(bounds))
            data.survey = data.survey._replace(outliers=widened)


def _extend_inlier_range(density: OutlierDensity, values: FloatArray) -> OutlierDensity:
    """Return the `density` with the rows of `values` in its inlier range."""
    location, scale, low, high = density.parameters
    low = np.fmin.reduce(np.vstack([low, values]))
    high = np.fmax.reduce(np.vstack([high, values]))
    return OutlierDensity(np.array([location, scale, low, high]))


def get_unchanged_result(estimator: Any, model: Model) -> TrainingResult:
    """Return the result for a model with no data in the batch, only new categories."""
    before, saved = estimator._build_model(), estimator.statistics_
    statistics = saved and _load_recentered(saved, before, model)
    run = TrainingResult(model, [], estimator.converged_, estimator.log_likelihood_, statistics)
    return run._replace(implied_transitions=estimator.implied_transitions_)


def train_on_batch(estimator: Any, data: TrainingSet, rows: IntArray) -> TrainingResult:
    """Update a fitted `estimator` with the sequences of the batch at `rows`."""
    settings, before = data.settings, estimator._build_model()
    has_auto_init = is_auto(settings.init)
    job = data.build_job(rows, before)
    if not estimator.statistics_:
        return add_implied_transitions(job(Threads(settings.n_jobs)), job)
    topology = None
    if has_auto_init:  # use the default priors, not those of an `init`
        priors = data.initialize_emissions(None)[1]
        smoothing = START_PSEUDO_COUNT * (settings.start == "auto")
        job = replace(job, priors=job.priors._replace(emissions=priors, start_smoothing=smoothing))
        if not job.priors.fixed:
            topology = parse_topology(settings.topology, before.n_states)
    assert isinstance(job.start, Model)
    running = _load_recentered(estimator.statistics_, before, job.start)
    trainer = job.build_trainer(Threads(settings.n_jobs))
    run = stepwise.run_stepwise_em(job.start, running, trainer, topology)
    if np.isnan(run.statistics.log_likelihood):  # not saved: estimate from this batch
        mean = run.history[0] / trainer.n_frames
        total = mean * run.statistics.state_occupancy.sum()
        run = run._replace(statistics=run.statistics._replace(log_likelihood=total))
    if (
        topology
        and before.n_states > 1
        and is_search_warranted(job.start, running, trainer, run.history[0])
    ):
        refit = partial(_refit_from_scratch, data, job, topology)
        run = search_with_replay(
            job.start, running, run, trainer, refit, topology.is_ergodic, job.seed
        )
    run = add_implied_transitions(run, job)
    if (previous_transitions := estimator.implied_transitions_) is None:
        return run
    return run._replace(implied_transitions=previous_transitions + run.implied_transitions)


def _refit_from_scratch(
    data: TrainingSet, job: Job, topology: Topology, arrays: list[FloatArray], weights: FloatArray
) -> TrainingResult:
    """Search for a model of the size of `job.start`, and widen its inlier range."""
    emissions = data.initialize_emissions(None)[0]
    transition_model = data.build_transition_model(topology.mask)
    spec = ModelSpec(topology, emissions, job.spec.n_components, data.labels, transition_model)
    run = refit_job(data, replace(job, start=spec), arrays, weights)
    if (density := run.model.outliers) is None:
        return run
    is_outlier = passes.find_outliers(run.model, Sequences(arrays), Threads())
    roles = data.column_groups.get_column_roles()
    columns = np.flatnonzero([role.is_output for role in roles])
    inliers = mask_point_masses(np.concatenate(arrays)[~is_outlier], job.survey.masses)
    density = _extend_inlier_range(density, inliers[:, columns])
    return run._replace(model=run.model._replace(outliers=density))
