//! Converts a case from `make_dia_case.py` to TTS.cpp's GGUF, for the slow suite and the benchmark.

use ggml_rs::DType;
use ggml_test_support::dia::Case;

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, case, dtype, output] = &arguments[..] else { panic!("usage: dia-gguf CASE_DIR TYPE OUTPUT.gguf") };
    Case::open(case.as_ref()).write_gguf(output.as_ref(), dtype.parse().unwrap(), DType::F32);
}
