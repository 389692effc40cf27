//! What Linux could still give this process.
//!
//! `sysinfo` cannot do this job. Up to 0.38 it reads only the root of the cgroup tree, and so misses a systemd unit's
//! limit. Later versions need Rust 1.95, and raise the program's limit on open files. None reads `RLIMIT_AS`.

use std::fs::read_to_string;
use std::path::Path;

use procfs::process::{LimitValue, Process};
use procfs::{Current, Meminfo, ProcessCGroup};

/// The memory that can still be written to. Linux grants more, and then kills the process that touches it.
pub(crate) fn unfilled() -> Option<u64> {
    let machine = Meminfo::current().ok().and_then(|info| Some(info.mem_available? + info.swap_free));
    let groups = Process::myself().and_then(|process| process.cgroups()).map(|groups| groups.0).unwrap_or_default();
    groups.iter().filter_map(|group| left_in(group, Path::new("/sys/fs/cgroup"))).chain(machine).min()
}

/// The address space that `RLIMIT_AS` and `RLIMIT_DATA` leave, if one is set.
pub(crate) fn unmapped() -> Option<u64> {
    let process = Process::myself().ok()?;
    let (limits, pages) = (process.limits().ok()?, process.statm().ok()?);
    let left = |(limit, used): (LimitValue, u64)| match limit {
        LimitValue::Value(bytes) => Some(bytes.saturating_sub(used * procfs::page_size())),
        LimitValue::Unlimited => None,
    };
    let both = [(limits.max_address_space.soft_limit, pages.size), (limits.max_data_size.soft_limit, pages.data)];
    both.into_iter().filter_map(left).min()
}

/// The least that `group` and those above it leave. Cached files count as free, since the kernel drops them first.
fn left_in(group: &ProcessCGroup, mount: &Path) -> Option<u64> {
    let (root, limit, used) = match group.hierarchy {
        0 => (mount.to_owned(), "memory.max", "anon "),
        _ if group.controllers.iter().any(|name| name == "memory") => {
            (mount.join("memory"), "memory.limit_in_bytes", "total_rss ")
        }
        _ => return None,
    };
    // A container may see only the end of the path, mounted as the root.
    let left = |path: &Path| {
        let number = |file, key| -> Option<u64> {
            read_to_string(root.join(path).join(file))
                .ok()?
                .lines()
                .find_map(|line| line.strip_prefix(key)?.parse().ok())
        };
        Some(number(limit, "")?.saturating_sub(number("memory.stat", used)?))
    };
    Path::new(group.pathname.trim_start_matches('/')).ancestors().filter_map(left).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(hierarchy: u32, path: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = mount.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        let controllers = if hierarchy == 0 { vec![] } else { vec!["memory".into()] };
        left_in(&ProcessCGroup { hierarchy, controllers, pathname: path.into() }, mount.path())
    }

    #[test]
    fn a_unit_has_the_least_of_its_own_room_and_its_slice_s() {
        let unit = |own, slice| {
            let files = [
                ("system.slice/memory.max", slice),
                ("system.slice/memory.stat", "anon 700\nfile 9000\n"),
                ("system.slice/tts.service/memory.max", own),
                ("system.slice/tts.service/memory.stat", "anon_thp 1\nanon 100\nfile 9000\n"),
            ];
            left(0, "/system.slice/tts.service", &files)
        };
        assert_eq!(unit("500\n", "max\n"), Some(400));
        assert_eq!(unit("500\n", "1000\n"), Some(300));
        assert_eq!(unit("max\n", "600\n"), Some(0));
        assert_eq!(unit("max\n", "max\n"), None);
    }

    #[test]
    fn a_container_on_version_1_finds_its_limit_at_the_root() {
        let files = [("memory/memory.limit_in_bytes", "4096\n"), ("memory/memory.stat", "rss 5\ntotal_rss 96\n")];
        assert_eq!(left(4, "/docker/0123", &files), Some(4000));
    }
}
