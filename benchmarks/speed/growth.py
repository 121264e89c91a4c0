"""Time every public call on a small input and on a larger one, and compare the two.

An input grows in either of two ways: more sequences, or longer ones. `series` times
each family's inference methods, and `file_loading` the decoding of files.
"""

from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_seqhmm as seqhmm
from benchmarks.timing import measure_seconds
from sklearn_seqhmm import datasets, metrics

BASE_SHAPE, GROWTH_FACTOR = (12, 120), 16  # sequences and frames
MAX_GROWTH_RATIO = 2  # times the growth of the input
METHOD_NAMES = """
predict predict_proba predict_log_proba predict_joint_log_proba predict_states
predict_count decision_function score_samples score_frames filter_proba aic
bic transform inverse_transform pseudo_residuals summary""".split()  # noqa: SIM905


def yield_estimator_calls(name, model, X, y=None, y_true=None):
    """Yield the fit, and then each method that the fitted model has."""
    yield f"{name}.fit", partial(model.fit, X, y)
    for method in METHOD_NAMES:
        if hasattr(model, method):
            yield f"{name}.{method}", partial(getattr(model, method), X)
    if hasattr(model, "score"):
        yield f"{name}.score", partial(model.score, X, y if y_true is None else y_true)
    if hasattr(model, "start_stream"):
        yield f"{name} stream", lambda: [model.start_stream().update(x) for x in X]


def yield_hmm_calls(X, y):
    n_frames, symbols = y.size, list((X > 1).astype(int))
    yield from yield_estimator_calls("CategoricalHMM", seqhmm.CategoricalHMM(3), symbols)
    yield from yield_estimator_calls("GaussianHMM", model := seqhmm.GaussianHMM(3), X)
    yield "sample", partial(model.sample, n_frames)
    yield "sample_states", partial(model.sample_states, X, 10)
    yield "forecast", partial(model.forecast, X, 10)
    yield "reorder", partial(model.reorder, [2, 0, 1])
    model = seqhmm.HMM(3, transition_covariates=[2])
    yield from yield_estimator_calls("HMM with covariates", model, X)
    yield "transmat_at", partial(model.transmat_at, X[..., 2].reshape(-1, 1))


def yield_classifier_calls(X, y):
    classes = np.arange(len(X)) % 3
    X = X + 0.3 * classes[:, None, None]
    for model in [
        seqhmm.GaussianHMMClassifier(3),
        seqhmm.HMMClassifier(seqhmm.HMM(3)),
        seqhmm.FisherHMMClassifier(),
        seqhmm.FisherScoreTransformer(),
        seqhmm.ForneyListClassifier(),
        seqhmm.LagTransformer((1, 5)),
        seqhmm.FrameTransformer(StandardScaler()),
    ]:
        yield from yield_estimator_calls(type(model).__name__, model, X, classes)
    steps = seqhmm.FrameTransformer(StandardScaler()), seqhmm.GaussianHMMClassifier(3)
    pipeline = make_pipeline(*steps).fit(X, classes)
    yield "start_stream", lambda: [seqhmm.start_stream(pipeline).update(x) for x in X]
    scores = np.random.default_rng(0).normal(size=(y.size, 3))
    yield "list_roc_curve", partial(metrics.list_roc_curve, y.ravel(), scores)
    grouped = partial(metrics.cross_group_scores, groups=np.arange(len(X)) % 2)
    yield "cross_group_scores", partial(grouped, steps[1], X, classes)


def yield_labeller_calls(X, y):
    X, y = list(X), list(y)
    transcripts = [[label for label, _ in groupby(labels.tolist())] for labels in y]
    partial_labels = [np.where(np.arange(len(x)) % 7, np.nan, x) for x in y]
    for factory in [
        partial(seqhmm.SensoryMotorHMM, 2, continuous_features="all"),
        partial(seqhmm.HybridHMM, LogisticRegression()),
    ]:
        name, model = factory.func.__name__, factory()
        yield from yield_estimator_calls(name, model, X, y)
        yield f"{name}.align", partial(model.align, X, transcripts)
        yield f"{name}.predict_partial", partial(model.predict_partial, np.vstack(X))
        yield f"{name}, partial labels", partial(factory().fit, X, partial_labels)
        transcript_model = factory(supervision="transcript")
        yield f"{name}, transcripts", partial(transcript_model.fit, X, transcripts)
    yield "latency_curve", partial(metrics.latency_curve, model, X, y)
    model = seqhmm.SensoryMotorHMM(2, continuous_features="all", motor_features=[2])
    yield "predict_motor", partial(model.fit(X, y).predict_motor, X)
    yield "SensoryMotorHMM.sample", partial(model.sample, len(X) * len(X[0]))
    yield from yield_estimator_calls("EventDetector", seqhmm.EventDetector(window=16), X, y)


def yield_audio_calls(X, y):
    factory = partial(datasets.make_vehicle_signals, n_classes=3, random_state=0)
    factory = partial(factory, len(X), duration=X.shape[1] / 40)
    yield "make_vehicle_signals", factory
    signals, classes = factory()
    yield "mix_signals", partial(datasets.mix_signals, signals, classes)
    for model in [seqhmm.CepstrumTransformer(), seqhmm.MultiSourceClassifier()]:
        yield from yield_estimator_calls(type(model).__name__, model, signals, classes)
    dyads = partial(datasets.make_dyad_interactions, n_sentences=X.shape[1] // 60)
    yield "make_dyad_interactions", partial(dyads, len(X))


def yield_function_calls(X, y):
    (N, T, D), y_true, y_pred = X.shape, list(y), list(X.argmax(axis=2))
    for score in (metrics.edit_rate, metrics.event_f1_score, metrics.frame_accuracy_score):
        yield score.__name__, partial(score, y_true, y_pred)
    yield "find_segments", lambda: [seqhmm.find_segments(labels) for labels in y_pred]
    yield "split_sequences", partial(seqhmm.split_sequences, X.reshape(-1, D), [T] * N)
    table = pd.DataFrame(X.reshape(-1, D)).assign(id=np.arange(N).repeat(T))
    yield "sequences_from_table", partial(seqhmm.sequences_from_table, table, "id")
    tables = [pd.DataFrame(x) for x in X]
    yield "table_from_sequences", partial(seqhmm.table_from_sequences, tables, y=y_true)


GROUPS = [
    yield_hmm_calls,
    yield_classifier_calls,
    yield_labeller_calls,
    yield_audio_calls,
    yield_function_calls,
]


def draw_sequences(n_sequences, n_frames, rng):
    """Return frames of three features, and their labels, which come in runs."""
    y = (rng.integers(1, 3, (n_sequences, n_frames // 20)).cumsum(1) % 3).repeat(20, 1)
    return 2.5 * np.eye(3)[y] + rng.normal(size=(*y.shape, 3)), y


def report(seed=0, groups=GROUPS):
    (N, T), rng = BASE_SHAPE, np.random.default_rng(seed)
    shapes = (N, T), (N * GROWTH_FACTOR, T), (N, T * GROWTH_FACTOR)
    print(f"{'milliseconds':46}" + "".join(f"{n:>7} x {t:<4}" for n, t in shapes))

    for group in groups:
        for calls in zip(*(group(*draw_sequences(*shape, rng)) for shape in shapes), strict=True):
            small, *large = seconds = [measure_seconds(call, 0.01) for _, call in calls]
            is_superlinear = max(large) > MAX_GROWTH_RATIO * GROWTH_FACTOR * small
            print(
                f"{calls[0][0]:46}"
                + "".join(f"{1e3 * each:14.2f}" for each in seconds)
                + "  grows faster than its input" * is_superlinear,
                flush=True,
            )
