"""How time and memory grow, and how near the emissions come to the CPU's peak."""

import os
import signal
import tracemalloc
from contextlib import suppress
from copy import copy
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.speed.recursions import Case, build_calls, make_problem
from benchmarks.timing import measure_interleaved, measure_seconds
from sklearn_seqhmm import GaussianHMM, GaussianHMMClassifier


def report_growth():
    print("Time for ten times the data, over the time for the usual size")
    for dimension, base_shape, large_shape in [
        ("frames", (1, 200_000), (1, 2_000_000)),
        ("sequences", (2000, 100), (20_000, 100)),
    ]:
        problems = [
            make_problem(Case(dimension, 8, 13, *size), np.random.default_rng(0))
            for size in (base_shape, large_shape)
        ]
        growth, speedups = [], []
        for job in ("score", "viterbi", "posteriors", "em"):
            seconds = measure_interleaved(
                {
                    (size, n_jobs): build_calls(copy(model).set_params(n_jobs=n_jobs), X)[job]
                    for size, (model, _, X) in enumerate(problems)
                    for n_jobs in (1, 2)
                },
                budget_seconds=1,
            )
            growth.append(f"{job} {seconds[1, 1] / seconds[0, 1]:.1f}")
            base_speedup, speedup = (seconds[size, 1] / seconds[size, 2] for size in (0, 1))
            speedups.append(f"{job} {base_speedup:.2f}, {speedup:.2f}")
        print(f"  {dimension}:", ", ".join(growth))
        print("    two threads against one, at each size:", "; ".join(speedups))


def report_interrupts():
    """Interrupt fits on one long sequence at several moments, and time the stop."""
    X = [np.random.default_rng(0).normal(size=(5_000_000, 16))]
    delays = []
    for n_jobs, delay_seconds in product((1, 2), (0.02, 0.1, 0.5, 2)):
        for model, data in [
            (GaussianHMM(64), X),
            (GaussianHMM(64, covariance_type="full", topology="left-right"), X),
            (GaussianHMMClassifier(64), X * 2),
        ]:
            start = perf_counter()
            Timer(delay_seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
            with suppress(KeyboardInterrupt):
                model.set_params(n_jobs=n_jobs).fit(data, range(len(data)))
            delays.append(perf_counter() - start - delay_seconds)
    print(f"Ctrl-C stopped {len(delays)} fits, each within {max(delays):.2f} s")


def report_memory(gigabytes):
    _, (block,), _ = make_problem(Case("", 8, 32, 1, 100_000), np.random.default_rng(0))
    with TemporaryDirectory() as directory:
        with open(Path(directory) / "frames", "wb") as file:
            for _ in range(int(np.ceil(gigabytes * 1e9 / block.nbytes))):
                block.tofile(file)
        frames = np.memmap(file.name, float, "r").reshape(-1, 32)
        for count in (len(frames) // 10_000, 1):
            tracemalloc.start()
            start = perf_counter()
            GaussianHMM(n_jobs=2).fit(np.split(frames, count))
            seconds, peak = perf_counter() - start, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(
                f"A fit on {frames.nbytes / 1e9:.1f} GB in {count} memory-mapped "
                f"sequence(s): {seconds:.0f} s, {peak / 1e6:.0f} MB allocated at most"
            )


def report_peak():
    """Add features to one recursion: the extra time is the emission kernel's."""
    rng = np.random.default_rng(0)
    seconds = []
    for n_features in (16, 48):
        model, X, _ = make_problem(Case("", 64, n_features, 1, 1024), rng)
        seconds.append(measure_seconds(lambda: model.score(X * 100)))  # noqa: B023
    kernel_flops = 4 * 64 * (48 - 16) * 102_400 / (seconds[1] - seconds[0])
    matrix = rng.normal(size=(1500, 1500))
    with threadpool_limits(1):
        peak = 2 * 1500**3 / measure_seconds(lambda: matrix @ matrix, 1)
    print(
        f"Emission kernel: {kernel_flops / 1e9:.0f} GFLOP/s on one thread, "
        f"beside {peak / 1e9:.0f} for a large matrix product"
    )


def report(gigabytes):
    report_growth()
    report_peak()
    report_interrupts()
    report_memory(gigabytes)
