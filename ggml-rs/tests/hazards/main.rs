//! One test for each way in which raw ggml crashes or miscomputes, on the CPU and on the strict device.

mod allocator;
mod compile;
mod construction;
mod failures;
mod host;
mod metal;
mod raw;
mod support;
