//! The other modules again, on the strict device. Each runs in a process of its own, because that device aborts.

use std::process::Command;

fn run_on_strict(module: &str) {
    let mut tests = Command::new(std::env::current_exe().unwrap());
    tests.args([module, "--test-threads=1"]).env("GGML_TEST_DEVICE", "strict").env("GGML_NO_BACKTRACE", "1");
    let output = tests.output().unwrap();
    let (report, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && !report.contains("running 0 tests"), "{}\n{report}\n{errors}", output.status);
}

macro_rules! modules {
    ($($module:ident),+) => {$(
        #[test]
        fn $module() {
            run_on_strict(concat!(stringify!($module), "::"));
        }
    )+};
}

modules!(attention, custom, errors, extremes, layout, loading, ops, plans, products, pytorch, ranking);
