//! The server over HTTP, on small models. tests/server has the tests with OpenAI's client and a browser.

mod agents;
mod chat;
mod documents;
mod fairness;
mod load;
mod markdown;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(unix)]
mod program;
mod puppet;
mod realtime;
mod retrieval;
mod safety;
mod sampling;
mod speech;
mod talk;
mod transcription;
mod warnings;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ggml_models::llm::{Llm, RunOptions};
use ggml_models::{DType, Device, LoadOptions};
use ggml_serve::{Server, ServerOptions};
use serde_json::Value;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Error, HandshakeError, WebSocket};
use tokio_util::sync::CancellationToken;
use ureq::http::{HeaderMap, Request};

const CHAT: &str = "/v1/chat/completions";
const TEXT: &str = "/v1/completions";
const SPEECH: &str = "/v1/audio/speech";
const PATIENCE: Duration = Duration::from_secs(60);

fn tiny_llm(device: Device) -> Llm {
    let folder = tempfile::tempdir().unwrap();
    ggml_test_support::llm::write_folder("llama", folder.path());
    Llm::load(folder.path(), &LoadOptions::default().on(device).quantized(DType::F32)).unwrap()
}

fn chat_server(options: ServerOptions, run: &RunOptions) -> Running {
    Running::new(
        Server::new(options).unwrap().with_llm("owner/tiny", tiny_llm(ggml_test_support::device()), run).unwrap(),
    )
}

/// A server on a thread of this process.
struct Running {
    client: Client,
    stop: CancellationToken,
    thread: Option<JoinHandle<anyhow::Result<()>>>,
}

impl Running {
    fn new(server: Server) -> Self {
        let (listener, stop) = (TcpListener::bind("127.0.0.1:0").unwrap(), CancellationToken::new());
        listener.set_nonblocking(true).unwrap();
        let (client, stopped) = (Client(listener.local_addr().unwrap()), stop.clone().cancelled_owned());
        let thread = thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { server.serve(listener.try_into()?, stopped).await })
        });
        Self { client, stop, thread: Some(thread) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
        if !thread::panicking() {
            self.thread.take().unwrap().join().unwrap().unwrap();
        }
    }
}

#[derive(Clone, Copy)]
struct Client(SocketAddr);

struct Got {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Client {
    fn send(self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Result<Got, ureq::Error> {
        self.send_bytes(method, path, headers, body.as_bytes())
    }

    fn send_bytes(self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Got, ureq::Error> {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.0));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(PATIENCE));
        let (head, mut body) = config.build().new_agent().run(request.body(body).unwrap())?.into_parts();
        Ok(Got { status: head.status.as_u16(), headers: head.headers, body: body.read_to_vec()? })
    }

    fn get(self, path: &str) -> Got {
        self.send("GET", path, &[], "").unwrap()
    }

    fn post(self, path: &str, body: &Value) -> Got {
        self.send("POST", path, &[], &body.to_string()).unwrap()
    }

    fn open(self, start: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(start.as_bytes()).unwrap();
        stream
    }

    /// An error is the status of a refusal.
    fn upgrade(self, path: &str, headers: &[(&'static str, &str)]) -> Result<WebSocket<TcpStream>, u16> {
        let mut request = format!("ws://{}{path}", self.0).into_client_request().unwrap();
        headers.iter().for_each(|&(name, value)| _ = request.headers_mut().insert(name, value.parse().unwrap()));
        let stream = self.open("");
        stream.set_nodelay(true).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(socket),
            Err(HandshakeError::Failure(Error::Http(response))) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    /// Sends a request, and reads nothing.
    fn begin(self, path: &str, body: &Value) -> TcpStream {
        let body = body.to_string();
        self.open(&format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
    }

    /// `name` may go on with labels.
    fn metric(self, name: &str) -> f64 {
        let text = String::from_utf8(self.get("/metrics").body).unwrap();
        let is_wanted =
            |line: &&str| line.strip_prefix(&format!("ggml_{name}")).is_some_and(|rest| rest.starts_with(['{', ' ']));
        let line = text.lines().find(is_wanted).expect(name);
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    #[track_caller]
    fn await_metric(self, name: &str, value: f64) {
        wait_until(|| self.metric(name) == value);
    }
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

fn status_of(stream: &mut TcpStream) -> u16 {
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

impl Got {
    #[track_caller]
    fn ok(self) -> Vec<u8> {
        assert_eq!(self.status, 200, "{}", String::from_utf8_lossy(&self.body));
        self.body
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_slice(&self.ok()).unwrap()
    }

    /// `[DONE]` becomes null.
    #[track_caller]
    fn events(self) -> Vec<Value> {
        let text = String::from_utf8(self.ok()).unwrap();
        let event = |data| if data == "[DONE]" { Value::Null } else { serde_json::from_str(data).unwrap() };
        text.split_terminator("\n\n").map(|block| event(block.strip_prefix("data: ").unwrap())).collect()
    }

    /// Asserts an error in OpenAI's shape, whose message has each of `causes`.
    #[track_caller]
    fn fails(&self, status: u16, causes: &[&str]) {
        let text = String::from_utf8_lossy(&self.body);
        assert_eq!(self.status, status, "{text:.300}");
        let error = serde_json::from_str::<Value>(&text).unwrap()["error"].take();
        assert!(["type", "param", "code"].iter().all(|key| error.get(key).is_some()), "{text}");
        assert!(causes.iter().all(|cause| error["message"].as_str().unwrap().contains(cause)), "{causes:?}: {text}");
    }
}

/// `base` with the fields of `more`.
fn with(base: &Value, more: Value) -> Value {
    let mut all = base.clone();
    all.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    all
}
