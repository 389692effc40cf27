//! Both ends of ggml's RPC back end. Its functions are looked up by name, so a module serves as well as the feature.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::net::SocketAddrV4;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ggml_sys as sys;

use super::backends::Backend;
use super::exit::Call;
use super::registry::function_of;
use super::turns::Remembered;
use super::{RawDevice, caught, devices, refused};
use crate::id::unique_id;
use crate::relay::{Loss, Relay};
use crate::{DType, DeviceKind, Error, Result};

type AddServer = unsafe extern "C" fn(*const c_char) -> sys::ggml_backend_reg_t;
type StartServer = unsafe extern "C" fn(*const c_char, *const c_char, usize, usize, *mut sys::ggml_backend_dev_t);

/// ggml sends and rebuilds a graph by recursion, with a frame for each node of its longest path.
pub(crate) const STACK_BYTES: usize = 128 << 20;

/// Keeps the connection to a worker open. Without one, ggml would reconnect by itself, and abort if that fails.
pub(crate) struct Connection {
    _backend: Backend,
    /// After the back end, which is its client.
    _relay: Relay,
}

// SAFETY: the back end is never used, only freed.
unsafe impl Sync for Connection {}

/// What the devices of one connection have in common.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) graphs: Remembered,
    pub(super) loss: Loss,
}

/// # Safety
/// `F` is the pointer type of the RPC back end's function `name`.
unsafe fn function<F: Copy>(name: &CStr) -> Result<F> {
    devices()?;
    // SAFETY: ggml is set up, and the caller vouches for the type.
    let found = unsafe {
        let registry = sys::ggml_backend_reg_by_name(c"RPC".as_ptr());
        if registry.is_null() { None } else { function_of(registry, name) }
    };
    found.ok_or_else(|| Error::Usage("this build has no RPC back end: build it with `--features rpc`".into()))
}

fn endpoint(address: impl Display) -> CString {
    CString::new(address.to_string()).expect("an address has no zero byte")
}

/// The devices of the worker at `address`, over the connection that is open already or else a new one.
pub(crate) fn connect(address: SocketAddrV4) -> Result<(Vec<&'static RawDevice>, Arc<Connection>)> {
    type Known = (Vec<&'static RawDevice>, Weak<Connection>);
    static WORKERS: Mutex<BTreeMap<SocketAddrV4, Known>> = Mutex::new(BTreeMap::new());
    // SAFETY: this is the function's signature.
    let add_server = unsafe { function::<AddServer>(c"ggml_backend_rpc_add_server")? };
    let mut workers = WORKERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((devices, connection)) = workers.get(&address)
        && let Some(connection) = connection.upgrade().filter(|_| devices[0].memory().is_ok())
    {
        return Ok((devices.clone(), connection));
    }

    let action = format!("connecting to rpc:{address}");
    let relay = Relay::start(address).map_err(|cause| Error::backend(&action, cause))?;
    // ggml remembers what it learns under an endpoint's name for ever, and ignores what follows the port.
    let name = endpoint(format_args!("{}/{}", relay.address, unique_id()));
    let (_call, mut registry) = (Call::begin()?, null_mut());
    // SAFETY: the relay answers, whatever becomes of the worker. The registry and its devices are never freed.
    let devices: Vec<_> = unsafe {
        caught(&action, sys::ggml_try_backend_rpc_add_server(Some(add_server), name.as_ptr(), &mut registry))?;
        if registry.is_null() {
            return Err(refused(action));
        }
        let count = sys::ggml_backend_reg_dev_count(registry);
        let worker = Some(&*Box::leak(Box::new(Shared { graphs: Remembered::default(), loss: relay.loss.clone() })));
        let adopt = |index| {
            let suffix = if count == 1 { String::new() } else { format!("#{index}") };
            let mut device = RawDevice::new(sys::ggml_backend_reg_dev_get(registry, index), DeviceKind::Rpc);
            (device.name, device.description) = (format!("rpc:{address}{suffix}"), "a ggml RPC worker".into());
            device.worker = worker;
            &*Box::leak(Box::new(device))
        };
        (0..count).map(adopt).collect()
    };
    let connection = Arc::new(Connection { _backend: Backend::start(devices[0])?, _relay: relay });
    workers.insert(address, (devices.clone(), Arc::downgrade(&connection)));
    Ok((devices, connection))
}

/// A function that serves `devices` on `address`, and returns only if that fails.
pub(crate) fn server(
    address: SocketAddrV4,
    devices: Vec<&'static RawDevice>,
    threads: usize,
) -> Result<impl FnOnce() + Send + 'static> {
    // SAFETY: this is the function's signature.
    let start = unsafe { function::<StartServer>(c"ggml_backend_rpc_start_server")? };
    Ok(move || {
        let mut handles: Vec<_> = devices.iter().map(|device| device.handle).collect();
        let threads = threads.min(sys::GGML_MAX_N_THREADS as usize);
        // SAFETY: the handles are valid for ever, and null means no cache folder. Clients are trusted, as documented.
        unsafe { start(endpoint(address).as_ptr(), null(), threads, handles.len(), handles.as_mut_ptr()) }
    })
}

/// A worker says yes to every op and aborts on one that its device lacks, so it is asked only for what all devices have.
pub(super) fn every_worker_runs(op: &sys::ggml_tensor) -> bool {
    // SAFETY: a live tensor's sources are live.
    let sources = || op.src.iter().filter_map(|source| unsafe { source.as_ref() });
    let sendable = |tensor: &sys::ggml_tensor| tensor.type_ != sys::GGML_TYPE_BF16 && fits_protocol(tensor);
    let has = |dtype: DType| sources().any(|source| source.type_ == dtype.id());
    let has_kernel = match op.op {
        sys::GGML_OP_FLASH_ATTN_EXT => [64, 80, 96, 112, 128, 256].contains(&op.ne[0]),
        sys::GGML_OP_GET_ROWS => !has(DType::IQ4_NL) && !DType::READ_ONLY.iter().copied().any(has),
        sys::GGML_OP_MUL_MAT | sys::GGML_OP_MUL_MAT_ID => {
            ![DType::TQ1_0, DType::TQ2_0, DType::NVFP4, DType::Q1_0, DType::Q2_0].into_iter().any(has)
        }
        sys::GGML_OP_ARGSORT => op.ne[0] <= 1024,
        _ => true,
    };
    has_kernel && sources().chain([op]).all(sendable)
}

/// Strides travel as 32 bits.
pub(super) fn fits_protocol(tensor: &sys::ggml_tensor) -> bool {
    tensor.nb.iter().all(|&stride| u32::try_from(stride).is_ok())
}
