//! PersonaPlex's published voices, from a mock of the Hub.

use std::fs;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use ggml_test_support::hub::MockHub;
use ggml_test_support::moshi::{MIMI, Model, TOKENIZER, voice, write_folder};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::speech;
use crate::program::{command, log_of, start, terminate};

fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for &(name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, bytes).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn two_voices() -> Vec<u8> {
    let voice = fs::read(voice()).unwrap();
    let others = [("voices/._NATF0.pt", &b"attributes"[..]), ("voices/README", b"text")];
    archive(&[[("voices/VARM1.pt", &voice[..]), ("voices/NATF0.pt", &voice)], others].concat())
}

/// The program, with a Hub whose PersonaPlex has that `voices.tgz`.
fn with_hub(voices: Option<Vec<u8>>) -> (Command, MockHub, TempDir) {
    let ((mut command, folder), hub) = (command("--moshi owner/plex --max-lag 600"), MockHub::start());
    let model = folder.path().join("plex");
    write_folder(Model::PersonaPlex, &model);
    let read = |name| (name, fs::read(model.join(name)).unwrap());
    let files = ["config.json", "model.safetensors", MIMI, TOKENIZER].map(read);
    hub.commit("owner/plex", "main", files.into_iter().chain(voices.map(|bytes| ("voices.tgz", bytes))));
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &hub.endpoint).env("NO_PROXY", "127.0.0.1");
    command.env_remove("HF_HUB_CACHE").env("HF_HOME", folder.path().join("cache"));
    (command, hub, folder)
}

/// The voices on offer, and the log. The first voice must answer a call.
fn offered(command: &mut Command) -> (Value, String) {
    let (process, client) = start(command, "http");
    let names = client.get("/api/info").json()["voice_prompts"].take();
    let query = format!("voice_prompt={}", names[0].as_str().unwrap_or_default());
    let answers = client.dial(&query).talk(&speech(1, 2)).audio.len();
    terminate(&process);
    assert_eq!(answers, 2);
    (names, log_of(process))
}

#[test]
fn they_are_fetched_with_the_model_and_kept() {
    let (mut command, _hub, _folder) = with_hub(Some(two_voices()));
    assert_eq!(offered(&mut command).0, json!(["NATF0.pt", "VARM1.pt"]));
    assert_eq!(offered(command.env("HF_HUB_OFFLINE", "1")).0, json!(["NATF0.pt", "VARM1.pt"]));
}

#[test]
fn they_are_not_fetched_if_others_are_named_or_none_would_work() {
    let own = voice();
    for (flags, names) in
        [(["--voice-prompts", own.to_str().unwrap()], json!(["voice.pt"])), (["--acoustic-delay", "2"], json!([]))]
    {
        let (mut command, hub, _folder) = with_hub(Some(two_voices()));
        assert_eq!(offered(command.args(flags)).0, names);
        assert!(hub.seen("").iter().all(|seen| !seen.line.contains("voices.tgz")));
    }
}

#[test]
fn calls_go_on_without_an_archive_that_is_absent_or_damaged() {
    let bad_voice = archive(&[("voices/NATF0.pt", b"text")]);
    for (voices, cause) in
        [(None, "voices.tgz"), (Some(b"text".into()), "not an archive"), (Some(bad_voice), "NATF0.pt")]
    {
        let (mut command, _hub, _folder) = with_hub(voices);
        let (names, log) = offered(&mut command);
        assert!(names == json!([]) && log.contains("voices are left out") && log.contains(cause), "{names}: {log}");
    }
}
