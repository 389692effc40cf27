//! Chooses how a device computes attention.

use std::sync::Arc;

use ggml_sys as sys;

use super::RawDevice;
use super::cpu_attention::AttentionJob;
use super::lower::precise;
use crate::kernels::{Isa, takes_head_size};
use crate::{DeviceKind, Result};

type Raw = *mut sys::ggml_tensor;

/// The most tensors that one node makes beside a view of each argument: attention, without a fused kernel.
pub(super) const MOST_PER_ATTENTION: usize = 16;

/// From this many queries, ggml's CPU attention works in tiles and sums in F32.
const TILED_QUERIES: i64 = 64;

/// The fused kernel where the device has one that keeps the operands' precision, and plain products otherwise.
/// A job that is added to `jobs` must outlive the graph. `follows_write` is whether the last op wrote rows to a state.
///
/// # Safety
/// The operands passed `Tensor::attend` and are laid out by head; the mask may be null. The context has room for
/// [`MOST_PER_ATTENTION`] tensors.
pub(super) unsafe fn attend(
    c: *mut sys::ggml_context,
    [q, k, v, mask]: [Raw; 4],
    (scale, follows_write): (f32, bool),
    (device, kernels): (&RawDevice, Option<Isa>),
    jobs: &mut Vec<Arc<dyn Send + Sync>>,
) -> Result<Raw> {
    // SAFETY: the caller's promise.
    unsafe {
        // With fewer queries ggml would sum F16 values in F16, and F32 ones in an order that follows the number of
        // threads. So our kernel takes over even from the stock ones, or the values are widened.
        let (queries, has_kernel) = ((*q).ne[1], takes_head_size((*q).ne[0] as usize));
        let f16_on_cpu = device.kind == DeviceKind::Cpu && (*v).type_ == sys::GGML_TYPE_F16;
        if device.kind == DeviceKind::Cpu && has_kernel && (queries < TILED_QUERIES || kernels.is_some()) {
            let job = Arc::new(AttentionJob::new(kernels.or_else(|| Isa::available().first().copied()), scale));
            jobs.push(job.clone());
            return Ok(job.node(c, [q, k, v, mask]));
        }
        let [k, v] =
            [k, v].map(|x| if f16_on_cpu && !has_kernel { sys::ggml_cast(c, x, sys::GGML_TYPE_F32) } else { x });

        let fused = precise(sys::ggml_flash_attn_ext(c, q, k, v, mask, scale, 0.0, 0.0));
        let keeps_precision = device.kind == DeviceKind::Cpu || (*k).type_ == sys::GGML_TYPE_F16;
        // Metal says yes to these, and then asserts: it has the two head sizes only with shorter values.
        let unfit = queries > u16::MAX.into() || [320, 576].contains(&(*q).ne[0]);
        let fits = !(unfit && matches!(device.kind, DeviceKind::Metal | DeviceKind::Rpc));
        let follows_threads = device.kind == DeviceKind::Cpu && queries == 1;
        if keeps_precision && fits && !follows_threads && device.supports(fused)? {
            if follows_write || !reads_queries_early(device, q) {
                return Ok(fused);
            }
            // A copy of dense memory is no kernel, so nothing starts until it has ended.
            let dense = if sys::ggml_is_contiguous(q) { q } else { sys::ggml_cont(c, q) };
            return Ok(precise(sys::ggml_flash_attn_ext(c, sys::ggml_cont(c, dense), k, v, mask, scale, 0.0, 0.0)));
        }
        let scores = precise(sys::ggml_mul_mat(c, k, sys::ggml_cont(c, q)));
        let weights = sys::ggml_soft_max_ext(c, scores, mask, scale, 0.0);
        let mixed = precise(sys::ggml_mul_mat(c, sys::ggml_cont(c, sys::ggml_transpose(c, v)), weights));
        Ok(sys::ggml_cont(c, sys::ggml_permute(c, mixed, 0, 2, 1, 3)))
    }
}

/// From Hopper on, CUDA starts a kernel before the last has ended, and the kernel must wait before it reads. Two of
/// ggml's, as compiled, read their queries ahead of that wait. A write of rows just before is enough of a
/// barrier, as it lets the next kernel start only once all earlier ones have ended.
///
/// # Safety
/// `q` is live, and laid out by head.
unsafe fn reads_queries_early(device: &RawDevice, q: Raw) -> bool {
    // SAFETY: the caller's promise.
    let [head_size, queries, _, sequences] = unsafe { (*q).ne };
    let takes_such_a_kernel = (queries == 1 && sequences == 1) || [40, 72].contains(&head_size);
    takes_such_a_kernel && matches!(device.kind, DeviceKind::Cuda | DeviceKind::Rpc)
}
