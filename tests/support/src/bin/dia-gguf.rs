//! Converts the weights of a case from `make_dia_case.py` to TTS.cpp's GGUF, for the benchmark.

use std::path::Path;

use ggml_rs::DType;
use ggml_test_support::dia::write_gguf;

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, case, dtype, output] = &arguments[..] else { panic!("usage: dia-gguf CASE_DIR TYPE OUTPUT.gguf") };
    let case = Path::new(case);
    write_gguf(&case.join("dia"), &case.join("dac"), output.as_ref(), dtype.parse().unwrap(), DType::F32);
}
