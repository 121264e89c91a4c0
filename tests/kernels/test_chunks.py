"""Chunked passes over long sequences must match unchunked passes."""

import numpy as np
import pytest
from assertions import assert_em_step_matches_reference, assert_inference_matches_reference
from factories import make_random_model, sample_sequences
from numpy.testing import assert_array_equal

from sklearn_seqhmm import CategoricalHMM, GaussianHMM
from sklearn_seqhmm.inference import _chunks as chunks
from sklearn_seqhmm.inference import _costs as costs

pytestmark = pytest.mark.usefixtures("both_layouts")

LENGTHS = [3100, 7, 2100]


@pytest.fixture
def consistency_checks(monkeypatch):
    """Force chunking, and record each consistency check's result and chunk count."""
    outcomes, is_consistent = [], chunks.Chunks.is_consistent

    def record(self):
        outcomes.append((is_consistent(self), len(self.sequences)))
        return outcomes[-1][0]

    monkeypatch.setattr(costs, "is_worth_chunking", lambda *_: True)
    # Use the same split points at every CPU level.
    for name in ("MAX_CHUNK_FRAMES", "MAX_SMOOTHED_FRAMES"):
        monkeypatch.setattr(costs, name, 1024)
    monkeypatch.setattr(chunks.Chunks, "is_consistent", record)
    return outcomes


def make_two_state_model(switch_probability):
    transmat = [
        [1 - switch_probability, switch_probability],
        [switch_probability, 1 - switch_probability],
    ]
    return GaussianHMM.from_parameters([0.9, 0.1], transmat, [[0], [3]], [[1], [1]])


@pytest.mark.parametrize(("n_states", "pattern"), [(3, "dense"), (12, "scattered")])
def test_chunked_passes_match_reference(rng, consistency_checks, n_states, pattern):
    model = make_random_model(rng, n_states, 2, pattern)
    X = sample_sequences(model, LENGTHS)
    assert_inference_matches_reference(model, X)
    assert_em_step_matches_reference(model, X, [0.5, 1, 3])
    assert set(consistency_checks) == {(True, 6)}


def test_chunk_with_log_fallback_matches_reference(consistency_checks):
    model = make_two_state_model(1e-40)
    X = sample_sequences(make_two_state_model(0.01), LENGTHS)
    X[0][1700:1730, 0] = np.tile([-60, 60], 15)
    assert_inference_matches_reference(model, X)
    assert set(consistency_checks) == {(True, 6)}


@pytest.mark.parametrize("separation", [0.0, 0.02, 1.0])
@pytest.mark.parametrize("n_states", [2, 5, 11])
def test_chunked_path_equals_unchunked_path(rng, monkeypatch, n_states, separation):
    model = make_random_model(rng, n_states, 1, separation=separation)
    model.covariances_[:] = 1
    model.transmat_ = 0.999 * np.eye(n_states) + 0.001 * model.transmat_
    X = sample_sequences(model, [20_001, 3, 9000])
    paths = []
    for splits in (False, True):
        monkeypatch.setattr(costs, "is_worth_chunking", lambda *_, splits=splits: splits)
        paths.append(np.concatenate(model.predict(X)))
    assert_array_equal(*paths)


def test_unconverged_split_point_is_dropped(consistency_checks):
    model = make_two_state_model(1e-4)
    X = sample_sequences(model, LENGTHS)
    X[0][400:1700] = np.nan
    assert_inference_matches_reference(model, X)
    assert set(consistency_checks) == {(True, 5)}


def test_periodic_chain_is_not_split(consistency_checks):
    swap = CategoricalHMM.from_parameters([0.2, 0.8], [[0, 1], [1, 0]], [[1.0], [1.0]])
    (posteriors,) = swap.predict_proba([np.zeros((5000, 1))])
    assert posteriors[::2, 0] == pytest.approx(0.2)
    assert not consistency_checks


@pytest.mark.parametrize("perturbed", ["prior", "beta"])
def test_wrong_boundary_estimate_is_detected(monkeypatch, consistency_checks, perturbed):
    estimate = chunks.estimate_messages

    def perturb_estimate(*args):
        rows = estimate(*args)
        if args[-2] == (perturbed == "beta"):
            rows[0, 0] *= 1 + 1e-9
        return rows

    monkeypatch.setattr(chunks, "estimate_messages", perturb_estimate)
    model = make_two_state_model(0.1)
    assert_inference_matches_reference(model, sample_sequences(model, LENGTHS))
    assert consistency_checks == [(perturbed == "beta", 6), (False, 6)]


@pytest.mark.usefixtures("consistency_checks")
def test_chunk_error_names_source_sequence():
    model = make_two_state_model(0.1)
    X = sample_sequences(model, LENGTHS)
    X[2][-1] = np.inf
    with pytest.raises(ValueError, match="Sequence 2 "):
        model.predict_proba(X)
