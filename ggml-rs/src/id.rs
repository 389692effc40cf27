//! Identities.

use std::sync::atomic::{AtomicU64, Ordering};

/// A number that no other session, graph or connection in this process has.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
