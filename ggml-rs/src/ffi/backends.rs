//! A session's running back ends.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use ggml_sys as sys;

use super::exit::{Call, note_use};
use super::pool::{Pool, no_function};
use super::{RawDevice, caught, refused, take_logged_error};
use crate::cores::Run;
use crate::{Cancel, Device, DeviceKind, Result};

type SetAbort = unsafe extern "C" fn(sys::ggml_backend_t, sys::ggml_abort_callback, *mut c_void);

/// The CPU asks after each op, on the thread that began the run.
extern "C" fn is_cancelled(_: *mut c_void) -> bool {
    Cancel::check().is_err()
}

/// One running back end.
#[derive(Debug)]
pub(super) struct Backend(pub(super) sys::ggml_backend_t);

// SAFETY: a back end is tied to no thread.
unsafe impl Send for Backend {}

impl Backend {
    pub(super) fn start(device: &RawDevice) -> Result<Self> {
        let _call = Call::begin()?;
        device.open()?;
        device.check_worker()?;
        let (action, mut handle) = (format!("starting {}", device.name), null_mut());
        take_logged_error();
        // SAFETY: the device's handle is valid for ever.
        unsafe { caught(&action, sys::ggml_try_backend_dev_init(device.handle, &mut handle))? };
        note_use(device);
        if handle.is_null() { Err(refused(action)) } else { Ok(Self(handle)) }
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        if let Ok(_call) = Call::begin() {
            // SAFETY: every scheduler holds an `Arc` of its back ends, so none is left; every compute was waited for.
            unsafe { sys::ggml_try_backend_free(self.0) };
        }
    }
}

/// A device's members in order, and the CPU last whether or not it is one, as the scheduler demands.
#[derive(Debug)]
pub(crate) struct Backends {
    pub(super) running: Vec<Backend>,
    pub(crate) devices: Vec<&'static RawDevice>,
    /// After the back ends, which must be freed first.
    pool: Mutex<Option<Pool>>,
    /// It keeps workers connected.
    pub(crate) device: Device,
}

// SAFETY: the pool is tied to no thread.
unsafe impl Send for Backends {}
// SAFETY: plans share this only to keep it alive. They use it in calls that hold their session by `&mut`; freeing a
// scheduler, which may happen at any time, touches only its buffers.
unsafe impl Sync for Backends {}

impl Backends {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let cpu = Device::cpu()?.raw;
        let gpus = device.raws().filter(|member| member.kind != DeviceKind::Cpu);
        let devices: Vec<_> = gpus.chain([cpu]).collect();
        let running = devices.iter().map(|device| Backend::start(device)).collect::<Result<Vec<_>>>()?;
        let handle = running[running.len() - 1].0;
        // Beside a GPU the CPU is seldom needed, so its threads wait for a run that needs them.
        let threads = if device.raws().any(|member| member.kind == DeviceKind::Cpu) { device.threads() } else { 1 };
        // SAFETY: the type is that of the CPU back end's function, and `handle` is that back end.
        let pool = unsafe {
            let set_abort = cpu.function::<SetAbort>(c"ggml_backend_set_abort_callback").ok_or_else(no_function)?;
            set_abort(handle, Some(is_cancelled), null_mut());
            Mutex::new(Some(Pool::start(cpu, handle, threads, &mut None)?))
        };
        Ok(Self { running, devices, pool, device: device.clone() })
    }

    /// Counts a run on the CPU for as long as the result is kept, and fits the threads to the cores that it can have.
    ///
    /// The pool is replaced, as its spare threads would spin. The caller holds the session.
    pub(super) fn begin_run(&self, uses_cpu: bool) -> Result<Option<Run>> {
        let Some(&cpu) = self.devices.last().filter(|_| uses_cpu) else { return Ok(None) };
        let (run, mut pool) = (Run::begin(), self.pool.lock().unwrap_or_else(PoisonError::into_inner));
        let threads = self.device.threads().min(if self.device.threads_are_fixed { usize::MAX } else { run.share() });
        if pool.as_ref().is_none_or(|pool| pool.threads != threads) {
            // SAFETY: the last back end is the CPU's. It is idle, and is freed before the pool.
            *pool = Some(unsafe { Pool::start(cpu, self.running[self.running.len() - 1].0, threads, &mut pool)? });
        }
        Ok(Some(run))
    }

    /// Fails if a worker has been lost. ggml does not know, and goes on with zeros.
    pub(super) fn check_workers(&self) -> Result<()> {
        self.devices.iter().try_for_each(|device| device.check_worker())
    }

    pub(crate) fn position(&self, device: &RawDevice) -> Option<usize> {
        self.devices.iter().position(|&own| std::ptr::eq(own, device))
    }
}
