"""Outcomes as text for a terminal, or as a Markdown table."""

from . import machine
from .case import Workload
from .contest import Entry, Outcome
from .lazy import kl

COLUMNS = ("Workload", "karhunen", "Fastest peer", "Ratio", "Target", "Peak memory", "Share of limit", "Other peers")


def duration(seconds: float) -> str:
    # Rounded first, so that 999.7 ms reads as 1 s.
    seconds = float(f"{seconds:.3g}")
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def timed(entry: Entry) -> str:
    return duration(entry.seconds) + ("" if entry.right else f" (WRONG by {entry.error:.0e})")


def named(entry: Entry) -> str:
    return f"{entry.name} {timed(entry)}"


def preamble(limits: machine.Limits, with_ours: bool) -> str:
    lines = [f"Hardware: {machine.hardware()}", f"Limits: {limits}", f"Software: {machine.software()}"]
    if with_ours:
        lines.append("karhunen: {version}, {simd}, {threads} threads".format_map(kl.build_info()))
    lines.append("Times are the best of several rounds. A ratio is the fastest peer's time over karhunen's.")
    return "".join(f"- {line}\n" for line in lines)


def _verdicts(workload: Workload, outcome: Outcome, floor: tuple[float, str]) -> tuple[str, str, str, str]:
    """Our ratios, their targets, our memory and our share of the machine's limit."""
    goals = [(outcome.peers[0], workload.target, "")] if outcome.peers else []
    goals += [
        (peer, workload.peer_targets[peer.name], f" over {peer.name}")
        for peer in outcome.peers
        if peer.name in workload.peer_targets
    ]
    ratios = "; ".join(f"{outcome.ratio(peer):.2f}{label}" for peer, _, label in goals)
    targets = "; ".join(f"{goal:g}{' (missed)' if outcome.ratio(peer) < goal else ''}" for peer, goal, _ in goals)
    memory = "not measured" if outcome.peak_bytes is None else f"{outcome.peak_bytes / 1e6:.1f} MB"
    seconds, limit = floor
    return ratios, targets, memory, f"{seconds / outcome.ours.seconds:.1%} of {limit}"


def text(workload: Workload, outcome: Outcome, floor: tuple[float, str]) -> str:
    entries = [outcome.ours, *outcome.peers] if outcome.ours else outcome.peers
    lines = [f"{entry.name:<28}{timed(entry)}" for entry in entries]
    lines += [f"{name:<28}skipped: {reason}" for name, reason in outcome.skipped.items()]
    if outcome.ours:
        lines.append("ratio {}, target {}, peak memory {}, {}".format(*_verdicts(workload, outcome, floor)))
    else:
        lines.append(f"target {workload.target:g}, {floor[1]} allows {duration(floor[0])}")
    return "\n  ".join([workload.name, *lines])


def _markdown_line(cells) -> str:
    return f"| {' | '.join(cells)} |"


def markdown_header() -> str:
    return _markdown_line(COLUMNS) + "\n" + _markdown_line("---" for _ in COLUMNS)


def markdown(workload: Workload, outcome: Outcome, floor: tuple[float, str]) -> str:
    fastest, *others = [*map(named, outcome.peers), *(f"{name} skipped" for name in outcome.skipped)]
    verdicts = _verdicts(workload, outcome, floor)
    return _markdown_line([f"`{workload.name}`", timed(outcome.ours), fastest, *verdicts, "; ".join(others)])


def exit_if_wrong(names: list[str]) -> None:
    if names:
        raise SystemExit(f"karhunen's answer is WRONG on: {', '.join(names)}")
