"""Train the HMMs of all labels from frame labels or transcripts."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._parallel import Threads
from ..._training.em.m_step import run_m_step
from ..._training.initialization.strategies import fit_one_state
from ..._training.jobs import Job, run_tasks
from ..._typing import Array, BoolArray, FloatArray
from ...inference import _passes as passes
from ...transitions._topology import parse_topology
from ..graph.constraints import EmissionModel
from ..graph.label_graph import LabelHMM, compile_graph, mark_exitable_labels
from ..graph.ngrams import fit_ngram
from ..graph.segments import Segments
from ..supervision.base import Supervision
from ..supervision.frame_labels import FrameSupervision
from ..supervision.imputation import align_from_flat_start, impute_labels, refine_alignment
from ..supervision.transcripts import TranscriptSupervision
from ..tuning import HeldOutFolds
from .generation import EmissionPath
from .label_models import (
    LabelJob,
    TrainedLabel,
    add_end_marker_table,
    add_shrinkage_prior,
    append_end_markers,
)

MAX_TRANSCRIPT_ROUNDS = 8  # bounds the training time
MAX_IMPUTATION_ROUNDS = 2  # with more, labels drift towards unsupervised clusters
MAX_ACCURACY_LOSS = 0.005  # on the labelled frames, for self-training to be accepted


def stack_emissions(models: list[Model]) -> Model:
    """Concatenate the labels' emissions in one model; its transitions are not valid."""
    first, *others = models
    emissions = (
        distribution.join([other.emissions[k] for other in others])
        for k, distribution in enumerate(first.emissions)
    )
    return first._replace(emissions=tuple(emissions))


class TrainedLabels(NamedTuple):
    """Each label's trained HMM, and the segments that they were trained on."""

    models: list[TrainedLabel]
    topology: str
    segments: Segments

    @property
    def label_hmms(self) -> list[LabelHMM]:
        """Each label's transitions."""
        return [model.label_hmm for model in self.models]

    @property
    def model(self) -> Model:
        """All labels' emissions, in a model whose transitions are not valid."""
        return stack_emissions([model.run.model for model in self.models])

    def build_emission_model(self, frames: FloatArray) -> EmissionModel:
        """Return the emission model of `frames`, which have all the columns."""
        return EmissionModel(self.label_hmms, self.model.emissions, frames)

    def build_path(self) -> EmissionPath:
        """Return the emission to which each of the segments' frames is aligned."""
        labels = self.segments.labels.repeat(self.segments.lengths)
        emissions = np.empty(len(labels), np.intp)
        emissions[labels.argsort(kind="stable")] = np.concatenate(
            [model.emissions for model in self.models]
        )
        return EmissionPath.from_lengths(emissions, self.segments.merge_into_spans().lengths)


@dataclass(frozen=True)
class LabelTrainer:
    """The concatenated training frames, and the settings for training a label."""

    job: Job  # without data
    frames: FloatArray
    sensory: BoolArray  # a mask of the columns
    classes: Array
    allowed: BoolArray
    topologies: list[str]  # the candidates
    n_jobs: int | None

    @cached_property
    def sensory_frames(self) -> FloatArray:
        """The columns that recognition reads."""
        return self.frames if self.sensory.all() else self.frames[:, self.sensory]

    def train(self, segments: Segments) -> TrainedLabels:
        """Train each topology, and return the one with the best frame accuracy."""
        frames = append_end_markers(self.frames, segments)
        candidates = [self._train_topology(frames, segments, name) for name in self.topologies]
        if len(candidates) == 1:
            return candidates[0]
        return max(candidates, key=partial(self._compute_accuracy, segments=segments))

    def _train_topology(self, frames: FloatArray, segments: Segments, name: str) -> TrainedLabels:
        spec, priors = add_end_marker_table(self.job.spec, self.job.priors)
        spec = spec._replace(topology=parse_topology(name, spec.n_states))
        tasks, has_exit = [], mark_exitable_labels(self.allowed)
        for k, label in enumerate(self.classes.tolist()):
            label_segments = segments.select(segments.labels == k)
            job = replace(
                self.job,
                arrays=label_segments.slice_frames(frames),
                weights=label_segments.weights,
                priors=priors,
                start=spec,
                name=f"label {label}",
            )
            tasks.append(LabelJob(job, self.sensory, k, has_exit[k]))
        is_small = tasks[0].job.is_small(len(frames) // len(tasks))
        return TrainedLabels(run_tasks(tasks, self.n_jobs, is_small), name, segments)

    def _compute_accuracy(self, trained: TrainedLabels, segments: Segments) -> float:
        """Return the weighted frame accuracy of `trained` on `segments`."""
        graph = compile_graph(trained.label_hmms, fit_ngram(trained.segments, self.allowed, 2))
        model = trained.model.marginalize(self.sensory)
        model = model.replace_transitions(graph.startprob, graph.arcs.to_fastest_format())
        sequences = Sequences(segments.merge_into_spans().slice_frames(self.sensory_frames))
        predicted = graph.labels[passes.decode_states(model, sequences, Threads(self.n_jobs))]
        labels, _, lengths, _, weights, _, _ = segments
        is_correct = predicted == labels.repeat(lengths)
        return float(np.average(is_correct, weights=weights.repeat(lengths)))

    def train_with_pseudo_labels(
        self, trained: TrainedLabels, supervision: Supervision
    ) -> TrainedLabels:
        """Retrain with pseudo-labels for long unlabelled runs, unless accuracy drops.

        Under a misspecified model, pseudo-labels pull the labels towards unsupervised
        clusters. So their total weight is at most that of the other frames, on which
        the accuracy may drop by at most `MAX_ACCURACY_LOSS`.
        """
        labelled = trained.segments
        if labelled.lengths.sum() == supervision.spans.lengths.sum():
            return trained
        assert isinstance(supervision, FrameSupervision)
        codes = supervision.codes.copy()
        codes[labelled.get_frame_indices()] = labelled.labels.repeat(labelled.lengths)
        emission_model = trained.build_emission_model(self.frames)
        ngram, threads = fit_ngram(labelled, self.allowed, 2), Threads(self.n_jobs)
        aligned = replace(supervision, codes=codes).align(emission_model, ngram, threads)
        midpoints = aligned.begins + aligned.lengths // 2
        is_pseudo_labelled = codes[midpoints] == len(self.classes)
        labelled_weight, pseudo_weight = (
            aligned.weights * (is_pseudo_labelled == k) @ aligned.lengths for k in (False, True)
        )
        if not pseudo_weight:
            return trained
        factors = np.where(is_pseudo_labelled, min(labelled_weight / pseudo_weight, 1), 1)
        retrained = self.train(aligned._replace(weights=aligned.weights * factors))
        accuracy_loss = self._compute_accuracy(trained, labelled)
        accuracy_loss -= self._compute_accuracy(retrained, labelled)
        return retrained if accuracy_loss <= MAX_ACCURACY_LOSS else trained

    def impute_segments(self, supervision: Supervision) -> Segments:
        """Return segments that cover the spans, imputing labels or times as needed."""
        threads = Threads(self.n_jobs)
        if isinstance(supervision, FrameSupervision) and supervision.is_complete:
            return supervision.initialize_segments()
        spans = supervision.spans
        arrays = spans.slice_frames(self.frames)
        trainer = replace(self.job, arrays=arrays, weights=spans.weights).build_trainer(threads)
        pooled = fit_one_state(self.job.spec, trainer)
        trainer = add_shrinkage_prior(pooled, trainer)
        flat_start = self.job.spec.with_ergodic_topology(len(self.classes)).build_flat_start(pooled)
        if isinstance(supervision, TranscriptSupervision):
            supervision.check_size(np.full(len(self.classes), self.job.spec.n_states))
            segments = align_from_flat_start(supervision, flat_start.emissions, trainer)
            return refine_alignment(
                supervision, segments, self.train_emission_model, MAX_TRANSCRIPT_ROUNDS, 1, threads
            )

        def fit_and_score(labelled: Segments) -> FloatArray:
            states = np.full(len(self.frames), -1)
            states[labelled.get_frame_indices()] = labelled.labels.repeat(labelled.lengths)
            model = trainer.fit_to_paths(flat_start, states[spans.get_frame_indices()])
            return passes.compute_log_densities(model, trainer.sequences, threads)

        assert isinstance(supervision, FrameSupervision)
        segments, scale = impute_labels(supervision, fit_and_score, threads)
        return refine_alignment(
            supervision, segments, self.train_emission_model, MAX_IMPUTATION_ROUNDS, scale, threads
        )

    def train_emission_model(self, segments: Segments) -> EmissionModel:
        """Train on `segments`, and return the emission model for realignment."""
        return self.train(segments).build_emission_model(self.frames)

    def score_held_out(self, trained: TrainedLabels, held_out: HeldOutFolds) -> FloatArray:
        """Score each fold with emissions after one M-step on the other fold.

        This approximates a refit at a fraction of the cost.
        """
        blocks, threads = held_out.blocks, Threads(self.n_jobs)
        log_likelihoods = np.empty(
            (blocks.lengths.sum(), len(self.classes) * self.job.spec.n_states)
        )
        for fold in np.unique(held_out.block_folds):
            refits = [
                self._refit_emissions(model, trained.segments, k, held_out.folds != fold, threads)
                for k, model in enumerate(trained.models)
            ]
            is_held_out = held_out.block_folds == fold
            arrays = blocks.select(is_held_out).slice_frames(self.sensory_frames)
            model = stack_emissions(refits).marginalize(self.sensory)
            scores = passes.compute_log_densities(model, Sequences(arrays), threads)
            log_likelihoods[is_held_out.repeat(blocks.lengths)] = scores
        return log_likelihoods

    def _refit_emissions(
        self,
        trained: TrainedLabel,
        segments: Segments,
        label: int,
        is_training: BoolArray,
        threads: Threads,
    ) -> Model:
        """Re-estimate a label's emissions from its `is_training` segments, if any."""
        model, has_label = trained.run.model, segments.labels == label
        label_segments, is_training = segments.select(has_label), is_training[has_label]
        if not is_training.any():
            return model
        emissions = trained.emissions[is_training.repeat(label_segments.lengths)]
        states = emissions % model.n_states
        label_segments = label_segments.select(is_training)
        sequences = Sequences(label_segments.slice_frames(self.frames))
        statistics = passes.accumulate_paths(
            model, sequences, label_segments.weights, threads, states
        )
        return run_m_step(model, statistics, trained.priors.build_stage_priors(model, statistics))
