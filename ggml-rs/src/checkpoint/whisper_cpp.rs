//! whisper.cpp's `ggml-*.bin`: sizes, mel filters, a vocabulary, and then each tensor's description before its data.

use std::collections::BTreeMap;
use std::fs::File;

use super::gguf::Reader;
use super::limits::{Budget, check_name};
use super::{Extent, Header, TensorInfo, Value};
use crate::DType;
use crate::error::{Checked, require};

pub(super) const MAGIC: &[u8] = b"lmgg";

const SIZES: [&str; 10] = [
    "n_vocab",
    "n_audio_ctx",
    "n_audio_state",
    "n_audio_head",
    "n_audio_layer",
    "n_text_ctx",
    "n_text_state",
    "n_text_head",
    "n_text_layer",
    "n_mels",
];

pub(super) fn parse(file: &File, length: u64, budget: &mut Budget) -> Checked<Header> {
    let mut reader = Reader::new(file, length, budget);
    reader.bytes::<4>()?;
    let mut metadata = BTreeMap::from([("general.architecture".into(), Value::String("whisper.cpp".into()))]);
    for name in SIZES {
        metadata.insert(format!("whisper.{name}"), Value::U32(reader.u32()?));
    }
    let quantization_version = reader.u32()? / 1000;
    let filters = u64::from(reader.u32()?) * u64::from(reader.u32()?);
    reader.skip(filters.saturating_mul(4), "the mel filters")?;

    let count = reader.u32()?;
    reader.budget.elements.take(count.into())?;
    let mut token = || {
        let size = reader.u32()?;
        Ok(Value::String(reader.byte_string(size.into(), check_name)?.into_iter().map(char::from).collect()))
    };
    metadata.insert("whisper.tokens".into(), Value::Array((0..count).map(|_| token()).collect::<Checked<_>>()?));

    let mut tensors = Vec::new();
    while reader.position < length {
        reader.budget.tensors.take(1)?;
        tensors.push(tensor(&mut reader, quantization_version)?);
    }
    Ok(Header { metadata, tensors })
}

fn tensor(reader: &mut Reader, quantization_version: u32) -> Checked<(TensorInfo, Extent)> {
    let (rank, name_size, type_id) = (reader.u32()?, reader.u32()?, reader.u32()?);
    require!(rank <= 4, "the file is damaged: a tensor has {rank} axes");
    let mut shape = (0..rank).map(|_| Ok(reader.u32()? as usize)).collect::<Checked<Vec<_>>>()?;
    shape.reverse();
    let name = String::from_utf8_lossy(&reader.byte_string(name_size.into(), check_name)?).into_owned();
    // Nothing else says where the next tensor starts.
    let dtype = DType::with_id(type_id).ok_or_else(|| format!("tensor `{name}` has the unknown type {type_id}"))?;
    let current_since = match dtype {
        DType::Q4_0 | DType::Q4_1 | DType::Q8_0 => 2,
        other => other.is_quantized().into(),
    };
    require!(quantization_version >= current_since, "the file has an obsolete layout of {dtype}: quantise it again");
    let size = dtype.host_size_of(&shape).map_err(|problem| format!("tensor `{name}`: {problem}"))?;
    let start = reader.position;
    reader.skip(size as u64, &format!("`{name}`"))?;
    Ok((TensorInfo::new(name, dtype, shape), Ok(start..reader.position)))
}
