//! NEON, which every AArch64 processor has, and its two extensions for products of bytes.
//!
//! A vector is two of the 32 registers, so a tile of floats has 24 registers of sums, as with AVX-512.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::{Lanes, Simd, intrinsics, unrolled};

const BASELINE: u8 = 0;
/// `sdot`: Apple's M1, Cortex-A55 and A75, Neoverse N1, and later.
const DOTPROD: u8 = 1;
/// `smmla` as well: Apple's M2, Cortex-A510 and A710, Neoverse V1, and later.
pub(crate) const I8MM: u8 = 2;

/// `LEVEL` says how bytes are multiplied, and changes no result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Neon<const LEVEL: u8>(());

/// For kernels that multiply no bytes.
pub(crate) const NEON: Neon<BASELINE> = Neon(());

/// One that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Level {
    I8mm(Neon<I8MM>),
    Dotprod(Neon<DOTPROD>),
    Baseline(Neon<BASELINE>),
}

impl Level {
    /// The highest first.
    pub(crate) fn detect() -> impl Iterator<Item = Self> {
        let has_dotprod = is_aarch64_feature_detected!("dotprod");
        let has_i8mm = has_dotprod && is_aarch64_feature_detected!("i8mm");
        [(has_i8mm, Self::I8mm(Neon(()))), (has_dotprod, Self::Dotprod(Neon(()))), (true, Self::Baseline(NEON))]
            .into_iter()
            .filter_map(|(found, level)| (found && cfg!(target_endian = "little")).then_some(level))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::I8mm(_) => "i8mm",
            Self::Dotprod(_) => "dotprod",
            Self::Baseline(_) => "neon",
        }
    }
}

#[inline(never)]
fn enter<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "dotprod")]
#[inline(never)]
fn enter_with_dotprod<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "dotprod,i8mm")]
#[inline(never)]
fn enter_with_i8mm<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

type Floats = [float32x4_t; 2];
type Ints = [int32x4_t; 2];

/// Evaluates an expression for each of the two registers of the vectors that it names.
macro_rules! each {
    (|$($x:ident),+| $result:expr) => {
        [{ $(let $x = $x[0];)+ $result }, { $(let $x = $x[1];)+ $result }]
    };
}

impl<const LEVEL: u8> Lanes for Neon<LEVEL> {
    const LANES: usize = 8;
    // Only a timing could show a gain over the processor's own prefetcher.
    const PREFETCHES: bool = false;
    const MULTIPLIES_BY_LANE: bool = true;
    type Floats = Floats;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves that the CPU has the function's features.
        unsafe {
            if const { LEVEL == I8MM } {
                enter_with_i8mm(kernel)
            } else if const { LEVEL == DOTPROD } {
                enter_with_dotprod(kernel)
            } else {
                enter(kernel)
            }
        }
    }

    #[inline(always)]
    fn prefetch(self, _: *const u8) {}

    #[inline(always)]
    fn transpose_groups(self, x: [Floats; 4]) -> [Floats; 4] {
        [[x[0][0], x[1][0]], [x[0][1], x[1][1]], x[2], x[3]]
    }

    intrinsics! {
        splat(value: f32) -> Floats = [vdupq_n_f32(value); 2];
        splat_each(values: &[f32; 4]) -> [Floats; 4] = {
            let x = vld1q_f32(values.as_ptr());
            [[vdupq_laneq_f32::<0>(x); 2], [vdupq_laneq_f32::<1>(x); 2], [vdupq_laneq_f32::<2>(x); 2], [vdupq_laneq_f32::<3>(x); 2]]
        };
        load(values: &[f32]) -> Floats = [vld1q_f32(values[..8].as_ptr()), vld1q_f32(values[4..8].as_ptr())];
        load_f16(bytes: &[u8]) -> Floats = fcvtl(vld1q_u8(bytes[..16].as_ptr()));
        load_i8(bytes: &[u8]) -> Floats = {
            let shorts = vmovl_s8(vld1_s8(bytes[..8].as_ptr().cast()));
            [vcvtq_f32_s32(vmovl_s16(vget_low_s16(shorts))), vcvtq_f32_s32(vmovl_high_s16(shorts))]
        };
        store(x: Floats, values: &mut [f32]) -> () = {
            vst1q_f32(values[..8].as_mut_ptr(), x[0]);
            vst1q_f32(values[4..8].as_mut_ptr(), x[1])
        };
        add(a: Floats, b: Floats) -> Floats = each!(|a, b| vaddq_f32(a, b));
        sub(a: Floats, b: Floats) -> Floats = each!(|a, b| vsubq_f32(a, b));
        mul(a: Floats, b: Floats) -> Floats = each!(|a, b| vmulq_f32(a, b));
        div(a: Floats, b: Floats) -> Floats = each!(|a, b| vdivq_f32(a, b));
        mul_add(a: Floats, b: Floats, c: Floats) -> Floats = each!(|a, b, c| vfmaq_f32(c, a, b));
        max(a: Floats, b: Floats) -> Floats = each!(|a, b| vmaxq_f32(a, b));
        min(a: Floats, b: Floats) -> Floats = each!(|a, b| vminq_f32(a, b));
        nearest(x: Floats) -> Floats = each!(|x| vrndnq_f32(x));
        power_of_two(x: Floats) -> Floats =
            each!(|x| vreinterpretq_f32_s32(vshlq_n_s32::<23>(vaddq_s32(vcvtq_s32_f32(x), vdupq_n_s32(127)))));
        sum(x: Floats) -> f32 = vaddvq_f32(vaddq_f32(x[0], x[1]));
        sum_each(x: [Floats; 4]) -> [f32; 4] = {
            let first = vpaddq_f32(vaddq_f32(x[0][0], x[0][1]), vaddq_f32(x[1][0], x[1][1]));
            let last = vpaddq_f32(vaddq_f32(x[2][0], x[2][1]), vaddq_f32(x[3][0], x[3][1]));
            cast(vpaddq_f32(first, last))
        };
        largest(x: Floats) -> f32 = vmaxnmvq_f32(vmaxnmq_f32(x[0], x[1]));
        transpose_fours(x: [Floats; 4]) -> [Floats; 4] = {
            let [a, b, c, d] = x;
            let (ac, bd) = (each!(|a, c| vzip1q_f32(a, c)), each!(|b, d| vzip1q_f32(b, d)));
            let low = [each!(|ac, bd| vzip1q_f32(ac, bd)), each!(|ac, bd| vzip2q_f32(ac, bd))];
            let (ac, bd) = (each!(|a, c| vzip2q_f32(a, c)), each!(|b, d| vzip2q_f32(b, d)));
            [low[0], low[1], each!(|ac, bd| vzip1q_f32(ac, bd)), each!(|ac, bd| vzip2q_f32(ac, bd))]
        };
    }
}

impl<const LEVEL: u8> Simd for Neon<LEVEL> {
    const TILE_ROWS: usize = 6;
    const BYTE_BIAS: i32 = 0;
    type Ints = Ints;

    intrinsics! {
        any_above(a: Floats, b: Floats) -> bool = vmaxvq_u32(vorrq_u32(vcgtq_f32(a[0], b[0]), vcgtq_f32(a[1], b[1]))) != 0;

        round(x: Floats) -> Ints = each!(|x| vcvtnq_s32_f32(x));
        float(x: Ints) -> Floats = each!(|x| vcvtq_f32_s32(x));
        bits(x: Floats) -> Ints = each!(|x| vreinterpretq_s32_f32(x));
        with_bits(x: Ints) -> Floats = each!(|x| vreinterpretq_f32_s32(x));

        splat_int(value: i32) -> Ints = [vdupq_n_s32(value); 2];
        load_ints(bytes: &[u8]) -> Ints = [cast(vld1q_u8(bytes[..32].as_ptr())), cast(vld1q_u8(bytes[16..32].as_ptr()))];
        store_i8(x: Ints, bytes: &mut [u8]) -> () =
            vst1_s8(bytes[..8].as_mut_ptr().cast(), vqmovn_s16(vqmovn_high_s32(vqmovn_s32(x[0]), x[1])));
        add_ints(a: Ints, b: Ints) -> Ints = each!(|a, b| vaddq_s32(a, b));
        mul_ints(a: Ints, b: Ints) -> Ints = each!(|a, b| vmulq_s32(a, b));
        max_ints(a: Ints, b: Ints) -> Ints = each!(|a, b| vmaxq_s32(a, b));
        sum_ints(x: Ints) -> i32 = vaddvq_s32(vaddq_s32(x[0], x[1]));
        largest_int(x: Ints) -> i32 = vmaxvq_s32(vmaxq_s32(x[0], x[1]));
        and(x: Ints, mask: u32) -> Ints = each!(|x| vandq_s32(x, vdupq_n_s32(mask as i32)));
        or(a: Ints, b: Ints) -> Ints = each!(|a, b| vorrq_s32(a, b));
        shift_left(x: Ints, count: usize) -> Ints = each!(|x| vshlq_s32(x, vdupq_n_s32(count as i32)));
        shift_right(x: Ints, count: usize) -> Ints = each!(|x| cast(vshlq_u32(cast(x), vdupq_n_s32(-(count as i32)))));
        shift_right_signed(x: Ints, count: usize) -> Ints = each!(|x| vshlq_s32(x, vdupq_n_s32(-(count as i32))));

        byte_as_float(x: Ints, byte: usize) -> Floats = each!(|x| {
            let (x, masked) = (cast(x), vandq_u32(cast(x), vdupq_n_u32(0xff << (8 * byte))));
            match byte {
                0 => vcvtq_f32_u32(masked),
                1 => vcvtq_n_f32_u32::<8>(masked),
                2 => vcvtq_n_f32_u32::<16>(masked),
                _ => vcvtq_f32_u32(vshrq_n_u32::<24>(x)),
            }
        });
        move_fields(x: Ints, from: usize, to: usize, bits: usize) -> Ints = each!(|x| {
            let moved = vshlq_u8(cast(x), vdupq_n_s8(to as i8 - from as i8));
            let is_alone = to == 0 && from + bits == 8;
            cast(if is_alone { moved } else { vandq_u8(moved, vdupq_n_u8(u8::MAX >> (8 - bits) << to)) })
        });
        over_nibbles(high: Ints, x: Ints, from: usize) -> Ints = each!(|high, x| cast(match from {
            0 => bit(cast(high), cast(x), vdupq_n_u8(0xf)),
            _ => vsriq_n_u8::<4>(cast(high), cast(x)),
        }));
        spread_bits(x: Ints, nibble: usize) -> Ints = each!(|x| {
            let lanes: [u32; 4] = [0, 0x0404_0404, 0x0808_0808, 0x0c0c_0c0c];
            let copies = vqtbl1q_u8(cast(x), vaddq_u8(cast(lanes), vdupq_n_u8(nibble as u8 / 2)));
            let counts: [i8; 4] = if nibble.is_multiple_of(2) { [4, 3, 2, 1] } else { [0, -1, -2, -3] };
            cast(vandq_u8(vshlq_u8(copies, cast([counts; 4])), vdupq_n_u8(0x10)))
        });

        look_up_bytes(table: &[u8; 16], x: Ints) -> Ints = each!(|x| cast(vqtbl1q_u8(cast(*table), cast(x))));
        dot_bytes(start: Ints, codes: &[Ints], x: &[i32], bits: usize) -> Ints = {
            if const { LEVEL == BASELINE } {
                return [NEON.widened_dot(start, codes, x, bits, 0), NEON.widened_dot(start, codes, x, bits, 1)];
            }
            let mut sums = start;
            for (codes, x) in codes.as_chunks().0.iter().zip(x.as_chunks::<4>().0) {
                let (&[a, b, c, d], x) = (codes, vld1q_s32(x.as_ptr()));
                sums = each!(|sums, a| sdot::<0>(sums, a, x));
                sums = each!(|sums, b| sdot::<1>(sums, b, x));
                sums = each!(|sums, c| sdot::<2>(sums, c, x));
                sums = each!(|sums, d| sdot::<3>(sums, d, x));
            }
            sums
        };
    }

    #[inline(always)]
    fn bias_bytes(self, x: Ints) -> Ints {
        x
    }
}

impl<const LEVEL: u8> Neon<LEVEL> {
    intrinsics! {
        /// The same four lanes in both registers.
        pub(crate) twice(lanes: &[i32; 4]) -> Ints = [vld1q_s32(lanes.as_ptr()); 2];

        /// One register of [`Simd::dot_bytes`], without `sdot`.
        widened_dot(start: Ints, codes: &[Ints], x: &[i32], bits: usize, register: usize) -> int32x4_t = {
            // Products are summed in 16 bits for as long as they cannot overflow.
            let together = (256 >> bits).max(2);
            let (mut sums, mut shorts) = ([vdupq_n_s32(0); 2], [vdupq_n_s16(0); 2]);
            unrolled!(at in [0 1 2 3 4 5 6 7] => if at < codes.len() {
                let (code, x) = (cast(codes[at][register]), cast(vdupq_n_s32(x[at])));
                shorts = [vmlal_s8(shorts[0], vget_low_s8(code), vget_low_s8(x)), vmlal_high_s8(shorts[1], code, x)];
                if (at + 1).is_multiple_of(together) || at + 1 == codes.len() {
                    let full = std::mem::replace(&mut shorts, [vdupq_n_s16(0); 2]);
                    sums = each!(|sums, full| vpadalq_s16(sums, full));
                }
            });
            vaddq_s32(start[register], vpaddq_s32(sums[0], sums[1]))
        };
    }
}

impl Neon<I8MM> {
    pub(crate) fn without_i8mm(self) -> Neon<DOTPROD> {
        Neon(())
    }

    intrinsics! {
        /// The lanes of `a` and `b` in turn.
        pub(crate) zip(a: Ints, b: Ints) -> [Ints; 2] = each!(|a, b| [vzip1q_s32(a, b), vzip2q_s32(a, b)]);
        /// Undoes [`Self::zip`].
        pub(crate) unzip(x: [Ints; 2]) -> [Ints; 2] = [each!(|x| vuzp1q_s32(x[0], x[1])), each!(|x| vuzp2q_s32(x[0], x[1]))];
        /// Each two lanes of `codes` hold eight signed bytes. Their sums gain the products with each half of `x`.
        pub(crate) dot_pairs(sums: Ints, codes: Ints, x: &[i32; 4]) -> Ints =
            each!(|sums, codes| smmla(sums, codes, vld1q_s32(x.as_ptr())));
    }
}

/// The same bytes, which the compiler must load again rather than keep in registers that it would have to spill.
#[inline(always)]
#[expect(clippy::pointers_in_nomem_asm_block, reason = "it touches no memory, so other loads may still be shared")]
pub(crate) fn reloaded(bytes: &[u8]) -> &[u8] {
    let mut start = bytes.as_ptr();
    // SAFETY: the assembly is a comment, so the pointer is still the slice's.
    unsafe {
        asm!("/* {} */", inout(reg) start, options(nomem, nostack, preserves_flags));
        std::slice::from_raw_parts(start, bytes.len())
    }
}

// The intrinsics for these are not stable in the oldest Rust that we support.

#[inline(always)]
fn fcvtl(halves: uint8x16_t) -> Floats {
    let (low, high);
    // SAFETY: the instructions are in the baseline, and touch only these registers.
    unsafe {
        asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) low, in(vreg) halves, options(pure, nomem, nostack));
        asm!("fcvtl2 {:v}.4s, {:v}.8h", lateout(vreg) high, in(vreg) halves, options(pure, nomem, nostack));
    }
    [low, high]
}

#[target_feature(enable = "dotprod")]
#[inline]
fn sdot<const LANE: usize>(mut sums: int32x4_t, codes: int32x4_t, x: int32x4_t) -> int32x4_t {
    // SAFETY: the function has the instruction's feature, and it touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]", inout(vreg) sums, in(vreg) codes, in(vreg) x, const LANE,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    sums
}

#[target_feature(enable = "i8mm")]
#[inline]
fn smmla(mut sums: int32x4_t, codes: int32x4_t, x: int32x4_t) -> int32x4_t {
    // SAFETY: as for `sdot`.
    unsafe {
        asm!(
            "smmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) codes, in(vreg) x,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    sums
}

/// `into`, with the bits of `x` where `mask` is set. The compiler would make two instructions of `vbslq_u8` here.
#[inline(always)]
fn bit(mut into: uint8x16_t, x: uint8x16_t, mask: uint8x16_t) -> uint8x16_t {
    // SAFETY: the instruction is in the baseline, and touches only these registers.
    unsafe {
        asm!(
            "bit {:v}.16b, {:v}.16b, {:v}.16b", inout(vreg) into, in(vreg) x, in(vreg) mask,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    into
}
