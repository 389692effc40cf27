//! Vector arithmetic, in one instruction set or another.
//!
//! A value of a type that implements [`Lanes`] proves that the CPU has its instructions, so kernels are safe code. They
//! must be inlined into [`Lanes::enter`] to be compiled for those instructions. That is why they are `#[inline(always)]`
//! and use plain loops: a closure that stays out of line makes a call of every instruction in it.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

#[cfg(target_arch = "aarch64")]
pub(super) use neon::{I8MM, Level, NEON, Neon, reloaded};
pub(super) use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub(super) use {avx2::Avx2, avx512::Avx512};

/// The most lanes of any instruction set.
pub(super) const MAX_LANES: usize = 16;

/// Arithmetic on floats. Loads and stores use the start of their slice, and panic if it is too short.
pub(crate) trait Lanes: Copy {
    /// Values of 32 bits in a vector.
    const LANES: usize;
    /// Whether [`Self::prefetch`] does anything.
    const PREFETCHES: bool = true;
    /// Whether a lane of one vector can multiply all of another, which makes [`Self::splat_each`] one load.
    const MULTIPLIES_BY_LANE: bool = false;
    type Floats: Copy;

    /// Calls `kernel` in a function that is compiled for this instruction set.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;
    /// Starts to fetch memory. Any address will do.
    fn prefetch(self, address: *const u8);

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32]) -> Self::Floats;
    fn load_f16(self, bytes: &[u8]) -> Self::Floats;
    /// One signed byte for each lane.
    fn load_i8(self, bytes: &[u8]) -> Self::Floats;
    fn store(self, x: Self::Floats, values: &mut [f32]);
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// NaN if `b` is, as for [`Self::min`]. If only `a` is, either of them.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// The nearest integers, to values below 2²².
    fn nearest(self, x: Self::Floats) -> Self::Floats;
    /// Of integers from -127, which gives zero, to 128, which gives infinity.
    fn power_of_two(self, x: Self::Floats) -> Self::Floats;
    fn sum(self, x: Self::Floats) -> f32;
    fn sum_each(self, x: [Self::Floats; 4]) -> [f32; 4];
    /// Of lanes that are not NaN.
    fn largest(self, x: Self::Floats) -> f32;
    /// Transposes the square that each group of four lanes makes in the four vectors.
    fn transpose_fours(self, x: [Self::Floats; 4]) -> [Self::Floats; 4];
    /// Transposes the square that those groups make in the first `LANES / 4` vectors.
    fn transpose_groups(self, x: [Self::Floats; 4]) -> [Self::Floats; 4];

    #[inline(always)]
    fn splat_each(self, values: &[f32; 4]) -> [Self::Floats; 4] {
        unrolled!(at in [0 1 2 3] => self.splat(values[at]))
    }
}

/// All that products need beyond that.
pub(super) trait Simd: Lanes {
    /// The rows of two vectors of sums that fit in the registers.
    const TILE_ROWS: usize;
    /// What [`Self::bias_bytes`] adds.
    const BYTE_BIAS: i32;
    type Ints: Copy;

    /// Whether a lane of `a` is greater than that of `b`.
    fn any_above(self, a: Self::Floats, b: Self::Floats) -> bool;
    fn round(self, x: Self::Floats) -> Self::Ints;
    fn float(self, x: Self::Ints) -> Self::Floats;
    fn bits(self, x: Self::Floats) -> Self::Ints;
    fn with_bits(self, x: Self::Ints) -> Self::Floats;

    fn splat_int(self, value: i32) -> Self::Ints;
    fn load_ints(self, bytes: &[u8]) -> Self::Ints;
    /// One byte for each lane, saturated.
    fn store_i8(self, x: Self::Ints, bytes: &mut [u8]);
    fn add_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn mul_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn max_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn sum_ints(self, x: Self::Ints) -> i32;
    fn largest_int(self, x: Self::Ints) -> i32;
    fn and(self, x: Self::Ints, mask: u32) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn shift_left(self, x: Self::Ints, count: usize) -> Self::Ints;
    fn shift_right(self, x: Self::Ints, count: usize) -> Self::Ints;
    fn shift_right_signed(self, x: Self::Ints, count: usize) -> Self::Ints;

    /// Each byte, which is below 16, becomes that entry of `table`.
    fn look_up_bytes(self, table: &[u8; 16], x: Self::Ints) -> Self::Ints;
    /// Signed bytes as [`Self::dot_bytes`] takes codes of 8 bits.
    fn bias_bytes(self, x: Self::Ints) -> Self::Ints;
    /// `start` plus the products of each lane's four bytes in `codes[i]` with the four signed bytes of `x[i]`.
    ///
    /// There are four or eight codes. They are unsigned and have `bits` bits, or come from [`Self::bias_bytes`]. No byte
    /// of `x` is -128.
    fn dot_bytes(self, start: Self::Ints, codes: &[Self::Ints], x: &[i32], bits: usize) -> Self::Ints;

    /// One unsigned byte of each lane.
    #[inline(always)]
    fn byte_as_float(self, x: Self::Ints, byte: usize) -> Self::Floats {
        self.float(self.and(self.shift_right(x, 8 * byte), 0xff))
    }

    /// In each byte, `bits` bits moved from one position to another, and zeros around them.
    #[inline(always)]
    fn move_fields(self, x: Self::Ints, from: usize, to: usize, bits: usize) -> Self::Ints {
        let fields = self.and(self.shift_right(x, from), 0x0101_0101 * ((1 << bits) - 1));
        if to == 0 { fields } else { self.shift_left(fields, to) }
    }

    /// `high`, whose bytes have no low nibbles, with those of `x` from bit 0 or 4.
    #[inline(always)]
    fn over_nibbles(self, high: Self::Ints, x: Self::Ints, from: usize) -> Self::Ints {
        self.or(self.move_fields(x, from, 0, 4), high)
    }

    /// The four bits of one nibble of each lane, each as the fifth bit of a byte.
    #[inline(always)]
    fn spread_bits(self, x: Self::Ints, nibble: usize) -> Self::Ints {
        // The product has a copy of the four bits for each byte, placed so that a different one is its fifth.
        let copies = self.mul_ints(self.and(self.shift_right(x, 4 * nibble), 0xf), self.splat_int(0x0204_0810));
        self.and(copies, 0x1010_1010)
    }

    /// `sums` plus the products of each lane's two BF16 values in `a` and `b`.
    #[inline(always)]
    fn dot_bf16(self, a: Self::Floats, b: Self::Floats, sums: Self::Floats) -> Self::Floats {
        widened_dot_bf16(self, a, b, sums)
    }

    /// As [`Lanes::load`], with zeros past the end of the slice.
    #[inline(always)]
    fn load_some(self, values: &[f32]) -> Self::Floats {
        if values.len() >= Self::LANES { self.load(values) } else { self.load(&padded(values)) }
    }

    /// As [`Lanes::store`], for the lanes that fit.
    #[inline(always)]
    fn store_some(self, x: Self::Floats, values: &mut [f32]) {
        if values.len() >= Self::LANES {
            return self.store(x, values);
        }
        let mut all = [0.0; MAX_LANES];
        self.store(x, &mut all);
        values.copy_from_slice(&all[..values.len()]);
    }

    /// The bits of the absolute values, which order as those do, with NaN above all.
    #[inline(always)]
    fn magnitudes(self, x: Self::Floats) -> Self::Ints {
        self.and(self.bits(x), 0x7fff_ffff)
    }
}

#[cold]
fn padded(values: &[f32]) -> [f32; MAX_LANES] {
    let mut all = [0.0; MAX_LANES];
    all[..values.len()].copy_from_slice(values);
    all
}

#[inline(always)]
fn widened_dot_bf16<S: Simd>(s: S, a: S::Floats, b: S::Floats, sums: S::Floats) -> S::Floats {
    let (a, b) = (s.bits(a), s.bits(b));
    let sums = s.mul_add(s.with_bits(s.and(a, 0xffff_0000)), s.with_bits(s.and(b, 0xffff_0000)), sums);
    s.mul_add(s.with_bits(s.shift_left(a, 16)), s.with_bits(s.shift_left(b, 16)), sums)
}

/// The array of an expression's values for some constants. The compiler would not unroll so long a loop of NEON's vectors.
macro_rules! unrolled {
    ($at:ident in [$($value:literal)+] => $result:expr) => {
        [$({ let $at: usize = $value; $result }),+]
    };
}
pub(super) use unrolled;

/// Implements methods whose bodies are intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($($(#[$doc:meta])* $visibility:vis $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)+) => {$(
        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has the instructions. A body that loads or stores first cuts its slice
            // to the size of the access, or masks the lanes beyond it, and needs no alignment.
            unsafe { $body }
        }
    )+};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
