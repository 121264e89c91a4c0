"""Time scoring, Viterbi, posteriors and EM beside the peers, and check the results."""

from copy import copy
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
lazy import pandas as pd

from benchmarks.peers import EM_ITERATIONS, Dynamax, Hmmlearn, Pomegranate
from benchmarks.timing import compute_geometric_mean, measure_interleaved
from sklearn_seqhmm import CategoricalHMM, GaussianHMM, split_sequences
from sklearn_seqhmm._kernels import LEVEL

JOBS = "score", "viterbi", "posteriors", "em"


class Case(NamedTuple):
    name: str
    n_states: int
    n_features: int  # or categories
    n_sequences: int
    n_frames: int
    model_type: str = "diag"
    container: str = "list"
    data: str = "matched"  # drawn from the model; see `perturb_frames` for the others


CORE_CASES = [
    Case("paper", 8, 30, 100, 1000),
    Case("short", 5, 13, 2500, 40),
    Case("long", 4, 2, 1, 200_000),
    Case("wide", 64, 39, 40, 500),
]
EXTRA_CASES = [
    Case("minimal", 2, 1, 200, 1000, container="3-D"),
    Case("tiny", 3, 6, 30_000, 10, container="3-D"),
    Case("features", 6, 100, 100, 300, container="float32"),
    Case("odd", 19, 7, 150, 333, container="ragged"),
    Case("tables", 10, 12, 200, 400, container="DataFrame"),
    Case("states", 256, 10, 32, 300),
    Case("small", 4, 3, 1, 100),
    Case("left-right", 8, 13, 1000, 60, "left-right"),
    Case("mixtures", 5, 13, 100, 300, "mixture"),
    Case("full", 8, 20, 100, 400, "full"),
    Case("symbols", 6, 12, 200, 1000, "categorical"),
    Case("symbol-run", 6, 12, 1, 100_000, "categorical"),
    Case("few", 5, 13, 6, 2000),
    Case("columns", 2, 100, 50, 500),
    # These are reported apart.
    Case("other", 8, 13, 100, 500, data="shuffled"),
    Case("other-run", 4, 2, 1, 100_000, data="ambiguous"),
    Case("other-text", 6, 12, 1, 100_000, "categorical", data="shuffled"),
    Case("outliers", 5, 13, 100, 500, data="outliers"),
    Case("backwards", 8, 13, 100, 500, "left-right", data="backwards"),
    Case("missing", 8, 20, 100, 400, "full", data="missing"),
    Case("missing-few", 3, 4, 100, 400, "full", data="missing"),
    Case("missing-many", 4, 80, 24, 400, "full", data="missing"),
]


def draw_cases(seed):
    rng = np.random.default_rng(seed)
    for i in range(3):
        n_states, n_features, n_frames = (
            int(np.exp(rng.uniform(*np.log(bounds)))) for bounds in [(2, 257), (1, 101), (10, 5000)]
        )
        total = min(100_000, 10**8 // (n_states * (n_states + 4 * n_features)))
        yield Case(f"drawn {i}", n_states, n_features, -(-total // n_frames), n_frames)


def perturb_frames(frames, perturbation, rng):
    """Perturb a sequence drawn from a model, so that the two no longer match."""
    if perturbation == "shuffled":
        return rng.permutation(frames)
    if perturbation == "ambiguous":  # it favours no state for long, so the chain is slow to mix
        return frames.mean(axis=0) + 0.1 * rng.normal(size=frames.shape)
    if perturbation == "outliers":
        return frames * np.where(rng.random((len(frames), 1)) < 0.01, 30, 1)
    if perturbation == "backwards":
        return frames[::-1]
    if perturbation == "missing":
        return np.where(rng.random(frames.shape) < 0.1, np.nan, frames)
    return frames


def make_problem(case, rng):
    """Return a model, its data as a list of arrays, and that data in its container."""
    S, D = case.n_states, case.n_features
    startprob = np.full(S, 1 / S)
    transmat = 0.8 * np.eye(S) + 0.2 * rng.dirichlet(np.full(S, 5.0), S)
    if case.model_type == "left-right":
        startprob, transmat = np.eye(S)[0], 0.85 * np.eye(S) + 0.15 * np.eye(S, k=1)
        transmat[-1, -1] = 1
    if case.model_type == "categorical":
        table = rng.dirichlet(np.ones(D), S)
        model = CategoricalHMM.from_parameters(startprob, transmat, table)
    else:
        shape = (S, 4, D) if case.model_type == "mixture" else (S, D)
        covariances = rng.uniform(0.5, 1.5, shape)
        if case.model_type == "full":
            covariances = covariances[..., None] * np.eye(D) + 0.3
        means = rng.normal(size=shape) * min(1.5, 3 / np.sqrt(D))
        model = GaussianHMM.from_parameters(startprob, transmat, means, covariances)
    lengths = np.full(case.n_sequences, case.n_frames)
    if case.container == "ragged":
        lengths = rng.integers(1, 2 * case.n_frames, case.n_sequences)
    if case.model_type == "left-right":
        X = [model.sample(n, rng)[0] for n in lengths]
    else:
        X = split_sequences(model.sample(lengths.sum(), rng)[0], lengths)
    X = [perturb_frames(x, case.data, rng) for x in X]
    X = [x.astype("f4") if case.container == "float32" else x.copy() for x in X]
    if case.container == "DataFrame":
        return model, X, [pd.DataFrame(x).add_prefix("x") for x in X]
    return model, X, np.stack(X) if case.container == "3-D" else X


def build_calls(model, X):
    trainer = type(model)(init=model, max_iter=EM_ITERATIONS, tol=0, n_jobs=model.n_jobs)
    return {
        "score": lambda: model.score_samples(X).sum(),
        "viterbi": lambda: model.predict(X),
        "posteriors": lambda: model.predict_proba(X),
        "em": lambda: trainer.fit(X).transmat_,
    }


def is_close(job, expected, actual, tolerance):
    expected = np.concatenate(expected) if expected.dtype == object else expected
    actual = np.asarray(actual).reshape(expected.shape)
    if job == "score":
        return abs(expected - actual) < tolerance / 10 * abs(expected)
    if job == "viterbi":
        return np.mean(expected != actual) < tolerance
    return np.abs(expected - actual).sum() / len(expected) < tolerance * 5


def run_case(case, peer_types, budget_seconds):
    """Yield each job's name, its size in frames, and the seconds of each library."""
    model, arrays, X = make_problem(case, np.random.default_rng(0))
    peers = [
        # On outliers hmmlearn's scaling underflows, so it has to work in logs.
        peer(model, arrays, "log") if case.data == "outliers" else peer(model, arrays)
        for peer in peer_types
        if peer is Hmmlearn or case.container != "ragged"
        if peer is not Pomegranate or case.n_frames < 10_000  # it would take minutes
    ]
    for job in JOBS:
        calls = {
            n_jobs: build_calls(copy(model).set_params(n_jobs=n_jobs), X)[job] for n_jobs in (1, 2)
        }
        for peer in peers:
            result = peer.checks.get(job, np.asarray)(peer.calls[job]())
            # hmmlearn's mixtures take their variances about the old means.
            extra_tolerance = 1e-2 if (case.model_type, job) == ("mixture", "em") else 0
            if not is_close(job, calls[2](), result, peer.tolerance + extra_tolerance):
                raise AssertionError(f"{peer.name} disagrees on {case.name} {job}.")
            calls[peer.name] = peer.calls[job]
        with threadpool_limits(1, user_api="blas"):  # only hmmlearn uses NumPy's
            yield (job, count_frames(arrays, job), measure_interleaved(calls, budget_seconds))


def report(cases, peer_types, budget_seconds=0.3):
    print(f"CPU level {LEVEL}; nanoseconds per frame, and ratios")
    if matched_cases := [case for case in cases if case.data == "matched"]:
        report_peers(matched_cases, peer_types, budget_seconds)
    if mismatched_cases := [case for case in cases if case.data not in ("matched", "missing")]:
        print("\nData that the model does not match, beside the peer that has float64")
        report_peers(mismatched_cases, [p for p in peer_types if p is Hmmlearn], budget_seconds)
    if incomplete := [case for case in cases if case.data == "missing"]:
        print("\nOne thread: complete data, 10% of the values missing, and the ratio")
        report_missing_values(incomplete, budget_seconds)


def report_missing_values(cases, budget_seconds):
    for case in cases:
        model, _, incomplete = make_problem(case, np.random.default_rng(0))
        complete = make_problem(case._replace(data="matched"), np.random.default_rng(0))[2]
        for job in JOBS:
            calls = [build_calls(model, X)[job] for X in (complete, incomplete)]
            complete_seconds, incomplete_seconds = measure_interleaved(
                dict(enumerate(calls)), budget_seconds
            ).values()
            ns_per_frame = 1e9 / count_frames(incomplete, job)
            print(
                f"{format_case(case, job)}{complete_seconds * ns_per_frame:9.1f}"
                f"{incomplete_seconds * ns_per_frame:10.1f}"
                f"{incomplete_seconds / complete_seconds:8.1f}"
            )


def count_frames(arrays, job):
    return sum(map(len, arrays)) * (EM_ITERATIONS if job == "em" else 1)


def format_case(case, job):
    size = "{1}, {2}, {3} x {4}".format(*case)
    return f"{case.name:11}{size:23}{job:11}"


def report_peers(cases, peer_types, budget_seconds):
    names = [peer.name for peer in peer_types]
    print(f"{'':45}{'1 thread':>9}{'2 threads':>10}", end="")
    print("".join(f"{name:>12}" for name in names), " hmmlearn/1  best/2   1/2")
    hmmlearn_ratios, fastest_peer_ratios = {}, {}
    for case in cases:
        for job, n_frames, seconds in run_case(case, peer_types, budget_seconds):
            key = f"{case.name} {job}"
            times = {name: 1e9 * time / n_frames for name, time in seconds.items()}
            peer_times = [times.get(name, np.nan) for name in names]
            hmmlearn_ratios[key] = times.get("hmmlearn", np.nan) / times[1]
            fastest_peer_ratios[key] = np.fmin.reduce([np.nan, *peer_times]) / times[2]
            print(
                f"{format_case(case, job)}{times[1]:9.1f}{times[2]:10.1f}"
                + "".join(f"{time:12.0f}" for time in peer_times)
                + f"{hmmlearn_ratios[key]:12.1f}{fastest_peer_ratios[key]:8.1f}"
                + f"{times[1] / times[2]:6.2f}",
                flush=True,
            )
    for title, ratios in [
        ("One thread against hmmlearn", hmmlearn_ratios),
        ("Two threads against the fastest peer", fastest_peer_ratios),
    ]:
        ratios = {key: ratio for key, ratio in ratios.items() if np.isfinite(ratio)}
        if ratios:
            worst = min(ratios, key=ratios.get)
            mean = compute_geometric_mean(list(ratios.values()))
            print(f"{title}: geometric mean {mean:.1f}, minimum {ratios[worst]:.1f} ({worst})")


def list_installed_peers(names=None):
    peers = [Hmmlearn, Dynamax, Pomegranate]
    return [p for p in peers if find_spec(p.name) and (names is None or p.name in names)]
