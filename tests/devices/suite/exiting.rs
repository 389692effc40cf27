//! The process ends while models are loaded and at work. Metal asserts at exit that it has no buffer left.

use std::ffi::c_int;
use std::sync::{LazyLock, mpsc};

use ggml_models::ggml_rs::testing::StrictDevice;

use crate::models::{self, run};
use crate::{in_child, strict};

unsafe extern "C" {
    safe fn atexit(hook: extern "C" fn()) -> c_int;
}

static STRICT: LazyLock<StrictDevice> = LazyLock::new(strict);

extern "C" fn report() {
    eprintln!("buffers are {}", if STRICT.counts().buffers > 0 { "alive" } else { "freed" });
}

#[test]
#[cfg_attr(windows, ignore = "Rust's `exit` runs no hooks on Windows")]
fn gpu_memory_is_freed_before_the_back_end_s_destructors() {
    if let Some(child) = in_child("exiting::gpu_memory_is_freed_before_the_back_end_s_destructors", &[]) {
        let stderr = String::from_utf8_lossy(&child.stderr);
        assert!(
            child.status.code() == Some(7) && stderr.contains("buffers are alive\nbuffers are freed\n"),
            "{}: {stderr}",
            child.status
        );
        return;
    }
    // Hooks run in reverse, so this one stands where a back end's destructors do.
    let devices = [STRICT.device(), ggml_test_support::device()];
    assert_eq!(atexit(report), 0);
    let case = models::llm("llama");
    for device in devices {
        let (model, (working, at_work)) = (case.load(&device).unwrap(), mpsc::channel());
        std::mem::forget(model().unwrap());
        std::thread::spawn(move || while run(&model).is_ok() && working.send(()).is_ok() {});
        at_work.recv().unwrap();
        std::mem::forget(at_work);
    }
    drop(case);
    report();
    std::process::exit(7);
}
