//! The interfaces that every kind of model has: errors, load options and progress.

#![forbid(unsafe_code)]

mod error;
mod load;
mod progress;

pub use error::{Error, Result};
pub use load::LoadOptions;
pub use progress::{Progress, Reporter, Stage};
