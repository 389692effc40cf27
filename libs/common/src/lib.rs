//! The interfaces that every kind of model has: batches, errors, load options, progress and spare memory.

#![forbid(unsafe_code)]

mod batch;
mod error;
mod load;
mod progress;
mod quantization;
mod spares;

pub use batch::{Batch, RequestId};
pub use error::{Error, Result};
pub use load::LoadOptions;
pub use progress::{Progress, Reporter, Stage};
pub use quantization::Quantization;
pub use spares::{Lent, Spares};
