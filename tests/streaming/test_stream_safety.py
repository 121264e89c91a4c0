"""Stream updates are atomic, and isolated from model edits and other threads."""

import signal
import sys
import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_seqhmm import (
    CategoricalHMM,
    CepstrumTransformer,
    FrameTransformer,
    GaussianHMM,
    GaussianHMMClassifier,
    HybridHMM,
    SensoryMotorHMM,
    start_stream,
)

LABELS = np.tile([0, 1, 2], 20).repeat(15)
FRAMES = np.random.default_rng(0).normal(LABELS[:, None], 1, (900, 2))
SAMPLES = np.random.default_rng(0).normal(size=900).cumsum()
CLIPS = FRAMES.reshape(60, 15, 2), LABELS[::15]
# Name prefixes of the private stream methods at whose return an interrupt is raised.
INTERRUPTED_PREFIXES = "_adv", "_ana", "_dec", "_desc", "_make_decisions", "_upd"


def fit_sensory_motor(**params):
    cycle = [(0, 1), (1, 2), (2, 0)]
    model = SensoryMotorHMM(continuous_features="all", syntax=cycle, **params)
    return model.fit([FRAMES], [LABELS])


def fit_audio_pipeline():
    cepstrum = CepstrumTransformer(2, frame_length=8, deltas=1)
    return make_pipeline(cepstrum, GaussianHMM(2)).fit([SAMPLES])


MODELS = {
    "bounded": lambda: fit_sensory_motor(max_latency=2),
    "unbounded": lambda: GaussianHMM(3, topology="left-right").fit([FRAMES]),
    "hybrid": lambda: HybridHMM(LogisticRegression(), context=(-2, 3)).fit([FRAMES], [LABELS]),
    "classifier": lambda: GaussianHMMClassifier(2).fit(*CLIPS),
    "pipeline": fit_audio_pipeline,
}


def flatten_output(result):
    parts = result if isinstance(result, tuple) else [result]
    return np.concatenate([np.ravel(part) for part in parts if part is not None])


def call_with_interrupt(call, n_calls):
    """Raise KeyboardInterrupt after `n_calls` returns; return (was raised, result)."""

    def trace(frame, event, _):
        nonlocal n_calls
        name = frame.f_code.co_name
        if event == "return" and name.startswith(INTERRUPTED_PREFIXES):
            n_calls -= 1
            if n_calls < 0:
                raise KeyboardInterrupt

    sys.setprofile(trace)
    try:
        return False, call()
    except KeyboardInterrupt:
        return True, None
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("name", MODELS)
def test_interrupted_update_leaves_stream_unchanged(name):
    model, data = MODELS[name](), SAMPLES if name == "pipeline" else FRAMES
    reference_stream, interrupted_stream = start_stream(model), start_stream(model)
    for chunk in np.split(data, [1, 40, 340, 345, 700]):
        n_calls, is_interrupted = 0, True
        while is_interrupted:
            is_interrupted, actual = call_with_interrupt(
                lambda c=chunk: interrupted_stream.update(c), n_calls
            )
            n_calls += 1
        assert n_calls > 1
        assert_array_equal(flatten_output(actual), flatten_output(reference_stream.update(chunk)))
        assert_array_equal(interrupted_stream.log_likelihood, reference_stream.log_likelihood)
    assert_array_equal(
        flatten_output(interrupted_stream.flush()), flatten_output(reference_stream.flush())
    )


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
@pytest.mark.parametrize("name", ["bounded", "classifier"])
def test_signal_during_long_update_leaves_stream_unchanged(name):
    model = MODELS[name]()
    reference_stream, interrupted_stream = model.start_stream(), model.start_stream()
    reference_stream.update(FRAMES[:50]), interrupted_stream.update(FRAMES[:50])
    long_chunk = np.tile(FRAMES, (5000, 1))
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            interrupted_stream.update(long_chunk)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert_array_equal(
        flatten_output(interrupted_stream.update(FRAMES)),
        flatten_output(reference_stream.update(FRAMES)),
    )


def test_warning_raised_as_error_leaves_stream_unchanged():
    words = np.array(["a", "b", "c"])[LABELS, None]
    for model in (CategoricalHMM(3), SensoryMotorHMM(), HybridHMM(LogisticRegression())):
        stream = model.fit([words], [LABELS]).start_stream()
        label_count = len(stream.update(words[:20]).labels)
        for _ in range(2):
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                with pytest.raises(UserWarning, match="unseen"):
                    stream.update([["z"]] * 30)
        assert stream.n_frames == label_count + len(stream.flush().labels) == 20


def test_stream_ignores_later_model_edits():
    hmm, segmenter = GaussianHMM(2).fit([FRAMES]), fit_sensory_motor()
    classifier, hybrid = MODELS["classifier"](), MODELS["hybrid"]()
    scaler = FrameTransformer(StandardScaler()).fit([FRAMES])
    for model, arrays in [
        (hmm, [hmm.means_, hmm.transmat_]),
        (segmenter, [segmenter.means_, segmenter.covariances_]),
        (classifier, [classifier.estimators_[0].means_, classifier.class_prior_[:1]]),
        (hybrid, [hybrid.estimator_.coef_[0]]),
        (scaler, [scaler.transformer_.mean_]),
    ]:
        expected = model.start_stream().update(FRAMES[:40])
        stream = model.start_stream()
        for array in arrays:
            array += 2
        assert_array_equal(flatten_output(stream.update(FRAMES[:40])), flatten_output(expected))


def test_concurrent_updates_raise_or_accumulate():
    model = GaussianHMMClassifier(1).fit(*CLIPS)
    stream, chunk, accepted = model.start_stream(), np.tile(FRAMES, (20, 1)), []

    def update_stream():
        for _ in range(20):
            try:
                accepted.append(stream.update(chunk))
            except RuntimeError as error:
                error_messages.add(str(error))

    error_messages = set()
    threads = [threading.Thread(target=update_stream) for _ in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert all("Two threads" in message for message in error_messages)
    chunk_scores = [estimator.score_samples([chunk])[0] for estimator in model.estimators_]
    assert_allclose(stream.log_likelihood, len(accepted) * np.array(chunk_scores))
