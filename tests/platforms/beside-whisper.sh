#!/usr/bin/env bash
# Builds a Rust program that holds both our ggml and the one inside whisper-rs, and computes with each.
# whisper-rs needs libclang.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/platforms/common.sh
repository=$PWD
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

cat >"$folder/Cargo.toml" <<END
[package]
name = "beside-whisper"
edition = "2024"

[[bin]]
name = "beside-whisper"
path = "$repository/tests/platforms/beside_whisper.rs"

[dependencies]
ggml-rs = { path = "$repository/ggml-rs" }
ggml-sys = { path = "$repository/ggml-sys" }
whisper-rs = { version = "=0.16.0", features = ["raw-api"] }
END
cd "$folder"
cargo run --quiet --target-dir "$platforms/whisper"
