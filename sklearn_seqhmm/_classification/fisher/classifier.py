"""Ridge classification of the Fisher scores of several views."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import gen_batches
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from ..._base import SequenceEstimator, reset_before_fit
from ..._data.labels import validate_classes, validate_labels
from ..._data.sequences import Layout, collect_sequences, infer_training_layout, validate_sequences
from ..._data.weights import validate_weights
from ..._hmm.gaussian_hmm import GaussianHMM
from ..._kernels.core.sequences import Sequences
from ..._parallel import Threads
from ..._serialization import set_module
from ..._training.initialization.subsample import sample_stratified
from ..._training.jobs import run_tasks
from ..._training.protection import mark_outliers
from ..._training.training_set import select_arrays
from ..._typing import Array, FloatArray, IntArray, ObjectArray
from ..._validation import check_number
from ...emissions._scale import measure_moments
from ..calibration import fit_temperature
from ..decisions import compute_log_odds, compute_log_posterior
from ..gaussian_classifier import GaussianHMMClassifier
from ..run_selection import RunHandling
from .minority import compute_generative_weights, fit_output_scales, raise_minority_odds
from .ridge import find_best_index, fit_ridge, select_penalty
from .views import (
    N_STATES,
    LagSpec,
    build_view_frames,
    fit_multi_state_view,
    fit_single_state_view,
    fit_two_state_view,
    select_lag_specs,
)

N_BASE_VIEWS = 3  # the first views, which have neither lags nor the position
MAX_FEATURES_FOR_FULL_COVARIANCE = 64  # its scores are quadratic in the features
# The size of the sample that trains each view's HMM, which bounds the cost of EM.
FRAMES_PER_FEATURE, MIN_SAMPLED_SEQUENCES = 4096, 32
# The views and the penalty are selected on a sample, at a cost cubic in its size.
MAX_SELECTION_SEQUENCES = 1500
MAX_MATRIX_ELEMENTS = 2**29  # 4 GiB, in the regression's largest matrix
BATCH_SIZE = 1024  # sequences that are scored at once
MIN_TEMPERATURE = 0.01  # for outputs between about 0 and 1
DEFAULT_TEMPERATURE = 0.2  # if no sequence can be held out
MAX_TEMPERATURE = 1e3  # at which all classes are equally probable


@set_module("sklearn_seqhmm")
class FisherHMMClassifier(ClassifierMixin, SequenceEstimator):
    """Classify whole sequences by ridge regression on Fisher scores, without tuning.

    It takes cepstra, motion sensors and short series, of any lengths, with NaN for a
    missing value. Each *view* is one HMM of all the classes, whose Fisher scores
    describe a sequence (:class:`FisherScoreTransformer`). Three *base* views describe
    the distribution of the frames. The others append differences at one lag
    (:class:`LagTransformer`), and describe the temporal shape.

    `fit` selects the base views, the others or both, and the ridge penalty, by exact
    leave-one-out errors. The same held-out outputs calibrate the probabilities.

    Parameters
    ----------
    lags : "auto", or a list of int or float, default="auto"
        A view for each, as :class:`LagTransformer` reads it. Those of at least 1/20 of
        the median length add the position too. "auto" is 1/64, 1/32, 1/16, 1/8 and 1/4;
        or above 16 features, as in cepstra, one view that adds the position alone.
        An empty list leaves only the base views, for clips that begin anywhere.
    outliers, point_masses
        As in :class:`HMM`, with columns given by index. Only the first two views have
        point masses; to the others, a sentinel is an outlier.
    n_jobs : int or None, default=None
        The number of threads; -1 is one per core. It never changes the result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    transformers_ : list of FisherScoreTransformer
        The base views come first, and then the others.
    shapes_ : list
        For each view, None if it is a base view, or else its lags in frames and whether
        it has the position.
    coef_ : list
        For each view, an array of shape (n_classes, n_columns); None if it is not used.
    intercept_ : ndarray of shape (n_classes,)
        The regression's intercepts.
    output_scales_ : ndarray of shape (n_classes,)
        The factors that correct the shrinkage of minority classes' outputs, fitted on
        held-out outputs. 1 for a class of at least half the size of the largest.
    generative_classifier_ : GaussianHMMClassifier or None
        Fitted only if such a minority class has under 6 sequences. That class's odds
        are raised towards this classifier's, where those are higher.
    generative_weights_ : ndarray of shape (n_classes,)
        How far they are raised: 1 for up to two sequences, and 0 from six.
    temperature_ : float
        The probabilities are the softmax of the scaled outputs over this.
    held_out_scores_ : ndarray of shape (n_sequences,)
        The `score_samples` of each training sequence of positive weight, held out.
    held_out_outputs_ : ndarray of shape (n_sequences, n_classes)
        The scaled outputs for those sequences, from which `temperature_` is
        estimated. NaN for a class of one group, and outside a sample of 1,500.
    n_features_in_ : int
        The number of features in a frame.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if the sequences were DataFrames.

    See Also
    --------
    GaussianHMMClassifier : The vehicle paper's classifier, which can stream.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import FisherHMMClassifier
    >>> rng = np.random.default_rng(0)
    >>> def ramp(start, stop, n):
    ...     return np.linspace([start], [stop], n) + rng.normal(0, 0.1, (n, 1))
    >>> X = [ramp(*ends, n) for ends in [(0, 1), (1, 0)] for n in (30, 40, 50)]
    >>> model = FisherHMMClassifier().fit(X, 3 * ["up"] + 3 * ["down"])
    >>> model.predict([ramp(1, 0, 35), ramp(0, 1, 60)]).tolist()
    ['down', 'up']
    """

    def __init__(
        self,
        lags: Any = "auto",
        *,
        outliers: str | None = "auto",
        point_masses: Any = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.lags = lags
        self.outliers = outliers
        self.point_masses = point_masses
        self.n_jobs = n_jobs

    @reset_before_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train the views, choose among them, and fit the regression.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : array-like of shape (n_sequences,)
            Their labels.
        sample_weight : array-like of shape (n_sequences,), default=None
            A weight of 2 counts a sequence twice, and 0 leaves it out.
        groups : array-like of shape (n_sequences,), default=None
            Sequences of one group, such as a speaker, are held out together. The
            probabilities are then calibrated for new groups.

        Returns
        -------
        FisherHMMClassifier
            This estimator.
        """
        layout = infer_training_layout(items := collect_sequences(X))
        sequences = validate_sequences(items, layout)
        labels = validate_labels(y, len(items))
        weights = validate_weights(sample_weight, len(items))
        groups = np.arange(len(items)) if groups is None else np.asarray(groups)
        if groups.shape != weights.shape:
            raise ValueError(f"groups must have shape {weights.shape}, not {groups.shape}.")
        weighted_indices = np.flatnonzero(weights)
        self.classes_ = validate_classes(labels[weighted_indices])
        codes = self.classes_.searchsorted(labels[weighted_indices])
        sequences = Sequences(select_arrays(sequences, weighted_indices))
        weights = weights[weighted_indices]
        self._fit_views(sequences, codes, weights)
        self._fit_ridge(sequences, codes, weights, groups[weighted_indices])
        class_sizes = np.bincount(codes, np.maximum(weights, 1))
        self.generative_weights_ = compute_generative_weights(class_sizes)
        self.generative_classifier_: GaussianHMMClassifier | None = None
        if self.generative_weights_.any():
            classifier = GaussianHMMClassifier(
                outliers=self.outliers, point_masses=self.point_masses, n_jobs=self.n_jobs
            )
            self.generative_classifier_ = classifier.fit(sequences.arrays, codes, weights)
        layout.record(self)
        return self

    def _fit_views(self, sequences: Sequences, codes: IntArray, weights: FloatArray) -> None:
        """Train each view's model, on a bounded sample."""
        n_sequences, n_features = len(sequences), sequences.n_features
        fraction = FRAMES_PER_FEATURE * n_features / sequences.n_frames
        count = min(n_sequences, max(int(fraction * n_sequences), MIN_SAMPLED_SEQUENCES))
        sample_indices = sample_stratified(count, n_sequences)
        sample = Sequences(select_arrays(sequences, sample_indices))
        weights = weights[sample_indices]
        covariance_type = "full" if n_features <= MAX_FEATURES_FOR_FULL_COVARIANCE else "diag"
        template = GaussianHMM(
            covariance_type=covariance_type, outliers=self.outliers, point_masses=self.point_masses
        )
        first_view = fit_single_state_view(sample, weights, template, codes[sample_indices])
        handling = RunHandling.from_estimator(first_view)
        trimmed = first_view._trim_ends(sample)
        lag_specs = select_lag_specs(self.lags, trimmed, weights)
        n_diagonal = n_features * (1 + sum(1 + 2 * len(lags) for lags, _ in lag_specs))
        n_full = 2 * n_features**2 * (covariance_type == "full")
        n_columns = 2 * N_STATES * n_diagonal + n_full
        if min(n_sequences, n_columns) * n_columns > MAX_MATRIX_ELEMENTS:
            raise ValueError(
                f"The Fisher scores of {n_sequences:,} sequences of {n_features} "
                f"features would exceed the limit of {MAX_MATRIX_ELEMENTS:,} values. "
                "Train on a sample of X."
            )
        tasks = [
            partial(fit_two_state_view, sample, weights, handling, template),
            partial(fit_multi_state_view, sample, weights, handling, None, self.outliers),
        ]
        tasks += [
            partial(fit_multi_state_view, trimmed, weights, handling, lag_spec, self.outliers)
            for lag_spec in lag_specs
        ]
        self.transformers_ = [first_view, *run_tasks(tasks, self.n_jobs)]
        self.shapes_: list[LagSpec | None] = [*[None] * N_BASE_VIEWS, *lag_specs]

    def _compute_view_scores(self, sequences: Sequences, views: list[int]) -> list[FloatArray]:
        """Return the Fisher scores of `sequences` in each of `views`."""
        trimmed = self.transformers_[0]._trim_ends(sequences)

        def compute_table(k: int) -> FloatArray:
            lag_spec = self.shapes_[k]
            frames = build_view_frames(trimmed if lag_spec else sequences, lag_spec)
            return self.transformers_[k]._compute_rows(frames)

        return list(Threads(self.n_jobs).map(compute_table, views))

    def _fit_ridge(
        self, sequences: Sequences, codes: IntArray, weights: FloatArray, groups: Array
    ) -> None:
        """Choose the views and the penalty, fit, and calibrate."""
        targets = 1.0 * (codes[:, None] == np.arange(len(self.classes_)))
        sampled = sample_stratified(min(len(codes), MAX_SELECTION_SEQUENCES), len(codes))
        views = list(range(len(self.shapes_)))
        tables = self._compute_view_scores(Sequences(select_arrays(sequences, sampled)), views)
        folds = _merge_duplicate_groups(groups[sampled], tables[1])
        folds = folds if folds.any() else np.arange(len(sampled))
        grams = np.array([table @ table.T for table in tables])
        base_views, lagged_views = views[:N_BASE_VIEWS], views[N_BASE_VIEWS:]
        view_sets = [lagged_views, views, base_views] if lagged_views else [base_views]
        candidates = [
            select_penalty(grams[view_set].sum(axis=0), targets[sampled], weights[sampled], folds)
            for view_set in view_sets
        ]
        best_index = find_best_index(candidates)
        selected = candidates[best_index]
        del grams
        tables = [tables[k] for k in view_sets[best_index]]
        ends = np.cumsum([table.shape[1] for table in tables])
        unsampled = np.setdiff1d(np.arange(len(codes)), sampled)
        outputs = np.empty_like(targets)
        outputs[sampled] = selected.outputs

        def generate_batches() -> Iterator[list[FloatArray]]:
            """Yield the scores, and store the held-out outputs of `unsampled` rows."""
            yield tables
            if not len(unsampled):
                return
            coef, intercept = fit_ridge(
                [tables], ends[-1], targets[sampled], weights[sampled], selected.penalty
            )
            for batch in gen_batches(len(unsampled), BATCH_SIZE):
                indices = unsampled[batch]
                blocks = self._compute_view_scores(
                    Sequences(select_arrays(sequences, indices)), view_sets[best_index]
                )
                outputs[indices] = np.hstack(blocks) @ coef.T + intercept
                yield blocks

        order = np.r_[sampled, unsampled]
        coef, self.intercept_ = fit_ridge(
            generate_batches(), ends[-1], targets[order], weights[order], selected.penalty
        )
        self.held_out_scores_ = outputs.max(axis=1)
        view_coefs = dict(zip(view_sets[best_index], np.hsplit(coef, ends[:-1]), strict=True))
        self.coef_: list[Any] = [
            np.ascontiguousarray(view_coefs[k]) if k in view_coefs else None for k in views
        ]
        # A class of one group is absent from training when that group is held out.
        pairs = np.unique(np.column_stack([codes[sampled], folds]), axis=0)
        fold_counts = np.bincount(pairs[:, 0])
        sampled_codes = codes[sampled]
        is_in_several_folds = fold_counts[sampled_codes] > 1
        calibration_indices = sampled[is_in_several_folds]
        self.held_out_outputs_ = np.full_like(outputs, np.nan)
        self.held_out_outputs_[calibration_indices] = outputs[calibration_indices]
        self.temperature_ = DEFAULT_TEMPERATURE
        self.output_scales_: FloatArray = np.ones(len(self.classes_))
        if len(calibration_indices):
            codes_and_weights = codes[calibration_indices], weights[calibration_indices]
            self.output_scales_ = fit_output_scales(
                outputs[calibration_indices],
                *codes_and_weights,
                weights @ targets,
                (MIN_TEMPERATURE, MAX_TEMPERATURE),
            )
            self.held_out_outputs_ *= self.output_scales_
            logits = self.held_out_outputs_[calibration_indices] / MIN_TEMPERATURE
            temperature = MIN_TEMPERATURE * fit_temperature(logits, *codes_and_weights)
            self.temperature_ = min(temperature, MAX_TEMPERATURE)

    def predict_outliers(self, X: Any) -> ObjectArray:
        """Mark the frames that no base view explains, or that hold a sentinel.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            A boolean array of shape (n_frames,) for each sequence.
        """
        sequences = self._validate_sequences(X)
        masked = RunHandling.from_estimator(self.transformers_[0]).mask_runs(sequences)
        models = [view.estimator_._build_model() for view in self.transformers_[:N_BASE_VIEWS]]
        return sequences.split(mark_outliers(models, masked, Threads(self.n_jobs)))

    def _validate_sequences(self, X: Any) -> Sequences:
        self._check_fitted()
        return validate_sequences(X, Layout.from_estimator(self))

    def _compute_outputs(self, sequences: Sequences) -> FloatArray:
        """Return the regression's outputs: about 1 for the class, and else 0."""
        views = [k for k, coef in enumerate(self.coef_) if coef is not None]
        outputs = np.tile(self.intercept_, (len(sequences), 1))
        if len(sequences) > BATCH_SIZE:  # so that an error reports the index in X
            weights = np.ones(len(sequences))
            default_means = np.zeros(sequences.n_features)
            measure_moments(sequences, weights, default_means, Threads(self.n_jobs))
        for batch in gen_batches(len(sequences), BATCH_SIZE):
            tables = self._compute_view_scores(Sequences(sequences.arrays[batch]), views)
            for k, table in zip(views, tables, strict=True):
                outputs[batch] += table @ self.coef_[k].T
        return outputs

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each sequence.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,)
            The labels.
        """
        codes = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def predict_log_proba(self, X: Any) -> FloatArray:
        """Return the log probability of each class.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences, n_classes)
            The logs of `predict_proba`.
        """
        sequences = self._validate_sequences(X)
        temperature = check_number("temperature_", self.temperature_, 1e-300)
        log_probabilities = compute_log_posterior(
            self._compute_outputs(sequences) * self.output_scales_, temperature
        )
        if self.generative_classifier_ is None:
            return log_probabilities
        generative = self.generative_classifier_.predict_log_proba(sequences.arrays)
        logits = raise_minority_odds(log_probabilities, generative, self.generative_weights_)
        return compute_log_posterior(logits, 1.0)

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each class, as calibrated on held-out sequences.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: Any) -> FloatArray:
        """Return each class's log odds.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences, n_classes)
            With two classes, only that of the second, of shape (n_sequences,).
        """
        values = compute_log_odds(self.predict_log_proba(X))
        return values[:, 1] if len(self.classes_) == 2 else values

    def score_samples(self, X: Any) -> FloatArray:
        """Return each sequence's similarity to the nearest training class.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,)
            The regression's highest output, which is near 1 for a typical member.
        """
        return self._compute_outputs(self._validate_sequences(X)).max(axis=1)


def _merge_duplicate_groups(groups: Array, table: FloatArray) -> IntArray:
    """Return fold indices, merging groups with equal rows to prevent leakage."""
    keys = (table @ np.sin(np.arange(table.shape[1]))).round(10)
    group_ids, row_ids = (np.unique(values, return_inverse=True)[1] for values in (groups, keys))
    adjacency = coo_array(
        (np.ones(len(group_ids)), (group_ids, len(group_ids) + row_ids)), (2 * len(group_ids),) * 2
    )
    components = connected_components(adjacency, directed=False)[1][group_ids]
    return np.unique(components, return_inverse=True)[1]
