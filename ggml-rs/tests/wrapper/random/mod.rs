//! Seeded random graphs: an invalid one must end in the error that the reference predicts, and a valid one must agree
//! with the reference. The graphs run in a child process, so that an abort is reported with its seed.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `GGML_RANDOM_GRAPHS` | How many graphs to try. Each seed has three |
//! | `GGML_RANDOM_SEED` | The first seed |
//! | `GGML_RANDOM_KEEP_GOING` | If set, go on after a mismatch or an abort, and list them all |
//! | `GGML_RANDOM_ROLE` | `run` tries the graphs with no child process, for a debugger; `show` only prints them |

mod arithmetic;
mod attention;
mod bounds;
mod coverage;
mod delta_rule;
mod feeds;
mod layers;
mod leaves;
mod lstm;
mod moves;
mod program;
mod rankings;
mod reductions;
mod stock;
mod supervisor;
mod trial;
mod windows;
mod writer;

use std::env;
use std::ops::Range;

use ggml_rs::testing::{METAL_EMULATOR, cpu_with_cuda_s_layout, device_name, with_any_signal_by_channel};
use ggml_rs::{Device, DeviceKind, Session};

use crate::support::device;
use coverage::Tally;
use stock::Stock;
use supervisor::{FAILED, STARTED, Supervisor};
use trial::{KEYS, Trial};

/// From this many seeds on, every op must have been drawn.
const SEEDS_FOR_COVERAGE: u64 = 4000;

fn keep_going() -> bool {
    env::var_os("GGML_RANDOM_KEEP_GOING").is_some()
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Tries the seeds in this process.
fn run(seeds: Range<u64>, device: &Device) {
    let (mut stock, mut session) = (Stock::new(device), Session::new(device).unwrap());
    let (mut tally, mut failures) = (Tally::default(), 0);
    for seed in seeds.clone() {
        println!("{STARTED}{seed}");
        stock.trim();
        let mut trial = Trial::draw(seed, &mut stock);
        if let Err(problem) = trial.run(&mut session, &mut tally) {
            println!("{FAILED}{seed}: {problem}\n{trial}");
            assert!(keep_going(), "seed {seed} failed");
            failures += 1;
        }
    }
    println!("seeds {seeds:?} on {device}: {tally}");
    println!("{}", supervisor::FINISHED);
    assert_eq!(failures, 0, "seeds failed");
    if device.kind() == DeviceKind::Metal {
        assert_eq!(device.fallbacks(), [""; 0], "Metal lacks some ops");
    }
    let gaps = tally.gaps(stock.foreign_weight.is_some());
    assert!(seeds.end - seeds.start < SEEDS_FOR_COVERAGE || gaps.is_empty(), "the graphs never had: {gaps:#?}");
}

/// `test` is the caller's name, and `named` overrides `GGML_TEST_DEVICE`. It tries one in `share` of the graphs.
fn try_graphs(test: &str, named: Option<&str>, device: fn() -> Device, share: u64) {
    let (role, first) = (env::var("GGML_RANDOM_ROLE"), setting("GGML_RANDOM_SEED", 0));
    let per_seed = KEYS as u64 * if role.is_err() { share } else { 1 };
    let seeds = first..first + setting("GGML_RANDOM_GRAPHS", SEEDS_FOR_COVERAGE * KEYS as u64).div_ceil(per_seed);
    match role.as_deref() {
        Ok("run") => run(seeds, &device()),
        Ok("show") => {
            let mut stock = Stock::new(&device());
            seeds.for_each(|seed| println!("seed {seed}: {}", Trial::draw(seed, &mut stock)));
        }
        Ok(other) => panic!("GGML_RANDOM_ROLE is `{other}`, not `run` or `show`"),
        Err(_) => Supervisor { test: format!("random::{test}"), device: named, keep_going: keep_going() }.watch(seeds),
    }
}

#[test]
fn graphs() {
    try_graphs("graphs", None, device, 1);
}

#[test]
fn on_the_strict_device() {
    try_graphs("on_the_strict_device", Some("strict"), device, 1);
}

#[test]
fn with_stock_kernels() {
    try_graphs("with_stock_kernels", Some("cpu"), || device().with_stock_kernels(), 8);
}

#[test]
fn in_cuda_s_layout() {
    try_graphs("in_cuda_s_layout", Some("cpu"), || cpu_with_cuda_s_layout().unwrap(), 8);
}

#[test]
fn in_metal_s_layout() {
    let metal = if device_name() == METAL_EMULATOR { METAL_EMULATOR } else { "strict" };
    try_graphs("in_metal_s_layout", Some(metal), || with_any_signal_by_channel(device()), 8);
}

/// Threads that spin are very slow on a busy machine, so they get few of the seeds.
#[test]
fn on_two_threads() {
    try_graphs("on_two_threads", None, || device().with_threads(2), 2000);
}
