//! The GGUF header. ggml's own parser accepts a file that is cut inside its data, and refuses TTS.cpp's long names.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use super::limits::{Budget, MAX_FILES, MAX_NESTING, check_name};
use super::{Extent, Header, TensorInfo, Value};
use crate::error::{Checked, require};
use crate::{DType, Error, Result};

pub(super) const DEFAULT_ALIGNMENT: u64 = 32;

pub(super) fn parse(file: &File, length: u64, budget: &mut Budget) -> Checked<Header> {
    let mut reader = Reader::new(file, length, budget);
    reader.bytes::<4>()?;
    let version = reader.u32()?;
    require!(!(1..=3).contains(&version.swap_bytes()), "big-endian GGUF files are not supported");
    require!((2..=3).contains(&version), "GGUF version {version} is not supported, only 2 and 3");
    let (tensor_count, key_count) = (reader.u64()?, reader.u64()?);
    reader.budget.tensors.take(tensor_count)?;
    reader.budget.keys.take(key_count)?;

    let mut metadata = BTreeMap::new();
    for _ in 0..key_count {
        let (key, kind) = (reader.name()?, reader.u32()?);
        let value = reader.value(kind, 0)?;
        require!(!metadata.contains_key(&key), "the key `{key}` appears twice");
        metadata.insert(key, value);
    }
    let listed = (0..tensor_count).map(|_| reader.tensor()).collect::<Checked<Vec<_>>>()?;

    let alignment = alignment(&metadata)?;
    let data = reader.position.next_multiple_of(alignment);
    let tensors = listed.into_iter().map(|(info, type_id, offset)| {
        require!(offset.is_multiple_of(alignment), "tensor `{}` is not aligned to {alignment} bytes", info.name);
        let Some(dtype) = info.dtype else { return Ok((info, Err(crate::ffi::type_name(type_id)))) };
        let size = dtype.host_size_of(&info.shape).map_err(|problem| format!("tensor `{}`: {problem}", info.name))?;
        let start = data.saturating_add(offset);
        Ok((info, Ok(start..start.saturating_add(size as u64))))
    });
    let tensors = tensors.collect::<Checked<Vec<_>>>()?;
    check_overlaps(&tensors)?;
    Ok(Header { tensors, metadata })
}

/// A damaged offset or size would otherwise load one tensor's bytes as another's.
fn check_overlaps(tensors: &[(TensorInfo, Extent)]) -> Checked<()> {
    let mut placed: Vec<_> = tensors.iter().filter_map(|(info, at)| Some((at.as_ref().ok()?, &info.name))).collect();
    placed.sort_by_key(|(extent, _)| extent.start);
    for ((first, name), (second, next)) in placed.iter().zip(placed.iter().skip(1)) {
        require!(first.end <= second.start, "the header is damaged: tensors `{name}` and `{next}` overlap");
    }
    Ok(())
}

pub(super) fn alignment(metadata: &BTreeMap<String, Value>) -> Checked<u64> {
    match metadata.get("general.alignment") {
        None => Ok(DEFAULT_ALIGNMENT),
        Some(&Value::U32(alignment)) if alignment.is_power_of_two() => Ok(alignment.into()),
        Some(_) => Err("general.alignment is not a power of two".into()),
    }
}

/// The files after `first`, for a model that is split into `NAME-00001-of-0000N.gguf` and so on.
pub(super) fn other_parts(first: &Path, metadata: &BTreeMap<String, Value>) -> Result<Vec<PathBuf>> {
    let count = metadata.get("split.count").and_then(Value::as_usize).unwrap_or(1);
    if count <= 1 {
        return Ok(Vec::new());
    }
    if count > MAX_FILES {
        return Err(Error::format(first, format!("the model is split into {count} files; the limit is {MAX_FILES}")));
    }
    let suffix = |part: usize| format!("-{part:05}-of-{count:05}.gguf");
    let name = first.file_name().unwrap_or_default().to_string_lossy();
    let Some(stem) = name.strip_suffix(&suffix(1)) else {
        return Err(Error::format(
            first,
            format!("this is one of {count} parts: open the one that ends in {}", suffix(1)),
        ));
    };
    Ok((2..=count).map(|part| first.with_file_name(format!("{stem}{}", suffix(part)))).collect())
}

/// Reads a header's little-endian fields, within the file and the budget.
pub(super) struct Reader<'f> {
    file: BufReader<&'f File>,
    pub(super) position: u64,
    length: u64,
    pub(super) budget: &'f mut Budget,
}

impl<'f> Reader<'f> {
    pub(super) fn new(file: &'f File, length: u64, budget: &'f mut Budget) -> Self {
        Self { file: BufReader::new(file), position: 0, length, budget }
    }

    /// Passes over `size` bytes of data, which errors call `what`.
    pub(super) fn skip(&mut self, size: u64, what: &str) -> Checked<()> {
        self.position = self.position.saturating_add(size);
        let (length, end) = (self.length, self.position);
        require!(end <= length, "the file is truncated: it has {length} bytes, and {what} would end at {end}");
        self.file.seek_relative(size.cast_signed()).map_err(|error| error.to_string())
    }

    /// Accounts for `size` bytes before anything is allocated for them.
    fn claim(&mut self, size: u64) -> Checked<()> {
        self.position = self.position.saturating_add(size);
        require!(
            self.position <= self.length,
            "the file is truncated or damaged: its header runs past its {} bytes",
            self.length
        );
        self.budget.header_bytes.take(size)
    }

    pub(super) fn bytes<const N: usize>(&mut self) -> Checked<[u8; N]> {
        self.claim(N as u64)?;
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes).map_err(|error| error.to_string())?;
        Ok(bytes)
    }

    pub(super) fn u32(&mut self) -> Checked<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Checked<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn name(&mut self) -> Checked<String> {
        self.string(check_name)
    }

    fn string(&mut self, check_size: fn(u64) -> Checked<()>) -> Checked<String> {
        let size = self.u64()?;
        let bytes = self.byte_string(size, check_size)?;
        String::from_utf8(bytes).map_err(|_| format!("the string that ends at byte {} is not UTF-8", self.position))
    }

    pub(super) fn byte_string(&mut self, size: u64, check_size: fn(u64) -> Checked<()>) -> Checked<Vec<u8>> {
        self.claim(size).and_then(|()| check_size(size))?;
        let mut bytes = vec![0; size as usize];
        self.file.read_exact(&mut bytes).map_err(|error| error.to_string())?;
        Ok(bytes)
    }

    fn value(&mut self, kind: u32, depth: usize) -> Checked<Value> {
        Ok(match kind {
            0 => Value::U8(u8::from_le_bytes(self.bytes()?)),
            1 => Value::I8(i8::from_le_bytes(self.bytes()?)),
            2 => Value::U16(u16::from_le_bytes(self.bytes()?)),
            3 => Value::I16(i16::from_le_bytes(self.bytes()?)),
            4 => Value::U32(self.u32()?),
            5 => Value::I32(i32::from_le_bytes(self.bytes()?)),
            6 => Value::F32(f32::from_le_bytes(self.bytes()?)),
            7 => Value::Bool(self.bytes()? != [0]),
            8 => Value::String(self.string(|_| Ok(()))?),
            9 => {
                require!(depth < MAX_NESTING, "arrays are nested more than {MAX_NESTING} deep");
                let (kind, count) = (self.u32()?, self.u64()?);
                self.budget.elements.take(count)?;
                let mut values = Vec::with_capacity(count as usize);
                for _ in 0..count {
                    values.push(self.value(kind, depth + 1)?);
                }
                Value::Array(values)
            }
            10 => Value::U64(self.u64()?),
            11 => Value::I64(i64::from_le_bytes(self.bytes()?)),
            12 => Value::F64(f64::from_le_bytes(self.bytes()?)),
            _ => return Err(format!("the header is damaged: there is no value type {kind}")),
        })
    }

    /// A tensor's description, type number and offset into the data.
    fn tensor(&mut self) -> Checked<(TensorInfo, u32, u64)> {
        let (name, rank) = (self.name()?, self.u32()?);
        require!(rank <= 4, "tensor `{name}` has {rank} axes; the limit is 4");
        let sizes = (0..rank).map(|_| Ok(self.u64()?.try_into().unwrap_or(usize::MAX)));
        let mut shape = sizes.collect::<Checked<Vec<usize>>>()?;
        shape.reverse();
        let type_id = self.u32()?;
        Ok((TensorInfo { name, dtype: DType::with_id(type_id), shape }, type_id, self.u64()?))
    }
}
