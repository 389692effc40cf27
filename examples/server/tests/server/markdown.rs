//! The trees from which the page shows replies.

use ggml_serve::{Server, ServerOptions};
use serde_json::{Value, json};

use crate::Running;

fn tree(text: &str) -> Value {
    let server = Running::new(Server::new(ServerOptions::default()).unwrap());
    server.client.post("/page/markdown", &json!({"text": text})).json()
}

#[test]
fn blocks_nest_and_addresses_and_html_stay_text() {
    assert_eq!(tree("3. *a*\n   `b`"), json!([["ol", 3, ["li", ["em", "a"], ["br"], ["code", "b"]]]]));
    assert_eq!(tree("|a|\n|-|\n|b|"), json!([["table", ["tr", ["th", "a"]], ["tr", ["td", "b"]]]]));
    assert_eq!(tree("![a](b)<i>"), json!([["p", ["span", "a", " (b)"], "<i>"]]));
}

#[test]
fn any_depth_keeps_its_text_and_what_follows() {
    let nodes = tree(&format!("{} deep\n\nafter", ">".repeat(100_000)));
    assert_eq!(nodes.pointer(&format!("/0{}", "/1".repeat(24))), Some(&json!("deep")));
    assert_eq!(nodes[1], json!(["p", "after"]));
}
