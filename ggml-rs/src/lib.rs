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
//! A tensor cannot outlive the closure that made it, so none can point into a freed or re-planned buffer:
//!
//! ```compile_fail,E0521
//! # use ggml_rs::*;
//! let kept = std::sync::Mutex::new(Vec::new());
//! Session::new(&Device::cpu()?)?.plan((), move |g, ()| kept.lock().unwrap().push(g.input([2]).1))?;
//! # Ok::<(), Error>(())
//! ```
//!
//! Results end before the next run:
//!
//! ```compile_fail,E0499
//! # use ggml_rs::*;
//! let mut session = Session::new(&Device::cpu()?)?;
//! let mut plan = session.plan((), |g, ()| g.constant([1], &[1.0]).output())?;
//! let first = plan.run(&mut session, (), |_, _| {})?;
//! plan.run(&mut session, (), |_, _| {})?;
//! first.get(*first.io)?;
//! # Ok::<(), Error>(())
//! ```
//!
//! A tensor cannot enter another graph:
//!
//! ```compile_fail
//! # use ggml_rs::*;
//! fn mix<'g>(outer: Tensor<'g>, session: &mut Session) {
//!     let _ = session.plan((), move |g, ()| (g.input([2]).1 + outer).output());
//! }
//! ```
//!
//! Only an [`Input`] can be set, and only with its own type of values:
//!
//! ```compile_fail,E0308
//! # use ggml_rs::*;
//! fn set(feed: &mut Feed, view: Tensor) {
//!     feed.set(view, &[1.0]);
//! }
//! ```
//!
//! ```compile_fail,E0308
//! # use ggml_rs::*;
//! fn set(feed: &mut Feed, ids: Input<u32>) {
//!     feed.set(ids, &[1.0]);
//! }
//! ```
//!
//! Computed values cannot serve as indices, whose bound must be known:
//!
//! ```compile_fail,E0308
//! # use ggml_rs::*;
//! fn pick<'g>(x: Tensor<'g>) -> Tensor<'g> {
//!     x.gather(x)
//! }
//! ```
//!
//! A [`Matrix`] may be rearranged, so it is no tensor:
//!
//! ```compile_fail,E0277
//! # use ggml_rs::*;
//! fn multiply<'g>(x: Tensor<'g>, matrix: &Matrix) -> Tensor<'g> {
//!     x.matmul(matrix)
//! }
//! ```
//!
//! Only a [`State`] can be written:
//!
//! ```compile_fail,E0308
//! # use ggml_rs::*;
//! fn write<'g>(g: Graph<'g>, weight: &Weight, rows: Index<'g>, values: Tensor<'g>) -> Tensor<'g> {
//!     g.write_rows(weight, rows, values)
//! }
//! ```
//!
//! Two threads cannot run on one session:
//!
//! ```compile_fail,E0524
//! # use ggml_rs::*;
//! fn race(session: &mut Session, first: &mut Plan<(), ()>, second: &mut Plan<(), ()>) {
//!     std::thread::scope(|scope| {
//!         scope.spawn(|| first.run(session, (), |_, _| {}).is_ok());
//!         scope.spawn(|| second.run(session, (), |_, _| {}).is_ok());
//!     });
//! }
//! ```

#![deny(unsafe_code)]

mod attention_kernel;
mod cancel;
mod checkpoint;
mod device;
mod dtype;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod graph;
mod host;
mod io;
mod loader;
mod memory;
mod plan;
mod rpc;
mod self_test;
mod session;
#[cfg(feature = "strict-device")]
pub mod testing;
mod weights;

pub use cancel::Cancel;
pub use checkpoint::{Checkpoint, TensorInfo, Value, write_gguf};
pub use device::{Device, DeviceKind};
pub use dtype::DType;
pub use error::{Error, Result};
pub use graph::{Conv1dOptions, Graph, Index, Mask, Operand, Pairing, Rope, Tensor};
pub use host::HostTensor;
pub use io::{Element, Feed, Input, Output, Outputs};
pub use loader::Loader;
pub use memory::Memory;
pub use plan::{Plan, PlanStats};
pub use rpc::RpcWorker;
pub use self_test::self_test;
pub use session::{Session, State};
pub use weights::{Matrix, Table, Weight};
