#![no_main]

use ggml_bad_input::{plant, torch};

libfuzzer_sys::fuzz_target!(init: plant(torch::seeds()), |bytes: &[u8]| {
    torch::check(bytes);
});
