//! The threads of a session's CPU back end.

use std::ffi::c_int;

use ggml_sys as sys;

use super::RawDevice;
use crate::{Error, Result};

type NewPool = unsafe extern "C" fn(*mut sys::ggml_threadpool_params) -> sys::ggml_threadpool_t;
type FreePool = unsafe extern "C" fn(sys::ggml_threadpool_t);
type SetPool = unsafe extern "C" fn(sys::ggml_backend_t, sys::ggml_threadpool_t);
type SetThreads = unsafe extern "C" fn(sys::ggml_backend_t, c_int);

#[derive(Debug)]
pub(super) struct Pool {
    raw: sys::ggml_threadpool_t,
    free: FreePool,
    /// How many were asked for. It has fewer if the system would start no more.
    pub(super) threads: usize,
}

impl Pool {
    /// Starts threads for `backend`. The `old` ones end first, so that the process never needs room for both.
    ///
    /// # Safety
    /// `backend` is `cpu`'s and is idle. `old` is its pool, if it has one. The new one must outlive it or be replaced.
    pub(super) unsafe fn start(
        cpu: &RawDevice,
        backend: sys::ggml_backend_t,
        threads: usize,
        old: &mut Option<Self>,
    ) -> Result<Self> {
        let (count, missing) = (threads.min(sys::GGML_MAX_N_THREADS as usize) as c_int, no_function);
        // SAFETY: the caller's promise; the types are those of the CPU back end's functions.
        unsafe {
            let new_pool = cpu.function::<NewPool>(c"ggml_threadpool_new").ok_or_else(missing)?;
            let free = cpu.function::<FreePool>(c"ggml_threadpool_free").ok_or_else(missing)?;
            let set_pool = cpu.function::<SetPool>(c"ggml_backend_cpu_set_threadpool").ok_or_else(missing)?;
            let set_threads = cpu.function::<SetThreads>(c"ggml_backend_set_n_threads").ok_or_else(missing)?;
            set_pool(backend, std::ptr::null_mut());
            *old = None;

            // Idle workers spin for a few milliseconds: across the gap between two steps, but not so long that they
            // take cores from another session.
            let mut params = sys::ggml_threadpool_params { poll: 1, ..sys::ggml_threadpool_params_default(count) };
            #[cfg(not(windows))]
            sys::ggml_threads_begin_pool();
            let raw = new_pool(&mut params);
            #[cfg(not(windows))]
            let count = count - sys::ggml_threads_end_pool();
            if count < params.n_threads {
                tracing::warn!("using {count} of {threads} threads, as the system would start no more");
            }
            set_threads(backend, count);
            set_pool(backend, raw);
            Ok(Self { raw, free, threads })
        }
    }
}

pub(super) fn no_function() -> Error {
    Error::backend("starting the CPU", "its module has no thread pool")
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: the pool is ours, and no back end has it any more.
        unsafe { (self.free)(self.raw) }
    }
}
