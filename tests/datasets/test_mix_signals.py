import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_seqhmm.datasets import mix_signals

FREQUENCY_BINS = {"van": 30, "bus": 10, "tram": 20}


@pytest.fixture
def tones(rng):
    """Return signals of one frequency per class, at random gains, and their labels."""
    y = list(FREQUENCY_BINS) * 20
    phase = 2 * np.pi * np.arange(200) / 200
    return [10 ** rng.uniform(-200, 200) * np.sin(FREQUENCY_BINS[k] * phase) for k in y], y


def measure_class_powers(mixtures):
    return 2 * np.abs(np.fft.rfft(np.stack(mixtures))[:, [10, 20, 30]] / 200) ** 2


def test_default_pairs_each_recording_at_equal_power(tones):
    mixtures, Y = mix_signals(*tones, random_state=0)
    assert_allclose(measure_class_powers(mixtures), Y, atol=1e-12)
    assert (Y.sum(axis=1) == 2).all()
    assert Y[np.arange(60), np.unique(tones[1], return_inverse=True)[1]].all()
    assert len(np.unique(Y, axis=0)) == 3


def test_mixture_sizes_are_balanced(tones):
    mixtures, Y = mix_signals(*tones, n_sources=(1, 3), n_mixtures=90, random_state=0)
    assert np.bincount(Y.sum(axis=1)).tolist() == [0, 30, 30, 30]
    assert_allclose(measure_class_powers(mixtures), Y, atol=1e-12)


def test_levels_span_level_spread(tones):
    mixtures, _ = mix_signals(*tones, n_sources=3, level_spread=10, random_state=0)
    level_ranges = np.ptp(10 * np.log10(measure_class_powers(mixtures)), axis=1)
    assert level_ranges.min() < 3
    assert 8 < level_ranges.max() <= 10


def test_random_state_determines_mixtures_and_input_is_unchanged(rng):
    X, y = rng.normal(size=(12, 50)), np.arange(12) % 4
    original = X.copy()
    first, repeated, reseeded = (
        np.stack(mix_signals(X, y, random_state=seed)[0]) for seed in (0, 0, 1)
    )
    assert_array_equal(first, repeated)
    assert not np.array_equal(first, reseeded)
    assert_array_equal(X, original)


def test_full_scale_pcm_does_not_overflow():
    X = [np.full(9, -32768, np.int16), np.zeros(9, np.uint8)]
    assert_allclose(np.stack(mix_signals(X, [0, 1])[0]), -2)


def test_longer_recording_contributes_loudest_span():
    X = [[1.0, 1, 1, 1], [0.0, 0, 0, 0, 0, 3, -3, 3, -3, 1]]
    assert_allclose(np.stack(mix_signals(X, [0, 1])[0]), [[2, 0, 2, 0]] * 2)


def test_silent_recording_is_excluded(rng):
    X = rng.normal(size=(3, 50)) * [[1], [0], [1]]
    with pytest.warns(UserWarning, match="1 of the 3 .* signal 1"):
        _, Y = mix_signals(X, ["a", "b", "c"])
    assert Y.tolist() == [[1, 0, 1]] * 2
    with pytest.raises(ValueError, match="Every signal is silent"):
        mix_signals(0 * X, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_sources": 4}, "needs 4 classes"),
        ({"n_sources": 0}, "n_sources"),
        ({"n_sources": (3, 1)}, "n_sources"),
        ({"n_sources": (1, 2, 3)}, "min, max"),
        ({"n_mixtures": 0}, "n_mixtures"),
        ({"level_spread": -1}, "level_spread"),
    ],
)
def test_invalid_parameter_raises(tones, options, message):
    with pytest.raises(ValueError, match=message):
        mix_signals(*tones, **options)
