"""Training on data that does not fit: in batches, and on a Dask bag."""

import resource
from time import perf_counter

import numpy as np
from sklearn.base import clone
lazy import dask.bag
lazy from distributed import Client

from benchmarks.real_data import load_dataset
from sklearn_seqhmm import HMM, CategoricalHMM, GaussianHMM, emissions

N_FRAMES, N_FEATURES = 25_000, 20  # a sequence of 4 MB


def report_batches(data_directory):
    """Print what one pass in ten batches loses to the whole fit."""
    vowels, gaze = (
        load_dataset(data_directory, name).X for name in ("japanese_vowels", "lund2013")
    )
    gaze = [chunk for x in gaze for chunk in np.array_split(x, -(-len(x) // 500))]
    home = [
        chunk for x in load_dataset(data_directory, "ordonez_a").X for chunk in np.array_split(x, 6)
    ]
    student = HMM(3, emissions=emissions.StudentT())
    for name, model, X in [
        ("vowels, 4 states", GaussianHMM(4), vowels),
        ("gaze, 3 full states", GaussianHMM(3, covariance_type="full"), gaze),
        ("gaze, 3 Student's t", student, gaze),
        ("gaze, 2 autoregressions", HMM(2, emissions=emissions.Regression(lags=1)), gaze),
        ("home, 3 categorical", CategoricalHMM(3), home),
    ]:
        X = [X[i] for i in np.random.default_rng(0).permutation(len(X))]
        stepwise = clone(model)
        for k in range(10):
            stepwise.partial_fit(X[k::10])
        # The second figure leaves out the choice among optima.
        full_fits = model.fit(X), HMM(init=stepwise).fit(X)
        losses = (f"{full_fit.score(X) - stepwise.score(X):9.4f}" for full_fit in full_fits)
        print(f"  {name:26}", *losses, flush=True)


def make_sequence(seed):
    rng = np.random.default_rng(seed)
    levels = np.random.default_rng(0).normal(size=(8, N_FEATURES))
    frames = rng.standard_normal((N_FRAMES, N_FEATURES))
    return frames + levels[rng.integers(8, size=N_FRAMES // 50).repeat(50)]


def start_cluster(n_workers):
    return Client(
        n_workers=n_workers,
        threads_per_worker=1,
        memory_limit=0,
        host="127.0.0.1",
        dashboard_address=None,
    )


def make_bag(n_sequences, n_partitions):
    return dask.bag.range(n_sequences, n_partitions).map(make_sequence)


def report_workers():
    """Time ten iterations of 16 full-covariance states on 2 million frames."""
    initial_model = GaussianHMM(16, covariance_type="full", n_init=1, tol=0, max_iter=2)
    model = GaussianHMM(init=initial_model.fit([make_sequence(0)]), max_iter=10, tol=0)
    seconds = []
    for n_workers in 1, 2:
        with start_cluster(n_workers):
            bag = make_bag(80, 8).persist()
            clone(model).set_params(max_iter=1).fit(bag)
            start_time = perf_counter()
            model.fit(bag)
            seconds.append(perf_counter() - start_time)
    print(
        f"  {seconds[0]:.1f} s with one worker, and {seconds[1]:.1f} s with two: "
        f"{seconds[0] / seconds[1]:.2f} times as fast"
    )


def report_memory(gigabytes):
    """Make a default fit on sequences that only the workers ever hold."""
    with start_cluster(2):
        start_time = perf_counter()
        model = GaussianHMM(8).fit(make_bag(int(250 * gigabytes), 50))
    print(
        f"  {gigabytes:g} GB in {perf_counter() - start_time:.0f} s and "
        f"{model.n_iter_} "
        f"iterations, with {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} "
        "MB at most in this process"
    )


def report(data_directory, gigabytes):
    if data_directory:
        report_batches(data_directory)
    report_workers()
    report_memory(gigabytes)
