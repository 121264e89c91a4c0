"""Learning from transcripts, from a few labelled frames, and from a few sequences."""

import resource
from itertools import groupby
from time import perf_counter

import numpy as np
from sklearn.base import clone

from benchmarks.real_data import load_dataset, make_data_parser
from sklearn_seqhmm import CepstrumTransformer, HybridHMM, SensoryMotorHMM
from sklearn_seqhmm.metrics import edit_rate, frame_accuracy_score

SETS = ["digits", "ordonez_a", "lund2013", "hour"]
CONTEXTS = {
    "ordonez_a": (-30, -10, -3, -1, 0, 1, 3, 10, 30),
    "lund2013": (-100, -30, -10, -3, 0, 3, 10, 30, 100),
}


def make_transcript(labels):
    return [label for label, _ in groupby(labels.tolist())]


def make_digit_strings(frames, digits, count, rng):
    """Join the frames of three to six different digits, so many times."""
    X, y = [], []
    for _ in range(count):
        transcript = rng.permutation(np.unique(digits))[: rng.integers(3, 7)]
        clips = [frames[rng.choice(np.flatnonzero(digits == d))] for d in transcript]
        X.append(np.concatenate(clips))
        y.append(np.repeat(transcript, list(map(len, clips))))
    return X, y


def load_connected_digits(data_directory):
    """Return the training strings and their labels, and the test strings and theirs."""
    data, rng = load_dataset(data_directory, "fsdd"), np.random.default_rng(0)
    cepstra = CepstrumTransformer(
        12, frame_length=200, hop_length=80, taper="hann", deltas=1
    ).transform(data.X)
    ((train, test),) = data.splits
    return (
        *make_digit_strings(cepstra[train], data.y[train], 600, rng),
        *make_digit_strings(cepstra[test], data.y[test], 200, rng),
    )


def make_digit_model():
    return SensoryMotorHMM(
        12, continuous_features="all", topology="left-right", covariance_type="full"
    )


def compare_digits(data_directory):
    X, y, X_test, y_test = load_connected_digits(data_directory)
    transcripts, test_transcripts = (
        list(map(make_transcript, y)),
        list(map(make_transcript, y_test)),
    )
    print(f"  {'':14}{'penalty':>8}{'edits':>8}{'correct':>8}{'aligned':>8}{'fit, s':>8}")
    for supervision, labels in ("frames", y), ("transcript", transcripts):
        start = perf_counter()
        model = make_digit_model().set_params(supervision=supervision).fit(X, labels)
        seconds, aligned = perf_counter() - start, model.align(X_test, test_transcripts)
        for penalty in (model.switch_penalty_, 0):
            y_pred = model.set_params(switch_penalty=penalty).predict(X_test)
            print(
                f"  {supervision:14}{penalty:8.0f}{edit_rate(y_test, y_pred):8.3f}"
                f"{frame_accuracy_score(y_test, y_pred):8.3f}"
                f"{frame_accuracy_score(y_test, aligned):8.3f}{seconds:8.1f}"
            )


def subsample_labels(y, rng):
    return [np.where(rng.random(len(each)) < 1 / 20, each, None) for each in y]


def fill_nearest_labels(y):
    filled = []
    for labels in y:
        labelled_indices = np.flatnonzero(np.not_equal(labels, None))
        middles = (labelled_indices[1:] + labelled_indices[:-1]) / 2
        filled.append(labels[labelled_indices[middles.searchsorted(range(len(labels)))]])
    return filled


def yield_training_sets(X, y, rng):
    """Yield the name, the sequences and the labels of each kind of training set."""
    yield "every frame", X, y
    sparse = subsample_labels(y, rng)
    yield "one frame in 20", X, sparse
    yield "  each given to its neighbours", X, fill_nearest_labels(sparse)
    is_labelled = rng.permutation(len(X)) < max(round(len(X) / 10), 1)
    yield "a tenth of the sequences", X[is_labelled], y[is_labelled]
    partial_labels = [
        labels if has_labels else None for labels, has_labels in zip(y, is_labelled, strict=True)
    ]
    yield "  and the rest, unlabelled", X, partial_labels
    yield "transcripts", X, list(map(make_transcript, y))


def compare_few_labels(data_directory, name, n_seeds, hybrid):
    data = load_dataset(data_directory, name)
    models = [SensoryMotorHMM(continuous_features="all" if name == "lund2013" else None)]
    for model in models + hybrid * [HybridHMM(context=CONTEXTS[name])]:
        correct_counts = {}
        for seed in range(n_seeds):
            rng = np.random.default_rng(seed)
            for train, test in data.splits:
                for labelling, X, y in yield_training_sets(data.X[train], data.y[train], rng):
                    supervision = "transcript" if labelling == "transcripts" else "frames"
                    estimator = clone(model).set_params(supervision=supervision)
                    y_pred = estimator.fit(X, y).predict(data.X[test])
                    counts = correct_counts.setdefault(labelling, np.zeros(n_seeds))
                    counts[seed] += frame_accuracy_score(data.y[test], y_pred, normalize=False)
        print(f"  {type(model).__name__}, accuracy for each seed")
        for labelling, counts in correct_counts.items():
            print(f"    {labelling:32}", (counts / sum(map(len, data.y))).round(3), flush=True)


def time_long_alignment():
    """Align 360,000 frames with 2,000 labels, of 12 states each."""
    rng = np.random.default_rng(0)
    order = rng.integers(1, 40, 2000).cumsum() % 40
    lengths = rng.multinomial(360_000 - 20 * 2000, rng.dirichlet([4] * 2000)) + 20
    y = order.repeat(lengths)
    X = rng.normal(size=(40, 13))[y] + 2 * rng.normal(size=(len(y), 13))
    model = SensoryMotorHMM(12, continuous_features="all", topology="left-right")
    model.fit([X[:60_000]], [y[:60_000]])
    start = perf_counter()
    (y_pred,) = model.align([X], [order])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"  {perf_counter() - start:.0f} s, {megabytes:.0f} MB at most in the process, "
        f"{np.mean(y_pred == y):.3f} frame accuracy"
    )


if __name__ == "__main__":
    parser = make_data_parser(__doc__, SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--hybrid", action="store_true", help="add HybridHMM")
    args = parser.parse_args()
    for name in args.sets:
        print(name, flush=True)
        if name == "digits":
            compare_digits(args.data)
        elif name == "hour":
            time_long_alignment()
        else:
            compare_few_labels(args.data, name, args.seeds, args.hybrid)
