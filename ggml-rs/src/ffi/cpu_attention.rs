//! Runs `crate::attention_kernel` as a node of a ggml graph, on ggml's threads.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use ggml_sys as sys;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use crate::attention_kernel::{Group, MOST_HEADS, Rows, Vectors, attend};

type Raw = *mut sys::ggml_tensor;

/// A node with the operands and the result of `ggml_flash_attn_ext`.
///
/// # Safety
/// The operands passed `Tensor::attend` and are laid out by head, with F16 keys and values of a head size that the
/// kernel takes; the mask may be null. The graph will run on the CPU, and the context has room for one tensor.
pub(super) unsafe fn node(c: *mut sys::ggml_context, mut operands: [Raw; 4], scale: f32) -> Raw {
    let scale = ptr::without_provenance_mut(scale.to_bits() as usize);
    // SAFETY: the caller's promise.
    unsafe {
        let ([size, queries, heads, batch], args) = ((*operands[0]).ne, operands.as_mut_ptr());
        let (f32, every_thread) = (sys::GGML_TYPE_F32, sys::GGML_N_TASKS_MAX);
        sys::ggml_custom_4d(c, f32, size, heads, queries, batch, args, 4, Some(compute), every_thread, scale)
    }
}

/// A tensor's elements, and its strides counted in them.
struct Strided<'t, T>(&'t [T], [usize; 4]);

impl<'t, T> Strided<'t, T> {
    /// # Safety
    /// `tensor` is allocated in host memory, has elements of type `T`, and is not written during `'t`.
    unsafe fn of(tensor: &'t sys::ggml_tensor) -> Self {
        // SAFETY: `ggml_nbytes` spans the first element to the last, all within one buffer.
        let data = unsafe { slice::from_raw_parts(tensor.data.cast(), sys::ggml_nbytes(tensor) / size_of::<T>()) };
        Self(data, tensor.nb.map(|bytes| bytes / size_of::<T>()))
    }

    /// Everything from the start of one row.
    fn from(&self, row: usize, head: usize, batch: usize) -> &'t [T] {
        &self.0[row * self.1[1] + head * self.1[2] + batch * self.1[3]..]
    }
}

/// Computes one thread's share of the result's rows, each of which is one head of one query.
unsafe extern "C" fn compute(result: Raw, thread: c_int, threads: c_int, scale: *mut c_void) {
    // SAFETY: ggml calls this with a tensor from `node`, once its sources are computed and before they are reused.
    let (result, k, mask) = unsafe { (&*result, &*(*result).src[1], (*result).src[3].as_ref()) };
    // SAFETY: as above; `node` was promised these types.
    let (q, keys, values, hidden) = unsafe {
        let [q, v] = [0, 2].map(|at| &*result.src[at]);
        (Strided::<f32>::of(q), Strided::<u16>::of(k), Strided::<u16>::of(v), mask.map(|mask| Strided::<u16>::of(mask)))
    };
    let [size, heads, queries, batches] = result.ne.map(|size| size as usize);
    let (key_count, sharing) = (k.ne[1] as usize, heads / k.ne[2] as usize);
    let (mask_batches, scale) = (mask.map_or(1, |mask| mask.ne[3] as usize), f32::from_bits(scale.addr() as u32));

    let [mut row, end] = [thread, thread + 1].map(|at| heads * queries * batches * at as usize / threads as usize);
    while row < end {
        let (head, query, batch) = (row % heads, row / heads % queries, row / heads / queries);
        let count = (sharing - head % sharing).min(end - row).min(MOST_HEADS);
        let own: [_; MOST_HEADS] = std::array::from_fn(|at| &q.from(query, head + at.min(count - 1), batch)[..size]);
        let [keys, values] = [&keys, &values].map(|x| Rows { data: x.from(0, head / sharing, batch), stride: x.1[1] });
        let mask = hidden.as_ref().map(|hidden| hidden.from(query, 0, batch % mask_batches));
        // SAFETY: the result is dense and shares no memory with its sources, and each thread has rows of its own.
        let out = unsafe { slice::from_raw_parts_mut(result.data.cast::<f32>().add(row * size), count * size) };
        attend_on_this_cpu(&Group { queries: &own[..count], keys, values, key_count, mask, scale }, out);
        row += count;
    }
}

fn attend_on_this_cpu(group: &Group, out: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c") {
        // SAFETY: the CPU has the function's features.
        return unsafe { avx2::attend(group, out) };
    }
    attend(Portable, group, out);
}

/// Left to the compiler to vectorise.
#[derive(Clone, Copy)]
struct Portable;

impl Vectors for Portable {
    #[inline(always)]
    fn widen(self, bits: &[u16; 8]) -> [f32; 8] {
        let mut values = [0.0; 8];
        bits.reinterpret_cast::<half::f16>().convert_to_f32_slice(&mut values);
        values
    }

    #[inline(always)]
    fn mul_add(self, a: [f32; 8], b: [f32; 8], c: [f32; 8]) -> [f32; 8] {
        std::array::from_fn(|lane| a[lane] * b[lane] + c[lane])
    }

    #[inline(always)]
    fn sum(self, a: [f32; 8], b: [f32; 8]) -> f32 {
        (0..8).map(|lane| a[lane] + b[lane]).sum()
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Group, Vectors};

    /// Made only by [`attend`], so having one proves that the CPU has its features.
    #[derive(Clone, Copy)]
    struct Avx2;

    #[target_feature(enable = "avx2,fma,f16c")]
    pub(super) fn attend(group: &Group, out: &mut [f32]) {
        super::attend(Avx2, group, out);
    }

    impl Vectors for Avx2 {
        #[inline(always)]
        fn widen(self, bits: &[u16; 8]) -> [f32; 8] {
            // SAFETY: `self` proves F16C.
            cast(unsafe { _mm256_cvtph_ps(cast(*bits)) })
        }

        #[inline(always)]
        fn mul_add(self, a: [f32; 8], b: [f32; 8], c: [f32; 8]) -> [f32; 8] {
            // SAFETY: `self` proves FMA.
            cast(unsafe { _mm256_fmadd_ps(cast(a), cast(b), cast(c)) })
        }

        #[inline(always)]
        fn sum(self, a: [f32; 8], b: [f32; 8]) -> f32 {
            // SAFETY: `self` proves AVX2.
            unsafe {
                let eight = _mm256_add_ps(cast(a), cast(b));
                let four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
                let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
                _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The integration tests hold this CPU's kernel to a reference; this holds the portable one to arithmetic.
    #[test]
    fn the_portable_kernel_weighs_visible_values_by_softmax() {
        let rows = |levels: [f32; 3]| levels.map(|level| [half::f16::from_f32(level).to_bits(); 16]).concat();
        let (keys, values) = (rows([0.0, 9.0, 1.0]), rows([4.0, 100.0, 8.0]));
        let [keys, values] = [&keys, &values].map(|data| Rows { data, stride: 16 });
        // The first head scores the visible keys 0 and ln 3, and the second scores them alike.
        let (queries, mut out) = ([&[3f32.ln(); 16][..], &[0.0; 16]], [f32::NAN; 32]);
        let group =
            Group { queries: &queries, keys, values, key_count: 3, mask: Some(&[0, 0xfc00, 0]), scale: 1.0 / 16.0 };
        attend(Portable, &group, &mut out);
        let expected = [[7.0; 16], [6.0; 16]].concat();
        assert!(out.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-5), "{out:?}");
    }
}
