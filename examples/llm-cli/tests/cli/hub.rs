//! `info`, `cache`, and refusals before a download, against a mock of the Hub.

use ggml_models::ggml_rs::{self, Checkpoint};
use ggml_test_support::hub::{Fault, MockHub};
use ggml_test_support::llm::Gguf;

use super::*;

/// The requests for the bytes of weights.
const WEIGHTS: &str = "GET /cdn";

struct Online {
    desk: Desk,
    hub: MockHub,
}

impl Online {
    fn new() -> Self {
        Self { desk: Desk::new(), hub: MockHub::start() }
    }

    /// Makes a repository of the files in a folder of the desk, and gives their size.
    fn publish(&self, repository: &str, folder: &str) -> u64 {
        let entries = fs::read_dir(self.desk.0.path().join(folder)).unwrap().map(Result::unwrap);
        let files: Vec<_> =
            entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect();
        self.hub.commit(repository, "main", files.iter().map(|(name, bytes)| (&**name, bytes.clone())));
        files.iter().map(|(_, bytes)| bytes.len() as u64).sum()
    }

    fn publish_gguf(&self, repository: &str, gguf: &Gguf) -> u64 {
        fs::create_dir_all(self.desk.0.path().join("gguf")).unwrap();
        gguf.write(&self.desk.0.path().join("gguf/m.gguf"));
        self.publish(repository, "gguf")
    }

    fn run(&self, line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_llm-cli"));
        command.current_dir(self.desk.0.path()).args(line.split(' ')).env_remove("HF_HUB_OFFLINE");
        command.env("HF_ENDPOINT", &self.hub.endpoint).env("HF_HUB_CACHE", "hub").env("NO_PROXY", "*");
        let output = command.env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    fn json(&self, line: &str) -> Vec<Value> {
        let ran = self.run(&format!("{line} --json"));
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Every answer with weights breaks off half way through a file of this size.
    fn cut_weights(&self, size: u64) {
        self.hub.fail(WEIGHTS, vec![Fault::Cut(size as usize / 2); 20]);
    }

    fn has_no_weights(&self) -> bool {
        self.json("cache")
            .iter()
            .all(|repository| repository["files"] == json!([]) && repository["unfinished_bytes"] == 0)
    }
}

#[test]
fn info_gives_the_sizes_of_the_converted_files_and_the_cache() {
    let desk = Desk::new();
    let info = &desk.json("info -m model --context 300 --isq F32", &[], "")[0];
    let config: Value = ggml_test_support::read_json(&desk.0.path().join("model/config.json"));
    let size = |key: &str| config[key].as_u64().unwrap();
    let head = config["head_dim"].as_u64().unwrap_or(size("hidden_size") / size("num_attention_heads"));
    let cached_values = 2 * 512 * size("num_hidden_layers") * size("num_key_value_heads") * head;
    let parameters: usize = llm::weights("llama").values().map(|tensor| tensor.shape().iter().product::<usize>()).sum();
    assert_eq!((&info["architecture"], &info["parameters"]), (&json!("llama"), &json!(parameters)));
    for (name, cached_bytes) in [("Q8_0", 2), ("Q4_K_M", 2), ("F32", 4)] {
        assert_eq!(desk.run(&format!("convert -m model --isq {name} out.gguf"), &[], "").code, Some(0));
        let weight_bytes = Checkpoint::open(desk.0.path().join("out.gguf")).unwrap().data_bytes();
        let expected = json!({"type": name, "weight_bytes": weight_bytes, "cache_bytes": cached_values * cached_bytes});
        assert!(info["memory"].as_array().unwrap().contains(&expected), "{expected} is not in {info}");
    }
    assert!(desk.run("info -m model --context 100000000000", &[], "").stdout.contains("does not fit"));
    desk.refuses("info -m model --context 0", &["at least 1"]);
    desk.refuses("info -m absent.gguf", &["absent.gguf"]);
    desk.refuses("info -m some/repo", &["some/repo", "HF_HUB_OFFLINE"]);
}

#[test]
fn info_needs_only_the_headers_of_a_model_on_the_hub() {
    let online = Online::new();
    online.publish("a/folder", "model");
    let safetensors = fs::metadata(online.desk.0.path().join("model/model.safetensors")).unwrap().len();
    // Phi-3 keeps its RoPE factors in tensors.
    let gguf = online.publish_gguf("a/gguf", &Gguf::new("phi3"));
    for (remote, local, size) in [("a/folder", "model", safetensors), ("a/gguf", "gguf/m.gguf", gguf)] {
        // The first attempt ends inside the header.
        online.hub.fail(WEIGHTS, [Fault::Cut(100), Fault::Cut(size as usize / 2)]);
        let [remote, local] = [remote, local].map(|name| online.json(&format!("info -m {name}")).remove(0));
        assert_eq!((&remote["memory"], &remote["download_bytes"]), (&local["memory"], &json!(size)));
    }
    assert_eq!(online.hub.seen(WEIGHTS).len(), 4);
    assert!(online.has_no_weights());
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_are_fetched() {
    let online = Online::new();
    let config = fs::read_to_string(online.desk.0.path().join("model/config.json")).unwrap();
    online.desk.write("model/config.json", config.replace("\"llama\"", "\"mamba\""));
    let size = online.publish("a/folder", "model");
    let mut gguf = Gguf::new("llama");
    gguf.metadata.insert("tokenizer.ggml.pre".into(), ggml_rs::Value::String("chameleon".into()));
    online.cut_weights(size.min(online.publish_gguf("a/gguf", &gguf)));
    online.hub.commit("a/page", "main", [("m.gguf", b"<html>".to_vec())]);
    for (model, cause) in [
        ("a/folder", "a/folder: config.json: the architecture `mamba`"),
        ("a/gguf/m.gguf", "a/gguf/m.gguf: m.gguf: the pre-tokeniser \"chameleon\""),
        ("a/page", "looks like a web page"),
    ] {
        for command in ["info", "run -p Hi", "convert out.gguf"] {
            let ran = online.run(&format!("{command} -m {model}"));
            assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{command}: {}", ran.stderr);
        }
    }
    assert!(online.has_no_weights());
}

#[test]
fn a_supported_model_is_fetched_and_then_listed() {
    let online = Online::new();
    assert!(online.json("cache").is_empty());
    let size = online.publish_gguf("a/gguf", &Gguf::new("llama"));
    let reply = &online.json(&format!("{} -p Hi --raw", greedy("a/gguf")))[0];
    assert_eq!(reply, &online.json(&format!("{} -p Hi --raw", greedy("gguf/m.gguf")))[0]);
    let requests = online.hub.seen("").len();
    assert_eq!(online.json("info -m a/gguf")[0]["download_bytes"], 0);
    assert_eq!(online.hub.seen("").len(), requests);

    // As Python's client leaves them where it cannot make links.
    for (path, size) in [("snapshots/1/x/w.onnx", 700), ("snapshots/1/config.json", 20), ("blobs/2.incomplete", 3)] {
        let path = online.desk.0.path().join("hub/models--B--plain").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, vec![0; size]).unwrap();
    }
    let expected = [
        json!({"id": "a/gguf", "bytes": size, "unfinished_bytes": 0, "files": [{"path": "m.gguf", "bytes": size}]}),
        json!({"id": "B/plain", "bytes": 723, "unfinished_bytes": 3, "files": [{"path": "x/w.onnx", "bytes": 700}]}),
    ];
    assert_eq!(online.json("cache"), expected);
    assert!(online.run("cache").stdout.contains("723 B  B/plain\n"));
}
