"""Builds karhunen and analyses the wine data."""

from environment import PYTHON, install, run

install("sklearn")
run(PYTHON, "examples/wine.py")
