//! Our own GGUF, which has PyTorch's names and the voices. docs/formats.md describes it.

use std::path::Path;

use ggml_common::Result;
use ggml_files::{Format, write_tensors};
use ggml_rs::{Checkpoint, HostTensor};
use ggml_speech::Voice;

use super::contents::Contents;

pub(super) const FORMAT: Format = Format::new("kokoro-82m", 1);
const VOICES: &str = "voices.";

pub(super) fn read(weights: Checkpoint) -> Result<Contents> {
    FORMAT.check(&weights)?;
    let names = weights.tensors().filter_map(|info| Some((info.name.strip_prefix(VOICES)?, &info.name)));
    let voices = names.map(|(voice, name)| Ok((voice.to_owned(), weights.read(name)?))).collect::<Result<_>>()?;
    Ok(Contents { weights, voices })
}

pub(crate) fn write(weights: &Checkpoint, voices: &[(String, Voice)], target: &Path) -> Result<()> {
    FORMAT.check_target(&[weights], target)?;
    let own = weights.tensors().filter(|info| !info.name.starts_with(VOICES) && (1..=4).contains(&info.shape.len()));
    let table = |(name, voice): &(String, Voice)| {
        HostTensor::from_f32(
            format!("{VOICES}{name}"),
            [voice.values().len() / voice.width(), voice.width()],
            voice.values(),
        )
    };
    let tensors = own.map(|info| weights.read(&info.name)).chain(voices.iter().map(table));
    write_tensors(target, &FORMAT.metadata([]), tensors.collect::<Result<_, _>>()?)
}
