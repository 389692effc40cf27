//! A model's files: finding them, reading their settings, and writing them as GGUF. The `hub` feature adds downloads.

#![forbid(unsafe_code)]

mod convert;
mod json;
mod locate;

pub use convert::{Format, check_folder_of, check_target, write_tensors};
pub use ggml_hub::Name as HubName;
pub use json::{config_path, is_there, parse_json, read_bounded, read_json, read_json_or_default};
pub use locate::{inspect, locate, locate_if};
#[cfg(feature = "hub")]
pub use {ggml_hub::CachedRepository, locate::downloads};
