//! SmolLM2-135M-Instruct against transformers and llama.cpp. `tests/oracles/make_llm_cases.py` fills the folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use ggml_common::Reporter;
use ggml_llm::{DType, FinishReason, Llm, Message, ReplyOptions, RunOptions, convert};
use ggml_test_support::{fixture, llm as tiny, read_json};
use serde::Deserialize;

use crate::{context, folder, load_f32, options};

#[derive(Deserialize)]
pub struct Cases {
    max_tokens: usize,
    conversations: Vec<Conversation>,
    /// llama.cpp's, by file.
    pub perplexity: BTreeMap<String, f64>,
    pub llama_cpp: PathBuf,
}

#[derive(Deserialize)]
struct Conversation {
    system: Option<String>,
    turns: Vec<Turn>,
}

#[derive(Deserialize)]
struct Turn {
    question: String,
    prompt_ids: Vec<u32>,
    ids: Vec<u32>,
    text: String,
    stopped: bool,
}

pub fn path(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("GGML_LLM_CASES").expect("GGML_LLM_CASES is not set")).join(name)
}

pub fn cases() -> Cases {
    read_json(&path("cases.json"))
}

fn assert_chats_like_transformers(model: &str) {
    let (cases, mut chat) = (cases(), load_f32(path(model)).chat(&RunOptions::default()).unwrap());
    chat.options = ReplyOptions::greedy().max_tokens(cases.max_tokens);
    for conversation in cases.conversations {
        chat.messages = Vec::from_iter(conversation.system.map(Message::system));
        let mut earlier = 0;
        for turn in conversation.turns {
            let reply = chat.send(turn.question).unwrap().finish().unwrap();
            assert_eq!((&reply.prompt_ids, &reply.ids, &reply.text), (&turn.prompt_ids, &turn.ids, &turn.text));
            assert_eq!(reply.finish_reason, if turn.stopped { FinishReason::Stop } else { FinishReason::Length });
            assert!(reply.cached_tokens >= earlier, "{} of {earlier} tokens were reused", reply.cached_tokens);
            earlier = reply.prompt_ids.len() + reply.ids.len() - 1;
        }
    }
}

pub fn assert_perplexity(model: &Path, dtype: Option<DType>, expected: f64) {
    let mut evaluator = Llm::load(model, &options(dtype)).unwrap().evaluator(&context(512)).unwrap();
    let text = std::fs::read_to_string(path("text.txt")).unwrap();
    let ours = evaluator.perplexity(&text, &Reporter::default()).unwrap().value;
    println!("{}: {ours:.4}, and {expected:.4} from llama.cpp", model.display());
    assert!((ours / expected - 1.0).abs() < 0.02);
}

fn llama_cpp_perplexity(model: &Path, text: &Path, context: usize) -> f64 {
    let (mut command, context) = (Command::new(cases().llama_cpp.join("llama-perplexity")), context.to_string());
    command.arg("-m").arg(model).arg("-f").arg(text).args(["-c", &context, "-b", &context, "-t", "1"]);
    // It logs from another thread, and a short run can exit before the last line is out.
    let figure = (0..10).find_map(|_| {
        let output = command.output().unwrap();
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "llama.cpp failed on {}:\n{log}", model.display());
        log.rsplit_once("PPL = ")?.1.split(' ').next()?.parse().ok()
    });
    figure.expect("llama.cpp gave no perplexity")
}

#[test]
#[ignore = "needs GGML_LLM_CASES"]
fn published_safetensors_chat_like_transformers() {
    assert_chats_like_transformers("smollm2");
}

#[test]
#[ignore = "needs GGML_LLM_CASES"]
fn published_ggufs_chat_like_transformers() {
    assert_chats_like_transformers("F32.gguf");
    assert_chats_like_transformers("split-00001-of-00003.gguf");
}

#[test]
#[ignore = "needs GGML_LLM_CASES"]
fn published_quantised_perplexity_is_llama_cpps() {
    let perplexity = cases().perplexity;
    assert!(perplexity.contains_key("Q4_K_M.gguf"));
    perplexity.iter().for_each(|(file, &expected)| assert_perplexity(&path(file), None, expected));
}

#[test]
#[ignore = "needs GGML_LLM_CASES"]
fn published_conversion_opens_in_llama_cpp() {
    let folder = tempfile::tempdir().unwrap();
    let target = folder.path().join("converted.gguf");
    convert(path("smollm2"), &target, &options(DType::Q4_K)).unwrap();
    let expected = llama_cpp_perplexity(&target, &path("text.txt"), 512);
    assert_perplexity(&target, None, expected);
    assert_perplexity(&path("smollm2"), Some(DType::Q4_K), expected);
}

#[test]
#[ignore = "needs GGML_LLM_CASES"]
fn published_llama_cpp_agrees_with_transformers_on_each_converted_architecture() {
    // llama.cpp ignores Phi-3's sliding window.
    for model in tiny::MODELS.into_iter().filter(|&model| model != "phi3-window") {
        let folder = folder(model);
        let target = folder.path().join("converted.gguf");
        convert(&folder, &target, &options(DType::F32)).unwrap();
        let theirs = llama_cpp_perplexity(&target, &fixture("llm/text.txt"), tiny::PERPLEXITY_CONTEXT);
        let expected = tiny::expected(model).perplexity;
        assert!((theirs / expected - 1.0).abs() < 1e-3, "{model}: {theirs}, and {expected} from transformers");
    }
}
