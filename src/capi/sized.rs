//! Structs that carry their size, so that the header and the library may be of different versions.

use std::marker::PhantomData;
use std::mem::zeroed;
use std::{ptr, slice};

use super::arguments::invalid;
use super::status::{Failure, GM_ERROR_UNSUPPORTED, GM_OK, Outcome};

/// No struct will grow past this, so a larger size was never set.
const MAX_SIZE: usize = 4096;

/// An option for which zero is a value like any other: `{1, 0.7f}` sets it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_maybe_float {
    /// Zero asks for the default.
    pub is_set: u32,
    /// Read only if `is_set`.
    pub value: f32,
}

/// As `gm_maybe_float`, for a whole number.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_maybe_uint {
    /// Zero asks for the default.
    pub is_set: u64,
    /// Read only if `is_set`.
    pub value: u64,
}

impl gm_maybe_float {
    pub(super) fn get(self) -> Option<f32> {
        (self.is_set != 0).then_some(self.value)
    }
}

impl gm_maybe_uint {
    pub(super) fn get(self) -> Option<u64> {
        (self.is_set != 0).then_some(self.value)
    }

    pub(super) fn count(self) -> Option<usize> {
        self.get().map(|count| count.try_into().unwrap_or(usize::MAX))
    }
}

/// # Safety
/// The type is `repr(C)`, starts with a `usize`, has no padding, and is valid for any bytes.
pub(super) unsafe trait Growable: Copy {
    /// Its size in the first header that had it. State this when adding a field.
    const FIRST_SIZE: usize = size_of::<Self>();
}

/// # Safety
/// `pointer` is not null, and the struct's first field is set.
unsafe fn stated_size<T: Growable>(name: &str, pointer: *const T) -> Outcome<usize> {
    // SAFETY: the caller's promise, and that of `Growable`.
    let size = unsafe { pointer.cast::<usize>().read() };
    // Any other size could cut a pointer in two.
    if (T::FIRST_SIZE..=MAX_SIZE).contains(&size) && size.is_multiple_of(size_of::<usize>()) {
        return Ok(size);
    }
    Err(invalid(name, format_args!("has a `size` of {size}: set it to the struct's sizeof")))
}

/// Copies a call's options. Null, and fields that an older caller lacks, are zeros: the defaults.
///
/// # Safety
/// `pointer` is null, or has as many initialised bytes as its first field says.
pub(super) unsafe fn read<T: Growable>(pointer: *const T) -> Outcome<T> {
    // SAFETY: any bytes are a valid `T`; no more are read than the caller has, nor written than a `T` has.
    unsafe {
        let mut options: T = zeroed();
        if !pointer.is_null() {
            let bytes = slice::from_raw_parts(pointer.cast::<u8>(), stated_size("options", pointer)?);
            let (known, newer) = bytes.split_at(bytes.len().min(size_of::<T>()));
            if let Some(index) = newer.iter().position(|&byte| byte != 0) {
                let (at, version) = (known.len() + index, env!("CARGO_PKG_VERSION"));
                let message = format!("`options` sets a field at byte {at}, which version {version} does not have");
                return Err(Failure(GM_ERROR_UNSUPPORTED, message));
            }
            ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut options).cast(), known.len());
        }
        Ok(options)
    }
}

/// A caller's struct that is to be filled. Until then, all but its size is zeros.
pub(super) struct Answer<'a, T> {
    /// What follows `size`.
    fields: &'a mut [u8],
    kind: PhantomData<T>,
}

impl<T: Growable> Answer<'_, T> {
    /// # Safety
    /// `pointer` is null, or has room for as many bytes as its first field says, which nothing else is using.
    pub(super) unsafe fn new(pointer: *mut T) -> Outcome<Self> {
        if pointer.is_null() {
            return Err(invalid("out", "is null"));
        }
        // SAFETY: the caller's promise. The bytes are initialised before they become a slice.
        unsafe {
            let length = stated_size("out", pointer)? - size_of::<usize>();
            let fields = pointer.cast::<usize>().add(1).cast::<u8>();
            fields.write_bytes(0, length);
            Ok(Self { fields: slice::from_raw_parts_mut(fields, length), kind: PhantomData })
        }
    }

    /// Copies the fields that both sides have. The caller's `size` stays as it is.
    pub(super) fn give(self, value: T) -> Outcome {
        let length = self.fields.len().min(size_of::<T>() - size_of::<usize>());
        // SAFETY: both have `length` bytes there, and `value` has no padding.
        unsafe {
            let fields = (&raw const value).cast::<usize>().add(1).cast::<u8>();
            ptr::copy_nonoverlapping(fields, self.fields.as_mut_ptr(), length);
        }
        Ok(GM_OK)
    }
}
