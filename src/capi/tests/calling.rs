//! Calls with Moshi and PersonaPlex.

use ggml_test_support::moshi::{self as tiny, Model as Kind};
use ggml_test_support::snr_db;

use super::*;
use crate::moshi::{CallOptions, Moshi, MoshiOptions, Voice};

impl Model {
    pub(super) fn duplex(kind: Kind) -> Self {
        let folder = TempDir::new().unwrap();
        tiny::write_folder(kind, folder.path());
        Self { path: c_path(folder.path()), codec: None, folder }
    }

    pub(super) fn moshi(&self, more: *const gm_moshi_options) -> Owned<gm_moshi> {
        Owned::new(gm_moshi_free, |out| unsafe { gm_moshi_load(self.path.as_ptr(), &self.options(&cpu()), more, out) })
    }
}

#[track_caller]
pub(super) fn new_call(moshi: &Owned<gm_moshi>, options: *const gm_call_options) -> Owned<gm_call> {
    Owned::new(gm_call_free, |out| unsafe { gm_call_new(moshi.0, options, out) })
}

#[track_caller]
fn push(call: &Owned<gm_call>, heard: &[f32]) -> (Vec<f32>, String) {
    let mut reply: gm_call_reply = blank();
    ok(unsafe { gm_call_push(call.0, heard.as_ptr(), heard.len(), &mut reply) });
    let samples = unsafe { std::slice::from_raw_parts(reply.samples, reply.sample_count) };
    (samples.to_vec(), counted(reply.text, reply.text_length))
}

#[test]
fn a_greedy_call_is_the_reference_s_and_outlives_its_model() {
    let (moshi, spoken, cancel) = (Model::duplex(Kind::Moshi).moshi(null()), tiny::spoken(), new_cancel());
    let mut info: gm_moshi_info = blank();
    ok(unsafe { gm_moshi_describe(moshi.0, &mut info) });
    assert_eq!(
        (&*string(info.name), info.sample_rate, info.frame_samples, info.takes_prompts),
        ("Moshi", 24_000, 1920, 0)
    );
    let with_role = gm_call_options { text_prompt: c"Hi".as_ptr(), ..blank() };
    fails(unsafe { gm_call_new(moshi.0, &with_role, &mut null_mut()) }, GM_ERROR_REQUEST, "PersonaPlex does");

    let greedy = gm_call_options { text_temperature: float(0.0), audio_temperature: float(0.0), ..blank() };
    let call = new_call(&moshi, &gm_call_options { cancel: cancel.0, ..greedy });
    drop(moshi);
    let (samples, text): (Vec<_>, String) = spoken.heard.chunks(700).map(|piece| push(&call, piece)).unzip();
    assert!(snr_db(&samples.concat(), &spoken.samples) > 80.0);
    assert_eq!(text, spoken.text);
    ok(unsafe { gm_cancel_request(cancel.0) });
    fails(unsafe { gm_call_push(call.0, null(), 0, &mut blank()) }, GM_ERROR_CANCELLED, "cancelled");
}

#[test]
fn every_option_reaches_the_model() {
    let (mut files, heard) = (Model::duplex(Kind::PersonaPlex), tiny::spoken().heard.repeat(6));
    let rust = |delay| {
        let mut options = MoshiOptions::from(rust_options().load);
        options.acoustic_delay = Some(delay);
        Moshi::load(files.name(), &options).unwrap()
    };
    let (models, voice_file) = ([rust(1), rust(2)], c_path(&tiny::voice()));
    let [mimi, tokenizer] = [(tiny::MIMI, "a"), (tiny::TOKENIZER, "b")].map(|(from, to)| {
        std::fs::rename(files.folder.path().join(from), files.folder.path().join(to)).unwrap();
        c_path(&files.folder.path().join(to))
    });
    files.codec = Some(mimi);

    let mut options = CallOptions::default();
    (options.text_temperature, options.text_topk, options.text_seed) = (0.3, 4, Some(1));
    (options.audio_temperature, options.audio_topk, options.audio_seed) = (1.2, 9, Some(2));
    (options.pad_mult, options.repetition_penalty, options.repetition_penalty_context) = (6.0, 0.5, 3);
    options.text_prompt = "Be brief.".into();
    let given = gm_call_options {
        text_prompt: c"Be brief.".as_ptr(),
        text_temperature: float(0.3),
        text_topk: uint(4),
        text_seed: uint(1),
        audio_temperature: float(1.2),
        audio_topk: uint(9),
        audio_seed: uint(2),
        pad_mult: float(6.0),
        repetition_penalty: float(0.5),
        repetition_penalty_context: uint(3),
        ..blank()
    };
    let (voice_samples, voice_sample_count) = (heard.as_ptr(), heard.len());
    let recorded = gm_call_options { voice_samples, voice_sample_count, voice_sample_rate: 48_000, ..given };
    let voices = [
        (1, Voice::load(tiny::voice()), gm_call_options { voice_file: voice_file.as_ptr(), ..given }),
        (2, models[1].clone_voice(&heard, 48_000), recorded),
    ];
    for (model, (delay, voice, given)) in models.iter().zip(voices) {
        options.voice_prompt = Some(voice.unwrap());
        let expected = model.call(&options).unwrap().push(&heard).unwrap();
        let moshi =
            files.moshi(&gm_moshi_options { tokenizer: tokenizer.as_ptr(), acoustic_delay: uint(delay), ..blank() });
        assert!(push(&new_call(&moshi, &given), &heard) == (expected.samples, expected.text));
        let both = gm_call_options { voice_file: voice_file.as_ptr(), ..recorded };
        fails(unsafe { gm_call_new(moshi.0, &both, &mut null_mut()) }, GM_ERROR_ARGUMENT, "both set");
    }
}
