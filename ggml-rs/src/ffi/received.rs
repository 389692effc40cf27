//! Host memory for one output of a graph.
//!
//! CUDA copies to ordinary memory through a buffer of its own, so that of a graph that keeps running is page-locked. The
//! memory stays ours, and so can still be read while the process exits.

use std::ops::Range;

use super::RawDevice;
use super::cuda_kernels::Pin;
use super::exit::Call;
use crate::Result;
use crate::memory::zeroed;

/// The values in the largest page of any system that has CUDA. A locked page must hold nothing else.
const PAGE: usize = (64 << 10) / size_of::<f32>();

/// Locking takes about as long as it saves in this many copies.
const COPIES_TO_PIN: usize = 40;

#[derive(Debug)]
pub(crate) struct Received {
    memory: Vec<f32>,
    /// Whole pages, if it is large.
    room: Range<usize>,
    count: usize,
    copies: usize,
    /// What locked it.
    pinned: Option<Pin>,
}

impl Received {
    /// It takes over the memory of an earlier graph's output, if that is not much too large.
    pub(crate) fn new(count: usize, earlier: Option<Self>) -> Result<Self> {
        if let Some(mut earlier) =
            earlier.filter(|earlier| (count..=count.saturating_mul(4)).contains(&earlier.room.len()))
        {
            earlier.count = count;
            return Ok(earlier);
        }
        let is_large = count >= PAGE;
        let memory: Vec<f32> = zeroed(if is_large { count + 2 * PAGE } else { count }, "an output")?;
        let start = (memory.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % PAGE;
        let room = if is_large { start..start + count.next_multiple_of(PAGE) } else { 0..count };
        Ok(Self { memory, room, count, copies: 0, pinned: None })
    }

    pub(crate) fn values(&self) -> &[f32] {
        &self.memory[self.room.start..][..self.count]
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.memory[self.room.start..][..self.count])
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pinned.is_some()
    }

    /// Counts a copy from `device`, and after enough of them locks it if it is large. A refusal costs only speed.
    pub(super) fn note_copy(&mut self, device: &RawDevice, _: &Call) {
        self.copies = self.copies.saturating_add(1);
        if self.room.len() >= PAGE && self.copies == COPIES_TO_PIN {
            let pages = &mut self.memory[self.room.clone()];
            // SAFETY: these are whole pages of ours, which never move, and are unlocked before they are freed.
            self.pinned = device.pin().filter(|pin| unsafe { pin(pages.as_mut_ptr().cast(), size_of_val(pages)) });
        }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        if let (Some(pin), Ok(_call)) = (self.pinned, Call::begin()) {
            // SAFETY: this is the address that was locked, and every copy to it was waited for.
            unsafe { pin(self.memory[self.room.start..].as_mut_ptr().cast(), 0) };
        }
    }
}
