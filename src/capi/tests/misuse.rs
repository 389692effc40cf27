//! Every function, with each of its arguments wrong in each way, and with a panic inside.

use std::collections::BTreeSet;
use std::time::Instant;

use super::*;
use crate::{Request, Speech, SpeechStats, Tts, TtsInfo};

/// Passes arguments through, except for the one wrong value whose turn it is.
#[derive(Default)]
struct Spoiler {
    turn: usize,
    passed: Cell<usize>,
    spoilt: Cell<Option<&'static str>>,
}

impl Spoiler {
    fn pick<T: Copy>(&self, name: &'static str, good: T, bad: &[T]) -> T {
        let first = self.passed.replace(self.passed.get() + bad.len());
        let chosen = self.turn.checked_sub(first).and_then(|index| bad.get(index));
        *chosen.inspect(|_| self.spoilt.set(Some(name))).unwrap_or(&good)
    }

    fn pointer<T>(&self, name: &'static str, good: *mut T) -> *mut T {
        self.pick(name, good, &[null_mut()])
    }

    fn text(&self, name: &'static str, good: &CStr) -> *const c_char {
        self.pick(name, good.as_ptr(), &[null(), c"caf\xe9".as_ptr()])
    }

    fn optional_text(&self, name: &'static str) -> *const c_char {
        self.pick(name, null(), &[c"\xed\xa0\x80".as_ptr()])
    }

    fn constant(&self, name: &'static str, last: i32) -> i32 {
        self.pick(name, last, &[0, -1, last + 1, i32::MAX, i32::MIN])
    }

    fn size<T: Growable>(&self) -> usize {
        self.pick(
            "size",
            size_of::<T>(),
            &[0, 1, size_of::<usize>(), T::FIRST_SIZE - 8, size_of::<T>() - 2, 1 << 20, usize::MAX],
        )
    }

    /// Calls `call` with a struct to fill.
    fn answer<T: Growable>(&self, call: impl FnOnce(*mut T) -> gm_status) -> gm_status {
        let mut answer: T = blank();
        unsafe { (&raw mut answer).cast::<usize>().write(self.size::<T>()) };
        call(self.pointer("out", &mut answer))
    }

    /// Calls `call` with a place for a handle, which must be null after a wrong argument.
    fn handle<T>(
        &self,
        free: unsafe extern "C" fn(*mut T) -> gm_status,
        call: impl FnOnce(*mut *mut T) -> gm_status,
    ) -> gm_status {
        let mut handle = std::ptr::dangling_mut();
        let status = call(self.pointer("out", &mut handle));
        match (status, self.spoilt.get()) {
            (GM_OK, _) => ok(unsafe { free(handle) }),
            (_, None | Some("out")) => {}
            _ => assert!(handle.is_null()),
        }
        status
    }

    fn load_options(&self) -> gm_load_options {
        let quantize = self.pick("quantize", null(), &[c"\xff".as_ptr(), c"Q9".as_ptr()]);
        let (size, codec) = (self.size::<gm_load_options>(), self.optional_text("codec"));
        gm_load_options { size, threads: 1, quantize, codec, ..blank() }
    }

    fn pull(&self, how: Pull, speech: &Owned<gm_speech>) -> gm_status {
        let (mut samples, mut count) = (null(), 0);
        let (samples, count) = (self.pointer("samples", &mut samples), self.pointer("count", &mut count));
        unsafe { how(self.pointer("speech", speech.0), samples, count) }
    }
}

#[test]
fn every_function_turns_misuse_and_panics_into_a_status() {
    let _log = LOG.lock();
    let (voice, llama) = (Model::piper(), Model::llama());
    let (cancel, device, tts, llm) = (new_cancel(), cpu(), voice.tts(), llama.llm());
    let (speech, chat) = (new_speech(&tts, c"One \u{2603}. Two.", null()), new_chat(&llm, null()));
    let duplex = Model::duplex(ggml_test_support::moshi::Model::Moshi);
    let caller = tools::roomy_chat(&llm);
    send(&caller, c"Hi", &tools::calling_lamp());
    finish(&caller);
    let moshi = duplex.moshi(null());
    let call = calling::new_call(&moshi, null());
    let dia = Model::dia();
    let (cloner, clip, [saved, gguf]) =
        (dia.tts(), [0.5, -0.5], ["me.voice", "dia.gguf"].map(|name| c_path(&dia.folder.path().join(name))));
    let clone = |tts, samples, text, out| unsafe { gm_voice_clone(tts, samples, 2, 8000, text, null(), out) };
    let cloned = Owned::new(gm_voice_free, |out| clone(cloner.0, clip.as_ptr(), c"Hi.".as_ptr(), out));

    let [embedding, reranking] = ["mean", "rerank"].map(Model::bert);
    let (embedder, reranker) = (embedding.embedder(), reranking.reranker());
    let whisper = Model::whisper();
    let stt = whisper.stt();
    let transcript = transcribing::transcribe(&stt, &ggml_test_support::whisper::clip(), null());

    type Call<'a> = &'a dyn Fn(&Spoiler) -> gm_status;
    let calls: [(&str, Call); 60] = unsafe {
        [
            ("gm_moshi_load", &|s| {
                let (size, tokenizer) = (s.size::<gm_moshi_options>(), s.optional_text("tokenizer"));
                let (name, more) = (s.text("name", &duplex.path), gm_moshi_options { size, tokenizer, ..blank() });
                s.handle(gm_moshi_free, |out| gm_moshi_load(name, &s.load_options(), &more, out))
            }),
            ("gm_moshi_describe", &|s| s.answer(|out| gm_moshi_describe(s.pointer("moshi", moshi.0), out))),
            ("gm_call_new", &|s| {
                let options = gm_call_options {
                    size: s.size::<gm_call_options>(),
                    text_prompt: s.optional_text("text_prompt"),
                    voice_file: s.optional_text("voice_file"),
                    voice_sample_count: s.pick("voice_samples", 0, &[1]),
                    ..blank()
                };
                let moshi = s.pointer("moshi", moshi.0);
                s.handle(gm_call_free, |out| gm_call_new(moshi, &options, out))
            }),
            ("gm_call_push", &|s| {
                let (samples, count) = (&mut 0.0, s.pick("samples", 1, &[usize::MAX]));
                s.answer(|out| gm_call_push(s.pointer("call", call.0), s.pointer("samples", samples), count, out))
            }),
            ("gm_embedder_load", &|s| {
                s.handle(gm_embedder_free, |out| {
                    gm_embedder_load(s.text("name", &embedding.path), &s.load_options(), out)
                })
            }),
            ("gm_embedder_describe", &|s| s.answer(|out| gm_embedder_describe(s.pointer("embedder", embedder.0), out))),
            ("gm_embed", &|s| {
                let (mut inputs, mut vector) = ([s.text("inputs[0]", c"Hi")], [0.0; 64]);
                let (inputs, vectors) =
                    (s.pointer("inputs", inputs.as_mut_ptr()), s.pointer("vectors", vector.as_mut_ptr()));
                let options = gm_embed_options { size: s.size::<gm_embed_options>(), ..blank() };
                let capacity = s.pick("vectors", s.pick("capacity", 64, &[0, 63]), &[usize::MAX]);
                gm_embed(s.pointer("embedder", embedder.0), inputs, 1, &options, vectors, capacity)
            }),
            ("gm_embedder_free", &|_| gm_embedder_free(null_mut())),
            ("gm_reranker_load", &|s| {
                s.handle(gm_reranker_free, |out| {
                    gm_reranker_load(s.text("name", &reranking.path), &s.load_options(), out)
                })
            }),
            ("gm_reranker_describe", &|s| s.answer(|out| gm_reranker_describe(s.pointer("reranker", reranker.0), out))),
            ("gm_rerank", &|s| {
                let (mut document, mut score) = (s.text("documents[0]", c"Hi"), 0.0);
                let (documents, scores) = (s.pointer("documents", &mut document), s.pointer("scores", &mut score));
                let options = gm_rerank_options { size: s.size::<gm_rerank_options>(), ..blank() };
                gm_rerank(s.pointer("reranker", reranker.0), s.text("query", c"Hi"), documents, 1, &options, scores)
            }),
            ("gm_reranker_free", &|_| gm_reranker_free(null_mut())),
            ("gm_stt_load", &|s| {
                s.handle(gm_stt_free, |out| gm_stt_load(s.text("name", &whisper.path), &s.load_options(), out))
            }),
            ("gm_stt_free", &|_| gm_stt_free(null_mut())),
            ("gm_transcribe", &|s| {
                let (language, prompt) = (s.optional_text("language"), s.optional_text("prompt"));
                let size = s.size::<gm_transcribe_options>();
                let options = gm_transcribe_options { size, language, prompt, ..blank() };
                let (samples, count) = (&mut 0.0, s.pick("samples", 1, &[usize::MAX]));
                let (stt, samples) = (s.pointer("stt", stt.0), s.pointer("samples", samples));
                s.handle(gm_transcript_free, |out| gm_transcribe(stt, samples, count, 16_000, &options, out))
            }),
            ("gm_transcript_describe", &|s| {
                s.answer(|out| gm_transcript_describe(s.pointer("transcript", transcript.0), out))
            }),
            ("gm_transcript_mark", &|s| {
                s.answer(|out| gm_transcript_mark(s.pointer("transcript", transcript.0), 0, out))
            }),
            ("gm_transcript_free", &|_| gm_transcript_free(null_mut())),
            ("gm_moshi_free", &|_| gm_moshi_free(null_mut())),
            ("gm_call_free", &|_| gm_call_free(null_mut())),
            ("gm_cancel_new", &|s| s.handle(gm_cancel_free, |out| gm_cancel_new(out))),
            ("gm_cancel_request", &|s| gm_cancel_request(s.pointer("cancel", cancel.0))),
            ("gm_log_set", &|s| gm_log_set(s.constant("level", GM_LOG_DEBUG), Some(ignore), null_mut())),
            ("gm_device_count", &|s| gm_device_count(s.pointer("out", &mut 0))),
            ("gm_device_at", &|s| {
                s.handle(gm_device_free, |out| gm_device_at(s.pick("index", 0, &[99, usize::MAX]), out))
            }),
            ("gm_device_open", &|s| s.handle(gm_device_free, |out| gm_device_open(s.text("name", c"auto"), out))),
            ("gm_device_describe", &|s| s.answer(|out| gm_device_describe(s.pointer("device", device.0), out))),
            ("gm_tts_load", &|s| {
                s.handle(gm_tts_free, |out| gm_tts_load(s.text("name", &voice.path), &s.load_options(), out))
            }),
            ("gm_tts_describe", &|s| s.answer(|out| gm_tts_describe(s.pointer("tts", tts.0), out))),
            ("gm_speech_new", &|s| {
                let options = gm_speech_options { size: s.size::<gm_speech_options>(), ..blank() };
                let (tts, text) = (s.pointer("tts", tts.0), s.text("text", c"Hi."));
                s.handle(gm_speech_free, |out| gm_speech_new(tts, text, &options, out))
            }),
            ("gm_speech_new_document", &|s| {
                let (tts, bytes) = (s.pointer("tts", tts.0), s.pick("bytes", c"Hi.".as_ptr(), &[null()]));
                s.handle(gm_speech_free, |out| gm_speech_new_document(tts, bytes.cast(), 3, null(), out))
            }),
            ("gm_tts_convert", &|s| {
                let options = gm_load_options { codec: dia.codec.as_ref().unwrap().as_ptr(), ..blank() };
                gm_tts_convert(s.text("name", &dia.path), s.text("target", &gguf), &options)
            }),
            ("gm_tts_voice_name", &|s| {
                // This voice has no names, so the end is success.
                gm_tts_voice_name(s.pointer("tts", tts.0), usize::MAX, s.pointer("out", &mut null())).min(GM_OK)
            }),
            ("gm_tts_voice_description", &|s| {
                gm_tts_voice_description(s.pointer("tts", tts.0), usize::MAX, s.pointer("out", &mut null())).min(GM_OK)
            }),
            ("gm_voice_clone", &|s| {
                let (tts, samples) = (s.pointer("tts", cloner.0), s.pick("samples", clip.as_ptr(), &[null()]));
                let transcript = s.text("transcript", c"Hi.");
                s.handle(gm_voice_free, |out| clone(tts, samples, transcript, out))
            }),
            ("gm_voice_save", &|s| gm_voice_save(s.pointer("voice", cloned.0), s.text("name", &saved))),
            ("gm_voice_find", &|s| {
                let (tts, name) = (s.pointer("tts", cloner.0), s.text("name", &saved));
                s.handle(gm_voice_free, |out| gm_voice_find(tts, name, out))
            }),
            ("gm_voice_free", &|_| gm_voice_free(null_mut())),
            ("gm_speech_next", &|s| s.pull(gm_speech_next, &speech)),
            ("gm_speech_rest", &|s| s.pull(gm_speech_rest, &speech)),
            ("gm_speech_mark", &|s| {
                let mut mark = gm_mark { size: s.size::<gm_mark>(), ..blank() };
                gm_speech_mark(s.pointer("speech", speech.0), 0, s.pointer("out", &mut mark)).min(GM_OK)
            }),
            ("gm_speech_subtitles", &|s| {
                gm_speech_subtitles(s.pointer("speech", speech.0), s.pointer("out", &mut null()))
            }),
            ("gm_speech_warning", &|s| {
                gm_speech_warning(s.pointer("speech", speech.0), 0, s.pointer("out", &mut null()))
            }),
            ("gm_llm_load", &|s| {
                s.handle(gm_llm_free, |out| gm_llm_load(s.text("name", &llama.path), &s.load_options(), out))
            }),
            ("gm_llm_describe", &|s| s.answer(|out| gm_llm_describe(s.pointer("llm", llm.0), out))),
            ("gm_chat_new", &|s| {
                let (size, system_prompt) = (s.size::<gm_chat_options>(), s.optional_text("system_prompt"));
                let cache_type = s.pick("cache_type", c"F16".as_ptr(), &[c"\xff".as_ptr(), c"Q9".as_ptr()]);
                let options = gm_chat_options { size, system_prompt, context: 0, cache_type };
                s.handle(gm_chat_free, |out| gm_chat_new(s.pointer("llm", llm.0), &options, out))
            }),
            ("gm_chat_add", &|s| {
                gm_chat_add(s.pointer("chat", chat.0), s.constant("role", GM_ROLE_ASSISTANT), s.text("text", c"Hi"))
            }),
            ("gm_chat_clear", &|s| gm_chat_clear(s.pointer("chat", chat.0))),
            ("gm_chat_send", &|s| {
                let stops = [c"first".as_ptr(), s.text("stop_strings[1]", c"second")];
                let (size, stop_strings) =
                    (s.size::<gm_reply_options>(), s.pick("stop_strings", stops.as_ptr(), &[null()]));
                let options = gm_reply_options { size, stop_strings, stop_string_count: 2, ..greedy(4) };
                gm_chat_send(s.pointer("chat", chat.0), s.text("text", c"Hi"), &options)
            }),
            ("gm_chat_next", &|s| s.answer(|out| gm_chat_next(s.pointer("chat", chat.0), out))),
            ("gm_chat_finish", &|s| s.answer(|out| gm_chat_finish(s.pointer("chat", chat.0), out))),
            ("gm_chat_tool_call", &|s| s.answer(|out| gm_chat_tool_call(s.pointer("chat", caller.0), 0, out))),
            ("gm_chat_send_results", &|s| {
                let results = [s.text("results", c"Lit.")];
                let results = s.pick("results", results.as_ptr(), &[null()]);
                gm_chat_send_results(s.pointer("chat", caller.0), results, 1, null())
            }),
            ("gm_chat_add_tool_call", &|s| {
                let [name, arguments] = [s.text("name", c"lamp"), s.text("arguments", c"{}")];
                gm_chat_add_tool_call(s.pointer("chat", caller.0), name, arguments, s.text("result", c"Lit."))
            }),
            ("gm_cancel_free", &|_| gm_cancel_free(null_mut())),
            ("gm_device_free", &|_| gm_device_free(null_mut())),
            ("gm_tts_free", &|_| gm_tts_free(null_mut())),
            ("gm_speech_free", &|_| gm_speech_free(null_mut())),
            ("gm_llm_free", &|_| gm_llm_free(null_mut())),
            ("gm_chat_free", &|_| gm_chat_free(null_mut())),
        ]
    };

    for (function, call) in calls {
        println!("{function}");
        PANIC_NEXT.set(true);
        fails(call(&Spoiler { turn: usize::MAX, ..Spoiler::default() }), GM_ERROR_PANIC, "asked to panic");
        // The last turn has nothing left to spoil.
        for turn in 0.. {
            let spoiler = Spoiler { turn, ..Spoiler::default() };
            let status = call(&spoiler);
            let Some(name) = spoiler.spoilt.get() else {
                ok(status);
                break;
            };
            fails(status, GM_ERROR_ARGUMENT, &format!("`{name}`"));
        }
    }

    let code = HEADER.lines().filter(|line| !line.trim_start().starts_with("//") && !line.starts_with("typedef"));
    let declared: BTreeSet<_> = code.filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next()).collect();
    let without_arguments = ["gm_default_voice", "gm_last_error", "gm_version"];
    assert_eq!(declared, calls.iter().map(|call| call.0).chain(without_arguments).collect());
}

/// Panics in its first chunk, and when it is dropped.
struct Faulty(TtsInfo);
struct Source;

impl Tts for Faulty {
    fn info(&self) -> &TtsInfo {
        &self.0
    }

    fn speak(&self, _: &Request) -> crate::Result<Speech> {
        Ok(Speech::new(Source, &self.0, Instant::now(), Vec::new()))
    }
}

impl Drop for Faulty {
    fn drop(&mut self) {
        std::panic::panic_any(7);
    }
}

impl ggml_speech::SpeechSource for Source {
    fn next_chunk(&mut self, _: &mut SpeechStats, _: &mut Vec<String>) -> crate::Result<Option<Vec<f32>>> {
        panic!("a {} byte", "zero\0")
    }
}

#[test]
fn a_panic_in_a_model_leaves_a_handle_that_can_only_be_freed() {
    let tts = Box::into_raw(Box::new(gm_tts::new(Box::new(Faulty(TtsInfo::new("Faulty", 8000))))));
    let speech = Owned::new(gm_speech_free, |out| unsafe { gm_speech_new(tts, c"Hi".as_ptr(), null(), out) });
    fails(pull(gm_speech_next, &speech).unwrap_err(), GM_ERROR_PANIC, "a zero\u{fffd} byte");
    fails(pull(gm_speech_rest, &speech).unwrap_err(), GM_ERROR_PANIC, "can only be freed");
    fails(unsafe { gm_tts_free(tts) }, GM_ERROR_PANIC, "no message");
}

#[test]
fn each_thread_has_its_own_message_which_outlasts_successes() {
    assert_eq!(unsafe { gm_cancel_request(null()) }, GM_ERROR_ARGUMENT);
    let message = gm_last_error();
    let other = std::thread::spawn(|| {
        assert_eq!(string(gm_last_error()), "");
        fails(unsafe { gm_chat_clear(null_mut()) }, GM_ERROR_ARGUMENT, "`chat` is null");
    });
    other.join().unwrap();
    drop(new_cancel());
    assert_eq!((gm_last_error(), string(message)), (message, "`cancel` is null".into()));
}

#[test]
fn a_call_that_overlaps_another_is_refused() {
    let (handle, status) = (Cell::new(null_mut()), Cell::new(GM_OK));
    let reenter = |_, _, _| status.set(unsafe { gm_speech_next(handle.get(), &mut null(), &mut 0) });
    let (progress, progress_data) = callback(&reenter);
    let speech = new_speech(&Model::piper().tts(), c"Hi.", &gm_speech_options { progress, progress_data, ..blank() });
    handle.set(speech.0);
    assert!(pull(gm_speech_next, &speech).is_ok());
    fails(status.get(), GM_ERROR_STATE, "another call is using `speech`");
}

unsafe extern "C" fn ignore(_: *mut c_void, _: gm_log_level, _: *const c_char) {}
