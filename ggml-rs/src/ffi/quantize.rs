//! Conversion between storage types, with ggml's own quantisers.

use ggml_sys as sys;

use crate::DType;
use crate::error::{Checked, require};
use crate::threads::share_out;

/// Values converted at a time: a multiple of every block size that stays in cache.
const PIECE: usize = 1 << 16;

/// Every type but F32 and BF16 stores values or scales in F16.
const F16_MAX: f32 = 65504.0;

/// Anything larger rounds to infinity in BF16.
const BF16_MAX: f32 = f32::from_bits(0x7f7f_7fff);

/// Converts `source` into `target`, which must hold the same number of values in whole blocks.
pub(crate) fn convert(from: DType, source: &[u8], to: DType, target: &mut [u8], threads: usize) -> Checked<()> {
    require!(DType::WRITABLE.contains(&to), "{to} can be read, but not made");
    let piece_bytes = |dtype: DType| PIECE / dtype.block().0 * dtype.block().1;
    let pieces = source.chunks(piece_bytes(from)).zip(target.chunks_mut(piece_bytes(to)));
    let outcomes = share_out(pieces, threads, |pieces| {
        let mut scratch = Scratch::default();
        for (source, target) in pieces {
            scratch.convert(from, source, to, target)?;
        }
        Ok(())
    });
    outcomes.into_iter().collect()
}

/// Fills `values` from the blocks at the start of `blocks`. It panics unless those are whole, and enough.
pub(super) fn dequantize(dtype: DType, blocks: &[u32], values: &mut [f32]) {
    let (block_values, block_bytes) = dtype.block();
    assert!(
        values.len().is_multiple_of(block_values) && values.len() / block_values * block_bytes <= size_of_val(blocks)
    );
    // SAFETY: every `DType` has an entry in ggml's static table, and both slices are aligned and long enough.
    unsafe {
        match (*sys::ggml_get_type_traits(dtype.id())).to_float {
            Some(to_float) => to_float(blocks.as_ptr().cast(), values.as_mut_ptr(), values.len() as i64),
            None => values.copy_from_slice(bytemuck::cast_slice(&blocks[..values.len()])),
        }
    }
}

/// Aligned copies, since bytes from a file need not be.
#[derive(Default)]
struct Scratch {
    values: Vec<f32>,
    blocks: Vec<u32>,
}

impl Scratch {
    fn convert(&mut self, from: DType, source: &[u8], to: DType, target: &mut [u8]) -> Checked<()> {
        let count = source.len() / from.block().1 * from.block().0;
        require!(from.size_of(&[count])? == source.len() && to.size_of(&[count])? == target.len(), "sizes differ");
        self.values.resize(count, 0.0);
        self.blocks.resize(source.len().max(target.len()).div_ceil(4), 0);

        bytemuck::cast_slice_mut(&mut self.blocks)[..source.len()].copy_from_slice(source);
        dequantize(from, &self.blocks, &mut self.values);
        if to == DType::F32 {
            target.copy_from_slice(bytemuck::cast_slice(&self.values));
            return Ok(());
        }

        let limit = if to == DType::BF16 { BF16_MAX } else { F16_MAX };
        let fits = |value: &f32| value.abs() <= limit;
        if !self.values.iter().fold(true, |all, value| all & fits(value)) {
            let value = self.values.iter().find(|value| !fits(value)).unwrap_or(&f32::NAN);
            return Err(format!("it holds the value {value}, which {to} cannot store"));
        }
        // SAFETY: one row of `count` finite values in whole blocks, and `blocks` has room for the result. No writable
        // type needs an importance matrix.
        unsafe {
            let (values, blocks) = (self.values.as_ptr(), self.blocks.as_mut_ptr().cast());
            sys::ggml_quantize_chunk(to.id(), values, blocks, 0, 1, count as i64, std::ptr::null());
        }
        target.copy_from_slice(&bytemuck::cast_slice(&self.blocks)[..target.len()]);
        Ok(())
    }
}

/// A type of a GGUF that is no [`DType`]: by ggml's name too, if it has one.
pub(crate) fn type_name(id: u32) -> String {
    // SAFETY: each number below the count has an entry in ggml's static table, whose name is null or terminated.
    let name = (id < sys::GGML_TYPE_COUNT).then(|| unsafe { super::string(sys::ggml_type_name(id as _)) });
    name.filter(|name| !name.is_empty())
        .map_or(format!("number {id}"), |name| format!("{} (number {id})", name.to_uppercase()))
}
