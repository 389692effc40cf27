//! Loads the Metal emulator, which `tests/metal` builds, for our own tests.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;

use ggml_sys as sys;

use super::{log, report_abort, string};
use crate::{Error, Result, testing};

/// Under cargo's target folder.
const MODULE: &str = "metal/libmetal-emulator.so";

type Entry = unsafe extern "C" fn(
    sys::ggml_log_callback,
    sys::ggml_abort_callback_t,
    sys::ggml_backend_dev_t,
) -> sys::ggml_backend_reg_t;

/// Adds its device to ggml's list, if `GGML_TEST_DEVICE` names it.
///
/// # Safety
/// No other thread is using that list.
pub(super) unsafe fn register() -> Result<()> {
    if testing::device_name() != testing::METAL_EMULATOR {
        return Ok(());
    }
    // A program lies two folders below the target folder, and a test three.
    let program = std::env::current_exe().unwrap_or_default();
    let path = program.ancestors().skip(2).take(2).map(|folder| folder.join(MODULE)).find(|path| path.exists());
    let path = path.and_then(|path| CString::new(path.into_os_string().into_vec()).ok());
    let path = path.ok_or_else(|| Error::Usage("the Metal emulator is not built: run tests/metal/build.sh".into()))?;
    // SAFETY: the strings are terminated, `Entry` is the type of that function, and the module is never unloaded.
    unsafe {
        let module = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        let entry = if module.is_null() { module } else { libc::dlsym(module, c"ggml_metal_emulator".as_ptr()) };
        if entry.is_null() {
            return Err(Error::backend("loading the Metal emulator", string(libc::dlerror())));
        }
        let cpu = sys::ggml_backend_dev_by_type(sys::GGML_BACKEND_DEVICE_TYPE_CPU);
        let entry = std::mem::transmute::<*mut libc::c_void, Entry>(entry);
        sys::ggml_backend_register(entry(Some(log), Some(report_abort), cpu));
    }
    Ok(())
}
