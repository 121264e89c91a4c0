"""Fitted attributes that the user has set or edited."""

import numpy as np
import pytest
from factories import make_labelled_sequences, make_random_model, sample_sequences

from sklearn_seqhmm import (
    CategoricalHMM,
    GaussianHMM,
    GaussianHMMClassifier,
    HybridHMM,
    SensoryMotorHMM,
)


def iter_method_calls(model, X):
    yield lambda: model.predict(X)
    yield lambda: model.predict_proba(X)
    yield model.start_stream
    if hasattr(model, "sample"):
        yield lambda: model.score_samples(X)
        yield model.sample


def assert_methods_raise(model, X, message):
    for call in iter_method_calls(model, X):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("covariance_type", ["diag", "full"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda a: a * np.nan, lambda a: a[:-1], lambda a: a * np.inf],
    ids=["NaN", "short", "infinite"],
)
@pytest.mark.parametrize("name", ["transmat_", "means_", "covariances_", "weights_"])
def test_invalid_attribute_raises(rng, covariance_type, corrupt, name):
    model = make_random_model(rng, 3, 2, n_mix=2, covariance_type=covariance_type)
    X = sample_sequences(model, [9])
    setattr(model, name, corrupt(getattr(model, name)))
    assert_methods_raise(model, X, f"{name} must hold")


@pytest.mark.parametrize("name", ["startprob_", "transmat_", "covariances_"])
def test_invalid_in_place_edit_raises(rng, name):
    model = make_random_model(rng, 11, 2)
    X = sample_sequences(model, [9])
    getattr(model, name).flat[:2] += [5, -5]
    assert_methods_raise(model, X, f"{name} must hold")


def test_unnormalized_emissionprob_raises():
    model = CategoricalHMM.from_parameters([1, 0], np.eye(2), np.eye(2))
    model.emissionprob_ = [[[3, 1], [1, 3]]]
    assert_methods_raise(model, [[[0]]], "emissionprob_ must hold probabilities")


def test_valid_edit_takes_effect(rng):
    model = make_random_model(rng, 2, 1)
    model.startprob_, model.transmat_ = [0, 1], [[1, 0], [0, 1]]
    assert model.predict([np.zeros((5, 1))])[0].all()


def test_hmmlearn_covars_attribute_raises(rng):
    model = make_random_model(rng, 2, 1)
    model.covars_ = np.ones((2, 1))
    assert_methods_raise(model, [[[0.0]]], "covars_ .* covariances_")


@pytest.mark.parametrize("model_class", [GaussianHMM, CategoricalHMM])
def test_attributes_on_unfitted_model_raise(model_class):
    model = model_class(2)
    model.startprob_, model.transmat_ = [1, 0], np.eye(2)
    assert_methods_raise(model, [[[0]]], f"transmat_ .*{model_class.__name__}.from_parameters")
    with pytest.raises(ValueError, match="pass it as init"):
        model.fit([[[0], [1]]])


def test_invalid_attribute_of_supervised_model_raises(rng):
    X, y = make_labelled_sequences(rng, 4)
    classifier = GaussianHMMClassifier(2).fit(X, y)
    classifier.estimators_[1].means_[0, 0] = np.nan
    assert_methods_raise(classifier, X, "means_ must hold")
    classifier.fit(X, y).class_prior_ *= 12
    assert_methods_raise(classifier, X, "class_prior_ must hold")
    labels = [np.resize(["a"] * 5 + ["b"] * 5, len(x)) for x in X]
    sensory_motor = SensoryMotorHMM(continuous_features="all").fit(X, labels)
    sensory_motor.means_[0] = np.nan
    assert_methods_raise(sensory_motor, X, "means_ must hold")
    for model in (sensory_motor, HybridHMM()):
        model.fit(X, labels).edge_probabilities_[0] += 1
        assert_methods_raise(model, X, "edge_probabilities_ must sum to 1")
