"""Transform each sequence to a fixed-length row of Fisher scores."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin, clone
lazy from sklearn.frozen import FrozenEstimator

from ..._base import SequenceEstimator, reset_before_fit
from ..._data.labels import validate_classes, validate_labels
from ..._data.readers import Reader
from ..._data.sequences import Layout, collect_sequences, infer_training_layout, validate_sequences
from ..._data.weights import validate_weights
from ..._hmm.gaussian_hmm import GaussianHMM
from ..._kernels.core.sequences import Sequences
from ..._parallel import Threads
from ..._serialization import set_module
from ..._training.training_set import configure_as_submodel, resolve_layout
from ..._typing import BoolArray, FloatArray, IntArray, ObjectArray
from ..._validation import check_option
from ...emissions._scale import measure_scale
from ...inference import _passes as passes
from ..run_selection import RunHandling, list_candidates, select_handling
from .ridge import select_penalty
from .scores import FisherScores, drop_missing_frames

MAX_MASKED_FRACTION_NORM = 0.5  # of those columns, beside scores of norm 1


@set_module("sklearn_seqhmm")
class FisherScoreTransformer(TransformerMixin, SequenceEstimator):
    """Transform each sequence to its Fisher scores under one HMM.

    The model is fitted to all the sequences, without labels. A sequence's row is the
    gradient of its log-likelihood, and its state occupancies. Every column is scaled
    by its Fisher information, so the features' units and offsets do not matter, and
    rows suit a linear classifier such as :class:`~sklearn.svm.LinearSVC`.

    NaN marks a missing value. Fully missing frames are dropped at either end of a
    sequence and in runs of 8 or more.

    Parameters
    ----------
    estimator : GaussianHMM, default=None
        The model, of any kind; None is ``GaussianHMM()``. Here "auto" means
        ``n_init=1`` and ``tol=1e-3``. With full covariances, use few states. Wrap a
        fitted model in :class:`~sklearn.frozen.FrozenEstimator` to prevent refitting.
    normalize : bool, default=True
        Take the signed square root of each score, and scale the scores of a row to
        norm 1. With False they are averages over the frames, and have heavy tails.
    ignore_rests : "auto" or bool, default="auto"
        The handling of constant runs, as in :class:`HMMClassifier`. The fraction of a
        sequence that masked values fill gets its own column, after the scores. "auto"
        compares the leave-one-out errors of ridge regression on the rows, if `fit` is
        given class labels; without them, it masks the runs that True masks.
    n_jobs : int or None, default=None
        The number of threads; -1 is one per core. It never changes the result. An
        `estimator` that is given trains with its own `n_jobs`.

    Attributes
    ----------
    estimator_ : GaussianHMM
        The fitted model.
    occupancy_ : ndarray of shape (n_states, n_mix)
        Each component's fraction of the training frames.
    varies_ : ndarray of shape (n_features_in_,)
        Whether each feature varied in training. The scores of the others are zero.
    rest_features_ : ndarray of shape (n_masked_features,)
        The features whose runs are masked; usually none.
    rest_values_ : ndarray of shape (n_masked_features, 4)
        The most frequent values of their constant runs, padded with NaN.
    cuts_padding_ : ndarray of shape (2,)
        The types of padding that are cut, as in :class:`HMMClassifier`.
    cuts_end_runs_ : ndarray of shape (2,)
        The ends at which constant runs are cut, as in :class:`HMMClassifier`.
    n_features_in_ : int
        The number of features in a frame.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if the sequences were DataFrames.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.svm import LinearSVC
    >>> from sklearn_seqhmm import FisherScoreTransformer, GaussianHMM
    >>> rng = np.random.default_rng(0)
    >>> def wave(period, n):
    ...     return np.sin(2 * np.pi * np.c_[:n] / period) + rng.normal(0, 0.2, (n, 1))
    >>> X = [wave(period, n) for period in (8, 30) for n in (90, 120, 150)]
    >>> scores = FisherScoreTransformer(GaussianHMM(n_states=2))
    >>> model = make_pipeline(scores, LinearSVC()).fit(X, 3 * ["fast"] + 3 * ["slow"])
    >>> model.predict([wave(30, 100), wave(8, 70)]).tolist()
    ['slow', 'fast']
    >>> scores.transform(X).shape
    (6, 12)
    """

    rest_features_: IntArray
    rest_values_: FloatArray
    cuts_padding_: BoolArray
    cuts_end_runs_: BoolArray

    def __init__(
        self,
        estimator: Any = None,
        *,
        normalize: bool = True,
        ignore_rests: bool | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.normalize = normalize
        self.ignore_rests = ignore_rests
        self.n_jobs = n_jobs

    @reset_before_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train the model, and measure the occupancy of each component.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : array-like of shape (n_sequences,), default=None
            Class labels, used only by ``ignore_rests="auto"``. Other targets are
            ignored.
        sample_weight : array-like of shape (n_sequences,), default=None
            A weight of 2 counts a sequence twice, and 0 leaves it out.

        Returns
        -------
        FisherScoreTransformer
            This transformer.
        """
        check_option("normalize", self.normalize, [True, False])
        model, is_frozen = self._make_model()
        items = collect_sequences(X)
        initial_model = model if is_frozen else model._get_init_estimator()
        layout = resolve_layout(infer_training_layout(items), initial_model)
        sequences = validate_sequences(items, layout)
        weights = validate_weights(sample_weight, len(sequences))
        is_real = np.ones(layout.n_features, bool)
        handling, *alternatives = list_candidates(self.ignore_rests, sequences, weights, is_real)
        if alternatives:
            handling = select_handling(
                [handling, *alternatives],
                _group_by_class(y, weights),
                partial(self._find_held_out_errors, sequences, weights, layout),
            )
        return self._fit_model(sequences, weights, layout, handling)

    def _fit_model(
        self, sequences: Sequences, weights: FloatArray, layout: Layout, handling: RunHandling
    ) -> Self:
        """Fit on validated sequences, with a given handling of constant runs."""
        model, is_frozen = self._make_model()
        handling.set_attributes(self)
        sequences = drop_missing_frames(handling.mask_runs(sequences))
        if not is_frozen:
            configure_as_submodel(model)._fit(sequences.arrays, weights, should_warn=False)
            layout.record(model)
        threads = Threads(self.n_jobs)
        statistics = passes.run_e_step(model._build_model(), sequences, weights, threads)
        occupancy = statistics.emissions[0].occupancy
        scale = measure_scale(sequences, weights, layout.n_features, threads)
        layout.record(self)
        self.estimator_ = model
        self.occupancy_ = occupancy / occupancy.sum()
        self.varies_ = scale.varies
        return self

    def _find_held_out_errors(
        self,
        sequences: Sequences,
        weights: FloatArray,
        layout: Layout,
        handling: RunHandling,
        class_indices: list[IntArray],
    ) -> BoolArray:
        """Return a mask of the leave-one-out errors of ridge regression on the rows."""
        indices = np.concatenate(class_indices)
        sample = Sequences([sequences.arrays[index] for index in indices])
        model, is_frozen = self._make_model()
        if not is_frozen:  # the handling alone should protect the model from the runs
            model.set_params(outliers=None, point_masses=None)
        transformer = clone(self).set_params(estimator=self.estimator if is_frozen else model)
        transformer._fit_model(sample, weights[indices], layout, handling)
        rows = transformer._compute_rows(sample.arrays)
        codes = np.arange(len(class_indices)).repeat(list(map(len, class_indices)))
        targets = np.eye(len(class_indices))[codes]
        candidate = select_penalty(rows @ rows.T, targets, np.ones(len(rows)), np.arange(len(rows)))
        return candidate.outputs.argmax(axis=1) != codes

    def transform(self, X: Any) -> FloatArray:
        """Compute a row for each sequence.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences, n_columns)
            The rows. `get_feature_names_out` names their columns.
        """
        return self._compute_rows(X)

    def _compute_rows(self, X: Any) -> FloatArray:
        """Transform to an ndarray, whatever `transform_output` is configured."""
        scorer = self._make_scorer()
        n_scores, n_masked_features = scorer.n_columns, len(self.rest_features_)
        with Reader(Layout.from_estimator(self)).open(X, self.n_jobs) as (sequences, threads):
            sequences, fractions = self._remove_runs(sequences)
            rows = np.empty((len(sequences), n_scores + n_masked_features))
            scorer.write_rows(sequences, rows[:, :n_scores], self.normalize, threads)
        rows[:, n_scores:] = MAX_MASKED_FRACTION_NORM * fractions / np.sqrt(n_masked_features)
        return rows

    def _remove_runs(self, sequences: Sequences) -> tuple[Sequences, FloatArray]:
        """Cut padding, mask runs, drop missing frames; also return masked fractions."""
        constant_runs, padding = RunHandling.from_estimator(self)
        sequences = padding.cut(sequences)
        sequences, counts = constant_runs.mask(sequences)
        return drop_missing_frames(sequences), counts / sequences.lengths[:, None]

    def _trim_ends(self, sequences: Sequences) -> Sequences:
        """Cut the padding and the masked frames from both ends, and nothing else."""
        constant_runs, padding = RunHandling.from_estimator(self)
        sequences = padding.cut(sequences)
        masked = constant_runs.mask(sequences)[0]
        arrays = list(sequences.arrays)
        for index, frames in enumerate(masked.arrays):
            if np.isnan(frames[0, 0] + frames[-1, 0]):
                observed = np.flatnonzero(~np.isnan(frames).all(axis=1))
                if len(observed):
                    arrays[index] = arrays[index][observed[0] : observed[-1] + 1]
        return Sequences(arrays)

    def get_feature_names_out(self, input_features: Any = None) -> ObjectArray:
        """Name the columns, as in "transmat_0_1", "means_0_x3" or "rests_x3".

        Parameters
        ----------
        input_features : array-like of str of shape (n_features_in_,), default=None
            The names of a frame's features. None is `feature_names_in_`, or "x0", ...

        Returns
        -------
        ndarray of shape (n_columns,), dtype=object
            The parameter, then the state, the component if there are several, and the
            features.
        """
        scorer = self._make_scorer()
        n_features = self.n_features_in_
        fitted_names = list(getattr(self, "feature_names_in_", ()))
        features = fitted_names or [f"x{i}" for i in range(n_features)]
        if input_features is not None:
            features = list(map(str, input_features))
            if fitted_names and features != fitted_names:
                raise ValueError(
                    "input_features is not equal to feature_names_in_: "
                    f"got {features}, expected {fitted_names}."
                )
            if len(features) != n_features:
                raise ValueError(
                    f"input_features should have length equal to the {n_features} "
                    f"features of a frame, not {len(features)}."
                )
        run_names = [f"rests_{features[i]}" for i in self.rest_features_]
        return np.array(scorer.get_column_names(features) + run_names, dtype=object)

    def _make_model(self) -> tuple[GaussianHMM, bool]:
        """Return the model to use, and whether it is frozen."""
        if self.estimator is None:
            return GaussianHMM(n_jobs=self.n_jobs), False
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        model = self.estimator.estimator if is_frozen else self.estimator
        if not isinstance(model, GaussianHMM):
            raise ValueError(
                f"estimator must be a GaussianHMM, not {model!r}. One model serves all "
                "the classes; the labels go to the classifier that follows."
            )
        if is_frozen and not hasattr(model, "means_"):
            raise ValueError(
                f"estimator wraps the unfitted {model!r}. Fit the GaussianHMM before "
                "wrapping it in FrozenEstimator."
            )
        return (model if is_frozen else clone(model)), is_frozen

    def _make_scorer(self) -> FisherScores:
        self._check_fitted()
        return FisherScores(self.estimator_._build_model(), self.occupancy_, self.varies_)


def _group_by_class(y: Any, weights: FloatArray) -> list[IntArray]:
    """Return each class's indices of positive weight; none unless `y` holds classes."""
    try:
        labels = validate_labels(y, len(weights))
        classes = validate_classes(labels[weights > 0])
    except TypeError, ValueError:  # None, or the target of another kind of model
        return []
    return [np.flatnonzero((labels == label) & (weights > 0)) for label in classes]
