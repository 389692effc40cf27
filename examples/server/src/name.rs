//! What clients call a model.

use std::path::Path;

use ggml_models::{HubName, tts_hub_id};

use crate::error::{ApiError, ApiResult};

const FILE_ENDINGS: [&str; 4] = ["bin", "gguf", "onnx", "safetensors"];
/// A file on the Hub with this stem, such as `model.q8.gguf`, goes by its repository's name.
const PLAIN_STEM: &str = "model";

pub struct Name {
    /// What it is listed as: its Hub id, or its file's stem. It never shows a local path.
    pub id: String,
    /// Its family, and what it was loaded by unless that is a path.
    aliases: Vec<String>,
    /// What the names of OpenAI's models for its task start with. Clients often have one built in.
    stands_in_for: &'static [&'static str],
}

impl Name {
    pub fn of(name: &Path) -> Self {
        let text = name.to_string_lossy();
        let is_file = name.is_file() || name.extension().is_some_and(|end| FILE_ENDINGS.iter().any(|own| end == *own));
        let stem = name.file_stem().filter(|_| is_file).map(|stem| stem.to_string_lossy().into_owned());
        let Ok(path) = name.canonicalize() else {
            let repository = || HubName::parse(&text).map_or(PLAIN_STEM.into(), |name| name.id());
            let id = stem.filter(|stem| stem.split('.').next() != Some(PLAIN_STEM)).unwrap_or_else(repository);
            return Self { id, aliases: vec![text.into()], stands_in_for: &[] };
        };
        let folder = || path.file_name().map_or(PLAIN_STEM.into(), |folder| folder.to_string_lossy().into());
        Self { id: stem.unwrap_or_else(folder), aliases: Vec::new(), stands_in_for: &[] }
    }

    /// Speech models also have short names, such as `dia`.
    pub fn of_tts(name: &Path) -> Self {
        match name.to_str().and_then(|short| Some((short, tts_hub_id(short)?))) {
            Some((short, id)) => Self { aliases: vec![short.into()], ..Self::of(id.as_ref()) },
            None => Self::of(name),
        }
    }

    /// Also answers to the model's family, such as `kokoro`, and is listed so if its file is just called `model`.
    pub fn in_family(mut self, family: &str) -> Self {
        self.aliases.push(family.to_lowercase());
        if self.id == PLAIN_STEM {
            self.aliases.push(std::mem::replace(&mut self.id, family.to_lowercase()));
        }
        self
    }

    pub fn standing_in_for(self, starts: &'static [&'static str]) -> Self {
        Self { stands_in_for: starts, ..self }
    }

    pub fn answers_to(&self, asked: &str) -> bool {
        self.id == asked
            || self.aliases.iter().any(|alias| alias == asked)
            || self.stands_in_for.iter().any(|start| asked.starts_with(start))
    }
}

/// The service that `flag` starts, if it answers to the name that was asked for, or if none was.
pub fn choose<S>(service: Option<S>, name: impl Fn(&S) -> &Name, asked: Option<&str>, flag: &str) -> ApiResult<S> {
    let unknown = |hint: &str| Err(ApiError::unknown_model(asked.unwrap_or_default(), hint));
    match service {
        Some(service) if asked.is_none_or(|asked| name(&service).answers_to(asked)) => Ok(service),
        Some(service) => unknown(&format!("this server's model for {flag} is {}", name(&service).id)),
        None => unknown(&format!("this server was started without {flag}")),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_called_model_goes_by_its_family() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        std::fs::write(&path, "").unwrap();
        let name = super::Name::of(&path).in_family("Kokoro");
        assert!(name.id == "kokoro" && name.answers_to("model") && !name.answers_to("dia"));
    }

    #[test]
    fn a_hub_file_goes_by_its_stem_unless_that_says_nothing() {
        for (name, id) in [
            ("owner/repo", "owner/repo"),
            ("owner/repo/model.safetensors", "owner/repo"),
            ("owner/repo/model.q8.gguf", "owner/repo"),
            ("owner/repo/Tiny-0.1B.gguf", "Tiny-0.1B"),
            ("owner/repo@v1:Q4_K_M", "owner/repo@v1:Q4_K_M"),
            ("https://huggingface.co/owner/repo/tree/main", "owner/repo"),
        ] {
            assert_eq!(super::Name::of(name.as_ref()).id, id);
        }
    }
}
