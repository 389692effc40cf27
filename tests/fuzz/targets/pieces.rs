#![no_main]

use ggml_bad_input::{pieces, plant};

libfuzzer_sys::fuzz_target!(init: plant(pieces::seeds()), |bytes: &[u8]| {
    pieces::check(bytes);
});
