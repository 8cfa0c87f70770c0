"""Builds a wheel for Linux with glibc 2.17 or later into `dist`. Any arguments go to `maturin build`.

zig links it against that old glibc, so no container is needed. Rust and a C compiler must be installed.
"""

import os
import subprocess
import sys

from environment import run, tools

commands = tools("maturin>=1.9,<2", "ziglang")
# maturin looks for zig through the first Python on the path.
os.environ["PATH"] = os.pathsep.join([str(commands), os.environ["PATH"]])
# Python ends a daemon thread by unwinding it with glibc's unwinder. zig would link another, and the two crash together.
unwinder = subprocess.check_output(["cc", "-print-file-name=libgcc_s.so.1"], text=True).strip()
options = ["--release", "--zig", "--compatibility", "manylinux2014", "--out", "dist", *sys.argv[1:]]
run("maturin", "build", *options, "--", f"-Clink-arg={unwinder}")
