#![no_main]

use ggml_bad_input::{onnx, plant};

libfuzzer_sys::fuzz_target!(init: plant(onnx::seeds()), |bytes: &[u8]| {
    onnx::check(bytes);
});
