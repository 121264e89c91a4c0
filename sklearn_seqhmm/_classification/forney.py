"""Forney's rule, which predicts a list of labels for each sequence."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags
from sklearn.utils.parallel import Parallel, delayed
lazy from sklearn.frozen import FrozenEstimator
lazy from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv
lazy from sklearn.pipeline import Pipeline

from .._base import SequenceEstimator, reset_before_fit
from .._data.labels import Sources, align_columns, is_indicator, validate_labels, validate_sources
from .._data.sequences import check_sequences, collect_sequences, infer_training_layout
from .._data.weights import validate_weights
from .._serialization import set_module
from .._typing import Array, FloatArray, IntArray
from .._validation import check_integer, check_number
from .._warnings import warn_user
from .decisions import compute_log_odds
from .gaussian_classifier import GaussianHMMClassifier
from .lists import compute_jaccard_indices, count_entries


@set_module("sklearn_seqhmm")
class ForneyListClassifier(ClassifierMixin, MetaEstimatorMixin, SequenceEstimator):
    """List every class whose evidence passes a threshold.

    Forney's rule (section 4.2 of the vehicle paper) maximizes the probability that the
    true class is listed, for a given mean number of false entries. A list may hold
    several classes, as for a mixture of sources, or none, which is "no decision".

    Parameters
    ----------
    estimator : classifier, default=None
        A classifier of sequences with `predict_joint_log_proba`. None is
        :class:`GaussianHMMClassifier`. Wrap one that is already fitted in
        :class:`~sklearn.frozen.FrozenEstimator`; `fit` then only sets the threshold,
        and needs data that it was not trained on.
    threshold : float, default=0.0
        A class is listed when its `decision_function` is above this. At 0, a class
        is listed when it is more probable than all the others together, so lists of
        several need a negative value. Ignored if `max_false_entries` is set.
    max_false_entries : float, default=None
        The bound on the mean number of false entries per list (equation 12). The
        threshold is then the lowest that satisfies it on out-of-fold decision values.
    cv : int, cross-validation splitter or iterable, default=5
        The folds for `max_false_entries`. An integer gives stratified folds, shuffled
        with a fixed seed, so the bound is for new data from the same sources. If
        `fit` is given `groups`, no group is split (with few groups, there
        is a fold per group), so the bound is for new groups.
    n_jobs : int, default=None
        The number of folds to fit in parallel.

    Attributes
    ----------
    estimator_ : classifier
        The classifier, fitted on all the sequences that have exactly one label.
    threshold_ : float
        The threshold in use.
    classes_ : ndarray of shape (n_classes,)
        The class of each column of the output. For an indicator matrix `y` they are
        its column labels if it has them, and otherwise 0, 1, ...
    n_features_in_ : int
        The number of features of a frame.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of the features, if the sequences were DataFrames.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import ForneyListClassifier, GaussianHMMClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = [rng.normal(level, 1, size=(100, 1)) for level in (0, 2, 9)]
    >>> model = ForneyListClassifier(GaussianHMMClassifier(1), threshold=-1.0)
    >>> model = model.fit(X, ["bus", "car", "tram"])
    >>> model.predict([np.full((20, 1), 1.0), np.full((20, 1), 9.0)])
    array([[1, 1, 0],
           [0, 0, 1]])
    """

    # With metadata routing on, searches and pipelines pass these by default.
    __metadata_request__fit = {"sample_weight": True, "groups": True}  # noqa: RUF012
    __metadata_request__score = {"sample_weight": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: Any = None,
        *,
        threshold: float = 0.0,
        max_false_entries: float | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.threshold = threshold
        self.max_false_entries = max_false_entries
        self.cv = cv
        self.n_jobs = n_jobs

    @reset_before_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on the sequences with one label, and set the threshold on all.

        Parameters
        ----------
        X : collection of n_sequences array-likes of shape (n_frames, n_features)
            The sequences.
        y : array-like of shape (n_sequences,) or (n_sequences, n_classes)
            Labels, or an indicator matrix of the sources in each sequence.
        sample_weight : array-like of shape (n_sequences,), default=None
            The weight of each sequence, in training and in counting false entries.
        groups : array-like of shape (n_sequences,), default=None
            The group of each sequence, such as its microphone, for `cv`. A search
            passes its own `groups` on only if metadata routing is enabled; without
            it, pass them to a pipeline as `forneylistclassifier__groups`.

        Returns
        -------
        self : ForneyListClassifier
            The fitted estimator.
        """
        estimator = self._check_parameters()
        is_frozen = isinstance(estimator, FrozenEstimator)
        X = collect_sequences(X)
        if isinstance(X, np.ndarray):  # the classifier will get a list, and cannot warn
            infer_training_layout(X)
        n_sequences = len(X)
        sources = validate_sources(y, n_sequences, estimator.classes_ if is_frozen else None)
        weights = validate_weights(sample_weight, n_sequences)
        if groups is not None:
            groups = validate_labels(groups, n_sequences, "groups")
        if (sources.counts != 1).any():
            # Training skips rows, so its errors would report wrong indices.
            check_sequences(X)
        # Without sample_weight, the classifier need not support weights.
        training_data = (list(X), sources, None if sample_weight is None else weights)

        all_indices = np.arange(n_sequences)
        self.estimator_ = (
            estimator if is_frozen else _fit_single_label(estimator, all_indices, *training_data)
        )
        self.classes_ = sources.classes if is_indicator(y) else self.estimator_.classes_
        self._warn_of_untrained_classes()
        for name in ("n_features_in_", "feature_names_in_", "column_labels_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))

        if self.max_false_entries is None:
            self.threshold_ = float(self.threshold)
            return self
        if is_frozen:
            indices, scores = all_indices, self.decision_function(X)
        else:
            folds = self._split_folds(sources, groups)
            indices = np.concatenate([test for _, test in folds])
            scores = np.concatenate(
                Parallel(self.n_jobs)(
                    delayed(_score_fold)(estimator, *fold, *training_data) for fold in folds
                )
            )
        curve = count_entries(sources.is_present[indices], scores, weights[indices])
        threshold_index = curve.find_last_within(self.max_false_entries)
        self.threshold_ = float(curve.thresholds[threshold_index])
        return self

    def decision_function(self, X: Any) -> FloatArray:
        """Compute each class's log odds per frame: equation 13 of the vehicle paper.

        Parameters
        ----------
        X : collection of n_sequences array-likes of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        scores : ndarray of shape (n_sequences, n_classes)
            One column per class, even for two classes.
        """
        self._check_fitted()
        return _compute_decision_values(self.estimator_, X, self.classes_)

    def predict(self, X: Any) -> IntArray:
        """List the classes whose `decision_function` is above `threshold_`.

        Parameters
        ----------
        X : collection of n_sequences array-likes of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        lists : ndarray of shape (n_sequences, n_classes)
            1 where a class is listed, else 0. An empty row is "no decision".
        """
        return (self.decision_function(X) > self.threshold_).astype(int)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the mean Jaccard index of the lists and the true sources.

        Parameters
        ----------
        X : collection of n_sequences array-likes of shape (n_frames, n_features)
            The sequences.
        y : array-like of shape (n_sequences,) or (n_sequences, n_classes)
            Labels or an indicator matrix.
        sample_weight : array-like of shape (n_sequences,), default=None
            The weight of each sequence.

        Returns
        -------
        score : float
            From 0 to 1. An empty list for a sequence with no source scores 1.
        """
        return compute_mean_jaccard(self.predict(X), self.classes_, y, sample_weight)

    def _check_parameters(self) -> Any:
        """Check the parameters, and return the classifier to fit."""
        if self.threshold not in (-np.inf, np.inf):
            check_number("threshold", self.threshold, -np.inf)
        if self.max_false_entries is not None:
            check_number("max_false_entries", self.max_false_entries, 0)
        if isinstance(self.cv, Integral):
            check_integer("cv", self.cv, 2)
        estimator = GaussianHMMClassifier() if self.estimator is None else self.estimator
        is_frozen = isinstance(estimator, FrozenEstimator)
        classifier = estimator.estimator if is_frozen else estimator
        if isinstance(classifier, Pipeline):
            raise ValueError(
                "estimator cannot be a Pipeline, since Forney's rule counts the frames "
                "that the classifier sees. Make the rule the pipeline's last step: "
                "make_pipeline(transformer, ForneyListClassifier(classifier))."
            )
        if not hasattr(classifier, "predict_joint_log_proba"):
            raise ValueError(
                "estimator must be a classifier with predict_joint_log_proba, such as "
                f"GaussianHMMClassifier, not {classifier!r}."
            )
        if is_frozen and not hasattr(classifier, "classes_"):
            raise ValueError(
                f"estimator wraps the unfitted {classifier!r}. Fit the estimator "
                "before wrapping it in FrozenEstimator."
            )
        return estimator

    def _warn_of_untrained_classes(self) -> None:
        trained_classes = self.estimator_.classes_.tolist()
        untrained_classes = [
            label for label in self.classes_.tolist() if label not in trained_classes
        ]
        if untrained_classes:
            warn_user(
                f"Classes {untrained_classes} are never a sequence's only label, so "
                "they have no model and will never be listed."
            )

    def _split_folds(
        self, sources: Sources, groups: Array | None
    ) -> list[tuple[IntArray, IntArray]]:
        """Split the rows, so that each fold trains on its fraction of every class."""
        is_single_label = sources.counts == 1
        strata = np.where(is_single_label, sources.is_present.argmax(axis=1), -1)
        cv = self.cv
        if cv is None or isinstance(cv, Integral):
            cv = 5 if cv is None else int(cv)
            if (~is_single_label).sum() < cv:  # too few for a separate stratum
                strata[~is_single_label] = np.bincount(strata[is_single_label]).argmax()
            if groups is None:
                # Recordings often come sorted by source. Folds in that order would be
                # harder than new data, and the lists much shorter than the bound.
                cv = StratifiedKFold(cv, shuffle=True, random_state=0)
            else:
                n_groups = len(np.unique(groups))
                if n_groups < 2:
                    raise ValueError(
                        f"groups must hold at least 2 distinct values, got {n_groups}."
                    )
                cv = StratifiedGroupKFold(min(cv, n_groups))
        splitter = check_cv(cv, strata, classifier=True)
        folds = splitter.split(strata, strata, groups)
        return [(train, test) for train, test in folds if len(test)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def compute_mean_jaccard(lists: IntArray, classes: Array, y: Any, sample_weight: Any) -> float:
    """Return the mean Jaccard index of `y` and the indicator matrix `lists`."""
    sources = validate_sources(y, len(lists), classes)
    jaccard = compute_jaccard_indices(sources.is_present, sources.counts, lists == 1)
    return float(np.average(jaccard, weights=validate_weights(sample_weight, len(lists))))


def _fit_single_label(
    estimator: Any,
    indices: IntArray,
    sequences: list[Any],
    sources: Sources,
    weights: FloatArray | None,
) -> Any:
    """Fit a clone on those of the `indices` that have exactly one label."""
    indices = np.asarray(indices)[sources.counts[indices] == 1]
    if len(indices) == 0:
        raise ValueError(
            "y must have sequences with exactly one label to train on, but has none. "
            "To set only the threshold, pass a fitted classifier in a FrozenEstimator."
        )
    labels = sources.classes[sources.is_present[indices].argmax(axis=1)]
    fit_params = {} if weights is None else {"sample_weight": weights[indices]}
    return clone(estimator).fit([sequences[i] for i in indices], labels, **fit_params)


def _score_fold(
    estimator: Any,
    train: IntArray,
    test: IntArray,
    sequences: list[Any],
    sources: Sources,
    weights: FloatArray | None,
) -> FloatArray:
    """Fit on the `train` indices, and return the decision values of `test`."""
    try:
        fitted = _fit_single_label(estimator, train, sequences, sources, weights)
    except ValueError as error:
        raise ValueError(
            f"A fold of `cv` could not be fitted to set the threshold: {error}"
        ) from error
    return _compute_decision_values(fitted, [sequences[i] for i in test], sources.classes)


def _compute_decision_values(estimator: Any, X: Any, classes: Array) -> FloatArray:
    """Compute equation 13, with minus infinity for a class that has no model."""
    X = collect_sequences(X)
    if hasattr(estimator, "_compute_joint"):  # its frame counts exclude padding
        joint, lengths = estimator._compute_joint(X)
    else:
        joint = estimator.predict_joint_log_proba(X)
        lengths = np.fromiter(map(len, X), dtype=float)
    scores = compute_log_odds(joint) / lengths[:, None]
    return align_columns(scores, estimator.classes_, classes, -np.inf)
