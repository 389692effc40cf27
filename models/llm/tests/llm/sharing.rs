//! A text's start is computed once, whatever the model remembers of it.

use ggml_llm::Batch;

use super::*;
use crate::batching::{drain, step, submit};

/// Models that remember every token, a state, and a window.
const KINDS: [&str; 3] = ["llama", "qwen35", "ministral"];

/// The case with the first `count` tokens of its reply in its prompt.
fn continued(case: &Greedy, count: usize) -> Greedy {
    let prompt_ids = [&case.prompt_ids, &case.ids[..count]].concat();
    Greedy { prompt_ids, ids: case.ids[count..].to_vec(), logprobs: case.logprobs[count..].to_vec(), first_tie: None }
}

#[test]
fn requests_that_arrive_together_compute_their_prompt_once() {
    for model in KINDS {
        let case = &tiny::expected(model).greedy[2];
        let mut engine = load_tiny(model).engine(&context(256).cache_tokens(2048)).unwrap();
        (0..10).for_each(|_| _ = submit(&mut engine, case));
        (0..3).for_each(|_| drop(step(&mut engine)));
        assert_eq!((engine.stats().running, engine.stats().cache_tokens_in_use), (10, 11 * 64), "{model}");
        let replies = drain(&mut engine);
        replies.values().for_each(|reply| assert_reply(reply, case));
        // A model that forgets goes on from 8 tokens before the prompt's end, and any other from one.
        let again = if model == "llama" { 1 } else { 8 };
        assert!(replies.values().skip(1).all(|reply| reply.cached_tokens >= 120 - again), "{model}");
        assert!(engine.stats().computed_tokens <= (120 + 9 * again + 10 * 39) as u64, "{model}");
    }
}

#[test]
fn a_turn_reuses_the_one_before_although_its_reply_and_opening_are_dropped() {
    for model in KINDS {
        let case = &tiny::expected(model).greedy[2];
        let mut engine = load_tiny(model).engine(&context(512).max_sequences(1).step_tokens(16)).unwrap();
        for turn in [0, 12, 24] {
            let (expected, opening) = (continued(case, turn), [7; 4]);
            let mut thinking = like(case).max_tokens(300);
            thinking.sampling.logprobs = None;
            let prompt = [&expected.prompt_ids[..], &opening].concat();
            let reply = engine.stream(&prompt.into(), &thinking).unwrap().finish().unwrap();
            assert!(turn == 0 || reply.cached_tokens >= 120 + turn - 12 - 4, "{model}: {}", reply.cached_tokens);
        }
        let last = continued(case, 30);
        let reply = engine.stream(&last.prompt_ids.clone().into(), &like(&last)).unwrap().finish().unwrap();
        assert_reply(&reply, &last);
        assert!(reply.cached_tokens >= 140, "{model}: {}", reply.cached_tokens);
    }
}

#[test]
fn a_system_prompt_is_kept_once_two_requests_have_had_it() {
    for model in KINDS {
        let expected = tiny::expected(model);
        let mut engine = load_tiny(model).engine(&context(512).cache_tokens(2048).step_tokens(50)).unwrap();
        for filler in [1, 2] {
            let prompt = [&expected.ids[110..210], &[filler; 200]].concat();
            engine.stream(&prompt.into(), &ReplyOptions::greedy().max_tokens(1)).unwrap().finish().unwrap();
        }
        let request = submit(&mut engine, &expected.greedy[2]);
        let reply = &drain(&mut engine)[&request];
        assert_reply(reply, &expected.greedy[2]);
        assert_eq!(reply.cached_tokens, 100, "{model}");
    }
}

#[test]
fn a_request_that_was_paused_or_sent_back_keeps_its_reply() {
    for model in KINDS {
        let cases = tiny::expected(model).greedy;
        let mut engine = load_tiny(model).engine(&context(256)).unwrap();
        let requests = [0, 0, 0, 0, 2, 1].map(|case| (submit(&mut engine, &cases[case]), &cases[case]));
        (0..5).for_each(|_| drop(step(&mut engine)));
        engine.pause(requests[1].0);
        (0..5).for_each(|_| drop(step(&mut engine)));
        engine.resume(requests[1].0);
        let replies = drain(&mut engine);
        requests.iter().for_each(|(request, expected)| assert_reply(&replies[request], expected));
        assert!(engine.stats().preemptions > 0, "{model}");
    }
}
