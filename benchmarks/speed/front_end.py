"""Time CepstrumTransformer beside librosa's MFCCs of the same frames, on one thread.

librosa runs at its fastest: float32, 40 bands and no padding. Its MFCCs are another
feature than the paper's cepstra, so each side is checked against a reference: the
paper's against NumPy, and the mel option against librosa with the same bands.
"""

import timeit
from functools import partial

import numpy as np
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits
lazy import librosa

from sklearn_seqhmm import CepstrumTransformer

SAMPLE_RATE_HZ, N_MELS, N_COEFFICIENTS = 8000, 40, 30
FRAME_LENGTHS = (160, 400, 2048)


def compute_numpy_cepstra(signal, frame_length=160, n_coefficients=N_COEFFICIENTS):
    """Compute the vehicle paper's cepstra (section 5.2) in plain NumPy."""
    n_frames, max_lag = len(signal) // frame_length, frame_length // 3
    frames = np.asarray(signal[: n_frames * frame_length], dtype=float)
    size = 2 * frame_length
    periodogram = np.abs(np.fft.rfft(frames.reshape(n_frames, -1), size)) ** 2
    autocorrelation = np.fft.irfft(periodogram)[:, :max_lag]
    u = np.arange(max_lag) / max_lag
    parzen = np.where(u <= 0.5, 1 - 6 * u**2 * (1 - u), 2 * (1 - u) ** 3)
    power = autocorrelation[:, :1]
    spectrum = 2 * np.fft.rfft(autocorrelation * parzen, size).real - power
    floor = np.where(power > 0, 1e-12 * power, 1)
    return np.fft.irfft(np.log(spectrum + floor))[:, 1 : n_coefficients + 1]


def compute_librosa_mfccs(signals, frame_length):
    return [
        librosa.feature.mfcc(
            y=signal,
            sr=SAMPLE_RATE_HZ,
            n_mfcc=N_COEFFICIENTS + 1,
            n_fft=frame_length,
            hop_length=frame_length,
            n_mels=N_MELS,
            htk=True,
            center=False,
        )[1:].T
        for signal in signals
    ]


def print_comparison(name, signals, frame_length, repeat_count):
    """Print one row: nanoseconds per frame, speed-ups, and how far results agree."""
    paper = CepstrumTransformer(frame_length=frame_length)
    mel = CepstrumTransformer(
        frame_length=frame_length, n_mels=N_MELS, sample_rate=SAMPLE_RATE_HZ, taper="hann"
    )
    calls = [
        partial(compute_librosa_mfccs, signals, frame_length),
        partial(paper.transform, signals),
        partial(mel.transform, signals),
    ]
    mfccs, cepstra, mel_cepstra = (np.concatenate(call()) for call in calls)
    frames = signals[0][: len(signals[0]) // frame_length * frame_length]
    frames = frames.reshape(-1, frame_length)[:100].astype(float)
    centred = frames - frames.mean(axis=1, keepdims=True)  # as the default does
    expected = compute_numpy_cepstra(centred.ravel(), frame_length)
    error = np.abs(cepstra[: len(expected)] - expected).max()
    if error > 1e-4 or mfccs.shape != cepstra.shape:
        raise SystemExit(f"The results differ for frames of {frame_length}.")
    agreement = np.corrcoef(mfccs.ravel(), mel_cepstra.ravel())[0, 1]
    # Interleaving makes any load affect all three calls.
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(repeat_count)]
    peer_ns, paper_ns, mel_ns = np.min(times, axis=0) * 1e9 / len(cepstra)
    print(
        f"{name:<12}{frame_length:>6}{peer_ns:>9.0f}{paper_ns:>8.0f}"
        f"{peer_ns / paper_ns:>7.1f}x"
        f"{mel_ns:>8.0f}{peer_ns / mel_ns:>7.1f}x{error:>10.0e}{agreement:>9.3f}"
    )


def report(frame_lengths=FRAME_LENGTHS, repeat_count=5, seed=0):
    noise = np.random.default_rng(seed).normal(size=8_000_000)
    samples = lfilter([1], [1, -1.5, 0.7], noise).astype(np.float32)
    print("Nanoseconds per frame, and speed-up over librosa; 8 million samples in all.")
    print(
        f"{'signals':<12}{'frame':>6}{'librosa':>9}{'paper':>8}{'':>8}{'mel':>8}{'':>8}"
        f"{'error':>10}{'mel corr':>9}"
    )
    with threadpool_limits(1):
        for count in (1, 200, 2000):
            name = f"{count} x {len(samples) // count}"
            for frame_length in frame_lengths:
                print_comparison(name, np.split(samples, count), frame_length, repeat_count)
