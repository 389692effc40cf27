#![no_main]

use ggml_bad_input::{plant, text};

libfuzzer_sys::fuzz_target!(init: plant(text::seeds()), |bytes: &[u8]| {
    text::check(bytes);
});
