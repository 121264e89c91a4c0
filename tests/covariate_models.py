"""A two-state Gaussian HMM whose transitions depend on the covariate "x"."""

import numpy as np
import pandas as pd
from scipy import special

from sklearn_seqhmm import HMM
from sklearn_seqhmm.emissions import Gaussian

TRANSITION_COEF = np.array([[[0, 0], [-2, 1.5]], [[-1.5, -1], [0, 0]]])
MEANS = np.array([0.0, 3.0])


def compute_transmats(coef, x):
    return special.softmax(coef[..., 0] + coef[..., 1] * x[:, None, None], axis=2)


def compute_stationary(transmat):
    values, vectors = np.linalg.eig(transmat.T)
    vector = vectors[:, values.real.argmax()].real
    return vector / vector.sum()


def simulate_table(rng, n_frames, coef=TRANSITION_COEF):
    x, states = rng.normal(size=n_frames), []
    for A in compute_transmats(coef, x):
        row = A[states[-1]] if states else compute_stationary(A)
        states.append(int(rng.random() < row[1]))
    return pd.DataFrame({"y": rng.normal(MEANS[states]), "x": x})


def make_covariate_model(**params):
    return HMM(2, transition_covariates=["x"], **params)


def make_true_model(start="free", coef=TRANSITION_COEF):
    emissions = {"y": Gaussian.from_parameters(MEANS[:, None], np.ones((2, 1)))}
    return HMM.from_parameters(
        [0.3, 0.7], None, emissions, transition_coef=coef, transition_covariates=["x"], start=start
    )
