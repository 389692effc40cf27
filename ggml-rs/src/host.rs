//! Tensors in ordinary memory, between a file and a device.

use std::fmt;

use crate::error::{Checked, require};
use crate::memory::{copied, grow, zeroed};
use crate::{DType, Error, Result, ffi};

/// A named, row-major tensor in host memory. This is where a checkpoint's layout is changed to suit a model.
#[derive(Clone, PartialEq)]
pub struct HostTensor {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl HostTensor {
    /// Wraps bytes that are already in `dtype`. The name appears in errors.
    pub fn new(name: impl Into<String>, dtype: DType, shape: impl AsRef<[usize]>, bytes: Vec<u8>) -> Result<Self> {
        let tensor = Self { name: name.into(), dtype, shape: shape.as_ref().to_vec(), bytes };
        tensor.checked(|| {
            let (needed, given) = (dtype.host_size_of(&tensor.shape)?, tensor.bytes.len());
            require!(needed == given, "{dtype} {:?} takes {needed} bytes, not {given}", tensor.shape);
            Ok(())
        })?;
        Ok(tensor)
    }

    /// Copies `values`.
    pub fn from_f32(name: impl Into<String>, shape: impl AsRef<[usize]>, values: &[f32]) -> Result<Self> {
        let name = name.into();
        let bytes = copied(bytemuck::cast_slice(values), &name)?;
        Self::new(name, DType::F32, shape, bytes)
    }

    /// The name given at creation.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of [`Self::bytes`].
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The stored data.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The values, dequantised if need be.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let mut values = zeroed::<f32>(self.shape.iter().product(), &self.name)?;
        self.checked(|| ffi::convert(self.dtype, &self.bytes, DType::F32, bytemuck::cast_slice_mut(&mut values), 1))?;
        Ok(values)
    }

    /// The same values in `dtype`, converted on up to `threads` threads. Values that it cannot hold are an error.
    pub fn convert(self, dtype: DType, threads: usize) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self);
        }
        let mut bytes = zeroed(self.checked(|| dtype.host_size_of(&self.shape))?, &self.name)?;
        self.checked(|| ffi::convert(self.dtype, &self.bytes, dtype, &mut bytes, threads))?;
        Ok(Self { dtype, bytes, ..self })
    }

    /// The same tensor under another name.
    #[must_use]
    pub fn renamed(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The same values in the same order, under another shape.
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::new(self.name, self.dtype, shape, self.bytes)
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of `self`. Quantised data becomes F32 if the last
    /// axis moves.
    pub fn permute(self, axes: impl AsRef<[usize]>) -> Result<Self> {
        let (axes, rank) = (axes.as_ref(), self.shape.len());
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            return Err(Error::tensor(&self.name, format!("of shape {:?} has no axis order {axes:?}", self.shape)));
        }
        if axes.is_sorted() {
            return Ok(self);
        }
        let rows_stay_whole = axes[rank - 1] == rank - 1;
        let source = if self.dtype.is_quantized() && !rows_stay_whole { self.convert(DType::F32, 1)? } else { self };

        // Move the largest pieces that stay whole: rows if they can, else single values.
        let moved = if rows_stay_whole { &axes[..rank - 1] } else { axes };
        let sizes = &source.shape[..moved.len()];
        let piece = source.bytes.len() / sizes.iter().product::<usize>();
        let long = moved.iter().filter(|&&axis| sizes[axis] > 1);
        let walk: Vec<_> = long.map(|&axis| (sizes[axis], sizes[axis + 1..].iter().product())).collect();
        let mut bytes = zeroed(source.bytes.len(), &source.name)?;
        copy_strided(&source.bytes, &mut bytes, &walk, piece);
        Ok(Self { shape: axes.iter().map(|&axis| source.shape[axis]).collect(), bytes, ..source })
    }

    /// Joins tensors along their first axis, under the first one's name. Parts of different types become F32.
    pub fn concat(parts: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut parts = parts.into_iter();
        let mut whole = parts.next().ok_or_else(|| Error::Usage("there are no tensors to join".into()))?;
        for mut part in parts {
            if whole.shape.is_empty() || part.shape.get(1..) != whole.shape.get(1..) {
                let problem = format!("of shape {:?} cannot follow `{}` of {:?}", part.shape, whole.name, whole.shape);
                return Err(Error::tensor(&part.name, problem));
            }
            if part.dtype != whole.dtype {
                (whole, part) = (whole.convert(DType::F32, 1)?, part.convert(DType::F32, 1)?);
            }
            whole.shape[0] += part.shape[0];
            grow(&mut whole.bytes, part.bytes.len(), &whole.name)?;
            whole.bytes.extend_from_slice(&part.bytes);
            whole = Self::new(whole.name, whole.dtype, whole.shape, whole.bytes)?;
        }
        Ok(whole)
    }

    /// Cuts it along `axis` into consecutive parts of the given sizes. No cut may fall inside a quantised block.
    pub fn split(self, axis: usize, sizes: &[usize]) -> Result<Vec<Self>> {
        let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
        if total.is_none() || self.shape.get(axis).copied() != total {
            let problem = format!("of shape {:?} has no parts of {sizes:?} along axis {axis}", self.shape);
            return Err(Error::tensor(&self.name, problem));
        }
        if sizes.len() == 1 {
            return Ok(vec![self]);
        }
        let (stretches, mut start) = (self.shape[..axis].iter().product::<usize>(), 0);
        let part = |&size: &usize| {
            let mut shape = self.shape.clone();
            shape[axis] = size;
            let mut bytes = zeroed(self.checked(|| self.dtype.host_size_of(&shape))?, &self.name)?;
            let length = bytes.len() / stretches;
            for (to, from) in bytes.chunks_mut(length).zip(self.bytes.chunks(self.bytes.len() / stretches)) {
                to.copy_from_slice(&from[start..][..length]);
            }
            start += length;
            Self::new(&self.name, self.dtype, shape, bytes)
        };
        sizes.iter().map(part).collect()
    }

    fn checked<T>(&self, rule: impl FnOnce() -> Checked<T>) -> Result<T> {
        rule().map_err(|problem| Error::tensor(&self.name, format!("is unusable: {problem}")))
    }
}

/// Fills `to` in order. `walk` gives each output axis as its size and its stride in `from`, counted in pieces.
fn copy_strided(from: &[u8], to: &mut [u8], walk: &[(usize, usize)], piece: usize) {
    fn gather<const N: usize>(from: &[u8], to: &mut [u8], stride: usize) {
        for (to, from) in to.as_chunks_mut::<N>().0.iter_mut().zip(from.as_chunks::<N>().0.iter().step_by(stride)) {
            *to = *from;
        }
    }
    match (walk, piece) {
        ([], _) => to.copy_from_slice(&from[..piece]),
        (&[(_, stride)], 2) => gather::<2>(from, to, stride),
        (&[(_, stride)], 4) => gather::<4>(from, to, stride),
        (&[(size, stride), ref inner @ ..], _) => {
            let part = to.len() / size;
            for (index, to) in to.chunks_exact_mut(part).enumerate() {
                copy_strided(&from[index * stride * piece..], to, inner, piece);
            }
        }
    }
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {} {:?}", self.name, self.dtype, self.shape)
    }
}
