"""The generative classifier: one HMM per class, and the MAP decision rule."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone

from .._base import reset_before_fit, restore_on_error
from .._data.labels import validate_classes, validate_labels
from .._hmm.hmm import HMM
from .._serialization import set_module
from .._training.diagnostics import warn_unless_converged
from .._training.distributed.bags import BagTrainingSet, build_training_set
from .._training.protection import mark_outliers
from .._training.training_set import TrainingSet, configure_as_submodel
from .._typing import Array, FloatArray, ObjectArray
from .._validation import check_number
from .decisions import compute_log_odds, compute_log_posterior
from .stream import PosteriorStream
from .training import ClassTraining


@set_module("sklearn_seqhmm")
class HMMClassifier(ClassifierMixin, ClassTraining):
    """Classify whole sequences with one HMM per class (vehicle paper, section 4.1).

    `X` is a list of sequences, each of shape (n_frames, n_features), or one 3-D array.
    NaN marks a missing value.

    Parameters
    ----------
    estimator : HMM, default=None
        The model that is cloned for each class; None is ``HMM()``. Here "auto" means
        ``n_init=1`` and ``tol=1e-3``. The classes share their floors and categories,
        which come from all the data. Its `init` may be a fitted model, which
        initializes every class, or a fitted classifier, which initializes each class
        from its model of that class.
    priors : None, "uniform" or array-like of shape (n_classes,), default=None
        The class probabilities. None takes their frequencies in training.
    borrow : float, default=8.0
        Minority-class augmentation. A class with under 40 sequences, and under half as
        many as the largest, also trains on the other classes' Gaussian columns, shifted
        to its own mean, with a weight of up to this many sequences. 0 or a fitted
        `init` disables it.
    ignore_rests : "auto" or bool, default="auto"
        The handling of constant runs: 8 or more equal values in a Gaussian column
        (padding, digital silence, an idle sensor). True masks them as missing values
        in columns that otherwise keep changing, and counts once the fraction of a
        sequence that they fill. If all columns are Gaussian, it also cuts padding that
        training never saw from the ends of new sequences. With False all these are
        ordinary frames, and a state may collapse onto them. "auto" masks them, cuts
        them from the ends, or keeps them, by the errors on held-out training sequences.
        The choice is in `rest_features_` and `cuts_end_runs_`; in `partial_fit`, the
        first batch makes it.
    n_jobs : int or None, default=None
        The number of threads; -1 is one per core, and None the estimator's. It never
        changes the result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_prior_ : ndarray of shape (n_classes,)
        The probability of each class.
    estimators_ : list of HMM
        The model of each class.
    temperature_ : float
        The divisor of the joint log probabilities in `predict_proba`; at least 1. It
        minimizes the log loss on approximately held-out training sequences.
    cuts_padding_ : ndarray of shape (2,)
        Whether a run at either end of a sequence is cut off if its frame holds one
        value throughout, and whether any other such run is cut to one frame. Each is
        True if no training frame was of that kind; with "auto", none at an end.
    cuts_end_runs_ : ndarray of shape (2,)
        Whether runs of 8 or more frames, of either kind, are cut in that way from the
        start, and from the end.
    rest_features_ : ndarray of shape (n_masked_features,)
        The features whose runs are masked, among those that are modelled; usually none.
    rest_values_ : ndarray of shape (n_masked_features, 4)
        The most frequent values of their constant runs, padded with NaN.
    rest_probabilities_ : ndarray of shape (n_classes, n_masked_features, 5)
        The probability that the masked fraction of a sequence is zero, up to one, two
        or three thirds, or all of its frames.
    statistics_ : dict
        The counts and the held-out scores from which `partial_fit` resumes.
    n_iter_ : ndarray of shape (n_classes,)
        The number of iterations in each model's last stage.
    converged_ : bool
        Whether every model converged.
    n_features_in_ : int
        The number of features in a frame.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if the sequences were DataFrames.

    See Also
    --------
    ForneyListClassifier : A list of labels for each sequence.
    SensoryMotorHMM : A label for each frame.

    Examples
    --------
    >>> from sklearn_seqhmm import HMM, HMMClassifier
    >>> from sklearn_seqhmm.emissions import Categorical
    >>> X = ["ABABABAB", "BABABA", "AAAABBBB", "BBBBBAAA"]
    >>> model = HMMClassifier(HMM(2, emissions=Categorical()))
    >>> model = model.fit(X, ["quick", "quick", "slow", "slow"])
    >>> model.predict(["AAABBBBB", "ABABA"]).tolist()
    ['slow', 'quick']
    """

    def __init__(
        self,
        estimator: HMM | None = None,
        *,
        priors: Any = None,
        borrow: float = 8.0,
        ignore_rests: bool | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.priors = priors
        self.borrow = borrow
        self.ignore_rests = ignore_rests
        self.n_jobs = n_jobs

    @reset_before_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train a model on the sequences of each class.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features), or dask.bag.Bag
            The sequences; or a bag of (sequence, label) pairs, which stay on Dask's
            workers. This disables `borrow` and discriminative training.
        y : array-like of shape (n_sequences,)
            Their labels; None for a bag.
        sample_weight : array-like of shape (n_sequences,), default=None
            A weight of 2 counts a sequence twice, and 0 leaves it out.

        Returns
        -------
        self
            This estimator.
        """
        template = self._make_template()
        init = template._get_initial_estimator(HMM, HMMClassifier)
        initial_models = getattr(init, "estimators_", [init] if init else [])
        initial_model = initial_models[0] if initial_models else None
        data = build_training_set(template, X, y, sample_weight, initial_model, is_labelled=True)
        labels = validate_labels(
            data.y if isinstance(data, BagTrainingSet) else y, len(data.weights)
        )
        self.classes_ = validate_classes(labels[data.weights > 0])
        results = self._train(data, labels, init, is_in_memory=not isinstance(data, BagTrainingSet))
        warn_unless_converged(template, results)
        return self

    @restore_on_error
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train on one more batch of sequences, by stepwise EM.

        A class's model is initialized from the first batch that contains the class.
        Until then, the class has probability zero. `borrow` and discriminative training
        do not apply.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : array-like of shape (n_sequences,)
            Their labels.
        classes : array-like of shape (n_classes,), default=None
            All the labels that any batch will hold. The first call needs them.
        sample_weight : array-like of shape (n_sequences,), default=None
            A weight of 2 counts a sequence twice, and 0 leaves it out.

        Returns
        -------
        self
            This estimator. If the call raises, it is unchanged.
        """
        template, is_fitted = self._make_template(), self._is_fitted()
        init = template._get_initial_estimator(HMM, HMMClassifier)
        if classes is not None:
            new_classes = validate_classes(validate_labels(classes, name="classes"), "classes")
            if is_fitted and new_classes.tolist() != self.classes_.tolist():
                raise ValueError(
                    f"classes is {new_classes}, but was {self.classes_} in the first "
                    "call. Pass the same classes, or None."
                )
            self.classes_ = new_classes
        elif not is_fitted:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        fitted_model = getattr(self if is_fitted else init, "estimators_", [init])[0]
        data = TrainingSet(template, X, sample_weight, fitted_model, not template.fixed, is_fitted)
        data.check_additive_statistics("partial_fit")
        labels = validate_labels(y, len(data.weights))
        if unknown_labels := set(labels.tolist()) - set(self.classes_.tolist()):
            raise ValueError(
                f"y holds {sorted(unknown_labels)}, which are not in classes={self.classes_}."
            )
        if is_fitted:
            self._train_on_batch(data, labels, init)
        else:
            self._train(data, labels, init, is_in_memory=False)
        return self

    def _make_template(self) -> HMM:
        """Return a new, unfitted model with the parameters that all classes share."""
        if not isinstance(self.estimator, HMM | None):
            raise ValueError(
                f"estimator must be an HMM, not {self.estimator!r}. Pass an emission "
                "family as HMM(emissions=...)."
            )
        template = HMM() if self.estimator is None else clone(self.estimator)
        template.n_jobs = template.n_jobs if self.n_jobs is None else self.n_jobs
        return configure_as_submodel(template)

    def _validate_temperature(self) -> float:
        return check_number("temperature_", self.temperature_, 1e-300)

    def _compute_joint(self, X: Any) -> tuple[FloatArray, Array]:
        """Return the joint log probabilities, and each one's number of frames."""
        classes = self._get_class_models()
        first_estimator = self.estimators_[0]
        n_jobs = first_estimator.n_jobs if self.n_jobs is None else self.n_jobs
        with first_estimator._build_reader().open(X, n_jobs) as (sequences, threads):
            sequences = classes.padding.cut(sequences)
            joint = classes.compute_joint(sequences, threads)
        if (is_impossible := joint.max(axis=1) == -np.inf).any():
            raise ValueError(
                f"Sequence {is_impossible.argmax()} has probability zero in every "
                "class: it holds a value that is too far from all the training data."
            )
        return joint, first_estimator._count_observed_frames(sequences).clip(1)

    def predict_joint_log_proba(self, X: Any) -> FloatArray:
        """Return log p(sequence | class) + log p(class).

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences, n_classes)
            The log of equation 9 in the vehicle paper.
        """
        return self._compute_joint(X)[0]

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each sequence (vehicle paper, equation 9).

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,)
            The labels.
        """
        class_indices = self.predict_joint_log_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def predict_log_proba(self, X: Any) -> FloatArray:
        """Return the log posterior of each class.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences, n_classes)
            The logs of `predict_proba`.
        """
        return compute_log_posterior(self.predict_joint_log_proba(X), self._validate_temperature())

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the posterior of each class.

        The models treat frames as conditionally independent, which would make these
        nearly all 0 or 1. So they are the softmax of the joint log probabilities
        divided by `temperature_`.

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
        """Return each class's log odds per frame (vehicle paper, equation 13).

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences, n_classes)
            With two classes, only that of the second, of shape (n_sequences,).
        """
        joint, lengths = self._compute_joint(X)
        values = compute_log_odds(joint) / lengths[:, None]
        return values[:, 1] if len(self.classes_) == 2 else values

    def predict_outliers(self, X: Any) -> ObjectArray:
        """Mark the frames that no state of any class explains, or that hold a sentinel.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            A boolean array of shape (n_frames,) for each sequence. Masked constant runs
            are not outliers.
        """
        classes = self._get_class_models()
        with self.estimators_[0]._build_reader().open(X, self.n_jobs) as (sequences, threads):
            masked = classes.constant_runs.mask(sequences)[0]
            return sequences.split(mark_outliers(classes.models, masked, threads))

    def start_stream(self) -> PosteriorStream:
        """Start classifying a recording that is still in progress.

        Returns
        -------
        PosteriorStream
            An independent stream, whose ``update(frames)`` returns what `predict_proba`
            would for all the frames so far.
        """
        classes = self._get_class_models()
        return PosteriorStream(
            classes, self._validate_temperature(), self.estimators_[0]._build_reader()
        )
