"""Runs one case: checks every contestant's answer, then times them."""

import time
from dataclasses import dataclass

from .case import Call, Case, Contestant, Prepared
from .memory import peak_bytes
from .timing import Schedule, best_times, numpy_product

OURS = "karhunen"
# Peers promise less than we do, so only an error this many times our tolerance marks one as wrong.
PEER_SLACK = 100


@dataclass(frozen=True)
class Entry:
    name: str
    seconds: float
    error: float
    right: bool


@dataclass(frozen=True)
class Outcome:
    """`peers` is sorted by time. `skipped` maps each peer that could not be imported to the reason."""

    ours: Entry | None
    peers: list[Entry]
    skipped: dict[str, str]
    peak_bytes: int | None

    @property
    def failed(self) -> bool:
        return self.ours is not None and not self.ours.right

    def ratio(self, peer: Entry) -> float:
        return peer.seconds / self.ours.seconds


def _ready(contestant: Contestant) -> Call:
    return contestant.prepare() if isinstance(contestant, Prepared) else contestant


def run(
    case: Case,
    schedule: Schedule,
    *,
    with_ours: bool = True,
    max_peers: int | None = None,
    after_product: bool = False,
    with_memory: bool = True,
) -> Outcome:
    """The call that yields a contestant's answer also warms it up. Only a very long one counts as its time."""
    calls, errors, skipped, firsts = {}, {}, {}, {}

    def enter(name: str, contestant: Contestant) -> None:
        call = _ready(contestant)
        start = time.perf_counter()
        answer = call()
        firsts[name] = time.perf_counter() - start
        calls[name], errors[name] = call, case.error(answer)

    for name, peer in case.peers.items():
        if len(calls) == max_peers:
            break
        try:
            enter(name, peer)
        except ImportError as reason:
            skipped[name] = str(reason)
    if with_ours:
        enter(OURS, case.ours)

    short = {name: call for name, call in calls.items() if firsts[name] < schedule.once}
    times, entries = firsts | best_times(short, schedule, {OURS: numpy_product} if after_product else None), {}
    for name, seconds in times.items():
        allowed = case.allowed_error * (1 if name == OURS else PEER_SLACK)
        entries[name] = Entry(name, seconds, errors[name], right=errors[name] <= allowed)
    ours = entries.pop(OURS, None)
    peers = sorted(entries.values(), key=lambda entry: entry.seconds)
    return Outcome(ours, peers, skipped, peak_bytes(calls[OURS]) if with_ours and with_memory else None)
