//! The memory that a checkpoint's weights will take on a device, from its header alone.

use std::collections::BTreeMap;

use bytesize::ByteSize;

use crate::{Checkpoint, DType, Device, Error, Result, TensorInfo};

/// What a model does with a tensor, for [`Loader::check_room`](crate::Loader::check_room).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It is loaded as a matrix, or as an F32 weight if it has one axis.
    Matrix,
    /// It is a stack of matrices.
    Experts,
    /// It stays F32, whatever its axes.
    Weight,
    /// It is an embedding or an output head, and gets the [finer](DType::finer) type.
    Table,
    /// It is not loaded.
    Unused,
}

/// The types to suggest, finest first.
const LADDER: [DType; 7] = [DType::F16, DType::Q8_0, DType::Q6_K, DType::Q5_K, DType::Q4_K, DType::Q3_K, DType::Q2_K];

/// A suggested type leaves this share of its weights' size for caches and compute buffers.
const HEADROOM: f64 = 0.125;

/// The type that a matrix with rows of `row` values gets when `target` is asked for.
pub(crate) fn converted_type(stored: DType, row: usize, target: Option<DType>) -> DType {
    target
        .filter(|target| !(target.is_quantized() && stored.is_quantized()))
        .map_or(stored, |target| target.fitting(row))
}

/// `mixture` has the types of the tensors that do not follow `target`.
pub(crate) fn weight_bytes(
    checkpoint: &Checkpoint,
    target: Option<DType>,
    mixture: &BTreeMap<String, DType>,
    role: &dyn Fn(&str) -> Role,
) -> u64 {
    let bytes = |info: &TensorInfo| {
        let count = info.shape.iter().product::<usize>();
        // Experts are a stack of matrices, and a convolution's kernel is one.
        let is_stack = role(&info.name) == Role::Experts;
        let row = if is_stack { *info.shape.last()? } else { count.checked_div(*info.shape.first()?)? };
        let own = mixture.get(&info.name).copied();
        let dtype = match role(&info.name) {
            Role::Unused => return None,
            Role::Weight => DType::F32,
            _ if info.shape.len() == 1 => DType::F32,
            Role::Matrix | Role::Experts => converted_type(info.dtype?, row, own.or(target)),
            Role::Table => converted_type(info.dtype?, row, own.or(target.map(DType::finer))),
        };
        let (values, bytes) = dtype.block();
        Some((count / values) as u64 * bytes as u64)
    };
    checkpoint.tensors().filter_map(bytes).sum()
}

/// Fails if the `needed` bytes of weights do not fit.
pub(crate) fn check_room(
    checkpoint: &Checkpoint,
    device: &Device,
    needed: u64,
    role: &dyn Fn(&str) -> Role,
) -> Result<()> {
    let memories = device.members().iter().map(Device::memory).collect::<Result<Vec<_>>>()?;
    let available = memories.iter().map(|memory| memory.available).sum();
    // A total of zero means that the back end does not know.
    if needed <= available || memories.iter().any(|memory| memory.total == 0) {
        return Ok(());
    }
    let sizes = LADDER.map(|dtype| (dtype, weight_bytes(checkpoint, Some(dtype), &BTreeMap::new(), role)));
    let with_room = sizes.iter().find(|&&(_, bytes)| bytes as f64 * (1.0 + HEADROOM) <= available as f64);
    let is_quantized = checkpoint.tensors().any(|info| info.dtype.is_some_and(DType::is_quantized));
    let advice = match with_room.or(sizes.iter().rfind(|&&(_, bytes)| bytes <= available)) {
        Some(&(dtype, bytes)) => format!("; quantised with `--isq {dtype}` it needs {:.2}", ByteSize(bytes)),
        None if is_quantized => "; the file is quantised already, so use one of a smaller type or model".into(),
        None => "; no `--isq` type makes it fit".into(),
    };
    let what = format!("the model {}", checkpoint.path().display());
    Err(Error::OutOfMemory { what, device: device.name().into(), needed, available, advice })
}
