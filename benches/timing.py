"""Times several calls against each other."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from timeit import Timer

import numpy as np

from .case import Call

# Shorter calls are looped for this long, so that neither the clock nor waking from the pause shows in their time.
BATCH_SECONDS = 0.02
# Idle BLAS and OpenMP threads spin for up to this long, on the cores that the next contestant needs.
PAUSE_SECONDS = 0.15
# Large enough for BLAS to use every thread.
PRODUCT_SIZE = 512


@dataclass(frozen=True)
class Schedule:
    """Each call is timed once per round, and sits out the later rounds once it has run for `seconds`."""

    rounds: int
    seconds: float
    batch: float = BATCH_SECONDS
    pause: float = PAUSE_SECONDS
    #: A call whose first run takes this long is not run again, for warming up is lost in it.
    once: float = 15.0


FULL = Schedule(rounds=7, seconds=1.2)
QUICK = Schedule(rounds=4, seconds=0.7)


def numpy_product() -> None:
    """Leaves NumPy's BLAS threads spinning, as they are in most real programs."""
    A = np.ones((PRODUCT_SIZE, PRODUCT_SIZE))
    A @ A


def best_times(
    calls: Mapping[str, Call], schedule: Schedule, lead_ins: Mapping[str, Callable[[], None]] | None = None
) -> dict[str, float]:
    """The best seconds per call of each contestant, taking turns. A lead-in runs just before its call is timed."""
    best = dict.fromkeys(calls, math.inf)
    spent = dict.fromkeys(calls, 0.0)
    for _ in range(schedule.rounds):
        for name, call in calls.items():
            if spent[name] > schedule.seconds:
                continue
            loops = max(1, round(schedule.batch / best[name]))
            time.sleep(schedule.pause)
            if lead_ins and name in lead_ins:
                lead_ins[name]()
            seconds = Timer(call).timeit(loops)
            spent[name] += seconds
            best[name] = min(best[name], seconds / loops)
    return best
