//! Saving a model as a GGUF that llama.cpp opens.

use std::collections::BTreeMap;
use std::path::Path;

use ggml_chat::{SamplingOptions, Tokenizer};
use ggml_common::{Error, LoadOptions, Quantization, Result};
use ggml_files::check_target;
use ggml_rs::{DType, HostTensor, Pairing, Role, TensorInfo, Value, write_gguf};

use crate::config::{Config, Depth};
use crate::mixture;
use crate::source::Source;

/// Writes the model at `source` to the GGUF `target`, with the types that [`Llm::load`](crate::Llm::load) would give
/// it under the same options.
///
/// It converts one tensor at a time, and `target` appears only once it is whole. It may not be a file of the source. A
/// source that is already quantised is refused, as the errors of two roundings would add up. MXFP4 in
/// safetensors is kept as it is.
pub fn convert(source: impl AsRef<Path>, target: impl AsRef<Path>, options: &LoadOptions) -> Result<()> {
    let source = Source::open(source.as_ref(), Depth::Tensors)?;
    let Source { checkpoint, config, tokenizer, .. } = &source;
    check_target(&[checkpoint], target.as_ref())?;
    source.warn_of_towers();
    let mut metadata = if checkpoint.is_gguf() {
        let whole = checkpoint.metadata().iter().filter(|(key, _)| !key.starts_with("split."));
        let mut metadata: BTreeMap<_, _> = whole.map(|(key, value)| (key.clone(), value.clone())).collect();
        // Layers that predict further tokens are left out.
        let name = config.settings.architecture.name;
        if metadata.remove(&format!("{name}.nextn_predict_layers")).is_some() {
            metadata.insert(format!("{name}.block_count"), Value::U32(config.layers.len() as u32));
            if let Some(Value::Array(kinds)) = metadata.get_mut(&format!("{name}.attention.recurrent_layers")) {
                kinds.truncate(config.layers.len());
            }
        }
        metadata
    } else {
        let mut metadata = config.settings.to_gguf();
        metadata.extend(tokenizer.gguf_metadata(config.settings.vocab)?);
        metadata.extend(SamplingOptions::read(checkpoint)?.gguf_metadata());
        metadata
    };
    if !metadata.contains_key("general.name") {
        metadata.insert("general.name".into(), Value::String(model_name(config, tokenizer)?));
    }
    metadata.insert("general.quantization_version".into(), Value::U32(2));
    metadata.extend(options.quantization().and_then(file_type).map(|id| ("general.file_type".into(), Value::U32(id))));

    let divisors = &config.settings.divisors;
    let mut tensors: Vec<_> =
        divisors.iter().map(|(name, all)| TensorInfo::new(*name, DType::F32, [all.len()])).collect();
    let mixture = mixture::types(&source, options.quantization());
    for recipe in &source.recipes {
        let stored = &recipe.sources[0].0;
        let found = checkpoint.tensor(stored).and_then(|info| info.dtype).unwrap_or(DType::F32);
        let uniform = options.quantize.map(|dtype| if recipe.role == Role::Table { dtype.finer() } else { dtype });
        let wanted = mixture.get(stored).copied().or(uniform);
        let is_requantised = found.is_quantized() && wanted.is_some_and(DType::is_quantized);
        if is_requantised && checkpoint.is_gguf() {
            let problem = format!("tensor `{stored}` is already {found}; quantise from the float weights instead");
            return Err(Error::model(checkpoint.path(), problem));
        }
        for (name, shape) in &recipe.results {
            let converted =
                wanted.filter(|_| !is_requantised).map_or(found, |dtype| dtype.fitting(shape[shape.len() - 1]));
            tensors.push(TensorInfo::new(
                name,
                if recipe.role == Role::Weight { DType::F32 } else { converted },
                shape,
            ));
        }
    }

    options.with_loader(checkpoint, |loader| {
        let (loader, mut recipes, mut made) = (loader.mix(mixture), source.recipes.iter(), Vec::new().into_iter());
        let produce = |info: &TensorInfo| {
            if let Some(values) = divisors.get(info.name.as_str()) {
                return HostTensor::from_f32(&info.name, &info.shape, values);
            }
            if made.len() == 0 {
                made = recipes.next().expect("the tensors are the recipes' results").make(&loader)?.into_iter();
            }
            paired_for_gguf(made.next().expect("a recipe has a result"), &info.name, config)
        };
        Ok(write_gguf(target, &metadata, &tensors, produce)?)
    })
}

/// If `general.name` contains `phi3`, llama.cpp has control tokens swallow the whitespace after them, and cannot load a
/// vocabulary that lacks Phi-3's own. So that part of the name follows the tokeniser, whatever the architecture.
fn model_name(config: &Config, tokenizer: &Tokenizer) -> Result<String> {
    let mut has_phi3_rule = tokenizer.encode("<|end|>\n")? == tokenizer.encode("<|end|>")?;
    let one_token = tokenizer.encode("")?.len() + 1;
    for needed in ["<unk>", "<s>", "</s>", "<|endoftext|>"] {
        has_phi3_rule &= tokenizer.encode(needed)?.len() == one_token;
    }
    Ok(match (config.settings.architecture.name, has_phi3_rule) {
        ("phi3", false) => "phi".into(),
        (name @ "phi3", true) | (name, false) => name.into(),
        (name, true) => format!("{name}-phi3"),
    })
}

/// Gives Q and K the order of rows that the GGUF has them in.
fn paired_for_gguf(tensor: HostTensor, name: &str, config: &Config) -> ggml_rs::Result<HostTensor> {
    let pairings = (config.settings.pairing, config.settings.architecture.gguf_pairing);
    if !(name.contains(".attn_q.") || name.contains(".attn_k.")) || pairings != (Pairing::Halves, Pairing::Neighbours) {
        return Ok(tensor);
    }
    // Within each head, rows `i` and `i + head_dim / 2` become neighbours.
    let (head_dim, shape) = (config.layers[0].heads.size, tensor.shape().to_vec());
    let by_half = [shape[0] / head_dim, 2, head_dim / 2, shape.get(1).copied().unwrap_or(1)];
    tensor.reshape(by_half)?.permute([0, 2, 1, 3])?.reshape(shape)
}

/// llama.cpp's number for such a file. It is only ever displayed.
fn file_type(quantization: Quantization) -> Option<u32> {
    Some(match quantization.dtype() {
        _ if quantization == Quantization::Q4_K_M => 15,
        _ if quantization == Quantization::Q5_K_M => 17,
        DType::F32 => 0,
        DType::F16 => 1,
        DType::Q4_0 => 2,
        DType::Q4_1 => 3,
        DType::Q8_0 => 7,
        DType::Q5_0 => 8,
        DType::Q5_1 => 9,
        DType::Q2_K => 10,
        DType::Q3_K => 11,
        DType::Q4_K => 14,
        DType::Q5_K => 16,
        DType::Q6_K => 18,
        DType::IQ4_NL => 25,
        DType::IQ4_XS => 30,
        DType::BF16 => 32,
        _ => return None,
    })
}
