//! A GPU whose kernel library does not compile.

use ggml_models::Device;
use ggml_models::ggml_rs::Session;
use ggml_models::ggml_rs::testing::{StrictDevice, StrictOptions};

use crate::in_child;
use crate::models::{self, run};

#[test]
fn a_gpu_that_does_not_start_is_skipped_with_a_warning_unless_it_was_named() {
    if let Some(child) = in_child(
        "choosing::a_gpu_that_does_not_start_is_skipped_with_a_warning_unless_it_was_named",
        &[("CUDA_VISIBLE_DEVICES", "")],
    ) {
        let stderr = String::from_utf8_lossy(&child.stderr);
        assert!(
            child.status.success() && stderr.contains("warning: not using") && stderr.contains("starting"),
            "{stderr}"
        );
        return;
    }
    // SAFETY: this is the process's only test.
    let broken = unsafe { StrictDevice::listed(StrictOptions::default().without_library()) }.unwrap().device();
    let checks = || {
        let best = Device::best()?;
        assert!(best.name() != broken.name());
        let case = models::llm("llama");
        case.assert_right(&run(&case.load(&best.with_threads(1))?)?);

        let error = Session::new(&Device::named(broken.name())?).unwrap_err().to_string();
        assert!(error.starts_with(&format!("starting {} failed", broken.name())), "{error}");
        Ok(())
    };
    assert_eq!(ggml_terminal::run(checks), std::process::ExitCode::SUCCESS);
}
