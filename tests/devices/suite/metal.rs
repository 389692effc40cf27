//! ggml's Metal back end on Macs that lack something. Each test runs in a process of its own, on the emulator.

use std::process::ExitCode;

use ggml_models::ggml_rs::testing::METAL_EMULATOR;
use ggml_models::ggml_rs::{HostTensor, Matrix, Session};
use ggml_models::{DType, Device, DeviceKind, LoadOptions, Request, TtsOptions, load_tts};
use ggml_test_support::piper::Voice;

use crate::in_child;
use crate::models::{self, run};

const NOTICE: &str = "note: compiling Metal's shaders";

/// Runs `body` as a program would on such a Mac, and gives its stderr and how many libraries it compiled.
fn on_a_mac(variables: &[(&str, &str)], body: impl FnOnce() -> ggml_models::Result<()>) -> (String, usize) {
    let (test, log) = (std::thread::current(), tempfile::NamedTempFile::new().unwrap());
    let emulator = [("GGML_TEST_DEVICE", METAL_EMULATOR), ("GGML_EMULATOR_LOG", log.path().to_str().unwrap())];
    let Some(child) = in_child(test.name().unwrap(), &[&emulator, variables].concat()) else {
        assert_eq!(ggml_terminal::run(|| Ok(body()?)), ExitCode::SUCCESS);
        drop(log);
        std::process::exit(0);
    };
    let stderr = String::from_utf8_lossy(&child.stderr).into_owned();
    assert!(child.status.success(), "{}: {stderr}", child.status);
    (stderr, std::fs::read_to_string(log.path()).unwrap().matches("\"library\"").count())
}

fn bf16_is_stored_as(expected: DType) -> ggml_models::Result<()> {
    let metal = Device::named("metal")?;
    let ones = HostTensor::from_f32("ones", [2, 32], &[1.0; 64])?.convert(DType::BF16, 1)?;
    assert_eq!(Matrix::new(&metal, ones)?.dtype(), expected);
    let case = models::llm("qwen2");
    let [rounded, exact] = [DType::BF16, DType::F32].map(|dtype| run(&case.load_as(&metal, dtype)?));
    let (rounded, exact) = (rounded?, exact?);
    case.assert_right(&exact);
    // Rounding may change a later token.
    assert!((rounded[0] - exact[0]).abs() < 0.1, "{} and {}", rounded[0], exact[0]);
    assert_eq!(metal.fallbacks(), [""; 0]);
    Ok(())
}

#[test]
#[ignore = "needs tests/metal/build.sh"]
fn bf16_stays_where_the_shading_language_has_it() {
    on_a_mac(&[("GGML_EMULATOR_LANGUAGE", "310")], || bf16_is_stored_as(DType::BF16));
}

#[test]
#[ignore = "needs tests/metal/build.sh"]
fn bf16_becomes_f16_where_the_shading_language_lacks_it() {
    on_a_mac(&[("GGML_EMULATOR_LANGUAGE", "300")], || bf16_is_stored_as(DType::F16));
}

#[test]
#[ignore = "needs tests/metal/build.sh"]
fn a_missing_pipeline_is_an_error_and_the_session_goes_on() {
    // Before it sets this pipeline, ggml asks it for its limits.
    on_a_mac(&[("GGML_EMULATOR_BROKEN", "kernel_sum_rows")], || {
        let mut session = Session::new(&Device::named("metal")?)?;
        // A long graph is encoded in two parts.
        for steps in [0, 100] {
            let mut plan = session.plan(true, move |g, sums| {
                let x = (0..steps).fold(g.constant([4], &[1.0; 4]), |x, _| x + 1.0);
                if sums { x.sum(0) } else { x * 2.0 }.output()
            })?;
            let error = plan.run(&mut session, true, |_, _| {}).expect_err("there is no pipeline").to_string();
            assert!(error.contains("no pipeline for kernel_sum_rows"), "{error}");
            let out = plan.run(&mut session, false, |_, _| {})?;
            assert_eq!(out.get(*out.io)?, [2.0 * (1.0 + steps as f32); 4]);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs tests/metal/build.sh"]
fn a_gpu_that_cannot_multiply_leaves_that_to_the_cpu() {
    on_a_mac(&[("GGML_EMULATOR_FAMILY", "5")], || {
        let metal = Device::named("metal")?;
        for case in models::one_of_each() {
            case.assert_right(&run(&case.load(&metal)?)?);
        }
        assert!(metal.fallbacks().iter().any(|op| op == "MUL_MAT"));
        Ok(())
    });
}

#[test]
#[ignore = "needs tests/metal/build.sh"]
fn listing_devices_and_using_the_cpu_compile_no_shaders() {
    let (stderr, libraries) = on_a_mac(&[], || {
        let all = Device::all()?;
        assert!(all[0].description() == "Apple M2" && all[0].memory()?.available > 0);
        let case = models::llm("llama");
        case.assert_right(&run(&case.load(&Device::cpu()?.with_threads(1))?)?);
        Ok(())
    });
    assert!(libraries == 0 && !stderr.contains(NOTICE), "{libraries} libraries: {stderr}");
}

#[test]
#[ignore = "needs tests/metal/build.sh"]
fn shaders_compile_once_and_say_so() {
    let (stderr, libraries) = on_a_mac(&[], || {
        let case = models::llm("llama");
        for _ in 0..2 {
            case.assert_right(&run(&case.load_with(&LoadOptions::default().quantized(DType::F32))?)?);
        }
        Ok(())
    });
    assert_eq!((libraries, stderr.matches(NOTICE).count()), (35, 1), "{stderr}");
}

fn speak(voice: &Voice) -> ggml_models::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let model = load_tts(voice.write(folder.path()), &TtsOptions::default())?;
    assert!(!model.speak(&Request::new("Hi."))?.samples()?.is_empty());
    Ok(())
}

#[test]
#[ignore = "needs tests/metal/build.sh"]
fn a_medium_voice_speaks_on_the_cpu_by_default() {
    assert_eq!(on_a_mac(&[], || speak(&Voice::medium())).1, 0);
}

#[test]
#[ignore = "needs tests/metal/build.sh"]
fn a_high_quality_voice_speaks_on_metal_by_default() {
    assert_eq!(on_a_mac(&[], || speak(&Voice::high())).1, 35);
}

#[test]
#[ignore = "needs tests/metal/build.sh"]
fn shaders_that_do_not_compile_leave_the_cpu() {
    let (stderr, libraries) = on_a_mac(&[("GGML_EMULATOR_BROKEN", "library")], || {
        assert_eq!(Device::best()?.kind(), DeviceKind::Cpu);
        let error = models::llm("llama").load(&Device::named("metal")?).and_then(|model| run(&model)).unwrap_err();
        assert!(error.to_string().contains("Metal library"), "{error}");
        Ok(())
    });
    assert!(libraries == 35 && stderr.contains("warning: not using MTL0"), "{libraries} libraries: {stderr}");
}

#[test]
#[ignore = "needs tests/metal/build.sh"]
fn with_no_gpu_only_the_cpu_is_listed() {
    on_a_mac(&[("GGML_EMULATOR_BROKEN", "gpu")], || {
        assert_eq!(Device::all()?.iter().map(Device::name).collect::<Vec<_>>(), ["CPU"]);
        Ok(())
    });
}
