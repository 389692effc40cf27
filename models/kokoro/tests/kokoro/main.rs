//! The public interface, on the tiny model. `src/parity.rs` has the comparisons with onnxruntime.

mod files;
mod speaking;
mod voices;

use std::path::Path;
use std::sync::LazyLock;

use ggml_common::{LoadOptions, Result};
use ggml_kokoro::Kokoro;
use ggml_speech::{Request, Tts, Voice};
use ggml_test_support::device;
use ggml_test_support::kokoro::Tiny;

static KOKORO: LazyLock<Kokoro> = LazyLock::new(|| changed(|_| {}).unwrap());

fn load(path: &Path) -> Result<Kokoro> {
    Kokoro::load(path, &LoadOptions::default().on(device()))
}

fn changed(change: impl FnOnce(&mut Tiny)) -> Result<Kokoro> {
    let (dir, mut tiny) = (tempfile::tempdir().unwrap(), Tiny::default());
    change(&mut tiny);
    load(&tiny.write_gguf(dir.path()))
}

fn request(text: &str, voice: &Voice) -> Request {
    let mut request = Request::new(text);
    request.voice = Some(voice.clone());
    request
}

fn say(kokoro: &Kokoro, request: &Request) -> Result<Vec<f32>> {
    kokoro.speak(request)?.samples()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &[&str]) {
    let message = result.map(|_| ()).expect_err(words[0]).to_string();
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
}
