"""Checks and times karhunen against its peers. Exits with an error if one of karhunen's answers is wrong."""

import argparse
import shlex
import sys

from . import contest, options, report, workloads
from .case import Workload
from .machine import Limits

PROGRAM = "python -m benches"
QUICK_PEERS = 2


def parse() -> tuple[argparse.Namespace, list[Workload]]:
    parser = options.parser(PROGRAM, __doc__)
    parser.add_argument("names", nargs="*", help="workloads, or the starts of their names (default: all)")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--list", action="store_true", help="print the workloads and their targets")
    output.add_argument("--markdown", action="store_true", help="print a table for docs/performance.md")
    output.add_argument("--peers-only", action="store_true", help="leave karhunen out")
    arguments = parser.parse_args()

    known = workloads.discover()
    for name in arguments.names:
        if not any(workload.name.startswith(name) for workload in known):
            parser.error(f"no workload's name starts with {name!r}; see --list")
    prefixes = tuple(arguments.names) or ""
    return arguments, [workload for workload in known if workload.name.startswith(prefixes)]


def main() -> None:
    arguments, chosen = parse()
    if arguments.list:
        print("\n".join(f"{workload.name:<28}target {workload.target:g}" for workload in chosen))
        return

    limits = Limits.measure()
    print(f"- Command: `{shlex.join([*PROGRAM.split(), *sys.argv[1:]])}`")
    print(report.preamble(limits, with_ours=not arguments.peers_only))
    if arguments.markdown:
        print(report.markdown_header())
    describe = report.markdown if arguments.markdown else report.text

    wrong = []
    for workload in chosen:
        case = workload.build(arguments.order)
        outcome = contest.run(
            case,
            options.schedule(arguments),
            with_ours=not arguments.peers_only,
            max_peers=QUICK_PEERS if arguments.quick else None,
            after_product=arguments.after_product,
        )
        print(describe(workload, outcome, limits.floor(case)), flush=True)
        if outcome.failed:
            wrong.append(workload.name)
    report.exit_if_wrong(wrong)


if __name__ == "__main__":
    main()
