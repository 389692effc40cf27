//! Closures that record far more than a graph may hold.

use ggml_rs::{Result, Session};
use ggml_test_support::device;

use crate::{ACCEPTED, Bench};

/// `what` is a kind of step, and how many of them to record.
pub fn plan(what: &str) -> Result<()> {
    let (kind, count) = what.split_once(' ').unwrap();
    let (kind, count, values) = (kind.to_owned(), count.parse::<usize>().unwrap(), vec![0.0; 1 << 16]);
    let plan = Session::new(&device())?.plan((), move |g, ()| {
        let (_, start) = g.input([2; 4]);
        let end = (0..count).fold(start, |x, _| match &*kind {
            "ops" => x.relu(),
            "views" => x.transpose(0, 1),
            _ => g.constant([values.len()], &values),
        });
        end.output()
    });
    plan.map(drop)
}

#[test]
fn nodes() {
    let bench = Bench::new("graph");
    bench.check("50,000 nodes", "ops 49999", ACCEPTED);
    bench.check("one more", "ops 50000", "more than 50000 nodes");
    bench.check("five million", "ops 5000000", "more than 50000 nodes");
}

#[test]
fn views() {
    let bench = Bench::new("graph");
    bench.check("499,990 views", "views 499990", ACCEPTED);
    bench.check("five million", "views 5000000", "more than 500000 ops and views");
}

#[test]
fn constants() {
    let bench = Bench::new("graph");
    bench.check("64 MiB of constants", "constants 256", ACCEPTED);
    bench.check("10 GiB", "constants 40960", "bytes of constants");
}
