//! Our own GGUF, which holds a voice's export and its settings. docs/formats.md describes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ggml_common::{Error, Result};
use ggml_files::{Format, parse_json, read_json, write_tensors};
use ggml_onnx::Spacing;
use ggml_rs::{Checkpoint, Value};

use crate::onnx::{Export, Spacings};

pub(crate) const FORMAT: Format = Format::new("piper-vits", 1);

/// A voice's files, of either kind.
pub(crate) struct Files {
    pub(crate) weights: Checkpoint,
    pub(crate) spacings: Spacings,
}

impl Files {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let exports = ggml_onnx::models_at(path);
        if exports.len() > 1 {
            return Err(Error::model(path, format!("the folder has {} voices; name one .onnx file", exports.len())));
        }
        let path = exports.first().map_or(path, PathBuf::as_path);
        let Some(weights) = Checkpoint::open(path).ok().filter(|file| FORMAT.is_of(file)) else {
            let Export { tensors, spacings } = Export::read(path)?;
            return Ok(Self { weights: Checkpoint::from_tensors(path, tensors)?, spacings });
        };
        let stored: BTreeMap<String, [usize; 4]> = parse_json(path, FORMAT.text(&weights, "spacings")?.as_bytes())?;
        let spacing = |(name, [stride, dilation, before, after]): (_, [_; 4])| {
            (name, Spacing::new(stride, dilation, (before, after)))
        };
        Ok(Self { weights, spacings: stored.into_iter().map(spacing).collect() })
    }

    /// The settings, and the file to blame for them.
    pub(crate) fn settings<T: serde::de::DeserializeOwned>(&self) -> Result<(T, PathBuf)> {
        let path = self.weights.path();
        if self.weights.is_gguf() {
            return Ok((parse_json(path, FORMAT.text(&self.weights, "config")?.as_bytes())?, path.to_owned()));
        }
        let mut beside = path.to_owned();
        beside.as_mut_os_string().push(".json");
        Ok((read_json(&beside)?, beside))
    }

    pub(crate) fn write(&self, target: &Path) -> Result<()> {
        FORMAT.check_target(&[&self.weights], target)?;
        let flat = |it: &Spacing| [it.stride, it.dilation, it.padding.0, it.padding.1];
        let spacings: serde_json::Value =
            self.spacings.iter().map(|(name, it)| (name.clone(), flat(it).to_vec())).collect();
        let (config, _) = self.settings::<serde_json::Value>()?;
        let metadata = FORMAT.metadata(
            [("config", config), ("spacings", spacings)].map(|(key, json)| (key, Value::String(json.to_string()))),
        );
        // The export's other constants have no axes.
        let weights = self.weights.tensors().filter(|info| (1..=4).contains(&info.shape.len()));
        write_tensors(
            target,
            &metadata,
            weights.map(|info| self.weights.read(&info.name).map_err(Error::from)).collect::<Result<_>>()?,
        )
    }
}
