"""Each family's kernel, against SciPy's density and the log-domain reference."""

import numpy as np
import pytest
import reference
from families import CASES, CHAIN
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from sklearn_seqhmm import HMM

pytestmark = [
    pytest.mark.usefixtures("both_layouts"),
    pytest.mark.parametrize("case", CASES.values(), ids=CASES),
]


def test_score_and_path_match_enumeration(case):
    X = case.sample_sequences(7)
    paths, joint = reference.enumerate_paths(*CHAIN, case.log_density(X[0]))
    assert case.true_model.score_samples(X)[0] == pytest.approx(logsumexp(joint), rel=1e-12)
    assert_array_equal(case.true_model.predict(X)[0], paths[joint.argmax()])


def test_posteriors_match_reference_with_missing_frames(rng, case):
    X, model = (case.sample_sequences(*rng.integers(2 + case.lags, 150, 19)), case.true_model)
    logs = [case.log_density(frames) for frames in X]
    for frames, frame_logs in zip(X, logs, strict=True):
        missing = rng.random(len(frames)) < 0.1
        frames[missing] = np.nan
        frame_logs[np.convolve(missing, np.ones(1 + case.lags))[: len(frame_logs)] > 0] = 0
    actual = zip(model.score_samples(X), model.predict_proba(X), logs, strict=True)
    for score, posteriors, frame_logs in actual:
        expected, gamma, _ = reference.forward_backward(*CHAIN, frame_logs)
        assert score == pytest.approx(expected, rel=1e-11)
        assert_allclose(posteriors, gamma, atol=1e-10)


def test_statistics_are_invariant_to_batching(rng, case):
    X = case.sample_sequences(*rng.integers(50, 150, 19))
    for frames in X:
        frames[rng.random(frames.shape) < 0.05] = np.nan
    model = HMM(init=case.true_model, max_iter=1, tol=0)
    expected = model.fit([*X, *X[:3]]).score_samples(X)
    # Sequences of mixed dtypes never share a batch.
    mixed_dtypes = [*X, np.zeros_like(X[0], np.float32)]
    model.fit(mixed_dtypes, sample_weight=[2] * 3 + [1] * 16 + [0])
    assert_allclose(model.score_samples(X), expected, rtol=1e-10)
