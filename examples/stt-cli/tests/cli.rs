//! The program, with a small seeded model.

use std::fs;
use std::process::Command;

use ggml_audio::{Encoder, Format};
use ggml_models::DType;
use ggml_test_support::{fixture, whisper};
use serde_json::Value;
use tempfile::TempDir;

/// One greedy attempt at all of the audio, as the reference makes.
const GREEDY: &str = "--no-vad --no-fallback";

struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        whisper::write_folder(&desk.0.path().join("model"));
        desk.write("ggml-small.bin", &whisper::whisper_cpp_file(DType::F32));
        desk.write("clip.wav", &fs::read(fixture("whisper/clip.wav")).unwrap());
        desk
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// Whether it succeeded, its stdout and its stderr.
    fn run(&self, line: &str, more: &[&str]) -> (bool, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stt-cli"));
        command.current_dir(&self.0).env("HF_HUB_OFFLINE", "1").args(["--device", "cpu"]);
        let output = command.args(line.split(' ')).args(more).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.success(), stdout, stderr)
    }

    #[track_caller]
    fn print(&self, line: &str, more: &[&str]) -> String {
        let (succeeded, stdout, stderr) = self.run(line, more);
        assert!(succeeded, "{stderr}");
        stdout
    }
}

#[test]
fn json_has_the_references_tokens_for_each_request_and_format_of_model() {
    let desk = Desk::new();
    for (case, model) in whisper::expected().cases.iter().zip(["model", "ggml-small.bin", "model/model.safetensors"]) {
        let mut flags = vec!["--prompt", &case.prompt];
        flags.extend(case.language.iter().flat_map(|code| ["--language", code]));
        flags.extend(case.translate.then_some("--translate"));
        let json = desk.print(&format!("clip.wav -m {model} -f json {GREEDY}"), &flags);
        let json: Value = serde_json::from_str(&json).unwrap();
        let first: Vec<u32> = serde_json::from_value(json["segments"][0]["tokens"].clone()).unwrap();
        assert!(!first.is_empty() && case.tokens[1..].starts_with(&first), "{json}");
        assert_eq!(json["task"], if case.translate { "translate" } else { "transcribe" });
        assert!(
            json["words"][0]["end"].is_f64() && json["duration"].as_f64().is_some_and(|it| (it - 1.45).abs() < 0.01)
        );
    }
}

#[test]
fn text_and_subtitles_show_the_same_segments() {
    let desk = Desk::new();
    let [text, srt, vtt] =
        ["text", "srt", "vtt"].map(|it| desk.print(&format!("clip.wav -m model {GREEDY} -f {it}"), &[]));
    let first = text.lines().next().unwrap();
    assert!(!first.is_empty() && whisper::expected().cases[0].text.starts_with(first), "{text}");
    assert!(srt.starts_with(&format!("1\n00:00:00,160 --> 00:00:00,240\n{first}\n\n2\n")), "{srt}");
    assert!(vtt.starts_with(&format!("WEBVTT\n\n1\n00:00:00.160 --> 00:00:00.240\n{first}\n\n2\n")), "{vtt}");
}

#[test]
fn silence_prints_nothing() {
    let desk = Desk::new();
    desk.write("quiet.flac", &Encoder::whole(Format::Flac, 44_100, &[0.0; 100_000]).unwrap());
    assert_eq!(desk.run("quiet.flac -m model", &[]), (true, String::new(), "no speech was found\n".into()));
    assert_eq!(desk.print("quiet.flac -m model -f vtt", &[]), "WEBVTT\n\n");
}

#[test]
fn bad_input_is_refused_and_a_bad_file_before_the_model() {
    let desk = Desk::new();
    desk.write("cut.wav", &fs::read(fixture("whisper/clip.wav")).unwrap()[..9000]);
    for (line, cause) in [
        ("absent.wav -m ./absent", "absent.wav: it does not exist"),
        ("ggml-small.bin -m ./absent", "it is not audio"),
        ("cut.wav -m model", "cut off"),
        ("clip.wav -m ./absent", "./absent"),
        ("clip.wav -m clip.wav", "not a GGUF or safetensors file"),
        ("clip.wav -m ./absent -t 2", "the temperature must be from 0 to 1"),
        ("clip.wav -m model -l elvish", "no language \"elvish\""),
        ("clip.wav -m model -l yue", "does not know cantonese"),
        ("clip.wav -m model -f pdf", "text, srt, vtt, json"),
    ] {
        let (succeeded, stdout, stderr) = desk.run(line, &[]);
        assert!(!succeeded && stdout.is_empty() && stderr.contains(cause), "{line}: {stderr}");
    }
}
