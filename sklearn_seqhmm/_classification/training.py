"""Train a model for each class, on the full data set or batch by batch."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from .._base import SequenceEstimator
from .._data.readers import warn_unseen
from .._hmm.hmm import HMM
from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._parallel import Threads
from .._training.distributed.bags import BagTrainingSet
from .._training.em.loop import TrainingResult
from .._training.jobs import Job
from .._training.online import state as running
from .._training.training_set import TrainingSet, select_arrays
from .._typing import Array, BoolArray, FloatArray, IntArray
from .._validation import (
    check_distribution,
    check_integer,
    check_number,
    check_option,
    is_auto,
    validate_probabilities,
)
from .augmentation import augment_minority_classes
from .calibration import compute_held_out_scores, fit_temperature
from .class_models import ClassModels
from .constant_runs import estimate_bin_probabilities, quantize_masked_fractions
from .padding import Padding
from .run_selection import RunHandling, list_candidates, select_handling
from .running_counts import RunningCounts

MAX_VALIDATION_STATES = 2  # one for the constant runs, and one for the other frames

type InitialEstimator = HMM | ClassTraining | None  # None for init="auto"


class ClassTraining(SequenceEstimator):
    """The fitted state of `HMMClassifier`, and the methods that train it."""

    priors: Any
    borrow: float
    ignore_rests: bool | str
    classes_: Array
    estimators_: list[HMM]
    statistics_: dict[str, Array] | None
    class_prior_: FloatArray
    rest_probabilities_: FloatArray
    rest_features_: IntArray
    rest_values_: FloatArray
    cuts_padding_: BoolArray
    cuts_end_runs_: BoolArray

    def _train(
        self, data: TrainingSet, labels: Array, init: InitialEstimator, is_in_memory: bool
    ) -> list[TrainingResult]:
        """Train new models. `is_in_memory` is whether `data` is the full data set."""
        indices_by_class = self._group_by_class(labels, data.weights)
        weights = data.weights
        max_added_weight = check_number("borrow", self.borrow, 0)
        max_added_weight *= is_in_memory and init is None and not data.column_groups.covariates
        is_real = data.column_groups.mark_columns("_is_real")
        handling = select_handling(
            list_candidates(self.ignore_rests, data.sequences, weights, is_real),
            list(indices_by_class.values()),
            partial(self._find_held_out_errors, data, labels, init),
        )
        handling.set_attributes(self)
        data.sequences, masked_counts = handling.mask_and_count(data.sequences)
        if isinstance(data, BagTrainingSet):
            data.mask_runs = handling.mask_runs
        running_counts = RunningCounts.make_empty(len(self.classes_), len(self.rest_features_))
        running_counts = running_counts.add_sequences(
            indices_by_class,
            weights,
            quantize_masked_fractions(masked_counts, data.sequences.lengths),
        )
        self._store_probabilities(running_counts)
        original_jobs: list[Job] = []

        def make_jobs() -> list[Job]:
            original_jobs[:] = [
                self._make_job(data, k, indices, init) for k, indices in indices_by_class.items()
            ]
            return augment_minority_classes(original_jobs, max_added_weight, is_real)

        results, jobs = data.measure_and_train(make_jobs)
        class_indices = list(indices_by_class.values())
        ml_models = [result.model for result in results]
        is_augmented = np.array([a is not b for a, b in zip(jobs, original_jobs, strict=True)])
        models = self._train_discriminatively(
            ml_models, data if is_in_memory else None, class_indices, jobs[0], is_augmented
        )
        threads = Threads(data.settings.n_jobs)
        for k, (model, job) in enumerate(zip(models, original_jobs, strict=True)):
            if model is not ml_models[k] or is_augmented[k]:
                score = job.build_trainer(threads).compute_log_likelihood(model)
                results[k] = results[k]._replace(model=model, log_likelihood=score)
        self._store_results(dict(zip(indices_by_class, results, strict=True)), data)
        held_out_scores, y_true, held_out_indices = compute_held_out_scores(
            ml_models, jobs, class_indices, threads
        )
        scores = np.full((len(held_out_scores), len(self.classes_)), -np.inf)
        scores[:, list(indices_by_class)] = held_out_scores
        scores += self._get_class_models().score_priors_and_runs(
            masked_counts[held_out_indices], data.sequences.lengths[held_out_indices]
        )
        self._update_calibration(
            running_counts,
            scores,
            np.array(list(indices_by_class))[y_true],
            weights[held_out_indices],
        )
        return results

    def _find_held_out_errors(
        self,
        data: TrainingSet,
        labels: Array,
        init: InitialEstimator,
        handling: RunHandling,
        class_indices: list[IntArray],
    ) -> BoolArray:
        """Cross-validate `handling` in two folds; return a mask of the errors."""
        indices, sample = np.sort(np.concatenate(class_indices)), copy(data)
        unmasked = Sequences(select_arrays(data.sequences, indices))
        sample.sequences, counts = handling.mask_and_count(unmasked)
        sample.weights = data.weights[indices]
        bins = quantize_masked_fractions(counts, unmasked.lengths)
        # Small models suffice to compare handlings, in a fraction of the fit's time.
        sample.settings = settings = copy(data.settings)
        settings.outliers = settings.point_masses = None
        if isinstance(settings.topology, str):
            settings.n_states = min(
                check_integer("n_states", settings.n_states, 1), MAX_VALIDATION_STATES
            )
        # The base class's methods read only the sample, even if `data` is a bag.
        TrainingSet.measure(sample)
        indices_by_class = self._group_by_class(labels[indices], sample.weights)
        halves = [np.array_split(members, 2) for members in indices_by_class.values()]
        folds, n_classes = list(zip(*halves, strict=True)), len(indices_by_class)
        errors = []
        for train, test in (folds, folds[::-1]):
            jobs = [
                self._make_job(sample, k, members, init)
                for k, members in zip(indices_by_class, train, strict=True)
            ]
            running_counts = RunningCounts.make_empty(
                n_classes, len(handling.constant_runs.features)
            )
            running_counts = running_counts.add_sequences(
                dict(enumerate(train)), sample.weights, bins
            )
            classes = ClassModels(
                [result.model for result in TrainingSet.train(sample, jobs)],
                np.full(n_classes, 1 / n_classes),
                handling.constant_runs,
                estimate_bin_probabilities(running_counts.bin_counts),
                handling.padding,
            )
            held_out = Sequences([unmasked.arrays[i] for i in np.concatenate(test)])
            joint = classes.compute_joint(
                handling.padding.cut(held_out), Threads(data.settings.n_jobs)
            )
            expected = np.arange(n_classes).repeat(list(map(len, test)))
            errors.append(joint.argmax(axis=1) != expected)
        return np.concatenate(errors)

    def _train_on_batch(self, data: TrainingSet, labels: Array, init: InitialEstimator) -> None:
        """Score a batch as held-out data, then update the models with it."""
        indices_by_class = self._group_by_class(labels, data.weights)
        weights = data.weights
        classes, threads = self._get_class_models(), Threads(data.settings.n_jobs)
        unseen_padding = Padding.find_unseen(data.sequences, weights, is_auto(self.ignore_rests))
        self.cuts_padding_ = self.cuts_padding_ & np.array(unseen_padding[:2])
        handling = RunHandling.from_estimator(self)
        unmasked = handling.padding.cut(data.sequences)
        data.sequences, masked_counts = handling.mask_and_count(data.sequences)
        running_counts = self._load_counts()
        is_new = running_counts.class_sizes == 0
        running_counts = running_counts.add_sequences(
            indices_by_class,
            weights,
            quantize_masked_fractions(masked_counts, data.sequences.lengths),
        )
        data.measure()
        running.resume_scales(data, self.estimators_)
        # Extend every model with any new categories.
        models: list[Any] = [
            data.build_job(np.zeros(0, np.intp), model).start for model in classes.models
        ]
        scores = classes._replace(models=models).compute_joint(unmasked, threads)
        results = {}
        for k, estimator in enumerate(self.estimators_):
            if k not in indices_by_class:
                results[k] = running.get_unchanged_result(estimator, models[k])
            elif is_new[k]:
                (results[k],) = data.train([self._make_job(data, k, indices_by_class[k], init)])
            else:
                results[k] = running.train_on_batch(estimator, data, indices_by_class[k])
        self._store_probabilities(running_counts)
        self._store_results(results, data)
        has_weight = weights > 0
        self._update_calibration(
            running_counts,
            scores[has_weight],
            self.classes_.searchsorted(labels[has_weight]),
            weights[has_weight],
        )

    def _load_counts(self) -> RunningCounts:
        """Return the saved counts; without any, those of one sequence per class."""
        if self.statistics_:
            return RunningCounts.from_dict(self.statistics_)
        sizes = self.class_prior_ * len(self.classes_)
        bin_counts = sizes[:, None, None] * self.rest_probabilities_
        return RunningCounts.make_empty(*bin_counts.shape[:2])._replace(
            class_sizes=sizes, bin_counts=bin_counts
        )

    def _make_job(
        self, data: TrainingSet, k: int, indices: IntArray, init: InitialEstimator
    ) -> Job:
        label = self.classes_[k : k + 1].tolist()[0]
        return replace(
            data.build_job(indices, _get_initial_model(label, init)), name=f"class {label}"
        )

    def _group_by_class(self, labels: Array, weights: FloatArray) -> dict[int, IntArray]:
        """Return the indices of positive weight of each class that has any."""
        weighted_indices = np.flatnonzero(weights)
        codes = self.classes_.searchsorted(labels[weighted_indices])
        groups = np.split(
            weighted_indices[codes.argsort(kind="stable")], np.bincount(codes).cumsum()[:-1]
        )
        return {k: indices for k, indices in enumerate(groups) if len(indices)}

    def _store_results(self, results: dict[int, TrainingResult], data: TrainingSet) -> None:
        """Store the results. A class without one gets a placeholder, of prior zero."""
        template = cast(HMM, copy(data.settings))
        placeholder = TrainingResult(next(iter(results.values())).model, [], True)
        template.init, template.fixed = "auto", ()
        class_results = [results.get(k, placeholder) for k in range(len(self.classes_))]
        self.estimators_ = [
            copy(template)._store_result_and_statistics(result, data) for result in class_results
        ]
        data.layout.record(self)
        self.n_iter_ = np.array([len(result.history) for result in class_results])
        self.converged_ = all(result.converged for result in class_results)
        if any(result.has_unseen for result in class_results):
            warn_unseen()
        data.warn_of_contamination(results.values())

    def _store_probabilities(self, running_counts: RunningCounts) -> None:
        sizes = running_counts.class_sizes
        priors = self._resolve_priors(sizes)
        if not (priors * sizes).any():
            raise ValueError(
                f"priors={self.priors!r} gives probability zero to every class seen so "
                "far. At least one of them needs a positive prior."
            )
        if not sizes.all():
            priors = priors * (sizes > 0) / priors[sizes > 0].sum()
        self.class_prior_ = priors
        self.rest_probabilities_ = estimate_bin_probabilities(running_counts.bin_counts)

    def _update_calibration(
        self, counts: RunningCounts, scores: FloatArray, y_true: IntArray, weights: FloatArray
    ) -> None:
        """Add held-out scores, refit `temperature_`, and store `statistics_`."""
        counts = counts.add_held_out(scores, y_true, weights)
        self.temperature_ = fit_temperature(counts.scores, counts.y_true, counts.weights)
        self.statistics_ = counts.subsample_scores().to_dict()

    def _train_discriminatively(
        self,
        models: list[Model],
        data: TrainingSet | None,
        class_indices: list[IntArray],
        job: Job,
        is_augmented: BoolArray,
    ) -> list[Model]:
        """Refine the maximum likelihood `models`; `data` is None unless in memory."""
        return models

    def _resolve_priors(self, counts: FloatArray) -> FloatArray:
        if self.priors is None:
            return counts / counts.sum()
        if isinstance(self.priors, str):
            check_option("priors, unless it is an array,", self.priors, [None, "uniform"])
            return np.full(len(counts), 1 / len(counts))
        return validate_probabilities("priors", self.priors, counts.shape)

    def _get_class_models(self) -> ClassModels:
        self._check_fitted()
        priors = np.asarray(self.class_prior_)
        check_distribution("class_prior_", priors, priors.shape == self.classes_.shape)
        constant_runs, padding = RunHandling.from_estimator(self)
        return ClassModels(
            [estimator._build_model() for estimator in self.estimators_],
            priors,
            constant_runs,
            self.rest_probabilities_,
            padding,
        )


def _get_initial_model(label: object, init: InitialEstimator) -> Model | None:
    """Return the initial model of the class `label`, or None for init="auto"."""
    if not isinstance(init, ClassTraining):
        return None if init is None else init._build_model()
    if label not in init.classes_.tolist():
        raise ValueError(
            f"init has no model for the class {label!r}; its classes are {init.classes_.tolist()}."
        )
    return init.estimators_[init.classes_.tolist().index(label)]._build_model()
