//! Downloads from the Hugging Face Hub. `HF_HOME`, `HF_ENDPOINT`, `HF_TOKEN` and `HF_HUB_OFFLINE` apply.

use std::error::Error;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, HFResult, RepoTypeModel};

use crate::locate::HubId;
use crate::{Reporter, Stage};

type Handle = HFRepositorySync<RepoTypeModel>;

/// How long a server may stay silent.
const PATIENCE_SECONDS: u64 = 60;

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

/// In a repository of ONNX exports, the one that is not quantised.
const MAIN_EXPORT: &str = "onnx/model.onnx";

pub(crate) fn fetch(id: &HubId, progress: &Reporter) -> Result<PathBuf, String> {
    let handle = HFClientSync::new().map_err(explain)?.model(id.owner, id.repo);
    let repo = Repo { handle: Arc::new(handle), progress };
    match id.file {
        Some(file) if !file.ends_with(".safetensors") => repo.file(file),
        _ => repo.model(id.file),
    }
}

struct Repo<'p> {
    handle: Arc<Handle>,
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

    /// The repository's one model, or its safetensors file `weights`. Without the network, a whole cached copy serves.
    fn model(&self, weights: Option<&str>) -> Result<PathBuf, String> {
        let (main, name) = match self.watched(|repo, _| repo.info().send()) {
            Ok(info) => {
                let files: Vec<_> = info.siblings.into_iter().flatten().map(|file| file.rfilename).collect();
                let mut names = choose(&files, weights)?;
                (self.download(&names)?, names.swap_remove(0))
            }
            Err(cause) => self.cached_model(weights).ok_or(cause)?,
        };
        let whole_folder = weights.is_none() && name.ends_with(".safetensors");
        Ok(main.parent().filter(|_| whole_folder).map_or(main.clone(), PathBuf::from))
    }

    /// The first weight file's path and name. It is downloaded last, so if it is there, all are.
    fn cached_model(&self, weights: Option<&str>) -> Option<(PathBuf, String)> {
        let folder = self.handle.snapshot_download().local_files_only(true).send().ok()?;
        let mut files: Vec<_> =
            folder.read_dir().ok()?.filter_map(|file| file.ok()?.file_name().into_string().ok()).collect();
        files.sort();
        let name = choose(&files, weights).ok()?.swap_remove(0);
        (!is_later_part(&name)).then(|| (folder.join(&name), name))
    }

    fn cached(&self, name: &str) -> Option<PathBuf> {
        self.handle.download_file().filename(name).local_files_only(true).send().ok()
    }

    /// Downloads all of `names`, the first one last, and gives its path.
    fn download(&self, names: &[String]) -> Result<PathBuf, String> {
        names.iter().rev().try_fold(PathBuf::new(), |_, name| {
            let file = name.clone();
            self.watched(move |repo, progress| repo.download_file().filename(file).progress(progress).send())
                .map_err(|cause| format!("{name}: {cause}"))
        })
    }

    /// Makes a request, and gives up on it if the server falls silent. The client has no time limit of its own, so the
    /// request runs on a thread that can be left behind.
    fn watched<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Handle, Progress) -> HFResult<T> + Send + 'static,
    ) -> Result<T, String> {
        online()?;
        let stated = std::env::var("HF_HUB_DOWNLOAD_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
        let (seconds, handle) = (stated.unwrap_or(PATIENCE_SECONDS), self.handle.clone());
        let (sender, news) = mpsc::channel();
        let run = move || {
            let outcome = request(&handle, Progress::new(Forward(sender.clone())));
            let _ = sender.send(News::Done(outcome.map_err(explain)));
        };
        thread::Builder::new().spawn(run).map_err(|error| error.to_string())?;
        let mut heard = Instant::now();
        loop {
            ggml_rs::Cancel::check().map_err(|error| error.to_string())?;
            match news.recv_timeout(Duration::from_millis(20)) {
                Ok(News::Bytes { done, total }) => {
                    self.progress.report(Stage::Download, done, total);
                    heard = Instant::now();
                }
                Ok(News::Done(outcome)) => return outcome,
                Err(mpsc::RecvTimeoutError::Timeout) if heard.elapsed().as_secs() < seconds => {}
                Err(_) => return Err(format!("the server sent nothing for {seconds} s (HF_HUB_DOWNLOAD_TIMEOUT)")),
            }
        }
    }
}

fn is_later_part(name: &str) -> bool {
    name.contains("-of-0") && !name.contains("-00001-of-")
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
    // Exports in a repository's `onnx` folder, such as Kokoro's, have no JSON of their own.
    if name.ends_with(".onnx") && !name.starts_with("onnx/") {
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
    if files.iter().any(|name| name == MAIN_EXPORT) {
        return Ok(vec![MAIN_EXPORT.into()]);
    }
    let whole_model = |name: &&str| name.ends_with(".onnx") || name.ends_with(".gguf") && !is_later_part(name);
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

enum News<T> {
    Bytes { done: u64, total: u64 },
    Done(Result<T, String>),
}

struct Forward<T>(mpsc::Sender<News<T>>);

impl<T: Send> ProgressHandler for Forward<T> {
    fn on_progress(&self, event: &ProgressEvent) {
        let send = |done, total| drop(self.0.send(News::Bytes { done, total }));
        match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| send(file.bytes_completed, file.total_bytes));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                send(*bytes_completed, *total_bytes);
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
    fn the_full_precision_export_is_chosen_and_has_no_companion() {
        assert_eq!(chosen("config.json onnx/model_q4.onnx onnx/model.onnx voices/a.bin").unwrap(), "onnx/model.onnx");
        assert_eq!(chosen("onnx/model_q4.onnx").unwrap(), "onnx/model_q4.onnx");
    }

    #[test]
    fn several_models_are_listed_for_the_user_to_pick() {
        assert!(chosen("Dia_Q4.gguf Dia_Q8.gguf").unwrap_err().ends_with("such as Dia_Q4.gguf, Dia_Q8.gguf"));
    }
}
