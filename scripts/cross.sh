#!/usr/bin/env bash
# From Linux on x86-64: type-checks the Rust for macOS and Windows, and runs its tests for arm64 under emulation.
#
# It needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross, and Rust's standard library for each target below
# (`rustup target add`, or conda-forge's rust-std-TARGET). Arguments go to `cargo test`, as in `--test layouts`.
#
# With ARM_PYTHON set to an arm64 Python that has the test extra, such as conda-forge's, it runs some accuracy tests too.
set -euo pipefail
cd "$(dirname "$0")/.."

for target in aarch64-apple-darwin x86_64-apple-darwin x86_64-pc-windows-msvc; do
    PYO3_NO_PYTHON=1 cargo clippy --locked --workspace --target "$target" -- -D warnings
done

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu"
# The eigensolvers' tests on large matrices take too long under emulation.
cargo test --locked --package karhunen-core --target aarch64-unknown-linux-gnu "${@:---tests}" -- --skip large_matrices

if [[ -n ${ARM_PYTHON:-} ]]; then
    PYO3_NO_PYTHON=1 PYO3_BUILD_EXTENSION_MODULE=1 cargo build --locked --package karhunen --target aarch64-unknown-linux-gnu
    package=$(mktemp -d)
    trap 'rm -r "$package"' EXIT
    cp -r python/karhunen "$package"
    cp target/aarch64-unknown-linux-gnu/debug/lib_core.so "$package/karhunen/_core.abi3.so"
    # Large tables take too long under emulation, and a test on threads starts a Python, which qemu would not emulate.
    PYTHONPATH=$package:${PYTHONPATH:-} $CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER "$ARM_PYTHON" -m pytest --quiet \
        tests/accuracy/test_{reference,narrow_floats,analysis_reference,stats,regression,whitening,weights,properties,repeated}.py \
        -k "not large_data and not threads"
fi
