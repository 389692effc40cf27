//! Short requests beside long ones. The long ones never end by themselves, so no test depends on time.

use std::io::Read;
use std::sync::atomic::Ordering;

use ggml_models::llm::RunOptions;
use ggml_serve::ServerOptions;
use serde_json::{Value, json};

use crate::chat::{assert_reference_choice, greedy_chat};
use crate::puppet::{self, act};
use crate::{CHAT, SPEECH, TEXT, chat_server, status_of, wait_until, with};

fn endless_chat() -> Value {
    json!({"prompt": "a", "max_tokens": 65_000, "ignore_eos": true})
}

fn endless_speech() -> Value {
    act(&format!("{:1000}", "hold"))
}

fn roomy() -> RunOptions {
    RunOptions::default().context(65_536).step_tokens(64)
}

#[test]
fn a_request_with_many_choices_leaves_a_place_and_a_slot_for_the_next() {
    let server = chat_server(ServerOptions::default(), &roomy());
    let (client, _many) = (server.client, server.client.begin(TEXT, &with(&endless_chat(), json!({"n": 80}))));
    client.await_metric("jobs_waiting", 64.0);
    assert_reference_choice(&client.post(CHAT, &greedy_chat()).json()["choices"][0]);
    assert_eq!([client.metric("jobs_paused_total"), client.metric("jobs_finished_total")], [1.0, 1.0]);

    // Another that is as large gets half of the slots.
    let mut second = client.begin(TEXT, &with(&endless_chat(), json!({"n": 80, "stream": true})));
    assert_eq!(status_of(&mut second), 200);
    assert_eq!([client.metric("jobs_paused_total"), client.metric("jobs_running")], [1.0 + 8.0, 16.0]);
}

#[test]
fn more_choices_than_the_slots_and_the_queue_hold_all_get_their_replies() {
    let mut options = ServerOptions::default();
    options.queue = 0;
    let server = chat_server(options, &RunOptions::default().context(256).max_sequences(2));
    let whole = server.client.post(CHAT, &with(&greedy_chat(), json!({"n": 5}))).json();
    (0..5).for_each(|index| assert_reference_choice(&whole["choices"][index]));
}

#[test]
fn a_short_chat_borrows_the_slot_of_a_long_one() {
    let server = chat_server(ServerOptions::default(), &roomy().max_sequences(2));
    let (client, _long) = (server.client, [(); 3].map(|()| server.client.begin(TEXT, &endless_chat())));
    client.await_metric("jobs_waiting", 1.0);
    assert_reference_choice(&client.post(CHAT, &greedy_chat()).json()["choices"][0]);
    client.await_metric("jobs_running", 2.0);
    assert_eq!([client.metric("jobs_paused_total"), client.metric("jobs_finished_total")], [1.0, 1.0]);
}

#[test]
fn a_short_speech_borrows_a_slot_and_the_long_ones_then_finish() {
    let (server, release) = puppet::server(ServerOptions::default(), 4);
    let (client, mut long) = (server.client, [(); 6].map(|()| server.client.begin(SPEECH, &endless_speech())));
    client.await_metric("jobs_waiting", 2.0);
    for _ in 0..3 {
        assert_eq!(client.post(SPEECH, &act("Hello.")).ok().len(), 400);
    }
    assert_eq!([client.metric("jobs_paused_total"), client.metric("jobs_finished_total")], [3.0, 3.0]);
    release.store(true, Ordering::Relaxed);
    assert!(long.iter_mut().all(|stream| status_of(stream) == 200));
    client.await_metric("jobs_finished_total", 9.0);
}

#[test]
fn a_long_speech_goes_on_although_short_ones_always_wait() {
    let (server, _) = puppet::server(ServerOptions::default(), 1);
    let (client, mut long) = (server.client, server.client.begin(SPEECH, &act(&format!("{:1000}", "count"))));
    assert_eq!(status_of(&mut long), 200);
    let _short: Vec<_> = (0..60).map(|_| client.begin(SPEECH, &act("Hello."))).collect();
    let mut response = Vec::new();
    wait_until(|| {
        let mut piece = [0; 4096];
        let count = long.read(&mut piece).unwrap();
        response.extend(&piece[..count]);
        response.ends_with(b"\r\n0\r\n\r\n")
    });
    // Its 30 steps are at least as many as it lends, and each short one takes three.
    assert!((1.0..=11.0).contains(&client.metric("jobs_paused_total")));
}
