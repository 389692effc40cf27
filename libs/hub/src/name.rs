//! The ways to name a model on the Hub.

use percent_encoding::percent_decode_str;

pub(crate) const MAIN: &str = "main";
const FILE_ENDINGS: [&str; 8] = [".gguf", ".safetensors", ".onnx", ".json", ".bin", ".pth", ".pt", ".model"];
const HOSTS: [&str; 3] = ["huggingface.co/", "www.huggingface.co/", "hf.co/"];

/// A model on the Hub.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub(crate) repository: String,
    /// A branch, tag or commit. `None` is `main`.
    pub(crate) revision: Option<String>,
    pub(crate) target: Target,
}

/// Which of a repository's files a name means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// The model in this folder, which is empty for the whole repository and otherwise ends in `/`.
    Folder(String),
    /// The GGUF of this quantisation, such as `Q4_K_M`.
    Quantization(String),
    /// The file at this path.
    File(String),
}

impl Name {
    /// Reads `owner/repo`, with `@revision` and either `:quantisation` or `/path/to/file` after it, or a Hub URL.
    ///
    /// `None` for what can only be a mistyped path, which is then never sent to the Hub.
    pub fn parse(text: &str) -> Option<Self> {
        let address = ["https://", "http://"].iter().find_map(|scheme| text.strip_prefix(scheme)).unwrap_or(text);
        let name = match HOSTS.iter().find_map(|host| address.strip_prefix(host)) {
            Some(path) => Self::from_url(path.split(['?', '#']).next()?.trim_end_matches('/'))?,
            None => match text.strip_prefix("hf://") {
                Some(id) => Self::from_id(id)?,
                None => Self::from_id(text).filter(|name| !is_file(&name.repository))?,
            },
        };
        name.is_valid().then_some(name)
    }

    /// `owner/repo`, with any `@revision` but `main` and any `:quantisation`, and without a file's path.
    pub fn id(&self) -> String {
        let mut id = self.repository.clone();
        if let Some(revision) = self.revision.as_ref().filter(|&revision| revision != MAIN) {
            id += &format!("@{revision}");
        }
        if let Target::Quantization(quantization) = &self.target {
            id += &format!(":{quantization}");
        }
        id
    }

    fn from_url(path: &str) -> Option<Self> {
        let [owner, repo, view @ ("blob" | "resolve" | "raw" | "tree"), rest] =
            path.splitn(4, '/').collect::<Vec<_>>()[..]
        else {
            return Self::from_id(path);
        };
        let (revision, path) = split_revision(rest);
        let target = match (view, decode(path)?) {
            ("tree", folder) if folder.is_empty() => Target::Folder(folder),
            ("tree", folder) => Target::Folder(folder + "/"),
            (_, file) => Target::File(file),
        };
        Some(Self { repository: format!("{owner}/{repo}"), revision: Some(decode(revision)?), target })
    }

    fn from_id(id: &str) -> Option<Self> {
        let (owner, rest) = id.split_once('/')?;
        let (repo, rest) = rest.split_at(rest.find(['/', '@', ':']).unwrap_or(rest.len()));
        // The revision may come before the file or quantisation, or after it.
        let (revision, target) = match rest.split_once('@') {
            None => (None, rest),
            Some(("", rest)) => {
                let whole = if is_file(rest) { split_revision(rest).0 } else { rest };
                let (revision, target) = rest.split_at(rest.find(':').unwrap_or(whole.len()));
                (Some(decode(revision)?), target)
            }
            Some((target, revision)) => (Some(decode(revision)?), target),
        };
        let target = match target.split_at_checked(1) {
            None | Some((":", "latest")) => Target::Folder(String::new()),
            Some((":", quantization)) => Target::Quantization(quantization.into()),
            Some((_, file)) => Target::File(is_file(file).then(|| file.into())?),
        };
        Some(Self { repository: format!("{owner}/{repo}"), revision, target })
    }

    pub(crate) fn is_valid(&self) -> bool {
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        self.repository.split('/').all(is_word)
            && self.revision.as_deref().is_none_or(is_contained)
            && match &self.target {
                Target::Folder(folder) => folder.strip_suffix('/').is_none_or(is_contained),
                Target::Quantization(quantization) => is_word(quantization),
                Target::File(file) => is_contained(file),
            }
    }
}

/// Whether `path`, joined to a folder, stays inside it on every system.
pub(crate) fn is_contained(path: &str) -> bool {
    // Windows drops a name's last dots and spaces.
    path.split('/').all(|part| !part.trim_end_matches(['.', ' ']).is_empty())
        && !path.contains(|c: char| c.is_control() || c == '\\' || c == ':')
}

fn is_file(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    FILE_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

/// Splits `revision/path`. Only a revision such as `refs/pr/1` may have slashes that are not written `%2F`.
fn split_revision(text: &str) -> (&str, &str) {
    let slashes = if text.starts_with("refs/") { 2 } else { 0 };
    text.match_indices('/').nth(slashes).map_or((text, ""), |(at, _)| (&text[..at], &text[at + 1..]))
}

fn decode(text: &str) -> Option<String> {
    Some(percent_decode_str(text).decode_utf8().ok()?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::{Name, Target};

    #[test]
    fn ids_and_urls_give_a_revision_and_a_target() {
        let folder = |path: &str| Target::Folder(path.into());
        let file = |path: &str| Target::File(path.into());
        let q4 = || Target::Quantization("Q4_K_M".into());
        for (text, revision, target) in [
            ("a/B-1.6", None, folder("")),
            ("a/B-1.6/c/d.onnx", None, file("c/d.onnx")),
            ("a/B-1.6:Q4_K_M", None, q4()),
            ("a/B-1.6:latest", None, folder("")),
            ("a/B-1.6@v1.0", Some("v1.0"), folder("")),
            ("a/B-1.6@team/next", Some("team/next"), folder("")),
            ("a/B-1.6@v1:Q4_K_M", Some("v1"), q4()),
            ("a/B-1.6:Q4_K_M@v1", Some("v1"), q4()),
            ("a/B-1.6@v1/c/d.gguf", Some("v1"), file("c/d.gguf")),
            ("a/B-1.6/c/d.gguf@v1", Some("v1"), file("c/d.gguf")),
            ("a/B-1.6@refs/pr/2/d.gguf", Some("refs/pr/2"), file("d.gguf")),
            ("hf://a/B-1.6@team%2Fnext/d.gguf", Some("team/next"), file("d.gguf")),
            ("hf.co/a/B-1.6:Q4_K_M", None, q4()),
            ("https://huggingface.co/a/B-1.6/", None, folder("")),
            ("https://huggingface.co/a/B-1.6?library=transformers#use", None, folder("")),
            ("https://huggingface.co/a/B-1.6/tree/main", Some("main"), folder("")),
            ("https://huggingface.co/a/B-1.6/tree/v1/Q8_0", Some("v1"), folder("Q8_0/")),
            ("https://huggingface.co/a/B-1.6/blob/refs%2Fpr%2F2/c/d.gguf", Some("refs/pr/2"), file("c/d.gguf")),
            ("https://hf.co/a/B-1.6/resolve/main/c%20d.gguf?download=true", Some("main"), file("c d.gguf")),
        ] {
            let expected = Name { repository: "a/B-1.6".into(), revision: revision.map(String::from), target };
            assert_eq!(Name::parse(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn paths_and_other_sites_are_not_names() {
        let paths = ["x.gguf", "models/x.GGUF", "/a/b", "./a", "../a", "~/a", "a/b/", "a/b/c", "C:/a", "a b/c"];
        let escapes = ["a/b/../c.gguf", "a/b@../c", "a/b@", "a/b:", "hf.co/a/b/blob/main/%2E%2E/c", "a/b/c\\d.gguf"];
        for text in paths.iter().chain(&escapes).chain(&["https://example.com/a/b", "hf.co/datasets/a/b"]) {
            assert_eq!(Name::parse(text), None, "{text}");
        }
    }
}
