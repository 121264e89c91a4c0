"""Integer columns of `SensoryMotorHMM`: measurements or unordered codes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_seqhmm import SensoryMotorHMM

LABELS = np.tile(np.arange(3).repeat(50), 12)


def fit_column(values, **params):
    return SensoryMotorHMM(1, **params).fit([values[:, None]], [LABELS])


@pytest.mark.parametrize("std", [3, 10, 300, 1e5])
@pytest.mark.parametrize("resolution", [1, 16])
def test_rounded_readings_are_continuous(rng, std, resolution):
    values = resolution * rng.normal(std * LABELS, std).round().astype(int)
    X = [values[:, None]]
    expected = fit_column(values, continuous_features="all").predict_proba(X)[0]
    assert_array_equal(fit_column(values).predict_proba(X)[0], expected)


@pytest.mark.parametrize("shape", ["bimodal", "skewed", "outlier", "missing"])
@pytest.mark.filterwarnings("ignore:Column 0 repeats -9999")
def test_non_gaussian_readings_are_continuous(rng, shape):
    values = rng.normal(10 * LABELS, 15)
    if shape == "bimodal":
        values += 100 * rng.integers(2, size=len(values))
    elif shape == "skewed":
        values = rng.gamma(3, 10 + 5 * LABELS)
    else:
        values[::400] = -9999 if shape == "outlier" else np.nan
    assert fit_column(values.round()).categories_[0] is None


@pytest.mark.parametrize("n_codes", [3, 8, 40, 135, 800])
@pytest.mark.parametrize("concentration", [0.1, 1, 100])
def test_unordered_codes_are_categorical(rng, n_codes, concentration):
    probabilities = rng.dirichlet(np.full(n_codes, concentration), 3)
    values = np.array([rng.choice(n_codes, p=probabilities[k]) for k in LABELS])
    assert fit_column(values).categories_[0] is not None


def test_word_ids_in_order_of_frequency_are_categorical(rng):
    word_labels, frequencies = rng.integers(3, size=5000), 1 / np.arange(1, 5001)
    values = np.empty(len(LABELS), int)
    for label in range(3):
        weights = frequencies * (word_labels == label)
        values[label == LABELS] = rng.choice(5000, 600, p=weights / weights.sum())
    assert fit_column(values).categories_[0] is not None


def test_explicit_list_keeps_other_columns_categorical(rng):
    values = rng.normal(5 * LABELS, 5).round()
    assert fit_column(values, continuous_features=[]).categories_[0] is not None
