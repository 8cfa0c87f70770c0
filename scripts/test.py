"""Builds karhunen and runs all tests: Rust's, then Python's, to which any arguments go."""

import sys

from environment import PYTHON, install, run

install("test")
run("cargo", "test", "--locked", "--package", "karhunen-core")
run(PYTHON, "-m", "pytest", "--quiet", *sys.argv[1:])
