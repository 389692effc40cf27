//! Host memory for one output of a graph.
//!
//! CUDA copies to ordinary memory through a buffer of its own, so that of a graph that keeps running is page-locked. The
//! memory stays ours, and so can still be read while the process exits.

use super::RawDevice;
use super::cuda_kernels::Pin;
use super::exit::Call;
use crate::Result;
use crate::memory::zeroed;

/// The values in the largest page of any system that has CUDA. A locked page must hold nothing else.
const PAGE: usize = (64 << 10) / size_of::<f32>();

#[derive(Debug)]
pub(crate) struct Received {
    memory: Vec<f32>,
    start: usize,
    count: usize,
    /// What locked it.
    pinned: Option<Pin>,
}

impl Received {
    pub(crate) fn new(count: usize) -> Result<Self> {
        let is_large = count >= PAGE;
        let memory: Vec<f32> = zeroed(if is_large { count + 2 * PAGE } else { count }, "an output")?;
        let start = if is_large { (memory.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % PAGE } else { 0 };
        Ok(Self { memory, start, count, pinned: None })
    }

    pub(crate) fn values(&self) -> &[f32] {
        &self.memory[self.start..][..self.count]
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.memory[self.start..][..self.count])
    }

    /// Locks it if it is large, and `device` can. A refusal costs only speed.
    pub(super) fn pin(&mut self, device: &RawDevice, _: &Call) {
        if self.count >= PAGE && self.pinned.is_none() {
            let pages = &mut self.memory[self.start..][..self.count.next_multiple_of(PAGE)];
            // SAFETY: these are whole pages of ours, which never move, and are unlocked before they are freed.
            self.pinned = device.pin().filter(|pin| unsafe { pin(pages.as_mut_ptr().cast(), size_of_val(pages)) });
        }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        if let (Some(pin), Ok(_call)) = (self.pinned, Call::begin()) {
            // SAFETY: this is the address that was locked, and every copy to it was waited for.
            unsafe { pin(self.memory[self.start..].as_mut_ptr().cast(), 0) };
        }
    }
}
