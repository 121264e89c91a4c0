"""Temperature scaling of the class posteriors.

Frames are correlated, so a sequence's log-likelihood overstates its evidence. The
temperature is fitted on approximately held-out sequences: each class's model takes one
M-step from the statistics of the other fold, which is far cheaper than a refit.
"""

from functools import reduce

import numpy as np
lazy from scipy.optimize import brentq

from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._model.statistics import Statistics
from .._parallel import Threads
from .._training.em.m_step import run_m_step
from .._training.initialization.subsample import sample_stratified
from .._training.jobs import Job
from .._training.spec import ModelSpec
from .._typing import Array, FloatArray, IntArray
from ..inference import _passes as passes

N_FOLDS = 2  # each costs one scoring pass
N_BLOCKS = 12  # similar sequences are grouped in blocks, which alternate between folds
# Bounds, in sequences, on the cost of the E-steps and of the scoring.
MAX_SEQUENCES_PER_CLASS = 500
MIN_SCORED_SEQUENCES, MAX_SCORED_SEQUENCES = 100, 4000
MAX_LOG_RATIO_NATS = 1e12  # keeps the expectations finite if a class is impossible

type Fold = list[tuple[int, Array]]  # each sequence's index in its job, and its frames


def compute_held_out_scores(
    models: list[Model], jobs: list[Job], class_indices: list[IntArray], threads: Threads
) -> tuple[FloatArray, IntArray, IntArray]:
    """Return held-out log-likelihoods, and each scored sequence's class and index.

    `class_indices` has the indices of each job's original sequences, which precede
    those that augmentation added.
    """
    counts = list(map(len, class_indices))
    folds = [_assign_folds(*args) for args in zip(models, jobs, counts, strict=True)]
    refits = [
        _refit_without_folds(*args, threads)
        for args in zip(models, jobs, counts, folds, strict=True)
    ]
    # Scoring under every class must cost less than training did, which grows with the
    # rounds of splitting.
    initial_model = jobs[0].start
    n_rounds = (
        np.log2(initial_model.n_states * initial_model.n_mix)
        if isinstance(initial_model, ModelSpec)
        else 0
    )
    n_held_out = sum(len(fold) for class_folds in folds for fold in class_folds)
    sequence_budget = (2 + 5 * n_rounds) * sum(counts) / len(jobs)
    fraction = min(
        1, np.clip(sequence_budget, MIN_SCORED_SEQUENCES, MAX_SCORED_SEQUENCES) / max(n_held_out, 1)
    )
    scores: list[FloatArray] = [np.zeros((0, len(jobs)))]
    origins = []
    for fold, class_models in enumerate(zip(*refits, strict=True)):
        items = [(k, *item) for k, class_folds in enumerate(folds) for item in class_folds[fold]]
        if items:
            count = int(np.ceil(fraction * len(items)))
            items = [items[i] for i in sample_stratified(count, len(items))]
            sequences = Sequences([frames for _, _, frames in items])
            scores.append(passes.score(class_models, sequences, threads))
            origins += [(k, class_indices[k][i]) for k, i, _ in items]
    classes, held_out_indices = np.array(origins, np.intp).reshape(-1, 2).T
    return np.concatenate(scores), classes, held_out_indices


def _assign_folds(model: Model, job: Job, count: int) -> list[Fold]:
    """Assign a class's sequences to folds; split a single one into contiguous spans.

    Sequences are sorted by their middle frames and assigned in blocks. So their order
    does not matter, duplicates share a fold, and clips of one recording tend to.
    """
    sample_indices = sample_stratified(min(count, MAX_SEQUENCES_PER_CLASS), count).tolist()
    arrays = [job.arrays[i] for i in sample_indices]
    middle_frames = np.array([x[len(x) // 2] for x in arrays], float)
    n_features = len(job.scale.mean)
    middle_frames[:, :n_features] = (middle_frames[:, :n_features] - job.scale.mean) / np.sqrt(
        job.scale.variance
    )
    keys = np.nansum(middle_frames, axis=1)
    keys += 1e-3 * np.fromiter(map(len, arrays), float)
    unique_keys, ranks = np.unique(keys.round(6), return_inverse=True)
    folds = ranks // max(round(len(unique_keys) / N_BLOCKS), 1) % N_FOLDS
    if len(unique_keys) > 1:
        return [
            [(sample_indices[i], arrays[i]) for i in (folds == k).nonzero()[0]]
            for k in range(N_FOLDS)
        ]
    if min(map(len, arrays)) < N_FOLDS or not (model.is_mixing and model.startprob.all()):
        return [[] for _ in range(N_FOLDS)]
    blocks = [np.array_split(frames, N_FOLDS) for frames in arrays]
    return [list(zip(sample_indices, fold, strict=True)) for fold in zip(*blocks, strict=True)]


def _refit_without_folds(
    model: Model, job: Job, count: int, folds: list[Fold], threads: Threads
) -> list[Model]:
    """Approximate the model that training without each fold would give."""
    augmented_items = [(i, job.arrays[i]) for i in range(count, len(job.weights))]
    statistics = {}
    for fold, items in enumerate([*folds, augmented_items]):
        if items:
            indices, arrays = zip(*items, strict=True)
            weights = job.weights[list(indices)]
            statistics[fold] = passes.run_e_step(model, Sequences(arrays), weights, threads)
    refits = [model] * N_FOLDS
    for fold in statistics.keys() - {N_FOLDS}:
        training_statistics = reduce(
            Statistics.add, (statistics[k] for k in statistics if k != fold)
        )
        priors = job.priors.build_stage_priors(model, training_statistics)
        refits[fold] = run_m_step(model, training_statistics, priors)
    return refits


def fit_temperature(joint: FloatArray, y_true: IntArray, weights: FloatArray) -> float:
    """Return the T >= 1 that minimizes the log loss of softmax(joint / T).

    The loss is convex in 1 / T, and minimal where the expected joint log probability
    equals the true class's. If no sequence is misclassified, half an error is assumed.
    """
    true_scores = joint[np.arange(len(joint)), y_true]
    is_finite = np.isfinite(true_scores)
    if not is_finite.any():
        return 1.0
    max_scores = joint[is_finite].max(axis=1)
    log_ratios = np.minimum(max_scores[:, None] - joint[is_finite], MAX_LOG_RATIO_NATS)
    count = np.maximum(weights[is_finite], 1).sum()
    weights = weights[is_finite] / weights[is_finite].sum()
    observed = (weights * np.minimum(max_scores - true_scores[is_finite], MAX_LOG_RATIO_NATS)).sum()
    if observed == 0:
        margins = np.partition(log_ratios, 1, axis=1)[:, 1]
        observed = 0.5 / (count + 1) * (weights * margins).sum()

    def compute_residual(log_temperature: float) -> float:
        odds = np.exp(-log_ratios / np.exp(log_temperature))
        return (weights * (odds * log_ratios).sum(axis=1) / odds.sum(axis=1)).sum() - observed

    # Above this temperature the posterior is practically uniform.
    max_log_temperature = np.log(max(100 * float(log_ratios.max()), 1))
    if compute_residual(0) >= 0:
        return 1.0
    if compute_residual(max_log_temperature) <= 0:
        return float(np.exp(max_log_temperature))
    return float(np.exp(brentq(compute_residual, 0, max_log_temperature, xtol=1e-9)))
