//! The client against a mock of the Hub.

mod damage;
mod offline;
mod server;
mod settings;
mod transfers;

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use ggml_hub::{Error, Name, Observer, Settings};
use ggml_test_support::hub::{Fault, MockHub};
use tempfile::TempDir;

const GGUF: &str = "a/b/m.gguf";
/// The requests for a GGUF's or a safetensors file's bytes.
const WEIGHTS: &str = "GET /cdn";
const SIZE: usize = 3 << 20;

/// A Hub and an empty cache.
struct Desk {
    hub: MockHub,
    home: TempDir,
    settings: Settings,
}

/// Cancels once its closure says so, given the bytes that were last reported.
struct Until<F>(Cell<u64>, F);

impl<F: Fn(u64) -> bool> Observer for Until<F> {
    fn progress(&self, done: u64, total: u64) {
        assert!(done <= total);
        self.0.set(done);
    }

    fn is_cancelled(&self) -> bool {
        self.1(self.0.get())
    }
}

impl Desk {
    fn new() -> Self {
        let hub = MockHub::start();
        let home = tempfile::tempdir().unwrap();
        let mut settings = Settings::from_variables(home.path().into(), |_| None);
        settings.endpoint.clone_from(&hub.endpoint);
        settings.proxies = false;
        settings.first_pause = Duration::from_millis(1);
        Self { hub, home, settings }
    }

    /// The Hub has [`GGUF`], which holds `weights(1)`.
    fn with_gguf() -> Self {
        let desk = Self::new();
        desk.hub.commit("a/b", "main", [("m.gguf", weights(1))]);
        desk
    }

    fn fetch_until(&self, name: &str, stop: impl Fn(u64) -> bool) -> Result<PathBuf, Error> {
        ggml_hub::fetch(&Name::parse(name).unwrap(), &self.settings, &Until(Cell::new(0), stop))
    }

    fn fetch(&self, name: &str) -> Result<PathBuf, Error> {
        self.fetch_until(name, |_| false)
    }

    #[track_caller]
    fn gives(&self, name: &str, expected: &[u8]) -> PathBuf {
        let path = self.fetch(name).unwrap();
        assert!(fs::read(&path).unwrap() == expected, "{} has other contents", path.display());
        path
    }

    #[track_caller]
    fn refuses(&self, name: &str, cause: &str) {
        let message = self.fetch(name).unwrap_err().to_string();
        assert!(message.contains(cause), "{cause:?} is not in: {message}");
    }

    /// A path in the cache's folder for `a/b`.
    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join(".cache/huggingface/hub/models--a--b").join(path)
    }

    /// Where each request for weights started.
    fn starts(&self) -> Vec<usize> {
        self.hub.seen(WEIGHTS).iter().map(|seen| seen.start).collect()
    }
}

/// Bytes that are never zero, and differ between versions.
fn weights(version: u8) -> Vec<u8> {
    let mut bytes = (version..=251).collect::<Vec<_>>().repeat(SIZE / 200);
    bytes.truncate(SIZE);
    bytes
}

fn always(fault: Fault) -> impl Iterator<Item = Fault> {
    std::iter::repeat_n(fault, 100)
}
