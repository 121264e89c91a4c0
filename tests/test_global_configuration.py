"""Inner estimators under scikit-learn's transform_output and metadata routing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, MaxAbsScaler, OneHotEncoder, StandardScaler

from sklearn_seqhmm import FrameTransformer, HybridHMM

LABELS = np.tile([0, 1], 10).repeat(20)
parametrize_configuration = pytest.mark.parametrize(
    "configuration",
    [
        {"transform_output": "pandas"},
        {"transform_output": "polars"},
        {"enable_metadata_routing": True},
    ],
    ids=str,
)


@parametrize_configuration
@pytest.mark.parametrize("estimator", [None, make_pipeline(MaxAbsScaler(), LogisticRegression())])
def test_sparse_hybrid_ignores_configuration(rng, configuration, estimator):
    X = [np.char.mod("w%d", rng.integers(500, size=400) * 2 + LABELS)[:, None] for _ in range(3)]
    model, weights = HybridHMM(estimator), [1, 2, 3]
    expected = model.fit(X, [LABELS] * 3, weights).predict_proba(X)[0]
    labels = model.predict(X)[0]
    assert model.is_sparse_
    with config_context(**configuration):
        assert_allclose(model.predict_proba(X)[0], expected)
        assert_allclose(model.fit(X, [LABELS] * 3, weights).predict_proba(X)[0], expected)
        assert_array_equal(model.predict_partial(X[0], final=True), labels)


def test_hybrid_routes_weights_through_pipeline(rng):
    X, y, weights = rng.normal(LABELS, size=(2, 400))[..., None], [LABELS] * 2, [0.3, 2]
    expected = HybridHMM(LogisticRegression()).fit(X, y, weights).predict_proba(X)
    with config_context(enable_metadata_routing=True):
        classifier = LogisticRegression().set_fit_request(sample_weight=True)
        model = HybridHMM(make_pipeline(classifier)).fit(X, y, weights)
        assert_allclose(model.predict_proba(X)[0], expected[0])


@parametrize_configuration
@pytest.mark.parametrize("weights", [None, [1, 2]])
@pytest.mark.parametrize(
    "transformer",
    [
        StandardScaler(),
        OneHotEncoder(),
        make_pipeline(StandardScaler(copy=False), KBinsDiscretizer(3, strategy="uniform")),
        make_pipeline(OneHotEncoder(), TruncatedSVD(2, random_state=0)),
    ],
    ids=["dense", "sparse", "in_place", "sparse_step"],
)
def test_frame_transformer_ignores_configuration(rng, configuration, weights, transformer):
    X = [pd.DataFrame(rng.integers(5, size=(30, 2)), None, ["a", "b"], float) for _ in range(2)]
    model = FrameTransformer(transformer)
    expected = model.fit_transform(X, sample_weight=weights)[1]
    with config_context(**configuration):
        assert_allclose(model.fit_transform(X, sample_weight=weights)[1], expected)
        assert_allclose(model.fit(X, sample_weight=weights).transform(X)[1], expected)
        assert_allclose(model.start_stream().update(X[1]), expected)
