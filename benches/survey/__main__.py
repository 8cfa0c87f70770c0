"""Times the public calls, through every way in, beside the obvious NumPy, SciPy or scikit-learn. Worst ratio first.

Where both sides compute the same thing, an answer that differs is marked, and the exit status is 1.
"""

import argparse
import math
import sys
import time
import warnings
from collections.abc import Iterator

from .. import memory, report, timing
from .calls import EVERY_WAY, ITERATIONS, ONE_WAY, SPARSE, Pair
from .inputs import WAYS, Inputs

#: Rows, columns and kept components.
SIZES = {"small": (70, 6, 2), "large": (12_000, 44, 5)}
#: Each side runs all its calls in turn, so that one pause lets the other's threads fall asleep.
SCHEDULE = timing.Schedule(rounds=4, seconds=0.02, batch=0.001, pause=0)
PASSES = 2
#: A call that takes this many seconds is timed only by the run that is checked, for warming up is lost in it.
ONCE = 2.0


def pairs_of(size: str, way: str) -> list[Pair]:
    if way == "C":
        return SPARSE + EVERY_WAY + ITERATIONS + ONE_WAY
    if way == "sparse":
        return SPARSE
    return SPARSE + EVERY_WAY + (ITERATIONS if size == "small" else [])


def contests(words: list[str], factor: int) -> Iterator[tuple[Inputs, dict[str, Pair]]]:
    """For each size and way in, the chosen pairs by the names of their cases."""
    for size, (n, p, k) in SIZES.items():
        for way in WAYS:
            named = {f"`{pair.ours}`, {size}, {way}": pair for pair in pairs_of(size, way)}
            if chosen := {name: pair for name, pair in named.items() if all(word in name for word in words)}:
                yield Inputs(factor * n, p, k, way), chosen


def first_run(calls: dict) -> tuple[dict, dict[str, float]]:
    """The answer and the seconds of each call."""
    answers, seconds = {}, {}
    time.sleep(timing.PAUSE_SECONDS)
    for name, call in calls.items():
        seconds[name] = timing.Timer(lambda name=name, call=call: answers.update({name: call()})).timeit(1)
    return answers, seconds


def improve(sides: list[dict], best: list[dict[str, float]], after_product: bool) -> None:
    """Lowers the times in `best` by further runs of the quick calls."""
    lead_ins = dict.fromkeys(sides[0], timing.numpy_product) if after_product else None
    for _ in range(PASSES):
        for calls, times, leads in zip(sides, best, (lead_ins, None), strict=True):
            time.sleep(timing.PAUSE_SECONDS)
            quick = {name: call for name, call in calls.items() if times[name] < ONCE}
            for name, seconds in timing.best_times(quick, SCHEDULE, leads).items():
                times[name] = min(times[name], seconds)


def measure(inputs: Inputs, pairs: dict[str, Pair], arguments: argparse.Namespace) -> Iterator[tuple]:
    """For each case: the ratio, its name with any notes, both times, and whether the answers agree."""
    sides = [{name: inputs.function(pair[side]) for name, pair in pairs.items()} for side in (0, 1)]
    (our_answers, ours), (their_answers, theirs) = map(first_run, sides)
    agree = {
        name: inputs.function(pair.check, "a, b")(our_answers.pop(name), their_answers.pop(name))
        for name, pair in pairs.items()
    }
    improve(sides, [ours, theirs], arguments.after_product)
    for name in pairs:
        peaks = [memory.peak_bytes(calls[name]) for calls in sides] if arguments.memory else [None]
        note = "" if None in peaks else " ({:.1f} MB against {:.1f})".format(*(peak / 1e6 for peak in peaks))
        note += "" if agree[name] else " (THE ANSWERS DIFFER)"
        yield theirs[name] / ours[name], name + note, ours[name], theirs[name], agree[name]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.survey", description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the cases whose names hold all of these")
    parser.add_argument("--list", action="store_true", help="print the names of the cases, and time nothing")
    parser.add_argument("--markdown", action="store_true", help="print a table for docs/performance.md")
    parser.add_argument("--worst", type=int, metavar="N", help="print only the N worst cases, and those that differ")
    parser.add_argument("--tenfold", action="store_true", help="use ten times the rows")
    parser.add_argument("--memory", action="store_true", help="add each side's peak memory to the name of a case")
    parser.add_argument("--after-product", action="store_true", help="time karhunen straight after a NumPy product")
    arguments = parser.parse_args()

    factor = 10 if arguments.tenfold else 1
    if not (chosen := list(contests(arguments.words, factor))):
        parser.error("no case's name holds all of these words")
    if arguments.list:
        print(*(name for _, pairs in chosen for name in pairs), sep="\n")
        return
    warnings.simplefilter("ignore")
    ranking = []
    while chosen:
        ranking += measure(*chosen.pop(), arguments)
    ranking.sort()

    shapes = " and ".join(f"{size} is {factor * n:,} by {p} with k = {k}" for size, (n, p, k) in SIZES.items())
    slower, median = sum(ratio < 1 for ratio, *_ in ranking), ranking[len(ranking) // 2][0]
    print(f"Of {len(ranking)} cases, {slower} have a ratio below 1. The median is {median:.1f}. Here {shapes}.\n")
    line = "| {} | {} | {} | {} |" if arguments.markdown else "{:>7}{:>11}{:>11}  {}"
    print(line.format("Ratio", "karhunen", "Obvious", "Case"))
    if arguments.markdown:
        print(line.format(*["---"] * 4))
    for place, (ratio, name, *seconds, agree) in enumerate(ranking):
        if place < (arguments.worst or math.inf) or not agree:
            print(line.format(f"{ratio:.2f}", *map(report.duration, seconds), name))
    sys.exit(not all(agree for *_, agree in ranking))


if __name__ == "__main__":
    main()
