"""Simulated problems that cross every emission family with every model structure.

A family maps `effects`, an (n_states, n_features) array of standardized differences
between states, to its parameters. It returns the unfitted family, the true family and
the frames of the given state path.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator

from benchmarks.accuracy.fit_problems import draw_transmat
from sklearn_seqhmm import HMM, emissions, split_sequences

MAX_REGRESSORS = 6  # with more, a state of wide data could fit its frames exactly
STRUCTURES = [
    *("sticky", "fleeting", "stationary", "covariates"),
    *("left-right", "progressive", "sparse", "rare", "wide"),
]


class FamilyProblem(NamedTuple):
    family: str
    structure: str
    X: list[np.ndarray]
    parameters: dict  # of `HMM`
    true_model: HMM


class Laplace(BaseEstimator):
    """A user-defined family of independent Laplace columns."""

    def __init__(self, min_scale=0.05):
        self.min_scale = min_scale

    def fit(self, X, sample_weight):
        order = X.argsort(axis=0)
        ranks = (sample_weight[order].cumsum(axis=0) < sample_weight.sum() / 2).sum(0)
        columns = np.arange(X.shape[1])
        self.median_ = X[order[ranks, columns], columns]
        deviations = sample_weight @ abs(X - self.median_) / sample_weight.sum()
        self.scale_ = np.maximum(deviations, self.min_scale)
        self.n_parameters_ = 2 * X.shape[1]
        return self

    def score_samples(self, X):
        return -abs(X - self.median_) @ (1 / self.scale_) - np.log(2 * self.scale_).sum()


def simulate_gaussian(effects, states, rng, covariance_type="diag"):
    n_states, n_features = effects.shape
    variances = rng.uniform(0.5, 1.5, effects.shape)
    covariances = matrices = variances[..., None] * np.eye(n_features)
    if covariance_type == "diag":
        covariances = variances
    else:
        loadings = rng.normal(0, 0.6, (n_states, n_features, 1))
        covariances = matrices = matrices + loadings * loadings.swapaxes(1, 2)
    noise = rng.normal(size=(len(states), n_features, 1))
    frames = effects[states] + (np.linalg.cholesky(matrices)[states] @ noise)[..., 0]
    true_family = emissions.Gaussian.from_parameters(effects, covariances)
    return emissions.Gaussian(covariance_type), true_family, frames


def simulate_mixture(effects, states, rng):
    offsets = rng.normal(0, 1.5, effects.shape)
    means = np.stack([effects - offsets, effects + offsets], axis=1)
    frames = rng.normal(means[states, rng.integers(2, size=len(states))])
    true_family = emissions.Gaussian.from_parameters(means, np.ones_like(means))
    return emissions.Gaussian(n_mix=2), true_family, frames


def simulate_student(effects, states, rng, is_tied=False):
    df = 5 if is_tied else rng.uniform(3, 8)
    scales = np.ones_like(effects) if is_tied else rng.uniform(0.6, 1.2, effects.shape)
    noise = rng.normal(0, scales[states])
    frames = effects[states] + noise * np.sqrt(df / rng.chisquare(df, (len(states), 1)))
    if not is_tied:
        true_family = emissions.StudentT.from_parameters(effects, scales, df)
        return emissions.StudentT(), true_family, frames
    matrices = scales[..., None] * np.eye(effects.shape[1])
    true_family = emissions.StudentT.from_parameters(effects, matrices, df)
    true_family.set_params(df=df, covariance_type="tied")
    return emissions.StudentT(df, covariance_type="tied"), true_family, frames


def simulate_categorical(effects, states, rng):
    logits = effects.T[..., None] * np.linspace(-1, 1, 6)
    tables = 0.97 * softmax(logits - np.linspace(-2, 2, 6) ** 2 / 2, axis=2) + 0.005
    codes = [rng.multinomial(1, table[states]).argmax(axis=1) for table in tables]
    true_family = emissions.Categorical.from_parameters(list(tables))
    return emissions.Categorical(), true_family, np.column_stack(codes)


def simulate_multinomial(effects, states, rng):
    table = softmax(np.pad(effects / 3, [(0, 0), (0, 2)]), axis=1)
    frames = rng.multinomial(10 * table.shape[1], table[states])
    true_family = emissions.Multinomial.from_parameters(table)
    return emissions.Multinomial(), true_family, frames


def simulate_poisson(effects, states, rng):
    rates = 8 * np.exp(effects / 3)
    true_family = emissions.Poisson.from_parameters(rates)
    return emissions.Poisson(), true_family, rng.poisson(rates[states])


def simulate_negative_binomial(effects, states, rng):
    means, dispersions = 15 * np.exp(effects / 2), rng.uniform(0.1, 0.3, effects.shape)
    rates = rng.gamma(1 / dispersions[states], (means * dispersions)[states])
    true_family = emissions.NegativeBinomial.from_parameters(means, dispersions)
    return emissions.NegativeBinomial(), true_family, rng.poisson(rates)


def simulate_gamma(effects, states, rng):
    means, shapes = np.exp(effects / 2), rng.uniform(2, 6, effects.shape)
    frames = rng.gamma(shapes[states], (means / shapes)[states])
    true_family = emissions.Gamma.from_parameters(means, means / np.sqrt(shapes))
    return emissions.Gamma(), true_family, frames


def simulate_von_mises(effects, states, rng):
    means = np.angle(np.exp(0.35j * effects))
    concentrations = rng.uniform(4, 12, effects.shape)
    frames = rng.vonmises(means[states], concentrations[states])
    true_family = emissions.VonMises.from_parameters(means, concentrations)
    return emissions.VonMises(), true_family, frames


def simulate_custom(effects, states, rng):
    estimators = [Laplace() for _ in effects]
    for estimator, median in zip(estimators, effects, strict=True):
        estimator.median_, estimator.scale_ = median, np.full(len(median), 0.7)
    true_family = emissions.Custom.from_parameters(estimators, effects.shape[1])
    return Laplace(), true_family, rng.laplace(effects[states], 0.7)


def simulate_regression(effects, states, rng, family="gaussian"):
    """The first effect is the intercept, and the others are the inputs' slopes."""
    effects = np.hstack([effects[:, :MAX_REGRESSORS], rng.normal(size=(len(effects), 1))])
    inputs = rng.normal(size=(len(states), effects.shape[1] - 1))
    if family == "poisson":
        effects = effects / 4 + 2 * np.eye(effects.shape[1])[0]
    eta = effects[states, 0] + (effects[states, 1:] * inputs).sum(axis=1)
    variances = None
    if family == "gaussian":
        variances = rng.uniform(0.3, 1.5, len(effects))
        y = rng.normal(eta, np.sqrt(variances[states]))
    else:
        y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta))
    parameters = {"inputs": list(range(1, effects.shape[1])), "family": family}
    true_family = emissions.Regression.from_parameters(
        effects[:, 0], effects[:, 1:], variances, **parameters
    )
    return emissions.Regression(**parameters), true_family, np.column_stack([y, inputs])


def simulate_autoregression(effects, states, rng):
    effects = effects[:, :MAX_REGRESSORS]
    slopes = rng.uniform(-0.3, 0.9, effects.shape)
    intercepts, variances = effects * (1 - slopes), rng.uniform(0.2, 1.5, effects.shape)
    frames = rng.normal(intercepts[states], np.sqrt(variances[states]))
    for t in range(1, len(states)):
        frames[t] += slopes[states[t]] * frames[t - 1]
    true_family = emissions.Regression.from_parameters(
        intercepts, slopes[..., None] * np.eye(effects.shape[1]), variances, lags=1
    )
    return emissions.Regression(lags=1), true_family, frames


def simulate_mixed(effects, states, rng):
    """Gaussian columns, and one of counts."""
    columns = tuple(range(effects.shape[1]))
    gaussian = simulate_gaussian(effects, states, rng)
    poisson = simulate_poisson(rng.normal(size=(len(effects), 1)), states, rng)
    families = [{columns: gaussian[i], len(columns): poisson[i]} for i in range(2)]
    return *families, np.hstack([gaussian[2], poisson[2]])


FAMILIES = {
    "gaussian": simulate_gaussian,
    "full": partial(simulate_gaussian, covariance_type="full"),
    "mixture": simulate_mixture,
    "student": simulate_student,
    "tied student": partial(simulate_student, is_tied=True),
    "categorical": simulate_categorical,
    "multinomial": simulate_multinomial,
    "poisson": simulate_poisson,
    "negative binomial": simulate_negative_binomial,
    "gamma": simulate_gamma,
    "von mises": simulate_von_mises,
    "custom": simulate_custom,
    "regression": simulate_regression,
    "logistic": partial(simulate_regression, family="bernoulli"),
    "log-linear": partial(simulate_regression, family="poisson"),
    "autoregression": simulate_autoregression,
    "mixed": simulate_mixed,
}


def draw_effects(structure, n_states, rng):
    """Draw effects whose closest pair of states is 1.5 to 3 deviations apart.

    Wide data has 5 to 9 deviations between its states, in 2 or 3 of its 10 to 35
    columns. A rare state lies 6 to 10 deviations outside the others.
    """
    is_wide = structure == "wide"
    candidates = rng.normal(size=(20, n_states, rng.integers(1 + is_wide, 4)))
    candidates -= candidates.mean(axis=1, keepdims=True)
    first, second = np.triu_indices(n_states, 1)
    distances = np.linalg.norm(candidates[:, first] - candidates[:, second], axis=2)
    # Evenly spaced states keep the counts and the angles in a realistic range.
    index = (distances.min(axis=1) / distances.max(axis=1)).argmax()
    separation = rng.uniform(5, 9) if is_wide else rng.uniform(1.5, 3)
    effects = candidates[index] * separation / distances[index].min()
    if structure == "rare":
        sign = rng.choice([-1, 1])
        effects[-1, 0] = sign * ((sign * effects[:-1, 0]).max() + rng.uniform(6, 10))
    n_noise_columns = rng.integers(8, 33) if is_wide else 0
    return np.pad(effects, [(0, 0), (0, n_noise_columns)])


def draw_transitions(structure, n_states, rng):
    transmat = draw_transmat("fleeting" if structure == "fleeting" else "sticky", n_states, rng)
    identity, following = np.eye(n_states), np.eye(n_states, k=1)
    if structure == "wide":
        return 0.8 * identity + 0.17 * np.roll(identity, 1, axis=1) + 0.03 / n_states
    if structure == "left-right":
        transmat = identity + following * rng.uniform(0.08, 0.2, (n_states, 1))
    if structure == "progressive":  # each state may also skip to the absorbing one
        transmat = identity + following * rng.uniform(0.1, 0.3) + 0.06 * identity[-1]
    if structure == "sparse":  # a ring, with some other transitions
        others = np.roll(identity, 1, axis=1) + (rng.random(identity.shape) < 0.2)
        transmat = identity + others * rng.uniform(0.03, 0.3, identity.shape)
    return transmat / transmat.sum(axis=1, keepdims=True)


def draw_lengths(structure, n_states, rng):
    if structure == "wide":
        return np.array([n_states * rng.integers(16, 40)])
    if structure == "left-right":
        return rng.integers(6 * n_states, 12 * n_states, rng.integers(8, 25))
    if structure == "progressive":
        return rng.integers(3, 14, rng.integers(50, 120))
    n_sequences = rng.choice([1, 1, 4, 10])
    n_frames = rng.integers(800, 1600) if structure == "rare" else rng.integers(300, 900)
    return np.full(n_sequences, n_frames // n_sequences)


def draw_states(startprob, matrices, lengths, rng):
    """Draw the concatenated paths; ``matrices[t]`` is the transition into frame t."""
    states, first_frames = [], set((lengths.cumsum() - lengths).tolist())
    for t, matrix in enumerate(matrices):
        probabilities = startprob if t in first_frames else matrix[states[-1]]
        states.append(rng.choice(len(startprob), p=probabilities))
    return np.array(states)


def simulate_problem(family, structure, rng):
    is_masked = structure in ("progressive", "sparse")
    n_states = int(rng.integers(3, 6) if is_masked else rng.integers(2, 5))
    n_states += structure in ("left-right", "rare", "wide")
    effects = draw_effects(structure, n_states, rng)
    transmat = draw_transitions(structure, n_states, rng)
    lengths = draw_lengths(structure, n_states, rng)
    startprob = np.full(n_states, 1 / n_states)
    parameters, true_parameters = {"n_states": n_states}, {}
    matrices = np.tile(transmat, (lengths.sum(), 1, 1))
    if is_masked:
        parameters["topology"] = transmat > 0
    if structure == "progressive":
        startprob = softmax(-1.2 * np.arange(n_states))
    if structure == "left-right":
        parameters["topology"], startprob = structure, np.eye(n_states)[0]
    if structure == "stationary":
        parameters["start"] = structure
    if structure == "covariates":
        covariate = rng.normal(size=(lengths.sum(), 1))
        slopes = rng.normal(0, 1.5, transmat.shape) * (1 - np.eye(n_states))
        matrices = softmax(np.log(transmat) + covariate[..., None] * slopes, axis=2)
        true_parameters["transition_coef"] = np.dstack([np.log(transmat), slopes])
    states = draw_states(startprob, matrices, lengths, rng)
    if structure == "rare":  # one or two visits, of 8 to 24 frames
        states %= n_states - 1
        for begin in rng.integers(len(states) - 25, size=rng.integers(1, 3)):
            states[begin : begin + rng.integers(8, 25)] = n_states - 1
    parameters["emissions"], true_family, frames = FAMILIES[family](effects, states, rng)
    if structure == "covariates":
        for each in parameters, true_parameters:
            each["transition_covariates"] = [frames.shape[1]]
        frames, transmat = np.hstack([frames, covariate]), None
    true_model = HMM.from_parameters(startprob, transmat, true_family, **true_parameters)
    X = list(split_sequences(frames, lengths))
    return FamilyProblem(family, structure, X, parameters, true_model)


def simulate_family_problems(seed):
    """Yield one problem for each family and structure."""
    for index, (structure, family) in enumerate(product(STRUCTURES, FAMILIES)):
        yield simulate_problem(family, structure, np.random.default_rng([seed, index]))
