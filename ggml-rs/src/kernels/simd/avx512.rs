//! AVX-512 with VNNI: Intel's servers from 2019, and AMD's Zen 4 and later.

use std::arch::x86_64::*;

use super::{Lanes, Simd, intrinsics, widened_dot_bf16};

/// `BF16` says that the CPU also multiplies that type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Avx512<const BF16: bool>(());

impl Avx512<false> {
    pub(crate) fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        found.then_some(Self(()))
    }

    pub(crate) fn with_bf16(self) -> Option<Avx512<true>> {
        is_x86_feature_detected!("avx512bf16").then_some(Avx512(()))
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
#[inline(never)]
fn enter<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni,avx512bf16")]
#[inline(never)]
fn enter_with_bf16<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

impl<const BF16: bool> Lanes for Avx512<BF16> {
    const LANES: usize = 16;
    type Floats = __m512;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves that the CPU has the function's features.
        unsafe { if BF16 { enter_with_bf16(kernel) } else { enter(kernel) } }
    }

    intrinsics! {
        prefetch(address: *const u8) -> () = _mm_prefetch::<_MM_HINT_T0>(address.cast());

        splat(value: f32) -> __m512 = _mm512_set1_ps(value);
        load(values: &[f32]) -> __m512 = _mm512_loadu_ps(values[..16].as_ptr());
        load_f16(bytes: &[u8]) -> __m512 = _mm512_cvtph_ps(_mm256_loadu_si256(bytes[..32].as_ptr().cast()));
        load_i8(bytes: &[u8]) -> __m512 = _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes[..16].as_ptr().cast())));
        store(x: __m512, values: &mut [f32]) -> () = _mm512_storeu_ps(values[..16].as_mut_ptr(), x);
        add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
        sum(x: __m512) -> f32 = _mm512_reduce_add_ps(x);
        nearest(x: __m512) -> __m512 = _mm512_cvtepi32_ps(_mm512_cvtps_epi32(x));
        power_of_two(x: __m512) -> __m512 =
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_add_epi32(_mm512_cvtps_epi32(x), _mm512_set1_epi32(127))));
        sum_each(x: [__m512; 4]) -> [f32; 4] = {
            // Each group of four lanes comes to hold a part of each of the four sums.
            let first = _mm512_add_ps(_mm512_unpacklo_ps(x[0], x[1]), _mm512_unpackhi_ps(x[0], x[1]));
            let last = _mm512_add_ps(_mm512_unpacklo_ps(x[2], x[3]), _mm512_unpackhi_ps(x[2], x[3]));
            let parts = _mm512_add_ps(_mm512_shuffle_ps::<0x44>(first, last), _mm512_shuffle_ps::<0xee>(first, last));
            let parts = _mm512_castps512_ps256(_mm512_add_ps(parts, _mm512_shuffle_f32x4::<0b1110>(parts, parts)));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(parts), _mm256_extractf128_ps::<1>(parts)))
        };
        largest(x: __m512) -> f32 = _mm512_reduce_max_ps(x);
        transpose_fours(x: [__m512; 4]) -> [__m512; 4] = {
            let low = [_mm512_unpacklo_ps(x[0], x[1]), _mm512_unpacklo_ps(x[2], x[3])];
            let high = [_mm512_unpackhi_ps(x[0], x[1]), _mm512_unpackhi_ps(x[2], x[3])];
            [
                _mm512_shuffle_ps::<0x44>(low[0], low[1]), _mm512_shuffle_ps::<0xee>(low[0], low[1]),
                _mm512_shuffle_ps::<0x44>(high[0], high[1]), _mm512_shuffle_ps::<0xee>(high[0], high[1]),
            ]
        };
        transpose_groups(x: [__m512; 4]) -> [__m512; 4] = {
            let low = [_mm512_shuffle_f32x4::<0x44>(x[0], x[1]), _mm512_shuffle_f32x4::<0x44>(x[2], x[3])];
            let high = [_mm512_shuffle_f32x4::<0xee>(x[0], x[1]), _mm512_shuffle_f32x4::<0xee>(x[2], x[3])];
            [
                _mm512_shuffle_f32x4::<0x88>(low[0], low[1]), _mm512_shuffle_f32x4::<0xdd>(low[0], low[1]),
                _mm512_shuffle_f32x4::<0x88>(high[0], high[1]), _mm512_shuffle_f32x4::<0xdd>(high[0], high[1]),
            ]
        };
    }
}

impl<const BF16: bool> Simd for Avx512<BF16> {
    const TILE_ROWS: usize = 12;
    const BYTE_BIAS: i32 = 128;
    type Ints = __m512i;

    intrinsics! {
        load_some(values: &[f32]) -> __m512 = _mm512_maskz_loadu_ps(lanes_of(values), values.as_ptr());
        store_some(x: __m512, values: &mut [f32]) -> () = {
            let lanes = lanes_of(values);
            _mm512_mask_storeu_ps(values.as_mut_ptr(), lanes, x)
        };
        any_above(a: __m512, b: __m512) -> bool = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, b) != 0;

        round(x: __m512) -> __m512i = _mm512_cvtps_epi32(x);
        float(x: __m512i) -> __m512 = _mm512_cvtepi32_ps(x);
        bits(x: __m512) -> __m512i = _mm512_castps_si512(x);
        with_bits(x: __m512i) -> __m512 = _mm512_castsi512_ps(x);

        splat_int(value: i32) -> __m512i = _mm512_set1_epi32(value);
        load_ints(bytes: &[u8]) -> __m512i = _mm512_loadu_si512(bytes[..64].as_ptr().cast());
        store_i8(x: __m512i, bytes: &mut [u8]) -> () =
            _mm_storeu_si128(bytes[..16].as_mut_ptr().cast(), _mm512_cvtsepi32_epi8(x));
        add_ints(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi32(a, b);
        mul_ints(a: __m512i, b: __m512i) -> __m512i = _mm512_mullo_epi32(a, b);
        max_ints(a: __m512i, b: __m512i) -> __m512i = _mm512_max_epi32(a, b);
        sum_ints(x: __m512i) -> i32 = _mm512_reduce_add_epi32(x);
        largest_int(x: __m512i) -> i32 = _mm512_reduce_max_epi32(x);
        and(x: __m512i, mask: u32) -> __m512i = _mm512_and_si512(x, _mm512_set1_epi32(mask as i32));
        or(a: __m512i, b: __m512i) -> __m512i = _mm512_or_si512(a, b);
        shift_left(x: __m512i, count: usize) -> __m512i = _mm512_sllv_epi32(x, _mm512_set1_epi32(count as i32));
        shift_right(x: __m512i, count: usize) -> __m512i = _mm512_srlv_epi32(x, _mm512_set1_epi32(count as i32));
        shift_right_signed(x: __m512i, count: usize) -> __m512i = _mm512_srav_epi32(x, _mm512_set1_epi32(count as i32));

        look_up_bytes(table: &[u8; 16], x: __m512i) -> __m512i = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(bytemuck::cast(*table)), x);
        bias_bytes(x: __m512i) -> __m512i = _mm512_xor_si512(x, _mm512_set1_epi8(i8::MIN));
        dot_bytes(start: __m512i, codes: &[__m512i], x: &[i32], _bits: usize) -> __m512i = {
            let mut sums = start;
            for at in 0..codes.len() {
                sums = _mm512_dpbusd_epi32(sums, codes[at], _mm512_set1_epi32(x[at]));
            }
            sums
        };
    }

    #[inline(always)]
    fn dot_bf16(self, a: __m512, b: __m512, sums: __m512) -> __m512 {
        if !BF16 {
            return widened_dot_bf16(self, a, b, sums);
        }
        // SAFETY: `self` proves the instruction, and any bits are valid in both types of vector.
        unsafe {
            let (a, b) = (std::mem::transmute::<__m512, __m512bh>(a), std::mem::transmute::<__m512, __m512bh>(b));
            _mm512_dpbf16_ps(sums, a, b)
        }
    }
}

/// The mask of the lanes that lie inside `values`.
#[inline(always)]
fn lanes_of(values: &[f32]) -> __mmask16 {
    ((1u32 << values.len().min(16)) - 1) as __mmask16
}
