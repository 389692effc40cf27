//! ggml's quantised blocks, decoded for a whole panel of rows at once.

use super::simd::{Simd, unrolled};
use crate::DType;

/// Values that share a scale, and that activations are rounded in.
pub(super) const PART: usize = 32;

/// A part's eight vectors.
macro_rules! eight {
    (|$at:ident| $vector:expr) => {
        unrolled!($at in [0 1 2 3 4 5 6 7] => $vector)
    };
}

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

    /// 32 bytes.
    #[inline(always)]
    fn words(self, offset: usize) -> [S::Ints; 8] {
        let bytes = Block(self.0, &self.1[offset * S::LANES..][..PART * S::LANES]);
        eight!(|at| bytes.word(4 * at))
    }

    /// From each of 32 bytes, the `bits` bits above the lowest `from`, shifted left by `to`.
    #[inline(always)]
    fn fields(self, offset: usize, from: usize, to: usize, bits: usize) -> [S::Ints; 8] {
        let words = self.words(offset);
        eight!(|at| self.0.move_fields(words[at], from, to, bits))
    }

    /// The low nibbles of 16 bytes, and then the high ones.
    #[inline(always)]
    fn nibbles(self, offset: usize) -> [S::Ints; 8] {
        eight!(|at| self.0.move_fields(self.word(offset + at % 4 * 4), at / 4 * 4, 0, 4))
    }

    /// A word of fifth bits, and [`Self::nibbles`] after it.
    #[inline(always)]
    fn five_bits(self, offset: usize) -> [S::Ints; 8] {
        let (s, fifths) = (self.0, self.word(offset));
        eight!(|at| s.over_nibbles(s.spread_bits(fifths, at), self.word(offset + 4 + at % 4 * 4), at / 4 * 4))
    }

    /// `high` above one nibble of each of 32 bytes.
    #[inline(always)]
    fn nibbles_below(self, offset: usize, from: usize, high: [S::Ints; 8]) -> [S::Ints; 8] {
        let words = self.words(offset);
        eight!(|at| self.0.over_nibbles(high[at], words[at], from))
    }

    /// Q4_K's and Q5_K's part, whose scale and minimum have six bits each in the twelve bytes after two halves.
    #[inline(always)]
    fn scaled_in_six_bits(self, part: usize, codes: [S::Ints; 8]) -> Part<S> {
        let (s, mut factors) = (self.0, [self.half(0), self.0.mul(self.half(2), self.0.splat(-1.0))]);
        let byte = part % 4 * 8;
        for (which, factor) in factors.iter_mut().enumerate() {
            let word = self.word(4 + 4 * which);
            let six_bits = if cfg!(target_arch = "aarch64") {
                // NEON's kernel unrolls a block's parts, so four of them share one extraction.
                let four = match part {
                    ..4 => s.move_fields(word, 0, 0, 6),
                    _ => s.over_nibbles(s.move_fields(word, 6, 4, 2), self.word(12), 4 * which),
                };
                s.byte_as_float(four, part % 4)
            } else {
                let own = s.shift_right(word, byte);
                s.float(if part < 4 {
                    s.and(own, 0x3f)
                } else {
                    s.or(s.and(s.shift_right(self.word(12), byte + 4 * which), 0xf), s.and(s.shift_right(own, 2), 0x30))
                })
            };
            *factor = s.mul(*factor, six_bits);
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
        #[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "ggml's names")]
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
    )+

        /// A format's rule, for codes as an instruction set multiplies them.
        pub(super) fn zero_rule<S: Simd>(dtype: DType) -> Rule {
            match dtype {
                $(DType::$name => if $bits == 8 { Rule::Scaled { zero: S::BYTE_BIAS } } else { $rule },)+
                other => unreachable!("{other} has no format"),
            }
        }
    };
}

/// Twice the value of each code of MXFP4, plus 12.
const FP4_VALUES: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

formats! {
    Q4_0: 4 bits, Rule::Scaled { zero: 8 }, |b, _| Part { codes: b.nibbles(2), factors: [b.half(0); 2] };
    Q4_1: 4 bits, Rule::Shifted, |b, _| Part { codes: b.nibbles(4), factors: [b.half(0), b.half(2)] };
    Q5_0: 5 bits, Rule::Scaled { zero: 16 }, |b, _| Part { codes: b.five_bits(2), factors: [b.half(0); 2] };
    Q5_1: 5 bits, Rule::Shifted, |b, _| Part { codes: b.five_bits(4), factors: [b.half(0), b.half(2)] };
    Q8_0: 8 bits, Rule::Scaled { zero: 0 }, |b, _| {
        let mut codes = b.words(2);
        for code in &mut codes {
            *code = b.0.bias_bytes(*code);
        }
        Part { codes, factors: [b.half(0); 2] }
    };
    Q4_K: 4 bits, Rule::Shifted, |b, part| b.scaled_in_six_bits(part, b.fields(16 + part / 2 * 32, part % 2 * 4, 0, 4));
    Q5_K: 5 bits, Rule::Shifted, |b, part| {
        b.scaled_in_six_bits(part, b.nibbles_below(48 + part / 2 * 32, part % 2 * 4, b.fields(16, part, 4, 1)))
    };
    Q6_K: 6 bits, Rule::Halved { zero: 32 }, |b, part| {
        let (s, half, quarter) = (b.0, part / 4, part % 4);
        let high = b.fields(128 + half * 32, quarter * 2, 4, 2);
        let codes = b.nibbles_below(half * 64 + quarter % 2 * 32, quarter / 2 * 4, high);
        let (scales, mut factors) = (b.word(192 + part / 2 * 4), [b.half(208); 2]);
        for (which, factor) in factors.iter_mut().enumerate() {
            let byte = part % 2 * 2 + which;
            *factor = s.mul(*factor, s.float(s.shift_right_signed(s.shift_left(scales, 24 - 8 * byte), 24)));
        }
        Part { codes, factors }
    };
    MXFP4: 5 bits, Rule::Scaled { zero: 12 }, |b, _| {
        let (s, nibbles) = (b.0, b.nibbles(1));
        // The scale is the exponent of an F32. The least, 2⁻¹²⁷, becomes zero.
        let scale = s.with_bits(s.and(s.shift_left(s.round(s.load_i8(b.1)), 23), 0x7f80_0000));
        Part { codes: eight!(|at| s.look_up_bytes(&FP4_VALUES, nibbles[at])), factors: [s.mul(scale, s.splat(0.5)); 2] }
    };
}
