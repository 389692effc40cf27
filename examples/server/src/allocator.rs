//! Keeps glibc from holding on to the working memory of finished requests.
//!
//! Once a large block is freed, glibc serves blocks up to that size from its heaps. Each speech has buffers of its own
//! sizes, so the heaps fragment, and grow over thousands of requests. A fixed threshold prevents that. Without `unsafe`
//! it can be set only through the environment, which glibc reads as the process starts.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Blocks from the first size up go back to the system when freed, as does more free heap than the second.
const SETTINGS: [(&str, &str); 2] = [("MALLOC_MMAP_THRESHOLD_", "1048576"), ("MALLOC_TRIM_THRESHOLD_", "8388608")];

/// Replaces this process with the same program, under the same id. It returns if the user has chosen, or if it cannot.
pub fn restart_with_fixed_thresholds() {
    if SETTINGS.iter().all(|(name, _)| env::var_os(name).is_none())
        && let Ok(program) = env::current_exe()
    {
        let _ = Command::new(program).args(env::args_os().skip(1)).envs(SETTINGS).exec();
    }
}
