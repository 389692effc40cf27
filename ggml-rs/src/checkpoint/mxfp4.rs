//! MXFP4 in safetensors, which has no such type: the values and the scales are two tensors of bytes.

use super::{Checkpoint, Place, TensorInfo};
use crate::memory::zeroed;
use crate::{DType, Result};

/// The bytes of the 32 values that share a scale.
const VALUE_BYTES: usize = 16;

impl Checkpoint {
    /// Replaces each pair of `NAME_blocks` and `NAME_scales` by `NAME`. The tensors must be sorted, and then are not.
    pub(super) fn with_mxfp4_joined(mut self) -> Self {
        let bytes = |name: &str, part: &str| match self.find(&format!("{name}_{part}"))? {
            (TensorInfo { dtype: None, shape, .. }, Place::File { index, extent: Ok(extent) }) => {
                Some((shape, (*index, extent.clone())))
            }
            _ => None,
        };
        let join = |info: &TensorInfo| {
            let name = info.name.strip_suffix("_blocks")?;
            let ((of_values, values), (of_scales, scales)) = (bytes(name, "blocks")?, bytes(name, "scales")?);
            let (blocks, rows) = of_scales.split_last()?;
            let shape = [rows, &[blocks.checked_mul(2 * VALUE_BYTES)?]].concat();
            let fits = of_values.split_last() == Some((&VALUE_BYTES, of_scales));
            fits.then(|| (TensorInfo::new(name, DType::MXFP4, shape), Place::Mxfp4([values, scales])))
        };
        let mut joined: Vec<_> = self.tensors().filter_map(join).collect();
        joined.sort_unstable_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        self.tensors.retain(|(info, _)| {
            let whole = info.name.strip_suffix("_blocks").or(info.name.strip_suffix("_scales"));
            whole.is_none_or(|whole| joined.binary_search_by(|(info, _)| info.name.as_str().cmp(whole)).is_err())
        });
        self.tensors.extend(joined);
        self
    }
}

/// ggml's blocks: the scale, and then values `i` and `i + 16` in one byte. In the file, neighbours share a byte.
pub(super) fn blocks(values: &[u8], scales: &[u8], name: &str) -> Result<Vec<u8>> {
    let mut bytes = zeroed(values.len() + scales.len(), name)?;
    let sources = values.as_chunks::<VALUE_BYTES>().0.iter().zip(scales);
    for (block, (values, &scale)) in bytes.as_chunks_mut::<{ 1 + VALUE_BYTES }>().0.iter_mut().zip(sources) {
        block[0] = scale;
        for at in 0..VALUE_BYTES / 2 {
            let (early, late) = (values[at], values[at + VALUE_BYTES / 2]);
            (block[1 + 2 * at], block[2 + 2 * at]) = (early & 0x0f | late << 4, early >> 4 | late & 0xf0);
        }
    }
    Ok(bytes)
}
