"""One test case per emission family: true parameters and SciPy's log density."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats
from sklearn.base import BaseEstimator

from sklearn_seqhmm import HMM, emissions

CHAIN = np.array([0.6, 0.4]), np.array([[0.95, 0.05], [0.1, 0.9]])


class Laplace(BaseEstimator):
    """A user-defined emission family."""

    n_parameters_ = 2

    def fit(self, X, sample_weight):
        order = X[:, 0].argsort()
        cumulative_weights = sample_weight[order].cumsum()
        self.location_ = X[order[cumulative_weights.searchsorted(cumulative_weights[-1] / 2)], 0]
        self.scale_ = np.average(abs(X[:, 0] - self.location_), weights=sample_weight)
        return self

    def score_samples(self, X):
        return -abs(X[:, 0] - self.location_) / self.scale_ - np.log(2 * self.scale_)

    def sample(self, n_samples, random_state=None):
        rng = np.random.default_rng(random_state)
        return rng.laplace(self.location_, self.scale_, (n_samples, 1))


def make_laplace(location, scale):
    estimator = Laplace()
    estimator.location_, estimator.scale_ = location, scale
    return estimator


class Case(NamedTuple):
    unfitted_emissions: Any
    true_emissions: Any  # the family with the true parameters of two states
    log_density: Callable  # frames -> (n_frames, 2) log densities
    has_units: bool = False
    emit_frames: Callable | None = None  # (states, rng) -> frames, including inputs
    lags: int = 0

    @property
    def true_model(self):
        return HMM.from_parameters(*CHAIN, self.true_emissions)

    def make_model(self, **params):
        return HMM(2, emissions=self.unfitted_emissions, **params)

    def sample(self, n_frames, seed, chain=CHAIN):
        if self.emit_frames is None:
            return HMM.from_parameters(*chain, self.true_emissions).sample(n_frames, seed)
        gaussian_model = HMM.from_parameters(*chain, CASES["diag"].true_emissions)
        states = gaussian_model.sample(n_frames, seed)[1]
        return self.emit_frames(states, np.random.default_rng([seed, 1])), states

    def sample_sequences(self, *lengths, seed=0):
        return [1.0 * self.sample(n, seed + i)[0] for i, n in enumerate(lengths)]


def make_columnwise_scorer(distribution):
    """Return the log density of independent columns, with (2, n_columns) parameters."""
    log_density = distribution.logpmf if hasattr(distribution, "pmf") else distribution.logpdf
    return lambda frames: log_density(frames[:, None]).sum(axis=2)


def make_statewise_scorer(distributions):
    return lambda frames: np.column_stack(
        [distribution.logpdf(frames) for distribution in distributions]
    )


def make_normal_scorer(means, matrices):
    return make_statewise_scorer(list(map(stats.multivariate_normal, means, matrices, strict=True)))


def make_gaussian_case(covariance_type, covariances, matrices):
    family = emissions.Gaussian.from_parameters(MEANS, covariances, covariance_type=covariance_type)
    return Case(
        emissions.Gaussian(covariance_type), family, make_normal_scorer(MEANS, matrices), True
    )


def make_student_case(covariance_type, scales, matrices, df=(3, 6)):
    family = emissions.StudentT.from_parameters(2 * MEANS, scales, df)
    distributions = list(map(stats.multivariate_t, 2 * MEANS, matrices, df, strict=True))
    return Case(
        emissions.StudentT(covariance_type=covariance_type),
        family,
        make_statewise_scorer(distributions),
        True,
    )


def make_regression_case(intercept, coef, covariances=None, **params):
    """Return a case whose columns are the responses, then standard normal inputs."""
    intercept, coef = np.array(intercept, float), np.array(coef, float)
    regression = emissions.Regression.from_parameters(intercept, coef, covariances, **params)
    n_responses, lags = intercept.shape[1], regression.lags

    def compute_linear_predictor(frames, t):
        lagged = [frames[t - lag, :n_responses] for lag in range(1, lags + 1)]
        return intercept + coef @ np.concatenate([frames[t, n_responses:], *lagged])

    def score_frames(frames):
        log_densities = np.zeros((len(frames), 2))
        times = range(lags, len(frames))
        y = frames[lags:, None, :n_responses]
        eta = np.array([compute_linear_predictor(frames, t) for t in times])
        if regression.family == "gaussian":
            for j, matrix in enumerate(covariances):
                noise = stats.multivariate_normal(cov=matrix)
                log_densities[lags:, j] = noise.logpdf((y - eta)[:, j])
        elif regression.family == "poisson":
            log_densities[lags:] = stats.poisson.logpmf(y, np.exp(eta)).sum(axis=2)
        else:
            log_densities[lags:] = stats.bernoulli.logpmf(y, special.expit(eta)).sum(axis=2)
        return log_densities

    def emit_frames(states, rng):
        frames = rng.normal(size=(len(states), n_responses + len(regression.inputs or ())))
        frames[:, :n_responses] = 0
        factors = covariances and np.linalg.cholesky(covariances)
        for t, j in enumerate(states):
            eta = compute_linear_predictor(frames, t)[j]
            if regression.family == "gaussian":
                frames[t, :n_responses] = eta + factors[j] @ rng.normal(size=n_responses)
            elif regression.family == "poisson":
                frames[t, :n_responses] = rng.poisson(np.exp(eta))
            else:
                frames[t, :n_responses] = rng.random(n_responses) < special.expit(eta)
        return frames

    has_units = regression.family == "gaussian"
    return Case(
        emissions.Regression(**params), regression, score_frames, has_units, emit_frames, lags
    )


def score_multinomial(frames):
    return stats.multinomial.logpmf(frames[:, None], frames.sum(axis=1)[:, None], PROBABILITIES)


def score_gamma(frames):
    """Score shapes 0.25 and 4 in column 0, and 100 and 1 in column 1."""
    distribution = stats.gamma([[0.25, 100], [4, 1]], scale=[[4, 0.1], [2, 3]])
    x, mass = frames[:, None], np.array([[0.2], [0.05]])
    return np.where(x == 0, np.log(mass), np.log1p(-mass) + distribution.logpdf(x)).sum(axis=2)


def score_categorical(frames):
    return np.log(PROBABILITIES[:, frames[:, -1].astype(int)].T)


MEANS = np.array([[0.0, 1.0], [3.0, -1.0]])
COVARIANCE = np.array([[1.0, 0.5], [0.5, 2.0]])
PROBABILITIES = np.array([[0.85, 0.1, 0.05], [0.05, 0.15, 0.8]])
CASES = {
    "diag": make_gaussian_case("diag", [[1, 2], [2, 1]], [np.diag([1, 2]), np.diag([2, 1])]),
    "full": make_gaussian_case("full", [COVARIANCE, 2 * COVARIANCE], [COVARIANCE, 2 * COVARIANCE]),
    "tied": make_gaussian_case("tied", COVARIANCE, [COVARIANCE, COVARIANCE]),
    "spherical": make_gaussian_case("spherical", [1, 2], [1, 2]),
    "categorical": Case(
        emissions.Categorical(),
        emissions.Categorical.from_parameters(PROBABILITIES),
        score_categorical,
    ),
    "poisson": Case(
        emissions.Poisson(),
        emissions.Poisson.from_parameters([[1, 300], [5, 280]]),
        make_columnwise_scorer(stats.poisson([[1, 300], [5, 280]])),
    ),
    "student": make_student_case("diag", [[1, 2], [2, 1]], [np.diag([1, 4]), np.diag([4, 1])]),
    "student full": make_student_case(
        "full", [COVARIANCE, 2 * COVARIANCE], [COVARIANCE, 2 * COVARIANCE]
    ),
    "negative binomial": Case(
        emissions.NegativeBinomial(),
        emissions.NegativeBinomial.from_parameters([[1, 300], [12, 200]], [[2, 0.04], [0.25, 0.2]]),
        make_columnwise_scorer(stats.nbinom([[0.5, 25], [4, 5]], 1 / np.array([[3, 13], [4, 41]]))),
    ),
    "multinomial": Case(
        emissions.Multinomial(),
        emissions.Multinomial.from_parameters(PROBABILITIES, total=3),
        score_multinomial,
    ),
    "gamma": Case(
        emissions.Gamma(),
        emissions.Gamma.from_parameters(
            [[1, 10], [8, 3]], [[2, 1], [4, 3]], [[0.2, 0.2], [0.05, 0.05]]
        ),
        score_gamma,
        True,
    ),
    "von mises": Case(
        emissions.VonMises(),
        emissions.VonMises.from_parameters([[3.1, 1], [0, -1]], [[2, 0.5], [8, 3]]),
        make_columnwise_scorer(stats.vonmises([[2, 0.5], [8, 3]], [[3.1, 1], [0, -1]])),
    ),
    "regression": make_regression_case(
        [[0], [2]], [[[1, 0.5]], [[-2, 0]]], [[[0.5]], [[1.0]]], inputs=[1, 2]
    ),
    "autoregression": make_regression_case(
        MEANS,
        [
            [[1, 0.5, 0.2, -0.2, 0], [0, -0.3, 0.4, 0, 0.1]],
            [[-1, -0.4, 0, 0, 0.2], [2, 0.1, -0.5, 0.2, 0]],
        ],
        [COVARIANCE / 2, COVARIANCE],
        inputs=[2],
        lags=2,
    ),
    "logit": make_regression_case(
        [[-2, 1], [2, -1]], [[[1], [2]], [[-1], [-2]]], inputs=[2], family="bernoulli"
    ),
    "log-linear": make_regression_case(
        [[0], [2]], [[[0.5, -0.1]], [[-0.3, 0.01]]], inputs=[1], lags=1, family="poisson"
    ),
    "custom": Case(
        Laplace(),
        emissions.Custom.from_parameters([make_laplace(0, 1), make_laplace(5, 0.5)]),
        make_columnwise_scorer(stats.laplace([[0], [5]], [[1], [0.5]])),
        True,
    ),
}
CASES["mixed"] = Case(
    {3: emissions.Categorical(), (0, 2): emissions.Gaussian("full"), 1: Laplace()},
    {
        3: CASES["categorical"].true_emissions,
        (0, 2): CASES["full"].true_emissions,
        1: CASES["custom"].true_emissions,
    },
    lambda x: (
        score_categorical(x)
        + CASES["full"].log_density(x[:, [0, 2]])
        + CASES["custom"].log_density(x[:, 1:2])
    ),
)
BUILT_IN_CASES = [name for name in CASES if name not in ("custom", "mixed")]
ORDERED_CASES = [name for name in BUILT_IN_CASES if name != "categorical"]
