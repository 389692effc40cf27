//! Progress reports.

use std::fmt;
use std::sync::Arc;

/// The work that a report is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Fetching files, in bytes.
    Download,
    /// Reading weights, in bytes.
    Load,
    /// Generating, in the model's own steps. It may end before the total.
    Generate,
}

/// How far a stage has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub stage: Stage,
    /// How much is done.
    pub done: u64,
    /// The most that there is to do.
    pub total: u64,
}

/// Where progress goes. The default reports to nobody.
#[derive(Clone, Default)]
pub struct Reporter(Option<Arc<dyn Fn(Progress) + Send + Sync>>);

impl Reporter {
    /// Reports to `callback`, which may be called from any thread.
    pub fn new(callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }

    /// Sends one report.
    pub fn report(&self, stage: Stage, done: u64, total: u64) {
        if let Some(callback) = &self.0 {
            callback(Progress { stage, done, total });
        }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").finish_non_exhaustive()
    }
}
