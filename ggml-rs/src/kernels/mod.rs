//! Our own CPU kernels, for the work that models spend their time in.
//!
//! ggml's make a pass over the weights for each row of the input, or pad the rows to four. These read each weight once
//! for up to eight rows, and work in tiles beyond that. They know nothing of ggml: `crate::ffi` runs them on its threads.

#![cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(unused, reason = "no other architecture has an instruction set here")
)]

mod activation;
mod attention;
mod columns;
mod delta_rule;
mod depthwise;
mod dispatch;
mod elementwise;
mod experts;
mod float;
mod formats;
mod join;
mod math;
mod packing;
mod product;
#[cfg(target_arch = "x86_64")]
mod quantized;
#[cfg(target_arch = "aarch64")]
mod quantized_neon;
mod ranking;
mod rounding;
mod simd;
mod tasks;
#[cfg(test)]
mod tests;
mod weighted_sum;
mod winograd;

use std::ffi::OsString;
use std::sync::OnceLock;

pub(crate) use attention::takes_head_size;
pub(crate) use dispatch::{Before, Custom, Fused, Kernel, Launch, MAX_OPERANDS, Source};
pub(crate) use elementwise::Function;
pub(crate) use math::GELU_TANH;
pub(crate) use packing::Packing;
pub(crate) use product::Window;
pub(crate) use tasks::{Queue, Worker};

use self::activation::Activation;
use self::simd::Lanes;
use crate::DType;

fn named() -> OsString {
    std::env::var_os("GGML_RS_KERNELS").unwrap_or_default()
}

/// Whether the user wants only ggml's kernels, on any device.
pub(crate) fn are_off() -> bool {
    named().eq_ignore_ascii_case("off")
}

/// Whether ggml multiplies by matrices of this type, as it does on Arm unless ours are named or are ahead in
/// `tests/bench/arm/count.sh`. That depends on the extensions that ggml was built with.
pub(crate) fn is_left_to_ggml(dtype: DType) -> bool {
    let has = |extension| ggml_sys::required_cpu_features().any(|name| name == extension);
    let is_behind = match dtype {
        DType::F16 => has("fp16"),
        DType::Q4_0 | DType::Q8_0 | DType::Q4_K => has("dotprod"),
        DType::Q5_K => has("dotprod") && !has("i8mm"),
        DType::MXFP4 => cfg!(target_arch = "aarch64"),
        _ => false,
    };
    is_behind && named().is_empty()
}

/// An instruction set that has kernels, and that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(simd::Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(simd::Level),
}

/// Evaluates `$kernel` with the [`simd::Simd`] that an [`Isa`] has for floats.
macro_rules! with_simd {
    ($isa:expr, |$s:ident| $kernel:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512($s) => $kernel,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2($s) => $kernel,
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(_) => {
                let $s = $crate::kernels::simd::NEON;
                $kernel
            }
        }
    };
}
use with_simd;

impl Isa {
    /// The fastest first.
    pub(crate) fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        return simd::Avx512::detect()
            .map(Self::Avx512)
            .into_iter()
            .chain(simd::Avx2::detect().map(Self::Avx2))
            .collect();
        #[cfg(target_arch = "aarch64")]
        return simd::Level::detect().map(Self::Neon).collect();
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        Vec::new()
    }

    /// The one that devices use unless they are told otherwise, which `GGML_RS_KERNELS` may name.
    pub(crate) fn chosen() -> Result<Option<Self>, String> {
        static CHOSEN: OnceLock<Result<Option<Isa>, String>> = OnceLock::new();
        let choose = || {
            let (available, named) = (Self::available(), named());
            match available.iter().find(|isa| named.eq_ignore_ascii_case(isa.name())) {
                Some(&isa) => Ok(Some(isa)),
                None if named.is_empty() => Ok(available.first().copied().filter(|_| cfg!(optimized))),
                None if are_off() => Ok(None),
                None => {
                    let names: Vec<_> = available.iter().map(|isa| isa.name()).chain(["off"]).collect();
                    Err(format!("GGML_RS_KERNELS is {named:?}, but this CPU takes only {}", names.join(", ")))
                }
            }
        };
        CHOSEN.get_or_init(choose).clone()
    }

    fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(level) => level.name(),
        }
    }

    fn lanes(self) -> usize {
        fn of<S: Lanes>(_: S) -> usize {
            S::LANES
        }
        with_simd!(self, |s| of(s))
    }
}

/// `count` rows of `width` values, which start `stride` apart.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'d> {
    pub(crate) data: &'d [f32],
    pub(crate) count: usize,
    pub(crate) width: usize,
    pub(crate) stride: usize,
}

impl<'d> Rows<'d> {
    #[inline(always)]
    fn row(self, row: usize) -> &'d [f32] {
        &self.data[row * self.stride..][..self.width]
    }

    /// Where a value would be, to fetch it ahead.
    #[inline(always)]
    fn address(self, row: usize, column: usize) -> *const u8 {
        self.data.as_ptr().wrapping_add(row.wrapping_mul(self.stride).wrapping_add(column)).cast()
    }
}
