use std::fs;

use ggml_rs::testing::{StrictDevice, StrictOptions};
use ggml_test_support::write_safetensors;
use serde_json::json;

use super::*;

#[test]
fn the_three_files_may_be_anywhere() {
    let (folder, mut options) = (folder(Kind::Moshi), options());
    let moved = |from: &str, to: &str| {
        fs::rename(folder.path().join(from), folder.path().join(to)).unwrap();
        folder.path().join(to)
    };
    let (weights, mimi, tokenizer) =
        (moved("model.safetensors", "a"), moved(tiny::MIMI, "b"), moved(tiny::TOKENIZER, "c"));
    assert_fails(Moshi::load(folder.path(), &options), "there is no model.safetensors or model.q8.gguf");
    assert_fails(Moshi::load(&weights, &options), "give Mimi's path");
    options.mimi = Some(mimi.clone());
    assert_fails(Moshi::load(&weights, &options), "give the tokeniser's path");
    options.tokenizer = Some(mimi.clone());
    assert_fails(Moshi::load(&weights, &options), "not a SentencePiece model");
    options.tokenizer = Some(fixture("moshi/other.model"));
    assert_fails(Moshi::load(&weights, &options), "it has 150 pieces, and the model 400");
    options.tokenizer = Some(tokenizer);
    assert_fails(Moshi::load(&mimi, &options), "not Moshi's weights");
    assert!(!Moshi::load(&weights, &options).unwrap().takes_prompts());

    let config = json!({"moshi_name": "a", "mimi_name": "b", "tokenizer_name": "c", "model_type": "personaplex",
        "num_heads": 2, "depformer_num_heads": 2, "delays": [0, 0, 2, 2, 2, 2, 2, 2, 2, 0, 2, 2, 2, 2, 2, 2, 2]});
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let model = Moshi::load(folder.path(), &super::options()).unwrap();
    assert_eq!((model.takes_prompts(), model.model.config.delay, model.model.config.context), (true, 2, 2999));
}

#[test]
fn wrong_settings_and_tensors_are_named() {
    let folder = folder(Kind::Moshi);
    let wrong = [
        ("num_heads", json!(null), "set `num_heads` in config.json"),
        ("depformer_num_heads", json!(u64::MAX), "set `depformer_num_heads`"),
        ("context", json!(1u64 << 40), "it must be from 2 to 65536"),
        ("max_period", json!(0), "max_period"),
        ("delays", json!([0, 1]), "delays must be"),
        ("lm_gen_config", json!({"temp": -1}), "lm_gen_config, `audio_temperature` must be"),
        ("model_type", json!("hibiki"), "only moshi and personaplex"),
        ("conditioners", json!({"description": {}}), "conditioners"),
        ("mimi_name", json!("../other"), "not the name of a file in this folder"),
    ];
    for (key, value, words) in wrong {
        let mut config = json!({"num_heads": 2, "depformer_num_heads": 2});
        config[key] = value;
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        assert_fails(Moshi::load(folder.path(), &options()), words);
    }
    tiny::write_config(folder.path(), 12);
    assert_fails(Moshi::load(folder.path(), &MoshiOptions { acoustic_delay: Some(5), ..options() }), "from 0 to 4");
    let weights = tiny::weights(Kind::Moshi);
    for (missing, words) in [("emb.15.weight", "hears 15 codebooks"), ("out_norm.alpha", "`out_norm.alpha` is missing")]
    {
        write_safetensors(&folder.path().join("model.safetensors"), weights.values().filter(|it| it.name() != missing));
        assert_fails(Moshi::load(folder.path(), &options()), words);
    }
}

#[test]
fn the_config_gives_the_sampling_that_a_call_leaves_unset() {
    let folder = folder(Kind::Moshi);
    let said = |generation: serde_json::Value, call: &CallOptions| {
        let config = json!({"num_heads": 2, "depformer_num_heads": 2, "context": 12, "lm_gen_config": generation});
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        let mut call = Moshi::load(folder.path(), &options()).unwrap().call(call).unwrap();
        let reply = call.push(&[0.0; 5 * FRAME_SAMPLES]).unwrap();
        (reply.text, reply.samples)
    };
    let seeded = CallOptions { text_seed: Some(1), audio_seed: Some(2), ..CallOptions::default() };
    let with = |text_temperature, text_topk, audio_temperature, audio_topk| {
        said(json!({}), &CallOptions { text_temperature, text_topk, audio_temperature, audio_topk, ..seeded.clone() })
    };
    let stated = json!({"temp_text": 2.0, "top_k_text": 90, "temp": 0.3, "top_k": 4});
    assert!(said(json!({}), &seeded) == with(0.7, 25, 0.8, 250));
    assert!(said(stated.clone(), &seeded) == with(2.0, 90, 0.3, 4));
    assert!(said(stated, &CallOptions { audio_topk: 250, ..seeded.clone() }) == with(2.0, 90, 0.3, 250));
    assert!(said(json!({"use_sampling": false}), &seeded) == with(0.0, 25, 0.0, 250));
    assert!(with(2.0, 90, 0.3, 4) != with(0.7, 25, 0.8, 250));
}

#[test]
fn calls_that_would_not_fit_are_refused_before_anything_is_allocated() {
    let (strict, folder) = (StrictDevice::new(StrictOptions::default().budget(64 << 20)).unwrap(), folder(Kind::Moshi));
    tiny::write_config(folder.path(), 65_536);
    let model = Moshi::load(folder.path(), &LoadOptions::default().on(strict.device()).into()).unwrap();
    let before = strict.counts().allocations;
    assert_fails(model.batch(&BatchOptions::new(8)), "Moshi's memory of 8 calls needs");
    assert_eq!(strict.counts().allocations, before);
}

#[test]
fn a_frame_reads_every_matrix_but_the_embeddings() {
    let weights = tiny::weights(Kind::Wider);
    let matrices = weights.values().filter(|tensor| tensor.shape().len() == 2 && !tensor.name().contains("emb"));
    let (values, model) = (matrices.map(|tensor| tensor.bytes().len() as u64 / 4).sum::<u64>(), load(Kind::Wider));
    let bytes = [None, Some(DType::BF16), Some(DType::Q8_0)].map(|dtype| model.frame_bytes(dtype).unwrap());
    assert_eq!(bytes, [4 * values, 2 * values, values / 32 * 34]);
}
