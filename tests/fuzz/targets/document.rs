#![no_main]

use ggml_bad_input::{document, plant};

libfuzzer_sys::fuzz_target!(init: plant(document::seeds()), |bytes: &[u8]| {
    document::check(bytes);
});
