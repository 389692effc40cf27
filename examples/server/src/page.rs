//! The page, whose files are in the program.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;

macro_rules! scripts {
    ($($name:literal),*) => {
        &[$((concat!("/page/", $name, ".js"), SCRIPT, include_str!(concat!("../page/", $name, ".js")))),*]
    };
}

/// A path, a media type and the content.
type File = (&'static str, &'static str, &'static str);

const SCRIPT: &str = "text/javascript; charset=utf-8";
const DOCUMENTS: &[File] = &[
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
];
#[rustfmt::skip]
const SCRIPTS: &[File] = scripts![
    "activity", "api", "assistant", "audio", "call", "chat", "clipboard", "dom", "main", "markdown", "microphone",
    "moshi", "opus", "parts", "recorder", "server", "speech", "state", "talk", "transcribe", "voices"
];

/// Nothing comes from elsewhere, no inline script runs, no string becomes markup, and no other site may frame the page.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    DOCUMENTS.iter().chain(SCRIPTS).fold(Router::new(), |router, &(path, kind, content)| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, content)))
    })
}
