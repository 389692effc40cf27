//! Memory for tensor descriptions. Tensor data never lives here.

use std::mem::MaybeUninit;

use ggml_sys as sys;

use crate::{Error, Result};

#[repr(align(16))]
struct Aligned(#[expect(dead_code, reason = "only ggml reads it")] [u8; 16]);

/// A ggml context with room for a known number of tensors. ggml aborts when one is full, and when it cannot allocate
/// one itself.
pub(super) struct Context {
    pub(super) raw: *mut sys::ggml_context,
    _memory: Vec<MaybeUninit<Aligned>>,
}

impl Context {
    /// Room for `tensors` tensors and one graph of them all.
    pub(super) fn new(tensors: usize) -> Result<Self> {
        // SAFETY: both only do arithmetic, and callers keep `tensors` far from overflow.
        let bytes = unsafe { tensors * sys::ggml_tensor_overhead() + sys::ggml_graph_overhead_custom(tensors, false) };
        let mut memory = Vec::<MaybeUninit<Aligned>>::new();
        let units = bytes.div_ceil(size_of::<Aligned>());
        memory.try_reserve_exact(units).map_err(|error| Error::backend("describing a graph", error.to_string()))?;
        let params = sys::ggml_init_params {
            mem_size: units * size_of::<Aligned>(),
            mem_buffer: memory.as_mut_ptr().cast(),
            no_alloc: true,
        };
        // SAFETY: the buffer has ggml's alignment, is as large as stated and lives as long as the context.
        Ok(Self { raw: unsafe { sys::ggml_init(params) }, _memory: memory })
    }

    /// A tensor with no data.
    ///
    /// # Safety
    /// The context has room, `shape` has passed `check_shape`, and its rows divide into blocks of `dtype`.
    pub(super) unsafe fn tensor(&self, dtype: sys::ggml_type, shape: &[usize]) -> *mut sys::ggml_tensor {
        // SAFETY: the caller's promise; `extents` has the four entries that ggml reads.
        unsafe { sys::ggml_new_tensor(self.raw, dtype, 4, extents(shape).as_ptr()) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is ours, and its memory is freed after this.
        unsafe { sys::ggml_free(self.raw) }
    }
}

/// A shape in ggml's order: reversed, and filled up with ones.
pub(super) fn extents(shape: &[usize]) -> [i64; 4] {
    let mut sizes = shape.iter().rev();
    [(); 4].map(|()| sizes.next().map_or(1, |&size| size as i64))
}
