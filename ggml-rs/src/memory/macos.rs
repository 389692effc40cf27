//! What macOS could still give this process.

use crate::ffi::sysctl;

/// The memory that is neither wired nor held by the compressor. macOS drops, compresses or swaps out the rest on demand,
/// so counting only its free pages would refuse models that run.
///
/// The kernel judges memory pressure by this percentage, which `memory_pressure` prints.
pub(crate) fn unfilled() -> Option<u64> {
    // It is zero until the kernel first works it out.
    let percent = sysctl::number("kern.memorystatus_level").filter(|percent| (1..=100).contains(percent))?;
    Some(sysctl::number("hw.memsize")? / 100 * percent)
}

/// Limits on address space are not read here.
pub(crate) fn unmapped() -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_s_own_memory_is_not_available() {
        assert!((1..sysctl::number("hw.memsize").unwrap()).contains(&unfilled().unwrap()));
    }
}
