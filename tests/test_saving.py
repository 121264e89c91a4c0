import io
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import SAVED_DIRECTORY, compute_output, fit_examples

import sklearn_seqhmm
from sklearn_seqhmm import _base as base

ESTIMATORS = [name for name in sklearn_seqhmm.__all__ if name[0].isupper()]
SAVED_PATHS = sorted(SAVED_DIRECTORY.glob("*/*.joblib"))
PUBLIC_CLASSES = {f"sklearn_seqhmm.{name}" for name in ESTIMATORS} | {
    f"sklearn_seqhmm.emissions.{name}" for name in sklearn_seqhmm.emissions.__all__
}


@pytest.fixture(scope="module")
def examples():
    return {type(example[0]).__name__: example for example in fit_examples()}


def assert_same_output(loaded, model, X, methods):
    for method in methods:
        assert_array_equal(compute_output(loaded, method, X), compute_output(model, method, X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", SAVED_PATHS, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_saved_model_reproduces_outputs(path):
    model = joblib.load(path, mmap_mode="r")
    assert model.get_params(deep=False).keys() <= vars(model).keys()
    with np.load(path.with_suffix(".npz")) as arrays:
        for method in set(arrays) - {"X"}:
            actual = compute_output(model, method, arrays["X"])
            expected = arrays[method]
            if expected.dtype.kind == "f":
                assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)
            else:
                assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_pickle_references_only_public_classes(examples, name):
    modules = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(f"{module}.{name}")
            return super().find_class(module, name)

    loaded = RecordingUnpickler(io.BytesIO(pickle.dumps(examples[name][0]))).load()
    assert set() < {m for m in modules if m.startswith("sklearn_seqhmm")} <= PUBLIC_CLASSES
    assert_same_output(loaded, *examples[name])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_skops_round_trip(examples, name):
    skops = pytest.importorskip("skops.io")
    data = skops.dumps(examples[name][0])
    untrusted = skops.get_untrusted_types(data=data)
    assert set(untrusted) <= PUBLIC_CLASSES
    assert_same_output(skops.loads(data, trusted=untrusted), *examples[name])


def test_current_format_has_every_estimator():
    latest = [path.stem for path in SAVED_PATHS if path.parent.name == f"format_{base.FORMAT}"]
    assert sorted(latest) == sorted(ESTIMATORS)


def test_newer_format_raises(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(base, "FORMAT", base.FORMAT + 1)
        data = pickle.dumps(sklearn_seqhmm.GaussianHMM())
    with pytest.raises(ValueError, match="Upgrade sklearn_seqhmm"):
        pickle.loads(data)
