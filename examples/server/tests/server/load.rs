//! Queues, clients that leave or stall, failures, and draining.

use std::net::TcpStream;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use ggml_models::ggml_rs::testing::{Fault, StrictDevice, StrictOptions};
use ggml_models::llm::RunOptions;
use ggml_serve::{Server, ServerOptions};
use serde_json::json;

use crate::chat::{assert_reference_choice, greedy_chat};
use crate::puppet::{self, act};
use crate::{CHAT, Running, SPEECH, TEXT, chat_server, status_of, tiny_llm, wait_until, with};

#[test]
fn a_full_queue_answers_429_and_those_who_leave_make_room() {
    let mut options = ServerOptions::default();
    options.queue = 1;
    let (server, _) = puppet::server(options, 1);
    let (client, mut first) = (server.client, server.client.begin(SPEECH, &act("hold")));
    assert_eq!(status_of(&mut first), 200);
    let queued = client.begin(SPEECH, &act("hold"));
    client.await_metric("jobs_waiting", 1.0);
    let refused = client.post(SPEECH, &act("short"));
    refused.fails(429, &["queue is full"]);
    assert_eq!(refused.headers["retry-after"], "1");

    drop(queued);
    client.await_metric("jobs_waiting", 0.0);
    let mut next = client.begin(SPEECH, &act("short"));
    drop(first);
    assert_eq!(status_of(&mut next), 200);
    assert_eq!(client.metric("jobs_cancelled_total"), 2.0);
}

#[test]
fn chats_join_a_running_batch_and_leave_it_when_their_clients_do() {
    let server = chat_server(ServerOptions::default(), &RunOptions::default().context(65_536).step_tokens(64));
    let (client, endless) = (server.client, json!({"prompt": "a", "max_tokens": 65_000, "ignore_eos": true}));
    let others = [true, false].map(|stream| client.begin(TEXT, &with(&endless, json!({"stream": stream}))));
    client.await_metric("jobs_running", 2.0);
    assert_reference_choice(&client.post(CHAT, &greedy_chat()).json()["choices"][0]);
    assert_eq!(client.metric("jobs_running"), 2.0);
    drop(others);
    client.await_metric("jobs_running", 0.0);
    let figures =
        ["jobs_cancelled_total", "jobs_finished_total", "cache_tokens_in_use"].map(|name| client.metric(name));
    assert_eq!(figures, [2.0, 1.0, 0.0]);
}

#[test]
fn a_client_that_stops_reading_holds_no_slot_and_is_cut_off() {
    let mut options = ServerOptions::default();
    options.stall_timeout = Duration::from_secs(4);
    let (server, _) = puppet::server(options, 1);
    let mut stalled = server.client.begin(SPEECH, &act("flood"));
    assert_eq!(status_of(&mut stalled), 200);
    assert_eq!(server.client.post(SPEECH, &act("short")).ok().len(), 400);
    assert!(server.client.metric("unread_bytes") > 1e6);
    server.client.await_metric("unread_bytes", 0.0);
}

#[test]
fn a_failure_harms_no_other_request_and_a_panic_does_not_end_the_worker() {
    let (server, _) = puppet::server(ServerOptions::default(), 2);
    let (client, mut bystander) = (server.client, server.client.begin(SPEECH, &act("hold")));
    assert_eq!(status_of(&mut bystander), 200);
    client.post(SPEECH, &act("fail")).fails(500, &["strings broke"]);
    assert!(client.send("POST", SPEECH, &[], &act("fail late").to_string()).is_err(), "a part passed for the whole");
    let events = client.post(SPEECH, &with(&act("fail late"), json!({"stream_format": "sse"}))).events();
    assert_eq!(
        (&events[0]["type"], &events[2]["error"]["type"]),
        (&json!("speech.audio.delta"), &json!("server_error"))
    );
    assert_eq!([client.metric("jobs_running"), client.metric("jobs_failed_total")], [1.0, 3.0]);

    client.post(SPEECH, &act("panic")).fails(500, &["panicked"]);
    assert_eq!(client.post(SPEECH, &act("short")).ok().len(), 400);
    assert_eq!(client.get("/health").json()["status"], "ok");
}

#[test]
fn a_step_that_the_device_fails_is_tried_again() {
    let strict = StrictDevice::new(StrictOptions::default()).unwrap();
    let server = Server::new(ServerOptions::default()).unwrap();
    let server =
        Running::new(server.with_llm("owner/tiny", tiny_llm(strict.device()), &RunOptions::default()).unwrap());
    for (before, fault) in [Fault::Compute, Fault::LateCompute].into_iter().enumerate() {
        strict.fail(fault, 5);
        let whole = server.client.post(CHAT, &with(&greedy_chat(), json!({"n": 2}))).json();
        (0..2).for_each(|index| assert_reference_choice(&whole["choices"][index]));
        assert_eq!(strict.counts().faults, before + 1);
    }
}

#[test]
fn stopping_refuses_new_clients_and_finishes_running_and_queued_requests() {
    let (server, release) = puppet::server(ServerOptions::default(), 1);
    let client = server.client;
    let requests = [(); 2].map(|()| thread::spawn(move || client.post(SPEECH, &act("hold")).ok()));
    client.await_metric("jobs_waiting", 1.0);
    server.stop.cancel();
    wait_until(|| TcpStream::connect(client.0).is_err());
    release.store(true, Ordering::Relaxed);
    assert!(requests.into_iter().all(|request| !request.join().unwrap().is_empty()));
}
