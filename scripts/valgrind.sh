#!/usr/bin/env bash
# Runs the Rust tests under valgrind, which hides AVX-512: the AVX2 and baseline kernels are checked.
# The eigensolvers' tests on large matrices would take hours, and are left out.
# Arguments go to `cargo test`, as in `scripts/valgrind.sh --test layouts`.
set -euo pipefail
cd "$(dirname "$0")/.."

# By default a vector that starts within a buffer may end beyond it. The pool's threads are leaked on purpose.
export VALGRIND_OPTS="--quiet --error-exitcode=1 --partial-loads-ok=no --leak-check=no --fair-sched=yes"
# Cargo runs the tests in their package's directory.
runner="['valgrind', '--suppressions=../../scripts/valgrind.supp']"
cargo test --locked --package karhunen-core --config "target.'cfg(all())'.runner = $runner" "${@:---tests}" -- --skip large_matrices
