"""Check an installed package, with nothing but its required dependencies."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sklearn_seqhmm
from sklearn_seqhmm import CepstrumTransformer, GaussianHMMClassifier
from sklearn_seqhmm._kernels import LEVEL
from sklearn_seqhmm._kernels.cpu import detect_supported_levels
from sklearn_seqhmm.datasets import make_vehicle_signals

if __name__ == "__main__":
    assert (Path(sklearn_seqhmm.__file__).parent / "py.typed").exists()
    X, y = make_vehicle_signals(60, n_classes=4, random_state=0)
    model = make_pipeline(CepstrumTransformer(), GaussianHMMClassifier())
    grid = {"gaussianhmmclassifier__n_states": [4, 8]}
    search = GridSearchCV(model, grid, n_jobs=2, error_score="raise").fit(X, y)
    with TemporaryDirectory() as directory:
        joblib.dump(search, Path(directory) / "model.joblib")
        assert joblib.load(Path(directory) / "model.joblib").score(X, y) > 0.9
    print(f"CPU level {LEVEL}, cross-validated accuracy {search.best_score_:.3f}")
    assert sys.platform == "win32" or detect_supported_levels()[-1] == LEVEL
