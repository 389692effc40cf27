//! How a matrix lies in memory for the kernels.
//!
//! Rows come in panels, the last filled up with zeros. A panel interleaves its rows a few bytes at a time, so that one
//! load gives each lane the same field of a different row. Products then read memory in one straight line, and never
//! sum across lanes. No bit changes: the field at `offset` of row `lane` is at `offset * panel_rows + lane * size`.

use std::ops::Range;

use super::Isa;
use super::formats::PART;
use super::rounding::Rounded;
use crate::DType;

/// Keeps each thread's copy of the activations small. Wider matrices are left to ggml.
const MAX_INPUTS: usize = 1 << 17;

/// A matrix's type and shape, and the instruction set that it is laid out for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packing {
    pub(super) isa: Isa,
    pub(crate) dtype: DType,
    pub(crate) outputs: usize,
    pub(crate) inputs: usize,
}

impl Packing {
    /// `None` if no kernel takes such a matrix. Its rows divide into the type's blocks.
    pub(crate) fn new(isa: Isa, dtype: DType, [outputs, inputs]: [usize; 2]) -> Option<Self> {
        let is_paired = dtype != DType::BF16 || inputs.is_multiple_of(2);
        (short_fields(dtype).is_some() && is_paired && inputs <= MAX_INPUTS).then_some(Self {
            isa,
            dtype,
            outputs,
            inputs,
        })
    }

    pub(super) fn panel_rows(&self) -> usize {
        self.isa.lanes() * if self.dtype.is_quantized() { 1 } else { 2 }
    }

    pub(crate) fn panels(&self) -> usize {
        self.outputs.div_ceil(self.panel_rows())
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.inputs / self.dtype.block().0 * self.dtype.block().1
    }

    pub(crate) fn panel_bytes(&self) -> usize {
        self.panel_rows() * self.row_bytes()
    }

    /// Of all its panels.
    pub(crate) fn bytes(&self) -> usize {
        self.panels() * self.panel_bytes()
    }

    /// The floats that hold one row of its input, [rounded](super::rounding).
    pub(crate) fn rounded_width(&self) -> usize {
        self.inputs / PART * size_of::<Rounded>() / size_of::<f32>()
    }

    /// Fills a `panel` of zeros from its rows in ggml's layout, of which the last panel may have too few.
    pub(crate) fn pack_panel(&self, rows: &[u8], panel: &mut [u8]) {
        let (lanes, row_bytes) = (self.panel_rows(), self.row_bytes());
        for (start, fields, size) in self.runs() {
            let packed = &mut panel[start * lanes..][..fields * size * lanes];
            for (lane, row) in rows.chunks_exact(row_bytes).enumerate() {
                let (from, to) = (&row[start..][..fields * size], &mut packed[lane * size..]);
                match size {
                    1 => scatter::<1>(from, to, lanes),
                    2 => scatter::<2>(from, to, lanes),
                    _ => scatter::<4>(from, to, lanes),
                }
            }
        }
    }

    /// Copies one row of a packed matrix back into ggml's layout.
    pub(crate) fn unpack_row(&self, matrix: &[u8], index: usize, row: &mut [u8]) {
        let lanes = self.panel_rows();
        let panel = &matrix[index / lanes * self.panel_bytes()..];
        for (start, fields, size) in self.runs() {
            for offset in (start..).step_by(size).take(fields) {
                row[offset..][..size].copy_from_slice(&panel[offset * lanes + index % lanes * size..][..size]);
            }
        }
    }

    /// A row as runs of fields of one size: where each starts, how many it has, and their size.
    fn runs(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let block = if self.dtype.is_quantized() { self.dtype.block().1 } else { FLOAT_RUN };
        let (short, row_bytes) = (short_fields(self.dtype).unwrap_or_default(), self.row_bytes());
        let of_block = [(0, short.start, 4), (short.start, short.end, short.len().clamp(1, 2)), (short.end, block, 4)];
        let runs = (0..row_bytes).step_by(block).flat_map(move |at| {
            of_block.map(|(start, end, size)| {
                (at + start, (at + end).min(row_bytes).saturating_sub(at + start) / size, size)
            })
        });
        runs.filter(|&(_, fields, _)| fields > 0)
    }
}

/// The bytes of a row of floats that are packed at a time.
const FLOAT_RUN: usize = 256;

/// The bytes of a block that hold F16 values, or its one byte of a scale. All others move four at a time.
fn short_fields(dtype: DType) -> Option<Range<usize>> {
    Some(match dtype {
        DType::F32 | DType::BF16 => 0..0,
        DType::F16 => 0..FLOAT_RUN,
        DType::Q4_0 | DType::Q5_0 | DType::Q8_0 => 0..2,
        DType::Q4_1 | DType::Q5_1 | DType::Q4_K | DType::Q5_K => 0..4,
        DType::Q6_K => 208..210,
        DType::MXFP4 => 0..1,
        _ => return None,
    })
}

fn scatter<const SIZE: usize>(from: &[u8], to: &mut [u8], stride: usize) {
    let to = to.as_chunks_mut::<SIZE>().0;
    for (at, field) in from.as_chunks::<SIZE>().0.iter().enumerate() {
        to[at * stride] = *field;
    }
}
