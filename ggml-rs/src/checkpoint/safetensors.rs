//! The safetensors header.

use std::fs::File;
use std::io::Read;

use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::limits::{Budget, check_json, check_name};
use super::{Header, TensorInfo, Value};
use crate::DType;
use crate::error::{Checked, require};

const MAX_HEADER_BYTES: u64 = 8 << 20;
const MAX_AXES: usize = 8;

pub(super) fn parse(mut file: &File, length: u64, budget: &mut Budget) -> Checked<Header> {
    let mut size = [0; 8];
    file.read_exact(&mut size).map_err(|error| error.to_string())?;
    let size = u64::from_le_bytes(size);
    require!(
        size <= MAX_HEADER_BYTES,
        "this is not a safetensors file, or its header is over {MAX_HEADER_BYTES} bytes"
    );
    require!(8 + size <= length, "the file is truncated: it has {length} bytes, and its header ends at {}", 8 + size);
    budget.header_bytes.take(size)?;
    let mut json = vec![0; size as usize];
    file.read_exact(&mut json).map_err(|error| error.to_string())?;
    check_json(&json, &mut budget.json_values)?;
    let header: Metadata = serde_json::from_slice(&json).map_err(|error| format!("the header is damaged: {error}"))?;

    let listed = header.tensors();
    budget.tensors.take(listed.len() as u64)?;
    budget.keys.take(header.metadata().iter().flatten().count() as u64)?;
    let keys = header.metadata().iter().flatten().map(|(key, _)| key);
    listed.keys().chain(keys).try_for_each(|name| check_name(name.len() as u64))?;
    for (name, info) in &listed {
        require!(
            info.shape.len() <= MAX_AXES,
            "tensor `{name}` has {} axes; the limit is {MAX_AXES}",
            info.shape.len()
        );
    }
    let tensors = listed.into_iter().map(|(name, info)| {
        let dtype = match info.dtype {
            Dtype::F32 => Some(DType::F32),
            Dtype::F16 => Some(DType::F16),
            Dtype::BF16 => Some(DType::BF16),
            _ => None,
        };
        let [start, end] = <[usize; 2]>::from(info.data_offsets).map(|offset| (8 + size).saturating_add(offset as u64));
        let is_placed = dtype.is_some() || info.dtype == Dtype::U8;
        let extent = is_placed.then_some(start..end).ok_or_else(|| format!("{:?}", info.dtype));
        (TensorInfo { name, dtype, shape: info.shape.clone() }, extent)
    });
    let strings = header.metadata().iter().flatten().map(|(key, text)| (key.clone(), Value::String(text.clone())));
    Ok(Header { tensors: tensors.collect(), metadata: strings.collect() })
}
