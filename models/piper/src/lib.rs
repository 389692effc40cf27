//! Piper's VITS voices on ggml-rs, read from their ONNX files.

#![forbid(unsafe_code)]

use std::path::Path;

use ggml_common::{Error, LoadOptions, Request, Result, Speech, Tts, TtsInfo};

/// A loaded Piper voice.
#[derive(Clone, Debug)]
pub struct Piper {
    info: TtsInfo,
}

impl Piper {
    /// Loads `onnx`, and the settings in the file of the same name with `.json` added.
    pub fn load(onnx: &Path, _options: &LoadOptions) -> Result<Self> {
        Err(Error::model(onnx, "Piper voices cannot be loaded yet"))
    }
}

impl Tts for Piper {
    fn info(&self) -> &TtsInfo {
        &self.info
    }

    fn speak(&self, _request: &Request) -> Result<Speech> {
        Err(Error::Request("Piper voices cannot speak yet".into()))
    }
}

/// Whether a file that starts with these bytes looks like an ONNX model. Sixteen bytes are enough.
pub fn is_onnx(start_of_file: &[u8]) -> bool {
    matches!(start_of_file, [0x08, 1..=32, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
}
