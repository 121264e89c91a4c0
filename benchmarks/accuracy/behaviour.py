"""The behaviour paper's comparisons, and a baseline: boosting on a window of frames."""

import warnings
from itertools import groupby

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import Bunch

from benchmarks.real_data import load_dataset, make_data_parser
from benchmarks.timing import measure_seconds
from sklearn_seqhmm import CategoricalHMM, HybridHMM, SensoryMotorHMM, split_sequences
from sklearn_seqhmm.datasets import make_dyad_interactions
from sklearn_seqhmm.metrics import latency_curve, make_frame_scorer

SETS = ["dyads", "ordonez_a", "lund2013", "ifadv_dyad"]
OFFSETS = {"dyads": (1, 3, 10), "ordonez_a": (1, 3, 10, 30), "lund2013": (3, 10, 30, 100)}
LATENCY_BOUNDS = [0, 1, 2, 5, 10, 50, None]
GAZE, SENSORY = 2, [0, 1, 3]
concatenate = np.concatenate


class FrameByFrame(BaseEstimator):
    """A table classifier on each frame, joined with those at the given offsets."""

    def __init__(self, classifier, context=(0,)):
        self.classifier = classifier
        self.context = context

    def build_windows(self, X):
        indices = [np.clip(np.add.outer(range(len(x)), self.context), 0, len(x) - 1) for x in X]
        return concatenate(
            [x[rows].reshape(len(x), -1) for x, rows in zip(X, indices, strict=True)]
        )

    def fit(self, X, y):
        self.classifier_ = clone(self.classifier).fit(self.build_windows(X), concatenate(y))
        return self

    def predict(self, X):
        return split_sequences(self.classifier_.predict(self.build_windows(X)), list(map(len, X)))


def make_paper_baselines(is_continuous=False):
    # An exact kernel SVM would take hours on this many frames.
    scaler = (
        StandardScaler()
        if is_continuous
        else OneHotEncoder(sparse_output=False, handle_unknown="ignore")
    )
    svm = make_pipeline(scaler, Nystroem(gamma=0.5, random_state=0), LinearSVC())
    tree = DecisionTreeClassifier(min_samples_leaf=20 if is_continuous else 1, random_state=0)
    return {"decision tree": FrameByFrame(tree), "SVM": FrameByFrame(svm)}


def make_boosting():
    return HistGradientBoostingClassifier(
        max_iter=80, l2_regularization=1, early_stopping=False, random_state=0
    )


def make_search(hmm, context, is_auto):
    """Choose the model and its settings inside the training folds, by macro F1."""
    network = make_pipeline(
        StandardScaler(), MLPClassifier((64, 64), alpha=0.01, max_iter=15, random_state=0)
    )
    ensemble = VotingClassifier([("network", network), ("trees", make_boosting())], voting="soft")
    hybrid = HybridHMM(ensemble, context=context, duration="explicit", decoder="posterior")
    if not is_auto:
        hybrid.set_params(scale=0.2, prior_weight=0.6, switch_penalty=0)
    grid = [
        {
            "model": [clone(hmm).set_params(decoder="posterior")],
            "model__n_states": [3, 5],
            "model__topology": ["ergodic", "left-right"],
        },
        {"model": [hybrid]},
    ]
    scoring = make_frame_scorer(f1_score, average="macro")
    return GridSearchCV(Pipeline([("model", hmm)]), grid, scoring=scoring, cv=GroupKFold(3))


def print_scores(name, y_true, predicted):
    changes = [sum((y[1:] != y[:-1]).sum() for y in ys) for ys in (predicted, y_true)]
    codes = np.unique(concatenate([*y_true, *predicted]), return_inverse=True)[1].reshape(2, -1)
    print(
        f"  {name:28}{np.mean(codes[0] == codes[1]):9.3f}"
        f"{f1_score(*codes, average='macro'):10.3f}{changes[0] / changes[1]:9.2f}",
        flush=True,
    )


def compare_recognition(name, data, search):
    is_continuous = name == "lund2013"
    hmm = SensoryMotorHMM(continuous_features="all" if is_continuous else None)
    context = (0, *OFFSETS[name], *(-k for k in OFFSETS[name]))
    models = make_paper_baselines(is_continuous) | {
        "boosting on a window": FrameByFrame(make_boosting(), context),
        "SensoryMotorHMM": hmm,
        "  one state a label": clone(hmm).set_params(n_states=1),
        "  explicit durations": clone(hmm).set_params(duration="explicit"),
        "  trigrams": clone(hmm).set_params(syntax_order=3),
        "HybridHMM on that window": HybridHMM(make_boosting(), context=context),
    }
    print(f"  {'':28}{'accuracy':>9}{'macro F1':>10}{'changes':>9}")
    for title, model in models.items():
        print_scores(title, data.y, cross_val_predict(model, data.X, data.y, cv=data.splits))
    if search:
        predicted = np.empty(len(data.X), object)
        for train, test in data.splits:
            best = make_search(hmm, context, search == "auto").fit(
                data.X[train], data.y[train], groups=data.groups[train]
            )
            predicted[test] = best.predict(data.X[test])
            print("    chose", " ".join(repr(best.best_estimator_[-1]).split())[:110])
        print_scores("searched", data.y, predicted)
    seconds = [
        measure_seconds(lambda model=model: model.predict(data.X))
        for model in (
            clone(models[key]).fit(data.X, data.y)
            for key in ("SensoryMotorHMM", "  explicit durations")
        )
    ]
    print(f"  explicit durations decode in {seconds[1] / seconds[0]:.1f} times the time")
    compare_latencies(hmm, data)


def compare_latencies(model, data):
    curves = [
        latency_curve(
            clone(model).fit(data.X[train], data.y[train]),
            data.X[test],
            data.y[test],
            LATENCY_BOUNDS,
        )
        for train, test in data.splits
    ]
    frames = [len(curve.latencies[0]) for curve in curves]
    accuracy = np.average([curve.accuracy for curve in curves], axis=0, weights=frames)
    print(
        "  accuracy by bound:",
        *(f"{b}: {a:.3f} " for b, a in zip(LATENCY_BOUNDS, accuracy, strict=True)),
    )
    print_latencies(concatenate([curve.latencies[-1] for curve in curves]))


def print_latencies(latencies):
    median, percentile_80, percentile_99, maximum = np.percentile(latencies, [50, 80, 99, 100])
    print(
        f"  unbounded latency: median {median:.0f}, 80% {percentile_80:.0f}, "
        f"99% {percentile_99:.0f}, longest {maximum:.0f}"
    )


def compare_generation(X, y, splits):
    sensory, gaze = ([x[:, columns] for x in X] for columns in (SENSORY, GAZE))
    generated = {
        name: cross_val_predict(model, sensory, gaze, cv=splits)
        for name, model in make_paper_baselines().items()
    }
    for method in ("mode", "sample"):
        generated[f"SensoryMotorHMM, {method}"] = result = np.empty(len(X), object)
        for train, test in splits:
            model = SensoryMotorHMM(motor_features=[GAZE], random_state=0).fit(X[train], y[train])
            result[test] = model.predict_motor(X[test], method)
    print(f"  {'generated gaze':28}{'accuracy':>9}{'mean run':>10}")
    for name, values in {**generated, "real": gaze}.items():
        values = concatenate(values).ravel()
        run = len(values) / sum(1 for _ in groupby(values.tolist()))
        print(f"  {name:28}{np.mean(values == concatenate(gaze)):9.3f}{run:10.1f}")


def main(data_directory, sets, search):
    for name in sets:
        print(name, flush=True)
        if name == "dyads":
            dyads = make_dyad_interactions(random_state=0)
            X, y = dyads.data, dyads.target
            splits = list(GroupKFold(5).split(X, groups=dyads.groups))
            sensory = split_sequences(concatenate(X)[:, SENSORY], list(map(len, X)))
            data = Bunch(X=sensory, y=y, groups=dyads.groups, splits=splits)
            compare_recognition(name, data, search=False)
            print("  under the task's syntax:")
            compare_latencies(SensoryMotorHMM(syntax=dyads.syntax), data)
            compare_generation(X, y, splits)
        elif data_directory is None:
            print("  skipped: this needs --data")
        elif name == "ifadv_dyad":
            # It has no labels; for generation, who is speaking stands in for them.
            X = split_sequences(load_dataset(data_directory, name).X[0], [2250] * 10)
            y = split_sequences(concatenate(X)[:, :2] @ [2, 1], [2250] * 10)
            compare_generation(X, y, list(GroupKFold(5).split(X, groups=range(10))))
            stream = CategoricalHMM().fit(X[:5]).start_stream()
            print_latencies(
                concatenate([stream.update(concatenate(X[5:])).latency, stream.flush().latency])
            )
        else:
            compare_recognition(name, load_dataset(data_directory, name), search)


if __name__ == "__main__":
    parser = make_data_parser(__doc__, SETS, required=False)
    parser.add_argument(
        "--search",
        nargs="?",
        const="fixed",
        choices=["fixed", "auto"],
        help="add the nested search, with the hybrid's decoding fixed or chosen",
    )
    args = parser.parse_args()
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.neural")
    main(args.data, args.sets, args.search)
