//! How much memory a device has left.

#[cfg(target_os = "linux")]
#[path = "linux.rs"]
pub(crate) mod host;

#[cfg(target_os = "macos")]
#[path = "macos.rs"]
pub(crate) mod host;

/// On Windows ggml's own figure stands: the free and standby pages.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(crate) mod host {
    pub(crate) fn unfilled() -> Option<u64> {
        None
    }

    pub(crate) fn unmapped() -> Option<u64> {
        None
    }
}

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// What can still be allocated. Where the system does not say, this is the total.
    pub available: u64,
    /// All of it.
    pub total: u64,
}

/// What this process could still allocate and fill, where the system says.
pub(crate) fn available_on_host() -> Option<u64> {
    [host::unfilled(), host::unmapped()].into_iter().flatten().min()
}

/// Smaller vectors are allocated without asking how much memory is left.
const BUDGETED_BYTES: u64 = 64 << 20;

/// A zeroed vector, or an error where `vec!` would abort or filling it would get the process killed.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(count: usize, what: &str) -> crate::Result<Vec<T>> {
    allocate(count as u64 * size_of::<T>() as u64, what, || bytemuck::allocation::try_zeroed_vec(count).ok())
}

/// Makes room for `more` bytes, with the same care as [`zeroed`].
pub(crate) fn grow(bytes: &mut Vec<u8>, more: usize, what: &str) -> crate::Result<()> {
    allocate(more as u64, what, || bytes.try_reserve_exact(more).ok())
}

/// A copy of `source`, with the same care as [`zeroed`].
pub(crate) fn copied(source: &[u8], what: &str) -> crate::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    grow(&mut bytes, source.len(), what)?;
    bytes.extend_from_slice(source);
    Ok(bytes)
}

fn allocate<T>(needed: u64, what: &str, attempt: impl FnOnce() -> Option<T>) -> crate::Result<T> {
    let fits = needed < BUDGETED_BYTES || available_on_host().is_none_or(|available| needed <= available);
    fits.then(attempt).flatten().ok_or_else(|| crate::Error::OutOfMemory {
        what: what.to_owned(),
        device: "the host".into(),
        needed,
        available: available_on_host().unwrap_or(0),
        advice: String::new(),
    })
}
