//! Mistral and Ministral: Llama's block, with a sliding window on some layers or all. Ministral 3 reaches far with YaRN,
//! and with queries that grow with their position.

use super::llama::{self, LLAMA};
use crate::config::{Architecture, Checked, Config, ORIGINAL_CONTEXT, Object, Settings, require};

/// A GGUF calls it Llama.
pub(super) const MISTRAL: Architecture = Architecture {
    model_types: &["mistral", "ministral"],
    defaults: r#"{"sliding_window": 4096}"#,
    translate,
    ..LLAMA
};

pub(super) const MINISTRAL3: Architecture = Architecture {
    name: "mistral3",
    model_types: &["ministral3"],
    defaults: r#"{"head_dim": 128}"#,
    translate,
    configure,
    ..LLAMA
};

const GROWTH: &str = "attention.temperature_scale";

fn translate(json: Object, settings: &mut Settings) -> Checked<()> {
    llama::translate(json, settings)?;
    let rope = json.at(if json.has("rope_scaling") { "rope_scaling" } else { "rope_parameters" })?;
    settings.set(GROWTH, rope.optional::<f32>("llama_4_scaling_beta")?);
    json.copy_window(settings, |_| true)
}

fn configure(config: &mut Config) -> Checked<()> {
    if let Some(growth) = config.settings.optional::<f32>(GROWTH)?.filter(|&growth| growth != 0.0) {
        require!(growth.is_finite(), "`{GROWTH}` is {growth}");
        config.query_growth = Some((growth, config.settings.size(ORIGINAL_CONTEXT, 1 << 30)?));
    }
    (LLAMA.configure)(config)
}
