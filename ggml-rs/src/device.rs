//! Listing and choosing devices.

use std::fmt;
use std::num::NonZero;

use crate::ffi::{self, Backends, RawDevice};
use crate::memory::{Memory, available_on_host};
use crate::{Error, Result};

/// A family of devices, in the order that [`Device::best`] prefers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceKind {
    /// An NVIDIA GPU.
    Cuda,
    /// An Apple GPU.
    Metal,
    /// A GPU driven through Vulkan.
    Vulkan,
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
            Self::Other => "other",
            Self::Cpu => "CPU",
        })
    }
}

/// Where weights live and graphs run, and how many CPU threads may help.
#[derive(Clone)]
pub struct Device {
    pub(crate) raw: &'static RawDevice,
    threads: usize,
}

impl Device {
    /// Every device that this build can use on this machine, best first.
    pub fn all() -> Result<Vec<Self>> {
        Ok(ffi::devices()?.iter().map(Self::from_raw).collect())
    }

    pub(crate) fn from_raw(raw: &'static RawDevice) -> Self {
        Self { raw, threads: num_cpus::get_physical().min(usable_cores()) }
    }

    /// The first device that starts: CUDA, Metal, Vulkan, then the CPU.
    pub fn best() -> Result<Self> {
        for device in Self::all()?.into_iter().filter(|device| device.kind() != DeviceKind::Cpu) {
            match Backends::new(&device.clone().with_threads(1)) {
                Ok(_) => return Ok(device),
                Err(error) => tracing::warn!("not using {}: {error}", device.name()),
            }
        }
        Self::cpu()
    }

    /// The host's processor.
    pub fn cpu() -> Result<Self> {
        Self::named("CPU")
    }

    /// A device by its name (`CUDA1`), the first of a kind (`cuda`, `metal`, `vulkan`, `cpu`), or `auto` for the
    /// [best](Self::best). Case does not matter.
    pub fn named(name: &str) -> Result<Self> {
        if name.eq_ignore_ascii_case("auto") {
            return Self::best();
        }
        let all = Self::all()?;
        let called = |device: &&Self| {
            device.name().eq_ignore_ascii_case(name) || device.kind().to_string().eq_ignore_ascii_case(name)
        };
        let missing = || Error::NoDevice { wanted: name.to_owned(), found: all.iter().map(Self::to_string).collect() };
        all.iter().find(called).cloned().ok_or_else(missing)
    }

    /// Sets the number of CPU threads, which is one per physical core to begin with. It is held between one and the
    /// cores that the process may use, because ggml's threads spin while they wait for each other.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: threads.clamp(1, usable_cores()), ..self }
    }

    /// The number of CPU threads.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The name that [`Device::named`] takes.
    pub fn name(&self) -> &str {
        &self.raw.name
    }

    /// The hardware's own name.
    pub fn description(&self) -> &str {
        &self.raw.description
    }

    /// The device's family.
    pub fn kind(&self) -> DeviceKind {
        self.raw.kind
    }

    /// ggml's names for the ops that this device lacked, and that plans therefore gave to the CPU, since the process
    /// began. Each costs a round trip in every run.
    pub fn fallbacks(&self) -> Vec<String> {
        self.raw.fallbacks().iter().cloned().collect()
    }

    /// The device's memory now.
    pub fn memory(&self) -> Result<Memory> {
        let (free, total) = self.raw.memory()?;
        let on_host = (self.kind() == DeviceKind::Cpu).then(available_on_host).flatten();
        Ok(Memory { available: on_host.unwrap_or(free), total })
    }

    /// Fails if `bytes` more would not fit. `what` names them in the error.
    pub fn check_room(&self, what: &str, bytes: u64) -> Result<()> {
        let Memory { available, total } = self.memory()?;
        // A total of zero means that the back end does not know.
        if total > 0 && bytes > available { Err(self.out_of_memory(what, bytes)) } else { Ok(()) }
    }

    pub(crate) fn out_of_memory(&self, what: &str, needed: u64) -> Error {
        let available = self.memory().map_or(0, |memory| memory.available);
        Error::OutOfMemory { what: what.to_owned(), device: self.name().to_owned(), needed, available }
    }
}

fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.description())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").field("name", &self.name()).field("threads", &self.threads).finish()
    }
}
