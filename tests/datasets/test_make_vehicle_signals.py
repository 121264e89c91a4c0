import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_seqhmm import CepstrumTransformer, GaussianHMMClassifier
from sklearn_seqhmm.datasets import make_vehicle_signals


def test_classes_are_balanced_and_lengths_vary():
    X, y = make_vehicle_signals(20, n_classes=4, duration=2, random_state=0)
    assert np.bincount(y).tolist() == [5] * 4
    seconds = np.array([len(signal) for signal in X]) / 1025.621
    assert 1.49 < seconds.min() < 1.9 < 2.1 < seconds.max() < 2.5


def test_random_state_determines_signals():
    first, repeated, reseeded = (
        np.concatenate(make_vehicle_signals(9, duration=1, random_state=seed)[0])
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, repeated)
    assert not np.array_equal(first[:100], reseeded[:100])


@pytest.mark.parametrize("sample_rate", [500, 8000])
def test_minimum_duration_gives_finite_signals(sample_rate):
    X, _ = make_vehicle_signals(
        60, n_classes=30, duration=0.1, sample_rate=sample_rate, random_state=0
    )
    assert np.isfinite(np.concatenate(X)).all()


def test_snr_sets_noise_power():
    noisy, clean = (
        make_vehicle_signals(45, duration=1, snr=snr, random_state=0)[0] for snr in (10, 200)
    )
    ratios = [np.var(b) / np.var(a - b) for a, b in zip(noisy, clean, strict=True)]
    assert np.mean(10 * np.log10(ratios)) == pytest.approx(10, abs=1.5)


def test_classes_are_stable_across_seeds_and_need_multiple_states():
    X, y = make_vehicle_signals(135, random_state=0)
    X_new, y_new = make_vehicle_signals(90, random_state=1)
    train, test = map(CepstrumTransformer().transform, (X, X_new))

    def measure_accuracy(n_states):
        return GaussianHMMClassifier(n_states, mmi_iter=0).fit(train, y).score(test, y_new)

    assert measure_accuracy(1) + 0.1 < 0.9 < measure_accuracy(8)


@pytest.mark.parametrize(
    "options",
    [
        {"n_signals": 0},
        {"n_classes": 181},
        {"duration": 0},
        {"duration": 20_000},
        {"sample_rate": 100},
        {"snr": np.nan},
    ],
)
def test_invalid_parameter_is_named_in_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_vehicle_signals(**options)
