"""Thread safety without the GIL. With the GIL, the kernels still run concurrently."""

import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import numpy as np
import pytest
from factories import make_random_model, sample_sequences
from numpy.testing import assert_array_equal
from sklearn.base import clone

from sklearn_seqhmm import CepstrumTransformer, GaussianHMM
from sklearn_seqhmm._kernels.core.sequences import Sequences


def run_concurrently(function, n_threads=4):
    barrier = Barrier(n_threads)

    def run(_):
        barrier.wait()
        return function()

    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(run, range(n_threads)))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_import_does_not_enable_gil():
    code = """
import sys
from sklearn_seqhmm import *
from sklearn_seqhmm.datasets import *
assert not sys._is_gil_enabled()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("method", ["score_samples", "predict", "predict_proba"])
def test_concurrent_inference_matches_serial(rng, method):
    model = make_random_model(rng, 12, 2, "scattered").set_params(n_jobs=2)
    X = sample_sequences(model, [30, 3000] * 20)

    def call_method():
        return np.concatenate(getattr(model, method)(X), axis=None)

    expected = call_method()
    for _ in range(10):
        for actual in run_concurrently(call_method):
            assert_array_equal(actual, expected)


def test_concurrent_fits_match_serial(rng):
    X = sample_sequences(make_random_model(rng, 3, 2), [200] * 8)
    model = GaussianHMM(3, n_init=4, n_jobs=2, random_state=0)
    for fitted in run_concurrently(lambda: clone(model).fit(X)):
        assert_array_equal(fitted.means_, model.fit(X).means_)


def test_concurrent_cepstrum_transforms_match_serial(rng):
    signals = list(rng.normal(size=(4, 20_000)))
    transformer = CepstrumTransformer().fit(signals)
    for actual in run_concurrently(lambda: np.concatenate(transformer.transform(signals))):
        assert_array_equal(actual, np.concatenate(transformer.transform(signals)))


def test_has_unseen_flag_cannot_be_cleared():
    sequences = Sequences([np.zeros((2, 1))])
    sequences.has_unseen = True
    sequences.has_unseen = False  # the stale write of a racing `|=`
    assert sequences.has_unseen


def test_concurrent_stream_reads_after_failed_update(rng):
    model = make_random_model(rng, 30, 2)
    (frames,) = sample_sequences(model, [200])
    stream = model.start_stream()
    stream.update(frames)
    expected = stream.log_likelihood

    def check_log_likelihood():
        with suppress(RuntimeError):
            assert stream.log_likelihood == expected

    for _ in range(100):
        with pytest.raises(ValueError, match="inf"):
            stream.update([[np.inf, 0]])
        run_concurrently(check_log_likelihood)
    assert stream.log_likelihood == expected
