//! Audio that leaves while the rest is generated, in each format.

use std::io::Read;
use std::process::{Child, Stdio};

use ggml_audio::read_clip;
use ggml_test_support::snr_db;

use crate::{DIA, Desk, run};

/// Hours of speech, so that it ends only if it is stopped.
fn start_endless(desk: &Desk, line: &str) -> Child {
    std::fs::write(desk.path("book.txt"), "On and on it goes. ".repeat(20_000)).unwrap();
    let mut command = desk.command(&format!("{DIA} --seed 1 --prompt-file book.txt {line}"));
    command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

#[test]
fn stdout_has_only_the_audio_and_the_stats_go_to_stderr() {
    let desk = Desk::new("june");
    let line = format!("{DIA} -t 0 -mt 48 --stats");
    let ran = run(desk.command(&line).args(["-sp", "-", "-p", &desk.case.expected.prompt]));
    let samples = ran.stdout[44..].chunks(2).map(|pair| f32::from(i16::from_le_bytes([pair[0], pair[1]])) / 32768.0);
    assert_eq!((&ran.stdout[..4], samples.collect()), (&b"RIFF"[..], desk.speak(&line, &desk.case.expected.prompt).1));
    assert!(
        ran.stderr
            .lines()
            .any(|line| serde_json::from_str::<serde_json::Value>(line).is_ok_and(|it| it["steps"] == 47))
    );
}

#[test]
fn a_reader_gets_audio_early_and_stops_the_work_by_leaving() {
    let desk = Desk::new("june");
    let mut child = start_endless(&desk, "-sp -");
    child.stdout.take().unwrap().read_exact(&mut [0; 4000]).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn the_extension_and_the_rate_choose_the_file() {
    let desk = Desk::new("june");
    let save = |name: &str, more: &str| {
        let mut command = desk.command(&format!("{DIA} -t 0 -mt 48 -sp {name} {more}"));
        let ran = run(command.args(["-p", &desk.case.expected.prompt]));
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        desk.path(name)
    };
    assert!(snr_db(&read_clip(save("a.FLAC", ""), 9.0).unwrap().samples, &desk.case.audio) > 50.0);
    assert_eq!(read_clip(save("a.mp3", ""), 9.0).unwrap().samples.len(), desk.case.audio.len());
    assert_eq!(&std::fs::read(save("a.opus", "")).unwrap()[28..36], b"OpusHead");
    let halved = read_clip(save("a.wav", "--sample-rate 22050 --vad"), 9.0).unwrap();
    assert_eq!((halved.sample_rate, halved.samples.len()), (22_050, desk.case.audio.len() / 2));
}
