//! The environment variables of Python's `huggingface_hub`, with the same meanings.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// Where the Hub and the cache are, and how long to wait. It has no `Debug`, which would show the token.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The Hub's URL, with no `/` at its end.
    pub endpoint: String,
    /// The folder that has a `models--owner--repo` for each repository.
    pub cache: PathBuf,
    /// It is sent to the endpoint's host and port, and to no other.
    pub token: Option<String>,
    /// Whether only the cache may be used.
    pub offline: bool,
    /// Whether to try symbolic links from snapshots to blobs.
    pub symlinks: bool,
    /// Whether `HTTPS_PROXY`, `NO_PROXY` and their like apply.
    pub proxies: bool,
    /// How long the server may stay silent.
    pub timeout: Duration,
    /// The same, when a cached copy could serve instead.
    pub update_timeout: Duration,
    /// The pause before the first retry. Each later one is twice as long.
    pub first_pause: Duration,
}

impl Settings {
    /// From the process's environment and the user's home folder.
    pub fn from_env() -> Self {
        Self::from_variables(env::home_dir().unwrap_or_else(env::temp_dir), |name| env::var_os(name))
    }

    /// From the environment that `variable` describes. An empty variable counts as unset.
    pub fn from_variables(home: PathBuf, variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        let text = |name: &str| set(name)?.into_string().ok();
        let is_on = |name: &str| {
            text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
        };
        let path = |name: &str| match set(name)?.into_string() {
            Ok(path) => Some(PathBuf::from(&*shellexpand::full_with_context_no_errors(&path, || home.to_str(), text))),
            Err(path) => Some(path.into()),
        };
        let seconds = |name: &str, default: u32| {
            let stated = text(name).and_then(|value| value.trim().parse().ok()).filter(|&seconds: &u32| seconds > 0);
            Duration::from_secs(stated.unwrap_or(default).into())
        };

        let hf_home = path("HF_HOME")
            .unwrap_or_else(|| path("XDG_CACHE_HOME").unwrap_or_else(|| home.join(".cache")).join("huggingface"));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or(hf_home.join("hub"));
        let token = text("HF_TOKEN")
            .or_else(|| text("HUGGING_FACE_HUB_TOKEN"))
            .or_else(|| std::fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(hf_home.join("token"))).ok())
            .map(|token| token.trim_start_matches('\u{feff}').trim().to_owned());
        let timeout = seconds("HF_HUB_DOWNLOAD_TIMEOUT", 60);
        Self {
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            cache: std::path::absolute(&cache).unwrap_or(cache),
            token: token.filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            offline: is_on("HF_HUB_OFFLINE"),
            symlinks: !is_on("HF_HUB_DISABLE_SYMLINKS"),
            proxies: true,
            timeout,
            update_timeout: seconds("HF_HUB_ETAG_TIMEOUT", 10).min(timeout),
            first_pause: Duration::from_millis(500),
        }
    }
}
