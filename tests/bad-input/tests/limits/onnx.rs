//! Piper's ONNX file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ggml_test_support::piper::field;

use crate::{Bench, MIB};

const BYTES: usize = 512 * MIB;
const NODES: usize = 131_072;
const TENSORS: usize = 16_384;
/// What a file gets once it has passed every limit.
const NO_VOICE: &str = "not a Piper voice";

/// Writes a model of `bytes` bytes. A hole fills it, in a field that comes before the graph.
fn check(bench: &Bench, case: &str, graph: &[u8], bytes: usize, expected: &str) {
    let graph = field(7, graph);
    let hole = bytes - 8 - graph.len();
    let length = (0..5).map(|digit| (hole >> (7 * digit)) as u8 & 0x7f | if digit < 4 { 0x80 } else { 0 });
    let path = bench.put("v.onnx", [8, 8, 6 << 3 | 2].into_iter().chain(length).collect::<Vec<_>>());
    File::options().write(true).open(&path).unwrap().write_all_at(&graph, 8 + hole as u64).unwrap();
    bench.check(case, path, expected);
}

/// The names take 15.9 MiB when both counts are at their limits.
fn graph(nodes: usize, tensors: usize) -> Vec<u8> {
    let node = field(1, [field(1, [b'x'; 40]).repeat(3), field(4, "Conv")].concat());
    let tensor = field(5, [field(1, [1; 8]), field(8, [b'x'; 24])].concat());
    [node.repeat(nodes), tensor.repeat(tensors)].concat()
}

#[test]
fn counts() {
    let bench = Bench::new("piper");
    check(&bench, "ONNX at every limit", &graph(NODES, TENSORS), BYTES, NO_VOICE);
    check(&bench, "one more byte", &[], BYTES + 1, "the limit is 536870912");
    check(&bench, "one more node", &graph(NODES + 1, 0), BYTES, "more than 131072 nodes");
    check(&bench, "one more tensor", &graph(0, TENSORS + 1), BYTES, "more than 16384 tensors");
    check(&bench, "9 axes", &field(5, field(1, [1; 9])), BYTES, "more than 8 axes");
}

#[test]
fn names_and_fields() {
    let bench = Bench::new("piper");
    let named = |bytes| field(1, field(4, "x".repeat(bytes)));
    check(&bench, "16 MiB of the longest names", &named(512).repeat(32_768), BYTES, NO_VOICE);
    check(&bench, "one more", &named(512).repeat(32_769), BYTES, "more than 16777216 bytes of names");
    check(&bench, "a longer name", &named(513), BYTES, "up to 512 bytes");
    // Each field is a key and a number, and three fields lie outside the graph.
    check(&bench, "one field too many", &[0; 2 * 1_999_998], BYTES, "more than 4000000 keys");
}
