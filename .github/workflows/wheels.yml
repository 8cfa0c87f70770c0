name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  wheel:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # The oldest dependencies have no wheels for Windows on arm64. Nor has pyarrow, whose tests are skipped there.
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, oldest: true }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, oldest: true }
          - { runner: macos-15-intel, target: x86_64-apple-darwin, oldest: true }
          - { runner: macos-15, target: aarch64-apple-darwin, oldest: true }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc, oldest: true }
          - { runner: windows-11-arm, target: aarch64-pc-windows-msvc, oldest: false }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install Rust
        run: |
          rustup toolchain install stable --profile minimal --no-self-update --target ${{ matrix.target }}
          rustup default stable
      - name: Test the core
        run: cargo test --locked --package karhunen-core --target ${{ matrix.target }}
      - name: Build a manylinux wheel
        if: runner.os == 'Linux'
        run: python scripts/build_wheel.py --target ${{ matrix.target }}
      - name: Build a wheel
        if: runner.os != 'Linux'
        run: |
          python -m pip install "maturin>=1.9,<2"
          python -m maturin build --release --out dist --target ${{ matrix.target }}
      - name: Test on the oldest Python and dependencies
        if: matrix.oldest
        run: python scripts/test_wheel.py dist/*.whl --only oldest
      - uses: actions/setup-python@v6
        with:
          python-version: "3.x"
      - name: Test the same wheel on the newest
        run: python scripts/test_wheel.py dist/*.whl --only newest
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
          if-no-files-found: error

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Build the sdist, and install from it
        run: |
          rustup toolchain install stable --profile minimal --no-self-update
          rustup default stable
          python -m pip install "maturin>=1.9,<2"
          python -m maturin sdist --out dist
          python -m pip install dist/*.tar.gz
          python -c "import karhunen as kl; print(kl.fit([[1, 2], [3, 5], [4, 4]]))"
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error
