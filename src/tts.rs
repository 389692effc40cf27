//! The table of speech families, and finding a model in it by its name and contents.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ggml_common::{Error, LoadOptions, Result};
use ggml_files::{check_folder_of, config_path, locate, read_json};
use ggml_rs::Checkpoint;
use ggml_speech::{SpeechFamily, Tts};

/// A small English Piper voice on the Hugging Face Hub.
pub const DEFAULT_VOICE: &str = "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx";

/// A file belongs to the first family that recognises it.
fn families(options: &TtsOptions) -> Vec<Arc<dyn SpeechFamily>> {
    let built_in: &[Arc<dyn SpeechFamily>] = &[
        #[cfg(feature = "kokoro")]
        Arc::new(ggml_kokoro::Family),
        #[cfg(feature = "piper")]
        Arc::new(ggml_piper::Family),
        #[cfg(feature = "dia")]
        Arc::new(ggml_dia::Family {
            codec: options.dac.clone(),
            cross_rope: options.dia_cross_rope,
            sampling: options.dia_sampling,
        }),
    ];
    [&options.families, built_in].concat()
}

/// How to load a speech model. Options for other models than the one found do not apply.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TtsOptions {
    /// The device, the type and progress.
    pub load: LoadOptions,
    /// Families of your own, which are tried before ours.
    pub families: Vec<Arc<dyn SpeechFamily>>,
    /// Dia's codec. `None` is the one in the model's GGUF, or else `descript/dac_44khz` from the Hub.
    pub dac: Option<PathBuf>,
    /// Overrides [`Rules::cross_rope`](ggml_dia::Rules::cross_rope).
    #[cfg(feature = "dia")]
    pub dia_cross_rope: Option<bool>,
    /// Overrides [`Rules::sampling`](ggml_dia::Rules::sampling).
    #[cfg(feature = "dia")]
    pub dia_sampling: Option<ggml_dia::Release>,
}

/// Loads whichever speech model `name` holds. It is a file, a folder, a Hub id (see [`locate`]), or short for one of
/// those: `dia`, `kokoro`, or an English Piper voice such as `en_US-john-medium`. Write `./dia` or `./kokoro` for a folder
/// of that name.
pub fn load_tts(name: impl AsRef<Path>, options: &TtsOptions) -> Result<Box<dyn Tts>> {
    let (family, path, is_from_hub) = find(name.as_ref(), options)?;
    family.load(&path, is_from_hub, &options.load)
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
    let (family, path, is_from_hub) = find(name.as_ref(), options)?;
    family.convert(&path, is_from_hub, target, &options.load)
}

/// The model's family, its path, and whether it came from the Hub.
fn find(name: &Path, options: &TtsOptions) -> Result<(Arc<dyn SpeechFamily>, PathBuf, bool)> {
    let families = families(options);
    let on_hub = families.iter().find_map(|family| family.hub_id(name.to_str()?));
    let name = on_hub.as_ref().map_or(name, Path::new);
    let path = locate(name, &options.load.progress).map_err(|error| suggest_short_names(name, error))?;
    if let Some(family) = families.iter().find(|family| family.recognizes(&path)) {
        return Ok((family.clone(), path.clone(), path != name));
    }
    let found = describe(&Checkpoint::open(&path)?);
    let known = families.iter().map(|family| family.name()).collect::<Vec<_>>().join(", ");
    Err(Error::model(&path, format!("this is {found}, not a speech model that this build knows ({known})")))
}

/// A lone word that names no file may be a mistyped short name.
fn suggest_short_names(name: &Path, error: Error) -> Error {
    match error {
        Error::Io { path, cause, .. } if name.file_stem() == Some(name.as_os_str()) => {
            let hint = "models also have short names, such as dia, kokoro and en_US-john-medium";
            Error::io(&path)(std::io::Error::new(cause.kind(), format!("{cause}; {hint}")))
        }
        other => other,
    }
}

/// The Hub id that a speech model's short name, such as `dia`, stands for.
pub fn tts_hub_id(name: &str) -> Option<String> {
    families(&TtsOptions::default()).iter().find_map(|family| family.hub_id(name))
}

fn describe(checkpoint: &Checkpoint) -> String {
    let config = || read_json::<serde_json::Value>(&config_path(checkpoint.path())).ok();
    let stated = match checkpoint.metadata().get("general.architecture") {
        Some(architecture) => architecture.as_str().map(String::from),
        None => config().and_then(|config| config["model_type"].as_str().map(String::from)),
    };
    stated.map_or("a set of unfamiliar tensors".into(), |name| format!("a `{name}` model"))
}

#[cfg(all(test, feature = "kokoro", feature = "piper"))]
mod tests {
    use ggml_test_support::kokoro::{Tiny, VOICES};

    use super::*;

    #[test]
    fn short_names_stand_for_files_on_the_hub() {
        assert_eq!(tts_hub_id("Kokoro").unwrap(), "onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx");
        assert_eq!(tts_hub_id("en_US-ljspeech-medium").unwrap(), DEFAULT_VOICE);
        assert_eq!([tts_hub_id("./kokoro"), tts_hub_id("af_heart")], [None, None]);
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
