//! How many cores a run can have to itself.
//!
//! ggml's threads spin while they wait for each other after every op. So one that shares its core with other work stalls
//! them all, and two threads beside one busy process are slower than one thread alone.

use std::fs::read_to_string;
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Linux counts in hundredths of a second, so a shorter look would be mostly rounding.
const PERIOD: Duration = Duration::from_millis(200);

/// A core counts as taken once others use this much of it. A busy process that shares one with us gets half.
const TAKEN: f64 = 0.4;

/// The cores that the process's affinity and quota allow.
pub(crate) fn usable() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// One for each physical core that the process may use. Apple's efficiency cores are left out, as every op would wait
/// for them.
pub(crate) fn default_threads() -> usize {
    #[cfg(target_vendor = "apple")]
    if let Some(cores) = fast_cores(crate::ffi::sysctl::number, crate::ffi::sysctl::text) {
        return cores.min(usable());
    }
    num_cpus::get_physical().min(usable())
}

/// Apple lists the kinds of core from the fastest down, since macOS 12. The second is not always the efficiency cores.
#[cfg(any(target_vendor = "apple", test))]
fn fast_cores(number: impl Fn(&str) -> Option<u64>, text: impl Fn(&str) -> Option<String>) -> Option<usize> {
    let is_fast = |&level: &u64| {
        level == 0 || text(&format!("hw.perflevel{level}.name")).is_some_and(|name| name != "Efficiency")
    };
    let levels = (0..number("hw.nperflevels")?).filter(is_fast);
    let cores: u64 = levels.filter_map(|level| number(&format!("hw.perflevel{level}.physicalcpu"))).sum();
    (cores > 0).then_some(cores as usize)
}

struct Watch {
    last: Option<(Instant, Option<Ticks>)>,
    /// The runs in progress, and the most at once since `last`.
    runs: usize,
    most_runs: usize,
    share: usize,
}

static WATCH: Mutex<Watch> = Mutex::new(Watch { last: None, runs: 0, most_runs: 0, share: usize::MAX });

/// Takes the first look, so that the first run can judge from the time that its model took to load.
pub(crate) fn start_watching() {
    WATCH.lock().unwrap_or_else(PoisonError::into_inner).last.get_or_insert_with(|| (Instant::now(), Ticks::read()));
}

/// A run on the CPU that is in progress.
pub(crate) struct Run(());

impl Run {
    pub(crate) fn begin() -> Self {
        let mut watch = WATCH.lock().unwrap_or_else(PoisonError::into_inner);
        watch.runs += 1;
        watch.most_runs = watch.most_runs.max(watch.runs);
        Self(())
    }

    /// The cores that other processes have lately left free, divided among this one's runs. At least one.
    pub(crate) fn share(&self) -> usize {
        let mut watch = WATCH.lock().unwrap_or_else(PoisonError::into_inner);
        if watch.last.is_none_or(|(time, _)| time.elapsed() >= PERIOD) {
            let (before, now) = (watch.last.and_then(|(_, ticks)| ticks), Ticks::read());
            let free = before.zip(now).and_then(|(before, now)| now.free_cores_since(before));
            watch.share = (usable().min(free.unwrap_or(usize::MAX)) / watch.most_runs).max(1);
            (watch.last, watch.most_runs) = (Some((Instant::now(), now)), watch.runs);
        }
        watch.share
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        WATCH.lock().unwrap_or_else(PoisonError::into_inner).runs -= 1;
    }
}

/// Time on the cores that the process may use, since the machine started.
#[derive(Clone, Copy, Debug, Default)]
struct Ticks {
    cores: usize,
    all: f64,
    /// Without work at low priority, which gives way, unless ours is such work too.
    busy: f64,
    ours: f64,
}

impl Ticks {
    /// `None` but on Linux.
    fn read() -> Option<Self> {
        let [machine, process, status] =
            ["stat", "self/stat", "self/status"].map(|name| read_to_string(format!("/proc/{name}")).ok());
        Self::parse(&machine?, &process?, &status?)
    }

    fn parse(machine: &str, process: &str, status: &str) -> Option<Self> {
        let numbers =
            |text: &str| -> Vec<f64> { text.split_whitespace().map(|word| word.parse().unwrap_or(0.0)).collect() };
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.trim().parse::<usize>().ok()?..=last.trim().parse().ok()?)
        };
        let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
        let allowed = allowed.split(',').map(range).collect::<Option<Vec<_>>>()?;
        // The process's name, in brackets, may hold anything.
        let process = numbers(process.rsplit_once(')')?.1);
        let (ours, are_we_nice) = (process.get(11..13)?.iter().sum(), *process.get(16)? > 0.0);

        let mut ticks = Self { ours, ..Self::default() };
        for (core, times) in machine.lines().filter_map(|line| line.strip_prefix("cpu")?.split_once(' ')) {
            if core.parse().is_ok_and(|core| allowed.iter().any(|range| range.contains(&core))) {
                let times @ [user, nice, system, _idle, _waiting, interrupts, deferred, _stolen] =
                    *numbers(times).first_chunk()?;
                ticks.cores += 1;
                ticks.all += times.iter().sum::<f64>();
                ticks.busy += user + system + interrupts + deferred + if are_we_nice { nice } else { 0.0 };
            }
        }
        Some(ticks)
    }

    fn free_cores_since(self, before: Self) -> Option<usize> {
        let (all, others) = (self.all - before.all, (self.busy - before.busy - (self.ours - before.ours)).max(0.0));
        (all > 0.0 && self.cores == before.cores).then(|| (self.cores as f64 * (1.0 - others / all) + TAKEN) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mac_s_efficiency_cores_are_left_out() {
        let fast = |levels: &[(u64, Option<&str>)]| {
            let level = |name: &str, key: &str| {
                levels.get(name.strip_prefix("hw.perflevel")?.strip_suffix(key)?.parse::<usize>().ok()?)
            };
            let number = |name: &str| match name {
                "hw.nperflevels" => Some(levels.len() as u64),
                _ => Some(level(name, ".physicalcpu")?.0),
            };
            fast_cores(number, |name| Some(level(name, ".name")?.1?.into()))
        };
        assert_eq!(fast(&[(4, Some("Performance")), (6, Some("Efficiency"))]), Some(4), "M4");
        assert_eq!(fast(&[(6, Some("Super")), (12, Some("Performance"))]), Some(18), "M5 Max");
        assert_eq!(fast(&[(8, None), (2, None)]), Some(8), "a system that names no level");
        assert_eq!(fast(&[(6, Some("Standard"))]), Some(6), "one kind of core");
        assert_eq!(fast(&[]), None);
        assert_eq!(fast_cores(|_| None, |_| None), None);
    }

    /// The free cores after 100 ticks, given each of four cores' user and low-priority time, and our own.
    fn free(allowed: &str, used: [(u32, u32); 4], ours: u32, nice: i32) -> Option<usize> {
        let after = |ticks: u32| {
            let core = |(at, (user, nice)): (usize, (u32, u32))| {
                format!("cpu{at} {} {} 7 {} 0 0 0 0 0 0\n", ticks * user, ticks * nice, ticks * (100 - user - nice))
            };
            let machine = format!(
                "cpu  9 9 9 9 9 9 9 9 0 0\n{}intr 5\n",
                String::from_iter(used.into_iter().enumerate().map(core))
            );
            let process = format!("12 (a) b) R 1 1 1 0 -1 4 5 6 7 8 {} 3 50 50 20 {nice}", ticks * ours);
            Ticks::parse(&machine, &process, &format!("Name:\ta\nCpus_allowed_list:\t{allowed}\n")).unwrap()
        };
        after(2).free_cores_since(after(1))
    }

    #[test]
    fn only_other_processes_on_our_cores_take_them() {
        let (idle, busy, background) = ((0, 0), (100, 0), (0, 100));
        assert_eq!(free("0-3", [busy; 4], 400, 0), Some(4));
        assert_eq!(free("0-3", [busy; 4], 390, 0), Some(4));
        assert_eq!(free("0-3", [busy; 4], 350, 0), Some(3));
        assert_eq!(free("0-3", [busy, busy, busy, idle], 100, 0), Some(2));
        assert_eq!(free("0-3", [busy, background, background, idle], 100, 0), Some(4));
        assert_eq!(free("0,3", [busy, busy, busy, idle], 100, 0), Some(2));
        assert_eq!(free("1-2", [idle, busy, busy, idle], 0, 0), Some(0));
        assert_eq!(free("0-3", [busy, background, background, background], 300, 10), Some(3));
        assert_eq!(free("8", [busy; 4], 0, 0), None);
    }

    #[test]
    #[cfg_attr(not(target_os = "linux"), ignore = "only Linux has these counters")]
    fn this_machine_s_counters_are_read() {
        assert!(Ticks::read().is_some_and(|ticks| ticks.cores >= usable()));
    }
}
