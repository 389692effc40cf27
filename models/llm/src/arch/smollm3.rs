//! SmolLM3: Llama's block, of which every fourth has no positions at all (NoPE).

use ggml_common::Result;
use ggml_rs::{Tensor, Value};

use super::llama::{self, LLAMA, LlamaBlock};
use crate::block::{Block, Context, Layer};
use crate::config::{Architecture, Checked, Object, Settings};

pub(super) const SMOLLM3: Architecture = Architecture {
    name: "smollm3",
    model_types: &["smollm3"],
    defaults: r#"{"rope_theta": 2e6, "tie_word_embeddings": true, "no_rope_layer_interval": 4}"#,
    implied: &[(ROTATING, Value::U32(4))],
    translate,
    ..LLAMA
};

const ROTATING: &str = "attention.rope_pattern";

fn translate(json: Object, settings: &mut Settings) -> Checked<()> {
    llama::translate(json, settings)?;
    // In spite of its name, the list has a one for each layer that rotates.
    match json.optional::<Vec<u8>>("no_rope_layers")? {
        Some(list) => settings.set(ROTATING, list.into_iter().map(|rotates| rotates != 0).collect::<Vec<_>>()),
        None => settings.set(ROTATING, json.required::<usize>("no_rope_layer_interval")?),
    }
    if !json.flag("use_sliding_window")? {
        return Ok(());
    }
    let rotating = settings.clone();
    json.copy_window(settings, |layer| rotating.in_pattern(ROTATING, layer) == Ok(Some(false)))
}

#[derive(Debug)]
struct NopeBlock(LlamaBlock);

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    let rotates = layer.weights.settings(|settings| settings.in_pattern(ROTATING, layer.index))? == Some(true);
    if rotates { llama::load(layer) } else { Ok(Box::new(NopeBlock(llama::block(layer)?))) }
}

impl Block for NopeBlock {
    fn mix<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        let LlamaBlock { attention_norm, attention, .. } = &self.0;
        x + attention.merge(context.attend(attention.project(attention_norm.forward(x)), attention.heads.scale()))
    }

    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.0.feed_forward(x)
    }
}
