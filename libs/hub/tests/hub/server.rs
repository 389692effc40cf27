//! What the client tells a server, and what it believes of one.

use ggml_test_support::hub::Fault;

use crate::{Desk, GGUF, WEIGHTS, always, weights};

#[test]
fn the_token_goes_to_the_hub_and_not_to_its_cdn() {
    let mut desk = Desk::new();
    desk.hub.commit("a/b", "main", [("model.safetensors", weights(1)), ("config.json", b"{}".into())]);
    desk.settings.token = Some("hf_secret".into());
    desk.fetch("a/b").unwrap();
    assert_eq!((desk.hub.seen(WEIGHTS).len(), desk.hub.seen("GET /api/resolve-cache").len()), (1, 1));
    for seen in desk.hub.seen("") {
        let expected = (!seen.line.contains("/cdn/")).then_some("Bearer hf_secret");
        assert_eq!(seen.authorization.as_deref(), expected, "{}", seen.line);
    }
}

#[test]
fn a_renamed_repository_is_followed() {
    let desk = Desk::with_gguf();
    desk.hub.rename("a/old", "a/b");
    desk.gives("a/old", &weights(1));
}

#[test]
fn refusals_are_explained_and_not_retried() {
    let desk = Desk::with_gguf();
    desk.refuses("a/private", "set HF_TOKEN");
    desk.refuses("a/b/other.gguf", "no such file");
    desk.refuses("a/b:Q2_K", "no Q2_K GGUF; it has m.gguf");
    assert_eq!(desk.hub.seen("").len(), 3);
    desk.hub.fail("", always(Fault::status(302, "Location: again\r\n")));
    desk.refuses(GGUF, "redirects without end");
}

#[test]
fn nothing_that_the_server_says_leads_out_of_the_cache() {
    let desk = Desk::with_gguf();
    let hex = "1".repeat(40);
    for (commit, etag, cause) in [("../../../../x", &*hex, "names no commit"), (&hex, "../../../../x", "no hash")] {
        desk.hub.fail("HEAD", [Fault::status(200, &format!("X-Repo-Commit: {commit}\r\nETag: \"{etag}\"\r\n"))]);
        desk.refuses(GGUF, cause);
    }
    desk.hub.fail("GET", [Fault::Answer(200, String::new(), r#"{"sha": "../../x", "siblings": []}"#.into())]);
    desk.refuses("a/b", "not a list of files");
    for file in ["../../../../../x.gguf", "/x.gguf", "..\\x.gguf", "C:x.gguf", ".. /x.gguf"] {
        desk.hub.commit("a/b", "main", [(file, vec![1])]);
        desk.refuses("a/b", "has no safetensors, GGUF or ONNX model");
    }
    assert_eq!(desk.home.path().read_dir().unwrap().count(), 0);
}
