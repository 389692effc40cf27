//! Parses a reply's Markdown for the page, which gets a tree of elements and texts, and never markup or an attribute.
//!
//! An element is a list of its tag and its children, as in `["p", "Hello ", ["em", "you"]]`. A number among the children
//! is where a numbered list starts. HTML stays text, and so does the address of a link or an image.

use axum::routing::post;
use axum::{Json, Router};
use pulldown_cmark::{Event, LinkType, Options, Parser, Tag};
use serde_json::{Value, json};

use crate::body::Body;
use crate::error::{ApiError, ApiResult, blocking};
use crate::fields::Fields;

const OPTIONS: Options = Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH);
const MAX_BYTES: usize = 128 << 10;
/// Deeper elements give only their text, as JSON is written and read by recursion.
const MAX_DEPTH: usize = 24;

pub fn routes() -> Router {
    Router::new().route("/page/markdown", post(parse))
}

async fn parse(body: Body) -> ApiResult<Json<Vec<Value>>> {
    blocking(move || {
        let wrong = || ApiError::invalid("text", format!("must be a string of up to {MAX_BYTES} bytes"));
        let read = |text: &str| match text.len() {
            ..=MAX_BYTES => Ok(Json(children(&mut Parser::new_ext(text, OPTIONS), 0, "td"))),
            _ => Err(wrong()),
        };
        Fields::of(&body)?.required("text")?.text(read).ok_or_else(wrong)?
    })
    .await
}

/// Reads to the end of the element that is open. `cell` is the tag of a table's cell there.
fn children(events: &mut Parser, depth: usize, cell: &str) -> Vec<Value> {
    let mut nodes = Vec::new();
    let mut flattened = 0;
    while let Some(event) = events.next() {
        match event {
            Event::Start(_) if depth == MAX_DEPTH => flattened += 1,
            Event::Start(tag) => {
                let inside = children(events, depth + 1, if tag == Tag::TableHead { "th" } else { "td" });
                nodes.push(element(tag, cell, inside));
            }
            Event::End(_) if flattened == 0 => break,
            Event::End(_) => flattened -= 1,
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => nodes.push(json!(*text)),
            Event::Code(text) => nodes.push(json!(["code", *text])),
            Event::SoftBreak | Event::HardBreak => nodes.push(json!(["br"])),
            Event::Rule => nodes.push(json!(["hr"])),
            _ => {}
        }
    }
    nodes
}

fn element(tag: Tag, cell: &str, mut children: Vec<Value>) -> Value {
    let name = match tag {
        Tag::Heading { level, .. } => &level.to_string(),
        Tag::Paragraph => "p",
        Tag::BlockQuote(_) => "blockquote",
        Tag::CodeBlock(_) | Tag::HtmlBlock => "pre",
        Tag::List(None) => "ul",
        Tag::List(Some(start)) => {
            children.insert(0, start.into());
            "ol"
        }
        Tag::Item => "li",
        Tag::Table(_) => "table",
        Tag::TableHead | Tag::TableRow => "tr",
        Tag::TableCell => cell,
        Tag::Emphasis => "em",
        Tag::Strong => "strong",
        Tag::Strikethrough => "del",
        Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. } => "span",
        Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
            children.push(format!(" ({dest_url})").into());
            "span"
        }
        _ => "span",
    };
    [name.into()].into_iter().chain(children).collect::<Vec<Value>>().into()
}
