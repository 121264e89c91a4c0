"""Log-domain reference implementations, independent of the package."""

from itertools import product

import numpy as np
from scipy.special import logsumexp


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def get_mixture_parameters(model):
    """Return a GaussianHMM's means, full covariances and weights."""
    means, covariances = model.means_, model.covariances_
    if means.ndim == 2:
        means, covariances = means[:, None], covariances[:, None]
    if covariances.ndim == 3:
        covariances = covariances[..., None] * np.eye(means.shape[2])
    return means, covariances, getattr(model, "weights_", np.ones((len(means), 1)))


def score_components(frames, means, covariances, weights):
    """Return (T, S, M) weighted log densities of the observed values."""
    log_densities = np.empty((len(frames), *weights.shape))
    for t, frame in enumerate(np.asarray(frames, float)):
        is_observed = ~np.isnan(frame)
        residual = (frame - means)[..., is_observed]
        block = covariances[..., is_observed, :][..., is_observed]
        solved = np.linalg.solve(block, residual[..., None])[..., 0]
        log_densities[t] = log(weights) - 0.5 * (
            (residual * solved).sum(axis=-1) + np.linalg.slogdet(2 * np.pi * block)[1]
        )
    return log_densities


def score_gaussian(model, frames):
    return logsumexp(score_components(frames, *get_mixture_parameters(model)), axis=2)


def score_categorical(tables, codes):
    log_densities = np.zeros((len(codes), len(tables[0])))
    for t, frame in enumerate(codes):
        for table, code in zip(tables, frame, strict=True):
            if not np.isnan(code):
                log_densities[t] += log(table[:, int(code)])
    return log_densities


def forward_backward(startprob, transmat, log_densities):
    """Return the log-likelihood, state posteriors and expected transitions."""
    log_a = log(transmat)
    alpha, beta = np.empty_like(log_densities), np.zeros_like(log_densities)
    alpha[0] = log(startprob) + log_densities[0]
    for t in range(1, len(log_densities)):
        alpha[t] = np.logaddexp.reduce(alpha[t - 1][:, None] + log_a) + log_densities[t]
    log_likelihood = logsumexp(alpha[-1])
    transitions = np.zeros_like(transmat)
    for t in range(len(log_densities) - 2, -1, -1):
        log_suffix = log_a + log_densities[t + 1] + beta[t + 1]
        beta[t] = np.logaddexp.reduce(log_suffix, axis=1)
        transitions += np.exp(alpha[t][:, None] + log_suffix - log_likelihood)
    return log_likelihood, np.exp(alpha + beta - log_likelihood), transitions


def viterbi(startprob, transmat, log_densities):
    log_a = log(transmat)
    scores, backpointers = log(startprob) + log_densities[0], []
    for row in log_densities[1:]:
        candidates = scores[:, None] + log_a
        backpointers.append(candidates.argmax(axis=0))
        scores = candidates.max(axis=0) + row
    path = [scores.argmax()]
    for pointers in reversed(backpointers):
        path.append(pointers[path[-1]])
    return np.array(path[::-1])


def score_path(startprob, transmat, log_densities, path):
    path = np.asarray(path)
    transition_score = log(transmat[path[:-1], path[1:]]).sum()
    return (
        log(startprob[path[0]]) + transition_score + log_densities[np.arange(len(path)), path].sum()
    )


def enumerate_paths(startprob, transmat, log_densities):
    """Return every path of a tiny problem, and its joint log probability."""
    paths = np.array(list(product(range(len(startprob)), repeat=len(log_densities))))
    return paths, np.array([score_path(startprob, transmat, log_densities, p) for p in paths])


def impute_frame(frame, means, covariances):
    """Return a frame's mean and covariance by component, given its observed values."""
    is_observed = ~np.isnan(frame)
    cross_covariance = covariances[..., is_observed, :]
    regression_coef = np.linalg.solve(cross_covariance[..., is_observed], cross_covariance)
    expected = means + np.einsum(
        "smo,smod->smd", (frame - means)[..., is_observed], regression_coef
    )
    return expected, covariances - cross_covariance.swapaxes(2, 3) @ regression_coef


def run_em_step(model, X, weights=None):
    """Return one Baum-Welch update of a GaussianHMM.

    Diagonal components use observed values only; full components impute missing values.
    """
    parameters = get_mixture_parameters(model)
    start_counts, transitions, responsibilities = 0, 0, []
    for frames, weight in zip(X, weights or [1] * len(X), strict=True):
        components = score_components(frames, *parameters)
        log_densities = logsumexp(components, axis=2)
        _, gamma, xi = forward_backward(model.startprob_, model.transmat_, log_densities)
        start_counts, transitions = (start_counts + weight * gamma[0], transitions + weight * xi)
        responsibilities.append(
            weight * gamma[..., None] * np.exp(components - log_densities[..., None])
        )
    responsibilities, frames = np.concatenate(responsibilities), np.concatenate(X)
    counts = responsibilities.sum(axis=0)
    responsibilities, values, conditional_covariances = (
        responsibilities[..., None],
        frames[:, None, None],
        0,
    )
    if np.isnan(frames).any():
        imputed = [impute_frame(frame, *parameters[:2]) for frame in frames]
        values, conditional_covariances = map(np.array, zip(*imputed, strict=True))
        if model.covariance_type == "diag":
            responsibilities, conditional_covariances = (
                responsibilities * ~np.isnan(frames)[:, None, None],
                0,
            )
    responsibilities = responsibilities / responsibilities.sum(axis=0)
    means = (responsibilities * values).sum(axis=0)
    residuals = values - means
    products = residuals[..., None] * residuals[..., None, :] + conditional_covariances
    return (
        start_counts / start_counts.sum(),
        transitions / transitions.sum(axis=1, keepdims=True),
        means,
        (responsibilities[..., None] * products).sum(axis=0),
        counts / counts.sum(axis=1, keepdims=True),
    )
