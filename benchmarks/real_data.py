"""The real data sets and their splits, as described in the guide's page on accuracy."""

import argparse
import os
from pathlib import Path

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut
from sklearn.utils import Bunch

from sklearn_seqhmm import split_sequences
from sklearn_seqhmm.datasets import load_audio_folder

AUDIO_DATASETS = ["bus_tram", "esc10", "fsdd"]


def make_data_parser(description, sets, required=True):
    """Return a parser with the options --data and --sets."""
    parser = argparse.ArgumentParser(description=description)
    data_directory = os.environ.get("SEQHMM_DATA")
    parser.add_argument(
        "--data",
        type=Path,
        default=data_directory,
        required=required and not data_directory,
        help="the directory of real data (default: SEQHMM_DATA)",
    )
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    return parser


def load_dataset(data_directory, name):
    """Return a set's X, y, groups and list of (train, test) splits."""
    if name == "bus_tram":
        street = load_audio_folder(Path(data_directory) / name)
        X, y = street.data, street.target
        groups = np.array([Path(file).name[:3] for file in street.filenames])
        splits = LeaveOneGroupOut().split(X, y, groups)
        return Bunch(X=X, y=y, groups=groups, splits=list(splits))
    arrays = dict(np.load(Path(data_directory) / f"{name}.npz"))
    values = next(arrays[key] for key in ("audio", "log_speed", "X") if key in arrays)
    X = split_sequences(values, arrays["lengths"])
    y, groups = arrays.get("labels"), arrays.get("fold", arrays.get("groups"))
    if "label_names" in arrays:
        y = split_sequences(arrays["label_names"][y], arrays["lengths"])
    if "is_test" in arrays:
        splits = [(np.flatnonzero(~arrays["is_test"]), np.flatnonzero(arrays["is_test"]))]
    elif name == "esc10":
        splits = LeaveOneGroupOut().split(X, groups=groups)
    elif name == "lund2013":
        splits = GroupKFold(5).split(X, groups=groups)
    else:
        splits = KFold(5).split(X) if len(X) > 1 else []
    return Bunch(X=X, y=y, groups=groups, splits=list(splits))
