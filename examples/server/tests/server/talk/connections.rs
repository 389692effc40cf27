//! Many calls, long calls, and calls that fall behind.

use std::time::Duration;

use ggml_models::ggml_rs::testing::Fault;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;

/// Runs a scenario on the CPU, and on the strict device, where it must allocate nothing.
macro_rules! on_both_devices {
    ($($scenario:ident with $calls:literal,)*) => {$(
        mod $scenario {
            use super::*;

            #[test]
            fn on_the_cpu() {
                let moshi = load(Model::Moshi, Device::cpu().unwrap().with_threads(1));
                $scenario(&moshi, serve(&moshi, &patient($calls)).client);
            }

            #[test]
            fn on_the_strict_device() {
                let (served, reference) = (strict(), load(Model::Moshi, strict().device()));
                let server = serve(&load(Model::Moshi, served.device()), &patient($calls));
                let before = served.counts().allocations;
                $scenario(&reference, server.client);
                assert_eq!(served.counts().allocations, before);
            }
        }
    )*};
}

on_both_devices! {
    a_closed_call_then_two_that_overlap_each_give_what_they_give_alone with 2,
    two_hundred_rounds_of_connects_and_drops_disturb_no_call with 4,
}

/// The sequence of Kyutai's crash report.
fn a_closed_call_then_two_that_overlap_each_give_what_they_give_alone(moshi: &Moshi, client: Client) {
    let [first, second, third] = [1, 2, 3].map(|seed| speech(seed, 24));
    let expected = [&first, &second, &third].map(|pieces| alone(moshi, &CallOptions::greedy(), pieces));
    assert!(!sound_alike(&expected[1].audio, &expected[2].audio) && expected[1].text != expected[2].text);
    assert!(client.dial(GREEDY).talk(&first).hang_up() == expected[0]);

    let mut earlier = client.dial(GREEDY);
    earlier.talk(&second[..5]);
    let mut later = client.dial(GREEDY).greeted();
    let mut extra = client.dial(GREEDY);
    extra.ends(1013, "busy: --max-calls is 2");
    assert!(!extra.has_handshake);
    for (ours, theirs) in second[5..].iter().zip(&third) {
        earlier.say(&[ours]);
        later.say(&[theirs]);
    }
    assert!(earlier.read_until(|caller| caller.audio.len() == 24).hang_up() == expected[1]);
    assert!(later.say(&third[19..]).read_until(|caller| caller.audio.len() == 24).hang_up() == expected[2]);
}

/// One call stays throughout. Others come, talk, and leave in order or not, some with their input unanswered.
fn two_hundred_rounds_of_connects_and_drops_disturb_no_call(moshi: &Moshi, client: Client) {
    let (long, short) = (speech(4, 200), speech(5, 8));
    let [expected_long, expected_short] = [&long, &short].map(|pieces| alone(moshi, &CallOptions::greedy(), pieces));
    let mut random = ChaCha8Rng::seed_from_u64(9);
    let (mut steady, mut others, mut refusals) = (client.dial(GREEDY).greeted(), Vec::new(), 0);
    for piece in &long {
        steady.say(&[piece]);
        let mut caller = client.dial(GREEDY);
        let frames = random.random_range(0..=short.len());
        if others.len() == 3 {
            caller.ends(1013, "busy");
            refusals += 1;
        } else if random.random_bool(0.7) {
            assert!(sound_alike(&caller.talk(&short[..frames / 2]).audio, &expected_short.audio[..frames / 2]));
            caller.say(&short[frames / 2..frames]);
            others.push(caller.greeted());
        } else {
            caller.say(&short[..frames]);
            drop(caller.greeted());
        }
        for mut leaving in others.extract_if(.., |_| random.random_bool(0.25)).collect::<Vec<_>>() {
            if random.random_bool(0.5) {
                assert!(expected_short.text.starts_with(&leaving.hang_up().text));
            }
        }
        client.await_metric("calls_open", 1.0 + others.len() as f64);
    }
    assert!(steady.read_until(|caller| caller.audio.len() == 200).hang_up() == expected_long);
    assert!(client.metric("call_frames_total") > client.metric("call_steps_total"), "no step had two calls");
    assert!(refusals > 5);
}

/// The CPU's is with the program's tests.
#[test]
#[ignore = "it takes half a minute: tests/slow.sh moshi"]
fn a_call_of_ten_minutes_allocates_nothing_on_the_strict_device() {
    let strict = strict();
    let server = serve(&load(Model::Moshi, strict.device()), &patient(1));
    let before = strict.counts().allocations;
    assert_eq!(ten_minutes(server.client, || strict.counts().allocations), [before; 2]);
}

#[test]
fn a_close_cancels_the_input_that_was_waiting() {
    let server = serve(&load(Model::Moshi, ggml_test_support::device()), &patient(1));
    let (client, pieces) = (server.client, speech(1, 10));
    client.dial("").talk(&pieces).say(&[silence(3000)]).hang_up();
    let heard = client.metric("call_frames_total");
    client.dial("").talk(&pieces).hang_up();
    assert!(heard < 2000.0 && client.metric("call_frames_total") <= heard + 11.0, "{heard}");
}

#[test]
fn a_call_that_falls_behind_loses_its_oldest_input_and_is_told() {
    let mut options = patient(2);
    options.max_lag = Duration::from_millis(100);
    let server = serve(&load(Model::Moshi, ggml_test_support::device()), &options);
    let total = |report: &Value| report["answered"].as_f64().unwrap() + report["dropped"].as_f64().unwrap();
    let [mut curious, mut plain] = ["report_lag=true", ""].map(|query| server.client.dial(query));
    // The newest frame is answered, however many went before it.
    curious.say(&[silence(3000)]).read_until(|caller| caller.reports.last().is_some_and(|last| total(last) > 239.99));
    let (answered, last) = (curious.hang_up().audio.len(), curious.reports.last().unwrap());
    assert!(answered < 2000 && answered == curious.reports.len() && last["max_lag"] == 0.1);
    assert_eq!(server.client.metric("call_frames_dropped_total"), (3000 - answered) as f64);

    plain.say(&[silence(3000)]).read_until(|caller| !caller.reports.is_empty());
    assert!(plain.reports[0]["dropped"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_failed_step_costs_a_frame_or_the_calls_that_it_damaged_and_the_server_goes_on() {
    let (strict, pieces) = (strict(), speech(1, 8));
    let moshi = load(Model::Moshi, strict.device());
    let (expected, server) = (alone(&moshi, &CallOptions::greedy(), &pieces), serve(&moshi, &patient(2)));
    let mut caller = server.client.dial(GREEDY);
    caller.talk(&pieces[..3]);
    // A step computes Mimi's encoder first, and then the temporal transformer.
    strict.fail(Fault::Compute, 1);
    caller.say(&pieces[3..4]).talk(&pieces[4..5]);
    assert_eq!(caller.reports[0]["dropped"], 0.08);
    strict.fail(Fault::Compute, 2);
    caller.say(&pieces[5..6]).ends(1011, "computing on");
    assert!(server.client.dial(GREEDY).talk(&pieces).hang_up() == expected);
    assert_eq!(server.client.get("/health").status, 200);
}

#[test]
fn a_silent_client_loses_its_place_and_a_stopping_server_ends_its_calls() {
    let (moshi, mut options) = (load(Model::Moshi, ggml_test_support::device()), patient(1));
    options.idle_timeout = Duration::from_millis(50);
    let server = serve(&moshi, &options);
    (0..2).for_each(|_| server.client.dial("").ends(1008, "no audio has come for 50ms"));

    let server = serve(&moshi, &patient(1));
    let mut caller = server.client.dial("").greeted();
    server.stop.cancel();
    caller.ends(1001, "stopping");
}
