//! What Ctrl-C, SIGTERM and SIGHUP leave behind.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use ggml_models::DType;
use ggml_models::ggml_rs::{HostTensor, TensorInfo, write_gguf};
use ggml_test_support::read_wav;
use ggml_test_support::signals::{Writer, names_in};

use crate::{DIA, Desk};

/// Hours of speech, so that it ends only if it is stopped.
fn endless(desk: &Desk) -> Command {
    // The tests may run under `nohup` themselves. A child inherits an ignored signal, but not a handled one.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::<std::sync::atomic::AtomicBool>::default()).unwrap();
    fs::write(desk.path("book.txt"), "On and on it goes. ".repeat(20_000)).unwrap();
    desk.command(&format!("{DIA} --seed 1 --prompt-file book.txt"))
}

#[track_caller]
fn assert_valid_audio(desk: &Desk, name: &str) {
    let path = desk.path("out").join(name);
    let (_, audio) = read_wav(&path);
    assert!(audio.len() >= 8 * 512 && path.metadata().unwrap().len() == 44 + 2 * audio.len() as u64);
}

#[test]
fn each_signal_leaves_what_was_spoken_and_replaces_nothing() {
    let desk = Desk::new("june");
    let mut kept = Vec::new();
    for (signal, name) in
        [("INT", "speech.wav"), ("TERM", "speech.interrupted.wav"), ("HUP", "speech.interrupted-2.wav")]
    {
        let writer = Writer::start(&mut endless(&desk), &desk.path("out"));
        writer.signal(signal);
        let stderr = writer.ends_interrupted();
        assert!(stderr.contains(&format!("out/{name}\n")), "{stderr}");
        assert_valid_audio(&desk, name);

        // Marked, since two runs may well stop at the same sample.
        fs::write(desk.path("out").join(name), signal).unwrap();
        kept.push((desk.path("out").join(name), signal));
        assert!(kept.iter().all(|(path, mark)| fs::read(path).unwrap() == mark.as_bytes()));
        assert_eq!(desk.outputs().len(), kept.len());
    }
}

#[test]
fn a_closed_terminal_leaves_the_old_file_and_the_fragment() {
    let desk = Desk::new("june");
    fs::write(desk.path("out/speech.wav"), "old").unwrap();
    let mut writer = Writer::start(&mut endless(&desk), &desk.path("out"));
    writer.close_output();
    writer.signal("HUP");
    writer.ends_interrupted();
    assert_eq!(names_in(&desk.path("out")), ["speech.interrupted.wav", "speech.wav"]);
    assert_eq!(fs::read(desk.path("out/speech.wav")).unwrap(), b"old");
    assert_valid_audio(&desk, "speech.interrupted.wav");
}

#[test]
fn under_nohup_it_goes_on() {
    let desk = Desk::new("june");
    let speak = endless(&desk);
    let out = desk.path("out");
    let mut nohup = Command::new("nohup");
    nohup.arg(speak.get_program()).args(speak.get_args()).current_dir(desk.path(""));
    nohup.envs(speak.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut writer = Writer::start(&mut nohup, &out);
    writer.signal("HUP");
    // A chunk may have been under way, so it takes a second one to show that the work goes on.
    (0..3).fold(0, |size, _| writer.wait_for_more_than(size, &out));
    writer.signal("TERM");
    writer.ends_interrupted();
    assert_valid_audio(&desk, "speech.wav");
}

/// Runs itself again, as a conversion that hangs at its second tensor.
#[test]
fn a_second_signal_ends_stuck_work_and_leaves_only_the_old_file() {
    if let Some(path) = std::env::var_os("STUCK_FILE") {
        let tensors = ["first", "second"].map(|name| TensorInfo::new(name, DType::F32, [1 << 16]));
        let produce = |info: &TensorInfo| {
            if info.name == "second" {
                std::thread::sleep(Duration::from_secs(60));
            }
            HostTensor::from_f32(&info.name, &info.shape, &vec![0.0; 1 << 16])
        };
        return ggml_terminal::interruptible(|| Ok(write_gguf(path, &BTreeMap::new(), &tensors, produce)?)).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    fs::write(&path, "old").unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut writer = Writer::start(command.arg("a_second_signal_ends").env("STUCK_FILE", &path), folder.path());
    while writer.is_running() {
        writer.signal("INT");
        std::thread::sleep(Duration::from_millis(100));
    }
    writer.ends_interrupted();
    assert_eq!((names_in(folder.path()), fs::read(path).unwrap()), (vec!["model.gguf".into()], b"old".into()));
}
