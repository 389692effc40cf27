//! Three published models, from the cases that `tests/slow.sh bert` makes.

use std::path::PathBuf;

use ggml_bert::{Embedder, Reranker};
use ggml_common::LoadOptions;
use ggml_rs::DType;
use ggml_test_support::bert::Expected;
use ggml_test_support::read_json;

use crate::options;
use crate::parity::{check_embedder, check_reranker};

/// Its folder, its GGUF and its reference's answers.
fn case(model: &str) -> ([PathBuf; 2], Expected) {
    let folder = PathBuf::from(std::env::var_os("GGML_BERT_CASES").expect("GGML_BERT_CASES is not set")).join(model);
    (["model", "model.gguf"].map(|name| folder.join(name)), read_json(&folder.join("expected.json")))
}

fn in_q8_0() -> LoadOptions {
    options().quantized(DType::Q8_0)
}

#[test]
#[ignore = "needs published weights: run tests/slow.sh bert"]
fn real_bert_embeddings_match_transformers() {
    for (model, max_tokens) in [("all-MiniLM-L6-v2", 256), ("e5-small-v2", 512)] {
        let (paths, expected) = case(model);
        for (path, max_tokens) in paths.iter().zip([max_tokens, 512]) {
            let embedder = Embedder::load(path, &options()).unwrap();
            assert_eq!(embedder.max_tokens(), max_tokens);
            println!("{}: error {:.1e}", path.display(), check_embedder(&embedder, &expected));
        }
        let vectors = Embedder::load(&paths[0], &in_q8_0()).unwrap().embed(&expected.texts).unwrap();
        let cosine = |(ours, theirs): (&Vec<f32>, _)| ours.iter().zip(theirs).map(|(a, b)| a * b).sum();
        let least = vectors.iter().zip(&expected.outputs).map(cosine).fold(1.0, f32::min);
        println!("{model} in Q8_0: least cosine {least:.4}");
        assert!(least > 0.995);
    }
}

#[test]
#[ignore = "needs published weights: run tests/slow.sh bert"]
fn real_bert_scores_match_transformers() {
    let (paths, expected) = case("ms-marco-MiniLM-L6-v2");
    for path in &paths {
        let error = check_reranker(&Reranker::load(path, &options()).unwrap(), &expected);
        println!("{}: error {error:.1e}", path.display());
    }
    let scores = Reranker::load(&paths[0], &in_q8_0()).unwrap().score(&expected.query, &expected.texts).unwrap();
    let error = ggml_test_support::max_error(&scores, &expected.outputs.concat());
    println!("ms-marco-MiniLM-L6-v2 in Q8_0: error {error:.3}");
    assert!(error < 0.2);
}
