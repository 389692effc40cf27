//! A session's running back ends.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use ggml_sys as sys;

use super::exit::{Call, note_use};
use super::{RawDevice, caught, refused, take_logged_error};
use crate::{Cancel, Device, DeviceKind, Error, Result};

type NewPool = unsafe extern "C" fn(*mut sys::ggml_threadpool_params) -> sys::ggml_threadpool_t;
type FreePool = unsafe extern "C" fn(sys::ggml_threadpool_t);
type SetPool = unsafe extern "C" fn(sys::ggml_backend_t, sys::ggml_threadpool_t);
type SetThreads = unsafe extern "C" fn(sys::ggml_backend_t, c_int);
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
            unsafe { sys::ggml_backend_free(self.0) }
        }
    }
}

/// A device's members in order, and the CPU last whether or not it is one, as the scheduler demands.
#[derive(Debug)]
pub(crate) struct Backends {
    pub(super) running: Vec<Backend>,
    pub(super) devices: Vec<&'static RawDevice>,
    pool: Option<(sys::ggml_threadpool_t, FreePool)>,
    /// It keeps workers connected.
    pub(super) device: Device,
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
        let mut backends = Self { running, devices, pool: None, device: device.clone() };
        let threads = device.threads().min(sys::GGML_MAX_N_THREADS as usize) as c_int;

        // SAFETY: the types are those of the CPU back end's functions; `handle` is that back end, and is freed before
        // the pool.
        unsafe {
            let missing = || Error::backend("starting the CPU", "its module has no thread pool");
            let new_pool = cpu.function::<NewPool>(c"ggml_threadpool_new").ok_or_else(missing)?;
            let free_pool = cpu.function::<FreePool>(c"ggml_threadpool_free").ok_or_else(missing)?;
            let set_pool = cpu.function::<SetPool>(c"ggml_backend_cpu_set_threadpool").ok_or_else(missing)?;
            let set_threads = cpu.function::<SetThreads>(c"ggml_backend_set_n_threads").ok_or_else(missing)?;
            let set_abort = cpu.function::<SetAbort>(c"ggml_backend_set_abort_callback").ok_or_else(missing)?;
            set_abort(handle, Some(is_cancelled), null_mut());

            // Idle workers spin for a few milliseconds: across the gap between two steps, but not so long that they
            // take cores from another session.
            let mut params = sys::ggml_threadpool_params { poll: 1, ..sys::ggml_threadpool_params_default(threads) };
            let pool = new_pool(&mut params);
            backends.pool = Some((pool, free_pool));
            set_threads(handle, threads);
            set_pool(handle, pool);
        }
        Ok(backends)
    }

    pub(super) fn position(&self, device: &RawDevice) -> Option<usize> {
        self.devices.iter().position(|&own| std::ptr::eq(own, device))
    }
}

impl Drop for Backends {
    fn drop(&mut self) {
        self.running.clear();
        if let Some((pool, free)) = self.pool {
            // SAFETY: the pool is ours, and the back end that used it is gone.
            unsafe { free(pool) }
        }
    }
}
