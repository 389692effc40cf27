//! Small graphs that show in seconds whether a device computes what the CPU does.

mod checks;

use std::env::consts::{ARCH, OS};
use std::io::{self, Write};

use crate::{DType, Device, DeviceKind, Result, Session};
use checks::Check;

/// Runs every kind of op, each weight type, attention over a cache and a change of plan on `device`, and compares the
/// results with known values or with the CPU's. Gives the names of the checks that failed.
///
/// `report` gets text for a bug report: the versions, the devices, and a line for each check. A check's name is flushed
/// before it runs, so the report shows where a driver aborted. The text and the checks may change between releases.
///
/// ```
/// let failed = ggml_rs::self_test(&ggml_rs::Device::best()?, std::io::stdout())?;
/// assert!(failed.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn self_test(device: &Device, mut report: impl Write) -> io::Result<Vec<String>> {
    describe(device, &mut report)?;
    run(device, &checks::all(), &mut report)
}

fn describe(device: &Device, report: &mut impl Write) -> io::Result<()> {
    let features = [
        ("cuda", cfg!(feature = "cuda")),
        ("vulkan", cfg!(feature = "vulkan")),
        ("rpc", cfg!(feature = "rpc")),
        ("dynamic-backends", cfg!(feature = "dynamic-backends")),
        ("portable", cfg!(feature = "portable")),
    ];
    let features: Vec<_> = features.into_iter().filter_map(|(name, on)| on.then_some(name)).collect();
    writeln!(report, "ggml-rs {} on {OS} {ARCH}, with features {features:?}", env!("CARGO_PKG_VERSION"))?;
    match Device::all() {
        Ok(all) => all.iter().try_for_each(|found| writeln!(report, "found:   {found}, {}", memory(found)))?,
        Err(error) => writeln!(report, "found:   nothing: {error}")?,
    }
    writeln!(report, "testing: {device}, {}, CPU threads: {}", memory(device), device.threads())?;
    // Metal compiles its shaders now, and not in the middle of a line. If that fails, so does every check.
    let _ = device.raw.can_multiply(DType::F32, 1);
    if device.kind() == DeviceKind::Cpu {
        writeln!(
            report,
            "This compares the CPU with itself: only the checks against known values can show a wrong result."
        )?;
    }
    writeln!(report, "\n{:<40} {:<8} {:<8} {:<8} verdict", "check", "against", "error", "limit")
}

fn memory(device: &Device) -> String {
    match device.memory() {
        Ok(memory) => format!("{} of {} MiB available", memory.available >> 20, memory.total >> 20),
        Err(error) => format!("memory unknown: {error}"),
    }
}

fn run(device: &Device, checks: &[Check], report: &mut impl Write) -> io::Result<Vec<String>> {
    let mut failed = Vec::new();
    for check in checks {
        write!(report, "{:<40} {:<8} ", check.name, if check.known.is_some() { "known" } else { "CPU" })?;
        report.flush()?;
        let (error, limit) = (measure(device, check), check.limit);
        let passed = error.as_ref().is_ok_and(|&error| error <= limit);
        match error {
            Ok(error) => writeln!(report, "{error:<8.1e} {limit:<8.1e} {}", if passed { "ok" } else { "FAILED" })?,
            Err(error) => writeln!(report, "{:<8} {limit:<8.1e} FAILED: {error}", "-")?,
        }
        failed.extend((!passed).then(|| check.name.clone()));
    }
    let fallbacks = Some(device.fallbacks().join(", ")).filter(|ops| !ops.is_empty());
    writeln!(report, "\nops that fell back to the CPU: {}", fallbacks.as_deref().unwrap_or("none"))?;
    writeln!(report, "{} of {} checks passed on {}", checks.len() - failed.len(), checks.len(), device.name())?;
    report.flush()?;
    Ok(failed)
}

/// The largest difference, as a fraction of the largest expected value. Each check has a session of its own, since a
/// failure may leave one unusable.
fn measure(device: &Device, check: &Check) -> Result<f32> {
    let actual = (check.compute)(&mut Session::new(device)?)?;
    let expected = match &check.known {
        Some(known) => known.clone(),
        None => (check.compute)(&mut Session::new(&Device::cpu()?.with_threads(1))?)?,
    };
    if actual.len() != expected.len() || !actual.iter().chain(&expected).all(|value| value.is_finite()) {
        return Ok(f32::INFINITY);
    }
    let difference = actual.iter().zip(&expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    Ok(difference / expected.iter().map(|value| value.abs()).fold(0.0, f32::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(device: &Device) -> (Vec<String>, String) {
        let mut text = Vec::new();
        (self_test(device, &mut text).unwrap(), String::from_utf8(text).unwrap())
    }

    #[test]
    fn the_cpu_passes_and_is_told_that_it_is_its_own_reference() {
        let (failed, text) = report(&Device::cpu().unwrap().with_threads(1));
        assert!(failed.is_empty() && text.contains("the CPU with itself") && text.contains(" known "), "{text}");
    }

    #[test]
    fn a_name_is_flushed_before_its_check_runs() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_owned();
        let seen =
            move |_: &mut Session| Ok(vec![std::fs::read_to_string(&path).unwrap().matches("doomed").count() as f32]);
        let check = Check { name: "doomed".into(), limit: 0.0, known: Some(vec![1.0]), compute: Box::new(seen) };
        let device = Device::cpu().unwrap().with_threads(1);
        assert!(run(&device, &[check], &mut io::BufWriter::new(file.as_file())).unwrap().is_empty());
    }

    mod strict {
        use super::*;
        use crate::testing::{Fault, StrictDevice, StrictOptions};

        fn strict(options: StrictOptions) -> StrictDevice {
            StrictDevice::new(options).unwrap()
        }

        #[test]
        fn a_sound_device_passes_and_its_fallbacks_are_listed() {
            let (failed, text) = report(&strict(StrictOptions::default()).device());
            assert!(failed.is_empty() && text.contains("CPU: none") && !text.contains("itself"), "{text}");
            let (failed, text) = report(&strict(StrictOptions::default().without_bf16().refuse("SIN")).device());
            assert!(failed.is_empty() && text.contains("CPU: SIN\n"), "{text}");
        }

        #[test]
        fn a_fault_fails_its_check_and_no_other() {
            for fault in [Fault::Start, Fault::Allocation, Fault::Compute, Fault::LateCompute] {
                let device = strict(StrictOptions::default());
                device.fail(fault, 3);
                let (failed, text) = report(&device.device());
                assert!(failed.len() == 1 && text.matches("FAILED: ").count() == 1, "{fault:?}: {text}");
            }
            let (failed, text) = report(&strict(StrictOptions::default().without_library()).device());
            assert!(failed.len() == checks::all().len() && text.contains("\n0 of "), "{text}");
        }

        #[test]
        fn every_check_sees_one_wrong_value() {
            let damages: [fn(&mut Vec<f32>); 3] = [
                |values| values[0] += 0.05 * values.iter().map(|value| value.abs()).fold(0.0, f32::max),
                |values| values[0] = f32::NAN,
                |values| values.truncate(values.len() - 1),
            ];
            for damage in damages {
                let damaged = checks::all().into_iter().map(|check| {
                    let compute = move |session: &mut Session| {
                        let mut values = (check.compute)(session)?;
                        (session.device().kind() != DeviceKind::Cpu).then(|| damage(&mut values));
                        Ok(values)
                    };
                    Check { compute: Box::new(compute), ..check }
                });
                let (damaged, mut text) = (damaged.collect::<Vec<_>>(), Vec::new());
                let failed = run(&strict(StrictOptions::default()).device(), &damaged, &mut text).unwrap();
                assert_eq!(failed.len(), damaged.len(), "{}", String::from_utf8_lossy(&text));
            }
        }
    }
}
