//! The engine. However requests share steps and blocks, each gets what transformers gives it alone.

use std::collections::BTreeMap;

use ggml_llm::{Batch, Engine, Event, FinishReason, Reply, ReplyOptions, RequestId};
use ggml_rs::HostTensor;
use ggml_sampling::Random;
use ggml_test_support::llm::{self as tiny, Greedy};

use crate::{assert_error, assert_reply, assert_start, context, folder, like, load_f32, load_tiny};

pub fn submit(engine: &mut Engine, expected: &Greedy) -> RequestId {
    engine.submit(&expected.prompt_ids.clone().into(), &like(expected)).unwrap()
}

/// Steps once, and gives the replies that ended.
pub fn step(engine: &mut Engine) -> Vec<(RequestId, Reply)> {
    let finished = |event| match event {
        Event::Finished(request, reply) => Some((request, reply)),
        Event::Failed(_, error) => panic!("{error}"),
        _ => None,
    };
    engine.step().unwrap().into_iter().filter_map(finished).collect()
}

pub fn drain(engine: &mut Engine) -> BTreeMap<RequestId, Reply> {
    let replies = (0..5000).flat_map(|_| step(engine)).collect();
    assert!(engine.is_idle(), "the engine is stuck: {:?}", engine.stats());
    replies
}

#[test]
fn sequences_on_both_sides_of_the_switch_share_each_step() {
    for model in tiny::MODELS {
        let (cases, llm) = (tiny::expected(model).greedy, load_tiny(model));
        let mut engine = llm.engine(&context(256).cache_tokens(1024)).unwrap();
        let requests = [2, 0, 1].map(|case| (submit(&mut engine, &cases[case]), &cases[case]));
        // 40 steps for the replies, and 13 for the long prompts and for crossing the switch: 297 tokens, 24 a step.
        let replies: BTreeMap<_, _> = (0..40 + 13).flat_map(|_| step(&mut engine)).collect();
        requests.iter().for_each(|(request, expected)| assert_reply(&replies[request], expected));
        assert_eq!(engine.stats().plan.growths, 0);
    }
}

#[test]
fn a_pool_too_small_for_the_batch_still_finishes_everyone() {
    let cases = tiny::expected("qwen2").greedy;
    let mut engine = load_tiny("qwen2").engine(&context(256)).unwrap();
    let requests = [0, 0, 0, 0, 2, 1, 2].map(|case| (submit(&mut engine, &cases[case]), &cases[case]));
    let replies = drain(&mut engine);
    requests.iter().for_each(|(request, expected)| assert_reply(&replies[request], expected));
    assert!(engine.stats().preemptions > 0);
}

/// On an H100 this also meets the wrong replay that `ggml-rs/src/ffi/cuda_graphs.rs` prevents.
#[test]
fn random_joins_and_cancellations_change_no_reply() {
    let setups = [
        ("llama3", 512, 3, 50),
        ("phi3", 768, 8, 100),
        ("phi3-partial", 256, 4, 2),
        ("qwen3", 2048, 16, 512),
        ("qwen35", 512, 6, 100),
        ("gemma4-moe", 2048, 3, 20),
        ("ministral", 256, 8, 512),
    ];
    for (model, cache_tokens, max_sequences, step_tokens) in setups {
        let options = context(200).cache_tokens(cache_tokens).max_sequences(max_sequences).step_tokens(step_tokens);
        let (cases, mut engine) = (tiny::expected(model).greedy, load_tiny(model).engine(&options).unwrap());
        let (mut random, mut live, mut checked) = (Random::new(Some(1)), BTreeMap::new(), 0);
        let mut below = |bound: usize| (random.uniform() * bound as f64) as usize;
        for _ in 0..1000 {
            if below(6) == 0 && live.len() < 2 * max_sequences {
                let case = &cases[below(3)];
                live.insert(submit(&mut engine, case), case);
            }
            if let Some(&request) = live.keys().nth(below(200)) {
                let (reply, expected) = (engine.cancel(request).unwrap(), live.remove(&request).unwrap());
                assert_start(&reply, expected);
                assert_eq!(reply.finish_reason, FinishReason::Cancelled);
                assert!(engine.cancel(request).is_none());
            }
            for (request, reply) in step(&mut engine) {
                assert_reply(&reply, live.remove(&request).unwrap());
                checked += 1;
            }
            assert!(engine.stats().running <= max_sequences);
        }
        drain(&mut engine).iter().for_each(|(request, reply)| assert_reply(reply, live.remove(request).unwrap()));
        assert!(live.is_empty() && checked > 3, "{model}: {checked} replies were checked");
        // With CUDA's padding, one of the smaller steps packs worse than the largest.
        let (stats, growths) = (engine.stats(), usize::from(ggml_test_support::rounds_operands()));
        assert!(stats.cache_tokens_in_use == 0 && stats.plan.growths <= growths, "{model}: {stats:?}");
    }
}

#[test]
fn attention_follows_the_tokens_in_use_and_moved_blocks_stay_right() {
    let cases = tiny::expected("llama3").greedy;
    let mut engine = load_tiny("llama3").engine(&context(256).cache_tokens(16_384).step_tokens(2048)).unwrap();
    let crowd: Vec<_> = (0..12).map(|_| submit(&mut engine, &cases[2])).collect();
    let last = submit(&mut engine, &cases[1]);
    (0..3).for_each(|_| drop(step(&mut engine)));
    assert_eq!(engine.stats().window, 1024); // 13 sequences of two blocks, of which 12 share their first, rounded up

    crowd.iter().for_each(|&request| drop(engine.cancel(request)));
    step(&mut engine);
    assert_eq!((engine.stats().window, engine.stats().cache_tokens_in_use), (256, 128));
    assert_reply(&drain(&mut engine)[&last], &cases[1]);

    // The crowd's blocks were moved out of the way, and still hold its prompt.
    crowd.iter().for_each(|_| _ = submit(&mut engine, &cases[2]));
    for reply in drain(&mut engine).values() {
        assert_reply(reply, &cases[2]);
        assert_eq!(reply.cached_tokens, cases[2].prompt_ids.len() - 1);
    }
}

#[test]
fn decoding_rebuilds_only_as_the_window_grows() {
    let mut engine = load_tiny("llama").engine(&context(1024)).unwrap();
    let mut options = ReplyOptions::greedy().max_tokens(600);
    options.ignore_stop_ids = true;
    assert_eq!(engine.stream(&vec![5; 10].into(), &options).unwrap().finish().unwrap().ids.len(), 600);
    // The prompt, then windows of 256, 512 and 768.
    let stats = engine.stats();
    assert_eq!((stats.plan.builds, stats.plan.growths, stats.computed_tokens), (4, 0, 609));
}

#[test]
fn a_long_prompt_does_not_hold_up_a_short_request() {
    let cases = tiny::expected("llama").greedy;
    let mut engine = load_tiny("llama").engine(&context(8192).cache_tokens(16_384)).unwrap();
    let long = engine.submit(&vec![5; 6000].into(), &ReplyOptions::greedy()).unwrap();
    step(&mut engine);
    assert_eq!(engine.stats().computed_tokens, 512, "alone, it has the whole step");

    let short = engine.submit(&cases[0].prompt_ids.clone().into(), &like(&cases[0]).max_tokens(8)).unwrap();
    for _ in 0..7 {
        assert!(matches!(engine.step().unwrap()[..], [Event::Chunk(request, _)] if request == short));
    }
    assert_start(&step(&mut engine)[0].1, &cases[0]);
    let meanwhile = engine.stats().computed_tokens - 512 - (cases[0].prompt_ids.len() as u64 + 7);
    assert!((8..6000 / 5).contains(&meanwhile), "{meanwhile} tokens of {long:?}");
    assert_error(engine.complete("Hi", &ReplyOptions::greedy()), &["other requests"]);
}

#[test]
fn a_prompt_that_waits_for_blocks_lets_a_short_one_pass_but_not_for_ever() {
    let mut engine = load_tiny("llama").engine(&context(512)).unwrap();
    let mut ask = |prompt: Vec<u32>, tokens: usize| {
        let mut options = ReplyOptions::greedy().max_tokens(tokens);
        options.ignore_stop_ids = true;
        engine.submit(&prompt.into(), &options).unwrap()
    };
    let (first, large) = (ask(vec![5; 300], 10), ask(vec![6; 500], 1));
    let small: Vec<_> = (0..30).map(|_| ask(vec![7; 10], 4)).collect();
    let ends: Vec<_> = (0..200).flat_map(|_| step(&mut engine)).map(|(request, _)| request).collect();
    let place = |request| ends.iter().position(|&ended| ended == request).unwrap();
    assert!(place(small[0]) < place(first) && place(large) < place(small[29]), "{ends:?}");
}

#[test]
fn a_paused_request_lends_its_place_and_keeps_its_cache() {
    let cases = tiny::expected("llama").greedy;
    let mut engine = load_tiny("llama").engine(&context(512).max_sequences(1)).unwrap();
    let [paused, other] = [2, 0].map(|case| submit(&mut engine, &cases[case]));
    (0..3).for_each(|_| drop(step(&mut engine)));
    engine.pause(paused);
    let replies: BTreeMap<_, _> = (0..100).flat_map(|_| step(&mut engine)).collect();
    assert!(replies.keys().eq([&other]) && !engine.is_idle());

    let before = engine.stats().computed_tokens;
    engine.resume(paused);
    assert_reply(&drain(&mut engine)[&paused], &cases[2]);
    assert_eq!(engine.stats().computed_tokens - before, cases[2].ids.len() as u64 - 3);
}

#[test]
fn a_request_that_computes_nan_fails_alone() {
    let (folder, mut weights, cases) = (folder("qwen2"), tiny::weights("qwen2"), tiny::expected("qwen2").greedy);
    let used = |id: &u32| cases.iter().any(|case| case.prompt_ids.contains(id) || case.ids.contains(id));
    let poison = (0..272).find(|id| !used(id)).unwrap();
    let embedding = weights.get_mut("model.embed_tokens.weight").unwrap();
    let mut values = embedding.to_f32().unwrap();
    values[poison as usize * 64] = f32::NAN;
    *embedding = HostTensor::from_f32(embedding.name(), embedding.shape(), &values).unwrap();
    ggml_test_support::write_safetensors(&folder.path().join("model.safetensors"), weights.values());

    let mut engine = load_f32(&folder).engine(&context(256).cache_tokens(1024)).unwrap();
    let before = submit(&mut engine, &cases[0]);
    let bad = engine.submit(&vec![poison; 70].into(), &ReplyOptions::greedy()).unwrap();
    let after = submit(&mut engine, &cases[2]);
    let mut outcomes = Vec::new();
    for event in (0..100).flat_map(|_| engine.step().unwrap()) {
        match event {
            Event::Failed(request, _) => outcomes.push((request, false)),
            Event::Finished(request, reply) => {
                assert_reply(&reply, &cases[if request == before { 0 } else { 2 }]);
                outcomes.push((request, true));
            }
            _ => {}
        }
    }
    outcomes.sort();
    assert_eq!(outcomes, [(before, true), (bad, false), (after, true)]);
}
