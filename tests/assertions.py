"""Compare a model's results with the log-domain reference."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_seqhmm import GaussianHMM


def assert_inference_matches_reference(model, X):
    results = model.score_samples(X), model.predict_proba(X), model.predict(X)
    for frames, score, posteriors, path in zip(X, *results, strict=True):
        problem = (model.startprob_, model.transmat_, reference.score_gaussian(model, frames))
        expected, expected_posteriors, _ = reference.forward_backward(*problem)
        assert score == pytest.approx(expected, rel=1e-10, abs=1e-12)
        assert_allclose(posteriors, expected_posteriors, atol=1e-9 + 1e-12 * abs(expected))
        best_score = reference.score_path(*problem, reference.viterbi(*problem))
        assert reference.score_path(*problem, path) == pytest.approx(best_score, rel=1e-12)


def assert_em_step_matches_reference(model, X, sample_weight=None):
    updated = GaussianHMM(init=model, max_iter=1, tol=0, variance_floor=1e-9)
    updated.fit(X, sample_weight=sample_weight)
    startprob, transmat, means, covariances, weights = reference.run_em_step(
        model, X, sample_weight
    )
    if model.covariance_type == "diag":
        covariances *= np.eye(model.n_features_in_)
    actual = (updated.startprob_, updated.transmat_, *reference.get_mixture_parameters(updated))
    expected = startprob, transmat, means, covariances, weights
    for actual_values, expected_values in zip(actual, expected, strict=True):
        assert_allclose(actual_values, expected_values, rtol=1e-7, atol=1e-9)
    assert_array_equal(updated.transmat_ == 0, model.transmat_ == 0)
    log_likelihood = np.sum(updated.score_samples(X) * (sample_weight or 1))
    assert updated.history_[0] == pytest.approx(log_likelihood, rel=1e-12)
