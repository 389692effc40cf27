//! Device memory for weights and states.

use std::ffi::c_void;
use std::ptr::null_mut;

use ggml_sys as sys;

use super::caught;
use super::exit::Owned;
use crate::{Device, DeviceKind, Result};

pub(super) type Kind = sys::ggml_backend_buffer_type_t;

/// The CPU's smaller buffers are allocated without asking how much memory is left.
pub(super) const BUDGETED_BYTES: usize = 1 << 20;

pub(super) const HUGE_PAGE: usize = 2 << 20;

/// Made and used only during a `Call`.
pub(super) struct Buffer(Owned<sys::ggml_backend_buffer>);

// SAFETY: a buffer is tied to no thread.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer's description never changes, and its tensors do not overlap.
unsafe impl Sync for Buffer {}

/// Has a buffer of the CPU's lie in huge pages, from when it is first touched.
///
/// # Safety
/// `buffer` is live.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "only Linux takes such advice"))]
pub(super) unsafe fn ask_for_huge_pages(buffer: sys::ggml_backend_buffer_t) {
    // SAFETY: the range lies inside the buffer, and the advice changes no data. A refusal costs only speed.
    #[cfg(target_os = "linux")]
    unsafe {
        let base = sys::ggml_backend_buffer_get_base(buffer);
        let skipped = base.addr().wrapping_neg() % HUGE_PAGE;
        let length = sys::ggml_backend_buffer_get_size(buffer).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if length > 0 {
            libc::madvise(base.byte_add(skipped), length, libc::MADV_HUGEPAGE);
        }
    }
}

pub(super) fn has_huge_pages(device: &Device) -> bool {
    cfg!(target_os = "linux") && device.kind() == DeviceKind::Cpu
}

impl Buffer {
    /// # Safety
    /// `kind` is one of `device`'s buffer types.
    pub(super) unsafe fn new(device: &Device, kind: Kind, bytes: usize, what: &str) -> Result<Self> {
        if bytes >= BUDGETED_BYTES || device.kind() != DeviceKind::Cpu {
            device.check_room(what, bytes as u64)?;
        }
        let mut buffer = null_mut();
        // SAFETY: the caller's promise.
        unsafe { caught("allocating a buffer", sys::ggml_try_backend_buft_alloc_buffer(kind, bytes, &mut buffer))? };
        if buffer.is_null() {
            device.raw.check_worker()?;
            return Err(device.out_of_memory(what, bytes as u64));
        }
        // SAFETY: the buffer is ours, and each graph that uses it holds an `Arc` of a storage in it.
        let buffer = Self(unsafe {
            Owned::new(buffer, |buffer| _ = sys::ggml_try_backend_buffer_free(buffer.cast()), &[device.raw])
        });
        if has_huge_pages(device) {
            // SAFETY: the buffer is live.
            unsafe { ask_for_huge_pages(buffer.handle()) };
        }
        Ok(buffer)
    }

    pub(super) fn handle(&self) -> sys::ggml_backend_buffer_t {
        self.0.handle
    }

    pub(super) fn at(&self, offset: usize) -> *mut c_void {
        // SAFETY: the buffer is live.
        unsafe { sys::ggml_backend_buffer_get_base(self.handle()) }.wrapping_byte_add(offset)
    }

    pub(super) fn holding_weights(self) -> Self {
        // SAFETY: the buffer is live, and not shared yet.
        unsafe { sys::ggml_backend_buffer_set_usage(self.handle(), sys::GGML_BACKEND_BUFFER_USAGE_WEIGHTS) };
        self
    }
}
