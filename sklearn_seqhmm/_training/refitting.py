"""Repeat the multi-start search on sequences that may contain a missed regime."""

from dataclasses import replace

from .._kernels.core.sequences import Sequences
from .._parallel import Threads
from .._typing import FloatArray
from .em.loop import TrainingResult
from .jobs import Job, train_all
from .protection import profile_training_data
from .training_set import TrainingSet


def refit_job(
    data: TrainingSet, job: Job, arrays: list[FloatArray], weights: FloatArray
) -> TrainingResult:
    """Train the spec of `job` on `arrays`, with outlier fences measured on `arrays`.

    The scale, point masses and outlier density are reused, since classes share them.
    """
    settings, sequences = data.settings, Sequences(arrays)
    new_survey = profile_training_data(
        sequences,
        weights,
        data.column_groups.get_column_roles(),
        data.layout,
        settings.outliers,
        settings.point_masses,
        Threads(settings.n_jobs),
        job.survey.masses,
    )
    survey = job.survey._replace(
        fences=new_survey.fences, has_extreme_values=new_survey.has_extreme_values
    )
    job = replace(job, arrays=arrays, weights=weights, survey=survey)
    return train_all([job], data.n_init, sequences.n_frames, settings.n_jobs)[0]
