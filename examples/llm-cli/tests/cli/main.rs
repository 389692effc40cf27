//! The program as people run it, on a small Llama whose answers transformers computed.

#[cfg(unix)]
mod chat;
mod demands;
mod hub;
mod input;
mod retrieval;

use std::fs;
use std::process::Command;

use ggml_models::llm::Tokenizer;
use ggml_test_support::llm::{self, QUESTION};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A working folder with the model in `model/`, and no network.
struct Desk(TempDir);

struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Desk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        llm::write_folder("llama", &folder.path().join("model"));
        Self(folder)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// `line` is split at spaces, and `more` is not.
    fn command(&self, line: &str, more: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_llm-cli"));
        command.current_dir(self.0.path()).args(line.split_whitespace()).args(more).args(["--threads", "1"]);
        command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", self.0.path().join("hub"));
        command.env("HOME", self.0.path()).env_remove("XDG_DATA_HOME");
        command
    }

    fn run(&self, line: &str, more: &[&str], stdin: impl AsRef<[u8]>) -> Ran {
        self.write("stdin", stdin);
        let stdin = fs::File::open(self.0.path().join("stdin")).unwrap();
        let output = self.command(line, more).stdin(stdin).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code(), stdout, stderr }
    }

    /// Each line of a successful run's output.
    #[track_caller]
    fn json(&self, line: &str, more: &[&str], stdin: impl AsRef<[u8]>) -> Vec<Value> {
        let ran = self.run(&format!("{line} --json"), more, stdin);
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn refuses(&self, line: &str, causes: &[&str]) {
        let ran = self.run(line, &[], "");
        assert!(matches!(ran.code, Some(1 | 2)) && ran.stdout.is_empty(), "{line}: status {:?}", ran.code);
        assert!(causes.iter().all(|cause| ran.stderr.contains(cause)), "{causes:?} are not all in: {}", ran.stderr);
    }
}

fn greedy(model: &str) -> String {
    format!("run -m {model} --isq F32 --temperature 0 --max-tokens {}", llm::expected("llama").chat.ids.len())
}

fn ids(reply: &Value, key: &str) -> Vec<u32> {
    serde_json::from_value(reply[key].clone()).unwrap()
}

/// The text of a reply's prompt, with the template's tokens.
fn prompt_text(desk: &Desk, reply: &Value) -> String {
    let tokenizer = Tokenizer::from_folder(desk.0.path().join("model")).unwrap();
    let bytes = ids(reply, "prompt_ids").into_iter().flat_map(|id| tokenizer.token_bytes(id).to_vec());
    String::from_utf8(bytes.collect()).unwrap()
}

#[test]
fn one_prompt_gives_transformers_ids_and_streams_the_same_text() {
    let (desk, expected) = (Desk::new(), llm::expected("llama").chat);
    let reply = &desk.json(&greedy("model"), &["--prompt", QUESTION, "--logprobs", "2"], "")[0];
    assert_eq!((ids(reply, "prompt_ids"), ids(reply, "ids")), (expected.prompt_ids, expected.ids));
    assert!((reply["logprobs"][0]["logprob"].as_f64().unwrap() - f64::from(expected.logprobs[0])).abs() < 1e-3);

    let streamed = desk.run(&greedy("model"), &["--prompt", QUESTION], "");
    assert_eq!(streamed.stdout, format!("{}\n", reply["text"].as_str().unwrap()));
}

#[test]
fn lines_of_stdin_are_turns_of_one_conversation() {
    let (desk, expected) = (Desk::new(), llm::expected("llama").chat);
    let turns = format!("\u{feff}{QUESTION}\r\n\nAgain\n/clear\n{QUESTION}\n/exit\nNever read\n");
    let replies = desk.json(&greedy("model"), &[], &turns);
    let prompts: Vec<_> = replies.iter().map(|reply| ids(reply, "prompt_ids")).collect();
    assert_eq!((prompts.len(), &prompts[0], &prompts[2]), (3, &expected.prompt_ids, &expected.prompt_ids));
    assert!(prompts[1].len() > prompts[0].len() && prompts[1].starts_with(&prompts[0]));
}

#[test]
fn raw_and_system_change_the_prompt() {
    let (desk, templated) = (Desk::new(), llm::expected("llama").chat.prompt_ids);
    let prompt =
        |flags: &[&str]| ids(&desk.json(&greedy("model"), &[flags, &["-p", QUESTION]].concat(), "")[0], "prompt_ids");
    let (raw, instructed) = (prompt(&["--raw"]), prompt(&["--system", "Be brief"]));
    assert!(raw.len() < templated.len() && instructed.len() > templated.len());
    assert!(instructed.ends_with(&templated[1..]));
}

#[test]
fn a_seed_fixes_the_draws() {
    let desk = Desk::new();
    let drawn = |seed: &str| desk.json("run -m model -p Hi --max-tokens 12 -t 1.5", &["--seed", seed], "");
    assert_eq!(drawn("1"), drawn("1"));
    assert_ne!(drawn("1"), drawn("2"));
}

#[test]
fn flags_win_over_the_models_sampling_one_at_a_time() {
    let desk = Desk::new();
    let drawn = |flags: &str| desk.json(&format!("run -m model -p Hi --max-tokens 24 --seed 1 {flags}"), &[], "");
    let flags = ["", "-t 0.7 --top-k 40 --top-p 0.95", "-t 3 --top-k 7 --top-p 0.8", "-t 3 --top-k 40 --top-p 0.8"];
    let [unstated, ours, models, mixed] = flags.map(drawn);
    assert!(unstated == ours && ours != models && models != mixed);
    desk.write("model/generation_config.json", r#"{"do_sample": true, "temperature": 3, "top_k": 7, "top_p": 0.8}"#);
    assert_eq!(["", "--top-k 40"].map(drawn), [models, mixed]);
}

#[test]
fn the_context_ends_a_reply_or_refuses_a_prompt() {
    let (desk, prompt) = (Desk::new(), llm::expected("llama").chat.prompt_ids.len());
    let line = |context: usize| format!("run -m model --isq F32 -t 0 --context {context}");
    let reply = &desk.json(&line(prompt + 3), &["-p", QUESTION], "")[0];
    assert_eq!((ids(reply, "ids").len(), &reply["finish_reason"]), (3, &json!("length")));
    assert!(desk.run(&line(prompt + 3), &["-p", QUESTION], "").stderr.contains("`length`"));

    let refused = desk.run(&line(prompt - 2), &["-p", QUESTION], "");
    let counts = [prompt, prompt - 2].map(|count| refused.stderr.contains(&count.to_string()));
    assert_eq!((refused.code, counts), (Some(1), [true, true]), "{}", refused.stderr);
}

#[test]
fn a_converted_model_answers_alike_and_replaces_no_source() {
    let desk = Desk::new();
    assert_eq!(desk.run("convert -m model --isq F32 -o model.gguf", &[], "").code, Some(0));
    desk.refuses("convert -m model.gguf --isq Q8_0 model.gguf", &["being converted"]);
    desk.refuses("convert -m model --isq Q8_0 model/model.safetensors", &["being converted"]);
    desk.refuses("convert -m model.gguf model/model.safetensors", &["only a .gguf"]);
    desk.refuses("convert -m model --isq Q8_0 absent/model.gguf", &["absent/model.gguf"]);
    for model in ["model", "model.gguf"] {
        assert_eq!(ids(&desk.json(&greedy(model), &["-p", QUESTION], "")[0], "ids"), llm::expected("llama").chat.ids);
    }
}

#[test]
fn perplexity_is_transformers() {
    let desk = Desk::new();
    desk.write("text.txt", fs::read_to_string(ggml_test_support::fixture("llm/text.txt")).unwrap());
    let line = format!("perplexity -m model --isq F32 --context {} text.txt", llm::PERPLEXITY_CONTEXT);
    let ratio = desk.json(&line, &[], "")[0]["perplexity"].as_f64().unwrap() / llm::expected("llama").perplexity;
    assert!((ratio - 1.0).abs() < 1e-3, "{ratio}");
}

#[test]
fn bench_reports_both_speeds() {
    let report = &Desk::new().json("bench -m model --repeats 1", &[], "")[0];
    assert!(["prefill_tokens_per_s", "decode_tokens_per_s"].iter().all(|key| report[key].as_f64().unwrap() > 0.0));
}

#[test]
fn profiles_go_to_stderr() {
    for (line, tables) in [("bench -m model --repeats 1", 2), ("run -m model -p Hi --max-tokens 2", 1)] {
        let ran = Desk::new().run(line, &["--json", "--profile"], "");
        assert_eq!(
            (ran.code, ran.stdout.lines().count(), ran.stderr.matches("\nrope ").count()),
            (Some(0), 1, tables),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn bad_input_names_its_cause() {
    let desk = Desk::new();
    desk.write("short.txt", "Hi");
    desk.refuses("run -m absent.gguf -p Hi", &["absent.gguf"]);
    desk.refuses("run -m some/repo -p Hi", &["some/repo", "HF_HUB_OFFLINE"]);
    desk.refuses("run -m model -p Hi --isq HQQ4", &["HQQ4", "Q4_K"]);
    desk.refuses("run -m absent.gguf -p Hi --top-p 2", &["top"]);
    desk.refuses("run -m model --prompt=", &["empty"]);
    desk.refuses("run -m model -p Hi --device tpu", &["no tpu device", "CPU"]);
    desk.refuses("run -m model -p Hi --context 1000000000", &["iB", "available"]);
    desk.refuses("perplexity -m model absent.txt", &["absent.txt"]);
    desk.refuses("perplexity -m model -f short.txt", &["one context takes 512"]);
}

#[test]
fn the_cache_s_type_is_passed_on() {
    let desk = Desk::new();
    desk.write("text.txt", "Hello. ".repeat(200));
    for command in ["run -p Hi", "bench", "perplexity text.txt"] {
        desk.refuses(&format!("{command} -m model --cache-type Q4_0"), &["Q4_0", "F16"]);
    }
}
