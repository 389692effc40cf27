//! ggml's quantised blocks, decoded for a whole panel of rows at once.

use super::simd::Simd;
use crate::DType;

/// Values that share a scale, and that activations are rounded in.
pub(super) const PART: usize = 32;

/// One block of each of a panel's rows, [interleaved](super::packing). Offsets are those within one of ggml's blocks.
#[derive(Clone, Copy)]
pub(super) struct Block<'b, S>(pub(super) S, pub(super) &'b [u8]);

impl<S: Simd> Block<'_, S> {
    #[inline(always)]
    fn half(self, offset: usize) -> S::Floats {
        self.0.load_f16(&self.1[offset * S::LANES..])
    }

    #[inline(always)]
    fn word(self, offset: usize) -> S::Ints {
        self.0.load_ints(&self.1[offset * S::LANES..])
    }

    /// From each of 32 bytes, the `bits` bits above the lowest `shift`.
    #[inline(always)]
    fn fields(self, offset: usize, shift: usize, bits: usize) -> [S::Ints; 8] {
        let (s, bytes) = (self.0, Block(self.0, &self.1[offset * S::LANES..][..PART * S::LANES]));
        let mut codes = [s.splat_int(0); 8];
        for (at, code) in codes.iter_mut().enumerate() {
            *code = s.and(s.shift_right(bytes.word(4 * at), shift), 0x0101_0101 * ((1 << bits) - 1));
        }
        codes
    }

    /// The low nibbles of 16 bytes, and then the high ones.
    #[inline(always)]
    fn nibbles(self, offset: usize) -> [S::Ints; 8] {
        let (s, mut codes) = (self.0, [self.0.splat_int(0); 8]);
        for (at, code) in codes.iter_mut().enumerate() {
            *code = s.and(s.shift_right(self.word(offset + at % 4 * 4), at / 4 * 4), 0x0f0f_0f0f);
        }
        codes
    }

    /// A word of fifth bits, and [`Self::nibbles`] after it.
    #[inline(always)]
    fn five_bits(self, offset: usize) -> [S::Ints; 8] {
        let (s, fifths, mut codes) = (self.0, self.word(offset), self.nibbles(offset + 4));
        for (at, code) in codes.iter_mut().enumerate() {
            // The product has a copy of the four bits for each byte, placed so that a different one is its fifth.
            let spread = s.mul_ints(s.and(s.shift_right(fifths, 4 * at), 0xf), s.splat_int(0x0204_0810));
            *code = s.or(*code, s.and(spread, 0x1010_1010));
        }
        codes
    }

    #[inline(always)]
    fn above_nibbles(self, mut low: [S::Ints; 8], high: [S::Ints; 8]) -> [S::Ints; 8] {
        for (low, high) in low.iter_mut().zip(high) {
            *low = self.0.or(*low, self.0.shift_left(high, 4));
        }
        low
    }

    /// Q4_K's and Q5_K's part, whose scale and minimum have six bits each in the twelve bytes after two halves.
    #[inline(always)]
    fn scaled_in_six_bits(self, part: usize, codes: [S::Ints; 8]) -> Part<S> {
        let (s, mut factors) = (self.0, [self.half(0), self.0.mul(self.half(2), self.0.splat(-1.0))]);
        let byte = part % 4 * 8;
        for (which, factor) in factors.iter_mut().enumerate() {
            let own = s.shift_right(self.word(4 + 4 * which), byte);
            let six_bits = if part < 4 {
                s.and(own, 0x3f)
            } else {
                s.or(s.and(s.shift_right(self.word(12), byte + 4 * which), 0xf), s.and(s.shift_right(own, 2), 0x30))
            };
            *factor = s.mul(*factor, s.float(six_bits));
        }
        Part { codes, factors }
    }
}

/// [`PART`] values of each row: four codes in each lane of each vector.
pub(super) struct Part<S: Simd> {
    pub(super) codes: [S::Ints; 8],
    pub(super) factors: [S::Floats; 2],
}

/// How a part's codes and two factors give its values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    /// `first * (code - zero)`.
    Scaled { zero: i32 },
    /// `first * code + second`.
    Shifted,
    /// `first * (code - zero)` for 16 values, and `second * (code - zero)` for the others.
    Halved { zero: i32 },
}

pub(super) trait Format {
    const DTYPE: DType;
    const BITS: usize;
    const RULE: Rule;

    fn part<S: Simd>(block: Block<S>, part: usize) -> Part<S>;
}

macro_rules! formats {
    ($($name:ident: $bits:literal bits, $rule:expr, |$block:ident, $part:pat_param| $decode:expr;)+) => {$(
        #[allow(non_camel_case_types, reason = "ggml's names")]
        pub(super) struct $name;

        impl Format for $name {
            const DTYPE: DType = DType::$name;
            const BITS: usize = $bits;
            const RULE: Rule = $rule;

            #[inline(always)]
            fn part<S: Simd>($block: Block<S>, $part: usize) -> Part<S> {
                $decode
            }
        }
    )+};
}

formats! {
    Q4_0: 4 bits, Rule::Scaled { zero: 8 }, |b, _| Part { codes: b.nibbles(2), factors: [b.half(0); 2] };
    Q4_1: 4 bits, Rule::Shifted, |b, _| Part { codes: b.nibbles(4), factors: [b.half(0), b.half(2)] };
    Q5_0: 5 bits, Rule::Scaled { zero: 16 }, |b, _| Part { codes: b.five_bits(2), factors: [b.half(0); 2] };
    Q5_1: 5 bits, Rule::Shifted, |b, _| Part { codes: b.five_bits(4), factors: [b.half(0), b.half(2)] };
    Q8_0: 8 bits, Rule::Scaled { zero: 0 }, |b, _| {
        let mut codes = b.fields(2, 0, 8);
        for code in &mut codes {
            *code = b.0.bias_bytes(*code);
        }
        Part { codes, factors: [b.half(0); 2] }
    };
    Q4_K: 4 bits, Rule::Shifted, |b, part| b.scaled_in_six_bits(part, b.fields(16 + part / 2 * 32, part % 2 * 4, 4));
    Q5_K: 5 bits, Rule::Shifted, |b, part| {
        b.scaled_in_six_bits(part, b.above_nibbles(b.fields(48 + part / 2 * 32, part % 2 * 4, 4), b.fields(16, part, 1)))
    };
    Q6_K: 6 bits, Rule::Halved { zero: 32 }, |b, part| {
        let (s, half, quarter) = (b.0, part / 4, part % 4);
        let low = b.fields(half * 64 + quarter % 2 * 32, quarter / 2 * 4, 4);
        let codes = b.above_nibbles(low, b.fields(128 + half * 32, quarter * 2, 2));
        let (scales, mut factors) = (b.word(192 + part / 2 * 4), [b.half(208); 2]);
        for (which, factor) in factors.iter_mut().enumerate() {
            let byte = part % 2 * 2 + which;
            *factor = s.mul(*factor, s.float(s.shift_right_signed(s.shift_left(scales, 24 - 8 * byte), 24)));
        }
        Part { codes, factors }
    };
}
