//! The C functions, called from Rust. `tests/capi.sh` tests the built libraries from C.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every call follows the header's rules")]

mod calling;
mod cancelling;
mod chatting;
mod compatibility;
mod loading;
mod misuse;
mod retrieving;
mod speaking;
mod tools;
mod transcribing;
mod voices;

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use ggml_test_support::{dia, llm, piper};
use tempfile::TempDir;

use super::sized::{Growable, gm_maybe_float, gm_maybe_uint};
use super::{call::*, embedder::*, mark::*, moshi::*, reranker::*, stt::*};
use super::{
    cancel::*, chat::*, device::*, llm::*, load::*, log::*, progress::*, reply::*, speech::*, status::*, tts::*,
    voice::*,
};
use crate::{Device, LoadOptions, TtsOptions};

const HEADER: &str = include_str!(concat!(env!("OUT_DIR"), "/ggml_models.h"));

/// Held by tests that set the process's one log callback.
static LOG: Mutex<()> = Mutex::new(());

thread_local! {
    static PANIC_NEXT: Cell<bool> = const { Cell::new(false) };
}

/// Called inside every guard.
pub(super) fn panic_if_asked() {
    assert!(!PANIC_NEXT.take(), "asked to panic");
}

/// Zeros, and its size.
fn blank<T: Growable>() -> T {
    let mut value: T = unsafe { std::mem::zeroed() };
    unsafe { (&raw mut value).cast::<usize>().write(size_of::<T>()) };
    value
}

fn float(value: f32) -> gm_maybe_float {
    gm_maybe_float { is_set: 1, value }
}

fn uint(value: u64) -> gm_maybe_uint {
    gm_maybe_uint { is_set: 1, value }
}

fn c_path(path: &Path) -> CString {
    CString::new(path.to_str().unwrap()).unwrap()
}

fn string(text: *const c_char) -> String {
    unsafe { CStr::from_ptr(text) }.to_str().unwrap().into()
}

#[track_caller]
fn ok(status: gm_status) {
    assert_eq!(status, GM_OK, "{}", string(gm_last_error()));
}

#[track_caller]
fn fails(status: gm_status, expected: gm_status, words: &str) {
    let message = string(gm_last_error());
    assert!(
        status == expected && message.contains(words),
        "expected {expected} and `{words}`, got {status}: {message}"
    );
}

/// A handle that frees itself.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T) -> gm_status);

unsafe impl<T: Sync> Sync for Owned<T> {}

impl<T> Owned<T> {
    #[track_caller]
    fn new(free: unsafe extern "C" fn(*mut T) -> gm_status, make: impl FnOnce(*mut *mut T) -> gm_status) -> Self {
        let mut handle = null_mut();
        ok(make(&mut handle));
        Self(handle, free)
    }

    fn get(&self) -> *mut T {
        self.0
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        ok(unsafe { self.1(self.0) });
    }
}

fn new_cancel() -> Owned<gm_cancel> {
    Owned::new(gm_cancel_free, |out| unsafe { gm_cancel_new(out) })
}

fn cpu() -> Owned<gm_device> {
    Owned::new(gm_device_free, |out| unsafe { gm_device_open(c"cpu".as_ptr(), out) })
}

/// The Rust API's equal of the options that [`Model`] loads with.
fn rust_options() -> TtsOptions {
    TtsOptions { load: LoadOptions::default().on(Device::cpu().unwrap().with_threads(1)), ..TtsOptions::default() }
}

/// A tiny model's files.
struct Model {
    path: CString,
    codec: Option<CString>,
    folder: TempDir,
}

impl Model {
    fn piper() -> Self {
        let folder = TempDir::new().unwrap();
        Self { path: c_path(&piper::write_voice(folder.path())), codec: None, folder }
    }

    fn dia() -> Self {
        let folder = TempDir::new().unwrap();
        let case = dia::Case::write("june", folder.path());
        Self { path: c_path(&case.dia), codec: Some(c_path(&case.dac)), folder }
    }

    fn llama() -> Self {
        let folder = TempDir::new().unwrap();
        llm::write_folder("llama", folder.path());
        Self { path: c_path(folder.path()), codec: None, folder }
    }

    fn name(&self) -> &str {
        self.path.to_str().unwrap()
    }

    fn options(&self, device: &Owned<gm_device>) -> gm_load_options {
        let codec = self.codec.as_ref().map_or(null(), |codec| codec.as_ptr());
        gm_load_options { device: device.0, threads: 1, codec, ..blank() }
    }

    fn tts(&self) -> Owned<gm_tts> {
        Owned::new(gm_tts_free, |out| unsafe { gm_tts_load(self.path.as_ptr(), &self.options(&cpu()), out) })
    }

    fn llm(&self) -> Owned<gm_llm> {
        Owned::new(gm_llm_free, |out| unsafe { gm_llm_load(self.path.as_ptr(), &self.options(&cpu()), out) })
    }
}

#[track_caller]
fn new_speech(tts: &Owned<gm_tts>, text: &CStr, options: *const gm_speech_options) -> Owned<gm_speech> {
    Owned::new(gm_speech_free, |out| unsafe { gm_speech_new(tts.0, text.as_ptr(), options, out) })
}

type Pull = unsafe extern "C" fn(*mut gm_speech, *mut *const f32, *mut usize) -> gm_status;

fn pull(how: Pull, speech: &Owned<gm_speech>) -> Result<Vec<f32>, gm_status> {
    let (mut samples, mut count) = (std::ptr::dangling(), 99);
    match unsafe { how(speech.0, &mut samples, &mut count) } {
        GM_OK => Ok(unsafe { std::slice::from_raw_parts(samples, count) }.to_vec()),
        status => {
            assert_eq!((samples, count), (null(), 0));
            Err(status)
        }
    }
}

#[track_caller]
fn new_chat(llm: &Owned<gm_llm>, options: *const gm_chat_options) -> Owned<gm_chat> {
    Owned::new(gm_chat_free, |out| unsafe { gm_chat_new(llm.0, options, out) })
}

fn greedy(tokens: u64) -> gm_reply_options {
    gm_reply_options { temperature: float(0.0), max_tokens: uint(tokens), ..blank() }
}

#[track_caller]
fn send(chat: &Owned<gm_chat>, text: &CStr, options: &gm_reply_options) {
    ok(unsafe { gm_chat_send(chat.0, text.as_ptr(), options) });
}

/// Also checks the zero byte after it.
fn counted(text: *const c_char, length: usize) -> String {
    let bytes = unsafe { std::slice::from_raw_parts(text.cast::<u8>(), length + 1) };
    str::from_utf8(bytes).unwrap().strip_suffix('\0').unwrap().into()
}

/// The id, the answer and the reasoning.
fn next_token(chat: &Owned<gm_chat>) -> Result<(isize, String, String), gm_status> {
    let mut token: gm_token = blank();
    match unsafe { gm_chat_next(chat.0, &mut token) } {
        GM_OK => {
            Ok((token.id, counted(token.text, token.text_length), counted(token.reasoning, token.reasoning_length)))
        }
        status => Err(status),
    }
}

#[derive(Debug, PartialEq)]
struct Whole {
    text: String,
    reasoning: String,
    tokens: usize,
    reason: gm_finish_reason,
}

#[track_caller]
fn finish(chat: &Owned<gm_chat>) -> Whole {
    let mut reply: gm_reply = blank();
    ok(unsafe { gm_chat_finish(chat.0, &mut reply) });
    let (text, reasoning) = (counted(reply.text, reply.text_length), counted(reply.reasoning, reply.reasoning_length));
    Whole { text, reasoning, tokens: reply.tokens as usize, reason: reply.finish_reason }
}

/// A closure as a progress callback and its data.
fn callback<F: Fn(gm_stage, u64, u64)>(closure: &F) -> (gm_progress_callback, *mut c_void) {
    unsafe extern "C" fn call<F: Fn(gm_stage, u64, u64)>(data: *mut c_void, stage: gm_stage, done: u64, total: u64) {
        unsafe { (*data.cast::<F>())(stage, done, total) }
    }
    (Some(call::<F>), std::ptr::from_ref(closure).cast_mut().cast())
}
