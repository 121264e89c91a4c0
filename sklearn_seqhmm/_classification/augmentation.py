"""Minority-class augmentation, which the `augment_minority_classes` parameter controls.

A model of a few sequences overfits them, so new sequences go to the other classes. It
therefore also trains on sequences of those classes, shifted to its own mean. They
supply the variance within a sequence and between sequences.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._kernels.core.sequences import Sequences
from .._parallel import Threads
from .._training.initialization.subsample import SUBSAMPLE_FRAMES, sample_stratified
from .._training.jobs import Job
from .._typing import Array, BoolArray, FloatArray, IntArray
from ..emissions._scale import measure_moments

# A class of this many sequences, or of half the largest class, is not augmented.
SUFFICIENT_CLASS_SIZE = 40
MIN_DONOR_SEQUENCES = 8  # enough to estimate the variance between sequences


def augment_minority_classes(jobs: list[Job], max_weight: float, is_real: BoolArray) -> list[Job]:
    """Add a weight of up to `max_weight` sequences to each minority class's job.

    Only continuous features are shifted and added: `is_real` marks the leading columns.
    """
    class_sizes = np.array([np.maximum(job.weights, 1).sum() for job in jobs])
    added_weights = max_weight * (
        1 - class_sizes / min(SUFFICIENT_CLASS_SIZE, class_sizes.max() / 2)
    )
    if added_weights.max() <= 0 or not is_real.any():
        return jobs
    means = np.array([_compute_mean(job.arrays, job.weights, job) for job in jobs])
    donor_arrays, weights = _sample_donors(jobs, means, np.flatnonzero(added_weights <= 0).tolist())
    real_columns = np.flatnonzero(is_real)
    weights /= weights.sum()
    # The class's mean, given that of its n sequences: m + B / (B + W / n) * (mean - m),
    # for variances B between classes and W between the sequences of one class.
    offsets = (
        np.array([_compute_mean([x], np.ones(1), jobs[0]) for x in donor_arrays])
        - jobs[0].scale.mean
    )
    within, between = np.average(offsets**2, 0, weights), means.var(axis=0, ddof=1)
    jobs = jobs.copy()
    for k in np.flatnonzero(added_weights > 0):
        job = jobs[k]
        reliability = between / (between + within / class_sizes[k] + 1e-300)
        shrunk_mean = means[k] + (1 - reliability) * (means - means[k]).mean(axis=0)
        added_weight = min(added_weights[k], class_sizes.max()) * job.weights.sum() / class_sizes[k]
        jobs[k] = replace(
            job,
            arrays=[
                *job.arrays,
                *(
                    _shift_columns(x, shrunk_mean - job.scale.mean, real_columns)
                    for x in donor_arrays
                ),
            ],
            weights=np.append(job.weights, added_weight * weights),
        )
    return jobs


def _sample_donors(
    jobs: list[Job], means: FloatArray, donor_classes: list[int]
) -> tuple[list[FloatArray], FloatArray]:
    """Sample the donor classes' sequences, each class shifted to the global mean."""
    pool = [
        (frames, weight, k)
        for k in donor_classes
        for frames, weight in zip(jobs[k].arrays, jobs[k].weights, strict=True)
    ]
    fraction = SUBSAMPLE_FRAMES / 4 / sum(len(frames) for frames, _, _ in pool)
    count = min(max(int(fraction * len(pool)), MIN_DONOR_SEQUENCES), len(pool))
    sample = [pool[i] for i in sample_stratified(count, len(pool))]
    donor_arrays = [
        _shift_columns(frames, jobs[0].scale.mean - means[k], np.arange(means.shape[1]))
        for frames, _, k in sample
    ]
    return donor_arrays, np.array([weight for _, weight, _ in sample])


def _compute_mean(arrays: Sequence[Array] | Array, weights: FloatArray, job: Job) -> FloatArray:
    """Return each feature's mean, or the global mean if it is never observed."""
    return measure_moments(Sequences(arrays), weights, job.scale.mean, Threads())[0]


def _shift_columns(frames: Array, shift: FloatArray, columns: IntArray) -> FloatArray:
    """Return `frames` with `columns` shifted, and NaN in the other columns."""
    shifts = np.full(frames.shape[1], np.nan)
    shifts[columns] = shift[columns]
    return frames + shifts
