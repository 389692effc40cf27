//! Raw bindings to ggml 0.26, built from source. Use `ggml-rs` unless you need the C API itself, which ggml's headers
//! document.
//!
//! The `ggml_try_*` functions call the ggml function of the same name and catch C++ exceptions: they return null, or
//! the exception's message. Call [`check_cpu`] before any of them.

#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]
#[rustfmt::skip]
mod bindings;
mod cpu;

pub use bindings::*;
pub use cpu::{UnsupportedCpu, check_cpu, required_cpu_features};

/// Where the build put the back-end modules, or `None` when the back ends are linked in.
pub const MODULE_DIR: Option<&str> =
    if cfg!(feature = "dynamic-backends") { Some(env!("GGML_MODULE_DIR")) } else { None };
