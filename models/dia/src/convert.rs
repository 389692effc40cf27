//! Our own GGUF, which holds the model, its rules, its sampling and its codec. docs/formats.md describes it.

use std::path::Path;

use ggml_common::{Error, LoadOptions, Result};
use ggml_dac::Dac;
use ggml_rs::{Checkpoint, HostTensor, Loader, Value};

use crate::config::{Config, FORMAT, RELEASES, Rules, Stack};
use crate::layout::Layout;
use crate::weights::{AttentionKind, Weights};

/// Writes the model at `source` and the codec at `codec` to one GGUF, with the types that [`Dia::load`](crate::Dia::load)
/// would give them under the same options. `change` is given the source's rules, and gives those to store.
///
/// `target` appears only once it is whole, and may not be a file of either source. Quantised weights cannot change
/// their type, as the errors of two roundings would add up. The result has what the user should know.
pub fn convert(
    [source, codec]: [&Path; 2],
    target: &Path,
    change: impl FnOnce(Rules) -> Rules,
    options: &LoadOptions,
) -> Result<Vec<String>> {
    let (checkpoint, codec) = (Checkpoint::open(source)?, Checkpoint::open(codec)?);
    FORMAT.check_target(&[&checkpoint, &codec], target)?;
    let (layout, config) = (Layout::of(&checkpoint)?, Config::read(&checkpoint)?);
    if let Some(wanted) = options.quantize.filter(|wanted| wanted.is_quantized()) {
        let stored = || checkpoint.tensors().filter_map(|info| info.dtype).filter(|dtype| dtype.is_quantized());
        if let Some(found) = stored().next().filter(|_| !stored().any(|dtype| dtype == wanted)) {
            return Err(Error::model(
                source,
                format!("it is already {found}; quantise from the float weights instead"),
            ));
        }
    }
    let dac = Dac::load(codec.path(), options)?;
    config.check_codec(&dac, source)?;
    let (mut metadata, mut tensors) = dac.export()?;
    tensors.extend(options.with_loader(&checkpoint, |loader| Ok(weights(loader, layout, &config)?))?);

    let rules = change(config.rules);
    let sampling = RELEASES.iter().find(|(release, _)| *release == rules.sampling).map_or("", |(_, name)| name);
    let own = [
        ("config", Value::String(config.to_json().to_string())),
        ("cross_rope", Value::Bool(rules.cross_rope)),
        ("sampling", Value::String(sampling.into())),
    ];
    metadata.extend(FORMAT.metadata(own));
    metadata.extend(config.defaults.gguf_metadata());
    ggml_files::write_tensors(target, &metadata, tensors)?;
    let advice = "the codec has no encoder, so the file cannot clone voices; convert with descript/dac_44khz for that";
    Ok(Vec::from_iter((!dac.has_encoder()).then(|| advice.into())))
}

/// Every tensor in its final type, under transformers' name.
fn weights(loader: &Loader, layout: Layout, config: &Config) -> ggml_rs::Result<Vec<HostTensor>> {
    let (encoder, decoder) = (config.encoder, config.decoder);
    let stacks = [("encoder", encoder), ("decoder", decoder)]
        .map(|(name, sizes)| Weights::of_stack(loader, layout, name, sizes));
    let (channels, mut tensors) = (config.delays.len(), Vec::new());
    let mut add = |name: &str, tensor: ggml_rs::Result<HostTensor>| {
        tensor.map(|tensor| tensors.push(tensor.renamed(format!("{name}.weight"))))
    };
    add("model.encoder.embedding", stacks[0].text_embedding())?;
    add("model.decoder.embeddings.embed", stacks[1].code_embeddings(channels))?;
    add("logits_dense", stacks[1].head(channels))?;

    let cross = ("cross_attention", AttentionKind::Cross, config.cross, [decoder.width, encoder.width]);
    let own = |kind, sizes: Stack| ("self_attention", kind, sizes.heads, [sizes.width; 2]);
    let parts = [
        ("model.encoder", &["pre_sa_norm", "post_sa_norm"][..], vec![own(AttentionKind::Encoder, encoder)]),
        (
            "model.decoder",
            &["pre_sa_norm", "pre_ca_norm", "pre_mlp_norm"],
            vec![own(AttentionKind::Decoder, decoder), cross],
        ),
    ];
    for (stack, (prefix, norms, attentions)) in stacks.iter().zip(parts) {
        add(&format!("{prefix}.norm"), stack.gain("norm"))?;
        for (index, layer) in stack.layers().enumerate() {
            let mut add = |name: &str, tensor| add(&format!("{prefix}.layers.{index}.{name}"), tensor);
            norms.iter().try_for_each(|norm| add(norm, layer.gain(norm)))?;
            for &(name, kind, heads, [own_width, keyed_width]) in &attentions {
                for (part, width) in [('q', own_width), ('k', keyed_width), ('v', keyed_width)] {
                    add(&format!("{name}.{part}_proj"), layer.input(kind, part, heads, width))?;
                }
                add(&format!("{name}.o_proj"), layer.output(kind, heads))?;
            }
            add("mlp.gate_up_proj", layer.gate_up())?;
            add("mlp.down_proj", layer.down())?;
        }
    }
    Ok(tensors)
}
