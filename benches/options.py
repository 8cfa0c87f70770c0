"""Command-line options that the table and the sweep share."""

import argparse

from . import timing


def parser(program: str, description: str) -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(prog=program, description=description)
    shared.add_argument("--quick", action="store_true", help="run few rounds; in the table, only two peers as well")
    shared.add_argument("--order", choices=("C", "F"), default="C", help="memory order of the input (default: C)")
    shared.add_argument("--after-product", action="store_true", help="time karhunen straight after a NumPy product")
    return shared


def schedule(arguments: argparse.Namespace) -> timing.Schedule:
    return timing.QUICK if arguments.quick else timing.FULL
