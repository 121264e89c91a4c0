"""Compare default fits with the best of many converged fits, on one thread.

For the set "families", the reference is the best of the fit from the true parameters
and 200 of our own starts, each trained to convergence.

For the other sets, it is the best of 20 hmmlearn fits. A lone sequence is scored from
its best start state, since that is where hmmlearn puts all the start probability.
hmmlearn's collapsed fits are left out. Its time is the mean of its first three fits.
"""

import logging
import warnings
from time import perf_counter

import numpy as np
from hmmlearn import hmm
from joblib import Memory
from threadpoolctl import threadpool_limits

from benchmarks.accuracy.family_problems import simulate_family_problems
from benchmarks.accuracy.fit_problems import (
    load_recorded_problems,
    load_series_problems,
    simulate_problems,
)
from benchmarks.real_data import make_data_parser
from benchmarks.timing import compute_geometric_mean, measure_seconds
from sklearn_seqhmm import HMM, CategoricalHMM, GaussianHMM

N_SEEDS, N_TIMED = 20, 3
N_REFERENCE_STARTS = 200
MIN_VARIANCE_RATIO, MIN_OCCUPANCY = 0.002, 5  # below either, a fit has collapsed


def fit_hmmlearn(X, n_states, model_type, seed):
    """Return one fit's log-likelihood, or minus infinity if it failed, and its time."""
    frames, lengths = np.concatenate(X), list(map(len, X))
    parameters = {"n_iter": 300, "tol": 1e-2, "implementation": "scaling"}
    if model_type == "categorical":
        model = hmm.CategoricalHMM(n_states, random_state=seed, **parameters)
    else:
        model = hmm.GaussianHMM(n_states, model_type, random_state=seed, **parameters)
    start = perf_counter()
    try:
        model.fit(frames, lengths)
        seconds = perf_counter() - start
        score, posteriors = model.score_samples(frames, lengths)
    except ValueError:
        return -np.inf, perf_counter() - start
    is_collapsed = not posteriors.sum(axis=0).min() >= MIN_OCCUPANCY
    if model_type != "categorical":
        variances = model.covars_.diagonal(0, 1, 2)
        is_collapsed |= (variances < MIN_VARIANCE_RATIO * frames.var(axis=0)).any()
    return -np.inf if is_collapsed else score, seconds


def find_best_hmmlearn_score(X, n_states, model_type):
    return max(fit_hmmlearn(X, n_states, model_type, seed)[0] for seed in range(N_SEEDS))


def make_default_model(problem):
    if problem.model_type == "categorical":
        return CategoricalHMM(problem.n_states)
    # A point mass's probability is not comparable with hmmlearn's density.
    return GaussianHMM(problem.n_states, covariance_type=problem.model_type, point_masses=None)


def compute_log_likelihood(model, X):
    if len(X) > 1:
        return model.score_samples(X).sum()
    scores = []
    for first in np.eye(model.n_states):
        model.startprob_ = first
        scores.append(model.score_samples(X)[0])
    return max(scores)


def compare_fit(problem, get_peer_score):
    """Print and return our lead in nats, and how many times as fast our fit is."""
    _, X, n_states, model_type = problem
    model = make_default_model(problem)
    our_seconds = measure_seconds(lambda: model.fit(X), 0.1)
    peer_seconds = np.mean([fit_hmmlearn(X, n_states, model_type, s)[1] for s in range(N_TIMED)])
    difference = compute_log_likelihood(model, X) - get_peer_score(X, n_states, model_type)
    size = f"{n_states}, {X[0].shape[1]}, {len(X)}, {sum(map(len, X))}"
    print(
        f"{problem.name:22}{model_type:13}{size:20}{difference:10.2f}"
        f"{1e3 * our_seconds:9.0f}{1e3 * peer_seconds:13.0f}"
        f"{peer_seconds / our_seconds:7.1f}",
        flush=True,
    )
    return difference, peer_seconds / our_seconds


def compute_reference(problem, n_starts):
    """Return the best log-likelihood from the true parameters and from many starts."""
    models = [
        HMM(**problem.parameters, init=problem.true_model),
        HMM(**problem.parameters, n_init=n_starts, random_state=1),
    ]
    return max(model.fit(problem.X).log_likelihood_ for model in models)


def report_families(options, memory):
    get_reference, differences = memory.cache(compute_reference), []
    print(f"{'':32}{'states':>7}{'frames':>7}{'gain, nats':>12}{'ms':>7}")
    for problem in simulate_family_problems(options.seed):
        start = perf_counter()
        model = HMM(**problem.parameters).fit(problem.X)
        seconds = perf_counter() - start
        differences.append(model.log_likelihood_ - get_reference(problem, options.starts))
        print(
            f"{problem.family:19}{problem.structure:13}{model.n_states:7}"
            f"{sum(map(len, problem.X)):7}{differences[-1]:12.2f}{1e3 * seconds:7.0f}",
            flush=True,
        )
    print_totals(np.array(differences))


def report_against_hmmlearn(options, memory, sets):
    problems = {
        "series": load_series_problems(options.data),
        "recorded": load_recorded_problems(options.data),
        "simulated": simulate_problems(options.seed, options.simulations),
    }
    get_peer_score = memory.cache(find_best_hmmlearn_score)
    print("Sizes are states, features, sequences and frames.")
    print(f"{'':55}{'gain, nats':>10}{'ms':>9}{'hmmlearn ms':>13}{'ratio':>7}")
    rows = [compare_fit(p, get_peer_score) for s in sets for p in problems[s]]
    differences, ratios = np.transpose(rows)
    print_totals(differences[np.isfinite(differences)])  # the others have no sound hmmlearn fit
    print(f"{compute_geometric_mean(ratios):.2f} times as fast as one hmmlearn fit.")


def print_totals(differences):
    print(
        f"Of {len(differences)} problems, "
        f"{(differences >= -1).sum()} are within 1 nat or above, "
        f"{(differences >= -10).sum()} within 10, and "
        f"{(differences > 1).sum()} over 1 nat above."
    )


def main():
    sets = ["series", "recorded", "simulated", "families"]
    parser = make_data_parser(__doc__.splitlines()[0], sets)
    parser.add_argument("--seed", type=int, default=0, help="draws the simulations")
    parser.add_argument("--simulations", type=int, default=36, help="how many")
    parser.add_argument(
        "--starts",
        type=int,
        default=N_REFERENCE_STARTS,
        help="the number of starts in a reference of the set 'families'",
    )
    parser.add_argument("--cache", help="a directory that stores the references")
    options = parser.parse_args()
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="hmmlearn|sklearn[.]")
    memory = Memory(options.cache, verbose=0)
    with threadpool_limits(1):
        if peer_sets := [name for name in options.sets if name != "families"]:
            report_against_hmmlearn(options, memory, peer_sets)
        if "families" in options.sets:
            report_families(options, memory)


if __name__ == "__main__":
    main()
