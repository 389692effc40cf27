//! Devices, small graphs and child processes.

use std::process::{Command, Output};

use ggml_rs::testing::{self, StrictDevice, StrictOptions};
use ggml_rs::{DType, Device, Graph, HostTensor, Matrix, Result, Session, Tensor, Weight};

pub fn strict() -> StrictDevice {
    strict_with(|options| options)
}

pub fn strict_with(change: impl FnOnce(StrictOptions) -> StrictOptions) -> StrictDevice {
    StrictDevice::new(change(StrictOptions::default())).unwrap()
}

/// Runs `test` on the CPU, on a strict device, and on one that leaves `abs` to the CPU, which splits a graph in three.
/// It also runs on the device that `GGML_TEST_DEVICE` names.
/// The strict devices must end with nothing alive, and ggml must never have planned a graph by itself.
pub fn on_each_device(test: impl Fn(&Device, &mut Session)) {
    let run = |device: Device| {
        println!("on {device}");
        test(&device, &mut Session::new(&device).unwrap());
    };
    run(Device::cpu().unwrap().with_threads(1));
    if !matches!(testing::device_name().as_str(), "cpu" | "strict") {
        run(testing::device());
    }
    for strict in [strict(), strict_with(|options| options.refuse("ABS"))] {
        run(strict.device());
        assert_clean(&strict);
    }
}

#[track_caller]
pub fn assert_clean(strict: &StrictDevice) {
    let counts = strict.counts();
    assert_eq!((counts.backends, counts.buffers, counts.bytes, counts.replans), (0, 0, 0, 0), "{counts:?}");
}

/// Runs a graph that has no inputs.
pub fn evaluate(
    session: &mut Session,
    build: impl for<'g> Fn(Graph<'g>) -> Tensor<'g> + Send + 'static,
) -> Result<Vec<f32>> {
    let mut plan = session.plan((), move |g, ()| build(g).output())?;
    let out = plan.run(session, (), |_, _| {})?;
    Ok(out.get(*out.io)?.to_vec())
}

/// 0, 1, 2 and so on.
pub fn counting(count: usize) -> Vec<f32> {
    (0..count).map(|at| at as f32).collect()
}

pub fn ramp<'g, const N: usize>(g: Graph<'g>, shape: [usize; N]) -> Tensor<'g> {
    g.constant(shape, &counting(shape.iter().product()))
}

pub fn filled<'g, const N: usize>(g: Graph<'g>, shape: [usize; N], value: f32) -> Tensor<'g> {
    g.constant([1], &[value]).expand(shape)
}

pub fn host(dtype: DType, shape: &[usize], values: &[f32]) -> HostTensor {
    HostTensor::from_f32("tensor", shape, values).unwrap().convert(dtype, 1).unwrap()
}

pub fn weight(device: &Device, values: &[f32]) -> Weight {
    Weight::new(device, host(DType::F32, &[values.len()], values)).unwrap()
}

/// A matrix whose row `r` is all `r`, which every type stores closely.
pub fn steps(dtype: DType, [rows, width]: [usize; 2]) -> HostTensor {
    host(dtype, &[rows, width], &(0..rows * width).map(|at| (at / width) as f32).collect::<Vec<_>>())
}

pub fn matrix(device: &Device, dtype: DType, shape: [usize; 2]) -> Matrix {
    Matrix::new(device, steps(dtype, shape)).unwrap()
}

/// Each value may be off by `tolerance` times the expected one, or times 1 if that is more.
#[track_caller]
pub fn assert_near(actual: Result<Vec<f32>>, expected: impl IntoIterator<Item = f32>, tolerance: f32) {
    let (actual, expected) = (actual.unwrap(), Vec::from_iter(expected));
    assert_eq!(actual.len(), expected.len());
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance * expected.abs().max(1.0), "{at}: {actual}, not {expected}");
    }
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("expected an error with `{words}`") };
    assert!(error.to_string().contains(words), "`{error}` lacks `{words}`");
}

const CASE: &str = "GGML_TEST_CHILD";

/// Runs the calling test again in a process of its own, where this call runs `body` and exits, and calls for other
/// cases give `None`. A test calls this before it does anything else with ggml.
pub fn in_child(case: &str, body: impl FnOnce()) -> Option<Output> {
    if let Ok(chosen) = std::env::var(CASE) {
        if chosen == case {
            body();
            println!("finished {case}");
            std::process::exit(0);
        }
        return None;
    }
    let (test, folder) = (std::thread::current(), tempfile::tempdir().unwrap());
    let mut child = Command::new(std::env::current_exe().unwrap());
    // Core dumps go to the working directory, and ggml would start a debugger to print a backtrace.
    child.current_dir(folder.path()).env("GGML_NO_BACKTRACE", "1").env(CASE, case);
    Some(child.args([test.name().unwrap(), "--exact", "--nocapture", "--include-ignored"]).output().unwrap())
}

#[track_caller]
pub fn passes_in_child(body: impl FnOnce()) {
    let output = in_child("alone", body).unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("finished alone"),
        "{output:?}"
    );
}
