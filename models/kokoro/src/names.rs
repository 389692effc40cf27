//! The names of the published voices. The first letter is the language, and the second the speaker's sex.

use ggml_speech::{Voice, VoiceInfo};

/// The voices that are published with the model.
#[rustfmt::skip]
pub const VOICES: &[&str] = &[
    "af_alloy", "af_aoede", "af_bella", "af_heart", "af_jessica", "af_kore", "af_nicole", "af_nova", "af_river",
    "af_sarah", "af_sky", "am_adam", "am_echo", "am_eric", "am_fenrir", "am_liam", "am_michael", "am_onyx", "am_puck",
    "am_santa", "bf_alice", "bf_emma", "bf_isabella", "bf_lily", "bm_daniel", "bm_fable", "bm_george", "bm_lewis",
    "ef_dora", "em_alex", "em_santa", "ff_siwis", "hf_alpha", "hf_beta", "hm_omega", "hm_psi", "if_sara", "im_nicola",
    "jf_alpha", "jf_gongitsune", "jf_nezumi", "jf_tebukuro", "jm_kumo", "pf_dora", "pm_alex", "pm_santa", "zf_xiaobei",
    "zf_xiaoni", "zf_xiaoxiao", "zf_xiaoyi", "zm_yunjian", "zm_yunxi", "zm_yunxia", "zm_yunyang",
];

/// What is known of a voice by its name, such as `bf_emma`.
pub fn voice_info(name: &str) -> VoiceInfo {
    let [language, sex @ (b'f' | b'm'), b'_', ..] = name.as_bytes() else { return VoiceInfo::default() };
    let accent = match language {
        b'a' => "American English",
        b'b' => "British English",
        b'e' => "Spanish",
        b'f' => "French",
        b'h' => "Hindi",
        b'i' => "Italian",
        b'j' => "Japanese",
        b'p' => "Brazilian Portuguese",
        b'z' => "Mandarin Chinese",
        _ => return VoiceInfo::default(),
    };
    VoiceInfo::new(accent, Some(if *sex == b'f' { "female" } else { "male" }))
}

/// One for each voice of another language, alone or in a mix.
pub(crate) fn warnings(voice: &Voice) -> impl Iterator<Item = String> {
    voice.name().split(['+', ':', '(', ' ']).filter_map(|name| {
        let info = voice_info(name);
        let language = info.accent.filter(|_| info.is_foreign)?;
        Some(format!("{name} is a voice for {language}, which cannot be read: it reads all text as English"))
    })
}
