"""Score the README's pipeline when training and test files have various rates.

The 8 kHz clips are resampled, given white noise 60 dB below their power, and saved as
16-bit files.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from scipy.signal import resample_poly

from benchmarks.real_data import load_dataset, make_data_parser
from benchmarks.speed.front_end import SAMPLE_RATE_HZ
from sklearn_seqhmm import CepstrumTransformer, GaussianHMMClassifier

RATES = [SAMPLE_RATE_HZ, 16000, 44100, 48000]


def save_signals(signals, rate, output_directory):
    rng, paths = np.random.default_rng(0), []
    for index, signal in enumerate(signals):
        samples = resample_poly(signal / 32768, rate, SAMPLE_RATE_HZ)
        samples += rng.normal(0, 1e-3 * samples.std(), len(samples))
        paths.append(Path(output_directory) / f"{rate}_{index}.wav")
        soundfile.write(paths[-1], samples / max(abs(samples).max(), 1), rate)
    return np.array(paths)


def measure_accuracy(data, train_X, test_Xs):
    """Return the accuracy on each version of the test frames, over all splits."""
    scores = []
    for train, test in data.splits:
        model = GaussianHMMClassifier(n_jobs=-1).fit(train_X[train], data.y[train])
        scores.append(
            [np.nan if X is None else model.score(X[test], data.y[test]) for X in test_Xs]
        )
    return np.mean(scores, axis=0)


def compute_cepstra(transformer, paths):
    """Return the cepstra, or None if `transformer` rejects the files' sample rate."""
    try:
        return transformer.transform(paths)
    except ValueError:
        return None


def compare_rates(data, output_directory):
    files = [save_signals(data.X, rate, output_directory) for rate in RATES]
    print(f"{'max_frequency':>14}{'trained at':>11}", *(f"{rate:6}" for rate in RATES))
    for max_frequency in (None, 4000):
        for index, rate in enumerate(RATES):
            transformer = CepstrumTransformer(max_frequency=max_frequency, n_jobs=-1).fit(
                files[index]
            )
            frames = [compute_cepstra(transformer, paths) for paths in files]
            scores = measure_accuracy(data, frames[index], frames)
            print(f"{max_frequency!s:>14}{rate:11}", *(f"{s:6.3f}" for s in scores), flush=True)


if __name__ == "__main__":
    options = make_data_parser(__doc__.splitlines()[0], ["esc10", "fsdd"]).parse_args()
    for name in options.sets:
        print(name)
        with TemporaryDirectory() as output_directory:
            compare_rates(load_dataset(options.data, name), output_directory)
