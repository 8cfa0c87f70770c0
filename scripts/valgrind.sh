#!/usr/bin/env bash
# Runs the Rust tests under valgrind, which hides AVX-512: the AVX2 and baseline kernels are checked.
# Arguments go to `cargo test`, as in `scripts/valgrind.sh --test layouts`.
set -euo pipefail
cd "$(dirname "$0")/.."

# By default a vector that starts within a buffer may end beyond it. The pool's threads are leaked on purpose.
runner='["valgrind", "--quiet", "--error-exitcode=1", "--partial-loads-ok=no", "--leak-check=no", "--fair-sched=yes"]'
cargo test --locked --package karhunen-core --config "target.'cfg(all())'.runner = $runner" "${@:---tests}"
