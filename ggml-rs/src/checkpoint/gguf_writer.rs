//! Writing GGUF, one tensor at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use ggml_partial::PartialFile;

use super::{TensorInfo, Value, gguf};
use crate::error::{Checked, require};
use crate::{Error, HostTensor, Result};

/// Writes a version 3 GGUF, asking `produce` for each of `tensors` in turn.
///
/// The file takes its name only once it is whole, so a failure leaves whatever was at `path` as it was. A
/// replaced file keeps its permissions.
pub fn write_gguf(
    path: impl AsRef<Path>,
    metadata: &BTreeMap<String, Value>,
    tensors: &[TensorInfo],
    mut produce: impl FnMut(&TensorInfo) -> Result<HostTensor>,
) -> Result<()> {
    let path = path.as_ref();
    let unwritable = |problem| Error::Usage(format!("cannot write {}: {problem}", path.display()));
    let alignment = gguf::alignment(metadata).map_err(unwritable)?;
    let header = header(metadata, tensors, alignment).map_err(unwritable)?;
    let partial = PartialFile::create(path).map_err(Error::io(path))?;

    let mut file = BufWriter::new(partial.file());
    let mut padded = |bytes: &[u8]| {
        let size = bytes.len() as u64;
        file.write_all(bytes)?;
        io::copy(&mut io::repeat(0).take(size.next_multiple_of(alignment) - size), &mut file).map(drop)
    };
    padded(&header).map_err(Error::io(path))?;
    for info in tensors {
        let tensor = produce(info)?;
        if Some(tensor.dtype()) != info.dtype || tensor.shape() != info.shape {
            return Err(Error::tensor(&info.name, format!("was produced as {tensor:?}, not as described")));
        }
        padded(tensor.bytes()).map_err(Error::io(path))?;
    }
    file.flush().map_err(Error::io(path))?;
    drop(file);
    partial.finish().map_err(Error::io(path))
}

fn header(metadata: &BTreeMap<String, Value>, tensors: &[TensorInfo], alignment: u64) -> Checked<Vec<u8>> {
    let mut out = b"GGUF".to_vec();
    out.extend(3u32.to_le_bytes());
    out.extend((tensors.len() as u64).to_le_bytes());
    out.extend((metadata.len() as u64).to_le_bytes());
    for (key, value) in metadata {
        put_string(&mut out, key);
        out.extend(kind(value).to_le_bytes());
        put_value(&mut out, value).map_err(|problem| format!("`{key}`: {problem}"))?;
    }
    let (mut offset, mut names) = (0u64, BTreeSet::new());
    for TensorInfo { name, dtype, shape } in tensors {
        require!(names.insert(name), "tensor `{name}` appears twice");
        let dtype = dtype.ok_or_else(|| format!("tensor `{name}` has no supported type"))?;
        require!((1..=4).contains(&shape.len()), "`{name}`: shape {shape:?} must have one to four axes");
        let size = dtype.host_size_of(shape).map_err(|problem| format!("`{name}`: {problem}"))?;
        put_string(&mut out, name);
        out.extend((shape.len() as u32).to_le_bytes());
        out.extend(shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
        out.extend(dtype.id().to_le_bytes());
        out.extend(offset.to_le_bytes());
        offset += (size as u64).next_multiple_of(alignment);
    }
    Ok(out)
}

fn kind(value: &Value) -> u32 {
    match value {
        Value::U8(_) => 0,
        Value::I8(_) => 1,
        Value::U16(_) => 2,
        Value::I16(_) => 3,
        Value::U32(_) => 4,
        Value::I32(_) => 5,
        Value::F32(_) => 6,
        Value::Bool(_) => 7,
        Value::String(_) => 8,
        Value::Array(_) => 9,
        Value::U64(_) => 10,
        Value::I64(_) => 11,
        Value::F64(_) => 12,
    }
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
}

fn put_value(out: &mut Vec<u8>, value: &Value) -> Checked<()> {
    match value {
        Value::U8(value) => out.push(*value),
        Value::I8(value) => out.extend(value.to_le_bytes()),
        Value::U16(value) => out.extend(value.to_le_bytes()),
        Value::I16(value) => out.extend(value.to_le_bytes()),
        Value::U32(value) => out.extend(value.to_le_bytes()),
        Value::I32(value) => out.extend(value.to_le_bytes()),
        Value::U64(value) => out.extend(value.to_le_bytes()),
        Value::I64(value) => out.extend(value.to_le_bytes()),
        Value::F32(value) => out.extend(value.to_le_bytes()),
        Value::F64(value) => out.extend(value.to_le_bytes()),
        Value::Bool(value) => out.push(u8::from(*value)),
        Value::String(text) => put_string(out, text),
        Value::Array(values) => {
            let element = values.first().map_or(0, kind);
            require!(values.iter().all(|value| kind(value) == element), "an array's values must have one type");
            out.extend(element.to_le_bytes());
            out.extend((values.len() as u64).to_le_bytes());
            values.iter().try_for_each(|value| put_value(out, value))?;
        }
    }
    Ok(())
}
