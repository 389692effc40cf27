//! Downloads from the Hugging Face Hub. `HF_HOME`, `HF_ENDPOINT`, `HF_TOKEN` and `HF_HUB_OFFLINE` apply.

use std::error::Error;
use std::path::PathBuf;

use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};

use crate::locate::HubId;
use crate::{Reporter, Stage};

/// What a safetensors model may need beside its weights.
const COMPANIONS: [&str; 7] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
];

pub(crate) fn fetch(id: &HubId, progress: &Reporter) -> Result<PathBuf, String> {
    let handle = HFClientSync::new().map_err(explain)?.model(id.owner, id.repo);
    let repo = Repo { handle, progress };
    match id.file {
        Some(file) if !file.ends_with(".safetensors") => repo.file(file),
        _ => repo.model(id.file),
    }
}

struct Repo<'p> {
    handle: HFRepositorySync<RepoTypeModel>,
    progress: &'p Reporter,
}

impl Repo<'_> {
    /// A file that was asked for by name. Once it is cached, the network is not used again.
    fn file(&self, name: &str) -> Result<PathBuf, String> {
        let names = with_companions(name);
        let cached: Option<Vec<_>> = names.iter().map(|name| self.cached(name)).collect();
        match cached {
            Some(mut paths) => Ok(paths.swap_remove(0)),
            None => self.download(&names),
        }
    }

    /// The repository's one model, or its safetensors file `weights`. Without the network, the cached copy serves.
    fn model(&self, weights: Option<&str>) -> Result<PathBuf, String> {
        let listed = online().and_then(|()| self.handle.info().send().map_err(explain));
        let files: Vec<String> = match listed {
            Ok(info) => info.siblings.into_iter().flatten().map(|file| file.rfilename).collect(),
            Err(cause) => {
                let folder = || Some(self.cached("config.json")?.parent()?.to_owned());
                return weights.map_or_else(folder, |name| self.cached(name)).ok_or(cause);
            }
        };
        let names = choose(&files, weights)?;
        let main = self.download(&names)?;
        let whole_folder = weights.is_none() && names[0].ends_with(".safetensors");
        Ok(main.parent().filter(|_| whole_folder).map_or(main.clone(), PathBuf::from))
    }

    fn cached(&self, name: &str) -> Option<PathBuf> {
        self.handle.download_file().filename(name).local_files_only(true).send().ok()
    }

    /// Downloads all of `names`, and gives the path of the first. That one comes last, since it is the largest.
    fn download(&self, names: &[String]) -> Result<PathBuf, String> {
        online()?;
        names.iter().rev().try_fold(PathBuf::new(), |_, name| {
            let progress = Progress::new(Forward(self.progress.clone()));
            let request = self.handle.download_file().filename(name).progress(progress);
            request.send().map_err(|error| format!("{name}: {}", explain(error)))
        })
    }
}

fn online() -> Result<(), String> {
    let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_ascii_lowercase();
    match offline.as_str() {
        "1" | "true" | "yes" | "on" => Err("it is not in the cache, and HF_HUB_OFFLINE is set".into()),
        _ => Ok(()),
    }
}

/// `name`, then the files that belong with it: a voice's JSON, or the other parts of a split GGUF.
fn with_companions(name: &str) -> Vec<String> {
    let split = || {
        let (stem, count) = name.strip_suffix(".gguf")?.rsplit_once("-00001-of-")?;
        Some((1..=count.parse::<u16>().ok()?.max(1)).map(|part| format!("{stem}-{part:05}-of-{count}.gguf")).collect())
    };
    if name.ends_with(".onnx") {
        vec![name.into(), format!("{name}.json")]
    } else {
        split().unwrap_or(vec![name.into()])
    }
}

/// The files of a repository that make up its model, weights first.
fn choose(files: &[String], weights: Option<&str>) -> Result<Vec<String>, String> {
    let is_weights = |name: &str| match weights {
        Some(wanted) => name == wanted,
        None => name == "model.safetensors" || name.starts_with("model-") && name.ends_with(".safetensors"),
    };
    let mut chosen: Vec<String> = files.iter().filter(|name| is_weights(name)).cloned().collect();
    if !chosen.is_empty() {
        chosen.extend(files.iter().filter(|name| COMPANIONS.contains(&name.as_str())).cloned());
        return Ok(chosen);
    }
    if let Some(wanted) = weights {
        return Err(format!("the repository has no {wanted}"));
    }
    let later_part = |name: &str| name.contains("-of-") && !name.contains("-00001-of-");
    let whole_model = |name: &&str| name.ends_with(".onnx") || name.ends_with(".gguf") && !later_part(name);
    match files.iter().map(String::as_str).filter(whole_model).collect::<Vec<_>>()[..] {
        [] => Err("the repository has no safetensors, GGUF or ONNX model".into()),
        [only] => Ok(with_companions(only)),
        ref several => {
            let (count, first) = (several.len(), several[..several.len().min(12)].join(", "));
            Err(format!("the repository has {count} models; add `/` and one's path, such as {first}"))
        }
    }
}

/// The error with its root cause, which the HTTP client leaves out.
fn explain(error: HFError) -> String {
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    match (&error, root) {
        (HFError::AuthRequired { .. } | HFError::Forbidden { .. }, _) => {
            format!("the server refused ({error}); check the name, and set HF_TOKEN for a gated or private model")
        }
        (_, Some(root)) => format!("{error}: {root}"),
        (_, None) => error.to_string(),
    }
}

struct Forward(Reporter);

impl ProgressHandler for Forward {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| self.0.report(Stage::Download, file.bytes_completed, file.total_bytes));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                self.0.report(Stage::Download, *bytes_completed, *total_bytes);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::choose;

    fn chosen(files: &str) -> Result<String, String> {
        choose(&files.split(' ').map(String::from).collect::<Vec<_>>(), None).map(|names| names.join(" "))
    }

    #[test]
    fn shards_and_configs_are_chosen_without_the_pickled_copies() {
        let shards = "model-00001-of-00002.safetensors model-00002-of-00002.safetensors";
        let files = format!("README.md config.json dia-v1.pth {shards} model.safetensors.index.json onnx/model.onnx");
        assert_eq!(chosen(&files).unwrap(), format!("{shards} config.json model.safetensors.index.json"));
    }

    #[test]
    fn a_lone_model_comes_with_its_companions() {
        assert_eq!(chosen("a.onnx a.onnx.json a.mp3").unwrap(), "a.onnx a.onnx.json");
        let parts = "m-00001-of-00002.gguf m-00002-of-00002.gguf";
        assert_eq!(chosen(parts).unwrap(), parts);
    }

    #[test]
    fn several_models_are_listed_for_the_user_to_pick() {
        assert!(chosen("Dia_Q4.gguf Dia_Q8.gguf").unwrap_err().ends_with("such as Dia_Q4.gguf, Dia_Q8.gguf"));
    }
}
