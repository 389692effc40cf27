//! The calls behind [`StrictDevice`].

use std::ffi::CString;

use ggml_sys as sys;

use super::registry::check_cpu;
use super::{RawDevice, devices};
use crate::testing::{Fault, StrictCounts, StrictDevice, StrictOptions};
use crate::{Device, DeviceKind, Error, Result};

fn create(options: &StrictOptions) -> Result<sys::ggml_backend_dev_t> {
    let StrictOptions { budget, overcommit, bf16, compiles, ref refused } = *options;
    check_cpu()?;
    // SAFETY: any options are valid.
    let handle = unsafe { sys::ggml_strict_new(sys::ggml_strict_options { budget, overcommit, bf16, compiles }) };
    for name in refused {
        // SAFETY: the device is not in use yet, and the name is terminated.
        if !CString::new(name.as_str()).is_ok_and(|name| unsafe { sys::ggml_strict_refuse(handle, name.as_ptr()) }) {
            return Err(Error::Usage(format!("ggml has no op called `{name}`")));
        }
    }
    Ok(handle)
}

/// A [`RawDevice`] that is known to be a strict one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawStrict(&'static RawDevice);

impl RawStrict {
    pub(crate) fn new(options: &StrictOptions) -> Result<Self> {
        devices()?;
        let handle = create(options)?;
        // SAFETY: a strict device is never freed.
        Ok(Self(unsafe { RawDevice::adopt(handle, DeviceKind::Metal) }))
    }

    pub(crate) fn device(self) -> Device {
        Device::from_raw(self.0)
    }

    pub(crate) fn fail(self, fault: Fault, nth: usize) {
        let fault = match fault {
            Fault::Start => sys::GGML_STRICT_FAULT_START,
            Fault::Allocation => sys::GGML_STRICT_FAULT_ALLOCATION,
            Fault::Compute => sys::GGML_STRICT_FAULT_COMPUTE,
            Fault::LateCompute => sys::GGML_STRICT_FAULT_LATE_COMPUTE,
        };
        // SAFETY: the device is a strict one, and takes its own lock.
        unsafe { sys::ggml_strict_fail(self.0.handle, fault, nth) }
    }

    pub(crate) fn counts(self) -> StrictCounts {
        // SAFETY: as in `fail`.
        let sys::ggml_strict_counts { backends, buffers, bytes, peak_bytes, allocations, computes, replans, faults } =
            unsafe { sys::ggml_strict_count(self.0.handle) };
        StrictCounts { backends, buffers, bytes, peak_bytes, allocations, computes, replans, faults }
    }
}

impl StrictDevice {
    /// A device that [`Device::all`] lists and [`Device::best`] tries. It must be made before any other [`Device`], so
    /// a test does this in a process of its own.
    ///
    /// # Safety
    /// No other thread is using ggml, whose list of devices has no lock.
    pub unsafe fn listed(options: StrictOptions) -> Result<Self> {
        let handle = create(&options)?;
        // SAFETY: the caller's promise; the registry entry is never freed.
        unsafe { sys::ggml_backend_register(sys::ggml_backend_dev_backend_reg(handle)) };
        let listed = devices()?.iter().find(|device| device.handle == handle);
        let too_late =
            || Error::Usage("a strict device cannot join the list of devices once that has been read".into());
        listed.map(|raw| Self(RawStrict(raw))).ok_or_else(too_late)
    }
}
