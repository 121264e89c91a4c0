"""Propagation of a signal's sample rate, and resampling in the estimators."""

import copy
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import firwin, resample, resample_poly
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_seqhmm import (
    CepstrumTransformer,
    GaussianHMMClassifier,
    MultiSourceClassifier,
    start_stream,
)
from sklearn_seqhmm._data.audio import resampling
from sklearn_seqhmm.datasets import Signal, mix_signals


def make_noisy_tones(rng, rate, frequencies, count=8, level=0.4):
    """Return one-second tones in noise whose density is the same at every rate."""
    y = np.tile(np.arange(len(frequencies)), count)
    phases = 2 * np.pi * np.outer(np.take(frequencies, y), np.arange(rate) / rate)
    noise = rng.normal(0, np.sqrt(rate / 8000), phases.shape)
    samples = 0.02 * (level * np.sin(phases + rng.uniform(0, 7, (len(y), 1))) + noise)
    return [Signal(x, rate) for x in samples], y


def resample_signals(signals, rate):
    return [Signal(resample(np.asarray(x), rate), rate) for x in signals]


def make_classifier(**params):
    return make_pipeline(CepstrumTransformer(**params), GaussianHMMClassifier(2))


def test_array_operations_preserve_or_reset_sample_rate():
    signal = Signal(np.arange(12.0), 48000)
    for preserved in [
        signal[2:9],
        signal[..., 1:],
        2 * signal + np.ones(12),
        signal.astype("f4"),
        signal[:, None],
        np.concatenate([signal, signal[:3]]),
        np.pad(signal, 2),
        np.stack([signal, signal])[1],
        copy.deepcopy(signal),
        pickle.loads(pickle.dumps(signal)),
        train_test_split([signal, signal])[0][0],
    ]:
        assert preserved.sample_rate == 48000
    for subsampled in [signal[::2], signal[::-1], signal[[0, 5]], signal[signal > 3]]:
        assert type(subsampled) is np.ndarray
    for reshaped in [signal.repeat(2), signal.reshape(4, 3).mean(axis=1)]:
        assert getattr(reshaped, "sample_rate", None) is None
    assert type(signal.max()) is type(signal[0]) is np.float64
    with pytest.raises(ValueError, match="cannot be joined"):
        np.concatenate([signal, Signal(signal, 8000)])


def test_sample_rate_is_preserved_in_worker_processes():
    signal = Signal(np.zeros(400_000), 44100)  # large enough to be memory-mapped
    rates = joblib.Parallel(2)(joblib.delayed(getattr)(signal, "sample_rate") for _ in "ab")
    assert rates == [44100] * 2


def test_joblib_hash_includes_sample_rate():
    samples, rates = np.arange(9.0), [None, 8000, 8000.5, 48000]
    signals = [Signal(samples, rate) for rate in rates]
    assert len(set(map(joblib.hash, signals))) == len(rates)
    signals[3].sample_rate = 8000.0
    assert joblib.hash(signals[3]) == joblib.hash(signals[1])
    assert {type(signal) for signal in signals} == {Signal}


@pytest.mark.parametrize("rate", [None, 44100, 99.5])
def test_skops_preserves_sample_rate(rate):
    skops = pytest.importorskip("skops.io")
    content = skops.dumps([Signal(np.arange(5.0), rate)])
    (loaded,) = skops.loads(content, trusted=skops.get_untrusted_types(data=content))
    assert (type(loaded), loaded.sample_rate) == (Signal, rate)
    assert_array_equal(loaded, np.arange(5.0))


@pytest.mark.parametrize("is_dask_first", [False, True])
def test_dask_tokens_and_serialization_include_sample_rate(is_dask_first):
    pytest.importorskip("distributed")
    code = f"""
import numpy as np
if {is_dask_first}:
    from distributed.protocol import serialize
    serialize(np.zeros(3))
from sklearn_seqhmm.datasets import Signal
signal = Signal(np.zeros(3), 22050)
from dask.base import tokenize
from distributed.protocol import deserialize, serialize
assert tokenize(signal) == tokenize(signal.copy()) != tokenize(Signal(signal, 8000))
assert deserialize(*serialize(signal)).sample_rate == 22050
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 48000])
def test_low_tones_are_classified_at_any_rate(rng, rate):
    frequencies = [180, 240, 300]
    model = make_classifier().fit(*make_noisy_tones(rng, rate, frequencies, level=0.7))
    assert model.score(*make_noisy_tones(rng, rate, frequencies, level=0.7)) == 1
    assert len(model[0].transform([np.zeros(rate)])[0]) == 50


@pytest.mark.parametrize("frequencies", [[5000, 6000], [9000, 12000], [17000, 22000]])
def test_features_cover_full_band(rng, frequencies):
    X, X_test = (
        make_noisy_tones(rng, 48000, frequencies, level=1),
        make_noisy_tones(rng, 48000, frequencies, level=1),
    )
    assert make_classifier().fit(*X).score(*X_test) == 1
    assert make_classifier(max_frequency=4000).fit(*X).score(*X_test) < 0.9


def test_low_band_cepstra_match_8_khz_cepstra(rng):
    narrow = make_noisy_tones(rng, 8000, [300, 2000], 1, level=1)[0]
    expected = CepstrumTransformer().transform(narrow)[0].mean(axis=0)
    wide = [x + rng.normal(0, 0.003, 48000) for x in resample_signals(narrow, 48000)]
    for params, width in [({}, 38), ({"max_frequency": 4000}, 30)]:
        actual = CepstrumTransformer(**params).transform(wide)[0]
        assert actual.shape == (50, width)
        assert_allclose(actual.mean(axis=0)[:30], expected, atol=0.02)
    assert CepstrumTransformer(13).transform(wide)[0].shape == (50, 13)


@pytest.mark.parametrize(("rate", "other_rate"), [(24000, 32000), (8000, 44100), (44100, 48000)])
def test_predictions_are_independent_of_sample_rate(rng, rate, other_rate):
    model = make_classifier().fit(*make_noisy_tones(rng, rate, [180, 240, 3000]))
    X_test, _ = make_noisy_tones(rng, rate, [180, 240, 3000])
    assert model[0].sample_rate_ == rate
    assert_array_equal(model.predict(resample_signals(X_test, other_rate)), model.predict(X_test))


def test_max_frequency_removes_roll_off_dependence(rng):
    noise = rng.normal(size=80000)
    steep = np.convolve(noise, firwin(301, 3800, fs=8000), "same")
    X = [Signal(noise, 8000), Signal(resample_poly(steep, 6, 1), 48000)]

    def measure_difference(front_end):
        first, second = front_end.transform(X)
        return abs((first - second).mean(axis=0)).max()

    assert measure_difference(CepstrumTransformer()) > 0.1
    assert measure_difference(CepstrumTransformer(max_frequency=4000)) < 0.02


@pytest.mark.parametrize(("rate", "n_missing"), [(44100, 2), (22050, 5), (8000, 8)])
def test_transform_masks_bands_above_nyquist(rng, rate, n_missing):
    X, y = make_noisy_tones(rng, 48000, [200, 900])
    model = make_classifier(energy=True, deltas=1).fit(X, y)
    low_rate_signals = resample_signals(X, rate)
    assert_array_equal(model.predict(low_rate_signals), y)
    full, masked = model[0].transform([X[0], low_rate_signals[0]])
    is_missing = np.tile(np.arange(39) >= 39 - n_missing, 2)
    assert np.isnan(masked[:, is_missing]).all()
    assert_allclose(masked[:, ~is_missing], full[:, ~is_missing], atol=0.1)


@pytest.mark.parametrize(
    ("params", "rate"), [({"n_mels": 40}, 16000), ({"frame_length": 512}, 22050), ({}, 6000)]
)
def test_missing_band_in_cepstrum_raises(rng, params, rate):
    X, y = make_noisy_tones(rng, 32000, [200, 900])
    transformer, signals = (CepstrumTransformer(**params).fit(X), resample_signals(X, rate))
    message = f"at {rate} Hz.*max_frequency={rate // 2}"
    with pytest.raises(ValueError, match=f"Signal 1 is {message}"):
        transformer.transform([X[0], signals[0]])
    with pytest.raises(ValueError, match=message):
        transformer.start_stream().update(signals[0])
    assert make_classifier(**params, max_frequency=rate / 2).fit(X, y).score(signals, y) == 1


def test_transform_accepts_missing_band_without_training_power(rng):
    X, y = make_noisy_tones(rng, 8000, [200, 900], 20)
    model = make_classifier(n_mels=40).fit(resample_signals(X, 32000), y)
    assert model.score(resample_signals(X, 16000), y) == 1
    refitted = CepstrumTransformer(n_mels=40).fit(resample_signals(X, 32000))
    assert_array_equal(refitted.training_spectra_, model[0].training_spectra_)


def test_multi_source_detectors_reject_missing_band(rng):
    X, y = make_noisy_tones(rng, 16000, [200, 900], 2, level=2)
    X, low_rate_signals = [x[:4000] for x in X], resample_signals(X, 8000)
    for transformer in (None, CepstrumTransformer()):
        model = MultiSourceClassifier(transformer, max_sources=1).fit(X, y)
        with pytest.raises(ValueError, match="max_frequency"):
            model.predict(low_rate_signals)


def test_stream_warns_after_fit_without_rate(rng):
    signal = make_noisy_tones(rng, 22050, [200], 1)[0][0]
    stream = CepstrumTransformer().fit([np.asarray(signal)]).start_stream()
    with pytest.warns(UserWarning, match="22050 Hz.*sample_rate") as caught:
        stream.update(signal)
    assert caught[0].filename == __file__
    stream.update(signal)  # only the first chunk warns


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rates", [(44100, 8000), (48000, 44100), (8000, 22050)])
def test_resampling_preserves_tones_and_digital_silence(rates, dtype):
    rate, new_rate = rates

    def make_tone(sample_rate):
        frequency = 0.95 * min(rates) / 2
        return np.sin(2 * np.pi * frequency * np.arange(sample_rate) / sample_rate)

    samples = np.concatenate([make_tone(rate), np.full(rate, 0.25), make_tone(rate)])
    output = resampling.resample(Signal(samples.astype(dtype), rate), new_rate)
    tone, silence, _ = np.split(np.asarray(output), 3)
    assert_allclose(tone[500:-500], make_tone(new_rate)[500:-500], atol=5e-3)
    assert_array_equal(silence[130:-130], 0.25)


def test_mixed_and_unknown_rates_determine_frame_counts(rng):
    low, high = (make_noisy_tones(rng, rate, [200], 1)[0][0] for rate in (16000, 48000))
    fitted = CepstrumTransformer(frame_length=400).fit([high, low])
    assert fitted.sample_rate_ == 16000
    assert [len(x) for x in fitted.transform([low, high, np.asarray(high)])] == [40, 40, 120]
    without_rate = CepstrumTransformer(frame_length=400).fit([np.asarray(low)])
    assert without_rate.sample_rate_ is None
    with pytest.warns(UserWarning, match="16000 Hz.*sample_rate"):
        assert_array_equal(without_rate.transform([low])[0], fitted.transform([low])[0])
    with_default_rate = CepstrumTransformer(frame_length=400, sample_rate=48000).fit([low])
    assert_array_equal(
        with_default_rate.transform([np.asarray(high)])[0], fitted.transform([high])[0]
    )
    narrow = CepstrumTransformer(frame_length=400, hop_length=200, max_frequency=2000)
    assert narrow.fit_transform([low])[0].shape == (79, 15)
    with pytest.raises(ValueError, match="max_frequency needs sample_rate"):
        narrow.fit([np.asarray(low)])


@pytest.mark.parametrize("rate", [8000, 44100])
@pytest.mark.parametrize("params", [{}, {"taper": "hann", "energy": True}, {"n_mels": 40}])
def test_cepstra_are_invariant_to_dc_offset(rng, rate, params):
    signal = Signal(rng.normal(0, 1e-3, rate), rate)
    signal[rate // 4 : rate // 2] = 0
    transformer = CepstrumTransformer(**params).fit([Signal(signal, 8000)])
    clean, shifted = transformer.transform([signal, signal + 0.01])
    assert_allclose(shifted, clean, atol=1e-5)
    assert not shifted[15:22, 1:].any()
    transformer.set_params(remove_dc_offset=False)
    assert abs(transformer.transform([signal + 0.01])[0] - clean).max() > 0.3


def test_paths_are_accepted_as_signals(tmp_path, rng):
    X, y = make_noisy_tones(rng, 16000, [200, 900], 6)
    paths = [tmp_path / f"{i}.wav" for i in range(len(X))]
    for path, signal in zip(paths, X, strict=True):
        soundfile.write(path, signal, 16000, "FLOAT")
    model = make_classifier().fit(np.array(list(map(str, paths))), y)
    assert model[0].sample_rate_ == 16000
    assert_allclose(model.decision_function(paths), model.decision_function(X), atol=1e-4)
    assert_array_equal(MultiSourceClassifier().fit(paths, y).predict(paths).argmax(1), y)
    with pytest.raises(ValueError, match=r"one path.*\[X\]"):
        model.predict(str(paths[0]))
    with pytest.raises(FileNotFoundError, match="absent"):
        model.predict([tmp_path / "absent.wav"])
    soundfile.write(paths[9], X[0][:100], 16000)
    with pytest.raises(ValueError, match=r"9\.wav has 100 samples at 16000 Hz"):
        model.predict(paths)


@pytest.mark.parametrize("size", [37, 1000])
@pytest.mark.parametrize(
    ("rate", "params"),
    [
        (16000, {}),
        (44100, {}),
        (12000, {"deltas": 1}),
        (16000, {"max_frequency": 3000, "deltas": 1}),
    ],
)
def test_stream_matches_transform_at_any_rate(rng, size, rate, params):
    transformer = CepstrumTransformer(**params).fit(make_noisy_tones(rng, 16000, [200], 1)[0])
    signal = make_noisy_tones(rng, rate, [200], 1)[0][0]
    for model in (transformer, CepstrumTransformer(**params)):
        stream = model.start_stream()
        for _ in range(2):
            chunks = [signal[t : t + size, None] for t in range(0, rate, size)]
            frames = np.concatenate([*map(stream.update, chunks), stream.flush()])
            assert_allclose(frames, model.transform([signal])[0], atol=1e-9)
    stream.update(signal[:10])
    with pytest.raises(ValueError, match="chunk is at 8000 Hz"):
        stream.update(Signal(signal, 8000))


def test_mixtures_are_resampled_to_fitted_rate(rng):
    X, y = make_noisy_tones(rng, 32000, [180, 260, 1000], level=2)
    X_test, y_test = make_noisy_tones(rng, 48000, [180, 260, 1000], 4, level=2)
    model = MultiSourceClassifier().fit([*X, X_test[0]], [*y, y_test[0]])
    mixtures, present = mix_signals(X_test, y_test, n_sources=(1, 2), random_state=0)
    assert (model.sample_rate_, mixtures[0].sample_rate) == (32000, 48000)
    assert model.score(mixtures, present) > 0.9
    assert mix_signals([X[0], X_test[1]], [0, 1])[0][0].sample_rate == 32000


def test_frozen_steps_support_streaming_and_multi_source(rng):
    X, y = make_noisy_tones(rng, 8000, [200, 900], 4)
    model = make_classifier().fit(X, y)
    for frozen in (FrozenEstimator(model), make_pipeline(FrozenEstimator(model[:1]), model[1])):
        assert_allclose(start_stream(frozen).update(X[0]), model.predict_proba(X[:1])[0])
    for front_end in (model[0], model[:1]):
        classifier = MultiSourceClassifier(FrozenEstimator(front_end)).fit(X, y)
        assert_array_equal(classifier.predict(X).argmax(axis=1), y)
