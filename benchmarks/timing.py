"""Timing on a noisy machine."""

from importlib.util import find_spec
from time import perf_counter

import numpy as np


def measure_seconds(call, budget_seconds=0.3):
    """Return the minimum time of `call`, repeated within `budget_seconds`."""
    times = []
    while sum(times) < budget_seconds or (len(times) < 3 and sum(times) < 3 * budget_seconds):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)


def measure_interleaved(calls, budget_seconds=0.3, round_count=5):
    """Time a dict of calls in interleaved rounds, so that load affects them all."""
    min_seconds = dict.fromkeys(calls, np.inf)
    for round_index in range(round_count):
        for name, call in calls.items():
            if round_index < 2 or min_seconds[name] < budget_seconds:
                min_seconds[name] = min(
                    min_seconds[name], measure_seconds(call, budget_seconds / round_count)
                )
    return min_seconds


def compute_geometric_mean(ratios):
    return float(np.exp(np.mean(np.log(ratios))))


def print_ratio_summary(ratios):
    mean = compute_geometric_mean(ratios)
    print(f"Geometric mean {mean:.1f}, minimum {min(ratios):.1f}")


def check_installed(peer):
    """Return whether `peer` is installed, and print a message if it is not."""
    if not (spec := find_spec(peer)):
        print(f"{peer} is not installed, so it is skipped.")
    return bool(spec)
