//! The families of models. Each has a file with its [`Architecture`] and its [`Block`], and a line in [`FAMILIES`].

mod delta_net;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod llama;
mod mistral;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen35;
mod smollm3;

use ggml_common::Result;

use crate::block::{Block, Layer};
use crate::config::{Architecture, Checked};

type LoadBlock = fn(&Layer) -> Result<Box<dyn Block>>;

static FAMILIES: &[(Architecture, LoadBlock)] = &[
    (llama::LLAMA, llama::load),
    (qwen2::QWEN2, qwen2::load),
    (qwen3::QWEN3, qwen3::load),
    (phi3::PHI3, phi3::load),
    (qwen3::QWEN3_MOE, qwen3::load_with_experts),
    (qwen35::QWEN35, qwen35::load),
    (qwen35::QWEN35_MOE, qwen35::load_with_experts),
    (gemma3::GEMMA3, gemma3::load),
    (gemma4::GEMMA4, gemma4::load),
    (gpt_oss::GPT_OSS, gpt_oss::load),
    (mistral::MISTRAL, llama::load),
    (mistral::MINISTRAL3, llama::load),
    (smollm3::SMOLLM3, smollm3::load),
];

/// By its name in a GGUF.
pub(crate) fn named(name: &str) -> Checked<&'static Architecture> {
    find(name, |architecture| std::slice::from_ref(&architecture.name))
}

/// By its name in `config.json`.
pub(crate) fn of_model_type(name: &str) -> Checked<&'static Architecture> {
    find(name, |architecture| architecture.model_types)
}

fn find(name: &str, names: fn(&'static Architecture) -> &'static [&'static str]) -> Checked<&'static Architecture> {
    let all = || FAMILIES.iter().map(|(architecture, _)| architecture);
    all().find(|architecture| names(architecture).contains(&name)).ok_or_else(|| {
        let mut supported = Vec::new();
        all().flat_map(names).for_each(|&name| supported.extend((!supported.contains(&name)).then_some(name)));
        format!("the architecture `{name}` is not supported as a language model; these are: {}", supported.join(", "))
    })
}

pub(crate) fn load_block(layer: &Layer) -> Result<Box<dyn Block>> {
    let name = layer.weights.config.settings.architecture.name;
    let family = FAMILIES.iter().find(|(architecture, _)| architecture.name == name);
    family.expect("a config's architecture comes from this list").1(layer)
}
