"""`LagTransformer` and its stream."""

import numpy as np
import pytest
from factories import make_labelled_sequences
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from sklearn_seqhmm import GaussianHMM, LagTransformer, start_stream

LAGS_STRATEGY = st.lists(st.integers(1, 9), max_size=3)


@given(lags=LAGS_STRATEGY, lengths=st.lists(st.integers(1, 12), min_size=1, max_size=3))
def test_lag_features_match_definition(lags, lengths):
    X = [np.random.default_rng(n).normal(size=(n, 2)) for n in lengths]
    for x, actual in zip(X, LagTransformer(lags, time=True).fit_transform(X), strict=True):
        for t, row in enumerate(actual):
            expected = [*x[t]]
            for k in lags:
                expected += [*x[min(t + k, len(x) - 1)] - x[t], *x[t] - x[max(t - k, 0)]]
            assert_allclose(row, [*expected, (t + 0.5) / len(x)])


@given(lags=LAGS_STRATEGY, chunk_sizes=st.lists(st.integers(0, 8), max_size=8))
def test_lag_stream_matches_transform(lags, chunk_sizes):
    x = np.random.default_rng(0).normal(size=(sum(chunk_sizes) + 1, 2))
    transformer = LagTransformer(lags).fit([x])
    stream = transformer.start_stream()
    for _ in range(2):
        outputs = [stream.update(chunk) for chunk in np.split(x, np.cumsum(chunk_sizes, dtype=int))]
        with pytest.raises(ValueError, match="infinity"):
            stream.update([[np.inf, 0]])
        assert sum(map(len, outputs)) == max(len(x) - max(lags, default=0), 0)
        assert_array_equal(np.vstack([*outputs, stream.flush()]), transformer.transform([x])[0])


def test_lag_pipeline_stream_matches_predict(rng):
    X = make_labelled_sequences(rng, 1)[0]
    model = make_pipeline(LagTransformer(3), GaussianHMM(2)).fit(X)
    stream = start_stream(model)
    states = [*stream.update(X[0]).states, *stream.flush().states]
    assert_array_equal(states, model.predict(X)[0])


def test_lag_fractions_use_median_length_and_invalid_lags_raise():
    X = [np.zeros((n, 1)) for n in (10, 40, 400)]
    assert LagTransformer([0.25, 1.0, 1, 1e-4]).fit(X).lags_.tolist() == [10, 40, 1, 1]
    assert LagTransformer(0.25).fit(X, sample_weight=[1, 1, 3]).lags_.tolist() == [100]
    for lags in [0, -1, 2.5, "far"]:
        with pytest.raises(ValueError, match="A lag"):
            LagTransformer(lags).fit(X)
    with pytest.raises(ValueError, match="cannot stream"):
        LagTransformer(time=True).fit(X).start_stream()
