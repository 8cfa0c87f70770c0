"""Builds the checkout into its own virtual environment, `.venv`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*command):
    """Runs a command in the checkout, and exits with its status if it fails."""
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def install(extras):
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    print("Building karhunen. The first time takes a few minutes.", file=sys.stderr)
    run(PYTHON, "-m", "pip", "install", "--quiet", f".[{extras}]")
