//! The program: its flags, its messages and its signals.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use crate::{Client, SPEECH, TEXT, status_of};

fn command(line: &str) -> (Command, TempDir) {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new(env!("CARGO_BIN_EXE_ggml-serve")));
    ggml_test_support::llm::Gguf::new("llama").write(&folder.path().join("Tiny-0.1B.gguf"));
    ggml_test_support::piper::write_voice(folder.path());
    command.current_dir(&folder).args("--port 0 --threads 1 --device cpu".split(' ').chain(line.split(' ')));
    command.env("HF_HUB_OFFLINE", "1").env("GGML_VOICES", folder.path()).env_remove("GGML_API_KEY");
    (command, folder)
}

#[test]
fn it_serves_both_models_on_loopback_and_drains_at_sigterm() {
    let (mut command, _folder) = command("--llm Tiny-0.1B.gguf --tts tiny.onnx");
    let (mut process, mut line) = (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
    BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let client = Client(line.trim().strip_prefix("listening on http://").unwrap().parse().unwrap());
    let (models, speech) = (client.get("/v1/models"), client.post(SPEECH, &json!({"input": "Hello."})));
    let mut stream =
        client.begin(TEXT, &json!({"prompt": "a", "max_tokens": 1500, "ignore_eos": true, "stream": true}));
    let (status, mut rest) = (status_of(&mut stream), String::new());
    Command::new("sh").args(["-c", &format!("kill -TERM {}", process.id())]).status().unwrap();
    stream.read_to_string(&mut rest).unwrap();
    assert!(process.wait().unwrap().success());

    assert!(status == 200 && rest.contains(r#""finish_reason":"length""#) && rest.contains("[DONE]"));
    assert_eq!(client.0.ip().to_string(), "127.0.0.1");
    let models = models.json();
    assert_eq!([&models["data"][0]["id"], &models["data"][1]["id"]], ["Tiny-0.1B", "tiny"]);
    assert!(speech.ok().len() > 100);
}

#[test]
fn bad_flags_are_explained() {
    for (line, cause) in [
        ("--tts tiny.onnx --api-key=", "API key"),
        ("--tts tiny.onnx --allow-origin example.com", "not an origin"),
        ("--tts tiny.onnx --tts-slots 0", "at least one slot"),
        ("--tts tiny.onnx --default-voice nobody", "nobody"),
        ("--tts tiny.onnx --voices Tiny-0.1B.gguf", "not a saved voice"),
        ("--no-tts --llm Tiny-0.1B.gguf --cache-tokens 10", "cannot hold"),
    ] {
        let (mut command, _folder) = command(line);
        let output = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains(cause), "{line}: {stderr}");
    }
}
