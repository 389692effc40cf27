//! Options for loading any model.

use ggml_rs::{Checkpoint, DType, Device, Loader};

use crate::{Quantization, Reporter, Result, Stage};

/// Where a model goes, and in what type.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// `None` is [`Device::best`], or the CPU for a model that is too small to gain by a GPU.
    pub device: Option<Device>,
    /// Fixes the device's CPU threads: see [`Device::with_threads`].
    pub threads: Option<usize>,
    /// The type to convert matrices to: see [`Loader::quantize`]. Codecs and vocoders stay F32.
    pub quantize: Option<DType>,
    /// Told about downloads and loading.
    pub progress: Reporter,
    /// It counts while `quantize` is its main type.
    quantization: Option<Quantization>,
}

impl LoadOptions {
    /// Sets the device.
    #[must_use]
    pub fn on(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Sets the type to quantise to.
    #[must_use]
    pub fn quantized(self, dtype: impl Into<Option<DType>>) -> Self {
        self.quantized_as(dtype.into().map(Quantization::Uniform))
    }

    /// As [`LoadOptions::quantized`], for a type or a mixture.
    #[must_use]
    pub fn quantized_as(self, quantization: impl Into<Option<Quantization>>) -> Self {
        let quantization = quantization.into();
        Self { quantize: quantization.map(Quantization::dtype), quantization, ..self }
    }

    /// The type or the mixture to quantise to.
    pub fn quantization(&self) -> Option<Quantization> {
        let dtype = self.quantize?;
        Some(self.quantization.filter(|asked| asked.dtype() == dtype).unwrap_or(Quantization::Uniform(dtype)))
    }

    /// The chosen device, or the best one.
    pub fn resolve_device(&self) -> Result<Device> {
        let device = self.device.clone().map_or_else(Device::best, Ok)?;
        Ok(match self.threads {
            Some(threads) => device.with_threads(threads),
            None => device,
        })
    }

    /// Calls `load` with a loader that follows these options.
    pub fn with_loader<T>(&self, checkpoint: &Checkpoint, load: impl FnOnce(&Loader) -> Result<T>) -> Result<T> {
        let report = |done, total| self.progress.report(Stage::Load, done, total);
        load(&checkpoint.loader(&self.resolve_device()?).quantize(self.quantize).on_progress(&report))
    }
}
