"""Regimes absent from a bag's sample, or from the first `partial_fit` batch."""

import dask.bag
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_seqhmm import HMM, GaussianHMM, GaussianHMMClassifier, emissions
from sklearn_seqhmm._training.distributed import bags
from sklearn_seqhmm._training.online import state as online_state


def draw_gaussian(rng, levels):
    return rng.normal(7 * levels)


FAMILIES = {
    "gaussian": (emissions.Gaussian(), draw_gaussian),
    "far": (emissions.Gaussian(), lambda rng, levels: rng.normal(500 * levels)),
    "mixture": (emissions.Gaussian(n_mix=2), draw_gaussian),
    "student": (emissions.StudentT(), draw_gaussian),
    "autoregression": (emissions.Regression(lags=1), draw_gaussian),
    "poisson": (emissions.Poisson(), lambda rng, levels: rng.poisson(4 * 4**levels)),
    "gamma": (emissions.Gamma(), lambda rng, levels: rng.gamma(20, 4.0**levels)),
    "angles": (emissions.VonMises(), lambda rng, levels: rng.vonmises(2 * levels, 12)),
    "categorical": (
        emissions.Categorical(),
        lambda rng, levels: 3 * levels + rng.integers(3, size=len(levels)),
    ),
}


def make_batch(rng, levels, draw_values=draw_gaussian):
    return [draw_values(rng, rng.choice(levels, 12).repeat(25))[:, None]]


def make_bag(X):
    return dask.bag.from_sequence(X, npartitions=4)


@pytest.mark.parametrize("name", FAMILIES)
def test_partial_fit_reassigns_redundant_states(rng, name):
    family, draw_values = FAMILIES[name]
    model, X = HMM(3, emissions=family), []
    for levels in [[0]] * 2 + [[0, 1, 2]] * 6:
        X += make_batch(rng, levels, draw_values)
        model.partial_fit(X[-1:])
    assert model.score(X) > clone(model).fit(X).score(X) - 0.05


def test_single_regime_batches_keep_earlier_states(rng):
    X = [make_batch(rng, [level]) for level in [0, 0, 2, 2, 2, -1, -1]]
    model, repeated = GaussianHMM(3), GaussianHMM(3)
    for batch in X[:5]:
        model.partial_fit(batch)
    index = model.means_.argmax()
    for batch in X[5:]:
        model.partial_fit(batch)
    assert_allclose(np.sort(model.means_, axis=None), [-7, 0, 14], atol=0.3)
    assert model.means_.argmax() == index
    assert model.outlier_density_["high"] > 14
    for batch in X:
        repeated.partial_fit(batch)
    assert_array_equal(repeated.means_, model.means_)


def test_ordinary_batches_start_no_search(rng, monkeypatch):
    def draw_values(rng, levels):
        return rng.normal(20 * levels, 1 + 4 * levels)

    model = GaussianHMM(2).fit(make_batch(rng, [0, 1], draw_values))
    monkeypatch.delattr(online_state, "search_with_replay")
    for levels in [[0, 1], [0], [1]] * 4:
        model.partial_fit(make_batch(rng, levels, draw_values))


@pytest.mark.filterwarnings("ignore:.*outliers")
def test_partial_fit_keeps_states_despite_outliers(rng):
    model = GaussianHMM(2).fit(make_batch(rng, [0, 1]))
    (frames,) = make_batch(rng, [0, 1])
    frames[::25, 0] = rng.uniform(100, 900, 12)
    assert_allclose(model.partial_fit([frames]).means_.ravel(), [0, 7], atol=0.3)


def test_classifier_reassigns_redundant_states(rng):
    model = GaussianHMMClassifier(3, topology="ergodic")
    for levels in [0], [0, 2, 4], [0, 2, 4]:
        X = make_batch(rng, [-1, 1]) + make_batch(rng, levels)
        model.partial_fit(X, [0, 1], classes=[0, 1])
    first, second = model.estimators_
    assert_allclose(np.sort(second.means_, axis=None), [0, 14, 28], atol=0.4)
    assert first.outlier_density_["high"] == second.outlier_density_["high"] > 28


@pytest.mark.parametrize("name", FAMILIES)
def test_bag_finds_regime_outside_sample(rng, monkeypatch, name):
    monkeypatch.setattr(bags, "MAX_UNSAMPLED_FRAMES", 4096)
    family, draw_values = FAMILIES[name]
    X = [make_batch(rng, [0, 1], draw_values)[0] for _ in range(60)]
    X[32][100:160, 0] = draw_values(rng, np.full(60, 2))
    model = HMM(3, emissions=family)
    sample = bags.BagTrainingSet(model, make_bag(X), None, False).sequences.arrays
    assert not any(np.array_equal(frames, X[32]) for frames in sample)
    assert len(set(model.fit(make_bag(X)).predict(X[32:33])[0][105:155])) == 1
    states = model.predict(X)
    assert np.mean(np.concatenate(states) == states[32][130]) < 0.01


@pytest.mark.parametrize("has_init", [False, True])
@pytest.mark.parametrize("magnitude", [1e2, 1e9])
def test_bag_counts_all_outliers(rng, monkeypatch, has_init, magnitude):
    monkeypatch.setattr(bags, "MAX_UNSAMPLED_FRAMES", 4096)
    X = [make_batch(rng, [0, 1])[0] for _ in range(60)]
    model = GaussianHMM(2, init=GaussianHMM(2).fit(X[:3]) if has_init else "auto")
    for index in 32, 33, 34:
        X[index][50] = magnitude * rng.uniform(1, 2)
    model.fit(make_bag(X))
    assert model.n_outliers_ == 3
    assert_allclose(model.means_.ravel(), [0, 7], atol=0.1)
    assert_allclose(model.covariances_.ravel(), 1, atol=0.1)


def test_bag_outlier_warning_uses_total_frame_count(rng, monkeypatch):
    monkeypatch.setattr(bags, "MAX_UNSAMPLED_FRAMES", 4096)
    X = [make_batch(rng, [0, 1])[0] for _ in range(60)]
    model = GaussianHMM(init=GaussianHMM(2).fit(X[:3]))
    for frames in X:
        frames[::150, 0] = rng.uniform(100, 900, 2)
    assert model.fit(make_bag(X)).n_outliers_ == 120  # under 1%, so with no warning
    for frames in X:
        frames[::60, 0] = rng.uniform(100, 900, 5)
    with pytest.warns(UserWarning, match="360"):
        model.fit(make_bag(X))
