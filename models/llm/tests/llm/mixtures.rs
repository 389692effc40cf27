//! Q4_K_M and Q5_K_M, against `llama-quantize`.

use std::process::Command;

use ggml_llm::{Quantization, convert};
use ggml_rs::{Checkpoint, HostTensor, Value};
use ggml_test_support::llm::Gguf;

use super::*;
use crate::architectures::logits;
use crate::published::{assert_perplexity, cases, path};

fn mixed(name: &str) -> LoadOptions {
    options(None).quantized_as(name.parse::<Quantization>().unwrap())
}

/// Writes `model` with copies of its first layer, and with every width four times as large, so that rows divide into
/// blocks of 256.
fn write_larger(model: &str, layers: u32, target: &Path) {
    let mut gguf = Gguf::new(model);
    for (key, value) in &mut gguf.metadata {
        let widths = [".embedding_length", ".feed_forward_length", ".head_count", ".head_count_kv"];
        if key.ends_with(".block_count") {
            *value = Value::U32(layers);
        } else if widths.iter().any(|width| key.ends_with(width)) {
            *value = Value::U32(4 * value.as_usize().unwrap() as u32);
        }
    }
    for (name, tensor) in std::mem::take(&mut gguf.tensors) {
        let mut shape = tensor.shape().to_vec();
        let is_table = name == "token_embd.weight" || name == "output.weight";
        if !name.starts_with("rope_") {
            shape.iter_mut().skip(is_table.into()).for_each(|size| *size *= 4);
        }
        let values: Vec<_> = tensor.to_f32().unwrap().into_iter().cycle().take(shape.iter().product()).collect();
        let names = match name.strip_prefix("blk.0.") {
            Some(rest) => (0..layers).map(|layer| format!("blk.{layer}.{rest}")).collect(),
            None if name.starts_with("blk.") => Vec::new(),
            None => vec![name],
        };
        for name in names {
            gguf.tensors.insert(name.clone(), HostTensor::from_f32(name, &shape, &values).unwrap());
        }
    }
    gguf.write(target);
}

#[test]
fn a_mixture_gives_more_bits_where_llama_cpp_does() {
    let folder = tempfile::tempdir().unwrap();
    let [source, target] = ["float.gguf", "out.gguf"].map(|name| folder.path().join(name));
    write_larger("qwen2", 8, &source);
    convert(&source, &target, &mixed("q4km")).unwrap();
    let written = Checkpoint::open(&target).unwrap();
    // The types in `llama-quantize`'s Q4_K_M of this file.
    let dtype = |name: &str| written.tensor(&format!("{name}.weight")).unwrap().dtype.unwrap();
    let (four, six) = (DType::Q4_K, DType::Q6_K);
    assert_eq!(["token_embd", "output", "blk.0.attn_q", "blk.0.ffn_up"].map(dtype), [four, six, four, four]);
    let values = [0, 1, 2, 3, 4, 5, 6, 7].map(|layer| dtype(&format!("blk.{layer}.attn_v")));
    assert_eq!(values, [six, four, four, six, four, four, six, six]);

    let on_load = Llm::load(&source, &mixed("Q4_K_M")).unwrap();
    assert_eq!(logits(&on_load, "qwen2", 512), logits(&Llm::load(&target, &options(None)).unwrap(), "qwen2", 512));
}

#[test]
fn a_type_that_is_set_later_replaces_a_mixture() {
    let mut options = mixed("Q5_K_M");
    assert_eq!((options.quantization(), options.quantize), (Some(Quantization::Q5_K_M), Some(DType::Q5_K)));
    assert_eq!(options.clone().quantized(DType::Q5_K).quantization(), Some(Quantization::Uniform(DType::Q5_K)));
    options.quantize = Some(DType::Q8_0);
    assert_eq!(options.quantization(), Some(Quantization::Uniform(DType::Q8_0)));
    assert_error("Q3_K_M".parse::<Quantization>(), &["Q3_K_M", "Q8_0", "Q4_K_M, Q5_K_M"]);
}

#[test]
#[ignore = "needs GGML_LLM_CASES"]
fn published_mixtures_have_llama_quantize_s_types() {
    let folder = tempfile::tempdir().unwrap();
    let [source, ours, theirs] = ["float.gguf", "ours.gguf", "theirs.gguf"].map(|name| folder.path().join(name));
    for (model, layers, mixture) in
        [("qwen2", 8, "Q4_K_M"), ("llama", 13, "Q5_K_M"), ("phi3", 9, "Q4_K_M"), ("llama", 80, "Q4_K_M")]
    {
        write_larger(model, layers, &source);
        convert(&source, &ours, &mixed(mixture)).unwrap();
        let mut quantize = Command::new(cases().llama_cpp.join("llama-quantize"));
        let output = quantize.args([&source, &theirs]).args([mixture, "1"]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_same_types(&ours, &theirs);
    }
}

#[test]
#[ignore = "needs GGML_LLM_CASES"]
fn published_q4_k_m_is_llama_cpp_s() {
    let folder = tempfile::tempdir().unwrap();
    let target = folder.path().join("converted.gguf");
    convert(path("smollm2"), &target, &mixed("Q4_K_M")).unwrap();
    assert_same_types(&target, &path("Q4_K_M.gguf"));
    assert_perplexity(&target, None, cases().perplexity["Q4_K_M.gguf"]);
}

#[track_caller]
fn assert_same_types(ours: &Path, theirs: &Path) {
    let [ours, theirs] = [ours, theirs].map(|path| Checkpoint::open(path).unwrap());
    assert_eq!(ours.tensors().count(), theirs.tensors().count());
    ours.tensors().zip(theirs.tensors()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert_eq!(ours.metadata()["general.file_type"], theirs.metadata()["general.file_type"]);
}
