//! Saving a model as a GGUF that llama.cpp opens.

use std::collections::BTreeMap;
use std::path::Path;

use ggml_chat::{SamplingOptions, Tokenizer};
use ggml_common::{Error, LoadOptions, Quantization, Result};
use ggml_files::check_target;
use ggml_rs::{DType, HostTensor, Loader, Pairing, TensorInfo, Value, write_gguf};

use crate::config::{Config, Depth};
use crate::decoder::{EMBEDDING, HEAD};
use crate::weights::Listed;
use crate::{layout, mixture};

/// Writes the model at `source` to the GGUF `target`, with the types that [`Llm::load`](crate::Llm::load) would give
/// it under the same options.
///
/// It converts one tensor at a time, and `target` appears only once it is whole. It may not be a file of the source. A
/// source that is already quantised is refused, as the errors of two roundings would add up.
pub fn convert(source: impl AsRef<Path>, target: impl AsRef<Path>, options: &LoadOptions) -> Result<()> {
    let (checkpoint, config, tokenizer) = crate::llm::open(source.as_ref(), Depth::Tensors)?;
    check_target(&[&checkpoint], target.as_ref())?;
    let mut metadata = if checkpoint.is_gguf() {
        let whole = checkpoint.metadata().iter().filter(|(key, _)| !key.starts_with("split."));
        whole.map(|(key, value)| (key.clone(), value.clone())).collect()
    } else {
        let mut metadata = config.to_gguf();
        metadata.extend(tokenizer.gguf_metadata(config.vocab)?);
        metadata.extend(SamplingOptions::read(&checkpoint)?.gguf_metadata());
        metadata
    };
    if !metadata.contains_key("general.name") {
        metadata.insert("general.name".into(), Value::String(model_name(&config, &tokenizer)?));
    }
    metadata.insert("general.quantization_version".into(), Value::U32(2));
    metadata.extend(options.quantization().and_then(file_type).map(|id| ("general.file_type".into(), Value::U32(id))));

    let divisors: BTreeMap<_, _> = config.rope.divisors().into_iter().collect();
    let mut tensors: Vec<_> =
        divisors.iter().map(|(name, all)| TensorInfo::new(*name, DType::F32, [all.len()])).collect();
    let mixture = mixture::types(&checkpoint, &config, options.quantization())?;
    let mut sources = BTreeMap::new();
    for Listed { name: stored, gguf_name, shape } in layout::tensors(&checkpoint, &config)? {
        // A type that cannot be read is reported when its tensor is.
        let found = checkpoint.tensor(&stored).and_then(|info| info.dtype).unwrap_or(DType::F32);
        let is_finer = gguf_name.strip_suffix(".weight").is_some_and(|name| name == EMBEDDING[1] || name == HEAD[1]);
        let uniform = options.quantize.map(|dtype| if is_finer { dtype.finer() } else { dtype });
        let wanted = mixture.get(&stored).copied().or(uniform);
        if found.is_quantized() && wanted.is_some_and(DType::is_quantized) {
            let problem = format!("tensor `{stored}` is already {found}; quantise from the float weights instead");
            return Err(Error::model(checkpoint.path(), problem));
        }
        let dtype =
            if let [_, row] = shape[..] { wanted.map_or(found, |dtype| dtype.fitting(row)) } else { DType::F32 };
        tensors.push(TensorInfo::new(&gguf_name, dtype, shape));
        sources.insert(gguf_name, (stored, wanted));
    }

    options.with_loader(&checkpoint, |loader| {
        let produce = |info: &TensorInfo| match sources.get(&info.name) {
            Some((stored, wanted)) => read(&loader.quantize(*wanted), stored, info, &config),
            None => HostTensor::from_f32(&info.name, &info.shape, divisors[info.name.as_str()]),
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
    Ok(match (config.architecture.name, has_phi3_rule) {
        ("phi3", false) => "phi".into(),
        (name @ "phi3", true) | (name, false) => name.into(),
        (name, true) => format!("{name}-phi3"),
    })
}

/// Reads the tensor `stored`, in the type and the row order that the GGUF has it in.
fn read(loader: &Loader, stored: &str, info: &TensorInfo, config: &Config) -> ggml_rs::Result<HostTensor> {
    let tensor = loader.read(stored, &info.shape)?;
    let tensor = if info.shape.len() == 2 { loader.convert(tensor)? } else { tensor.convert(DType::F32, 1)? };
    let rotates = info.name.contains(".attn_q.") || info.name.contains(".attn_k.");
    if !(rotates && config.rope.pairing == Pairing::Halves && config.architecture.gguf_pairing == Pairing::Neighbours) {
        return Ok(tensor);
    }
    // Within each head, rows `i` and `i + head_dim / 2` become neighbours.
    let head_dim = config.heads.size;
    let by_half = [info.shape[0] / head_dim, 2, head_dim / 2, info.shape.get(1).copied().unwrap_or(1)];
    tensor.reshape(by_half)?.permute([0, 2, 1, 3])?.reshape(&info.shape)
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
