//! Requests and files that must be refused, each with its cause.

use std::fmt::Debug;
use std::fs;

use ggml_bert::{EmbedOptions, Embedder, Input, MAX_TEXT_BYTES, Reranker};
use ggml_common::{Batch, Error, Result};
use ggml_rs::{HostTensor, Value};
use ggml_test_support::bert::{self as tiny, EMBEDDERS, RERANKER};
use ggml_test_support::llm::Gguf;
use ggml_test_support::write_safetensors;
use serde_json::json;

use crate::{Files, embedder, load_embedder, options, reranker};

#[track_caller]
fn fails(outcome: Result<impl Debug>, cause: &str) -> Error {
    let error = outcome.expect_err(cause);
    assert!(error.to_string().contains(cause), "`{cause}` is not in: {error}");
    error
}

#[test]
fn one_token_too_many_is_an_error_that_names_the_text() {
    let longer = |model| format!("{} cat", tiny::expected(model).texts.pop().unwrap());
    for model in EMBEDDERS {
        let (embedder, texts) = (embedder(model), ["cat".into(), longer(model)]);
        let most = embedder.max_tokens();
        let cause = format!("the input at index 1 has {} tokens, and the model takes at most {most}", most + 1);
        assert!(matches!(fails(embedder.embed(&texts), &cause), Error::TooLong { index: 1, .. }));
    }
    let (reranker, query) = (reranker(), tiny::expected(RERANKER).query);
    let error = fails(reranker.score(&query, &["", "", &longer(RERANKER)]), "document at index 2 has 257 tokens");
    assert!(matches!(error, Error::TooLong { index: 2, .. }));
    fails(reranker.score(&"cat ".repeat(254), &[""]), "has 257 tokens");
    fails(reranker.score(&" ".repeat(MAX_TEXT_BYTES + 1), &[""]), "the query has 262145 bytes");
}

#[test]
fn ids_of_another_tokeniser_are_refused() {
    let (embedder, ids) = (embedder("mean"), tiny::expected("mean").ids.remove(0));
    let request = |ids: &[u32]| embedder.request([Input::Ids(ids.into())], &EmbedOptions::default());
    let [cls, .., sep] = ids[..] else { panic!() };
    for foreign in [&ids[1..], &ids[..ids.len() - 1], &[], &[cls]] {
        fails(request(foreign), &format!("they start with {cls} ([CLS]) and end with {sep} ([SEP])"));
    }
    fails(request(&[cls, 9906, sep]), "and 9906 is not");
    fails(request(&[&[cls], &[1; 199][..], &[sep]].concat()), "has 201 tokens");
}

#[test]
fn a_request_must_suit_its_model() {
    let (mean, last) = (embedder("mean"), embedder("last"));
    for dimensions in [0, 65] {
        fails(
            mean.request(["cat"], &EmbedOptions::default().dimensions(dimensions)),
            "`dimensions` must be from 1 to 64",
        );
    }
    let request = mean.request(["cat"], &EmbedOptions::default()).unwrap();
    fails(last.run(&request), "another model");
    fails(reranker().batch().unwrap().submit(&request), "another model");
}

#[test]
fn a_model_for_the_other_task_is_refused() {
    let (embedder, reranker) = (Files::new("mean"), Files::new(RERANKER));
    for path in [Files::folder, Files::gguf] {
        fails(Reranker::load(path(&embedder), &options()), "no reranker");
        fails(Embedder::load(path(&reranker), &options()), "as a reranker does");
    }
    ggml_test_support::llm::write_folder("llama", &embedder.folder());
    ggml_test_support::llm::Gguf::new("llama").write(&embedder.gguf());
    fails(Embedder::load(embedder.folder(), &options()), "`model_type` is \"llama\"");
    fails(Embedder::load(embedder.gguf(), &options()), "`general.architecture` is \"llama\"");
}

#[test]
fn a_folder_s_unsupported_or_wrong_settings_are_named() {
    const POOLING: &str = "1_Pooling/config.json";
    const GENERAL: &str = "config_sentence_transformers.json";
    let cases = [
        ("config.json", "/hidden_act", json!("relu"), "`hidden_act` is \"relu\""),
        ("config.json", "", json!({"position_embedding_type": "alibi"}), "`position_embedding_type` is \"alibi\""),
        ("config.json", "", json!({"is_decoder": true}), "`is_decoder`"),
        ("config.json", "/num_attention_heads", json!(0), "`num_attention_heads` must be"),
        ("config.json", "/num_attention_heads", json!(5), "does not divide among 5 heads"),
        ("config.json", "/num_hidden_layers", json!(1u64 << 40), "`num_hidden_layers` must be"),
        ("config.json", "/num_hidden_layers", json!(1), "`encoder.layer.1."),
        ("config.json", "/num_hidden_layers", json!(3), "`encoder.layer.2."),
        ("config.json", "/intermediate_size", json!(128), "intermediate.dense.weight"),
        ("config.json", "/vocab_size", json!(50), "only 50 embeddings"),
        ("config.json", "/layer_norm_eps", json!(-1), "`layer_norm_eps`"),
        ("modules.json", "/2/type", json!("sentence_transformers.models.Dense"), "models.Dense"),
        ("modules.json", "/1/type", json!("custom.Pooling"), "custom.Pooling"),
        ("modules.json", "/1/path", json!("../model/1_Pooling"), "module 1"),
        ("modules.json", "/0/path", json!("0_Transformer"), "0_Transformer"),
        (POOLING, "/pooling_mode_max_tokens", json!(true), "[\"max_tokens\", \"mean_tokens\"]"),
        (POOLING, "", json!({"pooling_mode": "weightedmean"}), "weightedmean"),
        (POOLING, "", json!({"pooling_mode": ["cls", "mean"]}), "[\"cls\", \"mean\"]"),
        ("sentence_bert_config.json", "/max_seq_length", json!(1), "no room for a text"),
        (GENERAL, "", json!({"prompts": {"q": "query: "}, "default_prompt_name": "q"}), "`default_prompt_name`"),
        (GENERAL, "", json!({"truncate_dim": 32}), "`truncate_dim`"),
        ("tokenizer.json", "/model/type", json!("Unigram"), "the tokeniser is Unigram"),
        ("tokenizer.json", "/model/unk_token", json!("<unk>"), "\"<unk>\" is not a token"),
        ("tokenizer.json", "/model/continuing_subword_prefix", json!("@@"), "`continuing_subword_prefix`"),
        ("tokenizer.json", "/model/max_input_chars_per_word", json!(1 << 20), "`max_input_chars_per_word`"),
        ("tokenizer.json", "/post_processor/pair/3/Sequence/type_id", json!(0), "`post_processor`"),
        ("tokenizer.json", "/post_processor/special_tokens/[SEP]/ids/0", json!(5000), "[SEP] is 5000"),
        ("tokenizer_config.json", "/tokenizer_class", json!("BertJapaneseTokenizer"), "BertJapaneseTokenizer"),
    ];
    for (file, pointer, value, cause) in cases {
        let files = Files::new("mean");
        files.edit(file, |json| match value.as_object() {
            Some(more) => more.iter().for_each(|(key, value)| json[key] = value.clone()),
            None => *json.pointer_mut(pointer).unwrap() = value,
        });
        fails(Embedder::load(files.folder(), &options()), cause);
    }
    for (file, cause) in
        [("modules.json", "does not say how to pool"), (POOLING, "1_Pooling"), ("tokenizer.json", "tokenizer.json")]
    {
        let files = Files::new("mean");
        fs::remove_file(files.folder().join(file)).unwrap();
        fails(Embedder::load(files.folder(), &options()), cause);
    }
}

#[test]
fn a_gguf_s_unsupported_or_wrong_keys_are_named() {
    let files = Files::new("mean");
    for (key, value, cause) in [
        ("bert.pooling_type", None, "`bert.pooling_type` must say"),
        ("bert.pooling_type", Some(Value::U32(0)), "`bert.pooling_type` must say"),
        ("bert.attention.causal", Some(Value::Bool(true)), "`bert.attention.causal`"),
        ("bert.block_count", None, "`bert.block_count`"),
        ("bert.context_length", Some(Value::U32(512)), "position_embd.weight"),
        ("bert.attention.layer_norm_epsilon", Some(Value::F32(f32::NAN)), "layer_norm_epsilon"),
        ("tokenizer.ggml.model", Some(Value::String("t5".into())), "the tokeniser is \"t5\""),
        ("tokenizer.ggml.tokens", None, "tokenizer.ggml.tokens"),
        ("tokenizer.ggml.unknown_token_id", Some(Value::U32(u32::MAX)), "[UNK] is 4294967295"),
    ] {
        let mut gguf = tiny::gguf("mean");
        gguf.metadata.remove(key).unwrap();
        gguf.metadata.extend(value.map(|value| (key.into(), value)));
        gguf.write(&files.gguf());
        fails(Embedder::load(files.gguf(), &options()), cause);
    }
}

#[test]
fn a_reranker_needs_its_pooler_and_one_label() {
    let files = Files::new(RERANKER);
    let load = |change: &dyn Fn(&mut Gguf)| {
        let mut gguf = tiny::gguf(RERANKER);
        change(&mut gguf);
        gguf.write(&files.gguf());
        Reranker::load(files.gguf(), &options())
    };
    fails(load(&|gguf| gguf.tensors.retain(|name, _| !["cls.weight", "cls.bias"].contains(&&**name))), "BERT's pooler");
    let three = HostTensor::from_f32("cls.output.weight", [3, 64], &[0.5; 192]).unwrap();
    fails(load(&|gguf| _ = gguf.tensors.insert(three.name().into(), three.clone())), "3 labels");
    fails(
        load(&|gguf| _ = gguf.metadata.insert("tokenizer.ggml.token_type_count".into(), Value::U32(1))),
        "one token type",
    );
}

#[test]
fn damaged_weights_give_an_error_and_no_vector() {
    let (files, mut weights) = (Files::new("cls"), tiny::weights("cls"));
    let name = "encoder.layer.1.output.LayerNorm.bias";
    weights.insert(name.into(), HostTensor::from_f32(name, [48], &[f32::INFINITY; 48]).unwrap());
    write_safetensors(&files.folder().join("model.safetensors"), weights.values());
    fails(load_embedder(&files.folder()).embed(&["cat"]), "not finite");
}
