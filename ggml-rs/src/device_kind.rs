//! The families of devices.

use std::fmt;

/// A family of devices, in the order that [`Device::best`](crate::Device::best) prefers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceKind {
    /// An NVIDIA GPU.
    Cuda,
    /// An Apple GPU.
    Metal,
    /// A GPU driven through Vulkan.
    Vulkan,
    /// A device of an [`RpcWorker`](crate::RpcWorker). It is never chosen automatically.
    Rpc,
    /// A GPU of a back end that was loaded as a module.
    Other,
    /// The host's processor.
    Cpu,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cuda => "CUDA",
            Self::Metal => "Metal",
            Self::Vulkan => "Vulkan",
            Self::Rpc => "RPC",
            Self::Other => "other",
            Self::Cpu => "CPU",
        })
    }
}
