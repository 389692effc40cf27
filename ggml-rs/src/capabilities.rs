//! What a model may ask of a device, to size and order its work.

use crate::quirks::Quirks;
use crate::{Device, DeviceKind};

/// How a device spends its time. None of it changes what a graph computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether its ops, and the conversion of its weights, run on the host's [threads](Device::threads).
    pub uses_host_threads: bool,
    /// Whether two sessions, each on its own thread, finish sooner than one after the other.
    pub overlaps_sessions: bool,
    /// Whether a run's time lies more in its number of ops than in their sizes. Then large pieces of work are best, and a
    /// graph that stays the same is worth some idle rows.
    pub is_launch_bound: bool,
    /// About how many more rows double the time of a large product with one.
    pub cheap_rows: usize,
    /// Whether [`top_k`](crate::Tensor::top_k) of a few dozen values takes less time than bringing a long row to the host.
    /// If so, it also ranks a NaN highest, and gives the first of equal values.
    pub ranks_cheaply: bool,
    /// Whether it is a GPU on which a convolution needs no scratch memory, so that a longer signal fits at once.
    pub convolves_directly: bool,
    /// Whether the keys that a mask hides cost attention next to nothing, so that one graph can serve many lengths.
    pub skips_hidden_keys: bool,
    /// Whether a session and its plans take about as long to make as a short request does, and so are worth keeping.
    pub starts_slowly: bool,
    /// Whether attention is fused only over keys and values in F16, so that long ones are worth passing through a state.
    pub fuses_only_f16_attention: bool,
}

impl Device {
    /// How this device, or a group's first member, spends its time.
    pub fn capabilities(&self) -> Capabilities {
        let is_host = self.kind() == DeviceKind::Cpu;
        let has_cuda_kernels = self.allows_cuda_kernels && self.raw.has_cuda_kernels();
        Capabilities {
            uses_host_threads: is_host,
            overlaps_sessions: !is_host && self.kind() != DeviceKind::Rpc,
            is_launch_bound: !is_host,
            cheap_rows: if is_host { 8 } else { 64 },
            ranks_cheaply: has_cuda_kernels,
            convolves_directly: has_cuda_kernels,
            skips_hidden_keys: has_cuda_kernels,
            starts_slowly: self.kind() == DeviceKind::Cuda,
            fuses_only_f16_attention: Quirks::of(self.kind()).attention_rounds_f32,
        }
    }
}
