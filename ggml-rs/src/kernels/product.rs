//! `activation(x) @ matrixᵀ + bias + residual`, as a linear layer or a convolution.

use super::simd::Simd;
use super::{Activation, Isa, Packing, Rows, Worker, float, formats, winograd, with_simd};
use crate::DType;

/// The rows of the input that one row of the result reads: `taps` of them, after `before` rows of zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub(crate) taps: usize,
    pub(crate) dilation: usize,
    pub(crate) before: usize,
}

impl Window {
    /// A linear layer's.
    pub(crate) const ONE_ROW: Self = Self { taps: 1, dilation: 1, before: 0 };

    /// How far the last tap is from the first.
    pub(super) fn reach(self) -> usize {
        (self.taps - 1) * self.dilation
    }

    /// Whether a kernel convolves with such a matrix. A longer reach would have each task copy mostly its neighbours' rows.
    pub(crate) fn suits(self, packing: &Packing) -> bool {
        matches!(packing.dtype, DType::F32 | DType::F16) && (self.taps - 1).saturating_mul(self.dilation) <= 512
    }
}

/// The rows of a larger result that a product computes. Each `sharing` consecutive ones have one row of the input.
#[derive(Clone, Copy)]
pub(crate) struct Picked<'d> {
    pub(super) rows: &'d [usize],
    pub(super) sharing: usize,
}

/// The result is dense, with `rows` rows of the matrix's outputs, unless those are picked.
#[derive(Clone, Copy)]
pub(crate) struct Product<'d> {
    pub(crate) packing: Packing,
    pub(crate) matrix: &'d [u8],
    pub(crate) x: Rows<'d>,
    pub(crate) activation: Activation<'d>,
    /// [`Window::ONE_ROW`], or one that [suits](Window::suits) the matrix.
    pub(crate) window: Window,
    pub(crate) rows: usize,
    /// Only with [`Window::ONE_ROW`] and no residual.
    pub(crate) picked: Option<Picked<'d>>,
    pub(crate) bias: Option<&'d [f32]>,
    pub(crate) residual: Option<Rows<'d>>,
}

impl Product<'_> {
    /// Computes one thread's share.
    pub(crate) fn run(&self, worker: &mut Worker) {
        let multiply = match self.packing.dtype {
            DType::F32 => Self::run_floats::<float::F32>,
            DType::F16 => Self::run_floats::<float::F16>,
            DType::BF16 => Self::run_bf16,
            DType::Q4_0 => Self::run_quantized::<formats::Q4_0>,
            DType::Q4_1 => Self::run_quantized::<formats::Q4_1>,
            DType::Q5_0 => Self::run_quantized::<formats::Q5_0>,
            DType::Q5_1 => Self::run_quantized::<formats::Q5_1>,
            DType::Q8_0 => Self::run_quantized::<formats::Q8_0>,
            DType::Q4_K => Self::run_quantized::<formats::Q4_K>,
            DType::Q5_K => Self::run_quantized::<formats::Q5_K>,
            DType::Q6_K => Self::run_quantized::<formats::Q6_K>,
            DType::MXFP4 => Self::run_quantized::<formats::MXFP4>,
            other => unreachable!("{other} is never packed"),
        };
        multiply(self, worker);
    }

    fn run_floats<E: float::Element>(&self, worker: &mut Worker) {
        with_simd!(self.packing.isa, |s| match winograd::tile_rows(self) {
            Some(tile_rows) => winograd::convolve(s, self, tile_rows, worker),
            None => float::multiply::<_, E>(s, self, worker),
        })
    }

    fn run_bf16(&self, worker: &mut Worker) {
        #[cfg(target_arch = "x86_64")]
        if let Isa::Avx512(s) = self.packing.isa
            && let Some(s) = s.with_bf16()
        {
            return float::multiply::<_, float::Bf16Pair>(s, self, worker);
        }
        self.run_floats::<float::Bf16Pair>(worker);
    }

    fn run_quantized<F: formats::Format>(&self, worker: &mut Worker) {
        match self.packing.isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(s) => super::quantized::multiply::<_, F>(s, self, worker),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(s) => super::quantized::multiply::<_, F>(s, self, worker),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(level) => super::quantized_neon::multiply::<F>(level, self, worker),
        }
    }

    #[inline(always)]
    pub(super) fn input_row(&self, row: usize) -> usize {
        self.picked.map_or(row, |picked| picked.rows[row] / picked.sharing)
    }

    #[inline(always)]
    fn result_row(&self, row: usize) -> usize {
        self.picked.map_or(row, |picked| picked.rows[row])
    }

    /// One vector's worth of a row of the result, or less at the row's end.
    ///
    /// # Safety
    /// The row and the column's panel are those of one of the worker's tasks.
    #[inline(always)]
    pub(super) unsafe fn lanes<'w, S: Simd>(&self, worker: &'w mut Worker, row: usize, column: usize) -> &'w mut [f32] {
        let (start, outputs) = (self.result_row(row) * self.packing.outputs, self.packing.outputs);
        // SAFETY: the caller's promise; the range ends with the vector or the row.
        unsafe { worker.result(start + column.min(outputs)..start + (column + S::LANES).min(outputs)) }
    }

    /// Whether the input and the result are worth fetching ahead.
    #[inline(always)]
    pub(super) fn outgrows_caches(&self) -> bool {
        self.rows * self.packing.outputs > 1 << 19
    }

    /// Starts to fetch what [`Self::finish`] will touch.
    #[inline(always)]
    pub(super) fn expect<S: Simd>(&self, s: S, worker: &Worker, row: usize, column: usize) {
        s.prefetch(worker.address(self.result_row(row) * self.packing.outputs + column));
        if let Some(residual) = self.residual {
            s.prefetch(residual.address(row, column));
        }
    }

    /// Stores complete sums.
    ///
    /// # Safety
    /// As for [`Self::lanes`].
    #[inline(always)]
    pub(super) unsafe fn finish<S: Simd>(
        &self,
        s: S,
        worker: &mut Worker,
        row: usize,
        column: usize,
        mut sums: S::Floats,
    ) {
        let column = column.min(self.packing.outputs);
        if let Some(bias) = self.bias {
            sums = s.add(sums, s.load_some(&bias[column..]));
        }
        if let Some(residual) = self.residual {
            sums = s.add(sums, s.load_some(&residual.row(row)[column..]));
        }
        // SAFETY: the caller's promise.
        s.store_some(sums, unsafe { self.lanes::<S>(worker, row, column) });
    }
}

/// Fetches weights before they are needed, which keeps more reads in flight than the processor would by itself.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    address: *const u8,
    /// How far it moves for each 64 bytes that are read.
    pace: usize,
}

impl Ahead {
    /// For one of several passes over `weights`, after which as many bytes at `next` are read.
    ///
    /// A single pass fetches just ahead of itself. Several each fetch their share of what comes next.
    pub(super) fn new(weights: &[u8], next: *const u8, pass: usize, passes: usize) -> Self {
        const DISTANCE: usize = 8192;
        match passes {
            1 => Self { address: weights.as_ptr().wrapping_add(DISTANCE), pace: 64 },
            _ => Self { address: next.wrapping_add(weights.len() / passes * pass), pace: 64usize.div_ceil(passes) },
        }
    }

    /// The same for weights that lie `bytes` further on.
    #[inline(always)]
    pub(super) fn after(self, bytes: usize) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }

    /// Keeps pace with a read of `bytes`.
    #[inline(always)]
    pub(super) fn fetch<S: Simd>(&mut self, s: S, bytes: usize) {
        for line in 0..bytes.div_ceil(64) {
            s.prefetch(self.address.wrapping_add(line * self.pace));
        }
        *self = self.after(bytes * self.pace / 64);
    }
}
