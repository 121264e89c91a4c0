"""Impute missing frame labels by EM."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._data.counts import normalize_rows
from ..._model.model import Model
from ..._parallel import Threads
from ..._training.em.loop import run_baum_welch
from ..._training.em.m_step import Priors, run_m_step
from ..._training.em.trainer import HARD_PSEUDO_COUNT, Trainer
from ..._typing import BoolArray, FloatArray
from ...emissions._base import Distribution
from ...inference import _passes as passes
from ..graph.constraints import EmissionModel
from ..graph.label_graph import LabelNgram, make_one_state_hmms, mark_exitable_labels
from ..graph.ngrams import fit_ngram
from ..graph.segments import Segments
from .base import Supervision
from .frame_labels import FrameSupervision
from .transcripts import TranscriptSupervision

ANNEALING_SCALES = np.geomspace(1e-3, 1, 50)  # the emission scale at each iteration
EMISSION_SCALES = 1.0, 0.5, 0.25, 0.125, 0.0625  # candidates for unlabelled frames
VALIDATION_STRIDE = 4  # every 4th labelled frame of each label validates the scale
PROBABILITY_FLOOR = 0.01  # bounds the log loss of one validation frame
# Baum-Welch on the label transitions alone converges in a few iterations.
CHAIN_MAX_ITER, CHAIN_TOL_NATS_PER_FRAME = 10, 1e-3
CHAIN_PRIORS = Priors((), transition_pseudo_count=HARD_PSEUDO_COUNT)
MIN_CHANGED_FRACTION = 0.003  # realignment stops when fewer frames change label


def estimate_exit_probabilities(segments: Segments, allowed: BoolArray) -> FloatArray:
    """Return each label's per-frame exit probability."""
    labels, n_labels = segments.labels, len(allowed)
    frame_counts = np.bincount(labels, segments.weights * segments.lengths, n_labels)
    exit_counts = np.bincount(labels, segments.weights * ~segments.is_last, n_labels)
    return (exit_counts + 0.5) / (frame_counts + 1) * mark_exitable_labels(allowed)


def make_flat_chain(supervision: Supervision) -> Model:
    """Return a Markov chain with one state per label and equal mean durations."""
    segments = supervision.initialize_segments()
    identity = np.eye(len(supervision.allowed), dtype=bool)
    n_changes = segments.weights @ ~segments.is_last
    n_frames = segments.weights @ segments.lengths
    exit_rate = (n_changes + 0.5) / (n_frames + 1)
    transmat = (
        exit_rate * normalize_rows(1.0 * (supervision.allowed & ~identity))
        + (1 - exit_rate) * identity
    )
    return Model(np.full(len(identity), 1 / len(identity)), normalize_rows(transmat), ())


def decode_segments(
    supervision: Supervision, label_chain: Model, log_likelihoods: FloatArray, threads: Threads
) -> Segments:
    """Return the best consistent segmentation, with one state per label."""
    labels = np.arange(label_chain.n_states)
    self_transitions = label_chain.transmat.diagonal()
    next_probabilities = normalize_rows(label_chain.transmat - np.diag(self_transitions))
    ngram = LabelNgram(
        labels, label_chain.startprob, next_probabilities, np.tile(labels, (len(labels), 1))
    )
    emission_model = EmissionModel.from_log_likelihoods(
        make_one_state_hmms(1 - self_transitions), log_likelihoods
    )
    return supervision.align(emission_model, ngram, threads)


def align_from_flat_start(
    supervision: TranscriptSupervision, emissions: tuple[Distribution, ...], trainer: Trainer
) -> Segments:
    """Align transcripts by Baum-Welch from a flat start, with one state per label.

    The emission scale rises gradually (deterministic annealing; Ueda and Nakano 1998).
    At full scale from the start, labels of unequal durations would remain at the
    uniform segmentation.
    """
    model = make_flat_chain(supervision)._replace(emissions=emissions)
    priors = trainer.hard_priors
    sequences, threads = trainer.sequences, trainer.threads
    log_likelihoods = np.empty((supervision.n_frames, model.n_states))
    frame_indices = supervision.spans.get_frame_indices()
    for scale in ANNEALING_SCALES:
        log_likelihoods[frame_indices] = scale * passes.compute_log_densities(
            model, sequences, threads
        )
        statistics, posteriors = supervision.run_e_step(model, log_likelihoods, threads)
        statistics = statistics._replace(
            emissions=passes.accumulate_posteriors(model, sequences, threads, posteriors)
        )
        model = run_m_step(model, statistics, priors.build_stage_priors(model, statistics))
    log_likelihoods[frame_indices] = passes.compute_log_densities(model, sequences, threads)
    return decode_segments(supervision, model, log_likelihoods, threads)


def impute_labels(
    supervision: FrameSupervision, fit_and_score: Callable[[Segments], FloatArray], threads: Threads
) -> tuple[Segments, float]:
    """Impute the unlabelled frames; return the segments and the emission scale.

    `fit_and_score` fits emissions to the given segments, and returns each label's
    log-likelihood at the frames of the spans. Baum-Welch estimates the label
    transitions under the mask of the known labels. Adjacent frames are correlated, so
    unscaled emissions would dominate the labels; the scale is selected on held-out
    labels.
    """
    frame_indices = supervision.spans.get_frame_indices()
    n_labels = len(supervision.allowed)
    codes = supervision.codes[frame_indices]
    order = codes.argsort(kind="stable")
    ranks = np.arange(len(order)) - codes[order].searchsorted(codes[order])
    validation = order[
        (ranks % VALIDATION_STRIDE == VALIDATION_STRIDE - 1) & (codes[order] < n_labels)
    ]
    training = replace(supervision, codes=supervision.codes.copy())
    training.codes[frame_indices[validation]] = n_labels
    log_likelihoods = np.zeros((len(supervision.codes), n_labels))
    log_likelihoods[frame_indices] = fit_and_score(training.find_labelled_segments())
    weights = supervision.spans.weights.repeat(supervision.spans.lengths)
    initial_chain = make_flat_chain(supervision)

    def evaluate_scale(scale: float) -> tuple[FloatArray, Model]:
        scaled = scale * log_likelihoods
        tol = float(CHAIN_TOL_NATS_PER_FRAME * weights.sum())
        label_chain = run_baum_welch(
            initial_chain,
            lambda model: training.run_e_step(model, scaled, threads)[0],
            CHAIN_PRIORS,
            CHAIN_MAX_ITER,
            tol,
        ).model
        posteriors = training.run_e_step(label_chain, scaled, threads)[1]
        probabilities = posteriors[validation, codes[validation]] / weights[validation]
        return np.log(probabilities + PROBABILITY_FLOOR), label_chain

    scores, label_chains = zip(*map(evaluate_scale, EMISSION_SCALES), strict=True)
    deficits = max(scores, key=weights[validation].dot) - np.array(scores)
    # Select the largest scale within one standard error of the best.
    standard_errors = np.linalg.norm(deficits * weights[validation], axis=1)
    best = (deficits @ weights[validation] <= standard_errors + 1e-9 * weights.mean()).argmax()
    scale, label_chain = EMISSION_SCALES[best], label_chains[best]
    log_likelihoods[frame_indices] = fit_and_score(supervision.find_labelled_segments())
    log_likelihoods *= scale
    return decode_segments(supervision, label_chain, log_likelihoods, threads), scale


def refine_alignment(
    supervision: Supervision,
    segments: Segments,
    train_emission_model: Callable[[Segments], EmissionModel],
    max_rounds: int,
    scale: float,
    threads: Threads,
) -> Segments:
    """Alternate training and forced alignment until convergence (Baum-Viterbi)."""
    weights = segments.weights.repeat(segments.lengths)
    for _ in range(max_rounds):
        previous_labels = segments.labels.repeat(segments.lengths)
        ngram = fit_ngram(segments, supervision.allowed, 2)
        segments = supervision.align(train_emission_model(segments), ngram, threads, scale)
        is_changed = previous_labels != segments.labels.repeat(segments.lengths)
        if np.average(is_changed, weights=weights) < MIN_CHANGED_FRACTION:
            break
    return segments
