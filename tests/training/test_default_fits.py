"""Unsupervised fits at the default settings recover the true model."""

import os
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from factories import (
    GAUSSIAN_CONFIGS,
    compute_matched_accuracy,
    make_random_model,
    make_sticky_model,
    sample_sequences,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_seqhmm import (
    CategoricalHMM,
    FisherScoreTransformer,
    GaussianHMM,
    GaussianHMMClassifier,
    SensoryMotorHMM,
)
from sklearn_seqhmm._kernels import AVAILABLE
from sklearn_seqhmm.inference import _costs as costs


@pytest.fixture
def load_series(data_directory):
    def read_column(name, column):
        return [pd.read_csv(data_directory / "series" / f"{name}.csv")[[column]]]

    return read_column


def test_dax_fit_matches_published_regimes(load_series):
    X = load_series("dax", "logret")
    models = [GaussianHMM(n).fit(X) for n in range(1, 7)]
    _, two, three, *_ = models
    assert two.log_likelihood_ > 17404.9 - 1
    assert three.log_likelihood_ > 17619.8 - 1
    assert_allclose(two.covariances_[:, 0] ** 0.5, [0.009386, 0.023076], rtol=0.01)
    assert_allclose(two.transmat_.diagonal(), [0.98788, 0.96905], atol=0.002)
    assert np.argmin([model.bic(X) for model in models]) < 5


@pytest.mark.parametrize(
    ("name", "column", "n_states", "expected"),
    [
        ("dax", "logret", 2, 17404.853),
        ("dax", "logret", 3, 17619.778),
        ("geyser", "waiting", 2, -1092.399),
        ("geyser", "waiting", 3, -1050.326),
    ],
)
def test_free_start_reaches_maximum_likelihood(load_series, name, column, n_states, expected):
    model = GaussianHMM(n_states, start="free").fit(load_series(name, column))
    assert model.log_likelihood_ == pytest.approx(expected, abs=0.05)


def test_categorical_fit_reaches_reference_likelihood(load_series):
    is_long = [load_series("geyser", "duration")[0] >= 3]
    assert CategoricalHMM(2).fit(is_long).log_likelihood_ > -126.7 - 1
    phage = load_series("lambda_phage", "base")
    assert CategoricalHMM(2).fit(phage).log_likelihood_ > -66678 - 1


@pytest.mark.parametrize("n_init", ["auto", 200])
def test_univariate_restarts_escape_local_optimum(load_series, n_init):
    model = GaussianHMM(3, n_init=n_init).fit(load_series("speed", "rt"))
    assert model.log_likelihood_ > -58.4 - 1


@pytest.mark.parametrize("n_init", ["auto", 1])
@pytest.mark.parametrize(
    ("deviations", "true_states", "min_accuracy"),
    [
        ([0.23, 0.4], np.repeat([0, 1], [80, 170]), 0.88),
        ([1, 2.5, 6], np.tile([0, 1, 2, 0, 2, 1], 4).repeat(75), 0.97),
    ],
)
def test_fit_recovers_volatility_regimes(deviations, true_states, min_accuracy, n_init):
    accuracies = []
    for seed in range(20):
        X = [np.random.default_rng(seed).normal(0, np.take(deviations, true_states))[:, None]]
        path = GaussianHMM(len(deviations), n_init=n_init).fit(X).predict(X)[0]
        accuracies.append(compute_matched_accuracy(path, true_states))
    assert np.mean(accuracies) > min_accuracy


def test_left_right_fit_recovers_unequal_durations(rng):
    true_states = np.repeat([0, 1, 2, 3], [15, 20, 900, 25])
    X = [rng.normal(np.take([0, 3, 0, 3], true_states))[:, None]]
    path = GaussianHMM(4, topology="left-right").fit(X).predict(X)[0]
    assert np.mean(path == true_states) > 0.99


@pytest.mark.parametrize("level", [2.5, 30])
def test_fit_recovers_regime_outside_subsample(rng, level):
    true_states = rng.integers(2, size=4000).repeat(100)
    true_states[123_500:123_700] = 2
    X = [
        rng.normal(np.take([0, 5, level], true_states), np.take([1, 1, 0.5], true_states))[:, None]
    ]
    means = GaussianHMM(3).fit(X).means_[:, 0]
    assert_allclose(means, sorted([0, 5, level]), atol=0.15)


def test_fit_on_noise_has_no_collapsed_state():
    for seed in range(10):
        X = [np.random.default_rng(seed).normal(size=(150, 2))]
        assert GaussianHMM(3).fit(X).predict_proba(X)[0].sum(axis=0).min() > 4


def test_single_sequence_fit_smooths_start_probabilities(rng):
    levels = np.tile([0, 4], 10).repeat(20)[:, None]
    X = [rng.normal(levels)]
    model = GaussianHMM(2).fit(X)
    assert model.predict_proba([[[4.0]]])[0][0, 1] > 0.9
    assert_allclose(model.startprob_, [1.25 / 1.5, 0.25 / 1.5], atol=0.01)
    assert CategoricalHMM(2).fit([levels]).predict_proba([[[4]]])[0][0, 1] > 0.9
    for unsmoothed in (GaussianHMM(2, start="free"), GaussianHMM(init=model)):
        assert unsmoothed.fit(X).startprob_[0] > 0.999
    classifier = GaussianHMMClassifier(2).fit([X[0], X[0] + 2], ["even", "odd"])
    assert classifier.predict([[[4.0], [4.0]]]) == "even"


def test_state_order_is_stable_across_rolling_windows(rng):
    is_volatile = (np.arange(8000) % 250 > 170)[:, None]
    returns = rng.normal(0, np.where(is_volatile, 0.025, 0.01))
    for begin in range(0, 6000, 100):
        variances = GaussianHMM(2).fit([returns[begin : begin + 2000]]).covariances_
        assert variances[0] < variances[1] / 3


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_init", ["auto", 3])
def test_states_are_sorted_by_best_separating_parameter(seed, n_init):
    # The mean of the second feature orders the states, and the variance breaks ties.
    true_model = make_sticky_model(
        [[1, 0], [0, 20], [0, 20], [-1, 40]], [[1, 1], [1, 1], [9, 9], [1, 1]]
    )
    model = GaussianHMM(4, n_init=n_init, random_state=seed)
    model.fit(sample_sequences(true_model, [3000], seed))
    assert_allclose(model.means_, true_model.means_, atol=0.5)
    assert_allclose(model.covariances_, true_model.covariances_, rtol=0.3)


def test_categorical_state_order_is_independent_of_seed(rng):
    true_states = rng.integers(3, size=60).repeat(20)
    noisy = np.where(rng.random(len(true_states)) < 0.1, rng.integers(3, size=1200), true_states)
    tables = [
        CategoricalHMM(3, random_state=seed).fit([noisy[:, None]]).emissionprob_[0]
        for seed in range(4)
    ]
    assert_allclose(tables[1:], tables[:-1], atol=0.01)


@pytest.mark.parametrize("params", GAUSSIAN_CONFIGS.values(), ids=GAUSSIAN_CONFIGS)
def test_reorder_permutes_states_and_preserves_likelihood(rng, params):
    model = make_random_model(rng, 3, 2, "left-right", **params)
    model.set_params(topology="left-right")
    X, order, before = sample_sequences(model, [50]), [2, 0, 1], model.means_.copy()
    reordered = model.reorder(order)
    assert_array_equal(model.means_, before)
    assert_allclose(reordered.score_samples(X), model.score_samples(X))
    assert_allclose(reordered.predict_proba(X)[0], model.predict_proba(X)[0][:, order])
    assert_array_equal(reordered.topology, reordered.transmat_ > 0)
    for invalid_order in ([0, 1], [0, 1, 1], [0.0, 1.0, 2.0], [[0, 1, 2]], 0):
        with pytest.raises(ValueError, match="each state from 0 to 2 once"):
            model.reorder(invalid_order)


@pytest.mark.parametrize(
    "model",
    [
        GaussianHMM(2),
        GaussianHMM(2, covariance_type="full", tol=0, max_iter=3),
        GaussianHMM(3, topology="left-right", n_mix=2, n_init=1),
        CategoricalHMM(2, alpha=5),
    ],
    ids=repr,
)
def test_fitted_attributes_match_scores_and_aic(rng, model):
    X = rng.normal(size=(3, 25, 2))
    X = X > 0 if isinstance(model, CategoricalHMM) else X
    model = clone(model).fit(X, sample_weight=[1, 2, 0.5])
    scores = model.score_samples(X)
    assert model.log_likelihood_ == pytest.approx(scores @ [1, 2, 0.5], rel=1e-12)
    assert model.aic(X) == pytest.approx(2 * model.n_parameters_ - 2 * scores.sum())


def test_acceleration_converges_in_fewer_iterations(rng):
    true_model = make_sticky_model([[0.0], [1], [2]], self_transition=0.8)
    X, start = (sample_sequences(true_model, [3000]), make_sticky_model([[0.5], [1], [1.5]]))
    accelerated = GaussianHMM(init=start).fit(X)
    unaccelerated = GaussianHMM(init=start, tol=1e-10, max_iter=20_000).fit(X)
    assert accelerated.log_likelihood_ > unaccelerated.log_likelihood_ - 0.05
    assert np.diff(accelerated.history_).min() > -1e-9
    assert 3 * accelerated.n_iter_ < unaccelerated.history_.searchsorted(accelerated.history_[-1])


@pytest.mark.parametrize("fixed_name", ["startprob", "transmat", "means", "covariances"])
@pytest.mark.parametrize("params", GAUSSIAN_CONFIGS.values(), ids=GAUSSIAN_CONFIGS)
def test_acceleration_preserves_fixed_parameters(rng, params, fixed_name):
    start = make_random_model(rng, 2, 2, **params)
    X = sample_sequences(make_random_model(rng, 2, 2), [200])
    model = GaussianHMM(init=start, fixed=[fixed_name]).fit(X)
    assert_array_equal(getattr(model, fixed_name + "_"), getattr(start, fixed_name + "_"))


def test_submodel_resolves_auto_to_one_initialization(rng):
    X = sample_sequences(make_random_model(rng, 3, 2), [100] * 8)
    standalone = GaussianHMM(3, n_init=1, tol=1e-3)
    # Two classes with identical sequences have the same scale as one.
    classifier = GaussianHMMClassifier(3, mmi_iter=0).fit(X * 2, [0] * 8 + [1] * 8)
    assert_allclose(classifier.estimators_[0].means_, standalone.fit(X).means_)
    submodel = FisherScoreTransformer(GaussianHMM(3)).fit(X).estimator_
    assert_array_equal(submodel.means_, standalone.means_)


def fit_reference_models():
    """Return the parameters of several fits, on sequences long enough to be chunked."""
    rng = np.random.default_rng(0)
    X = sample_sequences(make_random_model(rng, 4, 2), [9000, 300])
    symbols = [(x > 0).sum(axis=1, keepdims=True) for x in X]
    levels = np.tile([0, 6], 300).repeat(100)[:, None] + rng.normal(size=(60_000, 1))
    labels = np.repeat(["a", "b"], 30_000)
    behaviour = SensoryMotorHMM(2, topology="ergodic", continuous_features="all")
    return [
        GaussianHMM(4).fit(X).means_,
        GaussianHMM(3, n_init=1, covariance_type="full").fit(X).means_,
        GaussianHMM(3, topology="left-right").fit(X).means_,
        CategoricalHMM(2).fit(symbols).emissionprob_[0],
        GaussianHMMClassifier(4).fit(X * 2, [0, 1, 1, 0]).estimators_[0].means_,
        behaviour.fit([levels], [labels]).means_,
    ]


@pytest.fixture(scope="module")
def reference_fits():
    return fit_reference_models()


def test_long_segments_recover_both_state_means(reference_fits):
    assert_allclose(np.sort(reference_fits[-1].reshape(2, 2)), [[0, 6]] * 2, atol=0.05)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_fits_agree_with_chunking_on_and_off(monkeypatch, reference_fits, is_chunked):
    def should_chunk(packed, sequences, *_):
        return is_chunked and sequences.max_length > 2048

    monkeypatch.setattr(costs, "is_worth_chunking", should_chunk)
    for actual, expected in zip(fit_reference_models(), reference_fits, strict=True):
        assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("level", AVAILABLE)
def test_fits_agree_across_cpu_levels(tmp_path, reference_fits, level):
    code = (
        "import sys, joblib, test_default_fits as module;"
        "joblib.dump(module.fit_reference_models(), sys.argv[1])"
    )
    environment = {"SEQHMM_CPU_LEVEL": level, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code, tmp_path / "fits"]
    subprocess.run(command, env=os.environ | environment, check=True)
    for actual, expected in zip(joblib.load(tmp_path / "fits"), reference_fits, strict=True):
        assert_allclose(actual, expected, atol=1e-6)
