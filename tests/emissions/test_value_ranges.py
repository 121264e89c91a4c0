"""Values outside a family's support, units of angles, and very large counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklearn_seqhmm import HMM, HMMClassifier, SensoryMotorHMM
from sklearn_seqhmm.emissions import Gamma, NegativeBinomial, Poisson, VonMises


@pytest.mark.parametrize("lengths", [(30, 9000), (50,) * 20], ids=["long", "many"])
@pytest.mark.parametrize(
    ("family", "value"), [(Poisson(), 0.5), (Gamma(), -2), (Gamma(), np.inf)], ids=repr
)
def test_error_names_sequence_and_frame(rng, family, value, lengths):
    X = [rng.poisson(5, (length, 2)) + 0.0 for length in lengths]
    model = HMM(2, emissions=family, n_init=1)
    fitted = HMM(2, emissions=family, n_init=1, max_iter=1, tol=0).fit(X)
    index, frame = len(X) - 1, lengths[-1] - 7
    X[index][frame, 1] = value
    labels = [np.arange(length) // 10 % 2 for length in lengths]
    for call in (
        model.fit,
        fitted.predict,
        fitted.predict_proba,
        fitted.score,
        fitted.partial_fit,
        lambda X: HMMClassifier(model).fit(X, np.arange(len(X)) % 2),
        lambda X: SensoryMotorHMM(1, emissions=family).fit(X, labels),
    ):
        with pytest.raises(ValueError, match=rf"Sequence {index} .* frame {frame}\."):
            call(X)


def test_invalid_value_with_zero_weight_is_ignored(rng):
    X = [rng.poisson(5, (50, 1)), np.full((9, 1), -1)]
    model = HMM(1, emissions=Poisson()).fit(X, sample_weight=[1, 0])
    assert model.emissions_.rates_ == pytest.approx(X[0].mean())


def test_degrees_equal_radians(rng):
    angles = rng.vonmises(np.tile(np.repeat([0.3, 2.9], 50), 4), 5)[:, None]
    expected = HMM(2, emissions=VonMises()).fit([angles])
    X = [np.degrees(angles) % 360]
    model = HMM(2, emissions=VonMises(unit="degrees")).fit(X)
    jacobian = len(angles) * np.log(np.pi / 180)
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_ + jacobian, abs=0.01)
    means = model.summary(X).filter(like="means", axis=0)
    assert_allclose(np.radians(means), expected.summary([angles]).loc[means.index], 1e-3)
    quantiles = expected.forecast([angles], 2).quantiles
    assert_allclose(np.radians(model.forecast(X, 2).quantiles), quantiles, 1e-3)
    assert_allclose(model.pseudo_residuals(X)[0], expected.pseudo_residuals([angles])[0], 0, 1e-3)
    assert_allclose(np.radians(model.sample(9, 0)[0]), expected.sample(9, 0)[0], 0, 1e-3)


def test_unwrapped_angles_need_explicit_radians(rng):
    angles = rng.vonmises(1, 5, (100, 1))
    X = [angles + 2 * np.pi * np.arange(100)[:, None]]
    with pytest.raises(ValueError, match="unit='radians'"):
        HMM(1, emissions=VonMises()).fit(X)
    expected = HMM(1, emissions=VonMises()).fit([angles]).log_likelihood_
    assert HMM(1, emissions=VonMises("radians")).fit(X).log_likelihood_ == pytest.approx(expected)


@pytest.mark.parametrize("mean", [0.01, 7, 3e11, 1e14])
def test_count_quantiles_at_any_mean(mean):
    levels = np.array([1e-4, 0.3, 0.9])
    model = HMM.from_parameters([1], [[1]], Poisson.from_parameters([mean]))
    quantiles = model.forecast([[[0]]], 1, levels).quantiles.ravel()
    assert (stats.poisson.cdf(quantiles - 1, mean) < levels).all()
    assert (stats.poisson.cdf(quantiles, mean) >= levels).all()
    model = HMM.from_parameters([1], [[1]], NegativeBinomial.from_parameters([mean], [0.5]))
    assert np.isfinite(model.forecast([[[0]]], 1, levels).quantiles).all()
