//! Who may converse, and what clients that are too many, gone or slow cost.

use std::time::Duration;

use ggml_serve::{Server, ServerOptions};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::{AUDIO, Caller, TRANSCRIBED, With, serve, silence, speech};
use crate::Running;

const PATH: &str = "/v1/realtime";
const OPEN: &str = "conversations_open";

#[test]
fn the_key_and_the_origin_are_checked() {
    let mut options = ServerOptions::default();
    options.api_key = Some("secret".into());
    let server = serve(options, With::Nothing);
    let (key, protocols) = (("authorization", "Bearer secret"), "sec-websocket-protocol");
    let cases: [(&[_], _); 6] = [
        (&[], Some(401)),
        (&[(protocols, "realtime, openai-insecure-api-key.wrong")], Some(401)),
        (&[key, ("origin", "https://example.com")], Some(403)),
        (&[key], None),
        (&[(protocols, "realtime, openai-insecure-api-key.secret")], None),
        (&[(protocols, "realtime, key.c2VjcmV0")], None),
    ];
    for (headers, refusal) in cases {
        assert_eq!(server.client.upgrade(PATH, headers).err(), refusal, "{headers:?}");
    }
    let bare = Running::new(Server::new(ServerOptions::default()).unwrap());
    bare.client.get(PATH).fails(404, &["--stt", "--llm"]);
}

#[test]
fn each_ending_has_its_error_and_code_and_frees_the_place() {
    let mut options = ServerOptions::default();
    options.max_conversations = 1;
    let server = serve(options, With::Nothing);
    let client = server.client;
    assert_eq!(client.ring("model=other").ends("no model called"), 1008);
    let beta = client.upgrade(PATH, &[("openai-beta", "realtime=v1")]).unwrap();
    assert_eq!(Caller { socket: beta, events: Vec::new() }.ends("beta"), 1008);

    let mut first = client.ring("model=gpt-realtime");
    assert_eq!(first.until("session.created")["session"]["model"], "owner/tiny");
    assert_eq!(client.ring("").ends("--max-calls is 1"), 1013);
    first.socket.send(Message::text(" ".repeat((15 << 20) + 1))).unwrap();
    assert_eq!(first.ends("too large"), 1009);

    let mut last = client.ring("model=owner/tiny");
    last.until("session.created");
    server.stop.cancel();
    assert_eq!(last.ends("stopping"), 1001);
}

#[test]
fn a_quiet_client_stays_and_one_that_answers_no_ping_goes() {
    let mut options = ServerOptions::default();
    options.idle_timeout = Duration::from_secs(2);
    let server = serve(options, With::Nothing);
    let (mut quiet, mut gone) = (server.client.converse(Value::Null), server.client.converse(Value::Null));
    for _ in 0..3 {
        assert!(quiet.socket.read().unwrap().is_ping());
        quiet.socket.flush().unwrap();
    }
    assert_eq!(server.client.metric(OPEN), 1.0);
    assert_eq!(gone.ends("nothing has come for 2s"), 1008);
}

#[test]
fn a_client_that_reads_nothing_is_still_heard_and_can_cancel() {
    let server = serve(ServerOptions::default(), With::Speech(1000));
    let mut caller = server.client.converse(Value::Null);
    caller.write("Go.").send("response.create", json!({})).until(AUDIO);
    caller.send("response.create", json!({})).append(&speech()).send("input_audio_buffer.commit", json!({}));
    server.client.await_metric(r#"jobs_finished_total{task="transcribe"}"#, 1.0);
    caller.send("response.cancel", json!({})).fails("in progress");
    assert_eq!(caller.until("response.done")["response"]["status_details"]["reason"], "client_cancelled");
    // Each delta is a fifth of a second, and the network's buffers hold far less than all.
    assert!(caller.all(AUDIO).len() < 2500, "{}", caller.all(AUDIO).len());
    server.client.await_metric(r#"unread_bytes{task="speech"}"#, 0.0);
}

#[test]
fn a_flood_of_turns_waits_and_none_is_lost_or_refused() {
    let mut options = ServerOptions::default();
    options.queue = 0;
    let server = serve(options, With::Whisper);
    let mut caller = server.client.converse(Value::Null);
    for _ in 0..150 {
        caller.append(&silence(900)).send("input_audio_buffer.commit", json!({}));
    }
    let heard: Vec<_> = (0..150).map(|_| caller.until(TRANSCRIBED)["item_id"].take()).collect();
    assert!(heard.iter().eq(caller.all("input_audio_buffer.committed").iter().map(|event| &event["item_id"])));
    let mut waiting = 0;
    for event in &caller.events {
        waiting += i32::from(event["type"] == "input_audio_buffer.committed") - i32::from(event["type"] == TRANSCRIBED);
        assert!(waiting <= 67, "over a minute of audio was taken ahead");
    }
}

#[test]
fn a_ping_and_a_close_pass_the_events_that_wait() {
    let server = serve(ServerOptions::default(), With::Whisper);
    let mut caller = server.client.converse(Value::Null);
    caller.append(&speech().repeat(200)).send("input_audio_buffer.commit", json!({})).until("conversation.item.done");
    caller.write("This waits.").socket.send(Message::Ping(Default::default())).unwrap();
    assert!(caller.socket.read().unwrap().is_pong());
    drop(caller);
    server.client.await_metric(r#"jobs_cancelled_total{task="transcribe"}"#, 1.0);
}

#[test]
fn random_events_and_drops_leave_nothing_behind() {
    let server = serve(ServerOptions::default(), With::Speech(2));
    let (client, mut random) = (server.client, ChaCha8Rng::seed_from_u64(1));
    let expected = client.converse(Value::Null).write("Go.").respond(Value::Null)["output"][0]["content"].take();
    for _ in 0..25 {
        let mut caller = client.converse(json!({"type": "server_vad", "silence_duration_ms": 200}));
        for _ in 0..random.random_range(1..12) {
            match random.random_range(0..8) {
                0 => caller.append(&speech()),
                1 => caller.append(&silence(300)),
                2 => caller.write("Go."),
                3 => caller.send("response.create", json!({})),
                4 => caller.send("response.cancel", json!({})),
                5 => caller.send("input_audio_buffer.commit", json!({})),
                6 => caller.send("input_audio_buffer.clear", json!({})),
                _ => caller.send("session.update", json!({"session": {"audio": {"input": {"turn_detection": null}}}})),
            };
        }
        // All have been obeyed once this is answered.
        caller.send("last", json!({}));
        while !caller.until("error")["error"]["message"].as_str().unwrap().contains("last") {}
    }
    client.await_metric(OPEN, 0.0);
    for task in ["chat", "speech", "transcribe"] {
        for name in ["jobs_running", "jobs_waiting", "unread_bytes"] {
            client.await_metric(&format!(r#"{name}{{task="{task}"}}"#), 0.0);
        }
    }
    assert_eq!(client.converse(Value::Null).write("Go.").respond(Value::Null)["output"][0]["content"], expected);
}
