"""Train the classifier of a `HybridHMM` from frame labels or transcripts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter
lazy from scipy.sparse import csr_array
lazy from sklearn.frozen import FrozenEstimator

from ..._parallel import Threads
from ..._preprocessing.sparse_output import configure_sparse_output
from ..._typing import Array, FloatArray, IntArray
from ...emissions import Categorical, Gaussian
from ...transitions._topology import MAX_STATES
from ..graph.segments import Segments
from ..sensory_motor.estimator import SensoryMotorHMM
from ..supervision.base import Supervision
from ..supervision.frame_labels import FrameSupervision
from ..supervision.imputation import impute_labels
from ..supervision.transcripts import TranscriptSupervision
from ..tuning import HeldOutFolds
from .windows import ContextWindows, WindowReader

MIN_FRAMES_PER_LABEL = 20  # per training fold; a classifier may reject fewer
# The size of the HMMs that align transcripts: each state needs several frames to train.
FRAMES_PER_STATE, MAX_ALIGNMENT_STATES = 4, 8


@dataclass(frozen=True)
class WindowTrainer:
    """The concatenated training features, and the classifier of their windows."""

    estimator: Any
    is_default: bool
    windows: ContextWindows
    features: FloatArray
    lengths: IntArray
    classes: Array

    def train(self, segments: Segments) -> Any:
        """Return a classifier that is fitted on the segments' frames."""
        estimator = clone(self.estimator)
        rows = self.windows.build_sequence_rows(
            self.features, self.lengths, segments.get_frame_indices()
        )
        if not self.windows.is_sparse:  # boosting cannot bin an all-NaN column
            rows[:, np.isnan(rows).all(axis=0)] = 0
        labels = self.classes[segments.labels].repeat(segments.lengths)
        weights = segments.weights.repeat(segments.lengths)
        with configure_sparse_output(self.windows.is_sparse):
            self._fit_weighted(estimator, rows, labels, weights)
        if estimator.classes_.tolist() != self.classes.tolist():
            raise ValueError(
                f"estimator has the classes {estimator.classes_}, but must have those "
                f"of y, {self.classes}."
            )
        return estimator

    def _fit_weighted(
        self, estimator: Any, rows: FloatArray | csr_array, labels: Array, weights: FloatArray
    ) -> None:
        if (weights == 1).all() or isinstance(estimator, FrozenEstimator):
            estimator.fit(rows, labels)
        elif has_fit_parameter(estimator, "sample_weight") or _has_weight_routing(estimator):
            estimator.fit(rows, labels, sample_weight=weights)
        elif self.is_default:
            # A pipeline accepts step-prefixed parameters only without routing.
            with config_context(enable_metadata_routing=False):
                estimator.fit(rows, labels, logisticregression__sample_weight=weights)
        elif (weights % 1).any():
            raise ValueError(
                f"{estimator!r} takes no sample_weight, so the weights must be whole "
                f"numbers, got {weights[weights % 1 != 0][0]}."
            )
        else:
            repeated = np.arange(len(labels)).repeat(weights.astype(np.intp))
            estimator.fit(rows[repeated], labels[repeated])

    def _fit_predict_log_proba(
        self, training_segments: Segments, frame_indices: IntArray
    ) -> FloatArray:
        reader = WindowReader(self.windows, self.train(training_segments), 1.0, np.zeros(1))
        return reader.score_frames(self.features, self.lengths, frame_indices)

    def impute_segments(self, supervision: Supervision, n_jobs: int | None) -> Segments:
        """Return segments that cover the spans, imputing labels or times as needed."""
        if isinstance(supervision, TranscriptSupervision):
            return self._align_transcripts(supervision, n_jobs)
        assert isinstance(supervision, FrameSupervision)
        if supervision.is_complete:
            return supervision.initialize_segments()

        def fit_and_score(labelled: Segments) -> FloatArray:
            prior = np.bincount(labelled.labels, labelled.weights * labelled.lengths)
            return self._fit_predict_log_proba(
                labelled, supervision.spans.get_frame_indices()
            ) - np.log(prior)

        return impute_labels(supervision, fit_and_score, Threads(n_jobs))[0]

    def _align_transcripts(
        self, supervision: TranscriptSupervision, n_jobs: int | None
    ) -> Segments:
        """Align with HMMs, since a classifier would overfit the initial segments."""
        spans, transcripts = supervision.spans, supervision.transcripts
        is_categorical = np.array(
            [categories is not None for categories in self.windows.encoder.categories]
        )
        families = (~is_categorical, Gaussian()), (is_categorical, Categorical(1.0))
        n_states = spans.lengths.sum() // (FRAMES_PER_STATE * sum(map(len, transcripts)))
        model = SensoryMotorHMM(
            int(np.clip(n_states, 1, min(MAX_ALIGNMENT_STATES, MAX_STATES // len(self.classes)))),
            emissions={
                tuple(mask.nonzero()[0].tolist()): family for mask, family in families if mask.any()
            },
            supervision="transcript",
            switch_penalty=0,
            n_jobs=n_jobs,
        )
        X = spans.slice_frames(self.features)
        labels = model.fit(X, transcripts, spans.weights).align(X, transcripts)
        return spans.split(np.concatenate(labels))

    def score_held_out(self, segments: Segments, held_out: HeldOutFolds) -> FloatArray:
        """Score each fold with a classifier of the other fold and any rare label."""
        blocks, n_labels = held_out.blocks, len(self.classes)
        log_likelihoods = np.empty((blocks.lengths.sum(), n_labels))
        for fold in np.unique(held_out.block_folds):
            is_training = held_out.folds != fold
            is_held_out = held_out.block_folds == fold
            counts = np.bincount(segments.labels, segments.lengths * is_training, n_labels)
            is_training |= counts[segments.labels] < MIN_FRAMES_PER_LABEL
            log_likelihoods[is_held_out.repeat(blocks.lengths)] = self._fit_predict_log_proba(
                segments.select(is_training), blocks.select(is_held_out).get_frame_indices()
            )
        return log_likelihoods


def _has_weight_routing(estimator: Any) -> bool:
    """Return whether metadata routing passes `sample_weight` to a sub-estimator."""
    return get_config()["enable_metadata_routing"] and bool(
        get_routing_for_object(estimator).consumes("fit", ["sample_weight"])
    )
