"""Classify motion and other short series at the defaults, beside MiniRocket.

Both see the archives' own splits, on one thread. MiniRocket needs aeon; its figure is
the mean of three seeds, and its compilation is not timed. Seconds are for fitting and
predicting.
"""

from importlib.util import find_spec
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits
lazy from aeon.classification.convolution_based import MiniRocketClassifier

from benchmarks.real_data import load_dataset, make_data_parser
from sklearn_seqhmm import FisherHMMClassifier, GaussianHMMClassifier

MOTION_DATASETS = [
    "basic_motions",
    "epilepsy",
    "ering",
    "racket_sports",
    "uwave",
    "gun_point",
    "wiimote_pickup",
]
OTHER_DATASETS = ["arrow_head", "osu_leaf", "italy_power"]


def measure_accuracy(model, X, data):
    """Return the accuracy and the seconds."""
    ((train, test),), start = data.splits, perf_counter()
    accuracy = model.fit(X[train], data.y[train]).score(X[test], data.y[test])
    return accuracy, perf_counter() - start


def measure_minirocket(data):
    """Measure MiniRocket, which takes channels first and zero-padded lengths."""
    max_length = max(map(len, data.X))
    X = np.array([np.pad(x.T, [(0, 0), (0, max_length - len(x))]) for x in data.X], float)
    runs = [measure_accuracy(MiniRocketClassifier(random_state=i), X, data) for i in range(3)]
    accuracies, seconds = zip(*runs, strict=True)
    return np.mean(accuracies), min(seconds)


def main():
    options = make_data_parser(__doc__, MOTION_DATASETS + OTHER_DATASETS).parse_args()
    models = [FisherHMMClassifier(), GaussianHMMClassifier()]
    names = [type(model).__name__ for model in models]
    names += ["MiniRocket"] * bool(find_spec("aeon"))
    print(" " * 16 + "".join(f"{name:>24}" for name in names))
    errors = np.zeros(len(names))
    for name in options.sets:
        data = load_dataset(options.data / "motion", name)
        with threadpool_limits(1):
            results = [measure_accuracy(model, data.X, data) for model in models]
            results += [measure_minirocket(data)] if "MiniRocket" in names else []
        cells = (f"{accuracy:16.3f}{seconds:6.2f} s" for accuracy, seconds in results)
        print(f"{name:16}" + "".join(cells), flush=True)
        errors += [(1 - accuracy) * (name in MOTION_DATASETS) for accuracy, _ in results]
    print(f"{'errors on motion':16}" + "".join(f"{e:16.3f}{'':8}" for e in errors))


if __name__ == "__main__":
    main()
