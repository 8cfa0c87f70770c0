"""Looks for shapes at which `kl.fit` loses to the fastest peer that gets the right answer."""

import argparse
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from . import contest, data, options, report
from .case import Case, fit_flops
from .machine import Limits
from .reference import Spectrum
from .workloads.single import table_case

SMALLEST, LARGEST = 10, 100_000
SPECTRA = {"flat": 0.0, "decaying": data.DECAY}
# On a table with more rows and more columns than this, these peers can only lose to the others.
LARGE_SIDE = 2000
HUGE_SIDE = 5000
LARGE_CELLS = 5e7
FEW_VECTORS = 10
WHOLE_DECOMPOSITIONS = ("numpy raw", "numpy centred", "numpy gram")


def parse() -> argparse.Namespace:
    parser = options.parser("python -m benches.sweep", __doc__)
    parser.add_argument("--min-mb", type=float, default=0, help="skip smaller tables")
    parser.add_argument("--max-mb", type=float, default=1000, help="skip larger tables (default: 1000)")
    parser.add_argument("--max-seconds", type=float, default=math.inf, help="start no case after this long")
    parser.add_argument("--per-decade", type=int, default=1, help="values of n and of p per power of ten (default: 1)")
    parser.add_argument("--k", nargs="+", type=component_count, default=[2, 50, None], help="(default: 2 50 all)")
    parser.add_argument("--spectra", nargs="+", choices=SPECTRA, default=list(SPECTRA))
    return parser.parse_args()


def component_count(text: str) -> int | None:
    return None if text == "all" else int(text)


def shapes(arguments: argparse.Namespace) -> list[tuple[int, int]]:
    """The cheapest first, so that a time cap cuts off only the most costly."""
    count = round(math.log10(LARGEST / SMALLEST)) * arguments.per_decade + 1
    sizes = [round(size) for size in np.geomspace(SMALLEST, LARGEST, count)]
    grid = itertools.product(sizes, sizes)
    wanted = [(n, p) for n, p in grid if arguments.min_mb <= 8 * n * p / 1e6 <= arguments.max_mb]
    return sorted(wanted, key=lambda shape: fit_flops(*shape))


def hopeless(peer: str, shape: tuple[int, int], k: int | None, spectrum: str) -> bool:
    # A fixed number of passes cannot separate a flat spectrum, so these answers would be wrong.
    if spectrum == "flat" and peer in ("numpy subspace", "scikit-learn randomized"):
        return True
    # On a large table, a copy of it, or a pass over it for each single vector, can only lose to the other peers.
    if math.prod(shape) > LARGE_CELLS and peer.startswith(("scikit-learn", "numpy centred")):
        return True
    if math.prod(shape) > LARGE_CELLS and peer == "scipy eigsh" and (spectrum == "flat" or k > FEW_VECTORS):
        return True
    # A huge square needs only one of its two matrices, and an iteration finds a few of its vectors sooner than LAPACK.
    if min(shape) > HUGE_SIDE and ("subset" in peer or (shape[0] == shape[1] and "gram" in peer)):
        return True
    # Left to choose, scikit-learn takes a route that is timed under another name, or a whole SVD.
    return min(shape) > LARGE_SIDE and (peer == "scikit-learn" or (k is not None and peer in WHOLE_DECOMPOSITIONS))


def cases(arguments: argparse.Namespace) -> Iterator[tuple[str, Case]]:
    for (n, p), spectrum in itertools.product(shapes(arguments), arguments.spectra):
        X = data.table(n, p, arguments.order, decay=SPECTRA[spectrum])
        truth = Spectrum.of_table(X)
        for k in arguments.k:
            if k is None or k < len(truth.eigenvalues):
                case = table_case(X, k, truth)
                peers = {name: peer for name, peer in case.peers.items() if not hopeless(name, (n, p), k, spectrum)}
                yield f"{n}x{p} k={k or 'all'} {spectrum}", replace(case, peers=peers)


def main() -> None:
    arguments = parse()
    deadline = time.monotonic() + arguments.max_seconds
    print(report.preamble(Limits.measure(), with_ours=True))

    ranking, wrong = [], []
    for name, case in cases(arguments):
        outcome = contest.run(
            case, options.schedule(arguments), after_product=arguments.after_product, with_memory=False
        )
        rival = next((peer for peer in outcome.peers if peer.right), None)
        ratio = outcome.ratio(rival) if rival else math.inf
        against = report.named(rival) if rival else "no peer is right"
        line = f"{ratio:7.2f}  {name:<30}{report.named(outcome.ours):<22}  {against}"
        print(line + "".join(f"; {peer} skipped" for peer in outcome.skipped), flush=True)
        ranking.append((ratio, line))
        if outcome.failed:
            wrong.append(name)
        if time.monotonic() > deadline:
            print("Stopped at the time cap.")
            break

    print("\nWorst ratios first:", *(line for _, line in sorted(ranking)), sep="\n")
    report.exit_if_wrong(wrong)


if __name__ == "__main__":
    main()
