//! With our CPU kernels, a token's logits have the same bits however its request was run.

use std::collections::BTreeMap;

use ggml_rs::Device;
use ggml_sampling::Random;
use ggml_test_support::llm::{FAMILIES, MODELS};

use super::*;
use crate::architectures::logits;
use crate::batching::{drain, step};

fn on_cpu(model: &str, dtype: DType) -> Llm {
    Llm::load(folder(model), &LoadOptions::default().on(Device::cpu().unwrap()).quantized(dtype)).unwrap()
}

/// Types that our kernels take on every CPU that has them.
const TYPES: [DType; 2] = [DType::F32, DType::Q5_0];

#[test]
fn own_kernels_give_the_same_logits_for_pieces_of_any_size() {
    // That one's heads of 24 are left to ggml's attention.
    let models = MODELS.into_iter().chain(FAMILIES).filter(|&model| model != "phi3");
    for (model, dtype) in models.flat_map(|model| TYPES.map(|dtype| (model, dtype))) {
        let llm = on_cpu(model, dtype);
        let whole = logits(&llm, model, 512);
        for step_tokens in [1, 7, 45] {
            assert!(logits(&llm, model, step_tokens) == whole, "{model} in {dtype}, in steps of {step_tokens}");
        }
    }
}

/// The small pools make blocks move, and lie out of order.
#[test]
fn own_kernels_give_the_same_reply_alone_batched_cached_and_pre_empted() {
    let setups = [
        ("llama", DType::F16),
        ("phi3-partial", DType::F32),
        ("qwen35-moe", DType::F16),
        ("gemma3", DType::Q8_0),
        ("gemma4", DType::F16),
        ("gpt-oss", DType::F16),
        ("ministral", DType::F16),
    ];
    for (model, cache_type) in setups {
        let (llm, text, run) =
            (on_cpu(model, DType::Q5_0), tiny::expected(model).ids, context(384).cache_type(cache_type));
        let mut options = ReplyOptions::greedy().max_tokens(70);
        (options.ignore_stop_ids, options.sampling.logprobs) = (true, Some(5));
        let prompts = [0..5, 0..130, 0..250, 40..240, 100..170].map(|range| text[range].to_vec().into());
        let alone = prompts
            .each_ref()
            .map(|prompt| llm.engine(&run).unwrap().stream(prompt, &options).unwrap().finish().unwrap());

        let mut engine = llm.engine(&run.cache_tokens(768).max_sequences(6).step_tokens(100)).unwrap();
        let (mut random, mut requests, mut replies) = (Random::new(Some(1)), BTreeMap::new(), BTreeMap::new());
        for _ in 0..20 {
            let case = (random.uniform() * prompts.len() as f64) as usize;
            requests.insert(engine.submit(&prompts[case], &options).unwrap(), case);
            replies.extend((0..(random.uniform() * 30.0) as usize).flat_map(|_| step(&mut engine)));
        }
        replies.extend(drain(&mut engine));
        for (request, &case) in &requests {
            assert!(replies[request].logprobs == alone[case].logprobs, "{model}, case {case}");
        }
        assert!(engine.stats().preemptions > 0 && replies.values().any(|reply| reply.cached_tokens > 64), "{model}");
    }
}
