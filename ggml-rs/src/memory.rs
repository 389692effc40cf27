//! How much memory a device has left.

use std::fs::read_to_string;

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// What can still be allocated. Where the system does not say, this is the total.
    pub available: u64,
    /// All of it.
    pub total: u64,
}

/// What Linux could give this process. It grants any allocation, then kills the process that touches too much.
pub(crate) fn available_on_host() -> Option<u64> {
    let field = |text: &str, name: &str| -> Option<u64> {
        text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
    };
    let meminfo = read_to_string("/proc/meminfo").ok()?;
    let machine = 1024 * (field(&meminfo, "MemAvailable:")? + field(&meminfo, "SwapFree:").unwrap_or(0));
    let container = || {
        let limit = field(&read_to_string("/sys/fs/cgroup/memory.max").ok()?, "")?;
        Some(limit.saturating_sub(field(&read_to_string("/sys/fs/cgroup/memory.stat").ok()?, "anon ")?))
    };
    Some(container().map_or(machine, |left| left.min(machine)))
}

/// A zeroed vector, or an error where `vec!` would abort.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(count: usize, what: &str) -> crate::Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(count).map_err(|()| crate::Error::OutOfMemory {
        what: what.to_owned(),
        device: "the host".into(),
        needed: count as u64 * size_of::<T>() as u64,
        available: available_on_host().unwrap_or(0),
    })
}
