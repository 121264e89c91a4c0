"""Cepstra against their definitions, and bit-identity across batches and layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, integrate, signal

from sklearn_seqhmm import CepstrumTransformer

MEL = {"n_mels": 40, "sample_rate": 8000, "taper": "hann"}
NOISE_FILTERS = {
    "white": lambda noise: noise,
    "red": lambda noise: signal.lfilter([1], [1, -0.95], noise),
    "resonant": lambda noise: signal.lfilter([1], [1, -1.9, 0.998], noise),
    "steep": lambda noise: signal.sosfilt(signal.butter(8, 0.1, output="sos"), noise),
    "echo": lambda noise: noise + np.roll(noise, 18),
    "tone": lambda noise: np.sin(0.7 * np.arange(len(noise))) + 1e-3 * noise,
}


def compute_cepstra(samples, **params):
    params.setdefault("remove_dc_offset", False)
    return CepstrumTransformer(**params).transform([samples])[0]


def compute_lag_weights(name, max_lag):
    u = np.arange(max_lag) / max_lag
    if name == "parzen":  # the cubic B-spline
        return 2 * (1 - u) ** 3 - np.maximum(1 - 2 * u, 0) ** 3
    return signal.get_window(name, 2 * max_lag + 1, fftbins=False)[max_lag:-1]


def apply_taper(frame, taper):
    return frame * signal.get_window(taper or "boxcar", 2 * len(frame))[1::2]


def compute_cosine_series(frame, max_lag, lag_window="parzen"):
    r = np.correlate(frame, frame, "full")[len(frame) - 1 :][:max_lag] / len(frame)
    return np.r_[r[0], 2 * (r * compute_lag_weights(lag_window, max_lag))[1:]]


def compute_reference_cepstrum(frame, max_lag, lag_window="parzen"):
    """Apply the trapezoid rule, on a grid 100 times finer than the kernel's first."""
    size = fft.next_fast_len(max(400 * max_lag, 4096))
    spectrum = fft.fft(compute_cosine_series(frame, max_lag, lag_window), size).real
    return fft.ifft(np.log(spectrum)).real


@pytest.mark.parametrize("taper", [None, "hann"])
@pytest.mark.parametrize("length", [7, 160, 255])
def test_remove_dc_offset_subtracts_frame_mean(rng, taper, length):
    frames = rng.normal(3, 1, (11, length))
    frames[4] = 0.1
    centred = (frames - frames.mean(axis=1, keepdims=True)) * (np.c_[:11] != 4)
    params = {"frame_length": length, "taper": taper, "energy": True}
    actual = compute_cepstra(frames.ravel(), remove_dc_offset=True, **params)
    assert_allclose(actual, compute_cepstra(centred.ravel(), **params), atol=1e-9)


def test_default_sizes_match_adaptive_quadrature(rng):
    frame = NOISE_FILTERS["resonant"](rng.normal(size=1000))[-160:]
    series = compute_cosine_series(frame, 53)

    def compute_integrand(w):
        return np.log(series @ np.cos(w * np.arange(53))) * np.cos(w * np.arange(1, 31))

    expected = integrate.quad_vec(compute_integrand, 0, np.pi)[0] / np.pi
    assert_allclose(compute_cepstra(frame), [expected], atol=1e-4, rtol=0)


@pytest.mark.parametrize("spectrum_type", NOISE_FILTERS)
@pytest.mark.parametrize(
    ("length", "max_lag", "lag_window", "taper"),
    [
        (160, None, "parzen", None),
        (160, 160, "parzen", "hann"),
        (160, 10, "bohman", "hann"),
        (255, 100, "bartlett", None),
        (400, None, "bohman", "hamming"),
        (7, None, "parzen", None),
        (1024, None, "parzen", None),
    ],
)
def test_cepstra_match_reference(rng, spectrum_type, length, max_lag, lag_window, taper):
    samples = NOISE_FILTERS[spectrum_type](rng.normal(size=9 * length))
    actual = compute_cepstra(
        samples, frame_length=length, max_lag=max_lag, lag_window=lag_window, taper=taper
    )
    expected = [
        compute_reference_cepstrum(apply_taper(frame, taper), max_lag or length // 3, lag_window)[
            1:31
        ]
        for frame in samples.reshape(9, length)
    ]
    assert_allclose(actual, expected, atol=1e-4, rtol=0)


@given(st.integers(3, 700), st.floats(0, 1), st.integers(1, 200), st.integers(0, 99))
def test_cepstra_match_reference_at_random_sizes(length, lag_fraction, n_coefficients, seed):
    max_lag = max(int(lag_fraction * length), 1)
    frame = NOISE_FILTERS["red"](np.random.default_rng(seed).normal(size=length))
    actual = compute_cepstra(
        frame, n_coefficients=n_coefficients, frame_length=length, max_lag=max_lag
    )
    expected = compute_reference_cepstrum(frame, max_lag)[1 : n_coefficients + 1]
    assert_allclose(actual, [expected], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("max_lag", "tolerance"), [(None, 0.02), (128, 0.003)])
def test_mel_cepstra_match_continuous_spectrum(rng, max_lag, tolerance):
    frame = NOISE_FILTERS["red"](rng.normal(size=1024))
    windowed, size = apply_taper(frame, "hann"), 2**16
    if max_lag is None:
        spectrum = np.abs(fft.rfft(windowed, size)) ** 2
    else:
        spectrum = fft.rfft(compute_cosine_series(windowed, max_lag), size).real
    mels = np.linspace(0, 2595 * np.log10(1 + 4000 / 700), 22)
    edges, hertz = 700 * (10 ** (mels / 2595) - 1), fft.rfftfreq(size, 1 / 8000)
    bands = [
        np.average(spectrum, weights=np.interp(hertz, band_edges, [0, 1, 0]))
        for band_edges in sliding_window_view(edges, 3)
    ]
    params = {**MEL, "n_mels": 20, "frame_length": 1024, "max_lag": max_lag}
    expected = fft.dct(np.log(bands))[1:13] / (2 * 20)
    actual = compute_cepstra(frame, n_coefficients=12, **params)
    assert_allclose(actual, [expected], atol=tolerance, rtol=0)


def test_narrow_mel_bands_are_nonempty():
    impulse = np.eye(64)[20]  # its spectrum is flat
    actual = compute_cepstra(impulse, frame_length=64, n_mels=128, sample_rate=44100)
    assert_allclose(actual, 0, atol=1e-9)


@pytest.mark.parametrize("params", [{}, MEL])
@pytest.mark.parametrize("gain", [1e-300, 1e-200, 1e-6, -1, 1e6, 1e200, 1e304])
def test_cepstra_are_invariant_to_gain(rng, params, gain):
    samples = NOISE_FILTERS["resonant"](rng.normal(size=2000))
    samples[400:900] = 0
    expected = compute_cepstra(samples, energy=True, **params)
    assert_allclose(compute_cepstra(gain * samples, energy=True, **params), expected, atol=1e-8)


@pytest.mark.parametrize("params", [{}, MEL])
def test_silence_gives_zeros(rng, params):
    assert not compute_cepstra(np.zeros(800), energy=True, deltas=2, **params).any()
    actual = compute_cepstra(np.r_[rng.normal(size=160), np.zeros(320)], energy=True, **params)
    assert not actual[1:, 1:].any()
    assert_allclose(actual[:, 0], [0, np.log(1e-12), np.log(1e-12)])


@pytest.mark.parametrize("taper", [None, "hann"])
@pytest.mark.parametrize("value", [5e-324, 1.0, np.finfo(float).max])
def test_constant_and_alternating_signals_are_finite(taper, value):
    for signs in (np.ones(4096), (-1.0) ** np.arange(4096)):
        actual = compute_cepstra(value * signs, frame_length=4096, taper=taper, energy=True)
        assert np.isfinite(actual).all()


def test_energy_mean_and_deltas_match_reference(rng):
    samples = rng.normal(size=(12, 160)) * 10 ** rng.uniform(-2, 2, (12, 1))
    static = np.array([compute_reference_cepstrum(frame, 53)[:31] for frame in samples])
    static[:, 0] -= static[:, 0].max()
    static[:, 1:] -= static[:, 1:].mean(axis=0)
    first = signal.savgol_filter(static, 5, 1, deriv=1, axis=0, mode="nearest")
    second = signal.savgol_filter(first, 5, 1, deriv=1, axis=0, mode="nearest")
    actual = compute_cepstra(samples.ravel(), energy=True, subtract_mean=True, deltas=2)
    assert_allclose(actual, np.hstack([static, first, second]), atol=1e-4)


@pytest.mark.parametrize("hop", [1, 37, 160, 333])
def test_frames_are_independent_within_batch(rng, hop):
    # Some of these frames need a finer grid than the others in their batch.
    samples = np.concatenate(
        [apply_filter(rng.normal(size=300)) for apply_filter in NOISE_FILTERS.values()]
    )
    params = {"lag_window": "bartlett", "taper": "hann"}
    frames = sliding_window_view(samples, 160)[::hop][:200]
    expected = [compute_cepstra(frame, **params)[0] for frame in frames]
    assert_array_equal(compute_cepstra(samples, hop_length=hop, **params)[:200], expected)


def test_cepstra_are_bit_identical_across_batches_and_threads(rng):
    X = [rng.normal(size=n) for n in [600_000, *rng.integers(160, 2000, 300)]]
    params = {"energy": True, "subtract_mean": True, "deltas": 1, "hop_length": 80}
    params["remove_dc_offset"] = True
    batch_results = CepstrumTransformer(n_jobs=3, **params).transform(X)
    for samples, actual in zip(X, batch_results, strict=True):
        assert_array_equal(actual, compute_cepstra(samples, **params))


@pytest.mark.parametrize("dtype", ["i2", ">i2", "i4", "i8", "f4", ">f4", ">f8", "g"])
def test_cepstra_are_bit_identical_across_dtypes_and_layouts(rng, dtype):
    samples = rng.choice([-32768, 32767, 5], 1000)
    expected = compute_cepstra(samples.astype(float))
    typed = samples.astype(dtype)
    unaligned = np.frombuffer(b"." + typed.tobytes(), dtype, offset=1)
    for layout in (typed, np.repeat(typed, 2)[::2], typed[::-1].copy()[::-1], unaligned):
        assert_array_equal(compute_cepstra(layout), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("value", "description"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("position", [0, 80, 162, 170, 400, 562, 590, 649])
def test_non_finite_sample_raises(rng, dtype, value, description, position):
    X = rng.normal(size=(3, 650)).astype(dtype)
    X[1, position] = value
    with pytest.raises(ValueError, match=f"Signal 1 holds {description} at sample {position}"):
        CepstrumTransformer(frame_length=163, hop_length=200).transform(X)


@given(
    hop=st.sampled_from([5, 16, 32, 45, 100]),
    deltas=st.integers(0, 2),
    mel=st.booleans(),
    length=st.integers(32, 600),
    cuts=st.lists(st.integers(0, 600), max_size=40),
)
def test_stream_is_bit_identical_to_transform(hop, deltas, mel, length, cuts):
    samples = np.random.default_rng(length).normal(size=length)
    transformer = CepstrumTransformer(
        6, frame_length=32, hop_length=hop, deltas=deltas, **(MEL if mel else {})
    )
    stream = transformer.start_stream()
    for chunks in (np.split(samples, sorted(cuts)), samples[:, None]):
        actual = [*map(stream.update, chunks), stream.flush()]
        assert_array_equal(np.concatenate(actual), transformer.transform([samples])[0])
