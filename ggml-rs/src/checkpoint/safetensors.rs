//! The safetensors header.

use std::fs::File;
use std::io::Read;

use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::{Header, MAX_TENSORS, TensorInfo, Value};
use crate::DType;
use crate::error::{Checked, require};

const MAX_HEADER_BYTES: u64 = 8 << 20;

pub(super) fn parse(mut file: &File, length: u64) -> Checked<Header> {
    let mut size = [0; 8];
    file.read_exact(&mut size).map_err(|error| error.to_string())?;
    let size = u64::from_le_bytes(size);
    require!(
        size <= MAX_HEADER_BYTES,
        "this is not a safetensors file, or its header is over {MAX_HEADER_BYTES} bytes"
    );
    require!(8 + size <= length, "the file is truncated: it has {length} bytes, and its header ends at {}", 8 + size);
    let mut json = vec![0; size as usize];
    file.read_exact(&mut json).map_err(|error| error.to_string())?;
    let header: Metadata = serde_json::from_slice(&json).map_err(|error| format!("the header is damaged: {error}"))?;

    let listed = header.tensors();
    require!(listed.len() <= MAX_TENSORS, "the file lists more than {MAX_TENSORS} tensors");
    let tensors = listed.into_iter().map(|(name, info)| {
        let dtype = match info.dtype {
            Dtype::F32 => Some(DType::F32),
            Dtype::F16 => Some(DType::F16),
            Dtype::BF16 => Some(DType::BF16),
            _ => None,
        };
        let [start, end] = <[usize; 2]>::from(info.data_offsets).map(|offset| (8 + size).saturating_add(offset as u64));
        let extent = dtype.map(|_| start..end).ok_or_else(|| format!("{:?}", info.dtype));
        (TensorInfo { name, dtype, shape: info.shape.clone() }, extent)
    });
    let strings = header.metadata().iter().flatten().map(|(key, text)| (key.clone(), Value::String(text.clone())));
    Ok(Header { tensors: tensors.collect(), metadata: strings.collect() })
}
