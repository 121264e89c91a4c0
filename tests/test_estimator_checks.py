"""scikit-learn's estimator checks, on subclasses that convert rows to sequences."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks

import sklearn_seqhmm as seqhmm
from sklearn_seqhmm import HMM, GaussianHMM, GaussianHMMClassifier, emissions

N_FRAMES = 3
METHODS = """
    fit partial_fit fit_transform transform predict predict_proba predict_log_proba
    decision_function score score_samples
""".split()  # noqa: SIM905


def convert_rows(X, is_integer):
    """Convert each row to frames with a linear trend; return non-2-D input as is."""
    if sparse.issparse(X) or np.asarray(X).ndim != 2:  # invalid, or already converted
        return X
    frames = np.asarray(X)[:, None].repeat(N_FRAMES, axis=1)
    if frames.dtype.kind == "f":
        frames = frames + np.arange(N_FRAMES, dtype=frames.dtype)[:, None] / 8
    return list(frames.round() if is_integer and frames.dtype.kind == "f" else frames)


def make_tabular_subclass(parent, is_integer=False, has_frame_labels=False):
    """Subclass an estimator, so that its methods take a table and return one."""

    def wrap_method(name):
        def call_method(self, X, *args, **kwargs):
            if has_frame_labels and name in ("fit", "score"):
                y, args = (args[0], args[1:]) if args else (kwargs.pop("y"), ())
                args = (y if y is None else np.asarray(y)[:, None].repeat(N_FRAMES, 1), *args)
            X = convert_rows(X, is_integer)
            result = getattr(parent, name)(self, X, *args, **kwargs)
            is_ragged = isinstance(result, np.ndarray) and result.dtype == object
            if is_ragged and np.ndim(result[0]):
                return np.array([frames[0] for frames in result])
            return result

        call_method.__wrapped__ = getattr(parent, name)
        call_method.__name__ = name
        return call_method

    def get_tags(self):
        tags = parent.__sklearn_tags__(self)
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = True, False
        return tags

    members = {name: wrap_method(name) for name in METHODS if hasattr(parent, name)}
    members |= {"__sklearn_tags__": get_tags, "__module__": __name__}
    name = f"Table{parent.__name__}"
    globals()[name] = type(name, (parent,), members)  # where pickle looks for it
    return globals()[name]


ESTIMATORS = [
    make_tabular_subclass(HMM)(emissions=emissions.Gaussian("tied"), n_init=1),
    make_tabular_subclass(GaussianHMM)(2),
    make_tabular_subclass(seqhmm.CategoricalHMM, is_integer=True)(2, tol=1e-3),
    make_tabular_subclass(seqhmm.HMMClassifier)(HMM(emissions=emissions.Gaussian("spherical"))),
    make_tabular_subclass(GaussianHMMClassifier)(2, covariance_type="full", n_mix=2),
    make_tabular_subclass(seqhmm.ForneyListClassifier)(GaussianHMMClassifier(1)),
    make_tabular_subclass(seqhmm.FisherScoreTransformer)(GaussianHMM(2)),
    make_tabular_subclass(seqhmm.FisherHMMClassifier)([1]),
    make_tabular_subclass(seqhmm.LagTransformer)([1, 0.5], time=True),
    make_tabular_subclass(seqhmm.FrameTransformer)(StandardScaler()),
    make_tabular_subclass(seqhmm.SensoryMotorHMM, has_frame_labels=True)(
        1, continuous_features="all"
    ),
    make_tabular_subclass(seqhmm.HybridHMM, has_frame_labels=True)(LogisticRegression()),
    make_tabular_subclass(seqhmm.EventDetector)(GaussianHMMClassifier(1)),
]
INDICATOR_OUTPUT_REASON = "predict gives an indicator matrix, even when y holds labels"
EXPECTED_FAILURES = {
    "TableCategoricalHMM": {"check_dtype_object": "non-integer values are not categories"},
    "TableForneyListClassifier": {
        "check_classifiers_classes": INDICATOR_OUTPUT_REASON,
        "check_classifiers_train": INDICATOR_OUTPUT_REASON,
    },
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_estimator_checks_pass(estimator):
    expected = EXPECTED_FAILURES.get(type(estimator).__name__, {})
    results = checks.check_estimator(estimator, expected_failed_checks=expected, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failed
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.parametrize(
    "estimator",
    [
        seqhmm.CepstrumTransformer(),  # the checks' rows are too short to be signals
        seqhmm.MultiSourceClassifier(),
        *(getattr(emissions, name)() for name in emissions.__all__ if name != "Custom"),
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_estimator_cloneable,
        checks.check_estimator_repr,
        checks.check_get_params_invariance,
        checks.check_no_attributes_set_in_init,
        checks.check_parameters_default_constructible,
        checks.check_set_params,
    ],
)
def test_data_independent_checks_pass(estimator, check):
    check(type(estimator).__name__, estimator)
