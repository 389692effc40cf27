//! What `--isq` can ask of a language model: one type, or a mixture of them.

use std::fmt;
use std::str::FromStr;

use ggml_rs::DType;

use crate::Error;

/// The types that a model's matrices are converted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(non_camel_case_types, reason = "llama.cpp's names")]
pub enum Quantization {
    /// One type, with a [finer](DType::finer) one for the embedding and the head.
    Uniform(DType),
    /// llama.cpp's mixture: Q4_K, with Q6_K for the matrices that suffer most.
    Q4_K_M,
    /// The same around Q5_K.
    Q5_K_M,
}

impl Quantization {
    const MIXTURES: [Self; 2] = [Self::Q4_K_M, Self::Q5_K_M];

    /// The type of most matrices. Mixtures are defined for language models, and other models take this type throughout.
    pub fn dtype(self) -> DType {
        match self {
            Self::Uniform(dtype) => dtype,
            Self::Q4_K_M => DType::Q4_K,
            Self::Q5_K_M => DType::Q5_K,
        }
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uniform(dtype) => fmt::Display::fmt(dtype, f),
            mixture => fmt::Debug::fmt(mixture, f),
        }
    }
}

/// Takes a mixture's name, in any case and with or without its underscores, or whatever [`DType`] takes.
impl FromStr for Quantization {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let plain = |name: &str| name.trim().to_ascii_uppercase().replace('_', "");
        if let Some(mixture) = Self::MIXTURES.into_iter().find(|mixture| plain(&mixture.to_string()) == plain(text)) {
            return Ok(mixture);
        }
        text.parse().map(Self::Uniform).map_err(|error| {
            let mixtures = Self::MIXTURES.map(|mixture| mixture.to_string()).join(", ");
            ggml_rs::Error::Usage(format!("{error}, {mixtures}")).into()
        })
    }
}
