#![no_main]

use ggml_bad_input::{gguf, plant};

libfuzzer_sys::fuzz_target!(init: plant(gguf::seeds()), |bytes: &[u8]| {
    gguf::check(bytes);
});
