//! The program: its flags, its messages and its signals.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use ggml_test_support::moshi::{self, Model};
use serde_json::json;
use tempfile::TempDir;

use crate::talk::{silence, speech};
use crate::{Client, SPEECH, TEXT, status_of};

pub fn command(line: &str) -> (Command, TempDir) {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new(env!("CARGO_BIN_EXE_ggml-serve")));
    ggml_test_support::llm::Gguf::new("llama").write(&folder.path().join("Tiny-0.1B.gguf"));
    ggml_test_support::piper::write_voice(folder.path());
    moshi::write_folder(Model::Moshi, &folder.path().join("moshi"));
    command.current_dir(&folder).args("--port 0 --threads 1 --device cpu".split(' ').chain(line.split(' ')));
    command.env("HF_HUB_OFFLINE", "1").env("GGML_VOICES", folder.path()).env_remove("GGML_API_KEY");
    (command, folder)
}

/// Waits until the program listens on `scheme`.
pub fn start(command: &mut Command, scheme: &str) -> (Child, Client) {
    let (mut process, mut line) =
        (command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(), String::new());
    BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
    match line.trim().strip_prefix(&format!("listening on {scheme}://")) {
        Some(address) => (process, Client(address.parse().unwrap())),
        None => panic!("{line}: {:?}", process.kill().and_then(|()| process.wait_with_output())),
    }
}

pub fn terminate(process: &Child) {
    Command::new("sh").args(["-c", &format!("kill -TERM {}", process.id())]).status().unwrap();
}

/// Its log, once it has ended in order.
pub fn log_of(process: Child) -> String {
    let output = process.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn it_serves_both_models_on_loopback_and_drains_at_sigterm() {
    let (mut command, _folder) = command("--llm Tiny-0.1B.gguf --tts tiny.onnx");
    let (process, client) = start(&mut command, "http");
    let (models, speech) = (client.get("/v1/models"), client.post(SPEECH, &json!({"input": "Hello."})));
    let mut stream =
        client.begin(TEXT, &json!({"prompt": "a", "max_tokens": 1500, "ignore_eos": true, "stream": true}));
    let (status, mut rest) = (status_of(&mut stream), String::new());
    terminate(&process);
    stream.read_to_string(&mut rest).unwrap();
    log_of(process);

    assert!(status == 200 && rest.contains(r#""finish_reason":"length""#) && rest.contains("[DONE]"));
    assert_eq!(client.0.ip().to_string(), "127.0.0.1");
    let models = models.json();
    assert_eq!([&models["data"][0]["id"], &models["data"][1]["id"]], ["Tiny-0.1B", "tiny"]);
    assert!(speech.ok().len() > 100);
}

#[test]
fn text_that_is_not_spoken_is_in_the_header_and_the_log() {
    let (mut command, _folder) = command("--tts tiny.onnx");
    let (process, client) = start(&mut command, "http");
    let [partly, wordless] = ["Good day 你好.", "🎉"].map(|input| client.post(SPEECH, &json!({"input": input})));
    terminate(&process);
    let log = log_of(process);
    for (got, warning) in [(partly, "cannot speak \"你好\""), (wordless, "cannot speak \"🎉\"")] {
        assert!(got.status == 200 && crate::warnings::warnings_of(&got).contains(&warning.into()));
        assert_eq!(log.matches(warning).count(), 1, "{log}");
    }
}

#[test]
fn threads_that_cannot_start_cost_no_voice_and_give_requests_an_error() {
    let (mut command, folder) = command("--tts voices.gguf");
    let kokoro = folder.path().join("voices.gguf");
    fs::rename(ggml_test_support::kokoro::Tiny::default().write_gguf(folder.path()), kokoro).unwrap();
    // No thread with the default stack can start. The workers have a size of their own.
    let (process, client) = start(command.env("RUST_MIN_STACK", (1u64 << 60).to_string()), "http");
    let voices = client.get("/v1/audio/voices");
    let speech = client.post(SPEECH, &json!({"input": "Hello."}));
    terminate(&process);
    log_of(process);
    assert!(voices.json()["voices"].as_array().unwrap().len() > 1);
    speech.fails(503, &["cannot start a thread"]);
}

#[test]
fn with_moshi_alone_it_needs_no_voice_and_logs_its_pace_and_what_it_drops() {
    let (mut command, _folder) = command("--moshi moshi --max-calls 2 --max-lag 0.1 --tts-isq Q8_0 --voices .");
    let (process, client) = start(&mut command, "http");
    client.dial("text_topk=%0Amany").ends(1008, "text_topk");
    let (models, mut caller) = (client.get("/v1/models").json(), client.dial(""));
    caller.say(&[silence(3000)]);
    crate::wait_until(|| client.metric("call_frames_dropped_total") > 0.0);
    terminate(&process);
    caller.ends(1001, "stopping");
    drop(caller);
    let log = log_of(process);
    for part in [
        "a frame of 80 ms takes",
        " ms for 2.",
        "This machine ",
        "call 1 is behind",
        r#"not "\nmany""#,
        "lag under 100ms",
        "--tts-isq is ignored",
        "--voices is ignored",
    ] {
        assert!(log.contains(part), "{part}: {log}");
    }
    assert_eq!(models["data"].as_array().unwrap().iter().map(|model| &model["task"]).collect::<Vec<_>>(), ["talk"]);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "it takes half a minute: tests/slow.sh moshi"]
fn a_call_of_ten_minutes_takes_no_more_memory_than_one() {
    let (mut command, _folder) = command("--moshi moshi --max-calls 1 --max-lag 600");
    let (process, client) = start(&mut command, "http");
    let [early, late] = crate::talk::ten_minutes(client, || crate::memory::kib(&process, "VmRSS"));
    terminate(&process);
    log_of(process);
    assert!(late < early + 1024, "{early} KiB, then {late}");
}

#[test]
#[cfg(target_os = "linux")]
fn pings_that_nobody_reads_the_answers_to_take_no_memory() {
    let (mut command, _folder) = command("--moshi moshi --max-calls 1");
    let (process, client) = start(&mut command, "http");
    let (mut caller, ping) = (client.dial(""), [&[0x89, 0x80 | 125][..], &[0; 4 + 125]].concat());
    let before = crate::memory::kib(&process, "VmRSS");
    std::io::Write::write_all(caller.socket.get_mut(), &ping.repeat(250_000)).unwrap();
    let after = crate::memory::kib(&process, "VmRSS");
    drop(caller);
    terminate(&process);
    log_of(process);
    assert!(after < before + 8192, "{before} KiB, then {after}");
}

/// With every key of moshi-backend's `config-q8.json`.
fn backend_config() -> serde_json::Value {
    json!({
        "instance_name": "test", "hf_repo": "owner/repo", "log_dir": "$GGML_VOICES/logs", "static_dir": "../absent",
        "lm_model_file": "$GGML_VOICES/run@1$NO_SUCH_NAME/model.q8.gguf", "mimi_num_codebooks": 8,
        "mimi_model_file": format!("$GGML_VOICES/moshi/{}", moshi::MIMI),
        "text_tokenizer_file": format!("moshi/{}", moshi::TOKENIZER),
        "addr": "127.0.0.1", "port": 8998, "cert_dir": "certificates",
    })
}

#[test]
fn it_takes_the_configuration_of_moshi_backend() {
    let (mut command, folder) = command("--config config-q8.json --max-lag 600");
    let (config, weights) = (folder.path().join("config-q8.json"), folder.path().join("run@1"));
    fs::write(&config, backend_config().to_string()).unwrap();
    let offline = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(
        offline.contains(&format!("owner/repo/{}", moshi::MIMI)) && offline.contains("HF_HUB_OFFLINE"),
        "{offline}"
    );

    moshi::write_folder(Model::Wider, &weights);
    moshi::write_candle(Model::Wider, &weights.join("model.q8.gguf"), ggml_models::DType::Q8_0);
    let (key, (process, client)) = (folder.path().join("certificates/key.pem"), start(&mut command, "https"));
    let plain = client.get("/health");
    terminate(&process);
    assert!(log_of(process).contains("In Q8_0 on CPU"));
    assert!(plain.status == 400 && plain.body.starts_with(b"This port speaks TLS"));
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    // With no acoustic delay, the first frame already has sound.
    let changes = json!({"lm_config": {"acoustic_delay": 0}, "mimi_model_file": "absent"});
    fs::write(&config, crate::with(&backend_config(), changes).to_string()).unwrap();
    let (process, client) = start(command.args(["--no-tls", "--mimi", &format!("moshi/{}", moshi::MIMI)]), "http");
    let first = client.dial("").talk(&speech(1, 1)).audio.remove(0);
    terminate(&process);
    log_of(process);
    assert_eq!(first.windows(4).filter(|bytes| bytes == b"OggS").count(), 3);
}

#[test]
fn bad_flags_are_explained() {
    for (line, cause) in [
        ("--tts tiny.onnx --api-key=", "API key"),
        ("--tts tiny.onnx --allow-origin example.com", "not an origin"),
        ("--tts tiny.onnx --tts-slots 0", "at least one slot"),
        ("--tts tiny.onnx --default-voice nobody", "nobody"),
        ("--llm Tiny-0.1B.gguf --no-tts --cache-type Q4_0", "Q4_0"),
        ("--tts tiny.onnx --voices Tiny-0.1B.gguf", "not a saved voice"),
        ("--no-tts --llm Tiny-0.1B.gguf --cache-tokens 10", "cannot hold"),
        ("--moshi moshi --max-calls 0", "--max-calls 0"),
        ("--moshi moshi --voice-prompts moshi", "PersonaPlex does"),
        ("--moshi moshi/config.json", "missing field `lm_model_file`"),
        ("--moshi odd.json", "`mimi_num_codebooks` must be 8, not 16"),
        ("--moshi moshi --tls-cert odd.json --tls-key key.pem", "odd.json holds no certificate"),
        ("--moshi moshi --cert-dir .", "only one of cert.pem and key.pem"),
    ] {
        let (mut command, folder) = command(line);
        let odd = crate::with(&backend_config(), json!({"mimi_num_codebooks": 16}));
        fs::write(folder.path().join("odd.json"), odd.to_string()).unwrap();
        fs::write(folder.path().join("key.pem"), "precious").unwrap();
        let output = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains(cause), "{line}: {stderr}");
    }
}
