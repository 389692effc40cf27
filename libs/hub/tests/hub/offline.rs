//! Revisions, updates, and what the cache serves without the Hub.

use std::fs;

use ggml_test_support::hub::Fault;

use crate::{Desk, GGUF, WEIGHTS, always, weights};

const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const FILES: [&str; 4] = [SHARDS[0], SHARDS[1], "config.json", "tokenizer.json"];

/// Each file holds its own name and `version`.
fn publish(desk: &Desk, branch: &str, files: &[&str], version: u8) -> String {
    desk.hub.commit("a/b", branch, files.iter().map(|&name| (name, format!("{name} {version}").into())))
}

#[track_caller]
fn assert_folder_is(desk: &Desk, version: u8) {
    let folder = desk.fetch("a/b").unwrap();
    for name in FILES {
        assert_eq!(fs::read_to_string(folder.join(name)).unwrap(), format!("{name} {version}"));
    }
}

#[test]
fn a_cached_file_that_is_named_takes_no_request() {
    let desk = Desk::with_gguf();
    desk.fetch(GGUF).unwrap();
    let requests = desk.hub.seen("").len();
    desk.gives(GGUF, &weights(1));
    assert_eq!(desk.hub.seen("").len(), requests);
}

#[test]
fn an_update_downloads_only_what_changed() {
    for symlinks in [true, false] {
        let mut desk = Desk::with_gguf();
        desk.settings.symlinks = symlinks;
        desk.gives("a/b", &weights(1));
        let commit = desk.hub.commit("a/b", "main", [("m.gguf", weights(1)), ("README.md", vec![])]);
        desk.gives("a/b", &weights(1));
        assert_eq!((fs::read_to_string(desk.cached("refs/main")).unwrap(), desk.starts()), (commit, vec![0]));
        desk.hub.commit("a/b", "main", [("m.gguf", weights(2))]);
        desk.gives("a/b", &weights(2));
    }
}

#[test]
fn a_whole_copy_serves_when_an_update_fails() {
    let mut desk = Desk::new();
    let first = publish(&desk, "main", &FILES, 1);
    assert_folder_is(&desk, 1);
    let second = publish(&desk, "main", &FILES, 2);
    for (requests, fault) in [
        (String::new(), Fault::status(429, "Retry-After: 500\r\n")),
        (String::new(), Fault::Answer(200, String::new(), "<html>Sign in</html>".into())),
        (WEIGHTS.into(), Fault::Zeroed),
        (format!("{WEIGHTS}/a/b/{second}/{}", SHARDS[0]), Fault::Cut(0)),
    ] {
        desk.hub.fail(&requests, always(fault));
        assert_folder_is(&desk, 1);
        assert_eq!(fs::read_to_string(desk.cached("refs/main")).unwrap(), first);
    }
    // Other clients move the ref before they have the files.
    fs::write(desk.cached("refs/main"), second).unwrap();
    desk.settings.offline = true;
    assert_folder_is(&desk, 1);
    desk.settings.offline = false;
    desk.hub.fail("", []);
    assert_folder_is(&desk, 2);
}

#[test]
fn a_name_that_fits_several_models_does_not_mean_the_cached_one() {
    let desk = Desk::new();
    publish(&desk, "main", &["small.gguf", "large.gguf"], 1);
    desk.gives("a/b/small.gguf", b"small.gguf 1");
    desk.refuses("a/b", "such as large.gguf, small.gguf");
}

#[test]
fn a_copy_that_lacks_a_part_does_not_serve() {
    let parts = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
    for (files, lost) in [(&FILES[..], SHARDS[1]), (&parts, parts[1]), (&["v.onnx", "v.onnx.json"], "v.onnx.json")] {
        let mut desk = Desk::new();
        let commit = publish(&desk, "main", files, 1);
        desk.fetch("a/b").unwrap();
        fs::remove_file(desk.cached(&format!("snapshots/{commit}/{lost}"))).unwrap();
        desk.settings.offline = true;
        desk.refuses("a/b", "not in the cache");
    }
}

#[test]
fn offline_finds_files_of_every_commit_and_folder() {
    let mut desk = Desk::new();
    let files = ["en/a/v.onnx", "en/a/v.onnx.json", "Q8_0/m-Q8_0.gguf", "m-Q4_K_M.gguf", "voices/w.bin"];
    let wanted =
        [("a/b/en/a/v.onnx", files[0]), ("a/b", files[3]), ("a/b:q8_0", files[2]), ("a/b/voices/w.bin", files[4])];
    for ((name, _), version) in wanted.iter().zip(1..) {
        publish(&desk, "main", &files, version);
        desk.fetch(name).unwrap();
    }
    let requests = desk.hub.seen("").len();
    desk.settings.offline = true;
    for is_ours in [true, false] {
        if !is_ours {
            fs::remove_dir_all(desk.cached(".ggml-rs")).unwrap();
        }
        for ((name, file), version) in wanted.iter().zip(1..) {
            desk.gives(name, format!("{file} {version}").as_bytes());
        }
    }
    assert_eq!(desk.hub.seen("").len(), requests);
}

#[test]
fn each_revision_has_its_own_files() {
    let mut desk = Desk::new();
    let old = publish(&desk, "main", &["m.gguf"], 1);
    publish(&desk, "refs/pr/7", &["m.gguf"], 2);
    publish(&desk, "main", &["m.gguf"], 3);
    desk.refuses("a/b@v9", "no such branch, tag or commit");

    desk.gives("a/b@refs/pr/7", b"m.gguf 2");
    desk.settings.offline = true;
    desk.refuses("a/b", "not in the cache");
    desk.refuses(&format!("a/b@{old}"), "not in the cache");
    for offline in [false, true] {
        desk.settings.offline = offline;
        desk.gives(&format!("a/b@{old}/m.gguf"), b"m.gguf 1");
        desk.gives(GGUF, b"m.gguf 3");
        desk.gives("https://huggingface.co/a/b/blob/refs%2Fpr%2F7/m.gguf", b"m.gguf 2");
    }
}
