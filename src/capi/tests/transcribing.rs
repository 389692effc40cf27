//! Speech recognition.

use ggml_test_support::whisper;

use super::*;

impl Model {
    pub(super) fn whisper() -> Self {
        let folder = TempDir::new().unwrap();
        whisper::write_folder(folder.path());
        Self { path: c_path(folder.path()), codec: None, folder }
    }

    pub(super) fn stt(&self) -> Owned<gm_stt> {
        Owned::new(gm_stt_free, |out| unsafe { gm_stt_load(self.path.as_ptr(), &self.options(&cpu()), out) })
    }
}

pub(super) fn transcribe(
    stt: &Owned<gm_stt>,
    clip: &[f32],
    options: *const gm_transcribe_options,
) -> Owned<gm_transcript> {
    Owned::new(gm_transcript_free, |out| unsafe {
        gm_transcribe(stt.0, clip.as_ptr(), clip.len(), 16_000, options, out)
    })
}

fn describe(transcript: &Owned<gm_transcript>) -> gm_transcript_info {
    let mut info = blank();
    ok(unsafe { gm_transcript_describe(transcript.0, &mut info) });
    info
}

#[test]
fn a_transcript_starts_as_transformers_and_outlives_its_model() {
    for case in whisper::expected().cases {
        let (language, prompt) =
            (case.language.map(|code| CString::new(code).unwrap()), CString::new(case.prompt).unwrap());
        let (language, prompt) = (language.as_deref().map_or(null(), CStr::as_ptr), prompt.as_ptr());
        let greedy = gm_transcribe_options { word_times: 1, no_vad: 1, no_fallback: 1, ..blank() };
        let options = gm_transcribe_options { language, prompt, translate: case.translate.into(), ..greedy };
        let transcript = transcribe(&Model::whisper().stt(), &whisper::clip(), &options);

        let (info, mut first): (_, gm_mark) = (describe(&transcript), blank());
        ok(unsafe { gm_transcript_mark(transcript.0, 0, &mut first) });
        let segment = string(first.text).trim().to_owned();
        assert!(first.kind == GM_MARK_SENTENCE as usize && !segment.is_empty() && case.text.starts_with(&segment));
        assert!(string(info.text).starts_with(&segment) && string(info.language) == case.detected);
        assert!(string(info.srt).starts_with("1\n") && string(info.vtt).starts_with("WEBVTT\n\n1\n"));
        let mut mark: gm_mark = blank();
        let kinds = (0..)
            .map_while(|at| (unsafe { gm_transcript_mark(transcript.0, at, &mut mark) } == GM_OK).then_some(mark.kind));
        assert!(kinds.filter(|&kind| kind == GM_MARK_WORD as usize).count() > 0);
    }
}

#[test]
fn silence_is_empty_and_bad_requests_fail() {
    let stt = Model::whisper().stt();
    let silent = transcribe(&stt, &[0.0; 8000], null());
    let info = describe(&silent);
    assert_eq!((&*string(info.text), &*string(info.language), info.mark_count, info.seconds), ("", "", 0, 0.5));
    assert_eq!(unsafe { gm_transcript_mark(silent.0, 0, &mut blank()) }, GM_END);

    let cancel = new_cancel();
    ok(unsafe { gm_cancel_request(cancel.0) });
    let ask = |sample: f32, options: gm_transcribe_options| unsafe {
        gm_transcribe(stt.0, &sample, 1, 16_000, &options, &mut null_mut())
    };
    fails(ask(f32::NAN, blank()), GM_ERROR_REQUEST, "sample 0 is NaN");
    fails(ask(0.0, gm_transcribe_options { language: c"elvish".as_ptr(), ..blank() }), GM_ERROR_REQUEST, "elvish");
    fails(ask(0.0, gm_transcribe_options { temperature: float(2.0), ..blank() }), GM_ERROR_REQUEST, "temperature");
    fails(ask(0.0, gm_transcribe_options { cancel: cancel.0, ..blank() }), GM_ERROR_CANCELLED, "cancel");
}
