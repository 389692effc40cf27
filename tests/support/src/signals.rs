//! Real signals for a program that is writing a file.

use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

/// A running program, which is killed if the test fails.
pub struct Writer(Option<Child>);

impl Writer {
    /// Starts `command`, and waits until its partial file in `folder` has more than a WAV header.
    pub fn start(command: &mut Command, folder: &Path) -> Self {
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut writer = Self(Some(child));
        writer.wait_for_more_than(44, folder);
        writer
    }

    /// Waits until the partial file in `folder` has more than `bytes`, and gives its size.
    pub fn wait_for_more_than(&mut self, bytes: u64, folder: &Path) -> u64 {
        loop {
            let partials = names_in(folder).into_iter().filter(|name| name.ends_with(".partial"));
            let mut sizes = partials.filter_map(|name| Some(folder.join(name).metadata().ok()?.len()));
            if let Some(size) = sizes.find(|&size| size > bytes) {
                return size;
            }
            assert!(self.is_running(), "it ended: {:?}", self.0.take().unwrap().wait_with_output());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Whether it has not ended yet.
    pub fn is_running(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_none()
    }

    /// Sends a signal such as `INT`.
    pub fn signal(&self, name: &str) {
        let line = format!("kill -{name} {}", self.0.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }

    /// Makes its writes to stdout and stderr fail, as they do once a terminal is gone.
    pub fn close_output(&mut self) {
        let child = self.0.as_mut().unwrap();
        (child.stdout, child.stderr) = (None, None);
    }

    /// Waits for the status of an interrupted program, and gives its stderr.
    #[track_caller]
    pub fn ends_interrupted(mut self) -> String {
        let Output { status, stderr, .. } = self.0.take().unwrap().wait_with_output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!(status.code(), Some(130), "{status}: {stderr}");
        stderr
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// The names in `folder`, in order.
pub fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
