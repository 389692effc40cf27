name: release

# A tag such as v0.1.0 makes a draft release. A manual run only keeps the archives as artifacts.
on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0

defaults:
  run:
    shell: bash

jobs:
  archive:
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: macos-15
          - os: windows-2022
          # A program needs the glibc that it was linked with, or a later one.
          - os: ubuntu-24.04
            container: rust:1-bookworm
          - os: ubuntu-24.04-arm
            container: rust:1-bookworm
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - name: Prepare the container
        if: matrix.container
        run: |
          apt-get update
          apt-get install -y --no-install-recommends cmake qemu-user
          git config --global --add safe.directory "$PWD"
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - name: Make the archive, unpack it elsewhere and speak with it
        run: tests/dist.sh
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: target/dist/ggml-rs-*
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: archive
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Check that the tag is the archives' version
        run: ls ggml-rs-"${GITHUB_REF_NAME#v}"-*
      - run: sha256sum ggml-rs-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "$GITHUB_REF_NAME" ggml-rs-* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
