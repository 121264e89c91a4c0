"""Accuracy at default settings on real datasets."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from benchmarks.real_data import AUDIO_DATASETS, load_dataset
from sklearn_seqhmm import (
    HMM,
    CepstrumTransformer,
    GaussianHMMClassifier,
    SensoryMotorHMM,
    emissions,
    sequences_from_table,
)


def predict_test_folds(model, X, y, splits):
    """Return the true and the predicted labels of all the test folds."""
    pairs = [(y[test], model.fit(X[train], y[train]).predict(X[test])) for train, test in splits]
    return [np.hstack(np.concatenate(labels)) for labels in zip(*pairs, strict=True)]


@pytest.mark.parametrize(
    ("name", "min_accuracy"), [("bus_tram", 0.83), ("fsdd", 0.96), ("japanese_vowels", 0.97)]
)
def test_sequence_classification_accuracy(data_directory, name, min_accuracy):
    data = load_dataset(data_directory, name)
    X = CepstrumTransformer().transform(data.X) if name in AUDIO_DATASETS else data.X
    y_true, y_pred = predict_test_folds(GaussianHMMClassifier(), X, data.y, data.splits)
    assert np.mean(y_true == y_pred) >= min_accuracy


def test_vowel_accuracy_with_missing_values(data_directory, rng):
    data = load_dataset(data_directory, "japanese_vowels")
    for frames in data.X:
        frames[rng.random(frames.shape) < 0.3] = np.nan
    for n_mix in (1, 2):
        for covariance_type in ("diag", "full"):
            model = GaussianHMMClassifier(3, n_mix=n_mix, covariance_type=covariance_type)
            y_true, y_pred = predict_test_folds(model, data.X, data.y, data.splits)
            assert np.mean(y_true == y_pred) > 0.88


def test_activity_accuracy_is_robust_to_n_states(data_directory):
    data = load_dataset(data_directory, "ordonez_a")
    results = [
        predict_test_folds(SensoryMotorHMM(n), data.X, data.y, data.splits) for n in (1, 3, 5)
    ]
    one_state_accuracy, default_accuracy, five_state_accuracy = (
        np.mean(y_true == y_pred) for y_true, y_pred in results
    )
    assert default_accuracy >= 0.96
    assert f1_score(*results[1], average="macro") >= 0.74
    assert min(default_accuracy, five_state_accuracy) >= one_state_accuracy - 0.02


def test_gaze_event_accuracy(data_directory):
    data = load_dataset(data_directory, "lund2013")
    model = SensoryMotorHMM(continuous_features="all")
    y_true, y_pred = predict_test_folds(model, data.X, data.y, data.splits)
    assert np.mean(y_true == y_pred) >= 0.72


def test_mixed_emissions_reach_published_log_likelihood(data_directory):
    table = pd.read_csv(data_directory / "series" / "speed.csv")
    X = sequences_from_table(table, "series", "trial")[0]
    families = {"rt": emissions.Gaussian(), "corr": emissions.Categorical(alpha=0)}
    model = HMM(2, emissions=families, start="free").fit(X)
    assert model.log_likelihood_ == pytest.approx(-296.108, abs=0.005)
