//! A test device that holds a program to Metal's rules on any machine. It needs the feature `strict-device`.
//!
//! ```
//! use ggml_rs::testing::{Fault, StrictDevice, StrictOptions};
//! use ggml_rs::{DType, Session};
//!
//! let strict = StrictDevice::new(StrictOptions::default())?;
//! let mut session = Session::new(&strict.device())?;
//! strict.fail(Fault::Allocation, 1);
//! assert!(session.state(DType::F32, [8]).is_err());
//! assert!(session.state(DType::F32, [8]).is_ok());
//! assert_eq!(strict.counts().buffers, 0);
//! # Ok::<(), ggml_rs::Error>(())
//! ```

use std::sync::LazyLock;

use crate::ffi::RawStrict;
use crate::{Device, Result};

/// A ggml back end that computes on one CPU thread, and has a GPU's memory and Metal's ops.
///
/// The host cannot touch its memory, and new buffers are full of NaN. It refuses the types and strides that Metal
/// refuses. Where Metal's kernels would read out of line or race, it aborts the process and says why. Its
/// rounding is the CPU's.
///
/// Each is a device of its own, which lasts as long as the process. Clones share it.
#[derive(Clone, Debug)]
pub struct StrictDevice(pub(crate) RawStrict);

/// What kind of Mac a [`StrictDevice`] stands for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StrictOptions {
    /// The working set in bytes, which is reported as the total memory. The default is 8 GiB.
    pub budget: usize,
    /// Whether allocations past the budget succeed, as Metal's do. By default they fail.
    pub overcommit: bool,
    /// Whether there are kernels for BF16, as there are by default.
    pub bf16: bool,
    /// Whether the kernel library compiles, as it does by default. If not, no session starts.
    pub compiles: bool,
    /// More ops to refuse, by the names that [`Device::fallbacks`] gives.
    pub refused: Vec<String>,
}

impl Default for StrictOptions {
    fn default() -> Self {
        let budget = usize::try_from(8u64 << 30).unwrap_or(usize::MAX);
        Self { budget, overcommit: false, bf16: true, compiles: true, refused: Vec::new() }
    }
}

impl StrictOptions {
    /// Sets the working set.
    #[must_use]
    pub fn budget(self, budget: usize) -> Self {
        Self { budget, ..self }
    }

    /// Lets allocations pass the budget.
    #[must_use]
    pub fn overcommit(self) -> Self {
        Self { overcommit: true, ..self }
    }

    /// Refuses every op that touches BF16.
    #[must_use]
    pub fn without_bf16(self) -> Self {
        Self { bf16: false, ..self }
    }

    /// Makes every session fail to start.
    #[must_use]
    pub fn without_library(self) -> Self {
        Self { compiles: false, ..self }
    }

    /// Refuses one more op, such as `SIN` or `SET_ROWS`.
    #[must_use]
    pub fn refuse(mut self, op: impl Into<String>) -> Self {
        self.refused.push(op.into());
        self
    }
}

/// A failure that [`StrictDevice::fail`] injects. A failed compute leaves NaN in all that it was to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The back end does not start.
    Start,
    /// A buffer is refused.
    Allocation,
    /// A compute reports that it failed.
    Compute,
    /// A compute reports success, and its failure is only logged while it is waited for. Every later compute fails
    /// until that back end is started again.
    LateCompute,
}

/// What a [`StrictDevice`] holds, and has done since it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StrictCounts {
    /// Back ends running now.
    pub backends: usize,
    /// Buffers alive now.
    pub buffers: usize,
    /// Their bytes.
    pub bytes: usize,
    /// The most that `bytes` has been.
    pub peak_bytes: usize,
    /// Buffers asked for.
    pub allocations: usize,
    /// Computes begun. A run has one for each split of its graph between ops on another device.
    pub computes: usize,
    /// Graphs whose memory ggml planned again by itself, because what was reserved did not suit them.
    pub replans: usize,
    /// Injected failures that have happened.
    pub faults: usize,
}

impl StrictDevice {
    /// A new device, which [`Device::all`] does not list.
    pub fn new(options: StrictOptions) -> Result<Self> {
        RawStrict::new(&options).map(Self)
    }

    /// The device to load weights and open sessions on, with one CPU thread. Its kind is Metal.
    pub fn device(&self) -> Device {
        self.0.device().with_threads(1)
    }

    /// Makes the `nth` start, allocation or compute from now fail once, counting from 1. Zero calls that off.
    pub fn fail(&self, fault: Fault, nth: usize) {
        self.0.fail(fault, nth);
    }

    /// The counts at this moment.
    pub fn counts(&self) -> StrictCounts {
        self.0.counts()
    }
}

/// The value of `GGML_TEST_DEVICE` that makes the Metal emulator a device of every program built with this feature.
pub const METAL_EMULATOR: &str = "metal-emulator";

/// `GGML_TEST_DEVICE` in lower case, or `cpu`.
pub fn device_name() -> String {
    std::env::var("GGML_TEST_DEVICE").map_or("cpu".into(), |name| name.to_lowercase())
}

/// The device that [`device_name`] names, which may be `strict`. It has one thread, because tests run side by side.
///
/// # Panics
/// If there is no such device.
pub fn device() -> Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| {
        let device = match device_name().as_str() {
            "strict" => StrictDevice::new(StrictOptions::default()).map(|strict| strict.device()),
            METAL_EMULATOR => Device::named("metal"),
            name => Device::named(name),
        };
        device.unwrap_or_else(|error| panic!("GGML_TEST_DEVICE: {error}")).with_threads(1)
    });
    DEVICE.clone()
}

/// The CPU with ggml's kernels, giving signals of any length the layout that long ones have on CUDA.
pub fn cpu_with_cuda_s_layout() -> Result<Device> {
    Ok(with_any_signal_by_channel(Device::cpu()?.with_threads(1).with_stock_kernels()))
}

/// `device`, storing even the shortest signal channel by channel.
pub fn with_any_signal_by_channel(mut device: Device) -> Device {
    device.quirks.channel_major_from = Some(1);
    device
}
