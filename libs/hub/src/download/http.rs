//! HTTP requests that can be cancelled at any moment.
//!
//! Name lookups and socket reads block, so each request runs on a thread of its own that touches no file. One that is
//! left behind ends at its next read or timeout.

use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use ureq::Agent;
use ureq::http::{HeaderMap, Method, Request, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use super::retry::Failure;
use super::{Error, Observer, POLL, Settings};

const CHUNK_BYTES: usize = 1 << 17;
const CHUNKS_IN_FLIGHT: usize = 16;

pub(super) struct Http<'a> {
    agent: Agent,
    settings: &'a Settings,
    observer: &'a dyn Observer,
}

pub(super) struct Response<'a> {
    pub(super) status: StatusCode,
    headers: HeaderMap,
    body: Channel<'a, Vec<u8>>,
}

/// What a request's thread sends.
struct Channel<'a, T> {
    receiver: Receiver<Result<T, ureq::Error>>,
    timeout: Duration,
    observer: &'a dyn Observer,
}

impl<'a> Http<'a> {
    pub(super) fn new(settings: &'a Settings, observer: &'a dyn Observer) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc takes far longer to compile")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
        // The caller follows redirects, since the Hub states a file's hash in the redirect to its CDN.
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(ureq::Proxy::try_from_env().filter(|_| settings.proxies))
            .user_agent(concat!("ggml-rs/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0);
        Self { agent: config.build().into(), settings, observer }
    }

    /// One exchange, which asks for the body from byte `start` on.
    pub(super) fn send(
        &self,
        method: Method,
        url: &Uri,
        start: u64,
        timeout: Duration,
    ) -> Result<Response<'a>, Failure> {
        if self.settings.offline {
            return Err(Error::Offline.into());
        }
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = self.settings.token.as_ref().filter(|_| self.is_endpoint(url)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let request = request.body(()).map_err(|_| Failure::fatal("the Hugging Face token is not plain text"))?;
        let request = (self.agent.configure_request(request))
            .timeout_connect(Some(timeout))
            .timeout_per_read(Some(timeout))
            .timeout_per_write(Some(timeout))
            .build();

        let agent = self.agent.clone();
        let observer = self.observer;
        let (head_sender, head) = sync_channel(1);
        let (body_sender, body) = sync_channel(CHUNKS_IN_FLIGHT);
        let exchange = move || match agent.run(request) {
            Ok(response) => {
                let (parts, body) = response.into_parts();
                let _ = head_sender.send(Ok(parts));
                forward(body.into_reader(), &body_sender);
            }
            Err(error) => drop(head_sender.send(Err(error))),
        };
        thread::Builder::new().spawn(exchange).map_err(|error| Failure::fatal(format!("no thread starts: {error}")))?;
        let head = Channel { receiver: head, timeout, observer }.receive()?;
        Ok(Response { status: head.status, headers: head.headers, body: Channel { receiver: body, timeout, observer } })
    }

    fn is_endpoint(&self, url: &Uri) -> bool {
        let endpoint = self.settings.endpoint.parse::<Uri>();
        endpoint.is_ok_and(|endpoint| endpoint.scheme() == url.scheme() && endpoint.authority() == url.authority())
    }
}

/// Sends the body in chunks, and then an empty one.
fn forward(mut body: impl Read, sender: &SyncSender<Result<Vec<u8>, ureq::Error>>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let chunk = match body.read(&mut buffer) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            read => read.map(|count| buffer[..count].to_vec()).map_err(ureq::Error::from),
        };
        let is_last = !chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty());
        if sender.send(chunk).is_err() || is_last {
            return;
        }
    }
}

impl Response<'_> {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        self.header(name)?.parse().ok()
    }

    /// The next piece of the body, or `None` at its end.
    pub(super) fn chunk(&self) -> Result<Option<Vec<u8>>, Failure> {
        Ok(Some(self.body.receive()?).filter(|chunk| !chunk.is_empty()))
    }

    /// Where a redirect from `url` leads.
    pub(super) fn location(&self, url: &Uri) -> Option<Uri> {
        let location = self.header("location")?;
        let scheme = url.scheme()?;
        let authority = url.authority()?;
        let target = match location {
            _ if location.starts_with("https://") || location.starts_with("http://") => location.into(),
            _ if location.starts_with("//") => format!("{scheme}:{location}"),
            _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
            _ => format!("{scheme}://{authority}{}/{location}", url.path().rsplit_once('/')?.0),
        };
        target.parse().ok()
    }
}

impl<T> Channel<'_, T> {
    fn receive(&self) -> Result<T, Failure> {
        let error = loop {
            self.observer.check()?;
            match self.receiver.recv_timeout(POLL) {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(error)) => break error,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Failure::fatal("the HTTP client failed")),
            }
        };
        Err(match error {
            ureq::Error::Timeout(_) => {
                Failure::transient(format!("the server sent nothing for {} s", self.timeout.as_secs_f32()))
            }
            ureq::Error::Io(cause) => Failure::transient(format!("the connection failed: {cause}")),
            other => Failure::transient(format!("the connection failed: {other}")),
        })
    }
}
