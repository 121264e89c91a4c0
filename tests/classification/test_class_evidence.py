"""Temperature scaling, minority-class augmentation and padding in the classifier."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from benchmarks.real_data import AUDIO_DATASETS, load_dataset
from sklearn_seqhmm import (
    CepstrumTransformer,
    FisherScoreTransformer,
    ForneyListClassifier,
    GaussianHMMClassifier,
)


def make_recordings(rng, sizes, offset_std=0.6, n_features=4, separation=0.6):
    """Return labelled sequences, each with a random offset common to its frames."""
    y = np.arange(len(sizes)).repeat(sizes)
    class_means = separation * np.cos(np.outer(1 + y, 1 + np.arange(n_features)))
    class_means += rng.normal(0, offset_std, class_means.shape)
    return class_means[:, None] + rng.normal(size=(len(y), 40, n_features)), y


@pytest.mark.parametrize("topology", ["ergodic", "left-right"])
def test_confidence_matches_accuracy(rng, topology):
    X, y = make_recordings(rng, [150] * 3)
    X_test, y_true = make_recordings(rng, [700] * 3)
    model = GaussianHMMClassifier(2, topology=topology).fit(X, y)
    probabilities = model.predict_proba(X_test)
    joint = model.predict_joint_log_proba(X_test)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(X_test))
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X_test, y_true), abs=0.05)
    model.temperature_ = 1.0
    assert_array_equal(model.predict_joint_log_proba(X_test), joint)
    assert log_loss(y_true, probabilities) < log_loss(y_true, model.predict_proba(X_test)) / 2


def test_well_specified_model_has_temperature_near_one(rng):
    X, y = make_recordings(rng, [500] * 2, offset_std=0, separation=0.15)
    assert 1 <= GaussianHMMClassifier(1).fit(X, y).temperature_ < 1.3


def test_single_recording_is_held_out_in_blocks(rng):
    drift = [rng.normal(size=(2000, 3)).cumsum(axis=0) for _ in range(4)]
    assert GaussianHMMClassifier(4).fit(drift, list("abcd")).temperature_ > 10


@pytest.mark.parametrize(
    ("name", "reference_loss"), [("fsdd", 0.07), ("japanese_vowels", 0.13), ("bus_tram", 0.37)]
)
def test_log_loss_on_real_datasets(data_directory, name, reference_loss):
    data = load_dataset(data_directory, name)
    X = CepstrumTransformer().transform(data.X) if name in AUDIO_DATASETS else data.X
    probabilities = [
        GaussianHMMClassifier().fit(X[train], data.y[train]).predict_proba(X[test])
        for train, test in data.splits
    ]
    y_true = np.concatenate([data.y[test] for _, test in data.splits])
    assert log_loss(y_true, np.concatenate(probabilities)) < 1.25 * reference_loss


def predict_nearest_mean(X, y, X_test):
    means, test_means = (np.array([x.mean(axis=0) for x in sequences]) for sequences in (X, X_test))
    class_means = np.array([means[y == label].mean(axis=0) for label in np.unique(y)])
    return np.unique(y)[((test_means[:, None] - class_means) ** 2).sum(axis=2).argmin(axis=1)]


@pytest.mark.parametrize(
    "params", [{}, {"covariance_type": "full"}, {"n_mix": 2}, {"topology": "left-right"}]
)
def test_single_sequence_class_is_recalled(rng, params):
    X, y = make_recordings(rng, [1, 30, 30], offset_std=0.15)
    X_test, y_true = make_recordings(rng, [200] * 3, offset_std=0.15)
    model = GaussianHMMClassifier(**params).fit(X, y)
    y_pred, y_baseline = model.predict(X_test), predict_nearest_mean(X, y, X_test)
    assert np.mean(y_pred[:200] == 0) > np.mean(y_baseline[:200] == 0) - 0.1
    assert np.mean(y_pred[200:] == y_true[200:]) > 0.95
    minority_model = model.estimators_[0]
    assert minority_model.log_likelihood_ == pytest.approx(minority_model.score_samples(X[:1])[0])
    assert np.mean(model.set_params(borrow=0).fit(X, y).predict(X_test[:200]) == 0) < 0.7


@pytest.mark.parametrize("size", [3, 10])
@pytest.mark.parametrize("digit", [1, 7])
def test_minority_digit_is_recalled(data_directory, rng, digit, size):
    data = load_dataset(data_directory, "fsdd")
    X = CepstrumTransformer().transform(data.X)
    y = data.y
    train, X_test = data.splits[0]
    labels = np.unique(y)
    sizes = np.where(labels == labels[digit], size, 60)
    rows = np.concatenate(
        [
            rng.permutation(train[y[train] == label])[:n]
            for label, n in zip(labels, sizes, strict=True)
        ]
    )
    X_test = X[X_test[y[X_test] == labels[digit]]]
    y_pred = GaussianHMMClassifier().fit(X[rows], y[rows]).predict(X_test)
    y_baseline = predict_nearest_mean(X[rows], y[rows], X_test)
    assert np.mean(y_pred == labels[digit]) >= np.mean(y_baseline == labels[digit]) - 0.05


def test_balanced_classes_are_not_augmented(rng):
    X, y = make_recordings(rng, [6, 10, 12])
    expected, actual = (GaussianHMMClassifier(2, borrow=n).fit(X, y) for n in (0, 8))
    assert_array_equal(expected.decision_function(X), actual.decision_function(X))


@pytest.mark.parametrize("padding", [{}, {"constant_values": -999}, {"mode": "edge"}], ids=str)
@pytest.mark.parametrize("pad_widths", [(0, 60), (60, 0), (1, 1)])
def test_prediction_is_invariant_to_padding(rng, padding, pad_widths):
    X, y = make_recordings(rng, [10] * 3)
    padded = np.pad(X, [(0, 0), pad_widths, (0, 0)], **padding)
    for model, method in [
        (GaussianHMMClassifier(3, topology="left-right"), "predict_proba"),
        (GaussianHMMClassifier(2), "decision_function"),
        (ForneyListClassifier(GaussianHMMClassifier(2)), "decision_function"),
        (FisherScoreTransformer(), "transform"),
    ]:
        call = getattr(model.fit(X, y), method)
        assert_allclose(call(padded), call(X), atol=1e-9)


def test_zero_frames_seen_in_training_are_not_padding(rng):
    y = np.arange(20) % 2
    X = rng.poisson(0.3 + y[:, None, None], (20, 30, 2))
    X[:, :4] = 0
    model = GaussianHMMClassifier(1).fit(X, y)
    expected = model.estimators_[0].score_samples(X) + np.log(0.5)
    assert_allclose(model.predict_joint_log_proba(X)[:, 0], expected)


@pytest.fixture(scope="module")
def fitted_models():
    X, y = make_recordings(np.random.default_rng(0), [10] * 2, n_features=2)
    X_repeated, X_constant = X.copy(), X.copy()
    X_repeated[0, 1] = X_repeated[0, 0]
    X_constant[::2, 5:25, 0] = 0.5
    return [GaussianHMMClassifier(2).fit(x, y) for x in (X, X_repeated, X_constant)]


@given(
    chunks=st.lists(
        st.lists(st.sampled_from([(0, 0), (1, 1), (0.5, 1), (2, -1), (np.nan, 1)]), max_size=4),
        max_size=8,
    ),
    model_index=st.integers(0, 2),
)
def test_stream_posterior_matches_prefix_prediction(fitted_models, chunks, model_index):
    stream, frames = fitted_models[model_index].start_stream(), []
    for chunk in chunks:
        frames += chunk
        posterior = stream.update(chunk)
        if frames:
            assert_allclose(posterior, fitted_models[model_index].predict_proba([frames])[0])
