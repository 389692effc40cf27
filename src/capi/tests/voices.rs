//! Voices, documents and conversion.

use ggml_test_support::snr_db;

use super::*;

#[test]
fn a_converted_model_clones_saves_and_continues_as_transformers_does() {
    let folder = tempfile::tempdir().unwrap();
    let case = dia::Case::write("june-clone", folder.path());
    let (clip, codec, device) = (case.expected.clip.as_ref().unwrap(), c_path(&case.dac), cpu());
    let [gguf, saved] = ["dia.gguf", "me.voice"].map(|name| c_path(&folder.path().join(name)));
    let loading = gm_load_options { device: device.get(), threads: 1, ..blank() };
    ok(unsafe {
        gm_tts_convert(c_path(&case.dia).as_ptr(), gguf.as_ptr(), &gm_load_options { codec: codec.as_ptr(), ..loading })
    });
    let tts = Owned::new(gm_tts_free, |out| unsafe { gm_tts_load(gguf.as_ptr(), &loading, out) });

    let (audio, transcript) = (clip.audio(), CString::new(&*clip.transcript).unwrap());
    let clone = |samples, count, out| unsafe {
        gm_voice_clone(tts.0, samples, count, 44_100, transcript.as_ptr(), null(), out)
    };
    fails(clone(null(), 5, &mut null_mut()), GM_ERROR_ARGUMENT, "`samples` is null");
    fails(clone(audio.as_ptr(), usize::MAX, &mut null_mut()), GM_ERROR_ARGUMENT, "cannot have");
    fails(clone(null(), 0, &mut null_mut()), GM_ERROR_REQUEST, "is empty");
    let cloned = Owned::new(gm_voice_free, |out| clone(audio.as_ptr(), audio.len(), out));
    ok(unsafe { gm_voice_save(cloned.0, saved.as_ptr()) });
    fails(unsafe { gm_voice_save(cloned.0, gguf.as_ptr()) }, GM_ERROR_REQUEST, "not a saved voice");
    fails(unsafe { gm_voice_find(tts.0, c"no one".as_ptr(), &mut null_mut()) }, GM_ERROR_REQUEST, "no voice called");

    let voice = Owned::new(gm_voice_free, |out| unsafe { gm_voice_find(tts.0, saved.as_ptr(), out) });
    let options = gm_speech_options { temperature: float(0.0), max_tokens: uint(40), voice: voice.0, ..blank() };
    let text: Vec<u8> =
        format!("\u{feff}{}\r\n", case.expected.prompt).encode_utf16().flat_map(u16::to_be_bytes).collect();
    let speak = |options| {
        let new = |out| unsafe { gm_speech_new_document(tts.0, text.as_ptr().cast(), text.len(), &options, out) };
        pull(gm_speech_rest, &Owned::new(gm_speech_free, new)).unwrap()
    };
    assert!(snr_db(&speak(options), &case.audio) > 50.0);
    assert_eq!(speak(gm_speech_options { sample_rate: 22_050, vad: 1, ..options }).len(), case.audio.len() / 2);
    let fast = gm_speech_options { speed: float(2.0), ..options };
    fails(unsafe { gm_speech_new(tts.0, c"Hi.".as_ptr(), &fast, &mut null_mut()) }, GM_ERROR_REQUEST, "not take speed");
}
