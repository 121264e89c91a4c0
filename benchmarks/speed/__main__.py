"""Time every public method, beside each installed peer that can do the same job."""

import argparse
import os

from benchmarks.speed import (
    family_em,
    file_loading,
    front_end,
    given_likelihoods,
    growth,
    methods,
    out_of_core,
    recursions,
    scaling,
    series,
    switching,
)

PARTS = ["recursions", "front-end", "methods", "streams", "cross-validation", "series"]
PARTS += ["inference", "switching", "families", "growth", "scaling"]
PARTS += ["files", "out-of-core"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=0, help="draws three more shapes")
    parser.add_argument("--cases", nargs="+", help="names, or 'core' for the first four")
    parser.add_argument("--peers", nargs="*", help="default: all that are installed")
    parser.add_argument(
        "--data", default=os.environ.get("SEQHMM_DATA"), help="the directory of real data"
    )
    parser.add_argument(
        "--gigabytes",
        type=float,
        default=4,
        help="of memory-mapped data; a Dask bag has twice as many",
    )
    args = parser.parse_args()

    cases = [*recursions.CORE_CASES, *recursions.EXTRA_CASES, *recursions.draw_cases(args.seed)]
    if args.cases == ["core"]:
        cases = recursions.CORE_CASES
    elif args.cases:
        cases = [case for case in cases if case.name in args.cases]
    reports = {
        "recursions": lambda: recursions.report(cases, recursions.list_installed_peers(args.peers)),
        "front-end": lambda: front_end.report(seed=args.seed),
        "methods": lambda: methods.report_methods(args.seed),
        "streams": lambda: methods.report_streams(args.seed),
        "cross-validation": lambda: methods.report_cross_validation(args.data),
        "series": lambda: series.report(args.seed),
        "inference": lambda: given_likelihoods.report(args.seed),
        "switching": lambda: switching.report(args.seed),
        "families": lambda: family_em.report(args.seed),
        "growth": lambda: growth.report(args.seed),
        "files": file_loading.report,
        "out-of-core": lambda: out_of_core.report(args.data, 2 * args.gigabytes),
        "scaling": lambda: scaling.report(args.gigabytes),
    }
    for part in args.parts:
        print(f"\n== {part}", flush=True)
        reports[part]()
