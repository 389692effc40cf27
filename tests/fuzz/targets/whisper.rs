#![no_main]

use ggml_bad_input::{plant, whisper};

libfuzzer_sys::fuzz_target!(init: plant(whisper::seeds()), |bytes: &[u8]| {
    whisper::check(bytes);
});
