//! Ids, vectors and scores are transformers'.

use ggml_bert::{EmbedOptions, Embedder, Input, Pooling, Reranker};
use ggml_rs::DType;
use ggml_test_support::bert::{self as tiny, EMBEDDERS, Expected, RERANKER};
use ggml_test_support::snr_db;
use serde_json::json;

use crate::{Files, assert_close, embedder, load_embedder, options, reranker, unit};

/// Alone, together, and together in the other order. Gives the largest error.
#[track_caller]
fn check_outputs(texts: &[String], expected: &[Vec<f32>], run: impl Fn(&[String]) -> Vec<Vec<f32>>) -> f32 {
    let alone: Vec<_> = texts.chunks(1).flat_map(&run).collect();
    let mut reversed = run(&texts.iter().rev().cloned().collect::<Vec<_>>());
    reversed.reverse();
    [alone, run(texts), reversed].iter().map(|outputs| assert_close(outputs, expected)).fold(0.0, f32::max)
}

#[track_caller]
pub fn check_embedder(embedder: &Embedder, expected: &Expected) -> f32 {
    let request = embedder.request(&expected.texts, &EmbedOptions::default()).unwrap();
    assert_eq!(request.ids().collect::<Vec<_>>(), expected.ids);
    assert_eq!(request.tokens(), expected.ids.concat().len());
    check_outputs(&expected.texts, &expected.outputs, |texts| embedder.embed(texts).unwrap())
}

#[track_caller]
pub fn check_reranker(reranker: &Reranker, expected: &Expected) -> f32 {
    assert_eq!(reranker.request(&expected.query, &expected.texts).unwrap().ids().collect::<Vec<_>>(), expected.ids);
    assert_eq!(reranker.max_tokens(), expected.ids.last().unwrap().len());
    let score = |texts: &[String]| reranker.score(&expected.query, texts).unwrap().chunks(1).map(Vec::from).collect();
    check_outputs(&expected.texts, &expected.outputs, score)
}

#[test]
fn a_folder_gives_its_own_pooling_normalisation_and_length() {
    let settings = [(Pooling::Mean, true, 200, 64), (Pooling::Cls, false, 1100, 48), (Pooling::Last, true, 256, 64)];
    for (model, settings) in EMBEDDERS.into_iter().zip(settings) {
        let own = embedder(model);
        assert_eq!((own.pooling(), own.normalizes(), own.max_tokens(), own.dimensions()), settings);
        check_embedder(&own, &tiny::expected(model));
    }
}

#[test]
fn a_gguf_gives_the_same_vectors_at_unit_length() {
    for (model, positions) in EMBEDDERS.into_iter().zip([256, 1120, 256]) {
        let (embedder, mut expected) = (load_embedder(&Files::new(model).gguf()), tiny::expected(model));
        expected.outputs = expected.outputs.iter().map(|vector| unit(vector)).collect();
        assert_eq!(embedder.max_tokens(), positions);
        check_embedder(&embedder, &expected);
    }
}

#[test]
fn a_reranker_gives_transformers_logits_from_both_formats() {
    let files = Files::new(RERANKER);
    for path in [files.folder(), files.folder().join("model.safetensors"), files.gguf()] {
        check_reranker(&Reranker::load(path, &options()).unwrap(), &tiny::expected(RERANKER));
    }
}

#[test]
fn a_ranking_has_each_document_once_and_the_best_first() {
    let expected = tiny::expected(RERANKER);
    let ranking = reranker().rank(&expected.query, &expected.texts).unwrap();
    assert!(ranking.is_sorted_by(|a, b| a.score >= b.score));
    let mut scores = vec![Vec::new(); expected.texts.len()];
    ranking.iter().for_each(|ranked| scores[ranked.index].push(ranked.score));
    assert_close(&scores, &expected.outputs);
}

#[test]
fn text_cannot_spell_a_control_token() {
    let files = Files::new("cls");
    // Without BERT's pre-tokeniser, which cuts at brackets, `[SEP]` reaches the vocabulary whole.
    files.edit("tokenizer.json", |file| file["pre_tokenizer"] = json!({"type": "WhitespaceSplit"}));
    files.edit("tokenizer_config.json", |config| config["tokenizer_class"] = json!("PreTrainedTokenizerFast"));
    for path in [files.folder(), files.gguf()] {
        let request = load_embedder(&path).request(["a [SEP] [CLS] b"], &EmbedOptions::default()).unwrap();
        let [cls, pieces @ .., sep] = request.ids().next().unwrap() else { panic!() };
        assert!(pieces.len() >= 4 && !pieces.contains(cls) && !pieces.contains(sep), "{pieces:?}");
    }
}

#[test]
fn each_file_that_can_ask_for_lower_case_is_heeded() {
    let (cased, lower) = (tiny::expected("cls"), tiny::expected("mean"));
    assert_ne!(cased.ids[0], lower.ids[0]);
    for name in ["sentence_bert_config.json", "tokenizer_config.json"] {
        let files = Files::new("cls");
        files.edit(name, |config| config["do_lower_case"] = json!(true));
        let request = load_embedder(&files.folder()).request(&cased.texts[..1], &EmbedOptions::default()).unwrap();
        assert_eq!(request.ids().next().unwrap(), lower.ids[0], "{name}");
    }
}

#[test]
fn the_model_s_own_ids_stand_for_their_text() {
    let (embedder, expected) = (embedder("mean"), tiny::expected("mean"));
    let request = embedder.request(expected.ids.into_iter().map(Input::Ids), &EmbedOptions::default()).unwrap();
    assert_close(&embedder.run(&request).unwrap(), &expected.outputs);
}

#[test]
fn fewer_dimensions_are_the_first_ones_and_are_normalised_if_the_model_is() {
    for (model, finish) in [("mean", unit as fn(&[f32]) -> _), ("cls", <[f32]>::to_vec)] {
        let (embedder, expected) = (embedder(model), tiny::expected(model));
        let request = embedder.request(&expected.texts, &EmbedOptions::default().dimensions(20)).unwrap();
        let shortened: Vec<_> = expected.outputs.iter().map(|vector| finish(&vector[..20])).collect();
        assert_close(&embedder.run(&request).unwrap(), &shortened);
    }
}

#[test]
fn quantising_on_load_costs_what_the_type_should() {
    let (files, expected) = (Files::new("mean"), tiny::expected("mean"));
    for (dtype, decibels) in [(DType::F16, 50.0..90.0), (DType::Q8_0, 30.0..60.0), (DType::Q4_0, 12.0..35.0)] {
        for path in [files.folder(), files.gguf()] {
            let vectors = Embedder::load(path, &options().quantized(dtype)).unwrap().embed(&expected.texts).unwrap();
            let snr = snr_db(&vectors.concat(), &expected.outputs.concat());
            assert!(decibels.contains(&snr), "{dtype} is at {snr:.1} dB");
        }
    }
}
