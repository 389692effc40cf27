//! Runs seeds in a child process, and names the one that it dies on.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::process::{Command, Stdio};

use super::trial::KEYS;

/// The child prints this and a seed before it tries that seed.
pub const STARTED: &str = "trying seed ";
/// The child prints this, a seed and what went wrong.
pub const FAILED: &str = "FAILED: seed ";
/// The child prints this after its last seed.
pub const FINISHED: &str = "tried every seed";

/// A device that aborts this often has shown what is wrong with it.
const MAX_ABORTS: usize = 25;

pub struct Supervisor<'s> {
    /// The test that the child runs.
    pub test: String,
    pub device: Option<&'s str>,
    pub keep_going: bool,
}

impl Supervisor<'_> {
    fn child(&self, role: &str, seeds: &Range<u64>) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([&self.test, "--exact", "--nocapture", "--quiet"]).env("GGML_RANDOM_ROLE", role);
        command.env("GGML_RANDOM_SEED", seeds.start.to_string());
        command.env("GGML_RANDOM_GRAPHS", ((seeds.end - seeds.start) * KEYS as u64).to_string());
        command.envs(self.device.map(|device| ("GGML_TEST_DEVICE", device)));
        command
    }

    pub fn watch(&self, mut seeds: Range<u64>) {
        let (mut problems, mut aborts) = (Vec::new(), 0);
        while !seeds.is_empty() && aborts < MAX_ABORTS {
            let mut child = self.child("run", &seeds).stdout(Stdio::piped()).spawn().unwrap();
            let (mut current, mut finished, known) = (None, false, problems.len());
            for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
                if let Some((_, seed)) = line.split_once(STARTED) {
                    current = seed.parse::<u64>().ok();
                } else if line == FINISHED {
                    finished = true;
                } else if !line.is_empty() && !line.starts_with("running ") && !line.starts_with("test result: ok") {
                    problems.extend(line.strip_prefix(FAILED).map(|problem| format!("seed {problem}")));
                    println!("{line}");
                }
            }
            let status = child.wait().unwrap();
            let explained = problems.len() > known && (finished || !self.keep_going);
            if finished && status.success() || explained {
                break;
            }
            let Some(seed) = current.filter(|_| !finished) else {
                problems.push(format!("outside any seed, the process ended with {status}"));
                break;
            };
            let shown = self.child("show", &(seed..seed + 1)).output().unwrap();
            println!("{FAILED}{seed} ended the process with {status}{}", String::from_utf8_lossy(&shown.stdout));
            problems.push(format!("seed {seed}: the process ended with {status}"));
            (seeds.start, aborts) = (if self.keep_going { seed + 1 } else { seeds.end }, aborts + 1);
        }
        if aborts == MAX_ABORTS && !seeds.is_empty() {
            println!("gave up after {aborts} aborts, with seeds {seeds:?} untried");
        }
        let (count, list) = (problems.len(), problems.join("\n"));
        assert!(count == 0, "{count} failed:\n{list}\nRepeat one with GGML_RANDOM_SEED=<seed> GGML_RANDOM_GRAPHS=1");
    }
}
