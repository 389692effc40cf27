//! `embed` and `rerank`.

use ggml_test_support::bert::{self, RERANKER};
use ggml_test_support::max_error;

use crate::Desk;

fn desk() -> Desk {
    let desk = Desk::new();
    for model in ["cls", RERANKER] {
        bert::write_folder(model, &desk.0.path().join(model));
    }
    desk
}

#[test]
fn embed_prints_a_vector_for_each_argument_or_line() {
    let (desk, expected) = (desk(), bert::expected("cls"));
    let texts: Vec<_> = expected.texts[..4].iter().map(String::as_str).collect();
    desk.write("texts", texts.join("\r\n"));
    let lines = texts.join("\n") + "\n";
    for (flags, more, stdin, width) in [
        ("", &texts[..], "", 48),
        ("", &[], &lines, 48),
        ("-f -", &[], &lines, 48),
        ("-f texts --dimensions 5", &[], "", 5),
    ] {
        let ran = desk.run(&format!("embed -m cls {flags}"), more, stdin);
        let vectors: Vec<Vec<f32>> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!((ran.code, vectors.len()), (Some(0), 4), "{}", ran.stderr);
        assert!(vectors.iter().zip(&expected.outputs).all(|(ours, theirs)| max_error(ours, &theirs[..width]) < 1e-4));
    }
}

#[test]
fn rerank_prints_the_best_first() {
    let (desk, expected) = (desk(), bert::expected(RERANKER));
    let (lines, scores) = (expected.texts[..5].join("\n"), expected.outputs[..5].concat());
    let mut order = [0, 1, 2, 3, 4];
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let ranking = desk.json("rerank -m rerank", &["--query", &expected.query], &lines);
    assert_eq!(ranking.len(), 5);
    for (ranked, index) in ranking.iter().zip(order) {
        assert!(ranked["index"] == index && ranked["text"] == expected.texts[index], "{ranked}");
        assert!((ranked["score"].as_f64().unwrap() as f32 - scores[index]).abs() < 1e-4);
    }
    let best = desk.run("rerank -m rerank --top-n 1", &["-q", &expected.query], &lines).stdout;
    let (score, rest) = best.split_once('\t').unwrap();
    assert!((score.parse::<f32>().unwrap() - scores[order[0]]).abs() < 2e-4);
    assert_eq!(rest, format!("{}\t{}\n", order[0], expected.texts[order[0]]));
}

#[test]
fn a_long_text_or_a_wrong_model_is_refused_and_nothing_is_printed() {
    let desk = desk();
    desk.write("long", format!("cat\n{}", "cat ".repeat(1099)));
    desk.refuses("embed -m cls -f long", &["index 1 has 1101 tokens", "1100"]);
    desk.refuses("rerank -m rerank -q cat -f long", &["index 1 has 1103 tokens", "256"]);
    desk.refuses("embed -m cls", &["there are no texts"]);
    desk.refuses("embed -m model cat", &["llama", "bert"]);
    desk.refuses("rerank -m cls -q cat dog", &["no reranker"]);
}
