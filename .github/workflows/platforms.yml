name: platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_INCREMENTAL: 0

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04, ubuntu-24.04-arm, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      # The fixtures are compared byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: cargo test --locked --workspace
      - name: Compare the best device with the CPU
        run: cargo run --locked -p tts-cli -- --self-test
      - name: Run with the back ends as modules
        run: cargo run --locked -p ggml-rs --example mlp --features dynamic-backends,portable
      - name: Link a C program with the archive
        if: runner.os != 'Windows'
        run: |
          cargo xtask capi --profile dev --no-hub
          read -ra flags <<<"$(PKG_CONFIG_PATH=target/capi/lib/pkgconfig pkg-config --cflags --libs ggml_models_static)"
          cc examples/c/speak.c -o target/speak "${flags[@]}"

  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: tests/platforms/check.sh
      - run: tests/platforms/check.sh oldest
      - run: tests/platforms/apple.sh types dependent
