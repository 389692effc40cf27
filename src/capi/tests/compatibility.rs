//! Programs that were built with another version of the header.

use std::mem::offset_of;

use super::*;

#[test]
fn the_committed_header_is_current() {
    let committed = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/include/ggml_models.h")).unwrap();
    assert!(committed.lines().eq(HEADER.lines()), "run: cp {}/ggml_models.h include/", env!("OUT_DIR"));
    assert!(HEADER.contains(&format!("#define GM_VERSION \"{}\"", string(crate::capi::version::gm_version()))));
}

/// Released programs have these numbers compiled in. Add to them, and change none.
#[test]
#[cfg(target_pointer_width = "64")]
fn released_layouts_and_constants_stay() {
    macro_rules! at {
        ($($kind:ty: $($field:ident $offset:literal)+;)+) => {
            $($(assert_eq!(offset_of!($kind, $field), $offset, "{}.{}", stringify!($kind), stringify!($field));)+)+
        };
    }
    at! {
        gm_maybe_float: is_set 0 value 4;
        gm_maybe_uint: is_set 0 value 8;
        gm_device_info: size 0 name 8 description 16 kind 24 memory_available 32 memory_total 40;
        gm_load_options: size 0 device 8 threads 16 quantize 24 codec 32 cancel 40 progress 48 progress_data 56;
        gm_tts_info: size 0 name 8 sample_rate 16 draws_tokens 20 takes_speed 24;
        gm_speech_options: size 0 cancel 8 progress 16 progress_data 24 seed 32 temperature 48 top_k 56 top_p 72
            repetition_penalty 80 cfg_scale 88 max_tokens 96 speed 112 vad 120 voice 128 sample_rate 136
            other_voices 144 other_voice_count 152 lexicon 160 chapters 168 subtitles 176 dry_run 184 loudness 192;
        gm_mark: size 0 text 8 spoken 16 phonemes 24 voice 32 kind 40 start 48 end 56 pause 64 number 72;
        gm_llm_info: size 0 architecture 8 trained_context 16 default_context 24;
        gm_chat_options: size 0 system_prompt 8 context 16 cache_type 24;
        gm_reply_options: size 0 cancel 8 stop_strings 16 stop_string_count 24 max_tokens 32 seed 48 temperature 64
            top_k 72 top_p 88 min_p 96 repetition_penalty 104 frequency_penalty 112 presence_penalty 120
            json_schema 128 regex 136 grammar 144 tools 152 tool_choice 160 no_parallel_tool_calls 168
            reasoning_effort 176 bias_tokens 184 biases 192 bias_count 200;
        gm_token: size 0 text 8 text_length 16 reasoning 24 reasoning_length 32 id 40 tool_call_count 48;
        gm_reply: size 0 text 8 text_length 16 reasoning 24 reasoning_length 32 tokens 40 finish_reason 44
            tool_call_count 48;
        gm_tool_call: size 0 name 8 arguments 16;
        gm_moshi_options: size 0 tokenizer 8 acoustic_delay 16;
        gm_moshi_info: size 0 name 8 sample_rate 16 frame_samples 24 takes_prompts 32;
        gm_call_options: size 0 cancel 8 text_prompt 16 voice_file 24 voice_samples 32 voice_sample_count 40
            voice_sample_rate 48 text_temperature 56 text_topk 64 text_seed 80 audio_temperature 96 audio_topk 104
            audio_seed 120 pad_mult 136 repetition_penalty 144 repetition_penalty_context 152;
        gm_call_reply: size 0 text 8 text_length 16 samples 24 sample_count 32;
        gm_embedder_info: size 0 pooling 8 dimensions 16 max_tokens 24 normalizes 32;
        gm_embed_options: size 0 cancel 8 dimensions 16;
        gm_reranker_info: size 0 max_tokens 8;
        gm_rerank_options: size 0 cancel 8;
        gm_transcribe_options: size 0 cancel 8 language 16 prompt 24 translate 32 word_times 40 no_vad 48 no_fallback 56
            temperature 64;
        gm_transcript_info: size 0 text 8 language 16 srt 24 vtt 32 mark_count 40 seconds 48;
    }
    macro_rules! first_sizes {
        ($($kind:ty: $size:literal),+) => { $(assert_eq!(<$kind>::FIRST_SIZE, $size, stringify!($kind));)+ };
    }
    first_sizes! {
        gm_device_info: 48, gm_load_options: 64, gm_tts_info: 32, gm_speech_options: 144, gm_llm_info: 32,
        gm_chat_options: 24, gm_reply_options: 128, gm_token: 48, gm_reply: 48, gm_tool_call: 24,
        gm_moshi_options: 32, gm_moshi_info: 40, gm_call_options: 168, gm_call_reply: 40, gm_mark: 80,
        gm_embedder_info: 40, gm_embed_options: 24, gm_reranker_info: 16, gm_rerank_options: 16,
        gm_transcribe_options: 72, gm_transcript_info: 56
    }
    let constants = "OK 0,END 1,ERROR_ARGUMENT -1,ERROR_UNSUPPORTED -2,ERROR_STATE -3,ERROR_REQUEST -4,ERROR_IO -5,\
        ERROR_MODEL -6,ERROR_DOWNLOAD -7,ERROR_DEVICE -8,ERROR_MEMORY -9,ERROR_CANCELLED -10,ERROR_PANIC -11,\
        ERROR_OTHER -12,STAGE_DOWNLOAD 1,STAGE_LOAD 2,STAGE_GENERATE 3,LOG_ERROR 1,LOG_WARN 2,LOG_INFO 3,LOG_DEBUG 4,\
        FINISH_STOP 1,FINISH_LENGTH 2,FINISH_CANCELLED 3,ROLE_SYSTEM 1,ROLE_USER 2,ROLE_ASSISTANT 3,\
        MARK_CHAPTER 1,MARK_SENTENCE 2,MARK_WORD 3,FINISH_TOOL_CALLS 4";
    for constant in constants.split(',') {
        assert!(HEADER.contains(&format!("#define GM_{constant}\n")), "{constant}");
    }
}

/// A struct as a later header declares it.
#[derive(Clone, Copy)]
#[repr(C)]
struct Later<T> {
    known: T,
    added: [usize; 2],
}

// SAFETY: whole words after a `T`.
unsafe impl<T: Growable> Growable for Later<T> {
    const FIRST_SIZE: usize = T::FIRST_SIZE;
}

#[test]
fn a_later_library_takes_today_s_structs() {
    let mut today = later(gm_chat_options { context: 5, ..blank() }, [7, 7]);
    today.known.size = size_of::<gm_chat_options>();
    let read = unsafe { crate::capi::sized::read(&raw const today) }.unwrap();
    assert_eq!((read.known.context, read.added), (5, [0, 0]));

    let answer = later(gm_chat_options { context: 6, ..blank() }, [8, 8]);
    unsafe { crate::capi::sized::Answer::new(&raw mut today) }.unwrap().give(answer).unwrap();
    assert_eq!((today.known.size, today.known.context, today.added), (size_of::<gm_chat_options>(), 6, [7, 7]));
}

fn later<T: Growable>(known: T, added: [usize; 2]) -> Later<T> {
    let mut later = Later { known, added };
    unsafe { (&raw mut later).cast::<usize>().write(size_of::<Later<T>>()) };
    later
}

/// `faulty` has a fault that `call` must find whatever the size.
#[track_caller]
fn takes_any_size<T: Growable>(good: T, faulty: T, call: impl Fn(*const T) -> gm_status) {
    ok(call(std::ptr::from_ref(&later(good, [0, 0])).cast()));
    fails(call(std::ptr::from_ref(&later(good, [0, 1])).cast()), GM_ERROR_UNSUPPORTED, "does not have");
    assert!(call(std::ptr::from_ref(&later(faulty, [0, 0])).cast()) < 0);
}

fn make<T>(free: unsafe extern "C" fn(*mut T) -> gm_status, call: impl FnOnce(*mut *mut T) -> gm_status) -> gm_status {
    let mut handle = Owned(null_mut(), free);
    call(&mut handle.0)
}

#[test]
fn options_may_be_later() {
    let (voice, llama) = (Model::piper(), Model::llama());
    let (tts, llm) = (voice.tts(), llama.llm());
    let chat = new_chat(&llm, null());

    let faulty = gm_load_options { quantize: c"?".as_ptr(), ..blank() };
    takes_any_size(blank(), faulty, |options| {
        make(gm_tts_free, |out| unsafe { gm_tts_load(voice.path.as_ptr(), options, out) })
    });
    takes_any_size(blank(), faulty, |options| {
        make(gm_llm_free, |out| unsafe { gm_llm_load(llama.path.as_ptr(), options, out) })
    });
    let faulty = gm_speech_options { max_tokens: uint(1), ..blank() };
    takes_any_size(blank(), faulty, |options| {
        make(gm_speech_free, |out| unsafe { gm_speech_new(tts.0, c"Hi.".as_ptr(), options, out) })
    });
    let faulty = gm_chat_options { context: usize::MAX, ..blank() };
    takes_any_size(blank(), faulty, |options| make(gm_chat_free, |out| unsafe { gm_chat_new(llm.0, options, out) }));
    let faulty = gm_reply_options { presence_penalty: float(f32::NAN), ..blank() };
    takes_any_size(blank(), faulty, |options| unsafe { gm_chat_send(chat.0, c"Hi".as_ptr(), options) });
}

/// Every answer has a string as its second word.
#[track_caller]
fn fills_any_size<T: Growable>(call: impl Fn(*mut T) -> gm_status) {
    const UNTOUCHED: usize = usize::MAX - 1;
    let known = size_of::<T>() / size_of::<usize>();
    for words in [known, known + 2] {
        #[repr(align(8))]
        struct Room([usize; 24]);
        let Room(room) = &mut Room([UNTOUCHED; 24]);
        room[0] = words * size_of::<usize>();
        ok(call(room.as_mut_ptr().cast()));
        assert_eq!(room[0], words * size_of::<usize>());
        assert!(room[1..words].iter().all(|&word| word != UNTOUCHED) && room[1] != 0);
        assert!(room[..words].iter().skip(known).all(|&word| word == 0));
        assert!(room[words..].iter().all(|&word| word == UNTOUCHED));
    }
}

#[test]
fn answers_may_be_later() {
    let (device, tts, llm) = (cpu(), Model::piper().tts(), Model::llama().llm());
    let chat = new_chat(&llm, null());
    send(&chat, c"Hello there", &greedy(8));
    fills_any_size(|out| unsafe { gm_device_describe(device.0, out) });
    fills_any_size(|out| unsafe { gm_tts_describe(tts.0, out) });
    fills_any_size(|out| unsafe { gm_llm_describe(llm.0, out) });
    fills_any_size(|out| unsafe { gm_chat_next(chat.0, out) });
    fills_any_size(|out| unsafe { gm_chat_finish(chat.0, out) });
}
