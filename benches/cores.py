"""Estimates the speed-up of each workload on 2, 16 and 64 cores, from the pool's record of its own tasks.

The pool cuts a call as it would for that many threads, runs every task on one, and notes the processor time of each
task and of the serial stretches between them. The tasks are then dealt out in order, each to the core that is free
first. Results merge one at a time, and every job pays for waking its threads. Memory is taken to keep up, so the
estimate is too high for a call that mostly reads. The speed-up on two threads is also measured, beside that of two
independent calls, which shows what the machine allows.
"""

import argparse
import heapq
import threading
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


def measured_gains(call: Call) -> tuple[float, float]:
    """The gain of a second thread, and that of running two calls of one thread each at once. The three take turns."""

    def twice() -> None:
        other = threading.Thread(target=call)
        other.start()
        call()
        other.join()

    ways = [(1, call), (2, call), (1, twice)]
    best = [float("inf")] * len(ways)
    for i, (threads, way) in [*enumerate(ways)] * ROUNDS:
        _core.set_threads(threads)
        best[i] = min(best[i], *timeit.repeat(way, number=1, repeat=ROUNDS))
    return best[0] / best[1], 2 * best[0] / best[2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.cores", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads, or the starts of their names (default: all)")
    prefixes = tuple(parser.parse_args().names) or ""
    print(f"| Workload | One core | Two threads | Two calls | {' | '.join(f'{cores} cores' for cores in CORES)} |")
    print("|---" * (4 + len(CORES)) + "|")
    for workload in workloads.discover():
        if workload.name.startswith(prefixes):
            ours = workload.build("C").ours
            call = ours.prepare() if isinstance(ours, Prepared) else ours
            alone = expected_seconds(call, 1)
            gains = [*measured_gains(call), *(alone / expected_seconds(call, cores) for cores in CORES)]
            print(f"| {workload.name} | {1e3 * alone:.3g} ms | {' | '.join(f'{x:.3g}' for x in gains)} |", flush=True)


if __name__ == "__main__":
    main()
