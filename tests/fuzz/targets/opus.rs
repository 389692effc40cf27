#![no_main]

use ggml_bad_input::{opus, plant};

libfuzzer_sys::fuzz_target!(init: plant(opus::seeds()), |bytes: &[u8]| {
    opus::check(bytes);
});
