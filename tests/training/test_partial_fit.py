"""Online training with `partial_fit`, compared with one fit on all the data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from families import CASES
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_seqhmm import (
    HMM,
    CategoricalHMM,
    GaussianHMM,
    GaussianHMMClassifier,
    HMMClassifier,
    emissions,
)
from sklearn_seqhmm._parallel import Threads
from sklearn_seqhmm._training.em.m_step import run_m_step
from sklearn_seqhmm._training.online.stepwise import recenter_statistics
from sklearn_seqhmm._training.training_set import TrainingSet

BUILT_IN_FAMILIES = [name for name in CASES if name not in ("custom", "mixed")]


def fit_in_batches(model, X, size):
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    return model


def simulate_covariate_sequences(rng, n_sequences=30):
    coef = [[[0, 0], [-2, 1.0]], [[-1.5, -1], [0, 0]]]
    true_model = HMM.from_parameters(
        [0.5, 0.5],
        None,
        {0: emissions.Gaussian.from_parameters([[0], [2]], [[1], [1]])},
        transition_coef=coef,
        transition_covariates=[1],
    )
    covariates = rng.normal(size=(n_sequences, 150, 2))
    return [true_model.sample(150, rng, future=frames)[0] for frames in covariates]


@pytest.mark.parametrize("name", BUILT_IN_FAMILIES)
def test_one_pass_approximates_full_fit(name):
    X = CASES[name].sample_sequences(*[120] * 30)
    expected_score = CASES[name].make_model().fit(X).score(X)
    assert fit_in_batches(CASES[name].make_model(), X, 3).score(X) > expected_score - 0.005


@pytest.mark.parametrize(
    "params",
    [
        {"emissions": {0: emissions.Gaussian()}, "start": "stationary"},
        {"emissions": {0: emissions.Gaussian(n_mix=2)}},
        {"transition_covariates": [1]},
    ],
)
def test_one_pass_supports_mixtures_and_transition_models(rng, params):
    X, model = simulate_covariate_sequences(rng), HMM(2, **params)
    assert fit_in_batches(clone(model), X, 3).score(X) > model.fit(X).score(X) - 0.005


@pytest.mark.parametrize("name", [*BUILT_IN_FAMILIES, "covariates"])
def test_m_step_is_idempotent_on_recentered_statistics(rng, name):
    """A second M-step, on the recentred statistics, leaves the model unchanged."""
    if name == "covariates":
        X = simulate_covariate_sequences(rng, 6)
        model = HMM(2, transition_covariates=[1])
    else:
        X, model = CASES[name].sample_sequences(*[300] * 6), CASES[name].make_model()
    model.fit(X[:4])
    data = TrainingSet(model, X, None, model)
    data.measure()
    job = data.build_job(np.arange(6), model._build_model())
    statistics = job.build_trainer(Threads()).run_e_step(job.start)
    first = run_m_step(job.start, statistics, job.priors)
    second = run_m_step(first, recenter_statistics(statistics, job.start, first), job.priors)
    for before, a, b in zip(
        *([*m.emissions[0].arrays, m.transmat] for m in (job.start, first, second)), strict=True
    ):
        assert abs(b - a).max() <= 0.02 * abs(a - before).max() + 1e-9


@pytest.mark.parametrize("name", BUILT_IN_FAMILIES)
def test_partial_fit_resumes_after_pickle_and_reorder(name):
    X = CASES[name].sample_sequences(*[100] * 6)
    model = CASES[name].make_model().fit(X[:2]).partial_fit(X[2:4])
    loaded, reordered = pickle.loads(pickle.dumps(model)), model.reorder([1, 0])
    expected = model.partial_fit(X[4:]).score_samples(X)
    assert_array_equal(loaded.partial_fit(X[4:]).score_samples(X), expected)
    assert_allclose(reordered.partial_fit(X[4:]).score_samples(X), expected, rtol=1e-9)


def test_covariate_model_resumes_after_reorder(rng):
    X = simulate_covariate_sequences(rng, 8)
    model = HMM(2, transition_covariates=[1]).fit(X[:4])
    reordered = model.reorder([1, 0]).partial_fit(X[4:])
    assert_allclose(reordered.score_samples(X), model.partial_fit(X[4:]).score_samples(X))


def test_small_batch_preserves_large_fit(rng):
    X = CASES["diag"].sample_sequences(*[200] * 20)
    model = GaussianHMM(2).fit(X)
    before = model.score(X)
    assert model.partial_fit([rng.normal(1, 1, (5, 2))]).score(X) > before - 1e-3


def test_outlier_in_short_batch_is_masked():
    X = CASES["diag"].sample_sequences(300, 300)
    model = GaussianHMM(2).fit(X)
    model.partial_fit([[[0, 1], [1e9, 0]]])
    assert abs(model.means_).max() < 4


def test_classifier_without_statistics_preserves_classes(three_classes):
    X, y = three_classes
    model = GaussianHMMClassifier(2).fit(X, y)
    for part in model, *model.estimators_:
        part.statistics_ = None  # as in format 1
    assert set(model.partial_fit(X[:9:3], y[:9:3]).predict(X)) == set("abc")


def test_weights_equal_repeats():
    X = CASES["full"].sample_sequences(*[100] * 5)
    model = CASES["full"].make_model().fit(X[:2])
    repeated = pickle.loads(pickle.dumps(model)).partial_fit([X[2], X[2], X[4]])
    model.partial_fit(X[2:], sample_weight=[2, 0, 1])
    assert_allclose(model.score_samples(X), repeated.score_samples(X))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ([np.full((9, 2), np.inf)], "infinity"),
        ([np.ones((9, 3))], "3 features"),
        ([np.ones((9, 2)), -np.ones((9, 2))], "Sequence 1 holds -1"),
        ([], "0 sequences"),
    ],
)
def test_invalid_batch_leaves_model_unchanged(batch, message):
    X = CASES["poisson"].sample_sequences(100, 100)
    model = CASES["poisson"].make_model().partial_fit(X)
    classifier = HMMClassifier(CASES["poisson"].make_model()).fit(X, [0, 1])
    for estimator, y in (model, None), (classifier, [0, 1][: len(batch)]):
        before = pickle.dumps(estimator)
        with pytest.raises(ValueError, match=message):
            estimator.partial_fit(batch, y)
        assert pickle.dumps(estimator) == before


def test_later_batches_add_categories():
    first, later = ["bbbbddddbbbbdddd" * 4], ["bbbbddddaaaabbbbddcc" * 4]
    model = CategoricalHMM(2).partial_fit(first).partial_fit(later)
    assert model.categories_[0].tolist() == list("abcd")
    assert model.emissionprob_[0].max(axis=0).min() > 0.05
    classifier = HMMClassifier(CategoricalHMM(1))
    classifier.partial_fit(["bbbd", "dddb"], [0, 1], [0, 1]).partial_fit(["aaab"], [0])
    assert classifier.predict(["aa", "dd"]).tolist() == [0, 1]


def test_initially_constant_input_is_learned(rng):
    def make_table(dose):
        return pd.DataFrame({"y": rng.normal(3 * dose, 1, 200), "dose": dose})

    model = HMM(1, emissions={"y": emissions.Regression(inputs=["dose"])})
    for dose in [0, 0, 1, 2, 0, 1]:
        model.partial_fit([make_table(dose)])
    assert_allclose(model.emissions_["y"].coef_, 3, atol=0.15)


def test_zero_start_probability_is_reenabled(rng):
    def make_sequence(first_state):
        return rng.normal(50 * ((first_state + np.arange(60) // 15) % 2))[:, None]

    model = GaussianHMM(2, start="free").partial_fit([make_sequence(0)])
    assert model.partial_fit([make_sequence(1)] * 3).startprob_[1] > 0.7


def test_partial_fit_preserves_fixed_parameters():
    X, true_model = CASES["diag"].sample_sequences(*[100] * 6), CASES["diag"].true_model
    model = fit_in_batches(HMM(init=true_model, fixed=["means", "transmat"]), X, 2)
    assert_array_equal(model.emissions_.means_, true_model.emissions_.means_)
    assert_array_equal(model.transmat_, true_model.transmat_)
    assert not np.allclose(model.emissions_.covariances_, true_model.emissions_.covariances_)


def test_model_without_statistics_acts_as_init():
    X = CASES["diag"].sample_sequences(200, 200)
    expected = HMM(init=CASES["diag"].true_model).fit(X).score(X)
    assert_allclose(CASES["diag"].true_model.partial_fit(X).score(X), expected)


def test_custom_family_raises():
    with pytest.raises(ValueError, match="partial_fit needs statistics"):
        CASES["custom"].make_model().partial_fit(CASES["custom"].sample_sequences(50))


@pytest.fixture
def three_classes(rng):
    y = np.tile(["a", "b", "c"], 60)
    shifts = {"a": 0, "b": 0.35, "c": -0.35}
    X = CASES["diag"].sample_sequences(*[40] * len(y))
    return [x + shifts[label] + 0.1 * rng.normal() for x, label in zip(X, y, strict=True)], y


@pytest.mark.parametrize("is_sorted", [False, True])
def test_classifier_batches_approximate_full_fit(three_classes, is_sorted):
    X, y = three_classes
    order = np.argsort(y[:120], kind="stable") if is_sorted else np.arange(120)
    model, reference = GaussianHMMClassifier(2), GaussianHMMClassifier(2, mmi_iter=0)
    for rows in np.split(order, 8):
        model.partial_fit([X[i] for i in rows], y[rows], classes=["c", "b", "a"])
    reference.fit(X[:120], y[:120])
    assert_allclose(model.class_prior_, 1 / 3)
    for actual, expected, label in zip(
        model.estimators_, reference.estimators_, "abc", strict=True
    ):
        class_sequences = [x for x, k in zip(X[:120], y, strict=False) if k == label]
        assert actual.score(class_sequences) > expected.score(class_sequences) - 0.005
    assert np.mean(model.predict(X[120:]) == reference.predict(X[120:])) > 0.9
    if not is_sorted:  # otherwise it is calibrated on undertrained models
        assert 0.5 < model.temperature_ / reference.temperature_ < 2


@pytest.mark.parametrize("priors", [None, "uniform"])
def test_unseen_class_is_never_predicted(three_classes, priors):
    X, y = three_classes
    model = GaussianHMMClassifier(2, priors=priors).partial_fit(X[1:30:3], y[1:30:3], list("abc"))
    assert_array_equal(model.predict_proba(X[:2]), [[0, 1, 0]] * 2)
    model.partial_fit(X[:30:3], y[:30:3])
    assert set(model.predict(X)) == {"a", "b"}


def test_classifier_validates_classes(three_classes):
    X, y = three_classes
    model = GaussianHMMClassifier(2)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    with pytest.raises(ValueError, match=r"y holds \['c'\]"):
        model.partial_fit(X, y, ["a", "b"])
    assert not hasattr(model, "classes_")
    with pytest.raises(ValueError, match="but was"):
        model.fit(X, y).partial_fit(X, y, list("abcd"))
