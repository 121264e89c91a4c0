"""Run one accuracy benchmark. `NAME --help` lists its options."""

import argparse
import runpy
import sys

BENCHMARKS = [
    *("behaviour", "classification", "convoys", "default_fits", "events", "motion"),
    *("published_fits", "sample_rates", "weak_labels"),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("options", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    sys.argv[1:] = arguments.options
    runpy.run_module(f"{__package__}.{arguments.name}", run_name="__main__")
