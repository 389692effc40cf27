//! Compares the CPU that runs the program with the one that ggml was built for.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::ffi::{CStr, c_char};
use std::fmt;

#[cfg(target_arch = "x86_64")]
use x86::detect;

/// This CPU lacks instructions that ggml was compiled to use.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnsupportedCpu {
    /// The missing instruction sets, such as `avx2`.
    pub missing: Vec<&'static str>,
}

impl fmt::Display for UnsupportedCpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = if cfg!(feature = "portable") { " without" } else { ", or with" };
        let missing = self.missing.join(", ");
        write!(f, "this program was built for a CPU with {missing}, which this one lacks: ")?;
        write!(f, "build it on this machine{advice} the `portable` feature")
    }
}

impl std::error::Error for UnsupportedCpu {}

/// Checks that this CPU can run ggml as it was built, without running any of it. If this fails, a call into the CPU
/// back end or the device registry may die on an illegal instruction.
///
/// Only x86-64 and AArch64 are checked.
pub fn check_cpu() -> Result<(), UnsupportedCpu> {
    let missing: Vec<_> = required_cpu_features().filter(|name| detect(name) == Some(false)).collect();
    if missing.is_empty() { Ok(()) } else { Err(UnsupportedCpu { missing }) }
}

/// The instruction sets that ggml was built to use, such as `avx2` or `dotprod`.
pub fn required_cpu_features() -> impl Iterator<Item = &'static str> {
    unsafe extern "C" {
        #[cfg_attr(not(feature = "dynamic-backends"), link_name = "grs_ggml_required_cpu_features")]
        static ggml_required_cpu_features: [c_char; 0];
    }
    // SAFETY: `required.c` defines this as a constant, terminated string.
    let names = unsafe { CStr::from_ptr((&raw const ggml_required_cpu_features).cast()) };
    names.to_str().unwrap_or_default().split_whitespace()
}

/// Whether this CPU has the instruction set, or `None` if there is no way to tell.
#[cfg(target_arch = "aarch64")]
fn detect(name: &str) -> Option<bool> {
    macro_rules! one_of {
        ($($name:tt)+) => {
            match name {
                $($name => Some(std::arch::is_aarch64_feature_detected!($name)),)+
                _ => None,
            }
        };
    }
    // The standard library answers "no" for whatever it cannot ask the operating system about.
    if cfg!(any(target_os = "linux", target_os = "android", target_os = "macos")) {
        one_of!("lse" "rcpc" "rdm" "dotprod" "fp16" "fhm" "fcma" "frintts" "sha3" "i8mm" "bf16" "sve" "sve2")
    } else if cfg!(windows) {
        one_of!("lse" "dotprod")
    } else {
        None
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn detect(_: &str) -> Option<bool> {
    None
}

#[cfg(all(test, any(target_arch = "x86_64", all(target_arch = "aarch64", unix))))]
mod tests {
    use super::*;

    #[test]
    fn every_required_set_of_this_architecture_can_be_detected() {
        let lines = include_str!("required.c").lines();
        let (arm, x86): (Vec<_>, Vec<_>) =
            lines.clone().zip(lines.skip(1)).partition(|(test, _)| test.contains("__ARM"));
        let own = if cfg!(target_arch = "aarch64") { arm } else { x86 };
        let names: Vec<_> =
            own.iter().filter_map(|(_, line)| line.trim().strip_prefix("\" ")?.strip_suffix('"')).collect();
        assert!(names.len() > 10);
        for name in names {
            assert!(detect(name).is_some(), "{name}");
        }
    }

    #[test]
    fn the_machine_that_built_ggml_passes() {
        assert_eq!(check_cpu(), Ok(()));
    }
}
