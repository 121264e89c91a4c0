"""Requirements common to all estimators, parametrized over the estimators."""

import copy
import pickle
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
import pytest
from covariate_models import make_covariate_model, simulate_table
from factories import (
    GAUSSIAN_CONFIGS,
    GRAPH_CONFIGS,
    make_activity_tables,
    make_labelled_sequences,
    make_random_model,
    make_tone_signals,
    sample_sequences,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import sklearn_seqhmm as seqhmm
from sklearn_seqhmm import HMM, GaussianHMM, GaussianHMMClassifier, emissions


class Dataset(NamedTuple):
    X: list
    y: list | None
    # A sequence and its label that change the model unless their weight is zero.
    foreign_sample: tuple = ()


def make_sequence_label_dataset(rng):
    X, y = make_labelled_sequences(rng, 3)
    return Dataset(X, list(y), (np.pad(1e9 * X[0], [(0, 30), (0, 0)]), "z"))


def make_unlabelled_dataset(rng):
    X = sample_sequences(make_random_model(rng, 3, 2, separation=3), [60, 50, 70])
    return Dataset(X, None, (1e9 * X[0], None))


def make_frame_label_dataset(rng):
    y = [rng.permutation(list("abc") * 3).repeat(12) for _ in range(3)]
    X = [rng.normal(1.5 * np.c_[labels == "b", labels == "c"]) for labels in y]
    return Dataset(X, y, (1e9 * X[0], np.full(len(y[0]), "z")))


def make_symbol_dataset(rng):
    states = np.tile([0, 1], 2).repeat(20)[:, None]
    X = [rng.binomial(3, 0.2 + 0.6 * states[:length]) for length in (80, 60)]
    return Dataset(X, None, (np.array([[9]]), None))


def make_covariate_dataset(rng):
    X = [simulate_table(rng, 150) for _ in range(3)]
    return Dataset(X, None, (1e9 * X[0], None))


def make_table_dataset(rng):
    X, y = make_activity_tables(rng)
    return Dataset(X, y, (X[0].assign(look="up"), np.full(len(y[0]), "fly")))


def make_signal_dataset(rng):
    X, y = make_tone_signals(2, seed=0, length=1500)
    return Dataset(X[:3] + X[4:7], [*y[:3]] * 2, (rng.normal(size=1500), "jet"))


def make_large_dataset(rng):
    """Return enough frames for n_jobs=2 to start a thread."""
    X = [x for _ in range(2) for x in sample_sequences(make_random_model(rng, 4, 20), [700] * 9)]
    return Dataset(X, [0] * 9 + [1] * 9)


def make_many_sequence_dataset(rng):
    return Dataset(list(rng.normal(size=(300, 30, 20))), None)


class EstimatorCase(NamedTuple):
    estimator: BaseEstimator
    make_dataset: Callable
    method: str  # the method whose output is compared
    # Tolerances between a weighted fit and a fit to repeated sequences.
    rtol: float = 1e-6
    atol: float = 0
    has_frequency_weights: bool = True  # whether weight k equals k repetitions


def make_gaussian_case(**params):
    estimator = GaussianHMM(3, n_init=1, **params)
    return EstimatorCase(estimator, make_unlabelled_dataset, "score_samples")


def make_classifier_case(estimator, method="decision_function", **options):
    return EstimatorCase(estimator, make_sequence_label_dataset, method, **options)


def make_fisher_case(**params):
    estimator = seqhmm.FisherScoreTransformer(GaussianHMM(2, **params))
    return make_classifier_case(estimator, "transform", rtol=1e-7, atol=1e-5)


def make_sensory_motor_case(**params):
    estimator = seqhmm.SensoryMotorHMM(
        motor_features=["arm", "look"], continuous_features=["speed", "arm"], **params
    )
    return EstimatorCase(estimator, make_table_dataset, "score_samples", rtol=1e-8)


def make_hybrid_case(classifier):
    # Explicit scale and prior_weight disable their selection on held-out sequences.
    estimator = seqhmm.HybridHMM(classifier, scale=0.5, prior_weight=0.5)
    return EstimatorCase(estimator, make_frame_label_dataset, "predict_proba", rtol=1e-7, atol=1e-5)


def make_multi_source_case(**params):
    cepstrum = seqhmm.CepstrumTransformer(10, frame_length=100)
    return EstimatorCase(
        seqhmm.MultiSourceClassifier(cepstrum, **params),
        make_signal_dataset,
        "decision_function",
        rtol=0,
        has_frequency_weights=False,
    )


COMMON_CASES = {
    "HMM": EstimatorCase(make_covariate_model(n_init=1), make_covariate_dataset, "score_samples"),
    "GaussianHMM": make_gaussian_case(),
    "CategoricalHMM": EstimatorCase(
        seqhmm.CategoricalHMM(2), make_symbol_dataset, "score", rtol=0, atol=1e-3
    ),
    "HMMClassifier": make_classifier_case(
        seqhmm.HMMClassifier(HMM(1, emissions=emissions.Gaussian("spherical")))
    ),
    "GaussianHMMClassifier": make_classifier_case(GaussianHMMClassifier(2, mmi_iter=2)),
    "ForneyListClassifier": make_classifier_case(
        seqhmm.ForneyListClassifier(GaussianHMMClassifier(1))
    ),
    "FisherScoreTransformer": make_fisher_case(),
    "FisherHMMClassifier": make_classifier_case(
        seqhmm.FisherHMMClassifier([1]), "predict_proba", rtol=1e-7, atol=1e-4
    ),
    "SensoryMotorHMM": make_sensory_motor_case(),
    "HybridHMM": make_hybrid_case(LogisticRegression(tol=1e-10)),
    "EventDetector": make_classifier_case(
        seqhmm.EventDetector(), "predict_proba", has_frequency_weights=False
    ),
    "MultiSourceClassifier": make_multi_source_case(),
    "MultiSourceClassifier-composites": make_multi_source_case(estimator=GaussianHMM(1)),
    "LagTransformer": make_classifier_case(seqhmm.LagTransformer([1, 0.25]), "transform"),
    "FrameTransformer": make_classifier_case(
        seqhmm.FrameTransformer(StandardScaler()), "transform"
    ),
}

# Configurations with a separate code path for sample_weight.
WEIGHT_CASES = {"HybridHMM-neighbors": make_hybrid_case(KNeighborsClassifier())}
for label, config in GAUSSIAN_CONFIGS.items():
    WEIGHT_CASES[f"GaussianHMM-left-right-{label}"] = make_gaussian_case(
        topology="left-right", **config
    )
    if config:
        WEIGHT_CASES |= {
            f"GaussianHMM-{label}": make_gaussian_case(**config),
            f"FisherScoreTransformer-{label}": make_fisher_case(**config),
            f"GaussianHMMClassifier-{label}": make_classifier_case(
                GaussianHMMClassifier(2, mmi_iter=2, **config)
            ),
        }
for config in filter(None, GRAPH_CONFIGS):
    WEIGHT_CASES[f"SensoryMotorHMM-{'-'.join(config)}"] = make_sensory_motor_case(**config)

LARGE_CASES = {
    "GaussianHMMClassifier-large": EstimatorCase(
        GaussianHMMClassifier(4, mmi_iter=1), make_large_dataset, "predict_joint_log_proba"
    ),
    "FisherScoreTransformer-large": EstimatorCase(
        seqhmm.FisherScoreTransformer(
            GaussianHMM(4, covariance_type="full", n_init=1, max_iter=1, tol=0)
        ),
        make_many_sequence_dataset,
        "transform",
    ),
}
ALL_CASES = COMMON_CASES | WEIGHT_CASES | LARGE_CASES
SIGNAL_CASES = [name for name in COMMON_CASES if name.startswith("MultiSource")]
FRAME_CASES = [name for name in COMMON_CASES if name not in SIGNAL_CASES]
ARRAY_CASES = [name for name in FRAME_CASES if name not in ("HMM", "SensoryMotorHMM")]
parametrize_estimator = pytest.mark.parametrize("name", COMMON_CASES)


@cache
def load_dataset(name):
    """Return the dataset of a case. Its arrays are read-only, so writes raise."""
    dataset = ALL_CASES[name].make_dataset(np.random.default_rng(0))
    for sequence in dataset.X:
        if isinstance(sequence, np.ndarray):
            sequence.flags.writeable = False
    return dataset


def make_estimator(name):
    return clone(ALL_CASES[name].estimator)


@cache
def fit_estimator(name):
    """Return a fitted estimator that tests share and must not modify."""
    X, y, _ = load_dataset(name)
    return make_estimator(name).fit(X, y)


def compute_output(name, model, X=None):
    method = getattr(model, ALL_CASES[name].method)
    output = method(load_dataset(name).X if X is None else X)
    return np.concatenate([np.ravel(part) for part in np.atleast_1d(output)])


def assert_same_output(name, model, X=None):
    expected = compute_output(name, fit_estimator(name))
    assert_array_equal(compute_output(name, model, X), expected)


def insert_invalid_value(name):
    """Return X with a non-finite value in its last sequence, and the error pattern."""
    *X, sequence = load_dataset(name).X
    if name in SIGNAL_CASES:
        return [*X, sequence * np.nan], f"Signal {len(X)} holds NaN"
    if isinstance(sequence, pd.DataFrame):
        sequence = sequence.copy()
        sequence.loc[3, sequence.select_dtypes(float).columns[0]] = np.inf
    else:
        sequence = sequence.astype(float)
        sequence[3, -1] = np.inf
    message = {
        "CategoricalHMM": "Column 0 .*infinity",
        "FrameTransformer": "contains infinity",  # raised by StandardScaler
    }.get(name, f"Sequence {len(X)} holds infinity")
    return [*X, sequence], message


def test_common_cases_cover_all_estimators():
    tested = {type(case.estimator).__name__ for case in COMMON_CASES.values()}
    public = {name for name in seqhmm.__all__ if name[0].isupper()}
    assert public - tested == {"CepstrumTransformer"}  # it needs no fit


@parametrize_estimator
def test_clone_is_unfitted(name):
    model = clone(fit_estimator(name))
    assert repr(model) == repr(ALL_CASES[name].estimator)
    methods = {ALL_CASES[name].method, "predict"}
    for method in methods & set(dir(model)):
        with pytest.raises(NotFittedError):
            getattr(model, method)(load_dataset(name).X)


@parametrize_estimator
def test_pickle_round_trip_preserves_output(name):
    serialized = pickle.dumps(fit_estimator(name))
    assert b"sklearn_seqhmm._" not in serialized
    loaded, X = pickle.loads(serialized), load_dataset(name).X[:1]
    assert_same_output(name, loaded)
    if hasattr(loaded, "predict"):
        assert_array_equal(loaded.predict(X)[0], fit_estimator(name).predict(X)[0])


@parametrize_estimator
def test_memory_mapped_model_preserves_output(name, tmp_path):
    joblib.dump(fit_estimator(name), tmp_path / "model.joblib")
    assert_same_output(name, joblib.load(tmp_path / "model.joblib", mmap_mode="r"))


@pytest.mark.parametrize("name", COMMON_CASES | WEIGHT_CASES)
def test_sample_weight_equals_repetition(name):
    """A zero weight also removes the class or category of its sequence."""
    case = ALL_CASES[name]
    X, y, (foreign_sequence, foreign_label) = load_dataset(name)
    weights = np.resize([2, 1, 3] if case.has_frequency_weights else 1, len(X))
    weighted = make_estimator(name).fit(
        [foreign_sequence, *X], y and [foreign_label, *y], sample_weight=[0, *weights]
    )
    if case.has_frequency_weights:
        indices = np.arange(len(X)).repeat(weights)
        repeated = make_estimator(name).fit([X[i] for i in indices], y and [y[i] for i in indices])
    else:
        repeated = fit_estimator(name)
    actual, expected = (compute_output(name, model) for model in (weighted, repeated))
    assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)
    if hasattr(repeated, "classes_"):
        assert_array_equal(weighted.classes_, np.unique(np.hstack(y)))
    if name == "CategoricalHMM":
        assert weighted.categories_[0].tolist() == [0, 1, 2, 3]
    if hasattr(repeated, "generation_"):
        assert_allclose(weighted.generation_[0], repeated.generation_[0])


@parametrize_estimator
@pytest.mark.parametrize("container", [tuple, pd.Series])
def test_output_is_independent_of_container(name, container):
    assert_same_output(name, fit_estimator(name), container(load_dataset(name).X))


@pytest.mark.parametrize("name", ARRAY_CASES)
def test_table_columns_are_matched_by_name(name):
    X, y, _ = load_dataset(name)
    tables = [pd.DataFrame(frames).add_prefix("x") for frames in X]
    model = make_estimator(name).fit(tables, y)
    actual = compute_output(name, model, [table.iloc[:, ::-1] for table in tables])
    assert_allclose(actual, compute_output(name, fit_estimator(name)), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *(
            (name, None)
            for name, case in (COMMON_CASES | LARGE_CASES).items()
            if "n_jobs" in case.estimator.get_params()
        ),
        *((name, "loky") for name in SIGNAL_CASES),
        ("MultiSourceClassifier-composites", "threading"),
    ],
)
def test_output_is_independent_of_n_jobs(name, backend):
    X, y, _ = load_dataset(name)
    with joblib.parallel_config(backend) if backend else nullcontext():
        model = make_estimator(name).set_params(n_jobs=2).fit(X, y)
    assert_same_output(name, model)


# LagTransformer.fit reads the sequence lengths, but not the values.
@pytest.mark.parametrize("name", [n for n in COMMON_CASES if n != "LagTransformer"])
def test_failed_fit_leaves_model_unchanged(name):
    (X, message), y = insert_invalid_value(name), load_dataset(name).y
    if name in ARRAY_CASES:  # a different feature count must not be stored either
        X = [np.c_[frames, frames[:, 0]] for frames in X]
    fitted, unfitted = copy.deepcopy(fit_estimator(name)), make_estimator(name)
    for model in (fitted, unfitted):
        with pytest.raises(ValueError, match=message):
            model.fit(X, y)
    assert_same_output(name, fitted)
    with pytest.raises(NotFittedError):
        compute_output(name, unfitted)


# To a fitted CategoricalHMM, infinity is an unseen category.
@pytest.mark.parametrize("name", [n for n in COMMON_CASES if n != "CategoricalHMM"])
def test_non_finite_input_raises(name):
    X, message = insert_invalid_value(name)
    with pytest.raises(ValueError, match=message):
        compute_output(name, fit_estimator(name), X)


@parametrize_estimator
def test_negative_sample_weight_raises(name):
    X, y, _ = load_dataset(name)
    with pytest.raises(ValueError, match=r"is -1\.0 for sequence 0"):
        make_estimator(name).fit(X, y, sample_weight=-np.ones(len(X)))


@pytest.mark.parametrize("name", ARRAY_CASES)
def test_wrong_feature_count_raises(name):
    n_features = load_dataset(name).X[0].shape[1]
    message = rf"{n_features + 1} features, but .* {n_features}"
    with pytest.raises(ValueError, match=message):
        compute_output(name, fit_estimator(name), [np.ones((20, n_features + 1))])
