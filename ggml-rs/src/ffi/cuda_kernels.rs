//! The way to our own CUDA kernels, which `ggml-sys/cuda/backend.cu` adds to ggml's back end.
//!
//! That back end has no custom op, so each of ours travels as a tagged node of an op that only training uses.

use std::ffi::{CString, c_void};

use ggml_sys as sys;

use super::RawDevice;
use super::context::Context;
use crate::ir::{CudaAttention, CudaChannels, CudaConvolution, CudaKernel, CudaProduct, Gate};
use crate::{DType, Pairing, Result};

type Raw = *mut sys::ggml_tensor;

pub(super) const CARRIER: sys::ggml_op = sys::GGML_OP_CROSS_ENTROPY_LOSS;
const PRODUCT: u32 = 0x6772_7331;
const ATTENTION: u32 = PRODUCT + 1;
const LSTM: u32 = PRODUCT + 2;
const CONVOLUTION: u32 = PRODUCT + 3;
const CHANNELS: u32 = PRODUCT + 4;
const TOP_K: u32 = PRODUCT + 5;

/// Page-locks that many bytes and says whether it could, or with none unlocks them.
pub(super) type Pin = unsafe extern "C" fn(*mut c_void, usize) -> bool;

impl RawDevice {
    /// Whether its back end has our kernels for this card. A module that was built from ggml alone has none.
    pub(crate) fn has_cuda_kernels(&self) -> bool {
        type Ask = unsafe extern "C" fn(sys::ggml_backend_dev_t) -> bool;
        // SAFETY: this is the function's signature, and the handle is valid for ever.
        unsafe { self.function::<Ask>(c"ggml_rs_has_kernels_5").is_some_and(|ask| ask(self.handle)) }
    }

    pub(super) fn pin(&self) -> Option<Pin> {
        // SAFETY: this is the function's signature.
        unsafe { self.function(c"ggml_rs_pin_5") }
    }

    /// Whether it has a kernel that stays inside the tensors of `node`.
    ///
    /// # Safety
    /// `node` and its sources are live.
    pub(super) unsafe fn takes(&self, node: *const sys::ggml_tensor) -> bool {
        type Ask = unsafe extern "C" fn(*const sys::ggml_tensor) -> bool;
        // SAFETY: this is the function's signature, and it reads only the tensors' descriptions.
        unsafe { self.function::<Ask>(c"ggml_rs_takes_5").is_some_and(|ask| ask(node)) }
    }
}

/// # Safety
/// `args` are the kernel's live arguments, and the context has room for one tensor.
pub(super) unsafe fn node(context: &Context, kernel: CudaKernel, shape: &[usize], args: &[Raw]) -> Result<Raw> {
    let (name, parameters) = match kernel {
        CudaKernel::Product(product) => (format!("linear {}", product.dtype), of_product(product)),
        CudaKernel::Attention(attention) => ("attend".into(), of_attention(attention)),
        CudaKernel::Lstm { reverse } => ("lstm".into(), vec![LSTM, reverse.into()]),
        CudaKernel::Convolution(convolution) => ("conv1d".into(), of_convolution(convolution)),
        CudaKernel::Channels(channels) => ("by channel".into(), of_channels(channels)),
        CudaKernel::TopK => ("top_k".into(), vec![TOP_K]),
    };
    let name = CString::new(name).unwrap_or_default();
    // SAFETY: the caller's promise; the name is terminated.
    unsafe {
        let raw = context.tensor(DType::F32.id(), shape);
        let tensor = &mut *raw;
        tensor.op = CARRIER;
        tensor.src[..args.len()].copy_from_slice(args);
        tensor.op_params[..parameters.len()].copy_from_slice(bytemuck::cast_slice(&parameters));
        Ok(sys::ggml_set_name(raw, name.as_ptr()))
    }
}

fn of_product(CudaProduct { eps, has_bias, has_residual, has_neighbour, gate, .. }: CudaProduct) -> Vec<u32> {
    let flags = [eps.is_some(), has_bias, has_residual, has_neighbour, gate.is_some(), gate == Some(Gate::GeluTanh)];
    [&[PRODUCT, eps.unwrap_or(0.0).to_bits()][..], &flags.map(u32::from)].concat()
}

fn of_channels(CudaChannels { eps, has_scale, has_shift, slope, has_snake }: CudaChannels) -> Vec<u32> {
    let (numbers, flags) =
        ([eps.unwrap_or(0.0), slope.unwrap_or(1.0)], [eps.is_some(), has_scale, has_shift, has_snake]);
    [&[CHANNELS][..], &numbers.map(f32::to_bits), &flags.map(u32::from)].concat()
}

/// A count that does not fit is negative to the kernel, which then declines.
fn of_convolution(CudaConvolution { slide, has_bias, has_residual, has_snake }: CudaConvolution) -> Vec<u32> {
    let counts = [slide.taps, slide.stride, slide.dilation, slide.before];
    let counts = counts.map(|count| u32::try_from(count).unwrap_or(u32::MAX));
    [&[CONVOLUTION][..], &counts, &[has_bias, has_residual, has_snake].map(u32::from)].concat()
}

/// Every count fits, as no tensor has 2^31 values.
fn of_attention(attention: CudaAttention) -> Vec<u32> {
    let CudaAttention { scale, queries, window, has_mask, appends, rope, has_divisors, .. } = attention;
    let mut parameters = vec![ATTENTION, scale.to_bits()];
    parameters.extend([queries, window.first, window.stride, window.length].map(|count| count as u32));
    parameters.extend([has_mask, appends, attention.rotates_new_keys, attention.follows_write].map(u32::from));
    if let Some(rope) = rope {
        parameters.extend([rope.dims as u32, (rope.pairing == Pairing::Halves).into(), has_divisors.into()]);
        parameters.extend([rope.base, rope.position_scale, rope.gain].map(f32::to_bits));
    }
    parameters
}
