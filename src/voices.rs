//! From what a user calls a voice to the voice.

use std::env::var_os;
use std::path::{Path, PathBuf};

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use ggml_common::{Error, Result};
use ggml_files::check_folder_of;
use ggml_speech::{Tts, Voice};

use crate::{split_cast, split_mix};

const ENDING: &str = "voice";

/// The voice that `name` means to `model`: a file, a [saved](save_voice) voice, one of the model's own, or a mix of
/// those, such as `af_heart:2+af_bella`. Give it only names that may reach the file system.
pub fn find_voice(model: &dyn Tts, name: &str) -> Result<Voice> {
    let voice = match split_mix(name).filter(|_| !Path::new(name).is_file()) {
        Some(parts) => {
            let parts = parts.into_iter().map(|(name, weight)| Ok((find_one(model, name)?, weight)));
            model.mix_voices(&parts.collect::<Result<Vec<_>>>()?)?
        }
        None => find_one(model, name)?,
    };
    Ok(voice.with_name(name))
}

/// As [`find_voice`], for each of the names in `a,b`. The result is for [`Request::set_voices`](crate::Request::set_voices).
pub fn find_voices(model: &dyn Tts, names: &str) -> Result<Vec<Voice>> {
    let names = if Path::new(names).is_file() { vec![names] } else { split_cast(names) };
    names.into_iter().map(|name| find_voice(model, name)).collect()
}

fn find_one(model: &dyn Tts, name: &str) -> Result<Voice> {
    let saved = saved_path(name).filter(|path| path.is_file());
    let is_own = model.voice_names().iter().any(|own| own == name);
    let voice = match saved {
        _ if Path::new(name).is_file() => model.open_voice(Path::new(name))?,
        _ if is_own => model.voice(name)?,
        Some(path) => model.open_voice(&path)?,
        // Another of Piper's voices.
        None if crate::tts_hub_id(name).is_some() => model.voice(name)?,
        None => return Err(model.info().unknown_voice(name, &list_voices(model))),
    };
    voice.check_for(model.info()).map(|()| voice)
}

/// The names of `model`'s own voices, and then of those that were saved for its architecture.
pub fn list_voices(model: &dyn Tts) -> Vec<String> {
    let saved = saved_voices().into_iter().filter(|(_, voice)| voice.model() == model.info().name);
    model.voice_names().into_iter().chain(saved.map(|(name, _)| name)).collect()
}

/// Every voice that was saved under a name, in the order of their names.
pub fn saved_voices() -> Vec<(String, Voice)> {
    let files =
        folder().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten().map(|file| file.path());
    let named = |path: PathBuf| Some((path.file_stem()?.to_str()?.to_owned(), Voice::open(&path).ok()?));
    let mut voices: Vec<_> = files.filter(|path| path.extension() == Some(ENDING.as_ref())).filter_map(named).collect();
    voices.sort_by(|a, b| a.0.cmp(&b.0));
    voices
}

/// Keeps `voice` in the user's folder of voices if `name` has only letters, digits, `_` and `-`, and otherwise in the
/// file that it names. It replaces no file but another voice. The result is where it went.
///
/// The folder is `GGML_VOICES`, or else `ggml-rs/voices` in the user's data folder.
pub fn save_voice(voice: &Voice, name: impl AsRef<Path>) -> Result<PathBuf> {
    let path = voice_target(name)?;
    voice.save(&path).map(|()| path)
}

/// Where [`save_voice`] would write, or why it would refuse. It makes the folder of voices if that is needed.
pub fn voice_target(name: impl AsRef<Path>) -> Result<PathBuf> {
    let path = match name.as_ref().to_str().filter(|name| is_name(name)) {
        Some(name) => {
            let folder =
                folder().ok_or_else(|| Error::Request("there is no folder for voices: set GGML_VOICES".into()))?;
            std::fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
            folder.join(format!("{name}.{ENDING}"))
        }
        None => name.as_ref().to_owned(),
    };
    if path.metadata().is_ok_and(|existing| !existing.is_file() || existing.len() > 0) && Voice::open(&path).is_err() {
        return Err(Error::Request(format!("cannot write {}: it exists, and is not a saved voice", path.display())));
    }
    check_folder_of(&path).map(|()| path)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

fn saved_path(name: &str) -> Option<PathBuf> {
    Some(folder().filter(|_| is_name(name))?.join(format!("{name}.{ENDING}")))
}

fn folder() -> Option<PathBuf> {
    let stated = var_os("GGML_VOICES").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    stated.or_else(|| Some(choose_native_strategy().ok()?.data_dir().join("ggml-rs/voices")))
}
