//! What a model's weights take, and what happens when that is too much.

use ggml_models::ggml_rs::testing::{StrictDevice, StrictOptions};
use ggml_models::{DType, LoadOptions};

use crate::models::{self, Case, run};
use crate::strict;

/// The device's bytes once `case` has loaded.
fn bytes_of(case: &Case, dtype: Option<DType>) -> usize {
    let strict = strict();
    let _model = case.load_with(&LoadOptions::default().on(strict.device()).quantized(dtype)).unwrap();
    strict.counts().bytes
}

#[test]
fn a_model_s_weights_share_a_few_buffers() {
    for case in models::one_of_each() {
        let strict = strict();
        let model = case.load(&strict.device()).unwrap();
        assert!(strict.counts().buffers <= 12, "{}: {:?}", case.name, strict.counts());
        drop(model);
        assert_eq!(strict.counts().buffers, 0);
    }
}

#[test]
fn a_model_that_cannot_fit_is_refused_before_it_loads_with_a_type_that_would() {
    let case = models::llm("llama");
    let within = |budget| StrictDevice::new(StrictOptions::default().budget(budget).overcommit()).unwrap();
    let whole = bytes_of(&case, Some(DType::F32));
    let mut suggested = Vec::new();
    for budget in [whole * 9 / 10, whole * 2 / 5, whole / 4] {
        let strict = within(budget);
        let error = case.load(&strict.device()).err().expect("it cannot fit").to_string();
        assert_eq!(strict.counts().allocations, 0, "{error}");
        let dtype: DType = error.split("`--isq ").nth(1).expect(&error).split('`').next().unwrap().parse().unwrap();
        drop(case.load_as(&strict.device(), dtype).expect(&error));
        suggested.push(dtype);
    }
    assert_eq!(suggested[..2], [DType::F16, DType::Q8_0]);
    let error = case.load(&within(whole / 100).device()).err().unwrap().to_string();
    assert!(error.contains("no `--isq` type makes it fit"), "{error}");
}

#[test]
fn dia_s_f32_file_loads_as_f16_on_a_gpu_unless_asked_otherwise() {
    let dia = models::dia();
    let [unasked, f16, f32] = [None, Some(DType::F16), Some(DType::F32)].map(|dtype| bytes_of(&dia, dtype));
    assert!(unasked == f16 && f16 < f32, "{unasked}, {f16}, {f32}");
    let on_cpu = LoadOptions::default().on(ggml_models::Device::cpu().unwrap().with_threads(1));
    dia.assert_right(&run(&dia.load_with(&on_cpu).unwrap()).unwrap());
}
