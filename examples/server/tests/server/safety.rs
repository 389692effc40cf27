//! The key, other sites' pages, and the limits.

use std::io::{Read, Write};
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
    let posts =
        [CHAT, TEXT, SPEECH, "/v1/audio/conditional-prompt", "/v1/models", "/page/markdown"].map(|path| ("POST", path));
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
    assert_eq!((asked.status, asked.headers["access-control-allow-headers"].as_bytes()), (200, &b"authorization"[..]));
    assert_eq!(
        send("GET", &[("origin", "https://friend.test")]).headers["access-control-allow-origin"],
        "https://friend.test"
    );
}

#[test]
fn an_allowed_page_needs_no_key_to_ask_and_can_read_every_header_of_a_refusal() {
    let server = server(|options| (options.allowed_origins, options.api_key) = (vec!["*".into()], Some("key".into())));
    let send = |method| server.client.send(method, SPEECH, &[("origin", "https://any.test")], "").unwrap();
    let (asked, refused) = (send("OPTIONS"), send("POST"));
    assert!(asked.status == 200 && asked.headers["access-control-allow-methods"] == "GET,POST");
    refused.fails(401, &["API key"]);
    assert_eq!(refused.headers["access-control-allow-origin"], "https://any.test");
    assert_eq!(refused.headers["access-control-expose-headers"], "*");
    assert!(refused.headers["vary"].to_str().unwrap().contains("origin"));
}

#[test]
fn the_limit_on_headers_is_exact() {
    let server = server(|_| {});
    let status = |bytes: usize| {
        let start = "GET /health HTTP/1.1\r\nHost: localhost\r\nPadding: ";
        status_of(&mut server.client.open(&format!("{start}{}\r\n\r\n", "a".repeat(bytes - start.len() - 4))))
    };
    assert_eq!([65_536, 65_537, 100_000].map(status), [200, 431, 431]);
}

#[test]
fn bodies_in_flight_are_bounded_and_slow_senders_give_way() {
    let server = server(|_| {});
    let (client, mib) = (server.client, f64::from(1 << 20));
    let start = format!("POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", 8 << 20);
    let _silent: Vec<_> = (0..20).map(|_| client.open(&start)).collect();
    let mut stalled = Vec::new();
    for count in 1..=8 {
        stalled.push(client.open(&start));
        stalled[count - 1].write_all(&vec![b' '; (8 << 20) - 1]).unwrap();
        client.await_metric("http_body_bytes", 8.0 * mib * count as f64);
    }
    let post = |bytes| client.send("POST", CHAT, &[], &format!("{{}}{}", " ".repeat(bytes))).unwrap();
    post(1000).fails(404, &["--llm"]);
    assert_eq!(client.metric("http_body_bytes"), 64.0 * mib);

    post(1 << 20).fails(404, &["--llm"]);
    assert_eq!(status_of(&mut stalled[0]), 429);
    assert_eq!(client.metric("http_body_bytes"), 56.0 * mib);
    drop(stalled);
    client.await_metric("http_body_bytes", 0.0);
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
