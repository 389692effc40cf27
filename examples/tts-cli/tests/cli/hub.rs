//! Downloads, from a mock of the Hub on loopback.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use ggml_test_support::{kokoro, piper, snr_db};

use crate::Desk;

/// Serves `files` by URL path until the tests end, and refuses all else. A body is cut after `most` bytes.
fn serve(files: BTreeMap<String, Vec<u8>>, most: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let mut words = head.iter().flat_map(|line| line.split([' ', '?']));
            let (Some(method), Some(path)) = (words.next(), words.next()) else { continue };
            let (status, body) = files.get(path).map_or(("403 Forbidden", &[][..]), |body| ("200 OK", body));
            let mut etag = DefaultHasher::new();
            body.hash(&mut etag);
            let (etag, commit, length) = (etag.finish(), "1".repeat(40), body.len());
            let head = format!(
                "HTTP/1.1 {status}\r\nETag: \"{etag:x}\"\r\nX-Repo-Commit: {commit}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
            );
            let body = if method == "HEAD" { &[] } else { &body[..length.min(most)] };
            let _ = client.write_all(&[head.as_bytes(), body].concat());
        }
    });
    endpoint
}

fn online(desk: &Desk, line: &str, endpoint: &str) -> Command {
    let mut command = desk.command(line);
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", endpoint).env("NO_PROXY", "127.0.0.1");
    command
}

fn default_voice(desk: &Desk) -> BTreeMap<String, Vec<u8>> {
    let voice = piper::write_voice(desk.folder.path());
    let url = "/rhasspy/piper-voices/resolve/main/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx";
    ["", ".json"].map(|end| (format!("{url}{end}"), fs::read(format!("{}{end}", voice.display())).unwrap())).into()
}

#[test]
fn dia_means_the_june_model_with_its_codec_and_then_works_offline() {
    let (desk, mut files) = (Desk::new("june"), BTreeMap::new());
    for (repo, folder) in [("nari-labs/Dia-1.6B-0626", &desk.case.dia), ("descript/dac_44khz", &desk.case.dac)] {
        let siblings = ["config.json", "model.safetensors", "pytorch_model.bin"]
            .map(|name| serde_json::json!({"rfilename": name}));
        files.insert(
            format!("/api/models/{repo}"),
            serde_json::json!({"id": repo, "siblings": siblings}).to_string().into(),
        );
        for name in ["config.json", "model.safetensors"] {
            files.insert(format!("/{repo}/resolve/main/{name}"), fs::read(folder.join(name)).unwrap());
        }
    }
    let line = "-mp dia -t 0 -mt 48";
    for mut command in [online(&desk, line, &serve(files, usize::MAX)), desk.command(line)] {
        let (_, audio) = desk.succeeds(command.args(["-p", &desk.case.expected.prompt]));
        assert!(snr_db(&audio, &desk.case.audio) > 50.0);
    }
}

#[test]
fn the_default_voice_is_downloaded_once() {
    let desk = Desk::new("june");
    let (serving, refusing) = (serve(default_voice(&desk), usize::MAX), serve(BTreeMap::new(), 0));
    let (_, first) = desk.succeeds(&mut online(&desk, "-p Hello --seed 1", &serving));
    assert_eq!(desk.succeeds(&mut online(&desk, "-p Hello --seed 1", &refusing)).1, first);
}

#[test]
fn a_broken_download_is_an_error_and_is_not_cached() {
    let desk = Desk::new("june");
    let files = default_voice(&desk);
    let all_but_the_end = files.values().map(Vec::len).max().unwrap() - 1;
    desk.refuses(&mut online(&desk, "-p Hello", &serve(files.clone(), all_but_the_end)), &["cannot download"]);
    assert!(!desk.succeeds(&mut online(&desk, "-p Hello", &serve(files, usize::MAX))).1.is_empty());
}

#[test]
fn a_refused_download_names_the_model_and_the_reason() {
    let (desk, refusing) = (Desk::new("june"), serve(BTreeMap::new(), 0));
    desk.refuses(&mut online(&desk, "-p Hi", &refusing), &["cannot download", "rhasspy/piper-voices", "refused"]);
    desk.refuses(&mut online(&desk, "-p Hi -mp dia", &refusing), &["nari-labs/Dia-1.6B-0626", "refused"]);
    desk.refuses(&mut online(&desk, "-p Hi -mp dia-files/dia", &refusing), &["descript/dac_44khz", "refused"]);
    desk.refuses(&mut desk.command("-p Hi"), &["HF_HUB_OFFLINE"]);
}

#[test]
fn a_silent_server_is_given_up_on() {
    let (desk, silent) = (Desk::new("june"), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = online(&desk, "-p Hi", &format!("http://{}", silent.local_addr().unwrap()));
    desk.refuses(command.env("HF_HUB_DOWNLOAD_TIMEOUT", "1"), &["cannot download", "sent nothing for 1 s"]);
}

#[test]
fn a_repository_serves_offline_only_once_it_is_whole() {
    let desk = Desk::new("june");
    let voice = default_voice(&desk).into_values().zip(["v.onnx", "v.onnx.json"]);
    let mut files: BTreeMap<_, _> = voice.map(|(bytes, name)| (format!("/a/b/resolve/main/{name}"), bytes)).collect();
    let listing = r#"{"id": "a/b", "siblings": [{"rfilename": "v.onnx"}, {"rfilename": "v.onnx.json"}]}"#;
    files.insert("/api/models/a/b".into(), listing.into());
    let (line, all_but_the_end) = ("-mp a/b -p Hello --seed 1", files["/a/b/resolve/main/v.onnx"].len() - 1);

    desk.refuses(&mut online(&desk, line, &serve(files.clone(), all_but_the_end)), &["cannot download", "v.onnx"]);
    desk.refuses(&mut desk.command(line), &["HF_HUB_OFFLINE"]);
    let (_, downloaded) = desk.succeeds(&mut online(&desk, line, &serve(files, usize::MAX)));
    assert_eq!(desk.succeeds(&mut desk.command(line)).1, downloaded);
}

#[test]
fn kokoro_downloads_each_voice_when_it_is_first_used() {
    let desk = Desk::new("june");
    fs::create_dir(desk.path("tiny")).unwrap();
    kokoro::Tiny::default().write_export(&desk.path("tiny"));
    let served = |name| {
        let url = format!("/onnx-community/Kokoro-82M-v1.0-ONNX/resolve/main/{name}");
        (url, fs::read(desk.path("tiny").join(name)).unwrap())
    };
    let hub = serve(["onnx/model.onnx", "voices/bf_emma.bin"].map(served).into(), usize::MAX);
    let (line, (_, local)) = ("-mp kokoro -v bf_emma -p Hi.", desk.speak("-mp tiny -v bf_emma", "Hi."));
    assert_eq!(desk.succeeds(&mut online(&desk, line, &hub)).1, local);
    assert_eq!(desk.succeeds(&mut desk.command(line)).1, local);
    desk.refuses(&mut online(&desk, "-mp kokoro -p Hi.", &hub), &["cannot download", "af_heart"]);
    desk.refuses(&mut desk.command("-mp kokoro -v nobody -p Hi."), &["no voice called", "bm_george"]);
}

#[test]
fn a_piper_voice_is_downloaded_by_its_name() {
    let desk = Desk::new("june");
    let renamed = |(url, bytes): (String, _)| (url.replace("ljspeech", "john"), bytes);
    let hub = serve(default_voice(&desk).into_iter().map(renamed).collect(), usize::MAX);
    assert!(!desk.succeeds(&mut online(&desk, "-p Hello --voice en_US-john-medium", &hub)).1.is_empty());
}
