//! Where the time in graphs goes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::threads::with_pushed;

thread_local! {
    /// One for each call of [`Profile::record`] that this thread is in.
    static RECORDING: RefCell<Vec<Profile>> = const { RefCell::new(Vec::new()) };
}

/// The time that each kind of op took. It prints as a table.
#[derive(Clone, Debug, Default)]
pub struct Profile(BTreeMap<String, (u64, Duration)>);

impl Profile {
    /// Calls `work`, and times the ops of the plans that it runs on this thread.
    ///
    /// Each op then runs by itself and is waited for. That costs a few microseconds an op, and keeps a GPU from fusing
    /// ops or replaying a graph. A graph that involves an RPC worker is timed as a whole.
    pub fn record<T>(work: impl FnOnce() -> T) -> (T, Self) {
        let innermost = || RECORDING.try_with(|all| all.borrow().last().cloned()).ok().flatten().unwrap_or_default();
        with_pushed(&RECORDING, Self::default(), || (work(), innermost()))
    }

    /// Each kind's name, how often it ran and how long it took in all, the costliest first. Names may change.
    pub fn ops(&self) -> Vec<(&str, u64, Duration)> {
        let mut ops: Vec<_> = self.0.iter().map(|(name, &(calls, time))| (name.as_str(), calls, time)).collect();
        ops.sort_by_key(|&(_, _, time)| std::cmp::Reverse(time));
        ops
    }

    /// Whether this thread is inside [`Profile::record`]. Work that it hands to another is not timed.
    pub fn is_recording() -> bool {
        RECORDING.try_with(|all| !all.borrow().is_empty()).unwrap_or(false)
    }

    pub(crate) fn add(op: &str, time: Duration) {
        let _ = RECORDING.try_with(|all| {
            for profile in all.borrow_mut().iter_mut() {
                let (calls, total) = profile.0.entry(op.to_owned()).or_default();
                (*calls, *total) = (*calls + 1, *total + time);
            }
        });
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: Duration = self.0.values().map(|&(_, time)| time).sum();
        write!(f, "{:<24}{:>10}{:>12}{:>8}", "op", "calls", "ms", "share")?;
        for (name, calls, time) in self.ops() {
            let share = 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)));
            write!(f, "\n{name:<24}{calls:>10}{:>12.2}{share:>7.1}%", time.as_secs_f64() * 1e3)?;
        }
        Ok(())
    }
}
