//! ggml's list of devices, and what each can do.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::{Mutex, OnceLock, PoisonError};

use ggml_sys as sys;

use super::context::Context;
use super::exit::Call;
use super::rpc::Shared;
use super::{caught, cuda_kernels, log, report_abort, rpc, string};
use crate::quirks::Quirks;
use crate::{DType, DeviceKind, Error, Result};

/// An entry of ggml's registry, which lasts as long as the process.
#[derive(Debug)]
pub(crate) struct RawDevice {
    pub(super) handle: sys::ggml_backend_dev_t,
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) kind: DeviceKind,
    pub(crate) quirks: Quirks,
    /// The ops that graphs have had to run on the CPU instead.
    fallbacks: Mutex<BTreeSet<String>>,
    /// Whether it has been set up, or why it could not be.
    opened: OnceLock<Result<(), String>>,
    /// How often it has been started or has computed.
    pub(super) uses: AtomicUsize,
    /// For a device of an RPC worker, what it shares with that worker's others.
    pub(super) worker: Option<&'static Shared>,
}

// SAFETY: ggml's devices are never freed or changed after registration, and any thread may query them.
unsafe impl Send for RawDevice {}
// SAFETY: as for `Send`.
unsafe impl Sync for RawDevice {}

/// The devices, best first. The first call sets ggml up, which takes no lock of its own.
pub(crate) fn devices() -> Result<&'static [RawDevice]> {
    static DEVICES: OnceLock<Result<Vec<RawDevice>, String>> = OnceLock::new();
    let devices = DEVICES.get_or_init(|| discover().map_err(|error| error.to_string()));
    devices.as_deref().map_err(|cause| Error::backend("starting ggml", cause))
}

/// Comes before a device is found or made: nothing compiled for one kind of CPU is reached except through a device.
pub(super) fn check_cpu() -> Result<()> {
    sys::check_cpu().map_err(|error| Error::Usage(error.to_string()))
}

fn discover() -> Result<Vec<RawDevice>> {
    check_cpu()?;
    let mut count = 0;
    // SAFETY: this runs once, before any other use of the registry; the folder's name is terminated.
    unsafe {
        sys::ggml_log_set(Some(log), null_mut());
        sys::ggml_set_abort_callback(Some(report_abort));
        if let Some(folder) = module_folder() {
            caught("loading back ends", sys::ggml_try_backend_load_all_from_path(folder.as_ptr()))?;
        }
        #[cfg(all(feature = "strict-device", target_os = "linux"))]
        super::emulator::register()?;
        caught("listing devices", sys::ggml_try_backend_dev_count(&mut count))?;
    }
    // SAFETY: each index is below the count.
    let handles = (0..count).map(|index| unsafe { sys::ggml_backend_dev_get(index) });
    // SAFETY: the handles come from the registry.
    let mut devices: Vec<_> = handles.filter_map(|handle| unsafe { describe(handle) }).collect();
    devices.sort_by_key(|device| device.kind);
    if devices.last().is_none_or(|device| device.kind != DeviceKind::Cpu) {
        return Err(Error::Usage(
            "the CPU module (ggml-cpu) is neither beside the program nor in GGML_BACKEND_DIR".into(),
        ));
    }
    Ok(devices)
}

/// Where modules are loaded from. Never the working directory, which ggml would search if left to itself.
fn module_folder() -> Option<CString> {
    let built = PathBuf::from(sys::MODULE_DIR?);
    let has_modules = |folder: &PathBuf| {
        let mut files = folder.read_dir().into_iter().flatten().flatten();
        files.any(|file| file.file_name().to_string_lossy().contains("ggml-cpu"))
    };
    let beside_program = || Some(std::env::current_exe().ok()?.parent()?.to_owned()).filter(has_modules);
    let folder = std::env::var_os("GGML_BACKEND_DIR").map(PathBuf::from).or_else(beside_program).unwrap_or(built);
    CString::new(folder.to_string_lossy().as_bytes()).ok()
}

/// # Safety
/// `handle` comes from the registry.
unsafe fn describe(handle: sys::ggml_backend_dev_t) -> Option<RawDevice> {
    // SAFETY: the handle is valid, and ggml's strings are terminated.
    unsafe {
        let family = string(sys::ggml_backend_reg_name(sys::ggml_backend_dev_backend_reg(handle)));
        let kind = match (sys::ggml_backend_dev_type(handle), family.as_str()) {
            (sys::GGML_BACKEND_DEVICE_TYPE_CPU, _) => DeviceKind::Cpu,
            (sys::GGML_BACKEND_DEVICE_TYPE_ACCEL, _) => return None, // helps the CPU, and runs no whole graph
            (_, "CUDA") => DeviceKind::Cuda,
            (_, "MTL") => DeviceKind::Metal,
            (_, "Vulkan") => DeviceKind::Vulkan,
            _ => DeviceKind::Other,
        };
        // Metal lists a device with no name where there is no GPU.
        Some(RawDevice::new(handle, kind)).filter(|device| !device.name.is_empty())
    }
}

impl RawDevice {
    /// # Safety
    /// `handle` is a device that is never freed.
    pub(super) unsafe fn new(handle: sys::ggml_backend_dev_t, kind: DeviceKind) -> Self {
        // SAFETY: the handle is valid, and ggml's strings are terminated.
        let (name, description) =
            unsafe { (string(sys::ggml_backend_dev_name(handle)), string(sys::ggml_backend_dev_description(handle))) };
        Self {
            handle,
            name,
            description,
            kind,
            quirks: Quirks::of(kind),
            fallbacks: Mutex::default(),
            opened: OnceLock::new(),
            uses: AtomicUsize::new(0),
            worker: None,
        }
    }

    /// A device that is not in the list. Call [`devices`] first, which sets ggml up.
    ///
    /// # Safety
    /// `handle` is a device that is never freed.
    #[cfg(feature = "strict-device")]
    pub(super) unsafe fn adopt(handle: sys::ggml_backend_dev_t, kind: DeviceKind) -> &'static Self {
        // SAFETY: the caller's promise.
        Box::leak(Box::new(unsafe { Self::new(handle, kind) }))
    }

    pub(crate) fn fallbacks(&self) -> std::sync::MutexGuard<'_, BTreeSet<String>> {
        self.fallbacks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Vulkan sets a device up at its first use, with no lock, and leaves it half made if that fails.
    pub(super) fn open(&self) -> Result<()> {
        let opened = self.opened.get_or_init(|| self.ask_buffer_type().map(drop).map_err(|error| error.to_string()));
        opened.clone().map_err(|cause| Error::backend(format!("starting {}", self.name), cause))
    }

    /// Fails if this is the device of a worker that has been lost. It follows each call whose answer matters.
    pub(crate) fn check_worker(&self) -> Result<()> {
        match self.worker.and_then(|worker| worker.loss.get()) {
            Some(cause) => Err(Error::backend(format!("using {}", self.name), format!("the worker was lost: {cause}"))),
            None => Ok(()),
        }
    }

    /// Free and total bytes.
    pub(crate) fn memory(&self) -> Result<(u64, u64)> {
        let (_call, mut free, mut total) = (Call::begin()?, 0, 0);
        // SAFETY: the handle is valid for ever.
        unsafe { caught("reading free memory", sys::ggml_try_backend_dev_memory(self.handle, &mut free, &mut total))? };
        self.check_worker()?;
        // Metal lets allocations pass its total, and the subtraction that gives `free` then wraps.
        Ok((if free > total { 0 } else { free as u64 }, total as u64))
    }

    /// Whether the device multiplies by a matrix with rows of `width` values, which divide into blocks of `dtype`.
    pub(crate) fn can_multiply(&self, dtype: DType, width: usize) -> Result<bool> {
        let context = Context::new(3)?;
        // SAFETY: three tensors, with rows that fit the type and each other.
        unsafe {
            let (matrix, x) =
                (context.tensor(dtype.id(), &[8, width]), context.tensor(sys::GGML_TYPE_F32, &[1, width]));
            self.supports(sys::ggml_mul_mat(context.raw, matrix, x))
        }
    }

    /// As [`Self::can_multiply`], for a table. CUDA reads IQ4_NL only in rows of whole 256s.
    pub(crate) fn can_look_up(&self, dtype: DType, width: usize) -> Result<bool> {
        let context = Context::new(3)?;
        // SAFETY: three tensors: a table whose rows fit its type, a list of indices, and the result.
        unsafe {
            let (table, rows) = (context.tensor(dtype.id(), &[8, width]), context.tensor(sys::GGML_TYPE_I32, &[1]));
            self.supports(sys::ggml_get_rows(context.raw, table, rows))
        }
    }

    /// # Safety
    /// `op` and its sources are live tensors.
    pub(super) unsafe fn supports(&self, op: *const sys::ggml_tensor) -> Result<bool> {
        // SAFETY: the caller's promise.
        if self.quirks.accepts_any_op && !rpc::every_worker_runs(unsafe { &*op }) {
            return Ok(false);
        }
        self.open()?;
        let (_call, mut answer) = (Call::begin()?, false);
        // SAFETY: the caller's promise.
        unsafe {
            if (*op).op == cuda_kernels::CARRIER {
                return Ok(self.takes(op));
            }
            caught("querying a device", sys::ggml_try_backend_dev_supports_op(self.handle, op, &mut answer))?;
        }
        Ok(answer)
    }

    pub(super) fn buffer_type(&self) -> Result<sys::ggml_backend_buffer_type_t> {
        self.open().and_then(|()| self.ask_buffer_type())
    }

    fn ask_buffer_type(&self) -> Result<sys::ggml_backend_buffer_type_t> {
        let (_call, mut kind) = (Call::begin()?, null_mut());
        // SAFETY: the handle is valid for ever.
        unsafe { caught("querying a device", sys::ggml_try_backend_dev_buffer_type(self.handle, &mut kind))? };
        if kind.is_null() { Err(super::refused(format!("opening {}", self.name))) } else { Ok(kind) }
    }

    /// The kinds of buffer that rearrange a matrix for faster products.
    pub(super) fn repacking_buffer_types(&self) -> Vec<sys::ggml_backend_buffer_type_t> {
        type List = unsafe extern "C" fn(sys::ggml_backend_dev_t) -> *mut sys::ggml_backend_buffer_type_t;
        // SAFETY: this is the function's signature, and it returns a static list that ends in null.
        unsafe {
            let list = self.function::<List>(c"ggml_backend_dev_get_extra_bufts").map(|list| list(self.handle));
            let Some(list) = list.filter(|list| !list.is_null()) else { return Vec::new() };
            (0..).map(|index| *list.add(index)).take_while(|kind| !kind.is_null()).collect()
        }
    }

    /// One of the back end's own functions, which cannot be linked to when it is a module.
    ///
    /// # Safety
    /// `F` is the pointer type of the function called `name`.
    pub(super) unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the handle is valid, and the caller vouches for the type.
        unsafe { function_of(sys::ggml_backend_dev_backend_reg(self.handle), name) }
    }
}

/// # Safety
/// `registry` is live, and `F` is the pointer type of its function called `name`.
pub(super) unsafe fn function_of<F: Copy>(registry: sys::ggml_backend_reg_t, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = sys::ggml_backend_reg_get_proc_address(registry, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy::<*mut c_void, F>(&address))
    }
}
