#![no_main]

use ggml_bad_input::{plant, reply};

libfuzzer_sys::fuzz_target!(init: plant(reply::seeds()), |bytes: &[u8]| {
    reply::check(bytes);
});
