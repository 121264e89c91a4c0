"""Invariants that must hold under any combination of options and input forms."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from sklearn_seqhmm import HMM, emissions

COMBINATION_COUNT = 120
SEQUENCE_LENGTHS = 70, 45, 1, 90

# Each entry is a family, and a function from a generator and states to its columns.
FAMILIES = {
    "gaussian": (emissions.Gaussian(), lambda rng, s: rng.normal(3 * s)),
    "full": (emissions.Gaussian("full"), lambda rng, s: rng.normal(3 * np.c_[s, -s])),
    "mixture": (emissions.Gaussian(n_mix=2), lambda rng, s: rng.normal(5 * s)),
    "student": (emissions.StudentT(), lambda rng, s: 4 * s + rng.standard_t(5, len(s))),
    "gamma": (emissions.Gamma(), lambda rng, s: rng.gamma(4, 1 + 3 * s)),
    "angle": (emissions.VonMises(), lambda rng, s: rng.vonmises(2 * s, 3)),
    "poisson": (emissions.Poisson(), lambda rng, s: rng.poisson(2 + 6 * s)),
    "negative_binomial": (
        emissions.NegativeBinomial(),
        lambda rng, s: rng.negative_binomial(4, 0.6 - 0.4 * s),
    ),
    "multinomial": (
        emissions.Multinomial(),
        lambda rng, s: rng.multinomial(6, np.c_[0.2 + 0.6 * s, 0.8 - 0.6 * s]),
    ),
    "categories_from_one": (
        emissions.Categorical(),
        lambda rng, s: 1 + (s ^ (rng.random(len(s)) < 0.1)),
    ),
    "text": (
        emissions.Categorical(),
        lambda rng, s: np.array(["off", "on"], object)[s ^ (rng.random(len(s)) < 0.1)],
    ),
    "autoregression": (emissions.Regression(lags=1), lambda rng, s: rng.normal(3 * s)),
    "regression": (
        emissions.Regression(["input", "cover"], shared=["inputs"]),
        lambda rng, s: rng.normal(4 * s),
    ),
    "poisson_regression": (
        emissions.Regression(["input"], family="poisson"),
        lambda rng, s: rng.poisson(2 + 6 * s),
    ),
}
CONTAINERS = {
    "pandas": lambda table: table,
    "polars": pl.from_pandas,
    "arrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
    "array": pd.DataFrame.to_numpy,
}


def choose_option(rng, options):
    options = list(options)
    return options[rng.integers(len(options))]


def make_table(rng, family_names):
    """Return the frames of all sequences, and the columns of each family."""
    frame_count = sum(SEQUENCE_LENGTHS)
    states = np.cumsum(rng.random(frame_count) < 0.15) % 2
    table, keys = pd.DataFrame(index=range(frame_count)), []
    float_dtype, has_missing = choose_option(rng, ["f8", "f4"]), rng.random() < 0.5
    for name in family_names:
        values = FAMILIES[name][1](rng, states).reshape(frame_count, -1)
        keys.append(tuple(f"{name}_{index}" for index in range(values.shape[1])))
        for label, column in zip(keys[-1], values.T, strict=True):
            dtype = {"f": float_dtype, "i": choose_option(rng, ["i8", "i2", "u1"])}
            table[label] = column.astype(dtype.get(column.dtype.kind, object))
            if has_missing:
                table[label] = table[label].mask(rng.random(frame_count) < 0.1)
    table["input"] = rng.normal(size=frame_count).astype(float_dtype)
    table["cover"] = rng.choice(["field", "forest", "marsh"], frame_count)
    table["wind"] = rng.normal(20, 5, frame_count)
    table["is_day"] = rng.random(frame_count) < 0.5
    if rng.random() < 0.5:
        table["unused"] = choose_option(rng, ["comment", np.nan, 7])
    return table[rng.permutation(table.columns)], keys


def make_problem(seed):
    """Return an unfitted model, its sequences and their weights."""
    rng = np.random.default_rng(seed)
    names = rng.choice(list(FAMILIES), rng.integers(1, 3), replace=False).tolist()
    table, keys = make_table(rng, names)
    container = choose_option(rng, CONTAINERS)

    def get_column_keys(labels):
        if container != "array":
            return list(labels)
        return [table.columns.get_loc(label) for label in labels]

    families = {}
    for name, key in zip(names, keys, strict=True):
        family = clone(FAMILIES[name][0])
        if getattr(family, "inputs", None):
            family.inputs = get_column_keys(family.inputs)
        families[tuple(get_column_keys(key))] = family
    covariates = choose_option(rng, [[], [], ["wind"], ["cover", "is_day"], ["input", "wind"]])
    stops = np.cumsum(SEQUENCE_LENGTHS)
    X = [
        CONTAINERS[container](table[stop - length : stop])
        for stop, length in zip(stops, SEQUENCE_LENGTHS, strict=True)
    ]
    weights = choose_option(rng, [np.ones(4), np.array([2, 0.5, 1, 3]), np.array([1, 0, 1, 2])])
    model = HMM(
        emissions=families,
        transition_covariates=get_column_keys(covariates) or None,
        start=choose_option(rng, ["auto", "free", "stationary"]),
        n_init=choose_option(rng, [1, 1, 2]),
        max_iter=choose_option(rng, [1, 8]),
        tol=choose_option(rng, ["auto", 0]),
    )
    if rng.random() < 0.6:
        initial = clone(model)
        if rng.random() < 0.7:
            initial.transition_covariates = None
        model.init = initial.fit(X)
        model.fixed = choose_option(rng, [(), (), ["emissions"], ["transmat"], ["startprob"]])
        if rng.random() < 0.5:
            model.emissions = None
    return model, X, weights


def compute_outputs(model, X):
    methods = model.score_frames, model.predict, model.predict_proba
    return np.concatenate([np.ravel(part) for method in methods for part in method(X)])


@pytest.mark.parametrize("seed", range(COMBINATION_COUNT))
def test_fit_is_consistent_deterministic_and_picklable(seed):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model, X, weights = make_problem(seed)
        model.fit(X, sample_weight=weights)
        refitted = clone(model).fit(X, sample_weight=weights)
    assert model.log_likelihood_ == pytest.approx(weights @ model.score_samples(X), 1e-9)
    assert refitted.log_likelihood_ == model.log_likelihood_
    expected = compute_outputs(model, X)
    assert np.isfinite(expected).all()
    assert_array_equal(compute_outputs(refitted, X), expected)
    assert_array_equal(compute_outputs(pickle.loads(pickle.dumps(model)), X), expected)
