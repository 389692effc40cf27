//! The key, other sites' pages, and the limits.

use std::io::Read;
use std::time::{Duration, Instant};

use ggml_serve::{Server, ServerOptions};

use crate::{CHAT, Running, SPEECH, TEXT, status_of};

fn server(change: impl FnOnce(&mut ServerOptions)) -> Running {
    let mut options = ServerOptions::default();
    change(&mut options);
    Running::new(Server::new(options).unwrap())
}

#[test]
fn the_key_guards_all_but_health_and_the_page() {
    let server = server(|options| options.api_key = Some("secret".into()));
    let status = |method, path, key| server.client.send(method, path, &[("authorization", key)], "").unwrap().status;
    let gets =
        ["/v1/models", "/v1/models/a/b", "/v1/audio/voices", "/api/chat", "/api/info", "/metrics", "/page/other.js"]
            .map(|path| ("GET", path));
    let posts = [CHAT, TEXT, SPEECH, "/v1/audio/conditional-prompt", "/v1/models"].map(|path| ("POST", path));
    for (method, path) in gets.into_iter().chain(posts) {
        server.client.send(method, path, &[], "").unwrap().fails(401, &["API key"]);
        assert_eq!(["Bearer secre", "Bearer secrets", "Basic secret"].map(|key| status(method, path, key)), [401; 3]);
        assert_ne!(status(method, path, "bearer secret"), 401);
    }
    assert_eq!(["/", "/page/main.js", "/health"].map(|path| server.client.get(path).status), [200; 3]);
}

#[test]
fn other_sites_are_refused_unless_they_are_allowed() {
    let server = server(|options| options.allowed_origins = vec!["https://Friend.test/".into()]);
    let send = |method, headers: &[_]| server.client.send(method, "/v1/models", headers, "").unwrap();
    let own = format!("http://{}", server.client.0);
    for headers in [
        &[("origin", "https://other.test")][..],
        &[("origin", "https://friend.test.other.test")],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", "null")],
        &[("sec-fetch-site", "cross-site")],
        &[("host", "rebound.test"), ("origin", "http://rebound.test")],
        &[("host", "rebound.test")],
    ] {
        for got in ["GET", "POST", "OPTIONS"].map(|method| send(method, headers)) {
            got.fails(403, &["--allow-origin"]);
            assert!(!got.headers.contains_key("access-control-allow-origin"));
        }
    }
    assert_eq!(send("GET", &[("origin", &own)]).status, 200);
    let asked =
        send("OPTIONS", &[("origin", "https://friend.test"), ("access-control-request-headers", "authorization")]);
    assert_eq!((asked.status, asked.headers["access-control-allow-headers"].as_bytes()), (204, &b"authorization"[..]));
    assert_eq!(
        send("GET", &[("origin", "https://friend.test")]).headers["access-control-allow-origin"],
        "https://friend.test"
    );
}

#[test]
fn large_bodies_and_slow_headers_are_refused_quickly() {
    let server = server(|options| options.header_timeout = Duration::from_secs(1));
    let start = format!("POST {CHAT} HTTP/1.1\r\nHost: localhost\r\n");
    assert_eq!(status_of(&mut server.client.open(&format!("{start}Content-Length: 8388609\r\n\r\n"))), 413);
    let chunked = format!("{start}Transfer-Encoding: chunked\r\n\r\n800001\r\n{}\r\n", " ".repeat(0x80_0001));
    assert_eq!(status_of(&mut server.client.open(&chunked)), 413);
    server.client.send("POST", CHAT, &[], &" ".repeat(20 << 20)).unwrap().fails(413, &["8 MiB"]);
    server.client.send("POST", CHAT, &[], &" ".repeat(8 << 20)).unwrap().fails(400, &["not JSON"]);

    let started = Instant::now();
    server.client.open(&start).read_to_end(&mut Vec::new()).unwrap();
    assert!((1..9).contains(&started.elapsed().as_secs()));
}
