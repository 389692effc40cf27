//! Requests that share runs.

use std::collections::BTreeMap;

use ggml_bert::{BertBatch, EmbedOptions, Event};
use ggml_common::{Batch, Error, RequestId};
use ggml_rs::Cancel;
use ggml_test_support::bert as tiny;

use crate::{assert_close, embedder};

type Outputs = BTreeMap<RequestId, Vec<Vec<f32>>>;

fn step(batch: &mut BertBatch) -> Outputs {
    let finished = |event| match event {
        Event::Finished(id, outputs) => (id, outputs),
        other => panic!("{other:?}"),
    };
    batch.step().unwrap().into_iter().map(finished).collect()
}

/// With the number of steps.
fn finish(batch: &mut BertBatch) -> (Outputs, usize) {
    let steps: Vec<_> = std::iter::from_fn(|| (!batch.is_idle()).then(|| step(batch))).collect();
    let count = steps.len();
    (steps.into_iter().flatten().collect(), count)
}

#[test]
fn a_short_request_passes_a_long_one_and_each_gets_its_own_vectors() {
    for model in ["mean", "cls"] {
        let (embedder, expected) = (embedder(model), tiny::expected(model));
        let request = |texts: &[String]| embedder.request(texts, &EmbedOptions::default()).unwrap();
        let mut batch = embedder.batch().unwrap();
        let long = batch.submit(&request(&[&expected.texts[..]; 12].concat())).unwrap();
        assert!(step(&mut batch).is_empty());
        let short = batch.submit(&request(&expected.texts[..1])).unwrap();
        let early: Outputs = (0..2).flat_map(|_| step(&mut batch)).collect();
        assert_eq!(early.keys().collect::<Vec<_>>(), [&short]);
        assert_close(&early[&short], &expected.outputs[..1]);
        assert_close(&finish(&mut batch).0[&long], &[&expected.outputs[..]; 12].concat());
    }
}

#[test]
fn a_long_text_is_not_starved_by_short_ones() {
    let (embedder, expected) = (embedder("cls"), tiny::expected("cls"));
    let mut batch = embedder.batch().unwrap();
    let mut submit =
        |texts: &[String]| batch.submit(&embedder.request(texts, &EmbedOptions::default()).unwrap()).unwrap();
    submit(&vec![expected.texts[0].clone(); 1000]);
    let long = submit(&expected.texts[expected.texts.len() - 1..]);
    assert!((0..2).any(|_| step(&mut batch).contains_key(&long)) && !batch.is_idle());
}

#[test]
fn short_texts_beside_a_long_one_cost_only_their_own_tokens() {
    let (embedder, long) = (embedder("mean"), "cat ".repeat(66));
    let texts = [vec![long.as_str()], vec!["cat"; 20]].concat();
    let (request, mut batch) = (embedder.request(texts, &EmbedOptions::default()).unwrap(), embedder.batch().unwrap());
    batch.submit(&request).unwrap();
    assert_eq!((request.tokens(), finish(&mut batch).1), (128, 1));
}

#[test]
fn a_cancelled_request_leaves_and_an_interrupted_step_loses_nothing() {
    let (embedder, expected) = (embedder("last"), tiny::expected("last"));
    let request = embedder.request(&[&expected.texts[..]; 4].concat(), &EmbedOptions::default()).unwrap();
    let mut batch = embedder.batch().unwrap();
    let [first, second] = [(); 2].map(|()| batch.submit(&request).unwrap());
    step(&mut batch);
    assert!(batch.cancel(first) && !batch.cancel(first));

    let cancel = Cancel::default();
    cancel.request();
    for error in cancel.watch(|| [batch.step().unwrap_err(), embedder.embed(&["cat"]).unwrap_err()]) {
        assert!(matches!(error, Error::Ggml(ggml_rs::Error::Cancelled)), "{error}");
    }
    let (outputs, _) = finish(&mut batch);
    assert_eq!(outputs.len(), 1);
    assert_close(&outputs[&second], &[&expected.outputs[..]; 4].concat());
}

#[test]
fn no_texts_give_no_vectors() {
    let embedder = embedder("mean");
    assert!(embedder.embed(&[""; 0]).unwrap().is_empty());
    assert!(embedder.batch().unwrap().step().unwrap().is_empty());
}

#[test]
fn threads_share_a_model() {
    let (embedder, expected) = (embedder("mean"), tiny::expected("mean"));
    std::thread::scope(|scope| {
        for skip in 0..4 {
            let (embedder, texts, outputs) = (&embedder, &expected.texts[skip..], &expected.outputs[skip..]);
            scope.spawn(move || (0..3).for_each(|_| _ = assert_close(&embedder.embed(texts).unwrap(), outputs)));
        }
    });
}
