//! The build script's logic, and what it built.

#![allow(dead_code, reason = "the build script uses the rest of its modules")]

#[path = "../../build/deployment.rs"]
mod deployment;
#[path = "../../build/plan.rs"]
mod plan;
#[path = "../../build/rename/mod.rs"]
mod rename;

#[cfg(target_os = "linux")]
mod built;
mod targets;
#[cfg(unix)]
mod twins;

use std::process::Command;

/// What the command printed. It must succeed.
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Unchecked on purpose: `tests/safety/older-cpu.sh` runs this on an older CPU, to see it die there.
#[test]
#[cfg(not(feature = "dynamic-backends"))]
fn the_cpu_back_end_is_linked() {
    let (values, mut halves) = ([1.5; 64], [0; 64]);
    // SAFETY: both arrays hold 64 values.
    unsafe {
        ggml_sys::ggml_cpu_init();
        ggml_sys::ggml_cpu_fp32_to_fp16(values.as_ptr(), halves.as_mut_ptr(), 64);
    }
    assert_eq!(halves, [0x3e00; 64]);
}
