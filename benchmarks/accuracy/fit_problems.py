"""Problems without labels, real and simulated, on which to judge a default fit."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.real_data import load_dataset
from benchmarks.speed.front_end import compute_numpy_cepstra
from sklearn_seqhmm import CategoricalHMM, GaussianHMM, split_sequences

CHAINS = ["sticky", "fleeting", "cyclic"]
EMISSIONS = ["levels", "spreads", "full", "categorical"]
MIN_FULL_COVARIANCE_FRAMES = 20  # the least that full covariances get, per feature and state


class Problem(NamedTuple):
    name: str
    X: list[np.ndarray]
    n_states: int
    model_type: str = "diag"  # or "full" or "categorical"


def encode_frames(frames):
    """Number the distinct frames, since hmmlearn takes one categorical column."""
    frames = np.asarray(frames).reshape(len(frames), -1)
    if frames.dtype == object:
        frames = frames.astype(str)
    return np.unique(frames, axis=0, return_inverse=True)[1].reshape(-1, 1)


def load_series_problems(data_directory):
    def load_columns(name, *columns, by=None):
        table = pd.read_csv(Path(data_directory) / "series" / f"{name}.csv")
        table = table.dropna(subset=list(columns))
        groups = [rows for _, rows in table.groupby(by)] if by else [table]
        return [rows[list(columns)].to_numpy() for rows in groups]

    def encode_sequences(X):
        return list(split_sequences(encode_frames(np.concatenate(X)), list(map(len, X))))

    eruptions = load_columns("geyser", "duration")[0] >= 3
    steps = [np.log(0.01 + x) for x in load_columns("elk", "step", by="id")]
    choices = load_columns("wpt", "c1", "says_fine", by="series")
    for name, X, sizes, model_type in [
        ("dax", load_columns("dax", "logret"), [2, 3, 4], "diag"),
        ("earthquakes", load_columns("earthquakes", "count"), [2, 3], "diag"),
        ("geyser waiting", load_columns("geyser", "waiting"), [2, 3], "diag"),
        ("geyser", load_columns("geyser", "waiting", "duration"), [3], "full"),
        ("geyser long", [encode_frames(eruptions)], [2], "categorical"),
        ("fedfunds", load_columns("fedfunds", "fedfunds"), [2, 4], "diag"),
        ("economy", load_columns("fedfunds", "fedfunds", "ogap", "inf"), [3], "full"),
        ("gnp", load_columns("hamilton_gnp", "growth"), [2], "diag"),
        ("filardo", load_columns("filardo", "dlip", "dmdlleading"), [3], "diag"),
        ("elk", steps, [2, 3], "diag"),
        ("speed", load_columns("speed", "rt", by="series"), [2], "diag"),
        ("speed joined", load_columns("speed", "rt"), [3], "diag"),
        ("perth", load_columns("perth", "water"), [2], "diag"),
        ("sp500 monthly", load_columns("sp500_monthly", "logret"), [2, 3], "diag"),
        ("sp500 weekly", load_columns("sp500_weekly_abs", "abs_return"), [3], "diag"),
        ("fetal lamb", encode_sequences(load_columns("fetal_lamb", "count")), [2], "categorical"),
        ("wpt", encode_sequences(choices), [3], "categorical"),
        (
            "lambda phage",
            encode_sequences(load_columns("lambda_phage", "base")),
            [2],
            "categorical",
        ),
        ("alice", encode_sequences(load_columns("alice_letters", "letter")), [2], "categorical"),
    ]:
        yield from (Problem(name, X, n_states, model_type) for n_states in sizes)


def load_recorded_problems(data_directory):
    def load_first(name, count):
        return [x.astype(float) for x in load_dataset(data_directory, name).X[:count]]

    def load_cepstra(name, count):
        return [compute_numpy_cepstra(signal)[:, :12] for signal in load_first(name, count)]

    home = load_dataset(data_directory, "ordonez_a").X[:4]
    home = split_sequences(encode_frames(np.concatenate(home)), list(map(len, home)))
    yield Problem("vowels", load_first("japanese_vowels", 270), 8)
    yield Problem("vowels", load_first("japanese_vowels", 270), 4, "full")
    yield Problem("digits", load_cepstra("fsdd", 60), 6)
    yield Problem("gaze", load_first("lund2013", 4), 4)
    yield Problem("gaze", load_first("lund2013", 4), 3, "full")
    yield Problem("basic motions", load_first("motion/basic_motions", 40), 4)
    yield Problem("epilepsy", load_first("motion/epilepsy", 40), 5, "full")
    yield Problem("uwave", load_first("motion/uwave", 20), 6)
    yield Problem("home", list(home), 5, "categorical")
    yield Problem("dyad", [encode_frames(load_first("ifadv_dyad", 1)[0])], 3, "categorical")


def draw_transmat(model_type, n_states, rng):
    others = rng.dirichlet(np.ones(n_states), n_states)
    if model_type == "sticky":
        self_transition = rng.uniform(0.85, 0.98, (n_states, 1))
        return self_transition * np.eye(n_states) + (1 - self_transition) * others
    if model_type == "fleeting":
        return 0.2 * np.eye(n_states) + 0.8 * others
    self_transition = rng.uniform(0, 0.8)
    cycle = np.roll(np.eye(n_states), 1, axis=1)
    return (
        0.97 * (self_transition * np.eye(n_states) + (1 - self_transition) * cycle) + 0.03 * others
    )


def draw_model(emissions, chain, n_states, n_features, rng):
    chain = np.full(n_states, 1 / n_states), draw_transmat(chain, n_states, rng)
    if emissions == "categorical":
        table = rng.dirichlet(np.full(n_states + n_features + 1, 0.4), n_states)
        return CategoricalHMM.from_parameters(*chain, table)
    shape = n_states, n_features
    separation = rng.uniform(1.5, 4) * n_states ** (0.5 / n_features) / n_features**0.4
    means, variances = separation * rng.normal(size=shape), rng.uniform(0.5, 1.5, shape)
    if emissions == "spreads":
        means, variances = 0 * means, np.exp(0.6 * means.clip(-4, 4))
    if emissions == "full":
        factors = rng.normal(size=(*shape, n_features)) / np.sqrt(n_features)
        variances = factors @ factors.swapaxes(1, 2) + 0.3 * np.eye(n_features)
    return GaussianHMM.from_parameters(*chain, means, variances)


def simulate_problems(seed, count):
    """Go through every kind of emission and chain, at random sizes."""
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        emissions, chain = EMISSIONS[index % 4], CHAINS[index % 3]
        n_states = int(rng.integers(2, 9))
        n_features = int(np.exp(rng.uniform(0, np.log(31))))
        n_frames = int(np.exp(rng.uniform(np.log(100 * n_states), np.log(8000))))
        if emissions == "full":
            n_features = max(n_features // 2, 2)
            n_frames = max(n_frames, MIN_FULL_COVARIANCE_FRAMES * n_features * n_states)
        model = draw_model(emissions, chain, n_states, n_features, rng)
        n_sequences = int(rng.choice([1, 1, 4, 20]))
        length = -(-n_frames // n_sequences)
        X = [model.sample(length, rng)[0] for _ in range(n_sequences)]
        if emissions == "categorical":
            X = list(split_sequences(encode_frames(np.concatenate(X)), list(map(len, X))))
        model_type = emissions if emissions in ("full", "categorical") else "diag"
        yield Problem(f"{chain} {emissions}", X, n_states, model_type)
