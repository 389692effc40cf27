//! Names of models on the Hugging Face Hub and, with the `download` feature, a blocking client that fetches them.
//!
//! The client shares its cache and token with Python's `huggingface_hub`, and checks each file against the Hub's hash.

#![forbid(unsafe_code)]

#[cfg(feature = "download")]
mod download;
mod name;

#[cfg(feature = "download")]
pub use download::{CachedRepository, Error, Observer, Preview, Settings, fetch, inventory, preview, verify};
pub use name::Name;
