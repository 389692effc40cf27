//! After a failed allocation or compute, the next request works.

use ggml_models::ggml_rs::testing::{Fault, StrictDevice, StrictOptions};
use ggml_models::llm::{Llm, RunOptions};
use ggml_models::{DType, LoadOptions};
use ggml_test_support::llm::{self as tiny, QUESTION};

use crate::models::{self, like, run};
use crate::strict;

/// The first few, the middle one and the last.
fn some_of(count: usize) -> Vec<usize> {
    let mut chosen = vec![1, 2.min(count), count.div_ceil(2), count];
    chosen.sort_unstable();
    chosen.dedup();
    chosen
}

#[test]
fn a_failed_load_frees_everything_and_the_next_works() {
    for case in models::one_of_each() {
        let strict = strict();
        drop(case.load(&strict.device()).unwrap());
        for nth in 1..=strict.counts().allocations {
            strict.fail(Fault::Allocation, nth);
            let error = case.load(&strict.device()).err().expect("the load must fail").to_string();
            let names_the_buffer = error.contains("B on Strict") || error.contains("a compute buffer on Strict");
            assert!(names_the_buffer && strict.counts().buffers == 0, "{}: {error}", case.name);
        }
        case.assert_right(&run(&case.load(&strict.device()).unwrap()).unwrap());
    }
}

#[test]
fn the_request_after_a_failed_one_is_right() {
    for case in models::one_of_each() {
        let strict = strict();
        let model = case.load(&strict.device()).unwrap();
        let loaded = strict.counts();
        run(&model).unwrap();
        let (allocations, computes) =
            (strict.counts().allocations - loaded.allocations, strict.counts().computes - loaded.computes);
        let faults = [
            (Fault::Start, vec![1]),
            (Fault::Allocation, (1..=allocations).collect()),
            (Fault::Compute, some_of(computes)),
            (Fault::LateCompute, some_of(computes)),
        ];
        for (fault, places) in faults {
            for nth in places {
                strict.fail(fault, nth);
                assert!(run(&model).is_err(), "{}: {fault:?} {nth} went unnoticed", case.name);
                assert_eq!(strict.counts().buffers, loaded.buffers, "{} after {fault:?} {nth}", case.name);
            }
            case.assert_right(&run(&model).unwrap());
        }
    }
}

#[test]
fn a_chat_and_an_evaluator_go_on_after_a_failed_compute() {
    let (strict, folder, expected) = (strict(), tempfile::tempdir().unwrap(), tiny::expected("llama").chat);
    tiny::write_folder("llama", folder.path());
    let llm = Llm::load(&folder, &LoadOptions::default().on(strict.device()).quantized(DType::F32)).unwrap();
    let options = RunOptions::default().context(256);
    let (mut chat, mut evaluator) = (llm.chat(&options).unwrap(), llm.evaluator(&options).unwrap());
    chat.options = like(&expected);
    let reserved = chat.stats().plan.compute_bytes;
    for fault in [Fault::Compute, Fault::LateCompute] {
        for nth in [1, 3] {
            chat.messages.clear();
            strict.fail(fault, nth);
            let error = chat.send(QUESTION).unwrap().finish().unwrap_err().to_string();
            assert!(error.contains("computing on") && chat.messages.is_empty(), "{error}");
            assert_eq!(chat.send(QUESTION).unwrap().finish().unwrap().ids, expected.ids, "after {fault:?} {nth}");
        }
        assert_eq!((chat.stats().plan.compute_bytes, chat.stats().plan.growths), (reserved, 0));
        strict.fail(fault, 1);
        evaluator.feed(&expected.prompt_ids).unwrap_err();
        let logits = evaluator.feed(&expected.prompt_ids).unwrap();
        let best = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        assert_eq!(best, Some(expected.ids[0] as usize));
    }
}

#[test]
fn a_model_keeps_within_a_working_set_that_metal_would_let_it_pass() {
    for case in models::one_of_each() {
        let roomy = strict();
        let model = case.load(&roomy.device()).unwrap();
        let weights = roomy.counts().bytes;
        run(&model).unwrap();
        let peak = roomy.counts().peak_bytes;
        let within = |budget| {
            let strict = StrictDevice::new(StrictOptions::default().budget(budget).overcommit()).unwrap();
            case.load(&strict.device()).and_then(|model| run(&model))
        };
        for budget in [weights / 2, weights + 1, peak - 1] {
            let error = within(budget).expect_err("the budget was passed").to_string();
            assert!(error.contains("needs") && error.contains("B is available"), "{}: {error}", case.name);
        }
        case.assert_right(&within(peak + 4096).unwrap());
    }
}
