//! The tensors in a `torch.save` file: a zip archive with a pickle that describes them, and a member for each storage.

use std::io::{Cursor, Read};

use ggml_rs::{DType, HostTensor};
use zip::ZipArchive;

use super::pickle::{Object, Parsed, Pickle, Place};

/// A voice's has 300.
const MAX_PICKLE_BYTES: usize = 64 << 10;

pub(super) struct Saved<'b> {
    archive: ZipArchive<Cursor<&'b [u8]>>,
    size: usize,
    /// The folder that all members are in, with its slash.
    folder: String,
    pickle: Vec<u8>,
}

pub(super) struct Tensor {
    pub(super) shape: Vec<usize>,
    /// `None` for 64-bit integers.
    dtype: Option<DType>,
    bytes: Vec<u8>,
}

impl<'b> Saved<'b> {
    pub(super) fn open(bytes: &'b [u8]) -> Parsed<Self> {
        let archive =
            ZipArchive::new(Cursor::new(bytes)).map_err(|error| format!("it is not a zip archive: {error}"))?;
        let folder = archive.file_names().find_map(|name| Some(name.ok()?.strip_suffix("data.pkl")?.to_owned()));
        let folder = folder.ok_or("it has no data.pkl")?;
        let mut saved = Self { archive, size: bytes.len(), folder, pickle: Vec::new() };
        saved.pickle = saved.member("data.pkl", MAX_PICKLE_BYTES)?;
        match saved.member("byteorder", 16) {
            Ok(order) if order != b"little" => Err("it was saved on a big-endian machine".into()),
            _ => Ok(saved),
        }
    }

    /// The tensor under `key` in the saved dictionary.
    pub(super) fn tensor(&mut self, key: &str) -> Parsed<Tensor> {
        let (pickle, top) = Pickle::parse(&self.pickle)?;
        let Object::Dictionary(items) = &pickle.objects[top] else { return Err("it is not a dictionary".into()) };
        let item = items.as_chunks().0.iter().find(|&&[name, _]| pickle.objects[name] == Object::Text(key));
        let &[_, value] = item.ok_or_else(|| format!("it has no `{key}`"))?;
        let Described { dtype, member, shape, extent } =
            describe(&pickle, value).ok_or_else(|| format!("`{key}` is not a plain, contiguous tensor"))?;
        let storage = self.member(&member, self.size)?;
        let bytes = storage.get(extent).ok_or_else(|| format!("`{key}` is larger than its storage"))?;
        Ok(Tensor { shape, dtype, bytes: bytes.into() })
    }

    fn member(&mut self, name: &str, most: usize) -> Parsed<Vec<u8>> {
        let (mut bytes, unreadable) = (Vec::new(), |error: &dyn std::fmt::Display| format!("its {name:.40}: {error}"));
        let member = self.archive.by_name(&format!("{}{name}", self.folder)).map_err(|error| unreadable(&error))?;
        member.take(most as u64 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(&error))?;
        if bytes.len() > most { Err(unreadable(&format_args!("it has over {most} bytes"))) } else { Ok(bytes) }
    }
}

struct Described {
    dtype: Option<DType>,
    member: String,
    shape: Vec<usize>,
    /// The bytes of the member that hold the values.
    extent: std::ops::Range<usize>,
}

/// Reads `_rebuild_tensor_v2(("storage", type, member, device, size), offset, shape, strides, ..)`.
fn describe(pickle: &Pickle, tensor: Place) -> Option<Described> {
    let object = |place: Place| &pickle.objects[place];
    let tuple = |place| if let Object::Tuple(items) = object(place) { Some(&items[..]) } else { None };
    let number = |place| if let Object::Number(number) = object(place) { Some(*number) } else { None };
    let numbers = |place| tuple(place)?.iter().map(|&item| number(item)).collect::<Option<Vec<_>>>();

    let &Object::Call(function, arguments) = object(tensor) else { return None };
    let &[storage, offset, shape, strides, ..] = tuple(arguments)? else { return None };
    let &[_, kind, member, ..] = tuple(storage)? else { return None };
    let (Object::Name("_rebuild_tensor_v2"), Object::Text(member)) = (object(function), object(member)) else {
        return None;
    };
    let (dtype, bytes) = match object(kind) {
        Object::Name("FloatStorage") => (Some(DType::F32), 4),
        Object::Name("HalfStorage") => (Some(DType::F16), 2),
        Object::Name("BFloat16Storage") => (Some(DType::BF16), 2),
        Object::Name("LongStorage") => (None, 8),
        _ => return None,
    };
    let (offset, shape, strides) = (number(offset)?, numbers(shape)?, numbers(strides)?);
    if shape.len() > 4 || shape.len() != strides.len() {
        return None;
    }
    let dense = |count: usize, (&size, stride)| count.checked_mul(size).filter(|_| size == 1 || stride == count);
    let count = shape.iter().zip(strides).rev().try_fold(1, dense)?;
    let extent = offset.checked_mul(bytes)?..offset.checked_add(count)?.checked_mul(bytes)?;
    Some(Described { dtype, member: format!("data/{member}"), shape, extent })
}

impl Tensor {
    pub(super) fn floats(self) -> Option<Vec<f32>> {
        HostTensor::new("a voice", self.dtype?, self.shape, self.bytes).ok()?.to_f32().ok()
    }

    pub(super) fn integers(self) -> Option<Vec<i64>> {
        self.dtype.is_none().then(|| self.bytes.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)).collect())
    }
}
