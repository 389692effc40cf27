//! Every model gives its reference's output, with all of its work on the chosen device.

use ggml_models::DType;
use ggml_models::ggml_rs::testing::{StrictDevice, StrictOptions};

use crate::models::{self, run};
use crate::{devices, strict};

#[test]
fn every_model_matches_its_reference_and_nothing_falls_back() {
    for case in models::all() {
        for device in devices() {
            let snr = case.assert_right(&run(&case.load(&device).unwrap()).unwrap());
            println!("{} on {device}: {snr:.1} dB", case.name);
            assert_eq!(device.fallbacks(), [""; 0], "{} on {device}", case.name);
        }
    }
}

/// Rounding may change the tokens, so the crates' own tests hold these to their references by logits.
#[test]
fn nothing_falls_back_with_rounded_weights() {
    for case in models::one_of_each() {
        for dtype in [DType::F16, DType::BF16, DType::Q8_0, DType::Q4_0, DType::Q4_K] {
            for device in devices().into_iter().filter(|device| device.name() != "CPU") {
                let output = run(&case.load_as(&device, dtype).unwrap()).unwrap();
                assert!(!output.is_empty() && output.iter().all(|value| value.is_finite()));
                assert_eq!(device.fallbacks(), [""; 0], "{} in {dtype} on {device}", case.name);
            }
        }
    }
}

#[test]
fn bf16_becomes_f16_on_a_device_without_it() {
    let lacking = StrictDevice::new(StrictOptions::default().without_bf16()).unwrap();
    for case in models::one_of_each() {
        let output = run(&case.load_as(&lacking.device(), DType::BF16).unwrap()).unwrap();
        assert!(!output.is_empty() && output.iter().all(|value| value.is_finite()));
        assert_eq!(lacking.device().fallbacks(), [""; 0], "{}", case.name);
    }
}

#[test]
fn an_op_that_the_device_lacks_runs_on_the_cpu_and_is_reported() {
    for (case, op) in
        models::one_of_each().into_iter().zip(["SIN", "LEAKY_RELU", "ROPE", "NORM", "ROPE", "NORM", "NORM"])
    {
        let lacking = StrictDevice::new(StrictOptions::default().refuse(op)).unwrap().device();
        case.assert_right(&run(&case.load(&lacking).unwrap()).unwrap());
        assert_eq!(lacking.fallbacks(), [op], "{}", case.name);
    }
}

#[test]
fn ggml_never_plans_again_behind_a_model_s_back() {
    for case in models::one_of_each() {
        let strict = strict();
        run(&case.load(&strict.device()).unwrap()).unwrap();
        assert!(strict.counts().computes > 0 && strict.counts().replans == 0, "{}: {:?}", case.name, strict.counts());
    }
}
