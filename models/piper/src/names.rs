//! The English voices in `rhasspy/piper-voices` on the Hugging Face Hub.

use ggml_speech::VoiceInfo;

/// The published English voices that this release knows of. [`hub_id`] takes later ones too.
#[rustfmt::skip]
pub const VOICES: &[&str] = &[
    "en_GB-alan-low", "en_GB-alan-medium", "en_GB-alba-medium", "en_GB-aru-medium", "en_GB-cori-high",
    "en_GB-cori-medium", "en_GB-jenny_dioco-medium", "en_GB-northern_english_male-medium", "en_GB-semaine-medium",
    "en_GB-southern_english_female-low", "en_GB-vctk-medium", "en_US-amy-low", "en_US-amy-medium",
    "en_US-arctic-medium", "en_US-bryce-medium", "en_US-danny-low", "en_US-hfc_female-medium", "en_US-hfc_male-medium",
    "en_US-joe-medium", "en_US-john-medium", "en_US-kathleen-low", "en_US-kristin-medium", "en_US-kusal-medium",
    "en_US-l2arctic-medium", "en_US-lessac-high", "en_US-lessac-low", "en_US-lessac-medium", "en_US-libritts-high",
    "en_US-libritts_r-medium", "en_US-ljspeech-high", "en_US-ljspeech-medium", "en_US-norman-medium",
    "en_US-reza_ibrahim-medium", "en_US-ryan-high", "en_US-ryan-low", "en_US-ryan-medium", "en_US-sam-medium",
];

#[rustfmt::skip]
const SEXES: [(&str, &[&str]); 4] = [
    ("female", &[
        "alba", "amy", "cori", "hfc_female", "jenny_dioco", "kathleen", "kristin", "lessac", "ljspeech",
        "southern_english_female",
    ]),
    ("male", &[
        "alan", "bryce", "danny", "hfc_male", "joe", "john", "kusal", "norman", "northern_english_male", "reza_ibrahim",
        "ryan",
    ]),
    ("non-binary", &["sam"]),
    ("several speakers", &["arctic", "aru", "l2arctic", "libritts", "libritts_r", "semaine", "vctk"]),
];

/// What is known of a voice by its name, such as `en_US-john-medium` or `de_DE-thorsten-high`.
pub fn voice_info(name: &str) -> VoiceInfo {
    let [locale, speaker, "x_low" | "low" | "medium" | "high"] = name.split('-').collect::<Vec<_>>()[..] else {
        return VoiceInfo::default();
    };
    let accent = match (locale, speaker) {
        ("en_GB", "alba") => "Scottish English",
        ("en_GB", _) => "British English",
        ("en_US", "l2arctic") => "non-native English",
        ("en_US", _) => "American English",
        _ if locale.starts_with("en_") => "English",
        _ if locale.contains('_') => return VoiceInfo::new(locale, None),
        _ => return VoiceInfo::default(),
    };
    VoiceInfo::new(accent, SEXES.iter().find(|(_, speakers)| speakers.contains(&speaker)).map(|&(sex, _)| sex))
}

/// Where the Hub keeps the voice called `name`, if that has the form of an English voice's name, such as
/// `en_US-john-medium`. The Hub is not asked.
pub fn hub_id(name: &str) -> Option<String> {
    let [locale, speaker, quality] = name.split('-').collect::<Vec<_>>()[..] else { return None };
    let region = locale.strip_prefix("en_")?;
    let is_name = region.len() == 2
        && region.bytes().all(|letter| letter.is_ascii_uppercase())
        && !speaker.is_empty()
        && speaker.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'_')
        && ["x_low", "low", "medium", "high"].contains(&quality);
    is_name.then(|| format!("rhasspy/piper-voices/en/{locale}/{speaker}/{quality}/{name}.onnx"))
}
