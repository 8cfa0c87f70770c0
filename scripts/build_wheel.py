"""Builds a wheel for Linux with glibc 2.17 or later into `dist`. Any arguments go to `maturin build`.

zig links it against that old glibc, so no container is needed. Rust must be installed.
"""

import os
import sys

from environment import run, tools

commands = tools("maturin>=1.9,<2", "ziglang")
# maturin looks for zig through the first Python on the path.
os.environ["PATH"] = os.pathsep.join([str(commands), os.environ["PATH"]])
run("maturin", "build", "--release", "--zig", "--compatibility", "manylinux2014", "--out", "dist", *sys.argv[1:])
