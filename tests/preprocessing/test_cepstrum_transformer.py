"""Input validation and streaming of `CepstrumTransformer`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sklearn_seqhmm import CepstrumTransformer


@pytest.fixture
def signals(rng):
    return rng.integers(-100, 100, (3, 500)).astype(float)


def test_output_is_3d_only_for_2d_input(signals):
    transformer = CepstrumTransformer()
    expected = transformer.transform(signals)
    assert expected.shape == (3, 3, 30)
    assert_array_equal(transformer.transform(pd.DataFrame(signals)), expected)
    assert_array_equal(transformer.transform(np.asfortranarray(signals)), expected)
    collections = [
        list(signals),
        signals.tolist(),
        iter(signals),
        pd.Series(list(signals), index=[7, 2, 5]),
        [pd.Series(row, dtype="Int64") for row in signals],
    ]
    for X in collections:
        actual = transformer.fit_transform(X)
        assert (actual.shape, actual.dtype) == ((3,), object)
        assert_array_equal(np.stack(actual), expected)


def test_uint8_pcm_is_centred_at_128(signals):
    transform = CepstrumTransformer().transform
    assert_array_equal(transform((signals + 128).astype(np.uint8)), transform(signals))


@pytest.mark.parametrize("method", ["fit", "transform"])
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(500), r"pass \[X\]"),
        ([0.5] * 500, r"pass \[X\]"),
        ([], "no signals"),
        (None, "list of 1-D signals"),
        ({"a": np.ones(500)}, "not a dict"),
        (sparse.csr_array(np.ones((2, 500))), "dense"),
        ("recordings", "one path.* load_audio_folder"),
        ([np.ones(500), np.ones(159)], "Signal 1 has 159 samples, .* frame of 160"),
        ([np.ones(500), []], "Signal 1 is empty"),
        (np.ones((500, 2)), r"pass X\.T"),
        ([np.ones(500), np.ones((500, 2))], r"Signal 1 .* \(500, 2\).* channels"),
        ([np.ones(500, complex)], "Signal 0 must hold real numbers"),
        ([[1.0] * 500 + [None]], "Signal 0 holds NaN at sample 500"),
        ([[1.0] * 500 + [pd.NA]], "Signal 0 is not a run of numbers"),
        ([np.ma.masked_equal(np.arange(500), 3)], "Signal 0 has masked samples"),
    ],
)
def test_invalid_signals_raise(method, X, message):
    with pytest.raises(ValueError, match=message):
        getattr(CepstrumTransformer(), method)(X)


@pytest.mark.parametrize(
    "params",
    [
        {"n_coefficients": 0},
        {"frame_length": 0.025},
        {"frame_length": 10**9},
        {"hop_length": 0},
        {"max_lag": 161},
        {"lag_window": "hann"},
        {"taper": "parzen"},
        {"energy": "no"},
        {"deltas": 3},
        {"n_mels": 40},
        {"n_mels": 30, "sample_rate": 8000},
        {"sample_rate": 0, "n_mels": 40},
    ],
)
def test_invalid_parameter_error_names_parameter(signals, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        CepstrumTransformer(**params).fit(signals)


def test_pipeline_supports_clone_pickle_and_set_output(signals):
    original = signals.copy()
    pipeline = make_pipeline(CepstrumTransformer(12, deltas=1))
    expected = pipeline.fit_transform(signals)
    copy = clone(pipeline).set_output(transform="pandas").fit(signals)
    assert_array_equal(pickle.loads(pickle.dumps(copy)).transform(signals), expected)
    assert_array_equal(signals, original)


@pytest.mark.parametrize("name", ["energy", "subtract_mean"])
def test_stream_rejects_whole_signal_options(name):
    with pytest.raises(ValueError, match=f"{name}=True needs the whole signal"):
        CepstrumTransformer(**{name: True}).start_stream()


@pytest.mark.parametrize("invalid_chunk", [[1.0, np.nan], np.ones((400, 2)), ["a"], 1.0])
def test_invalid_chunk_leaves_stream_unchanged(signals, invalid_chunk):
    transformer = CepstrumTransformer(deltas=1)
    stream = transformer.start_stream()
    actual = []
    for chunk in signals:
        actual.append(stream.update(chunk))
        with pytest.raises(ValueError, match="The chunk"):
            stream.update(invalid_chunk)
    expected = transformer.transform([signals.ravel()])[0]
    assert_array_equal(np.concatenate([*actual, stream.flush()]), expected)


def test_stream_is_isolated_from_caller_mutations(signals):
    transformer = CepstrumTransformer(deltas=1, hop_length=50)
    expected = transformer.transform([signals.ravel()])[0]
    stream = transformer.start_stream()
    transformer.set_params(frame_length=64)
    buffer, actual = np.empty(100), []
    for buffer[:] in signals.reshape(-1, 100):
        frames = stream.update(buffer)
        actual.append(frames.copy())
        frames[:] = np.nan
    assert_array_equal(np.concatenate([*actual, stream.flush()]), expected)


def test_stream_buffers_only_delta_context(rng):
    stream = CepstrumTransformer(deltas=2).start_stream()
    assert stream.flush().shape == (0, 90)
    counts = [len(stream.update(rng.normal(size=160))) for _ in range(500)]
    assert counts == [0] * 4 + [1] * 496
    assert len(pickle.dumps(stream)) < 10 * 90 * 8
    assert len(stream.flush()) == 4
