"""Detect several sources in one signal, with detectors or with composite models."""

import math
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import compress, islice
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags

from .._base import SequenceEstimator, reset_before_fit
from .._classification.forney import compute_mean_jaccard
from .._classification.gaussian_classifier import GaussianHMMClassifier
from .._data.audio.conversion import (
    check_length,
    is_signal_matrix,
    validate_signals,
    warn_of_ignored_rate,
)
from .._data.audio.mixing import MAX_LEVEL_SPREAD_DB
from .._data.audio.resampling import resample, resample_to_lowest_rate
from .._data.audio.signal import get_sample_rate
from .._data.audio.silence import is_silent
from .._data.labels import is_indicator, validate_sources
from .._data.seeds import resolve_seed
from .._data.weights import validate_weights
from .._hmm.gaussian_hmm import GaussianHMM
from .._parallel import Threads
from .._preprocessing.cepstrum.bandwidth import select_training_indices
from .._preprocessing.cepstrum.settings import PAPER_RATE_HZ, scale_sample_count
from .._preprocessing.cepstrum.transformer import CepstrumTransformer
from .._serialization import set_module
from .._training.diagnostics import warn_unless_converged
from .._training.jobs import Job, run_tasks
from .._training.survey import profile_columns
from .._training.training_set import TrainingSet, configure_as_submodel
from .._typing import Array, BoolArray, FloatArray, IntArray, RandomStateLike
from .._validation import check_integer, check_number, check_option
from .._warnings import warn_user
from .composites import CompositeTask, draw_validation_mixtures
from .detectors import Detectors
from .recordings import FrontEnd, Source
from .source_sets import (
    CRITERIA,
    compute_parameter_costs,
    compute_presence_log_odds,
    fit_source_size,
    list_sets,
)
from .training_mixtures import MAX_EXCERPT_SAMPLES, draw_mixtures
from .views import FRAME_LENGTH, Views, concatenate_rows, make_default_transformers

METHODS = ("auto", "discriminative", "composites")
N_HMM_MIXTURES = 160  # the sample that trains the HMMs of the Fisher scores
# The log odds of an impossible class; finite, since scikit-learn's metrics require it.
ABSENT_LOG_ODDS = -1e6


@set_module("sklearn_seqhmm")
class MultiSourceClassifier(ClassifierMixin, MetaEstimatorMixin, SequenceEstimator):
    """Identify and count the sources in a signal (vehicle paper, section 6).

    `fit` needs only recordings of single sources, and mixes them. On those mixtures
    it trains a detector for each class and a count, or else a composite model for each
    set of up to `max_sources` classes.

    `X` holds signals, since cepstra do not add. Their gain does not matter. Digital
    silence is cut out, and a signal with nothing else holds no source.

    Parameters
    ----------
    transformer : transformer, default=None
        Turns signals into sequences. With None, the detectors use cepstra of 8, 32 and
        128 ms, and composites use ``CepstrumTransformer(frame_length=256,
        hop_length=128, taper="hann", energy=True, deltas=1, split_frequency=4000)``,
        with frames that last as long above 8 kHz.
    method : {"auto", "discriminative", "composites"}, default="auto"
        "discriminative" trains the detectors, on the mixtures' Fisher scores and
        spectra. Its cost grows with the classes, not their sets. "composites" predicts
        the set with the highest penalized likelihood. Only composites use
        `estimator`, `criterion` and `max_evidence`; "auto" is composites if one of
        these is set, and otherwise discriminative.
    estimator : GaussianHMM or GaussianHMMClassifier, default=None
        The settings of every set's model; of a classifier's, only those that
        :class:`GaussianHMM` has too. None is ``GaussianHMM(2, covariance_type="full",
        tol=0.01)``. Here "auto" means ``n_init=1`` and ``tol=1e-3``.
    max_sources : int, default=2
        The maximum number of sources in a signal. Composites allow up to 5,000 sets:
        ten classes have 55 with two sources, and 175 with three.
    criterion : {"bic", "aic"}, default=None
        In a signal of T frames, the penalty of k sources is k p log(T) / 2 or k p,
        where p is `source_size_`. Below `usual_frames_` frames, the penalty at that
        length is scaled in proportion to T. None is "bic".
    level_spread : float, default=10.0
        The maximum difference between the sources' powers in training, in dB.
    max_evidence : float or None, default=None
        `decision_function` counts a signal as at most this many frames, since they are
        correlated. With 2, more sets contribute to the odds, which ranks the
        classes a little better. None counts every frame. It needs no refit, and never
        changes `predict`.
    n_jobs : int or None, default=None
        The number of threads; -1 is one per core. It never changes the result. Each
        holds the training data of one set, or a few mixtures, at a time.
    verbose : int, default=0
        1 prints each model's progress every second, and 2 at each iteration. The
        detectors print their stages.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the mixtures. None is a fixed seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class of each column of the output. For an indicator matrix `y` they are
        its column names if it has them, and otherwise 0, 1, ...
    method_ : str
        The method that was used: "discriminative" or "composites".
    transformer_ : transformer
        The transformer, fitted on the recordings of single sources.
    sample_rate_ : float or None
        The lowest sample rate of the training recordings, to which all were resampled.
    transformers_ : list of transformers
        Discriminative only, as are the next three. `transformer_` is the first.
    fisher_scores_ : list of lists of FisherScoreTransformer
        The Fisher score transformers of each of `transformers_`.
    detected_ : ndarray of shape (n_classes,)
        True for the classes that have a detector.
    detectors_ : dict
        The arrays of the regression and of its calibration.
    source_sets_ : ndarray of shape (n_sets, n_classes)
        Composites only, as are the next five. True for the classes in each set. The
        single classes come first.
    estimators_ : list of GaussianHMM
        The model of each set.
    criterion_ : str
        The criterion for which `source_size_` was set.
    source_size_ : float
        The effective number of parameters of one source. All the models have the same
        size, so their actual number would penalize nothing. Validation models are
        trained without a quarter of the recordings; at this value, their total count of
        sources in mixtures of that quarter is correct.
    usual_frames_ : float
        The median number of frames in those mixtures; 1 if `max_sources` is 1.
    n_iter_ : ndarray of shape (n_sets,)
        The number of iterations in each model's last stage.

    See Also
    --------
    ForneyListClassifier : Lists from the models of single sources.
    sklearn_seqhmm.datasets.mix_signals : Mixtures on which to test.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import MultiSourceClassifier
    >>> rng = np.random.default_rng(0)
    >>> def hum(pitch):
    ...     return np.sin(pitch * np.arange(8000)) + rng.normal(0, 0.3, 8000)
    >>> X = [hum(pitch) for pitch in (0.3, 1.1, 2.0) * 4]
    >>> model = MultiSourceClassifier().fit(X, ["bus", "car", "tram"] * 4)
    >>> model.predict([hum(1.1), hum(0.3) + 0.5 * hum(2.0)])
    array([[0, 1, 0],
           [1, 0, 1]])
    >>> model.predict_count([hum(1.1), hum(0.3) + 0.5 * hum(2.0), np.zeros(8000)])
    array([1, 2, 0])
    """

    def __init__(
        self,
        transformer: Any = None,
        *,
        method: str = "auto",
        estimator: GaussianHMM | GaussianHMMClassifier | None = None,
        max_sources: int = 2,
        criterion: str | None = None,
        level_spread: float = 10.0,
        max_evidence: float | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: RandomStateLike = None,
    ) -> None:
        self.transformer = transformer
        self.method = method
        self.estimator = estimator
        self.max_sources = max_sources
        self.criterion = criterion
        self.level_spread = level_spread
        self.max_evidence = max_evidence
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @reset_before_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Mix the recordings, and train the detectors or the composites.

        Parameters
        ----------
        X : collection of (n_samples,) arrays, or (n_signals, n_samples) array
            The recordings, or their paths. Integer PCM is accepted.
        y : array-like of shape (n_signals,) or (n_signals, n_classes)
            Labels, or an indicator matrix, of which the rows with one source are used.
        sample_weight : array-like of shape (n_signals,), default=None
            Each recording's weight in the training of its class; 0 leaves it out.

        Returns
        -------
        MultiSourceClassifier
            This estimator.
        """
        max_sources = check_integer("max_sources", self.max_sources, 1)
        check_number("level_spread", self.level_spread, 0, MAX_LEVEL_SPREAD_DB)
        self.method_ = self._resolve_method()
        signals = resample_to_lowest_rate(validate_signals(X))
        self.sample_rate_ = get_sample_rate(signals[0])
        transformers = self._make_transformers()
        self.transformer_ = transformers[0]
        _check_lengths(signals, self._make_front_end(self.transformer_), X)
        sources = self._collect_sources(signals, y, sample_weight)
        for transformer in transformers:
            self._fit_transformer(transformer, sources)
        if self.method_ == "composites":
            self._fit_composites(sources, max_sources)
        else:
            self.transformers_ = transformers
            self._fit_detectors(sources, min(max_sources, len(sources)))
        return self

    def predict(self, X: Any) -> IntArray:
        """Predict the sources in each signal.

        Detectors select the most probable count, and that many classes with the highest
        odds. Composites select the set with the highest penalized likelihood.

        Parameters
        ----------
        X : collection of (n_samples,) arrays, or (n_signals, n_samples) array
            The signals.

        Returns
        -------
        ndarray of shape (n_signals, n_classes)
            1 where a class is present, else 0.
        """
        self._check_fitted()
        if self.method_ == "discriminative":
            log_odds, counts = self._detect(X)
            ranks = np.argsort(-log_odds, axis=1, kind="stable").argsort(axis=1)
            return (ranks < counts[:, None]).astype(int)
        is_audible, scores, _ = self._compute_penalized_scores(X)
        present = np.zeros((len(is_audible), len(self.classes_)), dtype=int)
        present[is_audible] = self.source_sets_[scores.argmax(axis=1)]
        return present

    def predict_count(self, X: Any) -> IntArray:
        """Return the number of sources that `predict` finds.

        Parameters
        ----------
        X : collection of (n_samples,) arrays, or (n_signals, n_samples) array
            The signals.

        Returns
        -------
        ndarray of shape (n_signals,)
            From 1 to `max_sources`, or 0 for digital silence.
        """
        return self.predict(X).sum(axis=1)

    def decision_function(self, X: Any) -> FloatArray:
        """Return the log odds that each class is present.

        The detectors' odds are calibrated on mixtures of held-out recordings, in which
        all classes, and all counts, are equally likely.

        The composites' odds are the summed penalized likelihoods of the sets that hold
        the class, over those of the sets that do not. A signal of T frames counts as
        E = min(T, `max_evidence`): each likelihood is raised to the power E / T, and
        the log odds are divided by E.

        Parameters
        ----------
        X : collection of (n_samples,) arrays, or (n_signals, n_samples) array
            The signals.

        Returns
        -------
        ndarray of shape (n_signals, n_classes)
            One column per class, even for two. It is -1e6 for a silent signal, and for
            a class that has no model.
        """
        self._check_fitted()
        if self.method_ == "discriminative":
            return self._detect(X)[0]
        is_audible, scores, n_frames = self._compute_penalized_scores(X)
        values = np.full((len(is_audible), len(self.classes_)), ABSENT_LOG_ODDS)
        if is_audible.any():
            has_model = self.source_sets_.any(axis=0)
            effective_frames = np.minimum(n_frames, self._validate_max_evidence())
            scores *= (effective_frames / n_frames)[:, None]
            log_odds = compute_presence_log_odds(scores, self.source_sets_[:, has_model])
            mean_log_odds = log_odds / effective_frames[:, None]
            values[np.ix_(is_audible, has_model)] = mean_log_odds
        return values

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the mean Jaccard index of the predicted and the true sources.

        Parameters
        ----------
        X : collection of (n_samples,) arrays, or (n_signals, n_samples) array
            The signals.
        y : array-like of shape (n_signals,) or (n_signals, n_classes)
            Labels or an indicator matrix.
        sample_weight : array-like of shape (n_signals,), default=None
            The weight of each signal.

        Returns
        -------
        float
            From 0 to 1.
        """
        return compute_mean_jaccard(self.predict(X), self.classes_, y, sample_weight)

    def _resolve_method(self) -> str:
        """Resolve "auto", and check the parameters that only composites use."""
        check_option("method", self.method, METHODS)
        if self.criterion is not None:
            check_option("criterion", self.criterion, CRITERIA)
        self._validate_max_evidence()
        self._make_model()
        if self.method != "auto":
            return self.method
        composite_parameters = self.estimator, self.criterion, self.max_evidence
        is_set = any(value is not None for value in composite_parameters)
        return "composites" if is_set else "discriminative"

    def _validate_max_evidence(self) -> float:
        if self.max_evidence is None:
            return np.inf
        return check_number("max_evidence", self.max_evidence, 0.01)

    def _make_transformers(self) -> list[Any]:
        if self.transformer is None and self.method_ == "discriminative":
            return make_default_transformers(self.sample_rate_)
        if self.transformer is None:
            cepstra = CepstrumTransformer(
                frame_length=scale_sample_count(self.sample_rate_, FRAME_LENGTH),
                hop_length=scale_sample_count(self.sample_rate_, FRAME_LENGTH // 2),
                taper="hann",
                energy=True,
                deltas=1,
                split_frequency=PAPER_RATE_HZ / 2,
            )
            return [cepstra]
        if not hasattr(self.transformer, "transform"):
            raise ValueError(
                "transformer must turn signals into sequences, as CepstrumTransformer "
                f"does, but is {self.transformer!r}. Pass a model as estimator=."
            )
        return [clone(self.transformer)]

    def _make_model(self) -> GaussianHMM:
        if self.estimator is None:
            return GaussianHMM(2, covariance_type="full", n_init=1, tol=0.01)
        if isinstance(self.estimator, GaussianHMMClassifier):
            return self.estimator._make_template()
        if not isinstance(self.estimator, GaussianHMM):
            raise ValueError(
                "estimator must be a GaussianHMM or a GaussianHMMClassifier, not "
                f"{self.estimator!r}. Steps that come before it belong in transformer."
            )
        return configure_as_submodel(clone(self.estimator))

    def _make_front_end(self, transformer: Any) -> FrontEnd:
        """Pair a transformer with its frame length, or the default if it has none."""
        rate = self.sample_rate_
        lengths = _list_frame_lengths(transformer, rate)
        length = max(lengths, default=scale_sample_count(rate, FRAME_LENGTH))
        return FrontEnd(transformer.transform, length, rate)

    def _collect_sources(
        self, signals: list[Array], y: Any, sample_weight: Any
    ) -> dict[int, Source]:
        """Set `classes_`, and return the recordings of each column that has any."""
        classes, present, counts = validate_sources(y, len(signals))
        weights = validate_weights(sample_weight, len(signals))
        if not is_indicator(y):
            has_weight = present[weights > 0].any(axis=0)
            classes, present = classes[has_weight], present[:, has_weight]
        self.classes_ = classes
        is_usable = (counts == 1) & (weights > 0) & ~np.array(list(map(is_silent, signals)))
        sources = {
            column: Source([signals[i] for i in rows], weights[rows])
            for column, members in enumerate(present.T)
            if len(rows := np.flatnonzero(members & is_usable))
        }
        if len(sources) < 2:
            raise ValueError(
                "X and y must have non-silent recordings of single sources from at "
                f"least 2 classes, but have them from {len(sources)} class(es)."
            )
        if untrained_classes := np.delete(classes, list(sources)).tolist():
            warn_user(
                f"Classes {untrained_classes} have no recording as the only source, so "
                "they have no model and will never be predicted."
            )
        return sources

    def _fit_transformer(self, transformer: Any, sources: dict[int, Source]) -> None:
        """Fit a transformer on the recordings of single sources."""
        front_end = self._make_front_end(transformer)
        signals = [signal for source in sources.values() for signal in source.signals]
        sizes = [len(source.signals) for source in sources.values()]
        labels = self.classes_[list(sources)].repeat(sizes)
        if get_tags(transformer).requires_fit:
            transformer.fit(list(map(front_end.normalize_signal, signals)), labels)
        elif hasattr(transformer, "fit"):  # it learns the rate and the bandwidth
            indices = select_training_indices(len(signals))
            sample = [
                front_end.pad_to_frame(front_end.normalize_signal(signals[i])) for i in indices
            ]
            transformer.fit(sample, labels[indices])

    def _fit_detectors(self, sources: dict[int, Source], max_sources: int) -> None:
        max_length = max(
            scale_sample_count(self.sample_rate_, MAX_EXCERPT_SAMPLES),
            self._make_front_end(self.transformer_).frame_length,
        )
        seed = resolve_seed(self.random_state)
        plan = draw_mixtures([*sources.values()], max_sources, max_length, self.level_spread, seed)
        present = np.concatenate([batch.present for batch in plan])
        folds = np.concatenate([[batch.fold] * len(batch.present) for batch in plan])

        self._print_stage("training the HMMs")
        n_per_batch = math.ceil(N_HMM_MIXTURES / len(plan))
        sample = (
            signal for batch in plan for signal in islice(batch.generate_signals(), n_per_batch)
        )
        views = Views.fit(list(map(self._make_front_end, self.transformers_)), sample)
        self._print_stage(f"scoring {len(present)} mixtures")
        tasks = [partial(batch.compute_rows, views) for batch in plan]
        rows = concatenate_rows(run_tasks(tasks, self.n_jobs))
        self._print_stage(f"training {len(sources)} detectors")
        n_models = sum(map(len, views.models))
        self.detectors_ = Detectors.fit(rows, n_models, present, folds)._asdict()
        self.fisher_scores_ = views.models
        self.detected_ = np.isin(np.arange(len(self.classes_)), list(sources))

    def _print_stage(self, stage: str) -> None:
        if self.verbose:
            print(f"[MultiSourceClassifier] {stage}", flush=True)

    def _fit_composites(self, sources: dict[int, Source], max_sources: int) -> None:
        template = self._make_model()
        front_end = self._make_front_end(self.transformer_)
        sets = list_sets(len(sources), max_sources)
        self.source_sets_ = np.zeros((len(sets), len(self.classes_)), dtype=bool)
        self.source_sets_[:, list(sources)] = sets

        data, job = self._make_shared_job(sources, template, front_end)
        seed = resolve_seed(self.random_state)
        tasks = [
            CompositeTask(
                [sources[column] for column in np.flatnonzero(members).tolist()],
                front_end,
                replace(job, name=" + ".join(map(str, self.classes_[members]))),
                data.n_init,
                self.level_spread,
                [seed, index],
            )
            for index, members in enumerate(self.source_sets_)
        ]
        self.criterion_ = self.criterion or "bic"
        self.source_size_, self.usual_frames_ = self._estimate_source_size(tasks, sets, seed)
        results = run_tasks(tasks, self.n_jobs)
        self.estimators_ = [
            copy(template)._store_result(result, data.column_groups, data.layout)
            for result in results
        ]
        self.n_iter_ = np.array([len(result.history) for result in results])
        warn_unless_converged(template, results)

    def _make_shared_job(
        self, sources: dict[int, Source], template: GaussianHMM, front_end: FrontEnd
    ) -> tuple[TrainingSet, Job]:
        """Describe the training that all the sets share.

        That includes the variance floors, since lower ones would favour a model.
        """
        signals = [signal for source in sources.values() for signal in source.signals]
        weights = np.concatenate([source.weights for source in sources.values()])
        init = template._get_init_estimator()
        data = TrainingSet(template, front_end.compute_sequences(signals), weights, init)
        # The models train on mixtures, whose outliers and point masses differ.
        roles = data.column_groups.get_column_roles()
        data.survey = profile_columns(data.sequences, weights, roles, Threads(), False, ())
        job = data.build_job(np.zeros(0, np.intp), init and init._build_model())
        return data, replace(job, verbose=self.verbose)

    def _estimate_source_size(
        self, tasks: list[CompositeTask], sets: BoolArray, seed: int
    ) -> tuple[float, float]:
        """Estimate `source_size_` and `usual_frames_` on held-out recordings."""
        max_sources = int(sets.sum(axis=1).max())
        if max_sources == 1:
            return 0.0, 1.0
        rng = np.random.default_rng([seed, len(tasks)])
        front_end, single_source_tasks = tasks[0].front_end, tasks[: sets.shape[1]]
        splits = [
            t.sources[0].split_train_test(front_end.frame_length, rng) for t in single_source_tasks
        ]
        validation_tasks = [
            replace(task, sources=[splits[i][0] for i in np.flatnonzero(members)])
            for task, members in zip(tasks, sets, strict=True)
        ]
        models = [result.model for result in run_tasks(validation_tasks, self.n_jobs)]
        held_out = [part for _, part in splits]
        signals, counts = draw_validation_mixtures(held_out, max_sources, self.level_spread, rng)
        threads = Threads(self.n_jobs)
        scores, n_frames = front_end.score(models, signals, threads)
        median_frames = float(np.median(n_frames))
        costs = compute_parameter_costs(self.criterion_, n_frames, median_frames)
        return fit_source_size(scores, sets, costs, counts), median_frames

    def _select_audible(self, X: Any) -> tuple[list[Array], BoolArray]:
        """Validate `X`; return its non-silent signals, and a mask of them."""
        signals = validate_signals(X)
        _check_lengths(signals, self._make_front_end(self.transformer_), X)
        is_audible = ~np.array(list(map(is_silent, signals)))
        return list(compress(signals, is_audible)), is_audible

    def _detect(self, X: Any) -> tuple[FloatArray, IntArray]:
        """Return the detectors' log odds, and their counts."""
        signals, is_audible = self._select_audible(X)
        if self.transformer is None:
            signals = self._match_default_views(signals)
        log_odds = np.full((len(is_audible), len(self.classes_)), ABSENT_LOG_ODDS)
        counts = np.zeros(len(is_audible), dtype=int)
        if signals:
            front_ends = list(map(self._make_front_end, self.transformers_))
            batches = Views(front_ends, self.fisher_scores_).iter_rows(signals)
            detections = zip(*map(Detectors(**self.detectors_).detect, batches), strict=True)
            cells = np.ix_(is_audible, self.detected_)
            log_odds[cells], counts[is_audible] = map(np.concatenate, detections)
        return log_odds, counts

    def _match_default_views(self, signals: list[Array]) -> list[Array]:
        """Prepare signals for the default views, which allow no missing band."""
        if self.sample_rate_ is None:
            warn_of_ignored_rate(map(get_sample_rate, signals))
            # The default mel bands assume a rate, to which nothing must be resampled.
            return list(map(np.asarray, signals))
        matched = []
        for signal in signals:
            rate = get_sample_rate(signal)
            if rate and rate < self.sample_rate_:
                self.transformer_._check_bandwidth(rate, "A signal")
                signal = resample(signal, self.sample_rate_)
            matched.append(signal)
        return matched

    def _compute_penalized_scores(self, X: Any) -> tuple[BoolArray, FloatArray, IntArray]:
        """Return the mask of non-silent signals, their set scores and frame counts."""
        front_end = self._make_front_end(self.transformer_)
        signals, is_audible = self._select_audible(X)
        if not is_audible.any():
            return is_audible, np.empty((0, len(self.source_sets_))), np.empty(0, int)
        models = [estimator._build_model() for estimator in self.estimators_]
        threads = Threads(self.n_jobs)
        scores, n_frames = front_end.score(models, signals, threads)
        costs = compute_parameter_costs(self.criterion_, n_frames, self.usual_frames_)
        scores -= self.source_size_ * np.outer(costs, self.source_sets_.sum(axis=1))
        return is_audible, scores, n_frames

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.input_tags.three_d_array = False
        tags.input_tags.allow_nan = False
        return tags


def _list_frame_lengths(step: Any, rate: float | None) -> list[int]:
    """List the frame lengths in a transformer and its parts, in samples at a rate."""
    if isinstance(step, CepstrumTransformer):
        step_rate = getattr(step, "sample_rate_", None) or rate or step.sample_rate
        return [
            math.ceil(
                step._get_settings().resolve_sizes(step_rate)[0]
                * (rate / step_rate if rate and step_rate else 1)
            )
        ]
    lengths = []
    for name, value in step.get_params().items():
        if name == "frame_length":
            lengths.append(check_integer(name, value, 1))
        elif "__" not in name and isinstance(value, BaseEstimator):
            lengths += _list_frame_lengths(value, rate)
    return lengths


def _check_lengths(signals: list[Array], front_end: FrontEnd, X: Any) -> None:
    for index, signal in enumerate(signals):
        check_length(
            signal, front_end.get_frame_length(signal), f"Signal {index}", is_signal_matrix(X)
        )
