"""`FisherHMMClassifier` and its ridge regression."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

from benchmarks.accuracy.motion import measure_accuracy
from benchmarks.real_data import load_dataset
from sklearn_seqhmm import FisherHMMClassifier, FisherScoreTransformer
from sklearn_seqhmm._classification.fisher import classifier as fisher_classifier
from sklearn_seqhmm._classification.fisher.ridge import fit_ridge, select_penalty


def make_gestures(rng, n, noise=0.3):
    """Return classes that have the same values in different orders."""
    y = np.arange(n) % 3
    X = []
    for label in y:
        phase = np.linspace(0, 2 * np.pi, rng.integers(30, 60)) + 2 * label
        X.append(rng.normal(np.c_[np.sin(phase), np.cos(phase)], noise))
    return X, y


def test_ridge_held_out_outputs_match_refits(rng):
    rows, weights = rng.normal(3, 1, (20, 30)), rng.uniform(0.5, 2, 20)
    targets, groups = np.eye(3)[np.arange(20) % 3], np.arange(20).clip(4, 16) - 4
    candidate = select_penalty(rows @ rows.T, targets, weights, groups)
    for is_held_out in groups == np.arange(13)[:, None]:
        ridge = Ridge(candidate.penalty).fit(
            rows[~is_held_out], targets[~is_held_out], weights[~is_held_out]
        )
        assert_allclose(candidate.outputs[is_held_out], ridge.predict(rows[is_held_out]), atol=1e-9)


@pytest.mark.parametrize("row_count", [8, 12, 50])
def test_batched_ridge_matches_scikit_learn(rng, row_count):
    rows, weights = rng.normal(1e3, 1, (row_count, 12)), rng.uniform(0.5, 2, row_count)
    targets = np.eye(3)[np.arange(row_count) % 3]
    batches = (np.hsplit(batch, [5]) for batch in np.array_split(rows, 3))
    coef, intercept = fit_ridge(batches, 12, targets, weights, 0.3)
    expected = Ridge(0.3).fit(rows, targets, weights)
    assert_allclose(coef, expected.coef_, atol=1e-10)
    assert_allclose(intercept, expected.intercept_, atol=1e-7)


def test_fit_does_not_store_all_fisher_scores(rng, monkeypatch):
    monkeypatch.setattr(fisher_classifier, "MAX_SELECTION_SEQUENCES", 100)
    monkeypatch.setattr(fisher_classifier, "BATCH_SIZE", 100)
    monkeypatch.setattr(fisher_classifier, "FRAMES_PER_FEATURE", 50)
    y = np.arange(3000) % 2
    X = list(rng.normal(y[:, None, None], 1, (len(y), 4, 6)))
    tracemalloc.start()
    try:
        model = FisherHMMClassifier(()).fit(X, y)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    column_count = sum(coef.shape[1] for coef in model.coef_)
    assert peak_bytes < 8 * len(y) * column_count
    assert model.score(X[:200], y[:200]) > 0.95


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_global_configuration_does_not_change_result(rng, library):
    pytest.importorskip(library)
    (X, y), weights = make_gestures(rng, 9), rng.uniform(1, 2, 9)
    expected = FisherHMMClassifier().fit(X, y, weights).predict_proba(X)
    expected_rows = FisherScoreTransformer().fit_transform(X, sample_weight=weights)
    with sklearn.config_context(transform_output=library, enable_metadata_routing=True):
        probabilities = FisherHMMClassifier().fit(X, y, weights).predict_proba(X)
        transformer = FisherScoreTransformer()
        table = transformer.fit_transform(X, sample_weight=weights)
    assert_array_equal(probabilities, expected)
    assert_array_equal(table.to_numpy(), expected_rows)
    assert list(table.columns) == transformer.get_feature_names_out().tolist()


def test_fit_supports_missing_values_and_padding(rng):
    (X, y), (X_test, y_test) = make_gestures(rng, 30), make_gestures(rng, 30)
    for x in [*X, *X_test]:
        x[rng.random(x.shape) < 0.1] = np.nan
    model = FisherHMMClassifier().fit(X, y)
    assert model.score(X_test, y_test) == 1
    X_test, y_test = make_gestures(rng, 6)
    for fill_value in [0, np.nan]:
        padded = [np.pad(x, [(0, 80), (0, 0)], constant_values=fill_value) for x in X_test]
        assert_allclose(model.predict_proba(padded), model.predict_proba(X_test))
    assert model.score_samples(X_test).min() > model.score_samples([rng.normal(size=(50, 2))])


def test_fit_is_invariant_to_scale_and_column_order(rng):
    (X, y), X_test = make_gestures(rng, 18, 1), make_gestures(rng, 9, 1)[0]
    expected = FisherHMMClassifier().fit(X, y).predict_proba(X_test)

    def rescale_columns(X):
        return [pd.DataFrame(x * [1e3, 1e-3] + [5e3, -1], columns=["a", "b"]) for x in X]

    model = FisherHMMClassifier().fit(rescale_columns(X), y)
    actual = model.predict_proba([x[["b", "a"]] for x in rescale_columns(X_test)])
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("max_selection_size", [1500, 100])
def test_probabilities_are_calibrated(rng, monkeypatch, max_selection_size):
    monkeypatch.setattr(fisher_classifier, "MAX_SELECTION_SEQUENCES", max_selection_size)
    (X, y), (X_test, y_test) = make_gestures(rng, 150, 3), make_gestures(rng, 600, 3)
    probabilities = FisherHMMClassifier().fit(X, y).predict_proba(X_test)
    accuracy = np.mean(probabilities.argmax(axis=1) == y_test)
    assert 0.5 < accuracy < 0.95
    assert abs(probabilities.max(axis=1).mean() - accuracy) < 0.1


def test_groups_prevent_leakage_between_near_duplicates(rng):
    groups = np.arange(20).repeat(3)
    X = list(rng.normal(rng.normal(size=(20, 40, 2))[groups], 0.01))
    X_test = rng.normal(size=(50, 40, 2))
    ungrouped = FisherHMMClassifier().fit(X, groups % 2)
    grouped = FisherHMMClassifier().fit(X, groups % 2, groups=groups)
    confidence = [m.predict_proba(X_test).max(axis=1).mean() for m in (ungrouped, grouped)]
    assert confidence[1] < 0.62 < confidence[0]
    with pytest.raises(ValueError, match="groups must have shape"):
        grouped.fit(X, groups % 2, groups=groups[1:])


@pytest.mark.parametrize("shape", [(1, 1), (5, 20), (30, 70)])
def test_fit_supports_one_sequence_per_class(rng, shape):
    X = [rng.normal(level, 1, shape) for level in (0, 5)]
    assert FisherHMMClassifier().fit(X, ["a", "b"]).predict(X).tolist() == ["a", "b"]


def test_batch_size_does_not_change_scores_or_errors(rng, monkeypatch):
    X, y = make_gestures(rng, 9)
    model = FisherHMMClassifier().fit(X, y)
    expected = model.score_samples(X)
    monkeypatch.setattr(fisher_classifier, "BATCH_SIZE", 4)
    assert_allclose(model.score_samples(X), expected)
    X[6][3, 1] = np.inf
    with pytest.raises(ValueError, match="Sequence 6 holds infinity"):
        model.predict(X)


def test_accuracy_on_real_gestures(data_directory):
    data = load_dataset(data_directory / "motion", "ering")
    assert measure_accuracy(FisherHMMClassifier(), data.X, data)[0] > 0.95


def make_imbalanced_dataset(rng, class_sizes, stds):
    y = np.arange(len(class_sizes)).repeat(class_sizes)
    return rng.normal(size=(len(y), 80, 2)) * np.array(stds)[y, None], y


@pytest.mark.parametrize("class_sizes", [(90, 2), (90, 4), (90, 8), (50, 50, 3)])
def test_minority_class_is_recalled(rng, class_sizes):
    stds = [(1, 1), (1.5, 1.5), (1, 0.6)][: len(class_sizes)]
    model = FisherHMMClassifier().fit(*make_imbalanced_dataset(rng, class_sizes, stds))
    X, y = make_imbalanced_dataset(rng, [40] * len(stds), stds)
    predicted = model.predict(X)
    assert all(np.mean(predicted[y == k] == k) >= 0.8 for k in model.classes_)
    assert (model.predict_proba(X).argmax(axis=1) == predicted).all()


def test_indistinguishable_minority_probability_matches_prior(rng):
    X, y = make_imbalanced_dataset(rng, (100, 2), [(1, 1)] * 2)
    model = FisherHMMClassifier().fit(X, y)
    assert model.predict_proba(rng.normal(size=(100, 80, 2)))[:, 1].mean() < 0.05


def test_outputs_of_similar_sized_classes_are_not_scaled(rng):
    X, y = make_imbalanced_dataset(rng, (12, 7), [(1, 1), (1.2, 1.2)])
    assert FisherHMMClassifier().fit(X, y).output_scales_.tolist() == [1, 1]
