//! The library's version.

use std::ffi::c_char;

/// The version of the library that is linked, as `GM_VERSION` is that of the header. The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn gm_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
