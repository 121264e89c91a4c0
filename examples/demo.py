"""Train on recordings, cross-validate, name the sources in a few convoys, and save.

With --label, give new files the labels of the model that was saved.
"""

import argparse
import sys
from pathlib import Path

import joblib
import numpy as np
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from sklearn_seqhmm import (
    CepstrumTransformer,
    FisherHMMClassifier,
    GaussianHMMClassifier,
    MultiSourceClassifier,
)
from sklearn_seqhmm.datasets import load_audio_folder, make_vehicle_signals, mix_signals

MAX_CONVOY_CLASSES = 4  # each class trains a detector, which takes about a second


def load_recordings(data_directory, sample_rate):
    if data_directory is None:
        print("Using SIMULATED vehicles. For your recordings: make demo DATA=directory")
        X, y = make_vehicle_signals(random_state=0)
        return X, np.array([f"type {label}" for label in y]), None
    recordings = load_audio_folder(data_directory, sample_rate, n_jobs=-1, verbose=1)
    print(f"Using the recordings in {data_directory}, at {recordings.sample_rate} Hz.")
    for signal, file in zip(recordings.data, recordings.filenames, strict=True):
        try:
            CepstrumTransformer().fit([signal])
        except ValueError as error:
            raise ValueError(str(error).replace("Signal 0", file)) from None
    return recordings.data, recordings.target, recordings.sample_rate


def make_folds(y):
    classes, counts = np.unique(y, return_counts=True)
    print(f"{len(y)} recordings of {len(classes)} classes.\n")
    if counts.min() < 2:
        raise ValueError(
            f"The class '{classes[counts.argmin()]}' has one recording, but "
            "cross-validation needs at least two of each."
        )
    folds = StratifiedKFold(min(5, counts.min()), shuffle=True, random_state=0)
    return list(folds.split(y, y))


def print_confusions(y, predicted):
    classes = np.unique(y)
    width = max(len(str(label)) for label in classes)
    print("Confusion matrix (rows: true class; columns: predicted class, by number)")
    print(" " * (width + 3), *(f"{i:4}" for i in range(len(classes))))
    for i, row in enumerate(confusion_matrix(y, predicted)):
        print(f"{i:2} {classes[i]!s:{width}}", *(f"{count:4}" for count in row))


def print_convoys(X, y, train, test):
    is_included = np.isin(y, np.unique(y)[:MAX_CONVOY_CLASSES])
    train, test = train[is_included[train]], test[is_included[test]]
    model = MultiSourceClassifier(n_jobs=-1).fit(X[train], y[train])
    convoys, present = mix_signals(X[test], y[test], n_sources=(1, 2), n_mixtures=6, random_state=0)
    print(f"\nConvoys made by adding held-out recordings of {len(model.classes_)} classes")
    for y_true, listed in zip(present, model.predict(convoys), strict=True):
        names = (" + ".join(map(str, model.classes_[row == 1])) for row in (y_true, listed))
        print("  true: {:36} listed: {}".format(*names))


def make_accurate_model(rate):
    """Return the accurate pipeline. From 8 kHz up, its frames last 20 ms."""
    rate = max(rate or 0, 8000)
    hop = round(rate / 100)
    cepstra = CepstrumTransformer(
        20,
        frame_length=2 * hop,
        hop_length=hop,
        taper="hann",
        energy=True,
        deltas=1,
        split_frequency=4000 if rate > 8000 else None,
    )
    return make_pipeline(cepstra, FisherHMMClassifier(n_jobs=-1))


def print_labels(files, model_path):
    if not Path(model_path).is_file():
        raise ValueError(f"There is no {model_path}. Train one first: make demo DATA=directory")
    model = joblib.load(model_path)
    for file in files:
        (probabilities,) = model.predict_proba([file])
        best = probabilities.argmax()
        print(f"{file}: {model.classes_[best]} ({probabilities[best]:.2f})")


def main(data_directory, sample_rate, model_path, label):
    if label:
        print_labels(label, model_path)
        return
    X, y, rate = load_recordings(data_directory, sample_rate)
    folds = make_folds(y)
    paper = make_pipeline(CepstrumTransformer(), GaussianHMMClassifier(n_jobs=-1))
    model = make_accurate_model(rate)
    print(f"Accuracy over {len(folds)} random folds")
    for name, estimator in [("the vehicle paper's", paper), ("the accurate", model)]:
        predicted = cross_val_predict(estimator, X, y, cv=folds)
        print(f"  {np.mean(predicted == y):.3f} with {name} classifier")
    if data_directory is not None:
        print("(If recordings share a microphone or a location, split by that instead.)")
    print_confusions(y, predicted)
    joblib.dump(model.fit(X, y), model_path)
    print(f"\nSaved the accurate model, trained on all the recordings, to {model_path}")
    print("To label new files with it: make demo LABEL=new.wav")
    print_convoys(X, y, *folds[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", nargs="?", help="with a subdirectory for each class")
    parser.add_argument("--sample-rate", type=int, help="resample to this, in Hz")
    parser.add_argument("--output", dest="model_path", default="model.joblib")
    parser.add_argument("--label", nargs="+", metavar="FILE", help="files to label")
    try:
        main(**vars(parser.parse_args()))
    except (OSError, ValueError) as error:
        sys.exit(f"Error: {error}")
