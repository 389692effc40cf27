//! `/v1/embeddings` and `/v1/rerank`.

use base64::prelude::{BASE64_STANDARD, Engine};
use ggml_models::bert::{Embedder, Reranker};
use ggml_models::{Device, LoadOptions};
use ggml_serve::{Server, ServerOptions};
use ggml_test_support::bert::{self, RERANKER};
use ggml_test_support::max_error;
use serde_json::{Value, json};

use crate::{Running, wait_until, with};

const EMBED: &str = "/v1/embeddings";
const RERANK: &str = "/v1/rerank";

fn load<M>(model: &str, load: fn(std::path::PathBuf, &LoadOptions) -> ggml_models::Result<M>) -> M {
    let folder = tempfile::tempdir().unwrap();
    bert::write_folder(model, folder.path());
    load(folder.path().into(), &LoadOptions::default().on(Device::cpu().unwrap().with_threads(1))).unwrap()
}

fn embedding(model: &str, options: ServerOptions) -> Server {
    Server::new(options).unwrap().with_embedder("owner/embed", load(model, Embedder::load)).unwrap()
}

fn both(options: ServerOptions) -> Running {
    Running::new(embedding("mean", options).with_reranker("owner/rerank", load(RERANKER, Reranker::load)).unwrap())
}

/// End to end, from either encoding.
fn vectors(answer: &Value) -> Vec<f32> {
    let vector = |(index, item): (usize, &Value)| -> Vec<f32> {
        assert!(item["index"] == index && item["object"] == "embedding");
        match item["embedding"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap()) {
            Some(bytes) => bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
            None => serde_json::from_value(item["embedding"].clone()).unwrap(),
        }
    };
    answer["data"].as_array().unwrap().iter().enumerate().flat_map(vector).collect()
}

#[test]
fn every_form_of_input_gives_transformers_vectors() {
    let (server, expected) = (both(ServerOptions::default()), bert::expected("mean"));
    let all = expected.texts.len();
    for (input, count) in [
        (json!(expected.texts), all),
        (json!(expected.ids), all),
        (json!(expected.texts[0]), 1),
        (json!(expected.ids[0]), 1),
    ] {
        for format in [json!(null), json!("float"), json!("base64")] {
            let answer = server.client.post(EMBED, &json!({"input": input, "encoding_format": format})).json();
            assert!(max_error(&vectors(&answer), &expected.outputs[..count].concat()) < 1e-4);
            assert_eq!(answer["data"][0]["embedding"].is_string(), format == "base64");
            let tokens = expected.ids[..count].concat().len();
            assert_eq!(answer["usage"], json!({"prompt_tokens": tokens, "total_tokens": tokens}));
            assert_eq!([&answer["object"], &answer["model"]], ["list", "owner/embed"]);
        }
    }
    let got = server.client.post(EMBED, &json!({"input": expected.texts[0], "dimensions": 2, "user": "me"}));
    assert_eq!(got.headers["x-ignored-fields"], "user");
    let [x, y, ..] = expected.outputs[0][..] else { panic!() };
    assert!(max_error(&vectors(&got.json()), &[x / x.hypot(y), y / x.hypot(y)]) < 1e-4);
}

#[test]
fn documents_come_back_best_first_with_transformers_scores() {
    let (server, expected) = (both(ServerOptions::default()), bert::expected(RERANKER));
    let scores = expected.outputs.concat();
    let mut order: Vec<_> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let objects: Value = expected.texts.iter().map(|text| json!({"text": text})).collect();
    let base = json!({"model": "owner/rerank", "query": expected.query, "documents": expected.texts});
    for (more, count) in [
        (json!({}), scores.len()),
        (json!({"top_n": 1000}), scores.len()),
        (json!({"top_n": 3, "documents": objects, "return_documents": true}), 3),
    ] {
        let answer = server.client.post(RERANK, &with(&base, more)).json();
        let results = answer["results"].as_array().unwrap();
        assert_eq!((results.len(), &answer["usage"]["total_tokens"]), (count, &json!(expected.ids.concat().len())));
        for (result, &index) in results.iter().zip(&order) {
            assert_eq!(result["index"], index);
            assert!((result["relevance_score"].as_f64().unwrap() as f32 - scores[index]).abs() < 1e-4);
            assert_eq!(result.get("document"), (count == 3).then(|| &objects[index]));
        }
    }
}

#[test]
fn a_wrong_request_is_refused_with_its_cause() {
    let server = both(ServerOptions::default());
    let (embed, rerank) = (json!({"input": "cat"}), json!({"query": "cat", "documents": ["dog"]}));
    let long = "cat ".repeat(300);
    for (route, more, status, cause) in [
        (EMBED, json!({"input": null}), 400, "`input` is required"),
        (EMBED, json!({"input": []}), 400, "`input` is an empty list"),
        (EMBED, json!({"input": 7}), 400, "`input` must be"),
        (EMBED, json!({"input": ["cat", null]}), 400, "`input` must be"),
        (EMBED, json!({"input": [1, -2]}), 400, "`input` must be"),
        (EMBED, json!({"input": vec![""; 2049]}), 400, "the limit is 2048"),
        (EMBED, json!({"input": ["cat", long]}), 400, "index 1 has 302 tokens, and the model takes at most 200"),
        (EMBED, json!({"input": " ".repeat(1 << 20)}), 400, "1048576 bytes"),
        (EMBED, json!({"input": "a".repeat(8 << 20)}), 413, "8 MiB"),
        (EMBED, json!({"input": [[13, 40]]}), 400, "check_embedding_ctx_length=False"),
        (EMBED, json!({"dimensions": 65}), 400, "`dimensions` must be a whole number from 1 to 64"),
        (EMBED, json!({"encoding_format": "int8"}), 400, "`encoding_format`"),
        (EMBED, json!({"truncate": true}), 400, "`truncate` is not supported"),
        (EMBED, json!({"model": "text-embedding-3-small"}), 404, "owner/embed"),
        (EMBED, json!({"model": "owner/rerank"}), 404, "owner/embed"),
        (RERANK, json!({"query": ["cat"]}), 400, "`query` must be a string"),
        (RERANK, json!({"documents": "dog"}), 400, "`documents` must be a list"),
        (RERANK, json!({"documents": [{"image": "x"}]}), 400, "`documents` must hold"),
        (RERANK, json!({"documents": ["dog", long]}), 400, "index 1 has 304 tokens, and the model takes at most 256"),
        (RERANK, json!({"top_n": 0}), 400, "`top_n`"),
        (RERANK, json!({"max_tokens_per_doc": 9}), 400, "`max_tokens_per_doc` is not supported"),
    ] {
        let got = server.client.post(route, &with(if route == EMBED { &embed } else { &rerank }, more));
        got.fails(status, &[cause]);
        let code = serde_json::from_slice::<Value>(&got.body).unwrap()["error"]["code"].take();
        assert_eq!(code == "context_length_exceeded", cause.contains("index") || cause.contains("bytes"), "{cause}");
    }
    let alone = Running::new(embedding("mean", ServerOptions::default()));
    alone.client.post(RERANK, &rerank).fails(404, &["without --rerank"]);
}

#[test]
fn both_routes_need_the_key_and_refuse_other_sites() {
    let mut options = ServerOptions::default();
    options.api_key = Some("key".into());
    let (server, key) = (both(options), ("authorization", "Bearer key"));
    for (route, body) in [(EMBED, r#"{"input": "a"}"#), (RERANK, r#"{"query": "a", "documents": ["b"]}"#)] {
        let status = |headers: &[_]| server.client.send("POST", route, headers, body).unwrap().status;
        assert_eq!([status(&[]), status(&[key, ("origin", "https://example.com")]), status(&[key])], [401, 403, 200]);
    }
}

#[test]
fn a_full_queue_answers_429_and_clients_that_hang_up_end_their_work() {
    let mut options = ServerOptions::default();
    options.queue = 0;
    let (server, expected) = (Running::new(embedding("cls", options)), bert::expected("cls"));
    let (client, short) = (server.client, json!({"input": expected.texts[0]}));
    // Each text is a step of its own.
    let long = json!({"input": vec![expected.ids.last(); 100]});
    let mut streams = vec![client.begin(EMBED, &long)];
    client.await_metric("jobs_running", 1.0);
    assert!(max_error(&vectors(&client.post(EMBED, &short).json()), &expected.outputs[0]) < 1e-4);
    assert_eq!(client.metric("jobs_finished_total"), 1.0);

    streams.extend((1..16).map(|_| client.begin(EMBED, &long)));
    wait_until(|| client.metric("jobs_running") == 16.0);
    client.post(EMBED, &short).fails(429, &["the queue is full"]);
    drop(streams);
    client.await_metric("jobs_cancelled_total", 16.0);
    client.await_metric("jobs_running", 0.0);
    assert!(client.metric("steps_total") < 800.0);
    client.post(EMBED, &short).ok();
}

#[test]
#[cfg(unix)]
fn the_program_starts_with_either_model_alone() {
    use crate::program::{command, log_of, start, terminate};

    for (model, task, route, body) in [
        ("mean", "embed", EMBED, json!({"model": "mean", "input": "cat"})),
        (RERANKER, "rerank", RERANK, json!({"model": RERANKER, "query": "cat", "documents": ["dog"]})),
    ] {
        let (mut command, folder) = command(&format!("--{task} {model}.gguf --{task}-isq Q8_0"));
        bert::gguf(model).write(&folder.path().join(format!("{model}.gguf")));
        let (process, client) = start(&mut command, "http");
        let [models, health, answer] = [client.get("/v1/models"), client.get("/health"), client.post(route, &body)];
        terminate(&process);
        log_of(process);
        let models = models.json()["data"].take();
        assert_eq!((models.as_array().unwrap().len(), health.status, answer.status), (1, 200, 200));
        assert!(models[0]["id"] == model && models[0]["task"] == task && models[0]["max_tokens"] == 256, "{models}");
    }
}
