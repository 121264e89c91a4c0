"""Name and count the sources in convoys, and draw the vehicle paper's figures 3 and 4.

Everything is at default settings. Convoys are mixed from test recordings only: a fresh
simulation of vehicles, or each fold of esc10 in turn. Figures are means over the folds.
"""

from collections import defaultdict
from copy import copy
from pathlib import Path
from time import perf_counter

import numpy as np
from sklearn.base import clone
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch
lazy import matplotlib.pyplot as plt

from benchmarks.real_data import load_dataset, make_data_parser
from sklearn_seqhmm import CepstrumTransformer, ForneyListClassifier, MultiSourceClassifier
from sklearn_seqhmm.datasets import make_vehicle_signals, mix_signals
from sklearn_seqhmm.metrics import ListRocCurveDisplay, list_roc_curve

MAX_SOURCES = {"vehicles": 3, "esc10": 2}
FALSE_ENTRIES = [0.25, 0.5, 1.0]
LEVEL_SPREADS_DB = [0, 10]  # dB
CONVOYS_PER_RECORDING = 5
CURVES = ["one source", "two, paper's method", "two, composites", "two, detectors"]


def load_set(data_directory, name):
    if name != "vehicles":
        return load_dataset(data_directory, name)
    X, y = make_vehicle_signals(360, random_state=0)
    ranks = np.argsort(np.argsort(y, kind="stable")) % 2
    return Bunch(X=X, y=y, splits=[(ranks == 0, ranks == 1)])


def compute_detection_rates(y_true, scores):
    false_entries, rates, _ = list_roc_curve(y_true, scores)
    return [rates[false_entries <= bound].max() for bound in FALSE_ENTRIES]


def run_fold(data, train, test, max_sources, n_jobs):
    """Return `y_true` and the scores of each type of list, and the other measures."""
    X, y = data.X[train], data.y[train]
    bounded = ForneyListClassifier(max_false_entries=0.5)
    paper = make_pipeline(CepstrumTransformer(), bounded).fit(X, y)
    methods = {"composites": "composites", "detectors": "discriminative"}
    models, measures = {}, {}
    for name, method in methods.items():
        start = perf_counter()
        model = MultiSourceClassifier(method=method, max_sources=max_sources)
        models[name] = model.set_params(n_jobs=n_jobs).fit(X, y)
        measures[f"seconds to fit, {name}"] = perf_counter() - start
    composites = models["composites"]
    # The paper's method on the composites' own features and models of single sources.
    singles = clone(composites).set_params(max_sources=1).fit(X, y)

    X, y = data.X[test], data.y[test]
    y_true = y[:, None] == paper.classes_
    lists = {"one source": (y_true, paper.decision_function(X))}
    listed = paper.predict(X) == 1
    measures["false entries when bound to 0.5"] = (listed & ~y_true).sum(axis=1).mean()
    for spread in LEVEL_SPREADS_DB:
        mixing = {
            "n_mixtures": CONVOYS_PER_RECORDING * len(X),
            "level_spread": spread,
            "random_state": 0,
        }
        levels = f", within {spread} dB" if spread else ""
        pairs, Y = mix_signals(X, y, **mixing)
        for name, model in [
            ("paper's method", paper),
            ("composites' single models", singles),
            *models.items(),
        ]:
            lists[f"two, {name}{levels}"] = Y, model.decision_function(pairs)
        tempered = copy(composites).set_params(max_evidence=2)
        lists[f"two, composites, max_evidence=2{levels}"] = (Y, tempered.decision_function(pairs))
        convoys, Y = mix_signals(X, y, n_sources=(1, max_sources), **mixing)
        counts = Y.sum(axis=1)
        for name, model in models.items():
            y_pred = model.predict(convoys)
            measures[f"count accuracy, {name}{levels}"] = np.mean(y_pred.sum(1) == counts)
            measures[f"set accuracy, {name}{levels}"] = np.mean((y_pred == Y).all(1))
    measures["count accuracy by always guessing one"] = np.mean(counts == 1)
    return lists, measures


def save_plots(name, classes, lists, output_directory):
    figure, (confusion_ax, roc_ax) = plt.subplots(1, 2, figsize=(12, 5.5), layout="constrained")
    pooled = {key: list(map(np.vstack, zip(*lists[key], strict=True))) for key in CURVES}
    y_true, scores = pooled["one source"]
    ConfusionMatrixDisplay.from_predictions(
        classes[y_true.argmax(axis=1)],
        classes[scores.argmax(axis=1)],
        ax=confusion_ax,
        cmap="Blues",
        colorbar=False,
        xticks_rotation="vertical",
    )
    for key, (y_true, scores) in pooled.items():
        ListRocCurveDisplay.from_predictions(y_true, scores, name=key, ax=roc_ax)
    confusion_ax.set_title(f"{name}: one source, by the MAP rule")
    roc_ax.set(title=f"{name}: lists", xlim=(0, 3))
    output_directory.mkdir(parents=True, exist_ok=True)
    figure.savefig(output_directory / f"convoys_{name}.png", dpi=120)


def report(name, data, arguments):
    lists, measures = defaultdict(list), defaultdict(list)
    for train, test in data.splits:
        fold = run_fold(data, train, test, MAX_SOURCES[name], arguments.n_jobs)
        for collected, results in zip([lists, measures], fold, strict=True):
            for key, value in results.items():
                collected[key].append(value)
    heading = f"{name}: detection rate at false entries of"
    print(f"\n{heading:48}", *(f"{bound:5}" for bound in FALSE_ENTRIES), " folds at 0.5")
    for key, folds in lists.items():
        rates = np.array([compute_detection_rates(*fold) for fold in folds])
        means = (f"{rate:.3f}" for rate in rates.mean(axis=0))
        print(f"  {key:46}", *means, "", rates[:, 1].round(2))
    print(f"{name}: convoys of 1 to {MAX_SOURCES[name]}")
    for key, values in measures.items():
        print(f"  {key:46} {np.mean(values):.3f}", flush=True)
    save_plots(name, np.unique(data.y), lists, arguments.figures)


def time_many_classes(n_classes, n_jobs):
    """Fit hums of many pitches, in as many recordings per class as esc10 has."""
    rng = np.random.default_rng(0)
    y = np.arange(n_classes).repeat(32)
    pitches = np.geomspace(0.1, 2.8, n_classes)[y]
    t = np.arange(40_000)
    X = [np.float32(np.sin(pitch * t) + rng.normal(0, 1, len(t))) for pitch in pitches]
    start = perf_counter()
    MultiSourceClassifier(n_jobs=n_jobs).fit(X, y)
    print(f"{n_classes} classes, {len(X)} recordings: {perf_counter() - start:.0f} s")


def main():
    parser = make_data_parser(__doc__, list(MAX_SOURCES), required=False)
    parser.add_argument(
        "--figures", type=Path, default=Path("build"), help="the output directory of the plots"
    )
    parser.add_argument("--n-jobs", type=int, default=1)
    parser.add_argument("--classes", type=int, help="only time a fit of so many")
    arguments = parser.parse_args()
    if arguments.classes:
        time_many_classes(arguments.classes, arguments.n_jobs)
        return
    for name in arguments.sets:
        if name == "vehicles" or arguments.data:
            report(name, load_set(arguments.data, name), arguments)
        else:
            print(f"\n{name} is skipped: it needs --data.")


if __name__ == "__main__":
    main()
