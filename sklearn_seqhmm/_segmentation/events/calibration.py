"""Calibrate a classifier of windows to equal class priors, however rare a class is.

    q(k | window) = softmax(log p(k | window) / temperature + intercept[k])

By Bayes' rule the temperature is 1 and the intercept is minus the log of the class's
frequency. That fails for a softmax of regression outputs, which gives every class some
probability whatever its frequency, and shrinks the outputs of a rare class. There both
are fitted.
"""

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import log_softmax

from ..._classification.fisher.classifier import MIN_TEMPERATURE
from ..._typing import FloatArray, IntArray

MIN_SLOPE = 1e-3  # nats per unit of output; the classes are then nearly uniform


def compute_balanced_weights(codes: IntArray, weights: FloatArray) -> FloatArray:
    """Scale up each class's weights to the total of the heaviest class."""
    totals = np.bincount(codes, weights)
    return weights * totals.max() / totals[codes]


def split_single_groups(codes: IntArray, groups: IntArray) -> IntArray:
    """Halve the group of each class that has only one, so that it can be held out.

    `groups` is sorted, and each group has one class.
    """
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    is_single = np.bincount(codes[firsts])[codes] == 1
    is_second_half = np.arange(len(groups)) >= (firsts + sizes / 2).repeat(sizes)
    return 2 * groups + (is_single & is_second_half)


def fit_calibration(
    outputs: FloatArray, codes: IntArray, weights: FloatArray
) -> tuple[float, FloatArray]:
    """Return the slope and intercepts of softmax(slope * outputs + intercepts).

    They minimize the log loss with all classes weighted equally. `outputs` are held
    out, or else NaN. A class with none is assumed to reach its targets.
    """
    n_classes = outputs.shape[1]
    is_held_out = ~np.isnan(outputs[:, 0])
    is_assumed = ~np.isin(codes, codes[is_held_out])
    targets = np.eye(n_classes)[codes]
    rows = is_held_out | is_assumed
    outputs = np.where(is_assumed[:, None], targets, outputs)[rows]
    # Label smoothing by half an error keeps the slope finite if the classes separate.
    smoothing = 0.5 / (np.maximum(weights[rows], 1).sum() + 1)
    targets = (1 - smoothing) * targets[rows] + smoothing / n_classes
    weights = compute_balanced_weights(codes[rows], weights[rows])[:, None]
    weights /= weights.sum()

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        log_probabilities = log_softmax(parameters[0] * outputs + parameters[1:], axis=1)
        residuals = weights * (np.exp(log_probabilities) - targets)
        gradient = np.r_[(residuals * outputs).sum(), residuals.sum(axis=0)]
        return -(weights * targets * log_probabilities).sum(), gradient

    solution = minimize(
        compute_loss,
        np.r_[1.0, np.zeros(n_classes)],
        jac=True,
        method="L-BFGS-B",
        bounds=[(MIN_SLOPE, 1 / MIN_TEMPERATURE)] + [(None, None)] * n_classes,
        options={"ftol": 0, "gtol": 1e-10},
    ).x
    return float(solution[0]), solution[1:]
