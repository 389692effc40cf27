//! `--self-test`. The library's own tests show that a faulty device fails it.

use std::process::Command;

use crate::{Ran, run};

fn self_test(device: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tts-cli"));
    command.current_dir(folder.path()).env("HF_HUB_OFFLINE", "1").env("HF_HOME", folder.path()).env_remove("GGML_LOG");
    let ran = run(command.args(["--self-test", "-nt", "1", "--device", device]));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    ran
}

#[test]
fn the_report_needs_no_model_and_names_the_machine() {
    let ran = self_test("cpu");
    let report = String::from_utf8(ran.stdout).unwrap();
    assert_eq!((ran.code, &ran.stderr[..]), (Some(0), ""), "{report}");
    let passed = report.lines().filter(|line| line.ends_with(" ok")).count();
    let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
    for words in [
        concat!("tts-cli ", env!("CARGO_PKG_VERSION")),
        &format!("{os} {arch}"),
        "MiB available",
        "compares the CPU with itself",
        "linear in Q4_K",
        "fell back to the CPU: none",
        &format!("{passed} of {passed} checks passed on CPU"),
    ] {
        assert!(report.contains(words), "`{words}` is not in: {report}");
    }
}

#[test]
fn an_absent_device_fails() {
    let ran = self_test("abacus");
    assert!(ran.code == Some(1) && ran.stderr.contains("there is no abacus device"), "{}", ran.stderr);
}
