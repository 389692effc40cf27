//! Weight files, written from the formats' specifications.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use ggml_rs::{Checkpoint, Result};

use crate::array::Array;

pub fn f32_bytes(array: &Array) -> Vec<u8> {
    array.to_f32().into_iter().flat_map(f32::to_le_bytes).collect()
}

pub fn gguf_string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

pub fn gguf_array(kind: u32, count: u64, elements: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &count.to_le_bytes(), elements].concat()
}

#[derive(Default)]
pub struct Gguf {
    keys: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
    data: Vec<u8>,
    alignment: Option<usize>,
}

impl Gguf {
    pub fn aligned(alignment: u32) -> Self {
        let file = Self { alignment: Some(alignment as usize), ..Self::default() };
        file.key("general.alignment", 4, &alignment.to_le_bytes())
    }

    pub fn key(mut self, name: &str, kind: u32, value: &[u8]) -> Self {
        self.keys.push([&gguf_string(name)[..], &kind.to_le_bytes(), value].concat());
        self
    }

    /// Lists a tensor without adding data. `sizes` begin with the contiguous axis.
    pub fn entry(mut self, name: &str, kind: u32, sizes: &[u64], offset: u64) -> Self {
        let mut entry = gguf_string(name);
        entry.extend((sizes.len() as u32).to_le_bytes());
        entry.extend(sizes.iter().flat_map(|size| size.to_le_bytes()));
        entry.extend(kind.to_le_bytes());
        entry.extend(offset.to_le_bytes());
        self.tensors.push(entry);
        self
    }

    pub fn tensor(mut self, name: &str, kind: u32, sizes: &[u64], data: &[u8]) -> Self {
        let offset = self.data.len().next_multiple_of(self.alignment.unwrap_or(32));
        self.data.resize(offset, 0);
        self.data.extend(data);
        self.entry(name, kind, sizes, offset as u64)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let counts = [self.tensors.len(), self.keys.len()].map(|count| (count as u64).to_le_bytes()).concat();
        let mut file = [&b"GGUF\x03\0\0\0"[..], &counts, &self.keys.concat(), &self.tensors.concat()].concat();
        file.resize(file.len().next_multiple_of(self.alignment.unwrap_or(32)), 0);
        [file, self.data.clone()].concat()
    }
}

pub fn with_header(json: &str, data: &[u8]) -> Vec<u8> {
    [&(json.len() as u64).to_le_bytes(), json.as_bytes(), data].concat()
}

/// Each tensor is a name, a type, a shape and its data.
pub fn safetensors(tensors: &[(&str, &str, &[usize], &[u8])]) -> Vec<u8> {
    let (mut json, mut data) = (String::from(r#"{"__metadata__":{"format":"pt"}"#), Vec::new());
    for (name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        json += &format!(r#","{name}":{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":{offsets:?}}}"#);
        data.extend_from_slice(bytes);
    }
    with_header(&(json + "}"), &data)
}

pub fn put(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    fs::write(&path, bytes).unwrap();
    path
}

/// Opens `bytes` as a file, and reads every tensor of a known type.
pub fn read_all(bytes: &[u8]) -> Result<usize> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let checkpoint = Checkpoint::open(&file)?;
    let known = checkpoint.tensors().filter(|info| info.dtype.is_some());
    known.map(|info| Ok(checkpoint.read(&info.name)?.to_f32()?.len())).sum()
}

/// Every truncation must be an error. An edit of one header byte may pass, but cannot yield more data than there is.
pub fn damage(file: &[u8], header: usize) {
    let count = read_all(file).unwrap();
    for length in 0..file.len() {
        assert!(read_all(&file[..length]).is_err(), "the first {length} bytes were accepted");
    }
    let mut refused = 0;
    for (at, &byte) in file[..header].iter().enumerate() {
        for edit in [0, 0x7f, 0xff, b'9', byte ^ 1, byte ^ 0x20, byte.wrapping_add(1)] {
            match read_all(&[&file[..at], &[edit], &file[at + 1..]].concat()) {
                Ok(found) => assert!(found <= 2 * count, "byte {at} as {edit} gave {found} values"),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > header, "only {refused} edits were noticed");
}
