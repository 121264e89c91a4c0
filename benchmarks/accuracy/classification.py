"""Measure accuracy on the real sets that have one label per sequence.

    (no option)               the defaults, beside hmmlearn
    --accurate     FisherHMMClassifier, untuned
    --search       the tuned pipeline, beside table models
    --calibration  probabilities, beside a calibrator

All the models of a set see the same splits, and a figure pools all its test folds. The
search sees training folds only. Seconds are for fitting and predicting, on one thread.
"""

import logging
from functools import partial
from time import perf_counter

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits
lazy import librosa
lazy from hmmlearn import hmm

from benchmarks.real_data import AUDIO_DATASETS, load_dataset, make_data_parser
from benchmarks.speed.front_end import SAMPLE_RATE_HZ, compute_numpy_cepstra
from sklearn_seqhmm import (
    CepstrumTransformer,
    FisherHMMClassifier,
    FisherScoreTransformer,
    GaussianHMM,
    GaussianHMMClassifier,
)

FRONT_END = CepstrumTransformer(20, taper="hann", energy=True, deltas=1, hop_length=80)
PIPELINE = Pipeline(
    [
        ("cepstra", CepstrumTransformer(20, taper="hann", energy=True, deltas=1)),
        (
            "scores",
            make_union(
                FisherScoreTransformer(GaussianHMM(2, covariance_type="full", tol=0.03)),
                FisherScoreTransformer(GaussianHMM(16, tol=0.03)),
            ),
        ),
        ("classifier", LogisticRegression(alpha=0.1)),
    ]
)
GRID = [
    # Sounds that change: short frames, and states.
    {"cepstra__frame_length": [160], "cepstra__hop_length": [80]},
    # Steady sounds: longer frames, and one state.
    {
        "cepstra__frame_length": [256],
        "cepstra__hop_length": [128],
        "scores": [FisherScoreTransformer(GaussianHMM(1, covariance_type="full"))],
    },
]
# For the vowels, whose frames are given, and whose sequences are short and few.
CLASS_MODELS = GridSearchCV(
    GaussianHMMClassifier(covariance_type="full"),
    {"n_states": [2, 3, 4, 5], "topology": ["ergodic", "left-right"]},
    cv=StratifiedKFold(10, shuffle=True, random_state=0),
)
TABLE_MODELS = {
    "random forest": RandomForestClassifier(300, random_state=0),
    "RBF SVM": make_pipeline(StandardScaler(), SVC(C=10)),
}


class HmmlearnClassifier(BaseEstimator):
    """One 8-state diagonal hmmlearn model per class, and the likeliest wins."""

    def __init__(self, n_iter, implementation="log"):
        self.n_iter = n_iter
        self.implementation = implementation

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.models_ = [
            hmm.GaussianHMM(
                8, n_iter=self.n_iter, random_state=0, implementation=self.implementation
            ).fit(np.concatenate(X[y == label]), list(map(len, X[y == label])))
            for label in self.classes_
        ]
        return self

    def predict(self, X):
        scores = [[model.score(frames) for model in self.models_] for frames in X]
        return self.classes_[np.argmax(scores, axis=1)]


def compute_mfccs(signal):
    return librosa.feature.mfcc(
        y=signal / 32768 if signal.dtype == np.int16 else signal,
        sr=SAMPLE_RATE_HZ,
        n_mfcc=20,
        n_fft=256,
        hop_length=128,
        n_mels=40,
    ).T


def summarize_sequences(sequences):
    return np.array([np.r_[x.mean(axis=0), x.std(axis=0)] for x in sequences])


def predict_held_out(model, X, data, method="predict"):
    """Return the true labels and the model's output, over all the test folds."""
    outputs = []
    for train, test in data.splits:
        is_grouped = isinstance(model, GridSearchCV) and data.groups is not None
        groups = {"groups": data.groups[train]} if is_grouped else {}
        fitted = clone(model).fit(X[train], data.y[train], **groups)
        outputs.append(getattr(fitted, method)(X[test]))
    tested = np.concatenate([test for _, test in data.splits])
    return data.y[tested], np.concatenate(outputs)


def print_accuracy(data, label, model, X):
    start = perf_counter()
    y_true, predicted = predict_held_out(model, X, data)
    is_correct = predicted == y_true
    print(
        f"  {label:<36} accuracy {is_correct.mean():.3f}   "
        f"{(~is_correct).sum():>3} errors in "
        f"{len(is_correct)}{perf_counter() - start:>8.1f} s",
        flush=True,
    )


def add_front_end(name, classifier):
    """Put the default front end before a classifier, if the set is one of audio."""
    if name in AUDIO_DATASETS:
        return make_pipeline(CepstrumTransformer(), classifier)
    return classifier


def compare_defaults(name, data):
    report = partial(print_accuracy, data)
    report("defaults", add_front_end(name, GaussianHMMClassifier()), data.X)
    report("mmi_iter=0", add_front_end(name, GaussianHMMClassifier(mmi_iter=0)), data.X)
    frames, n_iter = data.X, 20
    if name in AUDIO_DATASETS:
        frames, n_iter = (np.fromiter(map(compute_numpy_cepstra, data.X), dtype=object), 10)
    report("hmmlearn, the paper's method", HmmlearnClassifier(n_iter), frames)


def compare_accurate(name, data):
    model = FisherHMMClassifier()
    model = make_pipeline(FRONT_END, model) if name in AUDIO_DATASETS else model
    print_calibration(data, "FisherHMMClassifier", model)


def compare_search(name, data):
    report = partial(print_accuracy, data)
    if name in AUDIO_DATASETS:
        folds = StratifiedKFold(3, shuffle=True, random_state=0)
        if data.groups is not None:
            folds = StratifiedGroupKFold(3)
        report("searched pipeline", GridSearchCV(PIPELINE, GRID, cv=folds), data.X)
        features = {
            "cepstra": map(compute_numpy_cepstra, data.X),
            "MFCCs": map(compute_mfccs, data.X),
        }
    else:
        report("pipeline without its front end", PIPELINE[1:], data.X)
        report("searched GaussianHMMClassifier", CLASS_MODELS, data.X)
        features = {"frames": data.X}
    for feature_type, sequences in features.items():
        table = summarize_sequences(sequences)
        for label, model in TABLE_MODELS.items():
            report(f"{label} on {feature_type}", model, table)


def compute_calibration_error(is_correct, confidence, n_bins=10):
    """Return the mean difference of accuracy and confidence, in equal-width bins."""
    bins = np.minimum(confidence * n_bins, n_bins - 1).astype(int)
    return np.abs(np.bincount(bins, is_correct - confidence)).sum() / len(is_correct)


def print_calibration(data, label, model):
    y_true, probabilities = predict_held_out(model, data.X, data, "predict_proba")
    classes = np.unique(data.y)
    is_correct = classes[probabilities.argmax(axis=1)] == y_true
    error = compute_calibration_error(is_correct, probabilities.max(axis=1))
    print(
        f"  {label:<36} log loss {log_loss(y_true, probabilities, labels=classes):6.3f}"
        f"   calibration error {error:.3f}   accuracy {is_correct.mean():.3f}",
        flush=True,
    )


def compare_calibration(name, data):
    default = GaussianHMMClassifier()
    folds = StratifiedKFold(shuffle=True, random_state=0)
    wrapped = CalibratedClassifierCV(default, ensemble=False, cv=folds)
    print_calibration(data, "defaults", add_front_end(name, default))
    print_calibration(data, type(wrapped).__name__, add_front_end(name, wrapped))


def main():
    parser = make_data_parser(__doc__.splitlines()[0], [*AUDIO_DATASETS, "japanese_vowels"])
    parser.set_defaults(compare=compare_defaults)
    modes = parser.add_mutually_exclusive_group()
    for flag, compare, text in [
        ("--accurate", compare_accurate, "FisherHMMClassifier, with its probabilities"),
        ("--search", compare_search, "the tuned pipeline, beside table models"),
        ("--calibration", compare_calibration, "probabilities, beside a calibrator"),
    ]:
        modes.add_argument(flag, dest="compare", action="store_const", const=compare, help=text)
    options = parser.parse_args()
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for name in options.sets:
        print(name, flush=True)
        with threadpool_limits(1):
            options.compare(name, load_dataset(options.data, name))


if __name__ == "__main__":
    main()
