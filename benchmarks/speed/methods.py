"""Time the classifiers, transformers, behaviour models and streams."""

import pickle
from functools import partial
from itertools import cycle

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import sklearn_seqhmm as seqhmm
from benchmarks.accuracy.classification import HmmlearnClassifier
from benchmarks.peers import Hmmlearn
from benchmarks.real_data import load_dataset
from benchmarks.speed.front_end import compute_numpy_cepstra
from benchmarks.timing import measure_interleaved, measure_seconds
from sklearn_seqhmm.datasets import make_dyad_interactions, make_vehicle_signals

METHOD_NAMES = [
    "predict",
    "predict_proba",
    "predict_log_proba",
    "predict_joint_log_proba",
    "predict_states",
    "predict_count",
    "predict_motor",
    "decision_function",
    "score_samples",
    "aic",
    "bic",
    "transform",
]


def time_method(name, call, peer=None):
    our_seconds = measure_seconds(call, 0.1)
    line = f"  {name:26}{1e3 * our_seconds:10.3f}"
    if peer:
        with threadpool_limits(1):
            peer_seconds = measure_seconds(peer, 0.1)
        line += f"{1e3 * peer_seconds:12.2f}{peer_seconds / our_seconds:8.1f}"
    print(line, flush=True)


def time_estimator(model, X, y, peers=None):
    peers = peers or {}
    print(type(model).__name__)
    time_method("fit", lambda: model.fit(X, y), peers.get("fit"))
    for name in filter(lambda name: hasattr(model, name), METHOD_NAMES):
        time_method(name, lambda name=name: getattr(model, name)(X), peers.get(name))
    if hasattr(model, "score"):
        time_method("score", lambda: model.score(X, y))
    if hasattr(model, "sample"):
        time_method("sample(10000)", lambda: model.sample(10_000), peers.get("sample"))
    if hasattr(model, "start_stream"):
        time_method("start_stream + a sequence", lambda: model.start_stream().update(X[0]))
    time_method("pickle and load", lambda: pickle.loads(pickle.dumps(model)))


def make_single_column_dyads(seed):
    """Return dyads whose three sensory columns are one symbol, as hmmlearn needs."""
    dyads = make_dyad_interactions(random_state=seed)
    X = [np.ravel_multi_index(x[:, [0, 1, 3]].T, (2, 2, 5))[:, None] for x in dyads.data]
    return X, dyads.target


def convert_to_hmmlearn(labeller):
    parameters = labeller.startprob_, labeller.transmat_, labeller.emissionprob_
    return Hmmlearn.convert_model(seqhmm.CategoricalHMM.from_parameters(*parameters))


def report_methods(seed):
    print(f"{'milliseconds a call':28}{'ours':>10}{'hmmlearn':>12}{'ratio':>8}")
    signals, y = make_vehicle_signals(random_state=seed)
    X = seqhmm.CepstrumTransformer().transform(signals)
    time_estimator(seqhmm.CepstrumTransformer(), signals, y)
    peer = Hmmlearn.convert_model(seqhmm.GaussianHMM().fit(X))
    time_estimator(seqhmm.GaussianHMM(), X, y, {"sample": lambda: peer.sample(10_000)})
    baseline = HmmlearnClassifier(10, "scaling")
    peers = {"fit": lambda: baseline.fit(X, y), "predict": lambda: baseline.predict(X)}
    time_estimator(seqhmm.GaussianHMMClassifier(), X, y, peers)
    time_estimator(seqhmm.ForneyListClassifier(max_false_entries=0.5), X, y)
    time_estimator(seqhmm.MultiSourceClassifier(), signals, y)
    time_estimator(seqhmm.FrameTransformer(StandardScaler()), X, y)
    time_estimator(seqhmm.FisherScoreTransformer(), X, y)
    X, y = make_dyad_interactions(return_X_y=True, random_state=seed)
    time_estimator(seqhmm.CategoricalHMM(tol=1e-4), X, y)
    time_estimator(seqhmm.SensoryMotorHMM(motor_features=[2]), X, y)
    time_estimator(seqhmm.HybridHMM(LogisticRegression(max_iter=999)), X, y)


def report_streams(seed):
    X, y = make_single_column_dyads(seed)
    model = seqhmm.SensoryMotorHMM(5).fit(X, y)
    peer = convert_to_hmmlearn(model)
    frames, lengths = np.concatenate(X), list(map(len, X))
    agreement = np.mean(np.concatenate(model.predict_states(X)) == peer.predict(frames, lengths))
    print(f"{len(model.startprob_)} states; {agreement:.2%} agree with hmmlearn's")
    print(f"{'milliseconds':28}{'ours':>10}{'hmmlearn':>12}{'ratio':>8}")
    time_method("predict", lambda: model.predict(X), lambda: peer.predict(frames, lengths))
    single_frames = cycle(list(frames[:, None]))

    def repeat_call(call):
        return lambda: [call(next(single_frames)) for _ in range(1000)]

    time_method(
        "1000 one-frame calls", repeat_call(model.predict_partial), repeat_call(peer.predict)
    )
    stream = clone(model).fit(X, y).start_stream()
    for million in (1, 10):
        while stream.n_frames < (million - 1) * 10**6:
            stream.update(frames)
        seconds = measure_seconds(lambda: stream.update(frames))
        print(f"  a stream's million {million}: {1e9 * seconds / len(frames):.0f} ns each")


def compute_accuracy(model, X, y):
    return np.mean(model.predict(X) == y)


def report_cross_validation(data_directory):
    if data_directory is None:
        print("Skipped: this needs --data.")
        return
    data = load_dataset(data_directory, "esc10")
    scores = {}

    def run_hmmlearn():
        with threadpool_limits(1):
            cepstra = np.fromiter(map(compute_numpy_cepstra, data.X), dtype=object)
            model = HmmlearnClassifier(10, "scaling")
            scores["hmmlearn"] = cross_val_score(
                model, cepstra, data.y, cv=data.splits, scoring=compute_accuracy
            )

    def run_ours(n_jobs):
        cepstra = seqhmm.CepstrumTransformer(n_jobs=n_jobs).transform(data.X)
        model = seqhmm.GaussianHMMClassifier(n_jobs=n_jobs)
        scores[f"n_jobs={n_jobs}"] = cross_val_score(model, cepstra, data.y, cv=data.splits)

    calls = {f"n_jobs={n_jobs}": partial(run_ours, n_jobs) for n_jobs in (1, 2)}
    seconds = measure_interleaved({"hmmlearn": run_hmmlearn, **calls}, budget_seconds=4)
    for name, time in seconds.items():
        print(
            f"{name:9}{time:7.2f} s, accuracy {scores[name].mean():.3f}, "
            f"ratio {seconds['hmmlearn'] / time:.1f}"
        )
