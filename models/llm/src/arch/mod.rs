//! The families of models. Each has a file with its [`Architecture`] and its [`Block`], and a line in [`FAMILIES`].

mod llama;
mod phi3;
mod qwen2;
mod qwen3;

use ggml_rs::Result;

use crate::block::{Block, Layer};
use crate::config::{Architecture, Checked};

type LoadBlock = fn(&Layer) -> Result<Box<dyn Block>>;

static FAMILIES: &[(Architecture, LoadBlock)] =
    &[(llama::LLAMA, llama::load), (qwen2::QWEN2, qwen2::load), (qwen3::QWEN3, qwen3::load), (phi3::PHI3, phi3::load)];

pub(crate) fn named(name: &str) -> Checked<&'static Architecture> {
    let all = || FAMILIES.iter().map(|(architecture, _)| architecture);
    all().find(|architecture| architecture.name == name).ok_or_else(|| {
        let names = all().map(|architecture| architecture.name).collect::<Vec<_>>().join(", ");
        format!("the architecture `{name}` is not supported; these are: {names}")
    })
}

pub(crate) fn load_block(layer: &Layer) -> Result<Box<dyn Block>> {
    let family = FAMILIES.iter().find(|(architecture, _)| architecture.name == layer.config.architecture.name);
    family.expect("a config's architecture comes from `named`").1(layer)
}
