//! Device memory for weights and states.
//!
//! On Linux the CPU's is asked for in huge pages, which makes a pass over the weights faster by sparing it most address
//! translations. A tensor smaller than a few such pages gains only by sharing a buffer with its neighbours.

use std::cell::RefCell;
use std::collections::HashMap;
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

const HUGE_PAGE: usize = 2 << 20;

/// The size of a shared buffer. Its unused end is never touched, and so takes no memory.
const SLAB_BYTES: usize = 128 << 20;
const LARGEST_IN_SLAB: usize = SLAB_BYTES / 8;
/// A session with only smaller states would spend more on clearing a huge page than it gained.
const LEAST_STATE_IN_SLAB: usize = 128 << 10;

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

/// A shared buffer that may still have room. It is freed with its last tensor.
#[derive(Debug, Default)]
pub(crate) struct Slab {
    buffer: Weak<Buffer>,
    used: usize,
}

thread_local! {
    /// One for each kind. A model loads on one thread, so its weights end up together.
    static WEIGHT_SLABS: RefCell<HashMap<Kind, Slab>> = RefCell::default();
}

impl Slab {
    /// `None` if it is full and `allocate` gives no other. All of a slab's buffers must be of one kind.
    fn place(&mut self, bytes: usize, allocate: impl FnOnce(usize) -> Result<Buffer>) -> Option<Place> {
        let open = self.buffer.upgrade().filter(|_| self.used + bytes <= SLAB_BYTES).map(|buffer| (buffer, self.used));
        let (buffer, used) = open.or_else(|| {
            let buffer = Arc::new(allocate(SLAB_BYTES).ok()?);
            let before_first_page = buffer.at(0).addr().wrapping_neg() % HUGE_PAGE;
            Some((buffer, before_first_page))
        })?;
        *self = Self { buffer: Arc::downgrade(&buffer), used: used + bytes };
        Some(Place { address: buffer.at(used), buffer })
    }
}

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
    /// All of a new buffer, except on the CPU, where it may be part of the session's `slab`.
    ///
    /// # Safety
    /// `kind` is `device`'s default buffer type, and `bytes` is a multiple of its alignment.
    pub(super) unsafe fn for_state(
        device: &Device,
        kind: Kind,
        bytes: usize,
        what: &str,
        slab: &mut Slab,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let allocate = |bytes| unsafe { Buffer::new(device, kind, bytes, what) };
        let shares = has_huge_pages(device) && (LEAST_STATE_IN_SLAB..=LARGEST_IN_SLAB).contains(&bytes);
        shares.then(|| slab.place(bytes, allocate)).flatten().map_or_else(|| allocate(bytes).map(Self::all_of), Ok)
    }

    /// # Safety
    /// `kind` is one of `device`'s buffer types, and `bytes` is a multiple of its alignment.
    pub(super) unsafe fn for_weight(device: &Device, kind: Kind, bytes: usize, what: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        let allocate = |bytes| unsafe { Buffer::new(device, kind, bytes, what) }.map(Buffer::holding_weights);
        let in_slab = || {
            WEIGHT_SLABS.try_with(|slabs| slabs.borrow_mut().entry(kind).or_default().place(bytes, allocate)).ok()?
        };
        let shares = has_huge_pages(device) && bytes <= LARGEST_IN_SLAB;
        shares.then(in_slab).flatten().map_or_else(|| allocate(bytes).map(Self::all_of), Ok)
    }

    fn all_of(buffer: Buffer) -> Self {
        Self { address: buffer.at(0), buffer: Arc::new(buffer) }
    }
}
