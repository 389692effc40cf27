//! The small inputs and constants of a graph that runs on CUDA alone. They go in its stream ahead of a run.
//!
//! Each upload costs about 5 µs however small it is, so tensors that lie side by side share one.

use std::ops::Range;

use ggml_sys as sys;

type Raw = *mut sys::ggml_tensor;

/// CUDA puts an upload of up to this size in its queue of commands, with no wait.
const MOST_BYTES: usize = 64 << 10;

/// In the order of their addresses.
pub(super) struct Uploads(Vec<Span>);

/// Some neighbours, with the padding between them.
struct Span {
    first: Raw,
    addresses: Range<usize>,
    bytes: Vec<u8>,
    has_changed: bool,
}

impl Uploads {
    /// # Safety
    /// The tensors are allocated leaves, whose memory nothing else uses, and they outlive the result.
    pub(super) unsafe fn new(tensors: impl Iterator<Item = Raw>) -> Self {
        let mut spans = Vec::<Span>::new();
        // SAFETY: the caller's promise.
        unsafe {
            let mut tensors: Vec<_> = tensors.filter(|&tensor| sys::ggml_nbytes(tensor) <= MOST_BYTES).collect();
            tensors.sort_by_key(|&tensor| (*tensor).data);
            for tensor in tensors {
                let (start, buffer) = ((*tensor).data.addr(), (*tensor).buffer);
                let end = start + sys::ggml_nbytes(tensor);
                // No tensor can start in a gap that is shorter than the alignment.
                let adjoins = |span: &&mut Span| {
                    (*span.first).buffer == buffer
                        && start - span.addresses.end < sys::ggml_backend_buffer_get_alignment(buffer)
                        && end - span.addresses.start <= MOST_BYTES
                };
                match spans.last_mut().filter(adjoins) {
                    Some(span) => span.addresses.end = end,
                    None => {
                        spans.push(Span { first: tensor, addresses: start..end, bytes: vec![], has_changed: false })
                    }
                }
            }
        }
        spans.iter_mut().for_each(|span| span.bytes = vec![0; span.addresses.len()]);
        Self(spans)
    }

    /// Takes the next values of the tensor at `address`, if it is one of these.
    pub(super) fn set(&mut self, address: usize, bytes: &[u8]) -> bool {
        let at = self.0.partition_point(|span| span.addresses.end <= address);
        let Some(span) = self.0.get_mut(at).filter(|span| span.addresses.contains(&address)) else { return false };
        span.bytes[address - span.addresses.start..][..bytes.len()].copy_from_slice(bytes);
        span.has_changed = true;
        true
    }

    /// # Safety
    /// The tensors are on `backend`, which throws nothing here and has read pageable memory by the time that it returns.
    pub(super) unsafe fn send(&mut self, backend: sys::ggml_backend_t) {
        for Span { first, bytes, has_changed, .. } in self.0.iter_mut().filter(|span| span.has_changed) {
            let length = bytes.len();
            // SAFETY: the caller's promise; the span lies in one buffer, and holds only these tensors.
            unsafe {
                let (ne, nb) = ([length as i64, 1, 1, 1], [1, length, length, length]);
                let mut whole = sys::ggml_tensor { type_: sys::GGML_TYPE_I8, ne, nb, ..**first };
                sys::ggml_backend_tensor_set_async(backend, &raw mut whole, bytes.as_ptr().cast(), 0, length);
            }
            *has_changed = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::backends::Backend;
    use super::super::buffer::Buffer;
    use super::super::context::Context;
    use super::*;
    use crate::Device;

    #[test]
    fn neighbours_share_an_upload_that_leaves_other_tensors_alone() {
        let (device, counts) = (Device::cpu().unwrap(), [3, 1, 5, 2, 9000, 9000, 20_000]);
        let (backend, context) = (Backend::start(device.raw).unwrap(), Context::new(counts.len()).unwrap());
        // SAFETY: the tensors lie one after the other in a buffer of the host's, which has room for them.
        unsafe {
            let kind = sys::ggml_backend_get_default_buffer_type(backend.0);
            let (buffer, mut offset) = (Buffer::new(&device, kind, 1 << 18, "a test").unwrap(), 0);
            sys::ggml_backend_buffer_clear(buffer.handle(), 99);
            let tensors = counts.map(|count| {
                let tensor = context.tensor(sys::GGML_TYPE_F32, &[count]);
                sys::ggml_backend_tensor_alloc(buffer.handle(), tensor, buffer.at(offset));
                offset += (4 * count).next_multiple_of(sys::ggml_backend_buft_get_alignment(kind));
                tensor
            });
            let mut uploads = Uploads::new([6, 5, 4, 3, 1, 0].into_iter().map(|at| tensors[at]));
            assert_eq!(uploads.0.iter().map(|span| span.first).collect::<Vec<_>>(), [0, 3, 5].map(|at| tensors[at]));

            let set = |at: usize| uploads.set((*tensors[at]).data.addr(), &vec![at as u8; 4 * counts[at]]);
            assert_eq!([0, 1, 2, 3, 4, 6].map(set), [true, true, false, true, true, false]);
            uploads.send(backend.0);
            for ((tensor, count), expected) in tensors.into_iter().zip(counts).zip([0, 1, 99, 3, 4, 99, 99]) {
                let bytes = std::slice::from_raw_parts((*tensor).data.cast::<u8>(), 4 * count);
                assert!(bytes.iter().all(|&byte| byte == expected), "{count} values");
            }
        }
    }
}
