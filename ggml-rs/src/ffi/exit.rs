//! Leaving the process while a GPU is in use.
//!
//! `exit` runs the back ends' static destructors while other threads go on. Metal's asserts that every buffer has been
//! freed, and CUDA aborts on a call made after its own. So a hook runs first: it lets calls in progress finish, turns
//! later ones into errors, and frees what still holds GPU memory.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::RawDevice;
use super::turns::Turn;
use crate::{DeviceKind, Error, Result};

/// How long the hook waits. A call that never ends may be the one that is exiting, from a log callback.
const PATIENCE: Duration = Duration::from_secs(10);

type Free = unsafe fn(*mut c_void);

static EXITING: AtomicBool = AtomicBool::new(false);
static CALLS: AtomicUsize = AtomicUsize::new(0);
/// By exposed address.
static ON_GPUS: Mutex<BTreeMap<usize, Free>> = Mutex::new(BTreeMap::new());

/// Proof that nothing is freed by the hook. One is held around every use of a device, buffer or scheduler.
pub(super) struct Call(());

impl Call {
    pub(super) fn begin() -> Result<Self> {
        CALLS.fetch_add(1, SeqCst);
        let call = Self(());
        if EXITING.load(SeqCst) { Err(Error::backend("using a device", "the process is exiting")) } else { Ok(call) }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, SeqCst);
    }
}

/// One of ggml's objects that is freed when this is dropped, or by the hook.
pub(super) struct Owned<T> {
    pub(super) handle: *mut T,
    free: Free,
    /// The devices that it may hold memory on, without the CPU.
    gpus: Vec<&'static RawDevice>,
}

impl<T> Owned<T> {
    /// # Safety
    /// `free` frees `handle`, on any thread, and nothing else will. `handle` is used only during a [`Call`].
    pub(super) unsafe fn new(handle: *mut T, free: Free, devices: &[&'static RawDevice]) -> Self {
        let gpus: Vec<_> = devices.iter().copied().filter(|device| device.kind != DeviceKind::Cpu).collect();
        if !gpus.is_empty() {
            gpus.iter().filter(|gpu| gpu.uses.load(SeqCst) == 0).for_each(|gpu| note_use(gpu));
            on_gpus().insert(handle.expose_provenance(), free);
        }
        Self { handle, free, gpus }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        let Ok(_call) = Call::begin() else { return };
        if !self.gpus.is_empty() {
            on_gpus().remove(&self.handle.addr());
        }
        let _turn = Turn::to_free(&self.gpus);
        // SAFETY: the hook has not run, and waits for this call.
        unsafe { (self.free)(self.handle.cast()) }
    }
}

fn on_gpus() -> MutexGuard<'static, BTreeMap<usize, Free>> {
    ON_GPUS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Hooks run in reverse order, and drivers add theirs as they load more of themselves. So ours is added again after a
/// GPU's first uses, and then ever more rarely. It does nothing the second time.
pub(super) fn note_use(device: &RawDevice) {
    unsafe extern "C" {
        safe fn atexit(hook: extern "C" fn()) -> c_int;
    }
    if device.kind != DeviceKind::Cpu && device.uses.fetch_add(1, SeqCst).wrapping_add(1).is_power_of_two() {
        atexit(before_exit);
    }
}

extern "C" fn before_exit() {
    if EXITING.swap(true, SeqCst) {
        return;
    }
    let start = Instant::now();
    while CALLS.load(SeqCst) > 0 {
        if start.elapsed() > PATIENCE {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    for (address, free) in std::mem::take(&mut *on_gpus()) {
        // SAFETY: no call is in progress and none can begin, so the object is never used or freed again.
        unsafe { free(std::ptr::with_exposed_provenance_mut(address)) }
    }
}
