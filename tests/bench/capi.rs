//! What calling through C costs: `cargo bench -p ggml-capi-tests [-- --rehearse]`.
//!
//! The C and Rust APIs do the same work in one process, taking turns at each token or chunk, so that the machine's
//! moods fall on both. Each has one thread, as an idle pool would spin in the other's turn. Every round loads the
//! models again and swaps who goes first.

use std::ffi::{CString, c_char};
use std::process::ExitCode;
use std::time::Instant;

use ggml_models::llm::{ReplyOptions, RunOptions};
use ggml_models::{DEFAULT_VOICE, DType, Device, LoadOptions, Request, TtsOptions, load_llm, load_tts};

const TARGET_PERCENT: f64 = 1.0;
const CHAT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const QUESTION: &str = "Tell me a long story about a lighthouse.";
const TOKENS: usize = 64;
const TEXT: &str = "The lamp was lit. A ship came near. The keeper waved. Then the fog rolled in. Nobody slept.";

unsafe extern "C" {
    fn c_load_voice(name: *const c_char);
    fn c_start_speech(text: *const c_char);
    fn c_next_chunk() -> i64;
    fn c_load_chat(name: *const c_char);
    fn c_start_reply(text: *const c_char, tokens: u64);
    fn c_next_token() -> i64;
}

/// The seconds that each step took in C, and in Rust.
type Round = Vec<[f64; 2]>;

fn one_thread() -> LoadOptions {
    LoadOptions::default().on(Device::best().unwrap().with_threads(1))
}

/// Loads on both sides, C's first if `first` is 0.
fn load_both<T>(first: usize, c: impl Fn(), rust: impl FnOnce() -> T) -> T {
    (first == 0).then(&c);
    let model = rust();
    (first == 1).then(&c);
    model
}

/// Steps both sides to their end, which is -1. Each starts its work in step 0, and they must agree at every step.
fn race(first: usize, sides: [&mut dyn FnMut(usize) -> i64; 2]) -> Round {
    let mut round = Round::new();
    loop {
        let (step, mut seconds, mut values) = (round.len(), [0.0; 2], [0; 2]);
        for side in [(first + step) % 2, (first + step + 1) % 2] {
            let started = Instant::now();
            values[side] = sides[side](step);
            seconds[side] = started.elapsed().as_secs_f64();
        }
        assert_eq!(values[0], values[1], "C and Rust disagree at step {step}");
        round.push(seconds);
        if values[0] == -1 {
            return round;
        }
    }
}

fn speech_round(name: &str, first: usize) -> Round {
    let (c_name, c_text) = (CString::new(name).unwrap(), CString::new(TEXT).unwrap());
    let mut options = TtsOptions::default();
    options.load = one_thread();
    // SAFETY: a terminated string, on the only thread that uses capi.c.
    let tts = load_both(first, || unsafe { c_load_voice(c_name.as_ptr()) }, || load_tts(name, &options).unwrap());
    // SAFETY: as above; a speech is started before it is pulled, and not pulled after its end.
    let mut c = |step| unsafe {
        (step == 0).then(|| c_start_speech(c_text.as_ptr()));
        c_next_chunk()
    };
    let mut speech = None;
    let mut rust = |_| {
        let start = || {
            let mut request = Request::new(TEXT);
            request.seed = Some(1);
            tts.speak(&request).unwrap()
        };
        let chunk = speech.get_or_insert_with(start).next();
        chunk.map_or(-1, |samples| samples.unwrap().len() as i64)
    };
    race(first, [&mut c, &mut rust])
}

fn chat_round(name: &str, first: usize) -> Round {
    let (c_name, c_text) = (CString::new(name).unwrap(), CString::new(QUESTION).unwrap());
    let load = || load_llm(name, &one_thread().quantized(DType::Q8_0)).unwrap().chat(&RunOptions::default()).unwrap();
    // SAFETY: a terminated string, on the only thread that uses capi.c.
    let mut chat = load_both(first, || unsafe { c_load_chat(c_name.as_ptr()) }, load);
    // SAFETY: as above; a reply is started before it is pulled.
    let mut c = |step| unsafe {
        (step == 0).then(|| c_start_reply(c_text.as_ptr(), TOKENS as u64));
        c_next_token()
    };
    chat.options = ReplyOptions::greedy().max_tokens(TOKENS);
    let (mut chat, mut stream) = (Some(&mut chat), None);
    let mut rust = |_| {
        let chunk = stream.get_or_insert_with(|| chat.take().unwrap().send(QUESTION).unwrap()).next();
        chunk.and_then(|chunk| chunk.unwrap().id).map_or(-1, i64::from)
    };
    race(first, [&mut c, &mut rust])
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints and gives C's cost in percent. A pair of rounds has both orders, and each step takes its median over pairs.
fn measure(label: &str, pairs: usize, round: impl Fn(usize) -> Round) -> f64 {
    let pairs: Vec<_> = (0..pairs).map(|_| [round(0), round(1)]).collect();
    let steps = pairs[0][0].len();
    let total = |of: fn([f64; 2]) -> f64| -> f64 {
        (0..steps).map(|step| median(pairs.iter().map(|[a, b]| (of(a[step]) + of(b[step])) / 2.0))).sum()
    };
    let (rust, extra) = (total(|[_, rust]| rust), total(|[c, rust]| c - rust));
    let (percent, each) = (100.0 * extra / rust, 1e6 * extra / steps as f64);
    println!("{label:<28}{steps:>4} calls, Rust {:>8.2} ms, C {percent:>+6.2}% ({each:+.1} µs a call)", 1e3 * rust);
    percent
}

fn main() -> ExitCode {
    let rehearse = std::env::args().any(|argument| argument == "--rehearse");
    let pairs = if rehearse { 1 } else { 21 };
    let tiny = tempfile::tempdir().unwrap();
    ggml_test_support::llm::write_folder("llama", tiny.path());

    let speech = measure("speech, default voice", pairs, |first| speech_round(DEFAULT_VOICE, first));
    let chat = measure("chat, SmolLM2-135M Q8_0", pairs, |first| chat_round(CHAT_MODEL, first));
    // Its steps are so short that the cost of one call stands out from the noise. It has no target.
    measure("chat, 2-layer test model", 10 * pairs + 1, |first| chat_round(tiny.path().to_str().unwrap(), first));

    let met = speech.max(chat) < TARGET_PERCENT;
    let verdict = if rehearse { "not judged in a rehearsal" } else { ["MISSED", "ok"][usize::from(met)] };
    println!("under {TARGET_PERCENT}% on both real models: {verdict}");
    ExitCode::from(u8::from(!rehearse && !met))
}
