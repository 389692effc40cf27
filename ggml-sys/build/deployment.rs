//! The oldest version of an Apple system that ggml is compiled for.
//!
//! Left alone, rustc marks a program for the oldest system that it supports, while the `cc` and `cmake` crates compile
//! for the SDK's own version. clang then drops ggml's `@available` checks, and the program cannot start on anything
//! older than the SDK. A library cannot change rustc's choice, so ggml follows it.

use std::process::Command;

#[derive(Debug, PartialEq)]
pub struct DeploymentTarget {
    /// Such as `MACOSX_DEPLOYMENT_TARGET`, which rustc and `cc` both read.
    pub variable: String,
    pub version: String,
    /// Whether rustc's version was too old for ggml.
    pub raised: bool,
}

impl DeploymentTarget {
    /// Asks rustc, whose answer takes the variable into account.
    pub fn ask(mut rustc: Command, target: &str) -> Result<Self, String> {
        let output = rustc.args(["--print=deployment-target", "--target", target]).output();
        let output = output.map_err(|error| format!("cannot run rustc: {error}"))?;
        let answer = String::from_utf8_lossy(&output.stdout);
        Self::parse(&answer).ok_or_else(|| format!("rustc names no deployment target for {target}: {answer:?}"))
    }

    fn parse(answer: &str) -> Option<Self> {
        let (variable, version) = answer.trim().split_once('=')?;
        // The first releases with both `std::filesystem` and `MTLGPUFamilyApple7`, which ggml uses unguarded.
        let oldest = match variable {
            "MACOSX_DEPLOYMENT_TARGET" => 11,
            "IPHONEOS_DEPLOYMENT_TARGET" | "TVOS_DEPLOYMENT_TARGET" => 14,
            _ => 0,
        };
        let raised = version.split('.').next()?.parse::<u32>().ok()? < oldest;
        let version = if raised { format!("{oldest}.0") } else { version.into() };
        Some(Self { variable: variable.into(), version, raised })
    }
}
