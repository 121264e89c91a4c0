"""Small fitted models of each estimator. Run this file to save a new format."""

from pathlib import Path

import joblib
import numpy as np
from sklearn.decomposition import PCA
from sklearn.naive_bayes import GaussianNB

import sklearn_seqhmm as seqhmm
from sklearn_seqhmm import emissions
from sklearn_seqhmm._serialization import FORMAT
from sklearn_seqhmm.datasets import make_dyad_interactions, make_vehicle_signals

SAVED_DIRECTORY = Path(__file__).parent / "saved"


def fit_examples():
    """Yield a fitted estimator, an input, and the methods whose output is saved."""
    signals, y = make_vehicle_signals(12, n_classes=3, duration=6, random_state=0)
    cepstrum = seqhmm.CepstrumTransformer(4, deltas=1)
    X = cepstrum.transform(signals)
    X[0][:12] = 0
    short_sequences = [frames[:20] for frames in X[:2]]
    dyads = make_dyad_interactions(2, n_sentences=2, random_state=0)
    interaction = [dyads.data[0][:80]]
    classifier = seqhmm.GaussianHMMClassifier(2)
    graph_params = {"duration": "explicit", "syntax_order": 3, "syntax": dyads.syntax}
    predict_methods = ["predict", "predict_proba"]
    yield cepstrum, [signals[0][:1000]], ["transform"]
    mixture = seqhmm.GaussianHMM(2, n_mix=2, covariance_type="full")
    yield mixture.fit(X), short_sequences, [*predict_methods, "score_samples"]
    yield (
        seqhmm.CategoricalHMM(2).fit(dyads.data),
        interaction,
        [*predict_methods, "score_samples"],
    )
    mixed_families = {(0, 1): emissions.Gaussian("tied"), 8: emissions.Categorical()}
    X_mixed = [np.column_stack([x, x[:, 2] > 0])[:60] for x in X]
    short_mixed = [frames[:20] for frames in X_mixed[:2]]
    mixed_hmm = seqhmm.HMM(2, emissions=mixed_families)
    all_families = {
        0: emissions.StudentT(),
        1: emissions.Regression([0], lags=1),
        2: emissions.VonMises(),
        3: emissions.Gamma(),
        4: emissions.Poisson(),
        5: emissions.NegativeBinomial(),
        (6, 7): emissions.Multinomial(),
    }
    rng = np.random.default_rng(0)
    series = [np.hstack([rng.normal(size=(80, 3)), rng.poisson(4, (80, 6))])]
    covariate_hmm = seqhmm.HMM(
        2, emissions=all_families, start="stationary", transition_covariates=[8]
    )
    yield covariate_hmm.fit(series), series, [*predict_methods, "score_samples"]
    yield seqhmm.HMMClassifier(mixed_hmm).fit(X_mixed, y), short_mixed, predict_methods
    yield classifier.fit(X, y), short_sequences, [*predict_methods, "decision_function"]
    list_classifier = seqhmm.ForneyListClassifier(classifier, max_false_entries=0.5, cv=2)
    yield list_classifier.fit(X, y), short_sequences, ["predict", "decision_function"]
    multi_source = seqhmm.MultiSourceClassifier(cepstrum, estimator=classifier).fit(signals, y)
    yield multi_source, [signals[0][:3000]], ["predict", "decision_function"]
    sensory_motor = seqhmm.SensoryMotorHMM(
        2, motor_features=[2], continuous_features=[0], **graph_params
    )
    yield (
        sensory_motor.fit(dyads.data, dyads.target),
        interaction,
        [*predict_methods, "predict_motor"],
    )
    hybrid = seqhmm.HybridHMM(GaussianNB(), context=(-1, 0))
    yield hybrid.fit(dyads.data, dyads.target), interaction, predict_methods
    yield (seqhmm.LagTransformer([1, 0.1], time=True).fit(X), short_sequences, ["transform"])
    X_narrow = [frames[:, :2] for frames in X]
    fisher_classifier = seqhmm.FisherHMMClassifier([0.25]).fit(X_narrow, y)
    yield (
        fisher_classifier,
        [frames[:20] for frames in X_narrow[:2]],
        [*predict_methods, "score_samples"],
    )
    detector = seqhmm.EventDetector(window=16, unknown_label=-1).fit(X_narrow, y)
    yield detector, [np.vstack(X_narrow[:2])], [*predict_methods, "score_frames"]
    yield seqhmm.FrameTransformer(PCA(2)).fit(X), short_sequences, ["transform"]
    yield (
        seqhmm.FisherScoreTransformer(seqhmm.GaussianHMM(2)).fit(X),
        short_sequences,
        ["transform"],
    )


def compute_output(model, method, X):
    return np.concatenate([np.ravel(part) for part in getattr(model, method)(X)])


if __name__ == "__main__":
    directory = SAVED_DIRECTORY / f"format_{FORMAT}"
    directory.mkdir(parents=True)  # the files of a released format never change
    for model, X, methods in fit_examples():
        name = type(model).__name__
        joblib.dump(model, directory / f"{name}.joblib")
        outputs = {method: compute_output(model, method, X) for method in methods}
        np.savez_compressed(directory / f"{name}.npz", X=np.stack(X), **outputs)
