//! The notation for several voices, for a mix, and for a voice that brings its model.

use std::path::Path;

use ggml_speech::VoiceInfo;

use crate::saved_voices;

/// The voices for `[S1]`, `[S2]` and so on, in `a,b`.
pub fn split_cast(names: &str) -> Vec<&str> {
    if names.contains(',') { names.split(',').map(str::trim).collect() } else { vec![names] }
}

/// The voices and weights in `af_heart:2+af_bella`, or in Kokoro-FastAPI's `af_heart(2)+af_bella(1)`. `None` if `name`
/// is no mix.
pub fn split_mix(name: &str) -> Option<Vec<(&str, f32)>> {
    fn weighted(part: &str) -> Option<(&str, f32)> {
        let bracketed = part.trim_end().strip_suffix(')').and_then(|part| part.rsplit_once('('));
        let (name, weight) = bracketed.or_else(|| part.rsplit_once(':'))?;
        Some((name.trim(), weight.trim().parse().ok()?))
    }
    let parts = name.split('+').map(|part| weighted(part).unwrap_or((part.trim(), 1.0)));
    (name.contains('+') || weighted(name).is_some()).then(|| parts.collect())
}

/// The model to [load](crate::load_tts) when only voices are named. By the first of them, it is a Piper voice itself,
/// or `kokoro` for one of Kokoro's, published or saved.
pub fn model_for_voice(names: &str) -> Option<&str> {
    let first = split_cast(names)[0];
    let first = split_mix(first).map_or(first, |parts| parts[0].0);
    #[cfg(feature = "piper")]
    if ggml_piper::hub_id(first).is_some() || Path::new(first).extension().is_some_and(|ending| ending == "onnx") {
        return Some(first);
    }
    #[cfg(feature = "kokoro")]
    if ggml_kokoro::VOICES.contains(&first) {
        return Some("kokoro");
    }
    let is_saved = saved_voices().iter().any(|(name, voice)| name == first && voice.model() == "Kokoro");
    (is_saved || (Path::new(first).is_file() && first.ends_with(".bin"))).then_some("kokoro")
}

/// The voices that need no model to be named: Piper's, and then Kokoro's.
pub fn published_voices() -> Vec<(&'static str, VoiceInfo)> {
    type Family = (&'static [&'static str], fn(&str) -> VoiceInfo);
    let families: &[Family] = &[
        #[cfg(feature = "piper")]
        (ggml_piper::VOICES, ggml_piper::voice_info),
        #[cfg(feature = "kokoro")]
        (ggml_kokoro::VOICES, ggml_kokoro::voice_info),
    ];
    families.iter().flat_map(|(names, info)| names.iter().map(move |&name| (name, info(name)))).collect()
}
