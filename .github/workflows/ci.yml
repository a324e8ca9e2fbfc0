name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      # The samples of other people's data sets are not in the repository: see docs/testing.md.
      TUNE_TEST_DATA: none
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - run: sudo apt-get update && sudo apt-get install --yes qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - uses: actions/cache@v4
        with:
          path: ~/.cache/tooltune-target
          key: target-${{ hashFiles('Cargo.lock') }}
      - name: Linters, scripts/test and the smoke run
        run: .ci/run
