//! The types that weights and states are stored in.

use std::fmt;
use std::str::FromStr;

use crate::error::{Checked, Error, require};

macro_rules! dtypes {
    ($($name:ident = $id:ident, $values:literal in $bytes:literal, $doc:literal;)+) => {
        /// How values are stored. Arithmetic in a graph is always in `f32`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        #[allow(non_camel_case_types, reason = "ggml's names")]
        pub enum DType {
            $(#[doc = $doc] $name,)+
        }

        impl DType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$name),+];

            /// The types that a tensor can be converted to.
            pub const WRITABLE: &[Self] = Self::ALL.split_at(Self::IQ1_S as usize).0;

            /// The others, which load from a GGUF. They are of use only with an importance matrix or special training.
            pub const READ_ONLY: &[Self] = Self::ALL.split_at(Self::IQ1_S as usize).1;

            /// ggml's number for the type, which GGUF stores.
            pub(crate) fn id(self) -> ggml_sys::ggml_type {
                match self { $(Self::$name => ggml_sys::$id,)+ }
            }

            /// Values and bytes in one block.
            pub(crate) const fn block(self) -> (usize, usize) {
                match self { $(Self::$name => ($values, $bytes),)+ }
            }
        }
    };
}

dtypes! {
    F32 = GGML_TYPE_F32, 1 in 4, "Single precision.";
    F16 = GGML_TYPE_F16, 1 in 2, "Half precision.";
    BF16 = GGML_TYPE_BF16, 1 in 2, "The top half of an `f32`.";
    Q4_0 = GGML_TYPE_Q4_0, 32 in 18, "4.5 bits a value, in blocks of 32.";
    Q4_1 = GGML_TYPE_Q4_1, 32 in 20, "5 bits a value, in blocks of 32.";
    Q5_0 = GGML_TYPE_Q5_0, 32 in 22, "5.5 bits a value, in blocks of 32.";
    Q5_1 = GGML_TYPE_Q5_1, 32 in 24, "6 bits a value, in blocks of 32.";
    Q8_0 = GGML_TYPE_Q8_0, 32 in 34, "8.5 bits a value, in blocks of 32.";
    Q2_K = GGML_TYPE_Q2_K, 256 in 84, "2.6 bits a value, in blocks of 256.";
    Q3_K = GGML_TYPE_Q3_K, 256 in 110, "3.4 bits a value, in blocks of 256.";
    Q4_K = GGML_TYPE_Q4_K, 256 in 144, "4.5 bits a value, in blocks of 256.";
    Q5_K = GGML_TYPE_Q5_K, 256 in 176, "5.5 bits a value, in blocks of 256.";
    Q6_K = GGML_TYPE_Q6_K, 256 in 210, "6.6 bits a value, in blocks of 256.";
    IQ4_NL = GGML_TYPE_IQ4_NL, 32 in 18, "4.5 bits a value on a non-linear scale, in blocks of 32.";
    IQ4_XS = GGML_TYPE_IQ4_XS, 256 in 136, "4.25 bits a value on a non-linear scale, in blocks of 256.";
    IQ1_S = GGML_TYPE_IQ1_S, 256 in 50, "1.56 bits a value from a codebook, in blocks of 256.";
    IQ1_M = GGML_TYPE_IQ1_M, 256 in 56, "1.75 bits a value from a codebook, in blocks of 256.";
    IQ2_XXS = GGML_TYPE_IQ2_XXS, 256 in 66, "2.06 bits a value from a codebook, in blocks of 256.";
    IQ2_XS = GGML_TYPE_IQ2_XS, 256 in 74, "2.31 bits a value from a codebook, in blocks of 256.";
    IQ2_S = GGML_TYPE_IQ2_S, 256 in 82, "2.56 bits a value from a codebook, in blocks of 256.";
    IQ3_XXS = GGML_TYPE_IQ3_XXS, 256 in 98, "3.06 bits a value from a codebook, in blocks of 256.";
    IQ3_S = GGML_TYPE_IQ3_S, 256 in 110, "3.44 bits a value from a codebook, in blocks of 256.";
    TQ1_0 = GGML_TYPE_TQ1_0, 256 in 54, "Ternary values in 1.69 bits, in blocks of 256.";
    TQ2_0 = GGML_TYPE_TQ2_0, 256 in 66, "Ternary values in 2.06 bits, in blocks of 256.";
    MXFP4 = GGML_TYPE_MXFP4, 32 in 17, "Floats of 4 bits, in blocks of 32 that share a power of two.";
    NVFP4 = GGML_TYPE_NVFP4, 64 in 36, "Floats of 4 bits with a scale for each 16, in blocks of 64.";
    Q1_0 = GGML_TYPE_Q1_0, 128 in 18, "Signs, in blocks of 128.";
    Q2_0 = GGML_TYPE_Q2_0, 64 in 18, "2.25 bits a value, in blocks of 64.";
}

impl DType {
    /// Whether values are stored in blocks that share a scale.
    pub fn is_quantized(self) -> bool {
        self.block().0 > 1
    }

    /// The type that a file means by ggml's number for it.
    pub(crate) fn with_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| i64::from(dtype.id()) == i64::from(id))
    }

    /// This type if rows of `row` values divide into its blocks, or else llama.cpp's substitute, which loses no more.
    pub fn fitting(self, row: usize) -> Self {
        let smaller_blocks = match self {
            Self::Q2_K | Self::Q3_K => Self::Q4_0,
            Self::Q4_K => Self::Q5_0,
            Self::Q5_K => Self::Q5_1,
            Self::Q6_K => Self::Q8_0,
            Self::IQ4_XS => Self::IQ4_NL,
            other => other,
        };
        [self, smaller_blocks].into_iter().find(|dtype| row.is_multiple_of(dtype.block().0)).unwrap_or(Self::F16)
    }

    /// The type for embeddings and output heads, which suffer most from rounding, in a model quantised to `self`.
    pub fn finer(self) -> Self {
        match self.block() {
            (1, _) => self,
            (values, bytes) if bytes * 8 <= values * 5 => Self::Q6_K,
            _ => Self::Q8_0,
        }
    }

    /// The bytes that a tensor takes, or why none of that shape can exist.
    pub(crate) fn size_of(self, shape: &[usize]) -> Checked<usize> {
        element_count(shape)?;
        self.host_size_of(shape)
    }

    /// As [`Self::size_of`], in a file or in the host's memory, where a tensor may have more values than on a device.
    pub(crate) fn host_size_of(self, shape: &[usize]) -> Checked<usize> {
        let count = count_up_to(shape, MAX_HOST_ELEMENTS)?;
        let (values, bytes) = self.block();
        let row = shape.last().copied().unwrap_or(1);
        require!(row.is_multiple_of(values), "rows of {row} values do not divide into {self} blocks of {values}");
        (count / values).checked_mul(bytes).ok_or_else(|| format!("shape {shape:?} is too large for this machine"))
    }
}

/// GPU kernels index with 32-bit integers.
const MAX_ELEMENTS: usize = i32::MAX as usize;

/// Far above any model's, and far below an overflow.
const MAX_HOST_ELEMENTS: usize = MAX_ELEMENTS.saturating_mul(512);

/// The number of values in `shape`, which must be neither empty nor too large.
pub(crate) fn element_count(shape: &[usize]) -> Checked<usize> {
    count_up_to(shape, MAX_ELEMENTS)
}

fn count_up_to(shape: &[usize], most: usize) -> Checked<usize> {
    require!(!shape.contains(&0), "shape {shape:?} has an empty axis");
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    count.filter(|&count| count <= most).ok_or_else(|| format!("shape {shape:?} has over {most} values"))
}

/// As [`element_count`], for a shape that ggml is to hold.
pub(crate) fn check_shape(shape: &[usize]) -> Checked<usize> {
    require!((1..=4).contains(&shape.len()), "shape {shape:?} must have one to four axes");
    element_count(shape)
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Takes a [writable](DType::WRITABLE) type, by ggml's names (`Q4_K`), mistral.rs's (`Q4K`, or a bare `4`) and TTS.cpp's (`Q4`), in any case.
impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let plain = |name: &str| name.trim().to_ascii_uppercase().replace('_', "");
        let name = plain(text);
        let name = match name.as_str() {
            "2" | "3" | "4" | "5" | "6" => format!("Q{name}K"),
            "8" => "Q80".into(),
            "Q4" | "Q5" | "Q8" => format!("{name}0"),
            _ => name,
        };
        Self::WRITABLE.iter().copied().find(|dtype| plain(&dtype.to_string()) == name).ok_or_else(|| {
            let names: Vec<_> = Self::WRITABLE.iter().map(Self::to_string).collect();
            Error::Usage(format!("`{text}` is not a supported type; use one of {}", names.join(", ")))
        })
    }
}
