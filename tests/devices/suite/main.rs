//! What every model must do on any device. A new model joins by adding itself to `models::all`.

mod choosing;
mod exiting;
mod failures;
mod memory;
mod metal;
mod models;
mod parity;
mod sharing;
mod spreading;

use std::process::{Command, Output};

use ggml_models::Device;
use ggml_models::ggml_rs::testing::{StrictDevice, StrictOptions};

fn strict() -> StrictDevice {
    StrictDevice::new(StrictOptions::default()).unwrap()
}

/// The CPU or the device that `GGML_TEST_DEVICE` names, and a strict one.
fn devices() -> [Device; 2] {
    [ggml_test_support::device(), strict().device()]
}

/// Runs the test `name` again in a process of its own, and gives the outcome. In that process it gives `None`.
fn in_child(name: &str, variables: &[(&str, &str)]) -> Option<Output> {
    if std::env::var_os("GGML_TEST_CHILD").is_some() {
        return None;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.envs(variables.iter().copied());
    let output =
        child.args([name, "--exact", "--nocapture", "--include-ignored"]).env("GGML_TEST_CHILD", "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "there is no test called {name}");
    Some(output)
}
