"""Time a default fit and its standard errors, beside statsmodels' MarkovRegression.

Both start in the stationary distribution, and use one thread. We search over many
starts. statsmodels gets its default single start, and if that ends lower than our fit,
20 random ones as well; the output says when it needed those.
"""

import warnings
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits
lazy from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

from benchmarks.timing import check_installed, measure_seconds, print_ratio_summary
from sklearn_seqhmm import HMM
from sklearn_seqhmm.emissions import Gaussian, Regression

TOLERANCE_NATS = 0.01  # nats
PROBLEM_TYPES = ["means", "variances", "regression", "covariates", "heavy tails", "3 means"]
LENGTHS = [250, 2000, 20_000]


def make_problem(problem_type, n_frames, rng):
    """Return our model, the frames (y, and any x), and statsmodels' settings."""
    S, (x, noise) = (3 if problem_type == "3 means" else 2, rng.normal(size=(2, n_frames)))
    has_switch = rng.logistic(size=n_frames) > 2.5 - x * (problem_type == "covariates")
    states = (has_switch * rng.integers(1, S, n_frames)).cumsum() % S
    y, columns, parameters = 3 * states + noise, [], {"emissions": Gaussian()}
    peer_parameters = {"k_regimes": S, "switching_variance": True}
    if problem_type == "means":
        parameters["emissions"] = Gaussian(covariance_type="tied")
        peer_parameters["switching_variance"] = False
    elif problem_type == "variances":
        y = noise * (1 + 2 * states)
    elif problem_type == "regression":
        y, columns, peer_parameters["exog"] = (states + (3 * states - 1) * x + noise, [x], x)
        parameters["emissions"] = Regression(inputs=[1])
    elif problem_type == "covariates":
        columns, peer_parameters["exog_tvtp"] = [x], np.c_[np.ones(n_frames), x]
        parameters["transition_covariates"] = [1]
    elif problem_type == "heavy tails":  # which the model does not match
        y = 3 * states + rng.standard_t(5, n_frames)
    return (
        HMM(S, start="stationary", **parameters),
        np.column_stack([y, *columns]),
        peer_parameters,
    )


def fit_and_summarize(model, frames):
    return model.fit([frames]).summary([frames])


def fit_statsmodels(y, peer_parameters, n_starts=0):
    np.random.seed(0)  # noqa: NPY002 (its search has no seed of its own)
    with warnings.catch_warnings(action="ignore"):
        peer_fit = MarkovRegression(y, **peer_parameters).fit(search_reps=n_starts)
        return peer_fit, peer_fit.bse


def check_agreement(model, table, peer_fit, errors):
    """Fail if we end lower; or, at one optimum, if the levels' errors differ."""
    difference = model.log_likelihood_ - peer_fit.llf
    assert difference > -TOLERANCE_NATS, f"statsmodels ends {-difference:.3f} nats higher."
    if difference < TOLERANCE_NATS:
        is_level = [name.startswith("const") for name in peer_fit.model.param_names]
        our_errors = table.filter(regex="^(means|intercept)", axis=0).std_error
        np.testing.assert_allclose(np.sort(our_errors), np.sort(errors[is_level]), rtol=0.02)


def report(seed=0, lengths=LENGTHS):
    if not check_installed("statsmodels"):
        return
    print(f"{'milliseconds':24}{'ours':>9}{'theirs':>9}{'ratio':>7}{'margin':>10}")
    ratios = []
    for n_frames in lengths:
        for problem_type in PROBLEM_TYPES:
            model, frames, peer_parameters = make_problem(
                problem_type, n_frames, np.random.default_rng(seed)
            )
            table, note = fit_and_summarize(model, frames), ""
            peer = partial(fit_statsmodels, frames[:, 0], peer_parameters)
            with threadpool_limits(1):
                peer_fit, errors = peer()
                if not peer_fit.llf > model.log_likelihood_ - TOLERANCE_NATS:
                    peer, note = partial(peer, 20), ", after 20 more starts"
                    peer_fit, errors = peer()
                check_agreement(model, table, peer_fit, errors)
                our_seconds, peer_seconds = (
                    measure_seconds(partial(fit_and_summarize, model, frames)),
                    measure_seconds(peer),
                )
            ratios.append(peer_seconds / our_seconds)
            difference = model.log_likelihood_ - peer_fit.llf
            print(
                f"{problem_type:14}{n_frames:10,}{1e3 * our_seconds:9.1f}"
                f"{1e3 * peer_seconds:9.0f}"
                f"{ratios[-1]:7.1f}{difference:10.3f} nats{note}",
                flush=True,
            )
    print_ratio_summary(ratios)
