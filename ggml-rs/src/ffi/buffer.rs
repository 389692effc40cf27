//! Device memory for weights and states.
//!
//! On Linux the CPU's is asked for in huge pages, which makes a pass over the weights faster by sparing it most address
//! translations. A weight smaller than a few such pages gains only by sharing a buffer with its neighbours.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use ggml_sys as sys;

use super::caught;
use super::exit::Owned;
use crate::{Device, DeviceKind, Result};

type Kind = sys::ggml_backend_buffer_type_t;

/// The CPU's smaller buffers are allocated without asking how much memory is left.
pub(super) const BUDGETED_BYTES: usize = 1 << 20;

/// The size of a shared buffer. Its unused end is never touched, and so takes no memory.
const SLAB_BYTES: usize = 128 << 20;
const LARGEST_IN_SLAB: usize = SLAB_BYTES / 8;

/// Made and used only during a `Call`.
pub(super) struct Buffer(Owned<sys::ggml_backend_buffer>);

// SAFETY: a buffer is tied to no thread.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer is host memory whose description never changes, and its tensors do not overlap.
unsafe impl Sync for Buffer {}

/// A buffer, and the address of some bytes in it that nothing else uses.
pub(super) struct Place {
    pub(super) buffer: Arc<Buffer>,
    pub(super) address: *mut c_void,
}

/// A shared buffer that still has room. It is freed with its last weight.
struct Slab {
    kind: Kind,
    buffer: Weak<Buffer>,
    used: usize,
}

thread_local! {
    /// At most one for each kind. A model loads on one thread, so its weights end up together.
    static SLABS: RefCell<Vec<Slab>> = const { RefCell::new(Vec::new()) };
}

fn has_huge_pages(device: &Device) -> bool {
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
            return Err(device.out_of_memory(what, bytes as u64));
        }
        // SAFETY: the buffer is ours, and each graph that uses it holds an `Arc` of a storage in it.
        let buffer =
            Self(unsafe { Owned::new(buffer, |buffer| sys::ggml_backend_buffer_free(buffer.cast()), &[device.raw]) });
        #[cfg(target_os = "linux")]
        if has_huge_pages(device) {
            buffer.ask_for_huge_pages(bytes);
        }
        Ok(buffer)
    }

    #[cfg(target_os = "linux")]
    fn ask_for_huge_pages(&self, bytes: usize) {
        const HUGE_PAGE: usize = 2 << 20;
        let skipped = self.at(0).addr().wrapping_neg() % HUGE_PAGE;
        let length = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if length > 0 {
            // SAFETY: the range lies inside the buffer, and the advice changes no data. A refusal costs only speed.
            unsafe { libc::madvise(self.at(skipped), length, libc::MADV_HUGEPAGE) };
        }
    }

    pub(super) fn handle(&self) -> sys::ggml_backend_buffer_t {
        self.0.handle
    }

    fn at(&self, offset: usize) -> *mut c_void {
        // SAFETY: the buffer is live.
        unsafe { sys::ggml_backend_buffer_get_base(self.handle()) }.wrapping_byte_add(offset)
    }

    fn holding_weights(self) -> Self {
        // SAFETY: the buffer is live, and not shared yet.
        unsafe { sys::ggml_backend_buffer_set_usage(self.handle(), sys::GGML_BACKEND_BUFFER_USAGE_WEIGHTS) };
        self
    }
}

impl Place {
    /// All of a new buffer, which can be cleared as a whole.
    ///
    /// # Safety
    /// `kind` is one of `device`'s buffer types, and `bytes` is a multiple of its alignment.
    pub(super) unsafe fn for_state(device: &Device, kind: Kind, bytes: usize, what: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Buffer::new(device, kind, bytes, what) }.map(Self::all_of)
    }

    /// # Safety
    /// As for [`Self::for_state`].
    pub(super) unsafe fn for_weight(device: &Device, kind: Kind, bytes: usize, what: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        let allocate = |bytes| unsafe { Buffer::new(device, kind, bytes, what) }.map(Buffer::holding_weights);
        let in_slab = |slabs: &RefCell<Vec<Slab>>| {
            let mut slabs = slabs.borrow_mut();
            let open = slabs.iter().position(|slab| slab.kind == kind).map(|at| slabs.swap_remove(at));
            let open = open.filter(|slab| slab.used + bytes <= SLAB_BYTES);
            let open = open.and_then(|slab| Some((slab.buffer.upgrade()?, slab.used)));
            let (buffer, used) = open.or_else(|| Some((Arc::new(allocate(SLAB_BYTES).ok()?), 0)))?;
            slabs.push(Slab { kind, buffer: Arc::downgrade(&buffer), used: used + bytes });
            Some(Self { address: buffer.at(used), buffer })
        };
        let shares = has_huge_pages(device) && bytes <= LARGEST_IN_SLAB;
        match shares.then(|| SLABS.try_with(in_slab)) {
            Some(Ok(Some(place))) => Ok(place),
            _ => allocate(bytes).map(Self::all_of),
        }
    }

    fn all_of(buffer: Buffer) -> Self {
        Self { address: buffer.at(0), buffer: Arc::new(buffer) }
    }
}
