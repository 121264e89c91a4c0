"""The Poisson family: density, updates, validation and use in estimators."""

import numpy as np
import pandas as pd
import pytest
from factories import compute_matched_accuracy
from families import CASES, CHAIN
from numpy.testing import assert_allclose
from scipy.stats import poisson
from sklearn.base import BaseEstimator

from sklearn_seqhmm import HMM, HMMClassifier, SensoryMotorHMM
from sklearn_seqhmm.emissions import Gaussian, Poisson


class CustomPoisson(BaseEstimator):
    def fit(self, X, sample_weight):
        self.rate_ = np.average(X[:, 0], weights=sample_weight)
        return self

    def score_samples(self, X):
        return poisson.logpmf(X[:, 0], self.rate_)


@pytest.mark.parametrize("family", [Poisson(), CustomPoisson()], ids=repr)
@pytest.mark.parametrize(("n_states", "expected"), [(2, -341.879), (3, -328.527)])
def test_earthquake_fit_matches_published_likelihood(data_directory, family, n_states, expected):
    X = [pd.read_csv(data_directory / "series" / "earthquakes.csv")["count"]]
    model = HMM(n_states, emissions=family, start="free").fit(X)
    assert model.log_likelihood_ == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("rate", [0, 0.01, 250, 1e6])
def test_density_matches_scipy(rate):
    model = HMM.from_parameters([1], [[1]], Poisson.from_parameters([rate]))
    counts = np.array([0, 1, 2, 254, 255, 256, 257, 999_000, 2**40])
    assert_allclose(model.score_samples(counts[:, None, None]), poisson.logpmf(counts, rate), 1e-9)


def test_m_step_ignores_missing_values(rng):
    (frames,), true_model = (CASES["poisson"].sample_sequences(300), CASES["poisson"].true_model)
    frames[rng.random(frames.shape) < 0.3] = np.nan
    gamma = true_model.predict_proba([frames])[0].T
    expected = gamma @ np.nan_to_num(frames) / (gamma @ ~np.isnan(frames))
    assert_allclose(
        HMM(init=true_model, max_iter=1, tol=0).fit([frames]).emissions_.rates_, expected
    )


@pytest.mark.parametrize("value", [-1, 2.5])
def test_non_count_value_raises_with_location(rng, value):
    X = [pd.DataFrame({"a": rng.normal(size=90), "n": [1.0, np.nan, 3] * 30}) for _ in "ab"]
    model = HMM(emissions={"n": Poisson(), "a": Gaussian()}).fit(X)
    X[1].loc[71, "n"] = value
    message = f"holds {value} in column 'n', but the Poisson family"
    for call in (model.predict, model.fit):
        with pytest.raises(ValueError, match=f"Sequence 1 {message}"):
            call(X)
    with pytest.raises(ValueError, match=f"The chunk {message}"):
        model.start_stream().update(X[1])


def test_invalid_rates_raise():
    with pytest.raises(ValueError, match="rates_ must hold"):
        Poisson.from_parameters([1, -1])
    model = HMM.from_parameters(*CHAIN, Poisson.from_parameters([1, 2]))
    model.emissions_.rates_[0] = np.nan
    with pytest.raises(ValueError, match="rates_ must hold"):
        model.score([[[1]]])


def test_fit_recovers_states_from_sparse_counts(rng):
    states = np.tile(np.repeat([0, 1], 40), 12)
    X = [rng.poisson(np.array([0.1, 1])[states])[:, None]]
    assert compute_matched_accuracy(HMM(emissions=Poisson()).fit(X).predict(X)[0], states) > 0.9


def test_rate_floor_allows_event_unseen_in_class(rng):
    X = rng.poisson([[[0, 9]], [[1, 2]]], (2, 50, 2))
    model = HMMClassifier(HMM(1, emissions=Poisson())).fit(X, [0, 1])
    assert model.predict([[[1, 9], [0, 8], [0, 10]]]) == [0]


def test_predict_motor_returns_integers():
    X, y = CASES["poisson"].true_model.sample(600, 0)
    model = SensoryMotorHMM(1, emissions=Poisson(), motor_features=[1]).fit([X], [y])
    for method in ("mode", "sample"):
        assert model.predict_motor([X[:, :1]], method)[0].dtype.kind == "i"
