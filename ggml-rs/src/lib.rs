//! A safe wrapper for [ggml](https://github.com/ggml-org/ggml): no safe call segfaults, aborts or silently miscomputes.
//!
//! 1. Pick a [`Device`], and put weights on it with a [`Loader`].
//! 2. Open a [`Session`], and describe the computation to [`Session::plan`] as a closure over a [`Graph`].
//! 3. [`Plan::run`] it as often as you like.
//!
//! Shapes are in PyTorch's order, with one to four axes. Ops return a [`Tensor`], not a `Result`: the first mistake is
//! kept, with the line that made it, and comes back from [`Session::plan`].
//!
//! ```
#![doc = include_str!("../examples/mlp.rs")]
//! ```
//!
//! # What does not compile
//!
//! - A [`Tensor`] cannot leave the closure that made it, its thread or its graph, so none points into a freed buffer.
//! - Results end before the plan's next run, and before its drop.
//! - A plan's closure borrows nothing, so no value of one step is baked into the graph.
//! - Only an [`Input`] can be set, with its own type of values, and only an [`Output`] read.
//! - A [`Tensor`] cannot serve as an [`Index`], whose bound must be known, or as a [`Mask`].
//! - A [`Matrix`] may be rearranged, so it is neither a tensor nor a [`Table`].
//! - Only a [`State`] can be written, and never by the host during a run.
//! - Two threads cannot run on one [`Session`].

#![deny(unsafe_code)]

mod cancel;
mod capabilities;
mod checkpoint;
mod cores;
mod device;
mod device_kind;
mod dtype;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod footprint;
mod graph;
mod host;
mod id;
mod io;
mod ir;
#[allow(unsafe_code)]
mod kernels;
mod loader;
mod memory;
mod passes;
mod plan;
mod profile;
mod quirks;
mod relay;
mod rpc;
mod self_test;
mod session;
#[cfg(feature = "strict-device")]
pub mod testing;
mod threads;
mod weights;

pub use cancel::Cancel;
pub use capabilities::Capabilities;
pub use checkpoint::{Checkpoint, TensorInfo, Value, write_gguf};
pub use device::Device;
pub use device_kind::DeviceKind;
pub use dtype::DType;
pub use error::{Error, Result};
pub use footprint::Role;
pub use graph::{
    AttendOptions, Conv1dOptions, Conv2dOptions, Graph, Index, Interpolation, Lstm, LstmState, Mask, Operand, Rope,
    Tensor, Yarn,
};
pub use host::HostTensor;
pub use io::{Element, Feed, Input, Output, Outputs};
pub use ir::Pairing;
pub use loader::Loader;
pub use memory::Memory;
pub use plan::{Plan, PlanStats};
pub use profile::Profile;
pub use rpc::RpcWorker;
pub use self_test::self_test;
pub use session::{Session, State};
pub use threads::share_out;
pub use weights::{Experts, Matrix, Table, Weight};
