//! The program as people run it, on small models.

mod bad_input;
mod documents;
mod hub;
mod self_test;
#[cfg(unix)]
mod signals;
mod speaking;
mod streaming;
mod voices;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ggml_test_support::dia::Case;
use tempfile::TempDir;

/// A working folder with a Dia case in `dia-files/`, an empty Hub cache, and no network.
struct Desk {
    folder: TempDir,
    case: Case,
}

const DIA: &str = "-mp dia-files/dia --dac-path dia-files/dac";

struct Ran {
    code: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

impl Desk {
    fn new(case: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let case = Case::write(case, &folder.path().join("dia-files"));
        fs::create_dir(folder.path().join("out")).unwrap();
        Self { folder, case }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `line` is split at spaces, and may override the thread count and the output.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tts-cli"));
        command
            .current_dir(self.folder.path())
            .args(["-nt", "1", "-sp", "out/speech.wav"])
            .args(line.split_whitespace());
        command.env("HF_HUB_OFFLINE", "1").env("HF_HOME", self.path("hub")).env("HF_HUB_CACHE", self.path("hub"));
        command
            .env_remove("HF_TOKEN")
            .env_remove("HF_TOKEN_PATH")
            .env_remove("GGML_LOG")
            .env("GGML_VOICES", self.path("voices"));
        command
    }

    /// Speaks `prompt`, and gives the saved audio.
    #[track_caller]
    fn speak(&self, line: &str, prompt: &str) -> (Ran, Vec<f32>) {
        self.succeeds(self.command(line).args(["-p", prompt]))
    }

    #[track_caller]
    fn succeeds(&self, command: &mut Command) -> (Ran, Vec<f32>) {
        let ran = run(command);
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        assert_eq!(self.outputs(), ["speech.wav"]);
        let (_, audio) = ggml_test_support::read_wav(&self.path("out/speech.wav"));
        fs::remove_file(self.path("out/speech.wav")).unwrap();
        (ran, audio)
    }

    /// Asserts an orderly failure that mentions each of `causes` and leaves no file behind.
    #[track_caller]
    fn refuses(&self, command: &mut Command, causes: &[&str]) {
        let ran = run(command);
        assert!(matches!(ran.code, Some(1 | 2)), "status {:?}: {}", ran.code, ran.stderr);
        assert!(causes.iter().all(|cause| ran.stderr.contains(cause)), "{causes:?} are not all in: {}", ran.stderr);
        assert_eq!((self.outputs(), ran.stdout), (vec![], vec![]));
    }

    fn outputs(&self) -> Vec<String> {
        self.path("out").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    Ran { code: output.status.code(), stdout: output.stdout, stderr: String::from_utf8(output.stderr).unwrap() }
}
