//! Finding a speech model, and recognising it from its contents.

use std::path::{Path, PathBuf};

use ggml_common::{Error, LoadOptions, Result};
use ggml_files::locate;
use ggml_rs::Checkpoint;
use ggml_speech::Tts;

use crate::check_folder_of;

/// A small English Piper voice on the Hugging Face Hub.
pub const DEFAULT_VOICE: &str = "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx";

const DIA: &str = "nari-labs/Dia-1.6B-0626";

/// How to load a speech model. Options for other models than the one found do not apply.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TtsOptions {
    /// The device, the type and progress.
    pub load: LoadOptions,
    /// Dia's codec. `None` is the one in the model's GGUF, or else `descript/dac_44khz` from the Hub.
    pub dac: Option<PathBuf>,
    /// Overrides [`Rules::cross_rope`](ggml_dia::Rules::cross_rope).
    #[cfg(feature = "dia")]
    pub dia_cross_rope: Option<bool>,
    /// Overrides [`Rules::sampling`](ggml_dia::Rules::sampling).
    #[cfg(feature = "dia")]
    pub dia_sampling: Option<ggml_dia::Release>,
}

/// Whether `name` has the form of an English Piper voice's name, such as `en_US-john-medium`, which [`load_tts`] takes.
#[cfg(feature = "piper")]
pub fn is_piper_voice(name: &str) -> bool {
    ggml_piper::hub_id(name).is_some()
}

/// Loads whichever speech model `name` holds. It is a file, a folder, a Hub id (see [`locate`]), or short for one of
/// those: `dia`, `kokoro`, or an English Piper voice such as `en_US-john-medium`. Write `./dia` or `./kokoro` for a folder
/// of that name.
pub fn load_tts(name: impl AsRef<Path>, options: &TtsOptions) -> Result<Box<dyn Tts>> {
    Ok(match find(name.as_ref(), options)? {
        #[cfg(feature = "dia")]
        Found::Dia(checkpoint) => Box::new(load_dia(&checkpoint, options)?),
        #[cfg(feature = "kokoro")]
        Found::Kokoro { path, is_from_hub } => Box::new(load_kokoro(&path, is_from_hub, options)?),
        #[cfg(feature = "piper")]
        Found::Piper(path) => Box::new(ggml_piper::Piper::load(&path, &options.load)?),
    })
}

/// Writes the model that [`load_tts`] would load to one GGUF, which speaks alike with no options and no other file.
///
/// `target` appears only once it is whole, and replaces no other kind of file. The result has what the user should know.
pub fn convert_tts(name: impl AsRef<Path>, target: impl AsRef<Path>, options: &TtsOptions) -> Result<Vec<String>> {
    let target = target.as_ref();
    // Before any download. Only a file can be replaced.
    check_folder_of(target)?;
    if target.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(Error::Request(format!("cannot write {}: it is not a file", target.display())));
    }
    #[cfg(any(feature = "kokoro", feature = "piper"))]
    let kept = |model: &str| {
        options.load.quantize.map(|dtype| format!("{model} is never quantised, so {dtype} has no effect"))
    };
    match find(name.as_ref(), options)? {
        #[cfg(feature = "dia")]
        Found::Dia(checkpoint) => {
            let sources = [checkpoint.path(), &options.codec_for(&checkpoint)?];
            ggml_dia::convert(sources, target, |rules| options.override_rules(rules), &options.load)
        }
        #[cfg(feature = "kokoro")]
        Found::Kokoro { path, is_from_hub } => {
            let warnings = ggml_kokoro::Kokoro::convert(&path, target, is_from_hub, &options.load)?;
            Ok(warnings.into_iter().chain(kept("Kokoro")).collect())
        }
        #[cfg(feature = "piper")]
        Found::Piper(path) => {
            ggml_piper::Piper::convert(&path, target, &options.load).map(|()| Vec::from_iter(kept("Piper")))
        }
    }
}

enum Found {
    #[cfg(feature = "dia")]
    Dia(Checkpoint),
    #[cfg(feature = "kokoro")]
    Kokoro { path: PathBuf, is_from_hub: bool },
    #[cfg(feature = "piper")]
    Piper(PathBuf),
}

fn find(name: &Path, options: &TtsOptions) -> Result<Found> {
    let name = name.to_str().and_then(hub_id).map_or_else(|| name.to_owned(), PathBuf::from);
    let path = locate(&name, &options.load.progress).map_err(|error| suggest_short_names(&name, error))?;

    #[cfg(feature = "kokoro")]
    if ggml_kokoro::Kokoro::recognizes(&path) {
        return Ok(Found::Kokoro { is_from_hub: path != name, path });
    }
    #[cfg(feature = "piper")]
    if let Some(voice) = piper_voice(&path)? {
        return Ok(Found::Piper(voice));
    }
    let checkpoint = Checkpoint::open(&path)?;
    #[cfg(feature = "piper")]
    if ggml_piper::Piper::recognizes(&checkpoint) {
        return Ok(Found::Piper(path));
    }
    #[cfg(feature = "dia")]
    if ggml_dia::Dia::recognizes(&checkpoint) {
        return Ok(Found::Dia(checkpoint));
    }
    let (found, known) = (describe(&checkpoint), known());
    Err(Error::model(&path, format!("this is {found}, not a speech model that this build knows ({known})")))
}

#[cfg(feature = "kokoro")]
fn load_kokoro(path: &Path, is_from_hub: bool, options: &TtsOptions) -> Result<ggml_kokoro::Kokoro> {
    let kokoro = ggml_kokoro::Kokoro::load(path, &options.load)?;
    Ok(if is_from_hub { kokoro.with_hub_voices(options.load.progress.clone()) } else { kokoro })
}

/// A lone word that names no file may be a mistyped short name.
fn suggest_short_names(name: &Path, error: Error) -> Error {
    match error {
        Error::Io { path, cause, .. } if name.file_stem() == Some(name.as_os_str()) => {
            let hint = "the short names are dia, kokoro, and Piper voices such as en_US-john-medium";
            Error::io(&path)(std::io::Error::new(cause.kind(), format!("{cause}; {hint}")))
        }
        other => other,
    }
}

/// The Hub id that a speech model's short name, such as `dia`, stands for.
pub fn hub_id(name: &str) -> Option<String> {
    match name.to_ascii_lowercase().as_str() {
        "dia" => Some(DIA.into()),
        #[cfg(feature = "kokoro")]
        "kokoro" => Some(format!("{}/onnx/model.onnx", ggml_kokoro::Kokoro::REPOSITORY)),
        #[cfg(feature = "piper")]
        _ if !Path::new(name).exists() => ggml_piper::hub_id(name),
        _ => None,
    }
}

fn known() -> String {
    let models =
        [(cfg!(feature = "dia"), "Dia"), (cfg!(feature = "piper"), "Piper"), (cfg!(feature = "kokoro"), "Kokoro")];
    models.iter().filter_map(|&(built, name)| built.then_some(name)).collect::<Vec<_>>().join(", ")
}

fn describe(checkpoint: &Checkpoint) -> String {
    let config = || ggml_files::read_json::<serde_json::Value>(&ggml_files::config_path(checkpoint.path())).ok();
    let stated = match checkpoint.metadata().get("general.architecture") {
        Some(architecture) => architecture.as_str().map(String::from),
        None => config().and_then(|config| config["model_type"].as_str().map(String::from)),
    };
    stated.map_or("a set of unfamiliar tensors".into(), |name| format!("a `{name}` model"))
}

/// `path` if it is an ONNX file, or the voice in it if it is a voice's folder.
#[cfg(feature = "piper")]
fn piper_voice(path: &Path) -> Result<Option<PathBuf>> {
    use std::io::Read;
    if path.is_dir() {
        let files = path.read_dir().map_err(Error::io(path))?.flatten().map(|entry| entry.path());
        let is_voice = |file: &PathBuf| {
            file.extension().is_some_and(|ending| ending == "onnx")
                && !file.file_name().unwrap_or_default().to_string_lossy().starts_with('.')
        };
        let mut voices: Vec<_> = files.filter(is_voice).collect();
        if voices.len() > 1 {
            return Err(Error::model(path, format!("the folder has {} voices; name one .onnx file", voices.len())));
        }
        return Ok(voices.pop());
    }
    let mut start = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start)).map_err(Error::io(path))?;
    // A safetensors file begins with its header's length, which can look like the start of a protobuf.
    let is_safetensors = start.get(4..9) == Some(b"\0\0\0\0{");
    Ok((!is_safetensors && ggml_piper::is_onnx(&start)).then(|| path.to_owned()))
}

#[cfg(feature = "dia")]
fn load_dia(checkpoint: &Checkpoint, options: &TtsOptions) -> Result<ggml_dia::Dia> {
    let (path, codec) = (checkpoint.path(), options.codec_for(checkpoint)?);
    let dia = if codec == path {
        ggml_dia::Dia::load_with_its_codec(path, &options.load)?
    } else {
        ggml_dia::Dia::load(path, ggml_dac::Dac::load(codec, &options.load)?, &options.load)?
    };
    let rules = options.override_rules(dia.rules());
    Ok(dia.with_rules(rules))
}

#[cfg(feature = "dia")]
impl TtsOptions {
    fn codec_for(&self, dia: &Checkpoint) -> Result<PathBuf> {
        let codec = match &self.dac {
            Some(name) => name,
            None if ggml_dac::Dac::recognizes(dia) => dia.path(),
            None => Path::new("descript/dac_44khz"),
        };
        locate(codec, &self.load.progress)
    }

    fn override_rules(&self, mut rules: ggml_dia::Rules) -> ggml_dia::Rules {
        rules.cross_rope = self.dia_cross_rope.unwrap_or(rules.cross_rope);
        rules.sampling = self.dia_sampling.unwrap_or(rules.sampling);
        rules
    }
}

#[cfg(all(test, feature = "kokoro", feature = "piper"))]
mod tests {
    use ggml_test_support::kokoro::{Tiny, VOICES};

    use super::*;

    #[test]
    fn short_names_stand_for_files_on_the_hub() {
        assert_eq!(hub_id("Kokoro").unwrap(), "onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx");
        assert_eq!(hub_id("en_US-ljspeech-medium").unwrap(), DEFAULT_VOICE);
        assert_eq!([hub_id("./kokoro"), hub_id("af_heart")], [None, None]);
    }

    #[test]
    fn a_local_kokoro_is_recognised_and_has_only_its_own_voices() {
        let (dir, tiny) = (tempfile::tempdir().unwrap(), Tiny::default());
        let options =
            TtsOptions { load: LoadOptions::default().on(ggml_test_support::device()), ..TtsOptions::default() };
        for path in [tiny.write_export(dir.path()), dir.path().to_owned(), tiny.write_gguf(dir.path())] {
            let model = load_tts(&path, &options).unwrap();
            assert_eq!(model.info().name, "Kokoro");
            assert_eq!(model.voice_names(), VOICES);
        }
    }
}
