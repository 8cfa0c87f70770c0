"""Times the public calls, through every way in, beside the obvious NumPy, SciPy or scikit-learn. Worst ratio first.

Answers are not checked here: the tests and `python -m benches` do that.
"""

import argparse
import math
import time

from . import data, memory, report, timing
from .calls import EVERY_WAY, ONE_WAY, WAYS, further_inputs, inputs

#: Rows, columns and kept components.
SIZES = {"small": (70, 6, 2), "large": (12_000, 44, 5)}
#: Each side runs all its calls in turn, so that one pause lets the other's threads fall asleep.
SCHEDULE = timing.Schedule(rounds=4, seconds=0.02, batch=0.001, pause=0)
PASSES = 2


def contests(words: list[str], factor: int):
    """For each size and way in, our calls and the obvious ones, by the names of their cases."""
    for size, (n, p, k) in SIZES.items():
        X = data.table(factor * n, p)
        for way, convert in WAYS.items():
            table = EVERY_WAY | ONE_WAY if way == "C" else EVERY_WAY
            named = {f"`{ours}`, {size}, {way}": (ours, theirs) for ours, theirs in table.items()}
            if chosen := {name: pair for name, pair in named.items() if all(word in name for word in words)}:
                names = inputs(convert(X), k)
                names |= further_inputs(X, names["pca"]) if way == "C" else {}
                yield [{name: eval(f"lambda: ({pair[i]})", names) for name, pair in chosen.items()} for i in (0, 1)]


def best_of_passes(sides: list[dict], after_product: bool) -> list[dict[str, float]]:
    best = [dict.fromkeys(calls, math.inf) for calls in sides]
    lead_ins = dict.fromkeys(sides[0], timing.numpy_product) if after_product else None
    for _ in range(PASSES):
        time.sleep(timing.PAUSE_SECONDS)
        for calls, times, leads in zip(sides, best, (lead_ins, None), strict=True):
            for name, seconds in timing.best_times(calls, SCHEDULE, leads).items():
                times[name] = min(times[name], seconds)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.survey", description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the cases whose names hold all of these")
    parser.add_argument("--markdown", action="store_true", help="print a table for docs/performance.md")
    parser.add_argument("--worst", type=int, metavar="N", help="print only the N worst cases")
    parser.add_argument("--tenfold", action="store_true", help="use ten times the rows")
    parser.add_argument("--memory", action="store_true", help="add each side's peak memory to the name of a case")
    parser.add_argument("--after-product", action="store_true", help="time karhunen straight after a NumPy product")
    arguments = parser.parse_args()

    ranking, factor = [], 10 if arguments.tenfold else 1
    for sides in contests(arguments.words, factor):
        ours, theirs = best_of_passes(sides, arguments.after_product)
        for name in ours:
            peaks = [memory.peak_bytes(calls[name]) for calls in sides] if arguments.memory else [None]
            note = "" if None in peaks else " ({:.1f} MB against {:.1f})".format(*(peak / 1e6 for peak in peaks))
            ranking.append((theirs[name] / ours[name], name + note, ours[name], theirs[name]))
    if not ranking:
        parser.error("no case's name holds all of these words")
    ranking.sort()

    shapes = " and ".join(f"{size} is {factor * n:,} by {p} with k = {k}" for size, (n, p, k) in SIZES.items())
    slower, median = sum(ratio < 1 for ratio, *_ in ranking), ranking[len(ranking) // 2][0]
    print(f"Of {len(ranking)} cases, {slower} have a ratio below 1. The median is {median:.1f}. Here {shapes}.\n")
    line = "| {} | {} | {} | {} |" if arguments.markdown else "{:>7}{:>11}{:>11}  {}"
    print(line.format("Ratio", "karhunen", "Obvious", "Case"))
    if arguments.markdown:
        print(line.format(*["---"] * 4))
    for ratio, name, *seconds in ranking[: arguments.worst]:
        print(line.format(f"{ratio:.2f}", *map(report.duration, seconds), name))


if __name__ == "__main__":
    main()
