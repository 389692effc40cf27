//! Real layouts at real sizes, from `tests/oracles/make_full_size_llm.py`. They read the process's peak memory from
//! Linux, so run each in a process of its own.

use std::path::Path;

use ggml_llm::{DType, Llm, ReplyOptions, RunOptions};
use ggml_rs::{Checkpoint, TensorInfo};

use crate::options;

const MIB: f64 = (1 << 20) as f64;

fn peak_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()).unwrap();
    kib.parse::<f64>().unwrap() * 1024.0
}

/// `bits` are those of a value in a matrix, and in the embedding or the head.
fn assert_loads_within_bounds_and_answers(model: &str, dtype: DType, bits: [f64; 2]) {
    let path = Path::new(&std::env::var_os("GGML_FULL_LLM").expect("GGML_FULL_LLM is not set")).join(model);
    let checkpoint = Checkpoint::open(&path).unwrap();
    let values = |info: &TensorInfo| info.shape.iter().product::<usize>() as f64;
    let bits = |info: &TensorInfo| match info.shape.len() {
        1 => 32.0,
        _ => bits[usize::from(!info.name.contains(".layers."))],
    };
    let quantised: f64 = checkpoint.tensors().map(|info| values(info) * bits(info) / 8.0).sum();
    let largest = 2.0 * checkpoint.tensors().map(values).fold(0.0, f64::max);
    let bound = quantised + 2.0 * largest + 200.0 * MIB;

    let llm = Llm::load(&path, &options(dtype)).unwrap();
    let [peak, bound, quantised] = [peak_bytes(), bound, quantised].map(|bytes| bytes / MIB);
    println!("{model} in {dtype}: a peak of {peak:.0} MiB for {quantised:.0}, with a bound of {bound:.0}");
    assert!(peak <= bound);

    let mut chat = llm.chat(&RunOptions::default()).unwrap();
    chat.options = ReplyOptions::greedy().max_tokens(4);
    let reply = chat.send("Hi").unwrap().finish().unwrap();
    assert!(reply.ids.len() == 4 && !(reply.text + &reply.reasoning).is_empty());
    assert_eq!(chat.stats().plan.growths, 0);
}

#[test]
#[ignore = "needs GGML_FULL_LLM, and a process of its own"]
fn full_size_r1_distill_in_q4k() {
    assert_loads_within_bounds_and_answers("r1-distill-qwen-1.5b", DType::Q4_K, [4.5, 6.5625]);
}

#[test]
#[ignore = "needs GGML_FULL_LLM, and a process of its own"]
fn full_size_phi_in_q8_0() {
    assert_loads_within_bounds_and_answers("phi-3.5-mini", DType::Q8_0, [8.5, 8.5]);
}
