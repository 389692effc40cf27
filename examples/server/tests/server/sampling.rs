//! A field that a request leaves out has the value that the model's files ask for, and all routes have one range for it.

use std::fs;
use std::path::Path;

use ggml_models::llm::{Llm, RunOptions};
use ggml_models::{DType, LoadOptions, TtsOptions, load_tts};
use ggml_serve::{Server, ServerOptions, SpeechOptions};
use ggml_test_support::device;
use ggml_test_support::dia::Case;
use serde_json::{Value, json};

use crate::{Running, SPEECH, TEXT, chat_server, puppet, with};

/// `serve` loads the model in `folder`, first as it is and then with a `generation_config.json` that states `stated`.
/// `ask` gives a server's answer to a request with some more fields.
#[track_caller]
fn assert_defaults<T: PartialEq>(
    folder: &Path,
    stated: &Value,
    serve: impl Fn() -> Running,
    ask: impl Fn(&Running, &Value) -> T,
) -> Running {
    let plain = serve();
    fs::write(folder.join("generation_config.json"), stated.to_string()).unwrap();
    let stating = serve();
    let usual = ask(&stating, &json!({}));
    assert!(usual == ask(&plain, stated));
    for explicit in [json!({"temperature": 1}), json!({"top_k": 0}), json!({"top_p": 1})] {
        let answer = ask(&stating, &explicit);
        assert!(answer != usual && answer == ask(&plain, &with(stated, explicit.clone())), "{explicit}");
    }
    stating
}

#[test]
fn a_language_model_samples_as_its_files_ask_unless_the_request_says_otherwise() {
    let folder = tempfile::tempdir().unwrap();
    ggml_test_support::llm::write_folder("llama", folder.path());
    let serve = || {
        let llm = Llm::load(folder.path(), &LoadOptions::default().on(device()).quantized(DType::F32)).unwrap();
        let server = Server::new(ServerOptions::default()).unwrap();
        Running::new(server.with_llm("tiny", llm, &RunOptions::default().context(256)).unwrap())
    };
    let seeded = json!({"prompt": [5], "seed": 1, "max_tokens": 40, "ignore_eos": true});
    let ask = |server: &Running, more: &Value| {
        server.client.post(TEXT, &with(&seeded, more.clone())).json()["choices"][0]["text"].take()
    };
    let stated = json!({"temperature": 1.9, "top_k": 20, "top_p": 0.8, "repetition_penalty": 1.5});
    let server = assert_defaults(folder.path(), &stated, serve, ask);
    let listed = server.client.get("/v1/models/tiny").json();
    assert_eq!(listed["model_defaults"], json!(["temperature", "top_k", "top_p", "repetition_penalty"]));
}

#[test]
fn dia_samples_as_its_files_ask_unless_the_request_says_otherwise() {
    let folder = tempfile::tempdir().unwrap();
    let case = Case::write("june", folder.path());
    let mut options = TtsOptions::default();
    (options.load.device, options.dac) = (Some(device()), Some(case.dac.clone()));
    let serve = || {
        let server = Server::new(ServerOptions::default()).unwrap();
        Running::new(
            server.with_tts("tiny", load_tts(&case.dia, &options).unwrap(), &SpeechOptions::default()).unwrap(),
        )
    };
    let seeded = json!({"input": "[S1] Hi", "seed": 1, "max_tokens": 30, "response_format": "pcm"});
    let ask = |server: &Running, more: &Value| server.client.post(SPEECH, &with(&seeded, more.clone())).ok();
    assert_defaults(&case.dia, &json!({"temperature": 1.8, "top_k": 10, "top_p": 0.9}), serve, ask);
}

#[test]
fn text_and_speech_take_the_same_values_and_refuse_in_the_same_words() {
    let text = chat_server(ServerOptions::default(), &RunOptions::default());
    let (speech, _) = puppet::server(ServerOptions::default(), 1);
    for (server, route, ask) in
        [(text, TEXT, json!({"prompt": [5], "max_tokens": 2})), (speech, SPEECH, puppet::act("Hi"))]
    {
        let post = |more: Value| server.client.post(route, &with(&ask, more));
        post(json!({"temperature": 20, "top_p": 0, "repetition_penalty": 0.001})).ok();
        post(json!({"top_p": 1.5})).fails(400, &["`top_p` must be from 0 to 1, not 1.5"]);
        post(json!({"repetition_penalty": 0})).fails(400, &["`repetition_penalty` must be a finite number above 0"]);
        post(json!({"temperature": f32::MIN})).fails(400, &["`temperature` must be a finite number, 0 or more"]);
    }
}
