//! Embeddings and reranking.

use ggml_test_support::bert::{self, RERANKER};
use ggml_test_support::max_error;

use super::*;

impl Model {
    pub(super) fn bert(name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        bert::write_folder(name, folder.path());
        Self { path: c_path(folder.path()), codec: None, folder }
    }

    pub(super) fn embedder(&self) -> Owned<gm_embedder> {
        Owned::new(gm_embedder_free, |out| unsafe { gm_embedder_load(self.path.as_ptr(), &self.options(&cpu()), out) })
    }

    pub(super) fn reranker(&self) -> Owned<gm_reranker> {
        Owned::new(gm_reranker_free, |out| unsafe { gm_reranker_load(self.path.as_ptr(), &self.options(&cpu()), out) })
    }
}

/// Lends `call` the texts, and room for `floats` that starts as NaN.
fn with_room(
    texts: &[String],
    floats: usize,
    call: impl FnOnce(*const *const c_char, *mut f32) -> gm_status,
) -> (gm_status, Vec<f32>) {
    let texts: Vec<_> = texts.iter().map(|text| CString::new(&**text).unwrap()).collect();
    let (pointers, mut room) = (Vec::from_iter(texts.iter().map(|text| text.as_ptr())), vec![f32::NAN; floats]);
    (call(pointers.as_ptr(), room.as_mut_ptr()), room)
}

fn raised() -> Owned<gm_cancel> {
    let cancel = new_cancel();
    ok(unsafe { gm_cancel_request(cancel.0) });
    cancel
}

#[test]
fn vectors_are_transformers_and_a_failure_leaves_zeros() {
    let (embedder, expected) = (Model::bert("cls").embedder(), bert::expected("cls"));
    let mut info: gm_embedder_info = blank();
    ok(unsafe { gm_embedder_describe(embedder.0, &mut info) });
    assert_eq!((&*string(info.pooling), info.dimensions, info.max_tokens, info.normalizes), ("cls", 48, 1100, 0));

    let embed = |texts: &[String], options: *const gm_embed_options, floats| {
        with_room(texts, floats, |inputs, room| unsafe {
            gm_embed(embedder.0, inputs, texts.len(), options, room, floats)
        })
    };
    let texts = &expected.texts[..4];
    let shortening = gm_embed_options { dimensions: 10, ..blank() };
    for (options, width) in [(null(), 48), (&raw const shortening, 10)] {
        let (status, vectors) = embed(texts, options, 4 * width + 1);
        ok(status);
        let wanted = expected.outputs[..4].iter().flat_map(|vector| &vector[..width]).chain([&0.0]);
        assert!(max_error(&vectors, &wanted.copied().collect::<Vec<_>>()) < 1e-4);
    }
    ok(unsafe { gm_embed(embedder.0, null(), 0, null(), null_mut(), 0) });

    let cancel = raised();
    for (texts, options, status, cause) in [
        (texts, blank(), GM_ERROR_ARGUMENT, "`capacity` is 191, for 4 vectors of 48 floats"),
        (&["cat".into(), "cat ".repeat(1099)], blank(), GM_ERROR_REQUEST, "index 1 has 1101 tokens"),
        (&texts[..1], gm_embed_options { dimensions: 49, ..blank() }, GM_ERROR_REQUEST, "`dimensions`"),
        (&texts[..1], gm_embed_options { cancel: cancel.0, ..blank() }, GM_ERROR_CANCELLED, "cancelled"),
    ] {
        let (given, vectors) = embed(texts, &options, 191);
        fails(given, status, cause);
        assert_eq!(vectors, [0.0; 191]);
    }
}

#[test]
fn scores_are_transformers_in_the_documents_order() {
    let (reranker, expected) = (Model::bert(RERANKER).reranker(), bert::expected(RERANKER));
    let mut info: gm_reranker_info = blank();
    ok(unsafe { gm_reranker_describe(reranker.0, &mut info) });
    assert_eq!(info.max_tokens, 256);

    let (query, cancel) = (CString::new(expected.query).unwrap(), raised());
    let rerank = |options| {
        with_room(&expected.texts[..4], 4, |texts, room| unsafe {
            gm_rerank(reranker.0, query.as_ptr(), texts, 4, options, room)
        })
    };
    let (status, scores) = rerank(null());
    ok(status);
    assert!(max_error(&scores, &expected.outputs[..4].concat()) < 1e-4);
    assert_eq!(rerank(&gm_rerank_options { cancel: cancel.0, ..blank() }), (GM_ERROR_CANCELLED, vec![0.0; 4]));
}
