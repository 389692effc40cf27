//! GGUF, safetensors and shard indexes.

use std::process::Command;

use crate::{ACCEPTED, Bench, MIB, list, padded, repeated};

const HEADER: usize = 48 * MIB;
const TENSORS: usize = 65_536;
const KEYS: usize = 16_384;
const ELEMENTS: usize = 2_000_000;

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

pub fn key(name: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&string(name)[..], &kind.to_le_bytes(), value].concat()
}

pub fn array(kind: u32, count: usize, elements: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &(count as u64).to_le_bytes(), elements].concat()
}

/// A GGUF header. Its tensors have a type that is not known, so they need no data.
pub fn gguf(keys: &[Vec<u8>], tensors: &[String]) -> Vec<u8> {
    let counts = [tensors.len(), keys.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let rest = [&4u32.to_le_bytes()[..], &1u64.to_le_bytes().repeat(4), &99u32.to_le_bytes(), &[0; 8]].concat();
    let tensors: Vec<_> = tensors.iter().map(|name| [string(name), rest.clone()].concat()).collect();
    [&b"GGUF\x03\0\0\0"[..], &counts, &keys.concat(), &tensors.concat()].concat()
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|index| index.to_string()).collect()
}

/// Every count is at its limit at once, and one long string fills the header to `bytes`. A string of one byte is the
/// element that takes most memory for its size.
fn full_gguf(bytes: usize, tensors: usize, keys: usize, elements: usize) -> Vec<u8> {
    let mut keys: Vec<_> = names(keys - 2).iter().map(|name| key(name, 8, &string("x"))).collect();
    keys.push(key("list", 9, &array(8, elements, &string("x").repeat(elements))));
    let tensors = names(tensors);
    let spare = bytes - gguf(&keys, &tensors).len() - key("text", 8, &string("")).len();
    keys.insert(0, key("text", 8, &string(&"x".repeat(spare))));
    gguf(&keys, &tensors)
}

#[test]
fn gguf_headers() {
    let bench = Bench::new("checkpoint");
    let check = |case, file: Vec<u8>, expected| bench.check(case, bench.put("m.gguf", file), expected);
    check("GGUF at every limit", full_gguf(HEADER, TENSORS, KEYS, ELEMENTS), ACCEPTED);
    check("one more byte", full_gguf(HEADER + 1, TENSORS, KEYS, ELEMENTS), "headers; the limit is 50331648");
    check("one more element", full_gguf(HEADER, 0, KEYS, ELEMENTS + 1), "elements; the limit is 2000000");
    check("one more tensor", gguf(&[], &names(TENSORS + 1)), "tensors; the limit is 65536");
    check("one more key", full_gguf(MIB, 0, KEYS + 1, 0), "keys; the limit is 16384");

    let nested = |depth| gguf(&[key("k", 9, &(1..depth).fold(array(0, 0, &[]), |inner, _| array(9, 1, &inner)))], &[]);
    check("nested 4 deep", nested(4), ACCEPTED);
    check("nested 5 deep", nested(5), "nested more than 4 deep");
    check("the longest name", gguf(&[], &["x".repeat(1024)]), ACCEPTED);
    check("a longer name", gguf(&[], &["x".repeat(1025)]), "the limit is 1024");
    check("a longer key", gguf(&[key(&"x".repeat(1025), 0, &[0])], &[]), "the limit is 1024");
}

#[test]
fn parts_share_the_limits() {
    let bench = Bench::new("checkpoint");
    let split = |count: u16| key("split.count", 2, &count.to_le_bytes());
    let big = |name| key(name, 9, &array(8, ELEMENTS, &string("x").repeat(ELEMENTS)));
    let first = bench.put("m-00001-of-00002.gguf", gguf(&[split(2), big("a")], &[]));
    bench.put("m-00002-of-00002.gguf", gguf(&[split(2), big("b")], &[]));
    bench.check("two full parts", first, "elements; the limit is 2000000");
    bench.check("1001 parts", bench.put("m-00001-of-01001.gguf", gguf(&[split(1001)], &[])), "the limit is 1000");

    let metadata = |index| format!(r#"{{"__metadata__":{{"{index}":"{}"}}}}"#, "x".repeat(8 * MIB - 30));
    (0..7).for_each(|index| _ = bench.put(&index.to_string(), safetensors(&metadata(index))));
    bench.check("seven full shards", bench.put(INDEX, index(7, 7)), "headers; the limit is 50331648");
    bench.put("5", safetensors(&costly(999_000)));
    bench.check("five, then the costliest JSON", bench.put(INDEX, index(6, 6)), "damaged");
}

fn safetensors(json: &str) -> Vec<u8> {
    string(json)
}

/// About `values` values, in the form that takes most memory once parsed.
fn costly(values: usize) -> String {
    format!(r#"{{"a":[{}]}}"#, repeated(values / 5, r#"{"":{"":0}}"#))
}

#[test]
fn safetensors_headers() {
    let bench = Bench::new("checkpoint");
    let check = |case, json: &str, expected| bench.check(case, bench.put("m", safetensors(json)), expected);
    let entry =
        |name: &str, shape: &str| format!(r#""{name}":{{"dtype":"U8","shape":[{shape}],"data_offsets":[0,0]}}"#);
    let tensors = |count| format!("{{{}}}", list(count, |index| entry(&index.to_string(), "0,0")));
    check("safetensors at the limits", &padded(&tensors(TENSORS), 8 * MIB), ACCEPTED);
    check("one more byte", &padded("{}", 8 * MIB + 1), "over 8388608 bytes");
    check("one more tensor", &tensors(TENSORS + 1), "tensors; the limit is 65536");
    check("too many values", &costly(1_000_000), "the limit is 1000000");
    check("nested 5 deep", r#"{"a":[[[[0]]]]}"#, "nested more than 4 deep");
    check("8 axes", &format!("{{{}}}", entry("a", &repeated(8, "0"))), ACCEPTED);
    check("9 axes", &format!("{{{}}}", entry("a", &repeated(9, "0"))), "9 axes; the limit is 8");
    check("a long name", &format!("{{{}}}", entry(&"x".repeat(1025), "0")), "the limit is 1024");
    let keys = list(KEYS + 1, |index| format!(r#""{index}":"""#));
    check("too many keys", &format!(r#"{{"__metadata__":{{{keys}}}}}"#), "keys; the limit is 16384");
}

const INDEX: &str = "model.safetensors.index.json";

fn index(tensors: usize, files: usize) -> String {
    format!(r#"{{"weight_map":{{{}}}}}"#, list(tensors, |index| format!(r#""{index}":"{}""#, index % files)))
}

#[test]
fn shard_indexes() {
    let bench = Bench::new("checkpoint");
    let check = |case, json: &str, expected| bench.check(case, bench.put(INDEX, json), expected);
    (0..1000).for_each(|index| _ = bench.put(&index.to_string(), safetensors("{}")));
    check("an index at the limits", &padded(&index(TENSORS, 1000), 16 * MIB), ACCEPTED);
    check("one more byte", &padded("{}", 16 * MIB + 1), "limit of 16777216 bytes");
    check("one more file", &index(TENSORS, 1001), "1001 files; the limit is 1000");
    check("the costliest JSON", &costly(149_990), "no weight_map");
    check("too many values", &costly(150_000), "the limit is 150000");
}

#[test]
fn a_pipe_is_not_waited_for() {
    for (loader, name) in
        [("checkpoint", "m.gguf"), ("checkpoint", INDEX), ("piper", "v.onnx"), ("tokenizer", "tokenizer.json")]
    {
        let bench = Bench::new(loader);
        let pipe = bench.path().join(name);
        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        bench.check("a pipe", if loader == "tokenizer" { bench.path() } else { &pipe }, "not a file");
    }
}
