//! Pointers and strings from C.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, TryLockError};

use super::status::{Failure, GM_ERROR_ARGUMENT, GM_ERROR_PANIC, GM_ERROR_STATE, GM_OK, Outcome};

pub(super) fn invalid(name: &str, problem: impl std::fmt::Display) -> Failure {
    Failure(GM_ERROR_ARGUMENT, format!("`{name}` {problem}"))
}

/// # Safety
/// `pointer` is null, or a handle that is not freed during `'a`.
pub(super) unsafe fn handle<'a, T: Sync>(name: &str, pointer: *const T) -> Outcome<&'a T> {
    // SAFETY: the caller's promise. Handles are only ever shared: those that change hold a mutex.
    unsafe { pointer.as_ref() }.ok_or_else(|| invalid(name, "is null"))
}

/// The inside of a handle that takes one call at a time.
pub(super) fn exclusive<'a, T>(name: &str, inside: &'a Mutex<T>) -> Outcome<MutexGuard<'a, T>> {
    inside.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Failure(GM_ERROR_STATE, format!("another call is using `{name}`")),
        TryLockError::Poisoned(_) => Failure(GM_ERROR_PANIC, format!("`{name}` met a bug, and can only be freed")),
    })
}

/// # Safety
/// `pointer` is null, or a string that ends in a zero byte and is not changed during `'a`.
pub(super) unsafe fn optional_text<'a>(name: &str, pointer: *const c_char) -> Outcome<Option<&'a str>> {
    // SAFETY: the caller's promise.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str());
    text.transpose().map_err(|error| invalid(name, format_args!("is not UTF-8 at byte {}", error.valid_up_to())))
}

/// # Safety
/// As for [`optional_text`].
pub(super) unsafe fn required_text<'a>(name: &str, pointer: *const c_char) -> Outcome<&'a str> {
    // SAFETY: the caller's promise.
    unsafe { optional_text(name, pointer) }?.ok_or_else(|| invalid(name, "is null"))
}

/// # Safety
/// `pointer` is null, or has `count` values that are not changed during `'a`.
pub(super) unsafe fn array<'a, T>(name: &str, pointer: *const T, count: usize) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(name, pointer, count)?;
    // SAFETY: the caller's promise, and the checks above.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// # Safety
/// As for [`array`], and for [`optional_text`] with each item.
pub(super) unsafe fn texts<'a>(name: &str, pointer: *const *const c_char, count: usize) -> Outcome<Vec<&'a str>> {
    // SAFETY: the caller's promise.
    let text = |(index, &text)| unsafe { required_text(&format!("{name}[{index}]"), text) };
    // SAFETY: the same.
    unsafe { array(name, pointer, count) }?.iter().enumerate().map(text).collect()
}

/// Fills an output with zeros, which it keeps if the call fails.
///
/// # Safety
/// `pointer` is null, or has room for `count` floats that nothing else uses during `'a`.
pub(super) unsafe fn output_array<'a>(name: &str, pointer: *mut f32, count: usize) -> Outcome<&'a mut [f32]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check_array(name, pointer, count)?;
    // SAFETY: the caller's promise, and the checks above. The floats are initialised before they become a slice.
    unsafe {
        pointer.write_bytes(0, count);
        Ok(std::slice::from_raw_parts_mut(pointer, count))
    }
}

fn check_array<T>(name: &str, pointer: *const T, count: usize) -> Outcome<()> {
    match count {
        _ if pointer.is_null() => Err(invalid(name, "is null")),
        _ if !pointer.is_aligned() => Err(invalid(name, "is not aligned")),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(invalid(name, format_args!("cannot have {count} values")))
        }
        _ => Ok(()),
    }
}

/// Sets an output to `blank`, which it keeps if the call fails.
///
/// # Safety
/// `pointer` is null, or has room for a `T` that nothing else uses during `'a`.
pub(super) unsafe fn output<'a, T>(name: &str, pointer: *mut T, blank: T) -> Outcome<&'a mut T> {
    // SAFETY: the caller's promise. C need not have initialised it.
    let slot = unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() };
    Ok(slot.ok_or_else(|| invalid(name, "is null"))?.write(blank))
}

/// Stores the handle that `make` gives in `out`, or null if it fails.
///
/// # Safety
/// As for [`output`].
pub(super) unsafe fn create<T: Send + Sync>(out: *mut *mut T, make: impl FnOnce() -> Outcome<T>) -> Outcome {
    // SAFETY: the caller's promise.
    let out = unsafe { output("out", out, null_mut()) }?;
    *out = Box::into_raw(Box::new(make()?));
    Ok(GM_OK)
}

/// # Safety
/// `pointer` is null, or came from [`create`] and is never used again.
pub(super) unsafe fn free<T>(pointer: *mut T) -> Outcome {
    if !pointer.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(pointer) });
    }
    Ok(GM_OK)
}
