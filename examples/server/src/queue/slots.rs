//! Who gets a slot of the batch, and whose job is paused to free one.

use std::cmp::Reverse;

/// A request takes the slot of a job that is this many times its size.
const SIZE_RATIO: usize = 4;

/// What decides a job's claim to a slot.
#[derive(Clone, Copy)]
pub struct Priority {
    /// How many jobs of its request are running.
    pub slots_held: usize,
    /// The most work that its whole request can take.
    pub request_size: usize,
    pub job_size: usize,
}

impl Priority {
    /// Whether this waiting job may have the slot of `running`: if its request holds fewer slots by two or more, or holds
    /// none and is much smaller.
    fn outranks(self, running: Self) -> bool {
        let is_much_smaller = self.request_size.saturating_mul(SIZE_RATIO) <= running.job_size;
        self.slots_held + 1 < running.slots_held || (self.slots_held == 0 && is_much_smaller)
    }
}

/// A free slot goes to the first job whose request holds the fewest.
pub fn next_in_line<Key>(waiting: impl Iterator<Item = (Key, Priority)>) -> Option<Key> {
    waiting.min_by_key(|(_, job)| job.slots_held).map(|(key, _)| key)
}

/// A waiting job, and the running one whose slot it takes. That is of the request with the most slots, and otherwise the
/// largest job, and otherwise the last.
pub fn takeover<Waiting, Running>(
    waiting: impl Iterator<Item = (Waiting, Priority)>,
    running: impl Iterator<Item = (Running, Priority)>,
) -> Option<(Waiting, Running)> {
    let mut running: Vec<_> = running.collect();
    running.reverse();
    running.sort_by_key(|(_, job)| Reverse((job.slots_held, job.job_size)));
    let claims = waiting.filter_map(|(key, job)| {
        let place = running.iter().position(|&(_, other)| job.outranks(other))?;
        Some(((key, place), job))
    });
    next_in_line(claims).map(|(key, place)| (key, running.swap_remove(place).0))
}
