"""The saved form of estimators: public class names, and migrations of older formats."""

from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT = 3

# A state is collapsed in a feature below this fraction of the largest variance.
COLLAPSED_VARIANCE_RATIO = 2e-3

# A migration edits an estimator whose attributes come from a file, unvalidated.
type Migration = Callable[[Any], None]


def set_module[Class: type](module_name: str) -> Callable[[Class], Class]:
    """Make pickle and skops name a class by a public module: private ones may move."""

    def assign_module(cls: Class) -> Class:
        cls.__module__ = module_name
        return cls

    return assign_module


def migrate_estimator(estimator: object, saved_format: int) -> None:
    """Set what `saved_format` lacks, to the values that reproduce its results."""
    for version in range(saved_format, FORMAT):
        for cls in type(estimator).__mro__:
            if migration := MIGRATIONS.get((cls.__name__, version)):
                migration(estimator)


def _infer_padding(estimator: Any, models: list[Any]) -> None:
    """Set `cuts_padding_` from Gaussian models, if their data is seldom constant.

    Counts, flags and sparse signals often are. They have no negative mean, or leave a
    collapsed state in every feature.
    """
    feature_count = models[0].means_.shape[-1]
    variances = [
        model.covariances_
        if model.covariances_.ndim == model.means_.ndim
        else model.covariances_.diagonal(0, -2, -1)
        for model in models
    ]
    stacked = np.vstack([array.reshape(-1, feature_count) for array in variances])
    is_collapsed = stacked.min(axis=0) < COLLAPSED_VARIANCE_RATIO * stacked.max(axis=0)
    is_signed = feature_count > 2 and any(model.means_.min() < 0 for model in models)
    is_enabled = estimator.ignore_rests and not len(estimator.rest_features_)
    cuts_padding = is_enabled and is_signed and not is_collapsed.all()
    estimator.cuts_padding_ = np.array([cuts_padding, False], bool)


def _clear_protections(estimator: Any) -> None:
    estimator.outliers = estimator.point_masses = None
    if estimator._is_fitted():
        estimator.outlier_density_, estimator.n_outliers_ = None, 0
        estimator.point_masses_ = []


def _clear_end_run_cuts(estimator: Any) -> None:
    if estimator._is_fitted():
        estimator.cuts_end_runs_ = np.zeros(2, bool)


def _set_dense_output(estimator: Any) -> None:
    if estimator._is_fitted():
        estimator.is_sparse_ = False


def _migrate_hmm_1(hmm: Any) -> None:
    hmm.start = "free"
    if hmm._is_fitted():
        hmm.log_likelihood_, hmm.is_stationary_, hmm.statistics_ = np.nan, False, None
        _migrate_hmm_2(hmm)  # the count needs a complete model
        hmm.n_parameters_ = hmm._count_free_parameters(hmm._build_model())


def _migrate_hmm_2(hmm: Any) -> None:
    _clear_protections(hmm)
    if hmm._is_fitted():
        hmm.implied_transitions_, hmm.n_aliased_parameters_ = None, 0
    if "covariate_features_" in vars(hmm):
        hmm.covariate_categories_ = [None] * len(hmm.covariate_features_)


def _migrate_gaussian_hmm_1(hmm: Any) -> None:
    if hmm._is_fitted():
        is_full = hmm.covariances_.ndim > hmm.means_.ndim
        hmm.covariance_type_ = "full" if is_full else "diag"


def _migrate_categorical_hmm_1(hmm: Any) -> None:
    if hmm._is_fitted():
        hmm.unseen_probability_ = 1.0


def _migrate_gaussian_classifier_1(classifier: Any) -> None:
    classifier.start, classifier.borrow = "free", 0.0
    if classifier._is_fitted():
        classifier.temperature_, classifier.statistics_ = 1.0, None
        _infer_padding(classifier, classifier.estimators_)


def _migrate_gaussian_classifier_2(classifier: Any) -> None:
    classifier.outliers = classifier.point_masses = None


def _migrate_fisher_transformer_1(transformer: Any) -> None:
    if transformer._is_fitted():
        _infer_padding(transformer, [transformer.estimator_])


def _migrate_fisher_classifier_2(classifier: Any) -> None:
    classifier.outliers = classifier.point_masses = None
    if classifier._is_fitted():
        class_count = len(classifier.classes_)
        shape = len(classifier.held_out_scores_), class_count
        classifier.held_out_outputs_ = np.full(shape, np.nan)
        classifier.output_scales_ = np.ones(class_count)
        classifier.generative_weights_ = np.zeros(class_count)
        classifier.generative_classifier_ = None


def _migrate_multi_source_1(classifier: Any) -> None:
    classifier.method = "composites"
    if classifier._is_fitted():
        classifier.method_, classifier.sample_rate_ = "composites", None


def _migrate_cepstrum_1(transformer: Any) -> None:
    transformer.max_frequency, transformer.split_frequency = None, "auto"
    # Only mel bands had a sample rate, which they assumed of every signal.
    transformer.sample_rate_ = transformer.sample_rate if transformer.n_mels else None
    transformer.remove_dc_offset = False


def _migrate_cepstrum_2(transformer: Any) -> None:
    if transformer._is_fitted():
        transformer.training_spectra_ = None


def _migrate_decoding_1(labeller: Any) -> None:
    labeller.supervision, labeller.switch_penalty = "frames", 0
    if labeller._is_fitted():
        labeller.switch_delay_, labeller.switch_penalty_ = 0.0, 0


def _migrate_hybrid_1(hybrid: Any) -> None:
    _migrate_decoding_1(hybrid)
    _set_dense_output(hybrid)
    if hybrid._is_fitted():
        hybrid.scale_, hybrid.prior_weight_ = hybrid.scale, hybrid.prior_weight


def _migrate_sensory_motor_1(hmm: Any) -> None:
    _migrate_decoding_1(hmm)
    hmm.emissions = None
    if hmm._is_fitted():
        hmm.unseen_probability_, hmm.emissions_ = 1.0, None


def _migrate_event_detector_2(detector: Any) -> None:
    if detector._is_fitted():
        class_count = len(detector.class_prior_)
        # Equal means of the 4 window statistics weigh all features equally.
        detector.coverage_ = {
            "class_means": np.zeros((class_count, 4, detector.n_features_in_)),
            "observed_fractions": np.ones(detector.n_features_in_),
        }
        detector.temperature_, detector.intercept_ = 1.0, np.zeros(class_count)


def _migrate_regression_2(family: Any) -> None:
    if family._is_fitted():
        family.input_categories_ = [None] * len(family._get_regressors()[0])


def _migrate_von_mises_2(family: Any) -> None:
    family.unit = "radians"


# (public class, format): the migration to the next format. Subclasses run first.
MIGRATIONS: frozendict[tuple[str, int], Migration] = frozendict(
    {
        ("CategoricalHMM", 1): _migrate_categorical_hmm_1,
        ("CepstrumTransformer", 1): _migrate_cepstrum_1,
        ("CepstrumTransformer", 2): _migrate_cepstrum_2,
        ("EventDetector", 2): _migrate_event_detector_2,
        ("FisherHMMClassifier", 2): _migrate_fisher_classifier_2,
        ("FisherScoreTransformer", 1): _migrate_fisher_transformer_1,
        ("FisherScoreTransformer", 2): _clear_end_run_cuts,
        ("FrameTransformer", 2): _set_dense_output,
        ("GaussianHMM", 1): _migrate_gaussian_hmm_1,
        ("GaussianHMMClassifier", 1): _migrate_gaussian_classifier_1,
        ("GaussianHMMClassifier", 2): _migrate_gaussian_classifier_2,
        ("HMM", 1): _migrate_hmm_1,
        ("HMM", 2): _migrate_hmm_2,
        ("HMMClassifier", 2): _clear_end_run_cuts,
        ("HybridHMM", 1): _migrate_hybrid_1,
        ("MultiSourceClassifier", 1): _migrate_multi_source_1,
        ("Regression", 2): _migrate_regression_2,
        ("SensoryMotorHMM", 1): _migrate_sensory_motor_1,
        ("SensoryMotorHMM", 2): _clear_protections,
        ("VonMises", 2): _migrate_von_mises_2,
    }
)
