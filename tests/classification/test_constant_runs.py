"""Constant runs as padding or as the class, under ignore_rests="auto"."""

import dask.bag
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

from sklearn_seqhmm import (
    FisherHMMClassifier,
    FisherScoreTransformer,
    GaussianHMM,
    GaussianHMMClassifier,
)

CLASSIFIERS = {
    "gaussian": lambda: GaussianHMMClassifier(3),
    "fisher": FisherHMMClassifier,
    "pipeline": lambda: make_pipeline(
        FisherScoreTransformer(GaussianHMM(3)), RidgeClassifier(alpha=0.01)
    ),
}
parametrize_classifier = pytest.mark.parametrize(
    "make_classifier", CLASSIFIERS.values(), ids=CLASSIFIERS
)


def make_dead_channel_dataset(rng, n_sequences):
    X, y = rng.normal(size=(n_sequences, 60, 4)), np.arange(n_sequences) % 4
    X[np.arange(n_sequences), :, y] = 0
    return X, y


def make_constant_level_dataset(rng, n_sequences, start=20):
    X, y = rng.normal(1, 1, (n_sequences, 60, 1)), np.arange(n_sequences) % 3
    X[:, start : start + 20, 0] = y[:, None]
    return X, y


def make_final_level_dataset(rng, n_sequences):
    return make_constant_level_dataset(rng, n_sequences, start=40)


def make_shifted_dataset(rng, n_sequences):
    y = np.arange(n_sequences) % 2
    return [rng.normal(2 + 0.4 * label, 1, (40, 2)) for label in y], y


def pad_sequences(X, widths, mode="constant"):
    return [np.pad(x, [widths, (0, 0)], mode) for x in X]


@parametrize_classifier
@pytest.mark.parametrize(
    "make_dataset",
    [make_dead_channel_dataset, make_constant_level_dataset, make_final_level_dataset],
)
def test_constant_run_defines_class(rng, make_classifier, make_dataset):
    model = make_classifier().fit(*make_dataset(rng, 48))
    X, y = make_dataset(rng, 60)
    assert model.score(X, y) >= 0.95
    assert_array_equal(model.predict(pad_sequences(X, (30, 0))), model.predict(X))


@pytest.mark.parametrize("method", ["partial_fit", "bag"])
def test_selection_in_batches(rng, method):
    X, y = make_constant_level_dataset(rng, 60)
    model = GaussianHMMClassifier(3)
    if method == "bag":
        bag = dask.bag.from_sequence(list(zip(X, y, strict=True)), npartitions=3)
        with dask.config.set(scheduler="synchronous"):
            model.fit(bag)
    else:
        model.partial_fit(X[:30], y[:30], classes=[0, 1, 2]).partial_fit(X[30:], y[30:])
    assert model.rest_features_.size == 0
    assert model.score(*make_constant_level_dataset(rng, 60)) >= 0.95


def test_explicit_masking_skips_selection(rng):
    model = GaussianHMMClassifier(3, ignore_rests=True)
    model.fit(*make_constant_level_dataset(rng, 48))
    assert model.rest_features_.tolist() == [0]
    assert not model.cuts_end_runs_.any()


@parametrize_classifier
@pytest.mark.parametrize("index", [0, 17, 39])
def test_duplicated_training_frame_does_not_disable_cutting(rng, make_classifier, index):
    X, y = make_shifted_dataset(rng, 40)
    X[3] = np.insert(X[3], index, X[3][index], axis=0)
    model, (test, _) = make_classifier().fit(X, y), make_shifted_dataset(rng, 40)
    padded = pad_sequences(test, (20, 90), "edge")
    assert_allclose(model.decision_function(padded), model.decision_function(test))


def test_padding_in_later_batch_is_not_learned(rng):
    X, y = make_shifted_dataset(rng, 60)
    model = GaussianHMMClassifier(2).partial_fit(X[:40], y[:40], classes=[0, 1])
    model.partial_fit(pad_sequences(X[40::2], (0, 80)), y[40::2])
    assert model.estimators_[0].means_.min() > 0.5
    assert_array_equal(model.predict(pad_sequences(X, (0, 80))), model.predict(X))


def test_auto_equals_true_without_constant_runs(rng):
    X, y = make_shifted_dataset(rng, 40)
    X = [x.round() for x in X]
    auto, masked = (
        GaussianHMMClassifier(2, ignore_rests=value).fit(X, y).predict_log_proba(X)
        for value in ("auto", True)
    )
    assert_array_equal(auto, masked)


@pytest.mark.parametrize("cuts_flats", [False, True])
@pytest.mark.parametrize("cuts_repeats", [False, True])
@pytest.mark.parametrize("ends", [(True, True), (True, False), (False, True)])
def test_stream_cuts_end_runs_like_predict(rng, ends, cuts_flats, cuts_repeats):
    model = GaussianHMMClassifier(2).fit(*make_shifted_dataset(rng, 20))
    model.cuts_padding_[:] = cuts_flats, cuts_repeats
    model.cuts_end_runs_[:] = ends
    stream = model.start_stream()
    for _ in range(25):
        frames = rng.normal(2, 1, (4, 2)) * (rng.random((4, 1)) < 0.6)
        frames = frames.repeat(rng.choice([1, 2, 7, 8, 9, 20], 4), axis=0)
        stop = 0
        while stop < len(frames):
            start, stop = stop, stop + rng.choice([1, 1, 3, 12])
            expected = model.predict_proba([frames[:stop]])[0]
            assert_allclose(stream.update(frames[start:stop]), expected, rtol=1e-7)
        stream.flush()


def test_transformer_ignores_continuous_target(rng):
    X, _ = make_constant_level_dataset(rng, 12)
    transformer = FisherScoreTransformer(GaussianHMM(2))
    expected = transformer.fit_transform(X)
    assert_array_equal(transformer.fit_transform(X, rng.normal(size=12)), expected)


def test_invalid_masking_option_raises(rng):
    with pytest.raises(ValueError, match=r"ignore_rests.*'auto'.*'always'"):
        GaussianHMMClassifier(ignore_rests="always").fit(*make_shifted_dataset(rng, 4))
