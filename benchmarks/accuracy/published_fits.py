"""Fit the models of published analyses, naming only the model, and compare the maxima.

The table is in reStructuredText. The exit status is 1 if a fit misses its reference.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.real_data import make_data_parser
from sklearn_seqhmm import HMM
from sklearn_seqhmm.emissions import (
    Categorical,
    Gamma,
    Gaussian,
    Poisson,
    Regression,
    StudentT,
    VonMises,
)

TOLERANCE_NATS, RELATIVE_TOLERANCE = (
    0.05,
    0.02,
)  # by which a log-likelihood, or a standard error, may miss
LEVELS = {"fedfunds": Gaussian("tied")}
STEPS = {"step": Gamma(), "angle": VonMises()}
ANSWERS = {"rt": Gaussian(), "corr": Categorical(alpha=0)}
GROUPS = {"elk": "id", "speed": "series", "wpt": "series"}


def make_autoregression(**params):
    return {"fedfunds": Regression(lags=1, shared=["variance"], **params)}


# The series, the model in words, its states, emissions and covariates, and the
# reference log-likelihoods with a stationary and with a free start.
MODELS = [
    ("earthquakes", "Poisson", 2, {"count": Poisson()}, None, -342.318, -341.879),
    ("earthquakes", "Poisson", 3, {"count": Poisson()}, None, -329.460, -328.527),
    ("geyser", "Gaussian waits", 2, {"waiting": Gaussian()}, None, -1092.794, -1092.399),
    ("geyser", "Gaussian waits", 3, {"waiting": Gaussian()}, None, -1051.137, -1050.326),
    ("geyser", "long or short", 2, {"long": Categorical(alpha=0)}, None, -127.311, -126.708),
    ("dax", "Gaussian", 2, {"logret": Gaussian()}, None, 17403.605, 17404.853),
    ("dax", "Gaussian", 3, {"logret": Gaussian()}, None, 17617.922, 17619.778),
    ("dax", "Student-t", 3, {"logret": StudentT()}, None, 17650.024, 17651.868),
    ("fedfunds", "one variance", 2, LEVELS, None, -508.636, -508.310),
    ("fedfunds", "on its lag", 2, make_autoregression(), None, -264.711, None),
    (
        "fedfunds",
        "on its lag and two inputs",
        2,
        make_autoregression(inputs=["ogap", "inf"]),
        None,
        -229.256,
        None,
    ),
    (
        "hamilton_gnp",
        "four shared lags",
        2,
        {"growth": Regression(lags=4, shared=["lags", "variance"])},
        None,
        -180.184,
        None,
    ),
    ("elk", "gamma, von Mises", 2, STEPS, None, -1896.400, -1895.669),
    ("elk", "the same, on distance to water", 2, STEPS, ["dist_water"], None, -1887.446),
    ("speed", "Gaussian, categorical", 2, ANSWERS, None, None, -296.108),
    ("speed", "the same, on the pay-off", 2, ANSWERS, ["Pacc"], None, -247.892),
    ("speed", "the same, on the last pay-off", 2, ANSWERS, ["last_Pacc"], None, -248.972),
    (
        "wpt",
        "Bernoulli regression",
        2,
        {"says_fine": Regression(inputs=["c1", "c2", "c3", "c4"], family="bernoulli")},
        None,
        None,
        -4987.058,
    ),
    ("lambda_phage", "categorical", 2, {"base": Categorical(alpha=0)}, None, None, -66678.07),
    ("alice_letters", "categorical", 2, {"letter": Categorical(alpha=0)}, None, None, -135508.3),
]
STANDARD_ERRORS = {
    "means[0, fedfunds]": 0.1767,
    "means[1, fedfunds]": 0.3000,
    "transmat[0, 0]": 0.0104,
    "transmat[1, 1]": 0.0268,
}


def load_series(data_directory, name):
    """Return a series as a list of tables."""
    table = pd.read_csv(Path(data_directory, "series", f"{name}.csv"))
    if name == "geyser":
        table["long"] = table["duration"] >= 3
    if name == "speed":
        last = table.groupby("series")["Pacc"].shift()
        table["last_Pacc"] = last.fillna(table["Pacc"])
    if name not in GROUPS:
        return [table]
    return [group for _, group in table.groupby(GROUPS[name])]


def fit_published_models(data_directory, name):
    """Yield a row for each model and start, ending in the reference and our maximum."""
    X, models = (load_series(data_directory, name), [model for model in MODELS if model[0] == name])
    for _, description, n_states, emissions, covariates, *references in models:
        for start, reference in zip(["stationary", "free"], references, strict=True):
            if reference is not None:
                model = HMM(
                    n_states, emissions=emissions, start=start, transition_covariates=covariates
                )
                actual = model.fit(X).log_likelihood_
                yield name, description, n_states, start, reference, actual


def compute_standard_errors(data_directory):
    """Yield each of Stata's standard errors for the federal funds rate, with ours."""
    X = load_series(data_directory, "fedfunds")
    table = HMM(2, emissions=LEVELS, start="stationary").fit(X).summary(X)
    for name, reference in STANDARD_ERRORS.items():
        yield name, reference, table["std_error"][name]


def print_table(header, rows):
    print(f".. csv-table::\n   :header: {header}\n")
    for *description, reference, actual in rows:
        digits = 4 if abs(reference) < 1 else 3
        cells = [*(f'"{word}"' for word in description), reference, f"{actual:.{digits}f}"]
        print("   " + ", ".join(map(str, cells)), flush=True)
    print()


def main():
    names = list(dict.fromkeys(name for name, *_ in MODELS))
    options = make_data_parser(__doc__, names).parse_args()
    data_directory = options.data
    maxima = [row for name in options.sets for row in fit_published_models(data_directory, name)]
    print_table("Series, Model, States, Start, Reference, Ours", maxima)
    errors = list(compute_standard_errors(data_directory))
    print_table("Standard error, Reference, Ours", errors)
    is_reached = [abs(actual - reference) <= TOLERANCE_NATS for *_, reference, actual in maxima]
    is_reached += [
        abs(actual / reference - 1) <= RELATIVE_TOLERANCE for _, reference, actual in errors
    ]
    return int(not np.all(is_reached))


if __name__ == "__main__":
    sys.exit(main())
