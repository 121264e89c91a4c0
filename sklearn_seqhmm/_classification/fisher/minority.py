"""Correct the shrinkage of a minority class's regression output.

Ridge regression shrinks the output of a class of few sequences towards zero, so that it
is never the largest. Held-out outputs give the factor that restores it. For a class too
small to estimate that factor, a generative classifier gives a lower bound on the odds.
"""

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import log_softmax

from ..._typing import FloatArray, IntArray
from ..decisions import compute_log_odds

# The prior standard deviation of a log scale, for a class of negligible size. It falls
# linearly to zero at half the size of the largest class.
MAX_LOG_SCALE_STD = 2.0
MAX_ABS_LOG_SCALE = 10.0  # keeps the line search from overflowing
# The class sizes, in sequences, over which the generative bound's weight falls from 1
# to 0: holding out one of two sequences loses half of the class.
GENERATIVE_CLASS_SIZES = 2, 6


def compute_generative_weights(class_sizes: FloatArray) -> FloatArray:
    """Return each class's weight in `raise_minority_odds`."""
    is_minority = class_sizes < class_sizes.max() / 2
    return is_minority * np.interp(class_sizes, GENERATIVE_CLASS_SIZES, (1, 0))


def raise_minority_odds(
    logits: FloatArray, generative_logits: FloatArray, weights: FloatArray
) -> FloatArray:
    """Move each class's log odds up towards the generative ones, by its weight."""
    deficits = compute_log_odds(generative_logits) - compute_log_odds(logits)
    return logits + np.where(weights > 0, deficits.clip(0), 0) * weights


def fit_output_scales(
    outputs: FloatArray,
    codes: IntArray,
    weights: FloatArray,
    class_sizes: FloatArray,
    temperature_bounds: tuple[float, float],
) -> FloatArray:
    """Return each class's scale s, at the posterior mode given held-out `outputs`.

    The likelihood is p(class | outputs) = softmax(s * outputs / T), with T free.
    """
    prior_stds = MAX_LOG_SCALE_STD * (1 - 2 * class_sizes / class_sizes.max()).clip(0)
    targets = codes[:, None] == np.arange(len(class_sizes))
    prior_stds *= targets.any(axis=0)  # a class that was never held out has no estimate
    if not prior_stds.any():
        return np.ones(len(class_sizes))
    weights = weights / min(float(weights.mean()), 1)

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        log_temperature, z_scores = parameters[0], parameters[1:]
        logits = outputs * np.exp(prior_stds * z_scores - log_temperature)
        log_probabilities = log_softmax(logits, axis=1)
        residuals = np.exp(log_probabilities) - targets
        gradient = weights @ (residuals * logits)  # with respect to log(s / T)
        loss = z_scores @ z_scores / 2 - weights @ log_probabilities[targets]
        return loss, np.append(-gradient.sum(), prior_stds * gradient + z_scores)

    max_z_score = MAX_ABS_LOG_SCALE / MAX_LOG_SCALE_STD
    bounds = [np.log(temperature_bounds)]
    bounds += [np.array([-max_z_score, max_z_score])] * len(class_sizes)
    result = minimize(compute_loss, np.zeros(len(bounds)), jac=True, bounds=bounds)
    return np.exp(prior_stds * result.x[1:])
