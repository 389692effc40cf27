//! Listing and choosing devices.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Weak};

use crate::ffi::rpc::Connection;
use crate::ffi::{self, Backends, RawDevice, WeightSlabs};
use crate::kernels::{self, Isa, Packing};
use crate::memory::{Memory, available_on_host};
use crate::quirks::Quirks;
use crate::{DType, DeviceKind, Error, Result, cores, rpc};

/// ggml's scheduler takes 16 back ends, and one is the CPU.
const MAX_MEMBERS: usize = 15;

/// Where weights live and graphs run, and how many CPU threads may help.
///
/// A [group](Self::group) is a device too. Apart from its name and its sessions, it stands for its first member.
#[derive(Clone)]
pub struct Device {
    pub(crate) raw: &'static RawDevice,
    threads: usize,
    /// Whether the caller chose their number.
    pub(crate) threads_are_fixed: bool,
    /// The instruction set of our own kernels, if matrices on the CPU are to use them.
    pub(crate) kernels: Option<Isa>,
    /// Whether its sessions use our own CUDA kernels, on a card that has them.
    pub(crate) allows_cuda_kernels: bool,
    /// Those of `raw`, unless a test wants others.
    pub(crate) quirks: Quirks,
    /// Where weights go, while the [`Loader`](crate::Loader) that this came from lasts.
    pub(crate) weight_slabs: Weak<WeightSlabs>,
    _connection: Option<Arc<Connection>>,
    group: Option<Arc<Group>>,
}

struct Group {
    name: String,
    members: Vec<Device>,
}

impl Device {
    /// Every device that this build can use on this machine, best first.
    pub fn all() -> Result<Vec<Self>> {
        Isa::chosen().map_err(Error::Usage)?;
        cores::start_watching();
        Ok(ffi::devices()?.iter().map(Self::from_raw).collect())
    }

    pub(crate) fn from_raw(raw: &'static RawDevice) -> Self {
        Self {
            raw,
            threads: cores::default_threads(),
            threads_are_fixed: false,
            kernels: Isa::chosen().unwrap_or_default(),
            allows_cuda_kernels: !kernels::are_off(),
            quirks: raw.quirks,
            weight_slabs: Weak::new(),
            _connection: None,
            group: None,
        }
    }

    pub(crate) fn over(self, connection: Arc<Connection>) -> Self {
        Self { _connection: Some(connection), ..self }
    }

    /// Several devices as one. Its sessions take weights and states on any [member](Self::members), run each op where
    /// those are, and pass results along. It has the first one's threads.
    pub fn group(devices: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut members: Vec<Self> = Vec::new();
        for member in devices.into_iter().flat_map(|device| device.members()) {
            if members.iter().any(|earlier| earlier.holds(&member)) {
                return Err(Error::Usage(format!("{} is named twice", member.name())));
            }
            members.push(member);
        }
        if !(1..=MAX_MEMBERS).contains(&members.len()) {
            return Err(Error::Usage(format!("a group has 1 to {MAX_MEMBERS} devices, not {}", members.len())));
        }
        let (first, name) = (members[0].clone(), members.iter().map(Self::name).collect::<Vec<_>>().join(","));
        Ok(Self { group: (members.len() > 1).then(|| Arc::new(Group { name, members })), ..first })
    }

    /// A group's devices in order, or just this one.
    pub fn members(&self) -> Vec<Self> {
        let Self { threads, threads_are_fixed, kernels, allows_cuda_kernels, .. } = *self;
        let alike = |member: &Self| {
            let weight_slabs = self.weight_slabs.clone();
            Self { threads, threads_are_fixed, kernels, allows_cuda_kernels, weight_slabs, ..member.clone() }
        };
        self.parts().iter().map(alike).collect()
    }

    pub(crate) fn first(&self) -> Self {
        Self { group: None, ..self.clone() }
    }

    pub(crate) fn raws(&self) -> impl Iterator<Item = &'static RawDevice> {
        self.parts().iter().map(|member| member.raw)
    }

    /// Whether `device` is this one, or a member of it.
    pub(crate) fn holds(&self, device: &Self) -> bool {
        self.raws().any(|member| std::ptr::eq(member, device.raw))
    }

    fn parts(&self) -> &[Self] {
        self.group.as_ref().map_or(std::slice::from_ref(self), |group| &group.members)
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

    /// A device by its name (`CUDA1`), the first of a kind (`cuda`, `metal`, `vulkan`, `cpu`), `auto` for the
    /// [best](Self::best), or `rpc:HOST:PORT` for a [worker](crate::RpcWorker). Case does not matter, and a list with
    /// commas is a [group](Self::group).
    pub fn named(name: &str) -> Result<Self> {
        let names = name.split(',').map(str::trim);
        if names.clone().any(str::is_empty) {
            return Err(Error::Usage(format!("a device's name is missing in `{name}`")));
        }
        Self::group(names.map(Self::one_named).collect::<Result<Vec<_>>>()?)
    }

    fn one_named(name: &str) -> Result<Self> {
        if let Some((_, address)) = name.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("rpc")) {
            return rpc::connect(address);
        }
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

    /// Fixes the number of CPU threads, between one and the cores that the process may use.
    ///
    /// Without this there is one for each physical core, and fewer while other sessions or, on Linux, other processes
    /// keep cores busy. ggml's threads spin while they wait for each other, so too many are slower than too few.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: threads.clamp(1, cores::usable()), threads_are_fixed: true, ..self }
    }

    /// The most CPU threads that a run uses.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Leaves this device's matrices and sessions to ggml's kernels, as `GGML_RS_KERNELS=off` does for all.
    ///
    /// Otherwise a CPU with AVX2, AVX-512 or NEON, and a CUDA GPU from Ampere on, multiply with this crate's own.
    #[must_use]
    pub fn with_stock_kernels(self) -> Self {
        Self { kernels: None, allows_cuda_kernels: false, ..self }
    }

    /// Fails if this is, or includes, a device of an RPC worker that has been found lost. It does not wait.
    pub fn check_connection(&self) -> Result<()> {
        self.raws().try_for_each(RawDevice::check_worker)
    }

    /// How our own kernels would lay out such a matrix, if they take it on this device.
    pub(crate) fn packing(&self, dtype: DType, shape: [usize; 2]) -> Option<Packing> {
        let isa = self.kernels.filter(|_| self.kind() == DeviceKind::Cpu && !kernels::is_left_to_ggml(dtype))?;
        Packing::new(isa, dtype, shape)
    }

    /// The name that [`Device::named`] takes.
    pub fn name(&self) -> &str {
        self.group.as_ref().map_or(&self.raw.name, |group| &group.name)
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
        let ops: BTreeSet<_> = self.raws().flat_map(|member| member.fallbacks().clone()).collect();
        ops.into_iter().collect()
    }

    /// The device's memory now.
    pub fn memory(&self) -> Result<Memory> {
        let (free, total) = self.raw.memory()?;
        let on_host = (self.kind() == DeviceKind::Cpu).then(available_on_host).flatten();
        Ok(Memory { available: on_host.unwrap_or(free), total })
    }

    /// Fails if `bytes` more would not fit. `what` names them in the error.
    pub fn check_room(&self, what: &str, bytes: u64) -> Result<()> {
        if self.has_room(bytes)? { Ok(()) } else { Err(self.out_of_memory(what, bytes)) }
    }

    pub(crate) fn has_room(&self, bytes: u64) -> Result<bool> {
        // A total of zero means that the back end does not know.
        self.memory().map(|Memory { available, total }| total == 0 || bytes <= available)
    }

    pub(crate) fn out_of_memory(&self, what: &str, needed: u64) -> Error {
        let available = self.memory().map_or(0, |memory| memory.available);
        let (what, device) = (what.to_owned(), self.raw.name.clone());
        Error::OutOfMemory { what, device, needed, available, advice: String::new() }
    }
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
