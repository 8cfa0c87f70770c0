"""Builds the checkout into its own virtual environment, `.venv`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def commands_of(environment):
    return environment / ("Scripts" if os.name == "nt" else "bin")


PYTHON = commands_of(ROOT / ".venv") / ("python.exe" if os.name == "nt" else "python")


def run(*command):
    """Runs a command in the checkout, and exits with its status if it fails."""
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def install(extras):
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    print("Building karhunen. The first time takes a few minutes.", file=sys.stderr)
    run(PYTHON, "-m", "pip", "install", "--quiet", f".[{extras}]")


def tools(*requirements):
    """Installs build tools into an environment of their own, and returns the folder of its commands."""
    environment = ROOT / "target" / f"tools-{sys.version_info.major}.{sys.version_info.minor}"
    if not environment.exists():
        venv.create(environment, with_pip=True)
    run(commands_of(environment) / "python", "-m", "pip", "install", "--quiet", *requirements)
    return commands_of(environment)
