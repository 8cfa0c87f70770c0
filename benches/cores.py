"""Estimates the speed-up of each workload on 2, 16 and 64 cores, from the pool's record of its own tasks.

The pool cuts a call as it would for that many threads, runs every task on one, and notes the processor time of each
task and of the serial stretches between them. The tasks are then dealt out in order, each to the core that is free
first. Results merge one at a time, and every job pays for waking its threads. Memory is taken to keep up, so the
estimate is too high for a call that mostly reads. The speed-up on two threads is also measured.
"""

import argparse
import heapq
import timeit
from collections.abc import Iterator

from karhunen import _core

from . import workloads
from .case import Call, Prepared

CORES = (2, 16, 64)
ROUNDS = 3
# The seconds until a sleeping thread begins its first task, and those that the caller spends on waking each.
WAKING = 15e-6
SPAWNING = 0.5e-6
# For so long after a job the workers stay awake, and then begin within the second time.
LINGER, AWAKE = 200e-6, 1e-6

# A name, the threads of a fork, and the seconds since the event before.
Event = tuple[str, int, float]


def stretch(events: Iterator[Event]) -> tuple[str, float]:
    """The next event that lies outside any further job, and the seconds until then."""
    total, follows_job = 0.0, False
    while True:
        name, threads, seconds = next(events)
        total += seconds
        if name != "fork":
            return name, total
        total += job(events, threads, AWAKE if follows_job and seconds < LINGER else WAKING)
        follows_job = True


def job(events: Iterator[Event], threads: int, delay: float) -> float:
    """The seconds that `threads` take for the tasks up to the job's end."""
    free = [SPAWNING * (threads - 1), *(delay + SPAWNING * i for i in range(1, threads))]
    heapq.heapify(free)
    end = merged = 0.0
    while True:
        name, seconds = stretch(events)
        if name == "join":
            return end + seconds
        done = heapq.heappop(free) + seconds
        if name == "mapped":
            merging = stretch(events)[1]
            done, merged = done + merging, max(merged, done) + merging
        heapq.heappush(free, done)
        end = max(end, done, merged)


def expected_seconds(call: Call, cores: int) -> float:
    _core.set_threads(cores)
    return min(stretch(iter(_core.record_tasks(call)))[1] for _ in range(ROUNDS))


def measured_gain(call: Call) -> float:
    """The best time on one thread over that on two, which take turns."""
    best = {1: float("inf"), 2: float("inf")}
    for threads in [*best] * ROUNDS:
        _core.set_threads(threads)
        best[threads] = min(best[threads], *timeit.repeat(call, number=1, repeat=ROUNDS))
    return best[1] / best[2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.cores", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads, or the starts of their names (default: all)")
    prefixes = tuple(parser.parse_args().names) or ""
    print(f"| Workload | One core | 2 cores, measured | {' | '.join(f'{cores} cores' for cores in CORES)} |")
    print("|---" * (3 + len(CORES)) + "|")
    for workload in workloads.discover():
        if workload.name.startswith(prefixes):
            ours = workload.build("C").ours
            call = ours.prepare() if isinstance(ours, Prepared) else ours
            alone = expected_seconds(call, 1)
            gains = " | ".join(f"{alone / expected_seconds(call, cores):.3g}" for cores in CORES)
            print(f"| {workload.name} | {1e3 * alone:.3g} ms | {measured_gain(call):.3g} | {gains} |", flush=True)


if __name__ == "__main__":
    main()
