//! `info`: whether a model runs, and in how much memory.

use std::io::{self, Write};

use anyhow::Result;
use bytesize::ByteSize;
use ggml_models::Device;
use ggml_models::llm::{Footprint, Info};
use serde_json::json;

use crate::model::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The context to size the cache for [default: 4096, or the model's own if less]
    #[arg(long, value_name = "TOKENS")]
    context: Option<usize>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let options = args.model.options()?;
    let info = Info::read(&args.model.model, args.context, &options)?;
    ggml_terminal::clear_progress();
    if info.context > info.trained_context {
        let Info { context, trained_context, .. } = info;
        ggml_terminal::warn(format_args!(
            "a context of {context} is past the {trained_context} tokens of the model's own"
        ));
    }
    let device = options.resolve_device()?;
    let available = available(&device)?;
    if args.json { print_json(&info, available) } else { print_table(&info, &device, available) }
}

/// `None` if a back end does not know.
fn available(device: &Device) -> Result<Option<u64>> {
    let memories = device.members().iter().map(Device::memory).collect::<Result<Vec<_>, _>>()?;
    Ok(memories.iter().map(|memory| (memory.total > 0).then_some(memory.available)).sum())
}

fn type_name(footprint: &Footprint) -> String {
    footprint.quantization.map_or("stored".into(), |quantization| quantization.to_string())
}

fn print_json(info: &Info, available: Option<u64>) -> Result<()> {
    let entry = |one: &Footprint| json!({"type": type_name(one), "weight_bytes": one.weight_bytes, "cache_bytes": one.cache_bytes});
    let report = json!({
        "architecture": info.architecture,
        "parameters": info.parameters,
        "trained_context": info.trained_context,
        "chat_template": info.has_template,
        "download_bytes": info.download_bytes,
        "context": info.context,
        "available_bytes": available,
        "memory": Vec::from_iter(info.footprints.iter().map(entry)),
    });
    Ok(writeln!(io::stdout(), "{report}")?)
}

fn print_table(info: &Info, device: &Device, available: Option<u64>) -> Result<()> {
    let mut out = io::stdout().lock();
    let parameters = match info.parameters as f64 {
        count @ 1e9.. => format!("{:.1} billion", count / 1e9),
        count @ 1e6.. => format!("{:.0} million", count / 1e6),
        count => count.to_string(),
    };
    writeln!(out, "runs        yes{}", if info.has_template { "" } else { ", with --raw: it has no chat template" })?;
    writeln!(out, "model       {}, {parameters} parameters, up to {} tokens", info.architecture, info.trained_context)?;
    if info.download_bytes > 0 {
        writeln!(out, "download    {}", ByteSize(info.download_bytes))?;
    }
    if let Some(available) = available {
        writeln!(out, "available   {} on {}", ByteSize(available), device.name())?;
    }
    writeln!(out, "\nMemory for a context of {} tokens, without working buffers:", info.context)?;
    writeln!(out, "{:<8}{:>12}{:>12}{:>12}", "--isq", "weights", "cache", "total")?;
    for footprint in &info.footprints {
        let total = footprint.weight_bytes.saturating_add(footprint.cache_bytes);
        let verdict = if available.is_some_and(|available| total > available) { "  does not fit" } else { "" };
        let [weights, cache, total] =
            [footprint.weight_bytes, footprint.cache_bytes, total].map(|bytes| ByteSize(bytes).to_string());
        writeln!(out, "{:<8}{weights:>12}{cache:>12}{total:>12}{verdict}", type_name(footprint))?;
    }
    Ok(())
}
