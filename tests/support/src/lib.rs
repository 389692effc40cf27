//! Fixtures and comparisons for the workspace's tests. The scripts in `tests/oracles` make the fixtures.

pub mod bert;
pub mod chat;
pub mod dia;
pub mod hub;
pub mod kokoro;
pub mod llm;
pub mod mimi;
pub mod moshi;
pub mod piper;
pub mod seeded;
pub mod signals;
pub mod whisper;

use std::path::{Path, PathBuf};

pub use ggml_rs::testing::device;
use ggml_rs::testing::device_name;
use ggml_rs::{DType, HostTensor};

/// A path under `tests/fixtures`.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures").join(name)
}

/// Parses a JSON file.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> T {
    let bytes = std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    serde_json::from_slice(&bytes).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The sample rate and samples of a mono WAV, 16-bit or float.
pub fn read_wav(path: &Path) -> (u32, Vec<f32>) {
    let wav = hound::WavReader::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let spec = wav.spec();
    assert_eq!(spec.channels, 1);
    let samples = match spec.sample_format {
        hound::SampleFormat::Float => wav.into_samples::<f32>().map(Result::unwrap).collect(),
        hound::SampleFormat::Int => {
            wav.into_samples::<i16>().map(|sample| f32::from(sample.unwrap()) / 32768.0).collect()
        }
    };
    (spec.sample_rate, samples)
}

/// Whether [`device`] is a real GPU. These round the operands of an F32 product to 11 bits.
pub fn rounds_operands() -> bool {
    !matches!(device_name().as_str(), "cpu" | "strict")
}

/// How close a waveform must be to its reference, in decibels.
pub fn least_audio_db() -> f64 {
    if rounds_operands() { 45.0 } else { 50.0 }
}

/// The signal-to-noise ratio of `actual`, in decibels.
#[track_caller]
pub fn snr_db(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    let signal: f64 = expected.iter().map(|&value| f64::from(value).powi(2)).sum();
    let noise: f64 = actual.iter().zip(expected).map(|(&a, &e)| f64::from(a - e).powi(2)).sum();
    10.0 * (signal / noise).log10()
}

/// The largest absolute difference, which is NaN if any value is.
#[track_caller]
pub fn max_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    actual.iter().zip(expected).map(|(a, e)| (a - e).abs()).max_by(f32::total_cmp).expect("there are no values")
}

/// Writes float tensors with the `safetensors` crate. The two parts of a tensor in MXFP4 are cut down to bytes.
pub fn write_safetensors<'t>(path: &Path, tensors: impl IntoIterator<Item = &'t HostTensor>) {
    use safetensors::{Dtype, tensor::TensorView};
    let as_bytes = |tensor: &'t HostTensor| {
        let is_bytes = tensor.name().ends_with("_blocks") || tensor.name().ends_with("_scales");
        (tensor, is_bytes.then(|| tensor.to_f32().unwrap().into_iter().map(|value| value as u8).collect::<Vec<_>>()))
    };
    let tensors: Vec<_> = tensors.into_iter().map(as_bytes).collect();
    let views = tensors.iter().map(|(tensor, bytes)| {
        let dtype = match tensor.dtype() {
            _ if bytes.is_some() => Dtype::U8,
            DType::F32 => Dtype::F32,
            DType::F16 => Dtype::F16,
            DType::BF16 => Dtype::BF16,
            other => panic!("safetensors has no {other}"),
        };
        (
            tensor.name(),
            TensorView::new(dtype, tensor.shape().to_vec(), bytes.as_deref().unwrap_or(tensor.bytes())).unwrap(),
        )
    });
    safetensors::serialize_to_file(views, None, path).unwrap();
}
