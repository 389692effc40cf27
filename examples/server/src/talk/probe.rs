//! Times a device's products in each type of weights. Smaller is not always faster, as it takes more arithmetic to unpack.

use std::time::{Duration, Instant};

use ggml_models::ggml_rs::{HostTensor, Matrix, Result, Session};
use ggml_models::{DType, Device};

/// As wide as Moshi, and larger than a processor's caches in any type.
const SHAPE: [usize; 2] = [32_768, 4096];
const RUNS: usize = 7;

/// The best time to multiply one row by a large matrix of `dtype`.
pub fn product_time(device: &Device, dtype: DType) -> Result<Duration> {
    let [rows, width] = SHAPE;
    let values: Vec<_> = (0..width).map(|at| (at as f32).sin()).collect();
    let row = HostTensor::from_f32("a probe", [width], &values)?.convert(dtype, 1)?;
    let matrix = Matrix::new(device, HostTensor::new("a probe", dtype, SHAPE, row.bytes().repeat(rows))?)?;
    let mut session = Session::new(device)?;
    let mut plan = session.plan((), move |g, ()| {
        let (input, x) = g.input([1, width]);
        (input, x.linear(&matrix).output())
    })?;
    (0..RUNS).try_fold(Duration::MAX, |best, _| {
        let started = Instant::now();
        let out = plan.run(&mut session, (), |feed, &(input, _)| feed.set(input, &values))?;
        out.get(out.io.1).map(|_| best.min(started.elapsed()))
    })
}
