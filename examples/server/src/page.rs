//! The page, whose files are in the program.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("../page/index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
    ("/page/main.js", SCRIPT, include_str!("../page/main.js")),
    ("/page/api.js", SCRIPT, include_str!("../page/api.js")),
    ("/page/chat.js", SCRIPT, include_str!("../page/chat.js")),
    ("/page/speech.js", SCRIPT, include_str!("../page/speech.js")),
    ("/page/talk.js", SCRIPT, include_str!("../page/talk.js")),
    ("/page/opus.js", SCRIPT, include_str!("../page/opus.js")),
    ("/page/microphone.js", SCRIPT, include_str!("../page/microphone.js")),
    ("/page/audio.js", SCRIPT, include_str!("../page/audio.js")),
];

/// Nothing comes from elsewhere, no inline script runs, and no other site may frame the page.
const POLICY: &str =
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(path, kind, content)| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, content)))
    })
}
