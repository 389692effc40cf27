//! AVX2 with FMA and F16C: most x86 processors since 2013.

use std::arch::x86_64::*;

use super::{Lanes, Simd, intrinsics};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c"))
            .then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
#[inline(never)]
fn enter<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// Folds the eight lanes of `$x` with an intrinsic on four.
macro_rules! fold_ints {
    ($with:ident, $x:ident) => {{
        let four = $with(_mm256_castsi256_si128($x), _mm256_extracti128_si256::<1>($x));
        let two = $with(four, _mm_shuffle_epi32::<0b1110>(four));
        _mm_cvtsi128_si32($with(two, _mm_shuffle_epi32::<1>(two)))
    }};
}

impl Lanes for Avx2 {
    const LANES: usize = 8;
    type Floats = __m256;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves that the CPU has the function's features.
        unsafe { enter(kernel) }
    }

    intrinsics! {
        prefetch(address: *const u8) -> () = _mm_prefetch::<_MM_HINT_T0>(address.cast());

        splat(value: f32) -> __m256 = _mm256_set1_ps(value);
        load(values: &[f32]) -> __m256 = _mm256_loadu_ps(values[..8].as_ptr());
        load_f16(bytes: &[u8]) -> __m256 = _mm256_cvtph_ps(_mm_loadu_si128(bytes[..16].as_ptr().cast()));
        load_i8(bytes: &[u8]) -> __m256 = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(bytes[..8].as_ptr())));
        store(x: __m256, values: &mut [f32]) -> () = _mm256_storeu_ps(values[..8].as_mut_ptr(), x);
        add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
        sum(x: __m256) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps::<1>(x));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        nearest(x: __m256) -> __m256 = _mm256_cvtepi32_ps(_mm256_cvtps_epi32(x));
        power_of_two(x: __m256) -> __m256 =
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_add_epi32(_mm256_cvtps_epi32(x), _mm256_set1_epi32(127))));
        sum_each(x: [__m256; 4]) -> [f32; 4] = {
            // Each group of four lanes comes to hold a part of each of the four sums.
            let first = _mm256_add_ps(_mm256_unpacklo_ps(x[0], x[1]), _mm256_unpackhi_ps(x[0], x[1]));
            let last = _mm256_add_ps(_mm256_unpacklo_ps(x[2], x[3]), _mm256_unpackhi_ps(x[2], x[3]));
            let parts = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(first, last), _mm256_shuffle_ps::<0xee>(first, last));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(parts), _mm256_extractf128_ps::<1>(parts)))
        };
        transpose_fours(x: [__m256; 4]) -> [__m256; 4] = {
            let low = [_mm256_unpacklo_ps(x[0], x[1]), _mm256_unpacklo_ps(x[2], x[3])];
            let high = [_mm256_unpackhi_ps(x[0], x[1]), _mm256_unpackhi_ps(x[2], x[3])];
            [
                _mm256_shuffle_ps::<0x44>(low[0], low[1]), _mm256_shuffle_ps::<0xee>(low[0], low[1]),
                _mm256_shuffle_ps::<0x44>(high[0], high[1]), _mm256_shuffle_ps::<0xee>(high[0], high[1]),
            ]
        };
        transpose_groups(x: [__m256; 4]) -> [__m256; 4] =
            [_mm256_permute2f128_ps::<0x20>(x[0], x[1]), _mm256_permute2f128_ps::<0x31>(x[0], x[1]), x[2], x[3]];
        largest(x: __m256) -> f32 = {
            let four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps::<1>(x));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        };
    }
}

impl Simd for Avx2 {
    const TILE_ROWS: usize = 6;
    const BYTE_BIAS: i32 = 0;
    type Ints = __m256i;

    intrinsics! {
        any_above(a: __m256, b: __m256) -> bool = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(a, b)) != 0;

        round(x: __m256) -> __m256i = _mm256_cvtps_epi32(x);
        float(x: __m256i) -> __m256 = _mm256_cvtepi32_ps(x);
        bits(x: __m256) -> __m256i = _mm256_castps_si256(x);
        with_bits(x: __m256i) -> __m256 = _mm256_castsi256_ps(x);

        splat_int(value: i32) -> __m256i = _mm256_set1_epi32(value);
        load_ints(bytes: &[u8]) -> __m256i = _mm256_loadu_si256(bytes[..32].as_ptr().cast());
        store_i8(x: __m256i, bytes: &mut [u8]) -> () = {
            let shorts = _mm_packs_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256::<1>(x));
            bytes[..8].copy_from_slice(&_mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts)).to_le_bytes())
        };
        add_ints(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi32(a, b);
        mul_ints(a: __m256i, b: __m256i) -> __m256i = _mm256_mullo_epi32(a, b);
        max_ints(a: __m256i, b: __m256i) -> __m256i = _mm256_max_epi32(a, b);
        sum_ints(x: __m256i) -> i32 = fold_ints!(_mm_add_epi32, x);
        largest_int(x: __m256i) -> i32 = fold_ints!(_mm_max_epi32, x);
        and(x: __m256i, mask: u32) -> __m256i = _mm256_and_si256(x, _mm256_set1_epi32(mask as i32));
        or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
        shift_left(x: __m256i, count: usize) -> __m256i = _mm256_sllv_epi32(x, _mm256_set1_epi32(count as i32));
        shift_right(x: __m256i, count: usize) -> __m256i = _mm256_srlv_epi32(x, _mm256_set1_epi32(count as i32));
        shift_right_signed(x: __m256i, count: usize) -> __m256i = _mm256_srav_epi32(x, _mm256_set1_epi32(count as i32));

        look_up_bytes(table: &[u8; 16], x: __m256i) -> __m256i = _mm256_shuffle_epi8(bytemuck::cast([*table; 2]), x);
        dot_bytes(start: __m256i, codes: &[__m256i], x: &[i32], bits: usize) -> __m256i = {
            // Products are summed in 16 bits for as long as they cannot overflow.
            let together = (128 >> bits).max(1);
            let (mut sums, mut shorts) = (start, _mm256_setzero_si256());
            for at in 0..codes.len() {
                let (code, x) = (codes[at], _mm256_set1_epi32(x[at]));
                // One operand must be unsigned, so a signed code gives its sign to the other.
                let (code, x) = if bits == 8 { (_mm256_abs_epi8(code), _mm256_sign_epi8(x, code)) } else { (code, x) };
                shorts = _mm256_add_epi16(shorts, _mm256_maddubs_epi16(code, x));
                if (at + 1) % together == 0 || at + 1 == codes.len() {
                    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(shorts, _mm256_set1_epi16(1)));
                    shorts = _mm256_setzero_si256();
                }
            }
            sums
        };
    }

    #[inline(always)]
    fn bias_bytes(self, x: __m256i) -> __m256i {
        x
    }
}
