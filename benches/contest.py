"""Runs one case: checks every contestant's answer, then times them."""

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
    case: Case, schedule: Schedule, *, with_ours: bool = True, max_peers: int | None = None, after_product: bool = False
) -> Outcome:
    """The call that yields a contestant's answer also warms it up, and is not timed."""
    calls, errors, skipped = {}, {}, {}

    def enter(name: str, contestant: Contestant) -> None:
        call = _ready(contestant)
        errors[name] = case.error(call())
        calls[name] = call

    for name, peer in case.peers.items():
        if len(calls) == max_peers:
            break
        try:
            enter(name, peer)
        except ImportError as reason:
            skipped[name] = str(reason)
    if with_ours:
        enter(OURS, case.ours)

    entries = {}
    for name, seconds in best_times(calls, schedule, {OURS: numpy_product} if after_product else None).items():
        allowed = case.allowed_error * (1 if name == OURS else PEER_SLACK)
        entries[name] = Entry(name, seconds, errors[name], right=errors[name] <= allowed)
    ours = entries.pop(OURS, None)
    peers = sorted(entries.values(), key=lambda entry: entry.seconds)
    return Outcome(ours, peers, skipped, peak_bytes(calls[OURS]) if with_ours else None)
