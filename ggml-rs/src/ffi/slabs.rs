//! Buffers that several tensors share.
//!
//! On Linux the CPU's lie in huge pages, which spare a pass over the weights most of its address translations, and a small
//! tensor gains by that only beside its neighbours. Metal keeps a residency set for each buffer, and polls them all.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::buffer::{Buffer, HUGE_PAGE, Kind, has_huge_pages};
use crate::{Device, Result};

/// The size of the CPU's slabs. An unused end is never touched, and so takes no memory.
const HOST_BYTES: usize = 128 << 20;
const LARGEST_ON_HOST: usize = HOST_BYTES / 8;
/// A session with only smaller states would spend more on clearing a huge page than it gained.
const LEAST_STATE: usize = 128 << 10;

/// A GPU's slabs double from the first size to the second, which any Mac allows in one buffer.
const FIRST_GPU_BYTES: usize = 16 << 20;
const MAX_GPU_BYTES: usize = 1 << 30;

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
    size: usize,
}

impl Slab {
    /// A slab of `size` bytes in a new buffer, with its first `bytes` taken.
    fn start(device: &Device, buffer: Buffer, size: usize, bytes: usize) -> (Self, Place) {
        let skipped = if has_huge_pages(device) { buffer.at(0).addr().wrapping_neg() % HUGE_PAGE } else { 0 };
        let place = Place { address: buffer.at(skipped), buffer: Arc::new(buffer) };
        (Self { buffer: Arc::downgrade(&place.buffer), used: skipped + bytes, size }, place)
    }

    fn take(&mut self, bytes: usize) -> Option<Place> {
        let buffer = self.buffer.upgrade().filter(|_| bytes <= self.size - self.used)?;
        let address = buffer.at(self.used);
        self.used += bytes;
        Some(Place { buffer, address })
    }
}

/// The slabs of one model's weights.
#[derive(Debug)]
pub(crate) struct WeightSlabs(Mutex<Filling>);

#[derive(Debug)]
struct Filling {
    /// Each with the address of its buffer type.
    slabs: Vec<(usize, Slab)>,
    expected: usize,
    placed: usize,
}

impl WeightSlabs {
    pub(crate) fn expecting(bytes: u64) -> Self {
        let slabs = Self(Mutex::new(Filling { slabs: Vec::new(), expected: 0, placed: 0 }));
        slabs.expect(bytes);
        slabs
    }

    /// Sets about how many bytes the weights will take in all.
    pub(crate) fn expect(&self, bytes: u64) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).expected = bytes.try_into().unwrap_or(usize::MAX);
    }

    fn place(
        &self,
        device: &Device,
        kind: Kind,
        bytes: usize,
        allocate: impl Fn(usize) -> Result<Buffer>,
    ) -> Result<Place> {
        let mut filling = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let size = if has_huge_pages(device) { HOST_BYTES } else { filling.next_gpu_size(device, bytes)? };
        filling.placed += bytes;
        let mut alike = filling.slabs.iter_mut().filter(|(own, _)| *own == kind.addr());
        if let Some(place) = alike.find_map(|(_, slab)| slab.take(bytes)) {
            return Ok(place);
        }
        let buffer = match allocate(size) {
            Ok(buffer) => buffer,
            // The host may have too little address space for a slab, and still enough for the weights.
            Err(_) if has_huge_pages(device) => return allocate(bytes).map(Place::all_of),
            Err(error) => return Err(error),
        };
        let (slab, place) = Slab::start(device, buffer, size, bytes);
        filling.slabs.push((kind.addr(), slab));
        Ok(place)
    }
}

impl Filling {
    /// All of a GPU's slab counts against its memory. So none is larger than what is still to come, or than all before it,
    /// in case the model leaves part of its file unread.
    fn next_gpu_size(&self, device: &Device, bytes: usize) -> Result<usize> {
        let to_come = self.expected.saturating_sub(self.placed).max((self.placed / 16).min(FIRST_GPU_BYTES));
        let size = to_come.min(self.placed.clamp(FIRST_GPU_BYTES, MAX_GPU_BYTES)).max(bytes);
        Ok(if device.has_room(size as u64)? { size } else { bytes })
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
        if has_huge_pages(device) && (LEAST_STATE..=LARGEST_ON_HOST).contains(&bytes) {
            if let Some(place) = slab.take(bytes) {
                return Ok(place);
            }
            if let Ok(buffer) = allocate(HOST_BYTES) {
                let place;
                (*slab, place) = Slab::start(device, buffer, HOST_BYTES, bytes);
                return Ok(place);
            }
        }
        allocate(bytes).map(Self::all_of)
    }

    /// # Safety
    /// `kind` is one of `device`'s buffer types, and `bytes` is a multiple of its alignment.
    pub(super) unsafe fn for_weight(device: &Device, kind: Kind, bytes: usize, what: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        let allocate = |bytes| unsafe { Buffer::new(device, kind, bytes, what) }.map(Buffer::holding_weights);
        let shares = device.quirks.polls_buffers || (has_huge_pages(device) && bytes <= LARGEST_ON_HOST);
        match device.weight_slabs.upgrade().filter(|_| shares) {
            Some(slabs) => slabs.place(device, kind, bytes, allocate),
            None => allocate(bytes).map(Self::all_of),
        }
    }

    fn all_of(buffer: Buffer) -> Self {
        Self { address: buffer.at(0), buffer: Arc::new(buffer) }
    }
}
