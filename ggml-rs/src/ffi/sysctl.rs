//! Settings of an Apple kernel.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

/// A 32-bit or 64-bit setting, if this system has it.
pub(crate) fn number(name: &str) -> Option<u64> {
    // Apple's CPUs are little-endian, so a 32-bit value fills the low half.
    read(name).map(u64::from_le_bytes)
}

/// A short string, if this system has it.
pub(crate) fn text(name: &str) -> Option<String> {
    Some(CStr::from_bytes_until_nul(&read::<64>(name)?).ok()?.to_string_lossy().into())
}

/// The value, padded with zeros.
fn read<const N: usize>(name: &str) -> Option<[u8; N]> {
    let (name, mut value, mut size) = (CString::new(name).ok()?, [0; N], N);
    // SAFETY: the name is terminated, the kernel writes at most `size` bytes, and no new value is given.
    let status = unsafe { libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &mut size, null_mut(), 0) };
    (status == 0).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_widths_and_strings_are_read() {
        assert_eq!(number("hw.physicalcpu"), Some(num_cpus::get_physical() as u64));
        assert!(number("hw.memsize").unwrap() > 1 << 30);
        assert_eq!(text("kern.ostype").unwrap(), "Darwin");
        assert_eq!(number("hw.no_such_setting"), None);
    }
}
