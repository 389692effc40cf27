//! Listing and choosing devices.

use std::ffi::c_char;

use super::arguments::{create, free, handle, invalid, output, required_text};
use super::sized::{Answer, Growable};
use super::status::{GM_OK, gm_status, guard};
use super::text::Text;
use crate::Device;

/// Where weights live and models run. Any threads may use it at once.
pub struct gm_device {
    pub(super) device: Device,
    name: Text,
    description: Text,
    kind: Text,
}

impl gm_device {
    fn new(device: Device) -> Self {
        let [name, description, kind] =
            [device.name(), device.description(), &device.kind().to_string()].map(Text::line);
        Self { device, name, description, kind }
    }
}

/// Facts about a device. The strings last as long as its handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_device_info {
    /// The caller sets this to `sizeof(gm_device_info)`.
    pub size: usize,
    /// The name that `gm_device_open` takes.
    pub name: *const c_char,
    /// The hardware's own name.
    pub description: *const c_char,
    /// Its family, such as "CPU", "CUDA", "Metal" or "Vulkan".
    pub kind: *const c_char,
    /// The bytes that are free now.
    pub memory_available: u64,
    /// Zero if the device does not say.
    pub memory_total: u64,
}

// SAFETY: four words, then 64-bit integers.
unsafe impl Growable for gm_device_info {}

/// Counts the devices that this build can use on this machine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_device_count(out: *mut usize) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let out = unsafe { output("out", out, 0) }?;
        *out = Device::all()?.len();
        Ok(GM_OK)
    })
}

/// Gives one of the counted devices, which come best first. Free it with `gm_device_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_device_at(index: usize, out: *mut *mut gm_device) -> gm_status {
    let find = || {
        let all = Device::all()?;
        let missing = || invalid("index", format_args!("is {index}, and the device count is {}", all.len()));
        all.get(index).cloned().map(gm_device::new).ok_or_else(missing)
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, find) })
}

/// Finds a device by its name ("CUDA1") or kind ("cpu"), "auto" for the best, or "rpc:HOST:PORT" in a build with `rpc`.
/// A list with commas is a group, which a model is spread over. Free it with `gm_device_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_device_open(name: *const c_char, out: *mut *mut gm_device) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, || Ok(gm_device::new(Device::named(required_text("name", name)?)?))) })
}

/// Fills `out` with facts about `device`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_device_describe(device: *const gm_device, out: *mut gm_device_info) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, device) = unsafe { (Answer::new(out)?, handle("device", device)?) };
        let memory = device.device.memory()?;
        out.give(gm_device_info {
            size: 0,
            name: device.name.as_ptr(),
            description: device.description.as_ptr(),
            kind: device.kind.as_ptr(),
            memory_available: memory.available,
            memory_total: memory.total,
        })
    })
}

/// Frees the handle. Models on the device go on working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_device_free(device: *mut gm_device) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(device) })
}
