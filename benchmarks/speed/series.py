"""Time training and the inference methods, for each family and for covariates."""

from importlib.util import find_spec

import numpy as np
from threadpoolctl import threadpool_limits
lazy from hmmlearn import hmm

from benchmarks.peers import EM_ITERATIONS
from benchmarks.timing import measure_interleaved, measure_seconds
from sklearn_seqhmm import HMM, emissions

# States, columns, sequences and frames.
SHAPES = [(3, 1, 1, 100_000), (5, 4, 200, 500), (12, 20, 50, 1000), (4, 6, 3000, 20)]
N_TRIALS = 20


def draw_chain(n_states, rng):
    transitions = rng.dirichlet(np.full(n_states, 5.0), n_states)
    return np.full(n_states, 1 / n_states), 0.9 * np.eye(n_states) + 0.1 * transitions


def time_count_em(name, shape, rng):
    """Return the seconds that EM takes from one start: ours, and hmmlearn's."""
    n_states, n_columns, n_sequences, n_frames = shape
    parameters = {"implementation": "scaling", "init_params": "", "tol": -np.inf}
    parameters |= {"n_components": n_states, "n_iter": EM_ITERATIONS}
    if name == "Poisson":
        values = rng.uniform(1, 30, (n_states, n_columns))
        family, attribute = emissions.Poisson.from_parameters(values), "lambdas_"
    else:
        values = rng.dirichlet(np.full(n_columns + 1, 2.0), n_states)
        family = emissions.Multinomial.from_parameters(values, total=N_TRIALS)
        attribute, parameters["n_trials"] = "emissionprob_", N_TRIALS
    model = HMM.from_parameters(*draw_chain(n_states, rng), family)
    frames = model.sample(n_sequences * n_frames, rng)[0].astype(np.int64)
    X = np.split(frames, n_sequences)

    def fit_hmmlearn():
        peer = getattr(hmm, f"{name}HMM")(**parameters)
        peer.startprob_, peer.transmat_ = model.startprob_, model.transmat_
        setattr(peer, attribute, values.copy())
        return peer.fit(frames, [n_frames] * n_sequences).transmat_

    def fit_ours():
        return HMM(init=model, max_iter=EM_ITERATIONS, tol=0).fit(X).transmat_

    np.testing.assert_allclose(fit_ours(), fit_hmmlearn(), atol=1e-4)
    with threadpool_limits(1):
        return measure_interleaved({"ours": fit_ours, "hmmlearn": fit_hmmlearn}).values()


def yield_problems(n_frames, rng):
    """Yield a name, an unfitted three-state model, and one sequence for it."""
    level = np.repeat(rng.integers(1, 4, -(-n_frames // 20)), 20)[:n_frames, None]
    real, x = rng.normal(2 * level), rng.normal(size=level.shape)
    for family, values in [
        (emissions.Gaussian(), real),
        (emissions.StudentT(), 2 * level + rng.standard_t(5, level.shape)),
        (emissions.Poisson(), rng.poisson(4 * level**2)),
        (emissions.NegativeBinomial(), rng.negative_binomial(8, 1 / (1 + level**2))),
        (emissions.Gamma(), rng.gamma(6, level**2)),
        (emissions.VonMises(), rng.vonmises(2 * level, 4)),
        (emissions.Regression(lags=2), real),
    ]:
        yield type(family).__name__, HMM(3, emissions=family), [values]
    yield "stationary", HMM(3, start="stationary"), [real]
    yield "covariates", HMM(3, transition_covariates=[1]), [np.hstack([real, x])]


def build_calls(model, X):
    future = X[0][None, :20] if model.transition_covariates else None
    return {
        "fit": lambda: model.fit(X),
        "filter": lambda: model.filter_proba(X),
        "scores": lambda: model.score_frames(X),
        "forecast": lambda: model.forecast(X, 20, future=future),
        "paths": lambda: model.sample_states(X, 10),
        "residuals": lambda: model.pseudo_residuals(X),
        "summary": lambda: model.summary(X),
    }


def report(seed=0):
    rng = np.random.default_rng(seed)
    if find_spec("hmmlearn"):
        print("EM on one thread: nanoseconds per frame, ours and hmmlearn's")
        for name in ["Poisson", "Multinomial"]:
            for shape in SHAPES:
                ours, theirs = time_count_em(name, shape, rng)
                ns_per_frame = 1e9 / (shape[2] * shape[3] * EM_ITERATIONS)
                print(
                    f"{name:12}{shape!s:22}{ours * ns_per_frame:8.1f}"
                    f"{theirs * ns_per_frame:8.0f}"
                    f"{theirs / ours:8.1f} times"
                )
    for n_frames in [1000, 100_000]:
        print(f"Milliseconds for {n_frames:,} frames and 3 states")
        for row, (name, model, X) in enumerate(yield_problems(n_frames, rng)):
            seconds = {
                job: measure_seconds(call, 0.03) for job, call in build_calls(model, X).items()
            }
            if not row:
                print(" " * 17 + "".join(f"{job:>10}" for job in seconds))
            print(f"{name:17}" + "".join(f"{1e3 * t:10.1f}" for t in seconds.values()))
