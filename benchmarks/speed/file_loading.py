"""Time the path from audio files to cepstra, beside librosa's load and MFCCs.

The files are 44.1 kHz. At 8 kHz the transformer is the README's; at the native rate it
has its defaults. librosa gets the same frames, 40 bands, no padding and no deltas.
Times are milliseconds per file. `load_audio_folder` reads the files.
"""

from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits
lazy import librosa
lazy import soundfile

from benchmarks.timing import measure_interleaved
from sklearn_seqhmm import CepstrumTransformer
from sklearn_seqhmm.datasets import Signal, load_audio_folder

FILE_RATE_HZ = 44_100
README_PARAMS = {"taper": "hann", "energy": True, "deltas": 1, "hop_length": 80}
# By analysis rate: the transformer's parameters, and the frame and hop lengths.
ANALYSES = {8000: ({"n_coefficients": 20, **README_PARAMS}, 160, 80), FILE_RATE_HZ: ({}, 882, 882)}
TOTAL_SECONDS = 64  # of audio in each directory, unless that is under MIN_FILE_COUNT
MIN_FILE_COUNT = 4


def write_files(directory, suffix, seconds, channel_count):
    noise = np.random.default_rng(0).normal(size=(seconds * FILE_RATE_HZ, channel_count))
    samples = lfilter([0.02], [1, -1.5, 0.7], noise, axis=0)
    file_count = max(TOTAL_SECONDS // seconds, MIN_FILE_COUNT)
    paths = [directory / "noise" / f"{index}.{suffix}" for index in range(file_count)]
    paths[0].parent.mkdir()
    soundfile.write(paths[0], samples, FILE_RATE_HZ)
    for path in paths[1:]:
        paths[0].copy(path)
    return paths


def compute_librosa_mfccs(paths, rate):
    _, frame_length, hop_length = ANALYSES[rate]
    compute_mfccs = partial(
        librosa.feature.mfcc, sr=rate, n_fft=frame_length, hop_length=hop_length
    )
    signals = (librosa.load(path, sr=rate)[0] for path in paths)
    return [compute_mfccs(y=y, n_mels=40, center=False).T for y in signals]


def compute_cepstra(transformer, paths):
    rate, n_jobs = transformer.sample_rate_, transformer.n_jobs
    signals = load_audio_folder(paths[0].parents[1], rate, n_jobs=n_jobs).data
    return transformer.transform(signals)


def measure_milliseconds(paths, rate):
    """Return the times of librosa, and of one and two threads."""
    calls = {"librosa": partial(compute_librosa_mfccs, paths, rate)}
    for n_jobs in (1, 2):
        transformer = CepstrumTransformer(**ANALYSES[rate][0], n_jobs=n_jobs)
        transformer.fit([Signal(np.zeros(rate), rate)])
        calls[n_jobs] = partial(compute_cepstra, transformer, paths)
    if len({len(call()[0]) for call in calls.values()}) > 1:
        raise SystemExit(f"The frame counts differ for {paths[0].name} at {rate} Hz.")
    return [
        1e3 * time / len(paths) for time in measure_interleaved(calls, budget_seconds=1).values()
    ]


def report():
    headers = "format", "seconds", "rate", "librosa", "1 thread", "speedup"
    print(*(f"{header:>9}" for header in (*headers, "2 threads", "scaling")))
    for suffix, seconds in product(["wav", "flac", "mp3"], [1, 4, 60]):
        with TemporaryDirectory() as directory, threadpool_limits(1):
            paths = write_files(Path(directory), suffix, seconds, 1)
            for rate in ANALYSES:
                peer, single, double = measure_milliseconds(paths, rate)
                figures = peer, single, peer / single, double, single / double
                print(
                    f"{suffix:>9} {seconds:9} {rate:9}",
                    *(f"{figure:9.2f}" for figure in figures),
                    flush=True,
                )
