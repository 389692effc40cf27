//! Plain arrays, left to the compiler to vectorise.

use std::array::from_fn;

use half::slice::HalfFloatSliceExt;

use super::Lanes;

#[derive(Clone, Copy)]
pub(crate) struct Portable;

type Floats = [f32; 8];

macro_rules! lanewise {
    ($($name:ident($($x:ident),+) = $result:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($x: Floats),+) -> Floats {
            from_fn(|lane| {
                $(let $x = $x[lane];)+
                $result
            })
        }
    )+};
}

/// Adding this rounds to an integer, and leaves it in the low bits.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

impl Lanes for Portable {
    const LANES: usize = 8;
    type Floats = Floats;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn prefetch(self, _: *const u8) {}

    #[inline(always)]
    fn splat(self, value: f32) -> Floats {
        [value; 8]
    }

    #[inline(always)]
    fn load(self, values: &[f32]) -> Floats {
        from_fn(|lane| values[..8][lane])
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8]) -> Floats {
        let (halves, mut values) = (bytemuck::pod_read_unaligned::<[half::f16; 8]>(&bytes[..16]), [0.0; 8]);
        halves.convert_to_f32_slice(&mut values);
        values
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8]) -> Floats {
        from_fn(|lane| f32::from(bytes[..8][lane] as i8))
    }

    #[inline(always)]
    fn store(self, x: Floats, values: &mut [f32]) {
        values[..8].copy_from_slice(&x);
    }

    lanewise! {
        add(a, b) = a + b;
        sub(a, b) = a - b;
        mul(a, b) = a * b;
        div(a, b) = a / b;
        mul_add(a, b, c) = a * b + c;
        max(a, b) = if a > b { a } else { b };
        min(a, b) = if a < b { a } else { b };
        nearest(x) = x + ROUNDER - ROUNDER;
        power_of_two(x) = f32::from_bits((x + ROUNDER).to_bits().wrapping_add(127) << 23);
    }

    #[inline(always)]
    fn sum(self, x: Floats) -> f32 {
        x.iter().sum()
    }

    #[inline(always)]
    fn sum_each(self, x: [Floats; 4]) -> [f32; 4] {
        x.map(|x| self.sum(x))
    }

    #[inline(always)]
    fn largest(self, x: Floats) -> f32 {
        x.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    #[inline(always)]
    fn transpose_fours(self, x: [Floats; 4]) -> [Floats; 4] {
        from_fn(|row| from_fn(|lane| x[lane % 4][lane / 4 * 4 + row]))
    }

    #[inline(always)]
    fn transpose_groups(self, x: [Floats; 4]) -> [Floats; 4] {
        from_fn(|row| from_fn(|lane| x[lane / 4][row % 2 * 4 + lane % 4]))
    }
}
