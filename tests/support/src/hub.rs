//! A mock of the Hugging Face Hub on loopback, with its CDN on another port, and faults on request.
//!
//! As on the Hub, a small file redirects within the site, and weights redirect to the CDN.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

/// A server that runs until the tests end.
pub struct MockHub {
    /// The value for `HF_ENDPOINT`.
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

/// What goes wrong with one answer.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The connection closes after this many bytes of the body.
    Cut(usize),
    /// The server falls silent after this many bytes of the body.
    Stall(usize),
    /// A MiB in the middle of the body is zeros, or its second half if it is small.
    Zeroed,
    /// The whole file comes in spite of `Range`.
    NoRange,
    /// This answer comes instead: a status, header lines that each end in CRLF, and a body.
    Answer(u16, String, String),
}

/// A request that the mock received.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Such as `GET /a/b/resolve/main/c`.
    pub line: String,
    /// Where its `Range` starts, or zero.
    pub start: usize,
    /// Its `Authorization`.
    pub authorization: Option<String>,
}

#[derive(Default)]
struct State {
    cdn: String,
    /// By repository and commit.
    trees: BTreeMap<(String, String), BTreeMap<String, Vec<u8>>>,
    /// By repository and branch.
    branches: BTreeMap<(String, String), String>,
    renamed: BTreeMap<String, String>,
    faulty_prefix: String,
    faults: VecDeque<Fault>,
    seen: Vec<Seen>,
}

struct Answer {
    status: u16,
    headers: String,
    body: Vec<u8>,
}

impl MockHub {
    /// Starts one that has no repository.
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let [endpoint, cdn] = [(); 2].map(|()| {
            let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), state.clone());
            let url = format!("http://{}", listener.local_addr().unwrap());
            thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    let state = state.clone();
                    thread::spawn(move || serve(client, &state));
                }
            });
            url
        });
        state.lock().unwrap().cdn = cdn;
        Self { endpoint, state }
    }

    /// Moves `branch` to a new commit that has just these files, and gives its hash.
    pub fn commit<'f>(&self, repo: &str, branch: &str, files: impl IntoIterator<Item = (&'f str, Vec<u8>)>) -> String {
        let mut state = self.state.lock().unwrap();
        let commit = format!("{:040x}", state.trees.len() + 1);
        let files = files.into_iter().map(|(name, bytes)| (name.into(), bytes)).collect();
        state.trees.insert((repo.into(), commit.clone()), files);
        state.branches.insert((repo.into(), branch.into()), commit.clone());
        commit
    }

    /// Redirects requests for the repository `old` to `new`.
    pub fn rename(&self, old: &str, new: &str) {
        self.state.lock().unwrap().renamed.insert(old.into(), new.into());
    }

    /// The next requests whose lines start with `prefix` meet these faults, one each, in place of any earlier plan.
    ///
    /// Weights are sent for `GET /cdn`, other files for `GET /api/resolve-cache`, and listings for `GET /api/models`.
    pub fn fail(&self, prefix: &str, faults: impl IntoIterator<Item = Fault>) {
        let mut state = self.state.lock().unwrap();
        state.faulty_prefix = prefix.into();
        state.faults = faults.into_iter().collect();
    }

    /// The requests so far whose lines start with `prefix`.
    pub fn seen(&self, prefix: &str) -> Vec<Seen> {
        self.state.lock().unwrap().seen.iter().filter(|seen| seen.line.starts_with(prefix)).cloned().collect()
    }
}

impl Fault {
    /// An answer with no body.
    pub fn status(status: u16, headers: &str) -> Self {
        Self::Answer(status, headers.into(), String::new())
    }
}

fn serve(mut client: TcpStream, state: &Mutex<State>) {
    let head: Vec<_> = BufReader::new(&client).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).map(String::from);
    let Some([method, target, _]) = head.first().and_then(|l| <[_; 3]>::try_from(Vec::from_iter(l.split(' '))).ok())
    else {
        return;
    };
    // A proxy is sent the whole URL.
    let path = target.strip_prefix("http://").map_or(target, |url| &url[url.find('/').unwrap()..]);
    let start = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
    let line = format!("{method} {path}");

    let mut state = state.lock().unwrap();
    let fault = if line.starts_with(&state.faulty_prefix) { state.faults.pop_front() } else { None };
    state.seen.push(Seen { line, start, authorization: header("authorization: ") });
    let Answer { status, headers, mut body } = match fault.clone() {
        Some(Fault::Answer(status, headers, body)) => Answer { status, headers, body: body.into() },
        Some(Fault::NoRange) => state.answer(path, 0),
        _ => state.answer(path, start),
    };
    drop(state);

    let length = body.len();
    match fault {
        _ if method == "HEAD" => body.clear(),
        Some(Fault::Cut(count) | Fault::Stall(count)) => body.truncate(count),
        Some(Fault::Zeroed) => body[length / 2..length.min(length / 2 + (1 << 20))].fill(0),
        _ => {}
    }
    let framing = if headers.contains("chunked") { String::new() } else { format!("Content-Length: {length}\r\n") };
    let head = format!("HTTP/1.1 {status} Mock\r\n{headers}{framing}Connection: close\r\n\r\n");
    let _ = client.write_all(&[head.as_bytes(), &body].concat());
    if let Some(Fault::Stall(_)) = fault {
        let _ = client.read(&mut [0]);
    }
}

impl State {
    fn answer(&self, path: &str, start: usize) -> Answer {
        let empty = |status, headers| Answer { status, headers, body: Vec::new() };
        let (route, owner, repo, revision, file) = match path[1..].split('/').collect::<Vec<_>>()[..] {
            ["api", "models", owner, repo] => ("list", owner, repo, "main", String::new()),
            ["api", "models", owner, repo, "revision", revision] => ("list", owner, repo, revision, String::new()),
            ["api", "resolve-cache", owner, repo, commit, ref file @ ..]
            | ["cdn", owner, repo, commit, ref file @ ..] => ("send", owner, repo, commit, file.join("/")),
            [owner, repo, "resolve", revision, ref file @ ..] => ("resolve", owner, repo, revision, file.join("/")),
            _ => return empty(404, String::new()),
        };
        let (repo, revision) = (format!("{owner}/{repo}"), revision.replace("%2F", "/"));
        if let Some(new) = self.renamed.get(&repo) {
            return empty(307, format!("Location: {}\r\n", path.replacen(&repo, new, 1)));
        }
        // The Hub does not reveal whether a private repository exists.
        if self.trees.keys().all(|(known, _)| *known != repo) {
            return empty(401, "X-Error-Code: RepoNotFound\r\n".into());
        }
        let commit = self.branches.get(&(repo.clone(), revision.clone())).unwrap_or(&revision);
        let Some(tree) = self.trees.get(&(repo.clone(), commit.clone())) else {
            return empty(404, "X-Error-Code: RevisionNotFound\r\n".into());
        };
        if route == "list" {
            let siblings: Vec<_> = tree.keys().map(|name| serde_json::json!({"rfilename": name})).collect();
            let body = serde_json::json!({"id": repo, "sha": commit, "siblings": siblings}).to_string().into();
            return Answer { status: 200, headers: String::new(), body };
        }
        let Some(bytes) = tree.get(&file.replace("%20", " ")) else {
            return empty(404, "X-Error-Code: EntryNotFound\r\n".into());
        };
        let size = bytes.len();
        if route == "send" {
            let range = format!("Content-Range: bytes {start}-{}/{size}\r\n", size.saturating_sub(1));
            let (status, range) = if start > 0 { (206, range.as_str()) } else { (200, "") };
            // A CDN's ETag is not the file's hash.
            return Answer { status, headers: format!("ETag: \"{:064}\"\r\n{range}", 0), body: bytes[start..].into() };
        }
        let headers = format!("X-Repo-Commit: {commit}\r\nX-Linked-Etag: \"{}\"\r\n", blob_name(&file, bytes));
        if is_lfs(&file) {
            empty(
                302,
                format!("{headers}X-Linked-Size: {size}\r\nLocation: {}/cdn/{repo}/{commit}/{file}\r\n", self.cdn),
            )
        } else {
            empty(307, format!("{headers}Location: /api/resolve-cache/{repo}/{commit}/{file}\r\n"))
        }
    }
}

fn is_lfs(file: &str) -> bool {
    !file.ends_with(".json")
}

/// The hash that the Hub gives a file, which is also its name among a cache's blobs.
pub fn blob_name(file: &str, bytes: &[u8]) -> String {
    let hash = if is_lfs(file) {
        digest(&SHA256, bytes)
    } else {
        digest(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat())
    };
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat()
}
