//! What a client hears of text that was not spoken.

use ggml_serve::ServerOptions;
use serde_json::{Value, json};

use crate::puppet::{self, act};
use crate::{Got, SPEECH, with};

pub fn warnings_of(got: &Got) -> Vec<String> {
    serde_json::from_str(got.headers["x-warnings"].to_str().unwrap()).unwrap()
}

#[test]
fn the_header_has_what_is_known_when_the_response_begins_and_keeps_it_as_text() {
    let (server, _) = puppet::server(ServerOptions::default(), 1);
    let early = "a\r\nSet-Cookie: b\0\u{7f}\"\\, 你好 🎉";
    let ask = act(&format!("warn|{early}"));
    let post = |more: Value| server.client.post(SPEECH, &with(&ask, more));

    let streamed = post(json!({}));
    assert!(warnings_of(&streamed) == [early] && !streamed.headers.contains_key("set-cookie"));
    assert_eq!(warnings_of(&post(json!({"stream": false}))), [early, "late"]);
    let events = post(json!({"stream_format": "sse"}));
    assert_eq!(warnings_of(&events), [early]);
    assert_eq!(events.events().pop().unwrap()["warnings"], json!([early, "late"]));
    assert!(!server.client.post(SPEECH, &act("Hello.")).headers.contains_key("x-warnings"));
}

#[test]
fn the_header_is_bounded_and_counts_what_it_leaves_out() {
    let (server, _) = puppet::server(ServerOptions::default(), 1);
    for (warning, count) in [("🎉".repeat(2000), 2), ("🎉".into(), 2000)] {
        let got = server.client.post(SPEECH, &act(&format!("warn{}", format!("|{warning}").repeat(count))));
        let warnings = warnings_of(&got);
        let (last, shown) = warnings.split_last().unwrap();
        assert!(got.headers["x-warnings"].len() <= 2048 && shown[0].starts_with('🎉'));
        assert_eq!(*last, format!("and {} more", count - shown.len()));
    }
}
