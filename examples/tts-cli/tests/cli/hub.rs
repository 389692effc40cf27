//! Downloads, from a mock of the Hub on loopback. The client's own tests are in `libs/hub`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ggml_test_support::hub::{Fault, MockHub};
use ggml_test_support::{kokoro, piper, snr_db};

use crate::Desk;

const PIPER: &str = "rhasspy/piper-voices";
const DEFAULT_VOICE: &str = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx";

fn online(desk: &Desk, line: &str, hub: &MockHub) -> Command {
    let mut command = desk.command(line);
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &hub.endpoint).env("NO_PROXY", "127.0.0.1");
    command
}

/// Publishes `files` of `folder`, and gives the snapshot that they will be cached in.
fn publish(desk: &Desk, hub: &MockHub, repo: &str, folder: &Path, files: &[&str]) -> PathBuf {
    let commit = hub.commit(repo, "main", files.iter().map(|&name| (name, fs::read(folder.join(name)).unwrap())));
    desk.path(&format!("hub/models--{}/snapshots/{commit}", repo.replace('/', "--")))
}

fn hub_with_voice(desk: &Desk, repo: &str, file: &str) -> MockHub {
    let hub = MockHub::start();
    let voice = piper::write_voice(desk.folder.path());
    let json = format!("{file}.json");
    let read = |ending: &str| fs::read(format!("{}{ending}", voice.display())).unwrap();
    hub.commit(repo, "main", [(file, read("")), (json.as_str(), read(".json"))]);
    hub
}

fn zero_the_last_quarter(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let kept = bytes.len() / 4 * 3;
    bytes[kept..].fill(0);
    fs::write(path, bytes).unwrap();
}

#[test]
fn dia_means_the_june_model_with_its_codec_and_then_works_offline() {
    let desk = Desk::new("june");
    let hub = MockHub::start();
    let files = ["config.json", "model.safetensors"];
    publish(&desk, &hub, "nari-labs/Dia-1.6B-0626", &desk.case.dia, &files);
    let codec = publish(&desk, &hub, "descript/dac_44khz", &desk.case.dac, &files);
    let line = "-mp dia -t 0 -mt 48";
    let speaks = |mut command: Command| {
        let (_, audio) = desk.succeeds(command.args(["-p", &desk.case.expected.prompt]));
        assert!(snr_db(&audio, &desk.case.audio) > 50.0);
    };
    speaks(online(&desk, line, &hub));
    speaks(desk.command(line));
    zero_the_last_quarter(&codec.join("model.safetensors"));
    desk.refuses(&mut desk.command("-mp dia -p Hi"), &["dac_44khz", "is damaged", "without HF_HUB_OFFLINE"]);
    speaks(online(&desk, line, &hub));
}

#[test]
fn two_processes_download_the_default_voice_once() {
    let desk = Desk::new("june");
    let hub = hub_with_voice(&desk, PIPER, DEFAULT_VOICE);
    hub.fail("GET /cdn", [Fault::Cut(100)]);
    let mut other = online(&desk, "-p Hello --seed 1 -sp other.wav", &hub).stderr(Stdio::null()).spawn().unwrap();
    let (_, audio) = desk.succeeds(&mut online(&desk, "-p Hello --seed 1", &hub));
    assert!(other.wait().unwrap().success());
    assert_eq!(ggml_test_support::read_wav(&desk.path("other.wav")).1, audio);
    assert_eq!(hub.seen("GET /cdn").iter().map(|seen| seen.start).collect::<Vec<_>>(), [0, 100]);

    let requests = hub.seen("").len();
    assert_eq!(desk.succeeds(&mut online(&desk, "-p Hello --seed 1", &hub)).1, audio);
    assert_eq!(hub.seen("").len(), requests);
}

#[test]
fn a_refused_download_names_the_model_and_the_reason() {
    let desk = Desk::new("june");
    let empty = MockHub::start();
    desk.refuses(&mut online(&desk, "-p Hi", &empty), &["cannot download", PIPER, "refused"]);
    desk.refuses(&mut online(&desk, "-p Hi -mp dia", &empty), &["nari-labs/Dia-1.6B-0626", "refused"]);
    desk.refuses(&mut online(&desk, "-p Hi -mp dia-files/dia", &empty), &["descript/dac_44khz", "refused"]);
    desk.refuses(&mut desk.command("-p Hi"), &["HF_HUB_OFFLINE"]);
}

#[test]
fn an_unknown_name_gets_a_hint() {
    let desk = Desk::new("june");
    desk.refuses(&mut desk.command("-p Hi -mp kokoru"), &["OWNER/kokoru", "dia, kokoro"]);
    desk.refuses(&mut desk.command("-p Hi -mp Dia-1.6B"), &["OWNER/Dia-1.6B"]);
    desk.refuses(&mut desk.command("-p Hi -mp https://example.com/m.gguf"), &["on huggingface.co"]);
}

#[test]
fn a_stalled_download_times_out_and_goes_on() {
    let desk = Desk::new("june");
    let hub = hub_with_voice(&desk, PIPER, DEFAULT_VOICE);
    hub.fail("GET /cdn", [Fault::Stall(100)]);
    let (ran, _) = desk.succeeds(online(&desk, "-p Hi", &hub).env("HF_HUB_DOWNLOAD_TIMEOUT", "1"));
    assert!(ran.stderr.contains("sent nothing for 1 s; trying again"), "{}", ran.stderr);
}

#[test]
fn a_proxy_is_used() {
    let desk = Desk::new("june");
    let endpoint = MockHub::start();
    let proxy = hub_with_voice(&desk, PIPER, DEFAULT_VOICE);
    let mut command = online(&desk, "-p Hi", &endpoint);
    desk.succeeds(command.env("ALL_PROXY", &proxy.endpoint).env_remove("NO_PROXY").env_remove("no_proxy"));
    assert!(endpoint.seen("").is_empty());
}

#[test]
fn a_repository_is_named_by_its_url_and_its_copy_serves_when_the_hub_fails() {
    let desk = Desk::new("june");
    let hub = hub_with_voice(&desk, "a/b", "voices/v.onnx");
    let (_, audio) = desk.succeeds(&mut online(&desk, "-mp https://huggingface.co/a/b -p Hello --seed 1", &hub));
    hub.fail("", [Fault::status(503, "")]);
    let (ran, again) = desk.succeeds(&mut online(&desk, "-mp a/b -p Hello --seed 1", &hub));
    assert!(again == audio && ran.stderr.contains("the update failed: the server answered 503"), "{}", ran.stderr);
}

#[test]
fn kokoro_downloads_and_checks_each_voice_when_it_is_used() {
    let desk = Desk::new("june");
    let hub = MockHub::start();
    fs::create_dir(desk.path("tiny")).unwrap();
    kokoro::Tiny::default().write_export(&desk.path("tiny"));
    let files = ["onnx/model.onnx", "voices/bf_emma.bin"];
    let snapshot = publish(&desk, &hub, "onnx-community/Kokoro-82M-v1.0-ONNX", &desk.path("tiny"), &files);
    let line = "-mp kokoro -v bf_emma -p Hi.";
    let (_, local) = desk.speak("-mp tiny -v bf_emma", "Hi.");
    assert_eq!(desk.succeeds(&mut online(&desk, line, &hub)).1, local);
    assert_eq!(desk.succeeds(&mut desk.command(line)).1, local);
    desk.refuses(&mut online(&desk, "-mp kokoro -p Hi.", &hub), &["cannot download", "af_heart"]);
    desk.refuses(&mut desk.command("-mp kokoro -v nobody -p Hi."), &["no voice called", "bm_george"]);

    zero_the_last_quarter(&snapshot.join(files[1]));
    desk.refuses(&mut desk.command(line), &["bf_emma.bin is damaged"]);
    assert_eq!(desk.succeeds(&mut online(&desk, line, &hub)).1, local);
}

#[test]
fn a_piper_voice_is_downloaded_by_its_name() {
    let desk = Desk::new("june");
    let hub = hub_with_voice(&desk, PIPER, &DEFAULT_VOICE.replace("ljspeech", "john"));
    assert!(!desk.succeeds(&mut online(&desk, "-p Hello --voice en_US-john-medium", &hub)).1.is_empty());
}
