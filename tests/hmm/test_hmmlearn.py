"""The guide's conversion of fitted hmmlearn models."""

import numpy as np
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_seqhmm import CategoricalHMM, GaussianHMM, split_sequences

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:hmmlearn")
LENGTHS = [120, 80]


def assert_same_inference(converted, original, frames):
    X = split_sequences(frames, LENGTHS)
    assert converted.score_samples(X).sum() == pytest.approx(original.score(frames, LENGTHS))
    if isinstance(converted, GaussianHMM):  # categorical Viterbi paths can tie
        assert_array_equal(np.concatenate(converted.predict(X)), original.predict(frames, LENGTHS))
    assert_allclose(
        np.concatenate(converted.predict_proba(X)),
        original.predict_proba(frames, LENGTHS),
        atol=1e-9,
    )


@pytest.mark.parametrize("is_type_explicit", [True, False])
@pytest.mark.parametrize("n_features", [1, 2, 3])
@pytest.mark.parametrize("n_mix", [1, 2])
@pytest.mark.parametrize("covariance_type", ["diag", "full", "tied", "spherical"])
def test_converted_gaussian_model_matches_hmmlearn(
    rng, covariance_type, n_mix, n_features, is_type_explicit
):
    levels = 3 * rng.integers(2, size=(20, 1)).repeat(10, 0)
    frames = rng.normal(size=(200, n_features)) + rng.normal(size=(200, 1)) + levels
    params = {"covariance_type": covariance_type, "random_state": 0}
    original = hmm.GMMHMM(2, 2, **params) if n_mix > 1 else hmm.GaussianHMM(2, **params)
    original.fit(frames, LENGTHS)
    converted = GaussianHMM.from_parameters(
        original.startprob_,
        original.transmat_,
        original.means_,
        original.covars_,
        getattr(original, "weights_", None),
        **{"covariance_type": covariance_type} if is_type_explicit else {},
    )
    assert_same_inference(converted, original, frames)


def test_ambiguous_covariance_shape_defaults_to_diag():
    parameters = [1], [[1]], np.zeros((1, 2, 2)), [[[2, 1], [1, 2]]]
    assert GaussianHMM.from_parameters(*parameters).covariance_type == "diag"
    tied = GaussianHMM.from_parameters(*parameters, covariance_type="tied")
    assert_array_equal(tied.covariances_[0], parameters[-1] * 2)


def test_converted_categorical_model_matches_hmmlearn(rng):
    frames = rng.integers(4, size=(200, 1))
    original = hmm.CategoricalHMM(2, random_state=0).fit(frames, LENGTHS)
    converted = CategoricalHMM.from_parameters(
        original.startprob_, original.transmat_, original.emissionprob_
    )
    assert_same_inference(converted, original, frames)
