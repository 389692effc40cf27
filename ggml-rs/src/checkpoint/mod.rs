//! Weight files, reduced to named tensors and metadata. Every size is checked against the file when it is opened.

mod folder;
mod gguf;
mod gguf_writer;
mod limits;
mod mxfp4;
mod safetensors;
mod value;
mod whisper_cpp;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub use gguf_writer::write_gguf;
pub use value::Value;

use self::limits::Budget;
use crate::memory::{copied, zeroed};
use crate::{DType, Device, Error, HostTensor, Loader, Result};

/// A tensor's description.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The name in the file.
    pub name: String,
    /// The type, or `None` for one that this crate cannot read.
    pub dtype: Option<DType>,
    /// The size of each axis, in PyTorch's order.
    pub shape: Vec<usize>,
}

impl TensorInfo {
    /// A description for [`write_gguf`].
    pub fn new(name: impl Into<String>, dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        Self { name: name.into(), dtype: Some(dtype), shape: shape.as_ref().to_vec() }
    }
}

/// What a format's parser finds in one file.
struct Header {
    metadata: BTreeMap<String, Value>,
    tensors: Vec<(TensorInfo, Extent)>,
}

/// Where a tensor's bytes are in its file, or the name of its unreadable type. Plain bytes have a place and no [`DType`].
type Extent = Result<std::ops::Range<u64>, String>;

#[derive(Debug)]
enum Place {
    File {
        index: usize,
        extent: Extent,
    },
    Memory(Box<HostTensor>),
    /// The file and the place of the values, and of the scales.
    Mxfp4([(usize, std::ops::Range<u64>); 2]),
}

/// An open set of weight files. Tensors are read when they are asked for.
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    files: Vec<(PathBuf, Mutex<File>)>,
    metadata: BTreeMap<String, Value>,
    /// In the order of their names.
    tensors: Vec<(TensorInfo, Place)>,
    data_bytes: u64,
    is_gguf: bool,
}

impl Checkpoint {
    /// Opens a GGUF (the first file, if it is split), a safetensors file, a `*.safetensors.index.json`, or a folder that
    /// holds one of those. Files are recognised by their contents.
    ///
    /// The bytes `NAME_blocks` and `NAME_scales` of safetensors appear as one tensor `NAME` in MXFP4.
    ///
    /// It also opens whisper.cpp's `ggml-*.bin`, whose `general.architecture` is `whisper.cpp`. Its sizes become keys such as
    /// `whisper.n_vocab`, and its vocabulary `whisper.tokens`, with each byte as the character of that number.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let main = if path.is_dir() { folder::main_file(path)? } else { path.to_owned() };
        let (mut checkpoint, mut budget) = (Self::empty(path), Budget::default());
        let others = if folder::is_index(&main) {
            folder::shards(&main)?
        } else {
            checkpoint.add_file(&main, &mut budget)?;
            gguf::other_parts(&main, &checkpoint.metadata)?
        };
        others.iter().try_for_each(|file| checkpoint.add_file(file, &mut budget))?;
        checkpoint.sorted()?.with_mxfp4_joined().sorted()
    }

    /// Holds tensors that were parsed elsewhere, so that a [`Loader`] can check and upload them. Errors name `origin`.
    pub fn from_tensors(origin: impl AsRef<Path>, tensors: impl IntoIterator<Item = HostTensor>) -> Result<Self> {
        let mut checkpoint = Self::empty(origin.as_ref());
        for tensor in tensors {
            checkpoint.data_bytes += tensor.bytes().len() as u64;
            let info = TensorInfo::new(tensor.name(), tensor.dtype(), tensor.shape());
            checkpoint.tensors.push((info, Place::Memory(Box::new(tensor))));
        }
        checkpoint.sorted()
    }

    /// A loader that uploads this checkpoint's tensors to `device`. It keeps each matrix in its stored type.
    pub fn loader(&self, device: &Device) -> Loader<'_> {
        Loader::new(self, device)
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The files that hold the tensors.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(path, _)| path.as_path())
    }

    /// Whether the files are GGUF.
    pub fn is_gguf(&self) -> bool {
        self.is_gguf
    }

    /// A GGUF's keys and values, or the strings in a safetensors header.
    pub fn metadata(&self) -> &BTreeMap<String, Value> {
        &self.metadata
    }

    /// Every tensor, in the order of their names.
    pub fn tensors(&self) -> impl Iterator<Item = &TensorInfo> {
        self.tensors.iter().map(|(info, _)| info)
    }

    /// One tensor's description.
    pub fn tensor(&self, name: &str) -> Option<&TensorInfo> {
        self.find(name).map(|(info, _)| info)
    }

    /// The size of all readable tensors together.
    pub fn data_bytes(&self) -> u64 {
        self.data_bytes
    }

    /// Reads one tensor into memory.
    pub fn read(&self, name: &str) -> Result<HostTensor> {
        let missing = || Error::tensor(name, format!("is missing from {}", self.path.display()));
        let (info, place) = self.find(name).ok_or_else(missing)?;
        let (index, extent) = match place {
            Place::Memory(held) => {
                return HostTensor::new(name, held.dtype(), held.shape(), copied(held.bytes(), name)?);
            }
            Place::Mxfp4([values, scales]) => {
                let [values, scales] = [values, scales].map(|(index, extent)| self.read_bytes(*index, extent, name));
                return HostTensor::new(name, DType::MXFP4, &info.shape, mxfp4::blocks(&values?, &scales?, name)?);
            }
            Place::File { index, extent } => (*index, extent),
        };
        let (Some(dtype), Ok(extent)) = (info.dtype, extent) else {
            let (found, known) = (extent.as_ref().err().map_or("U8", String::as_str), DType::ALL);
            let path = &self.files[index].0;
            return Err(Error::tensor(name, format!("in {} has type {found}, not one of {known:?}", path.display())));
        };
        HostTensor::new(name, dtype, &info.shape, self.read_bytes(index, extent, name)?)
    }

    fn read_bytes(&self, index: usize, extent: &std::ops::Range<u64>, name: &str) -> Result<Vec<u8>> {
        let (path, file) = &self.files[index];
        let mut bytes = zeroed((extent.end - extent.start) as usize, name)?;
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(extent.start)).and_then(|_| file.read_exact(&mut bytes)).map_err(Error::io(path))?;
        Ok(bytes)
    }

    fn empty(path: &Path) -> Self {
        let (metadata, tensors) = (BTreeMap::new(), Vec::new());
        Self { path: path.to_owned(), files: Vec::new(), metadata, tensors, data_bytes: 0, is_gguf: false }
    }

    fn find(&self, name: &str) -> Option<&(TensorInfo, Place)> {
        self.tensors.binary_search_by(|(info, _)| info.name.as_str().cmp(name)).ok().map(|at| &self.tensors[at])
    }

    fn add_file(&mut self, path: &Path, budget: &mut Budget) -> Result<()> {
        let (mut file, length) = open_file(path)?;
        let mut start = Vec::new();
        file.by_ref().take(64).read_to_end(&mut start).and_then(|_| file.rewind()).map_err(Error::io(path))?;
        let was_gguf = std::mem::replace(&mut self.is_gguf, start.starts_with(b"GGUF"));
        let header = match start.get(8) {
            _ if self.is_gguf => gguf::parse(&file, length, budget),
            _ if start.starts_with(whisper_cpp::MAGIC) => whisper_cpp::parse(&file, length, budget),
            Some(b'{') => safetensors::parse(&file, length, budget),
            _ => Err(describe_foreign(&start)),
        };
        let header = header.map_err(|problem| Error::format(path, problem))?;
        if !self.files.is_empty() && was_gguf != self.is_gguf {
            return Err(Error::format(path, "the checkpoint mixes GGUF and safetensors files"));
        }

        for (key, value) in header.metadata {
            self.metadata.entry(key).or_insert(value);
        }
        for (info, extent) in header.tensors {
            if let Ok(extent) = &extent {
                if extent.end > length {
                    let (name, end) = (&info.name, extent.end);
                    let problem = format!("the file is truncated: it has {length} bytes, and `{name}` ends at {end}");
                    return Err(Error::format(path, problem));
                }
                self.data_bytes += extent.end - extent.start;
            }
            self.tensors.push((info, Place::File { index: self.files.len(), extent }));
        }
        self.files.push((path.to_owned(), Mutex::new(file)));
        Ok(())
    }

    fn sorted(mut self) -> Result<Self> {
        self.tensors.sort_unstable_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        match self.tensors.windows(2).find(|pair| pair[0].0.name == pair[1].0.name) {
            Some(twice) => Err(Error::format(&self.path, format!("tensor `{}` appears twice", twice[0].0.name))),
            None => Ok(self),
        }
    }
}

/// An ordinary file and its length. Opening a pipe could block for ever, and a device has no length.
fn open_file(path: &Path) -> Result<(File, u64)> {
    let metadata = fs::metadata(path).map_err(Error::io(path))?;
    if !metadata.is_file() {
        return Err(Error::format(path, "this is not a file"));
    }
    Ok((File::open(path).map_err(Error::io(path))?, metadata.len()))
}

/// Says what a file is instead, for the mix-ups that people meet.
fn describe_foreign(start: &[u8]) -> String {
    let hint = match start {
        [] => ": it is empty",
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => ": it looks like a zip archive or a PyTorch pickle",
        _ if start.starts_with(b"version https://git-lfs") => ": it is a Git LFS pointer, so run `git lfs pull`",
        _ if start.trim_ascii_start().starts_with(b"<") => ": it looks like a web page",
        _ => "",
    };
    format!("this is not a GGUF or safetensors file{hint}")
}
