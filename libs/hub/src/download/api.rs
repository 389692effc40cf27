//! The three requests that the Hub is sent: a repository's listing, a file's hash and size, and its bytes.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::http::{Method, StatusCode, Uri};

use super::hash::{Hash, is_commit};
use super::http::{Http, Response};
use super::retry::{Backoff, Failure};
use super::{Observer, Result, Settings, header};
use crate::name::is_contained;

const MAX_REDIRECTS: usize = 10;
const MAX_LISTING_BYTES: usize = 32 << 20;
const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_SEGMENT.remove(b'/');

/// Requests about one repository.
pub(super) struct Api<'a> {
    http: Http<'a>,
    repository: &'a str,
    settings: &'a Settings,
    observer: &'a dyn Observer,
    has_answered: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RetryPolicy {
    /// Nothing else will do, so failures are retried.
    Backoff,
    /// A cached copy can serve, so there is one short attempt.
    Once,
}

pub(super) struct Listing {
    pub(super) commit: String,
    pub(super) files: Vec<String>,
}

/// What the Hub says of a file.
pub(super) struct RemoteFile {
    pub(super) name: String,
    pub(super) commit: String,
    pub(super) hash: Hash,
    pub(super) size: u64,
}

impl<'a> Api<'a> {
    pub(super) fn new(repository: &'a str, settings: &'a Settings, observer: &'a dyn Observer) -> Self {
        Self { http: Http::new(settings, observer), repository, settings, observer, has_answered: Cell::new(false) }
    }

    pub(super) fn list(&self, revision: Option<&str>, policy: RetryPolicy) -> Result<Listing> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }

        let at = revision.map(|revision| format!("/revision/{}", utf8_percent_encode(revision, ESCAPED_IN_SEGMENT)));
        let path = format!("api/models/{}{}", self.repository, at.unwrap_or_default());
        self.retrying(policy, |timeout| {
            let response = self.follow(&Method::GET, &path, 0, timeout, |_| false)?;
            let mut json = Vec::new();
            while let Some(chunk) = response.chunk()? {
                json.extend(chunk);
                if json.len() > MAX_LISTING_BYTES {
                    return Err(Failure::fatal(format!("the list of files is over {} MiB", MAX_LISTING_BYTES >> 20)));
                }
            }
            let info = serde_json::from_slice::<Info>(&json).ok().filter(|info| is_commit(&info.sha));
            let info = info.ok_or_else(|| not_the_hub("is not a list of files"))?;
            let files = info.siblings.into_iter().map(|file| file.rfilename).filter(|file| is_contained(file));
            Ok(Listing { commit: info.sha, files: files.collect() })
        })
    }

    pub(super) fn describe(&self, revision: &str, file: &str, policy: RetryPolicy) -> Result<RemoteFile> {
        self.retrying(policy, |timeout| {
            // The first statement of each counts: a CDN's own ETag is some other hash.
            let (mut commit, mut etag, mut size) = (None, None, None);
            let last = self.follow(&Method::HEAD, &self.file_path(revision, file), 0, timeout, |response| {
                commit = commit.take().or(response.header("x-repo-commit").map(String::from));
                etag = etag.take().or(response.header("x-linked-etag").map(String::from));
                size = size.or(response.number("x-linked-size"));
                commit.is_some() && etag.is_some() && size.is_some()
            })?;
            let etag = etag.as_deref().or(last.header("etag")).unwrap_or_default();
            Ok(RemoteFile {
                name: file.into(),
                commit: commit.filter(|commit| is_commit(commit)).ok_or_else(|| not_the_hub("names no commit"))?,
                hash: Hash::parse(etag.trim_start_matches("W/").trim_matches('"'))
                    .ok_or_else(|| not_the_hub("has no hash to check the file by"))?,
                size: size.or(last.number("content-length")).ok_or_else(|| not_the_hub("gives no size"))?,
            })
        })
    }

    /// One attempt at the file's bytes from `start` on. The server may send them all instead.
    pub(super) fn open(&self, file: &RemoteFile, start: u64) -> Result<Response<'a>, Failure> {
        self.follow(&Method::GET, &self.file_path(&file.commit, &file.name), start, self.settings.timeout, |_| false)
    }

    /// The start of a weight file, up to the end of its header or a little further.
    pub(super) fn header(&self, file: &RemoteFile) -> Result<Vec<u8>> {
        self.retrying(RetryPolicy::Backoff, |_| header::read(&self.open(file, 0)?, file.size))
    }

    /// How many failures in a row end a request. A server that has never answered is most likely out of reach.
    pub(super) fn attempts(&self) -> u32 {
        if self.has_answered.get() { 6 } else { 3 }
    }

    fn file_path(&self, revision: &str, file: &str) -> String {
        let revision = utf8_percent_encode(revision, ESCAPED_IN_SEGMENT);
        format!("{}/resolve/{revision}/{}", self.repository, utf8_percent_encode(file, ESCAPED_IN_PATH))
    }

    fn retrying<T>(&self, policy: RetryPolicy, attempt: impl Fn(Duration) -> Result<T, Failure>) -> Result<T> {
        let is_once = policy == RetryPolicy::Once;
        let mut backoff = Backoff::new(self.settings.first_pause);
        loop {
            match attempt(if is_once { self.settings.update_timeout } else { self.settings.timeout }) {
                Ok(answer) => return Ok(answer),
                Err(failure) => backoff.wait(failure, if is_once { 1 } else { self.attempts() }, self.observer)?,
            }
        }
    }

    /// Follows redirects, up to a success or a response that `is_enough`.
    fn follow(
        &self,
        method: &Method,
        path: &str,
        start: u64,
        timeout: Duration,
        mut is_enough: impl FnMut(&Response) -> bool,
    ) -> Result<Response<'a>, Failure> {
        let url = format!("{}/{path}", self.settings.endpoint).parse::<Uri>().ok();
        let mut url = (url.filter(|url| matches!(url.scheme_str(), Some("http" | "https"))))
            .ok_or_else(|| Failure::fatal("HF_ENDPOINT is not a URL such as https://huggingface.co"))?;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.http.send(method.clone(), &url, start, timeout)?;
            self.has_answered.set(true);
            if !response.status.is_success() && !response.status.is_redirection() {
                return Err(self.refusal(&response));
            }
            if is_enough(&response) || response.status.is_success() {
                return Ok(response);
            }
            url = response.location(&url).ok_or_else(|| not_the_hub("redirects to nowhere"))?;
        }
        Err(not_the_hub("redirects without end"))
    }

    fn refusal(&self, response: &Response) -> Failure {
        let status = response.status;
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let advice = match self.settings.token {
                    Some(_) => "that your token is valid and has access to the model",
                    None => "set HF_TOKEN for a gated or private model",
                };
                Failure::fatal(format!("the server refused ({status}); check the name, and {advice}"))
            }
            StatusCode::NOT_FOUND => Failure::fatal(match response.header("x-error-code") {
                Some("RepoNotFound") => "there is no such repository",
                Some("RevisionNotFound") => "the repository has no such branch, tag or commit",
                Some("EntryNotFound") => "the repository has no such file",
                _ => "the server has no such repository, revision or file",
            }),
            _ if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                Failure::Transient { cause: format!("the server answered {status}"), wait: stated_wait(response) }
            }
            _ => Failure::fatal(format!("the server answered {status}")),
        }
    }
}

/// From `Retry-After`, in seconds or as a date, or else from the Hub's `RateLimit: "api";r=0;t=55`.
fn stated_wait(response: &Response) -> Option<Duration> {
    let until =
        || httpdate::parse_http_date(response.header("retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
    let reset = || {
        let limit = response.header("ratelimit").filter(|_| response.status == StatusCode::TOO_MANY_REQUESTS)?;
        limit.split(';').find_map(|field| field.trim().strip_prefix("t=")?.parse().ok())
    };
    response.number("retry-after").map(Duration::from_secs).or_else(until).or_else(|| reset().map(Duration::from_secs))
}

fn not_the_hub(problem: &str) -> Failure {
    Failure::fatal(format!("the server's answer {problem}; check HF_ENDPOINT and any proxy or login page in the way"))
}
