//! Asks CPUID directly: on the oldest Rust that we support, the standard library knows neither AVX-VNNI nor AMX.

use std::arch::x86_64::{__cpuid_count, _xgetbv};

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;
const EXTENDED: u32 = 0x8000_0000;

// The bits of XCR0 that say that the operating system saves a kind of register.
const YMM: u64 = 0b110;
/// macOS sets the bits for ZMM registers only once a thread has used them.
const ZMM: u64 = if cfg!(target_vendor = "apple") { YMM } else { YMM | 0b111 << 5 };
const TILES: u64 = 0b11 << 17;
const APX: u64 = 1 << 19;

/// Name, CPUID leaf and subleaf, register, bit, and the registers that the operating system must save.
const SETS: &[(&str, u32, u32, usize, u32, u64)] = &[
    ("sse3", 1, 0, ECX, 0, 0),
    ("ssse3", 1, 0, ECX, 9, 0),
    ("fma", 1, 0, ECX, 12, YMM),
    ("sse4.1", 1, 0, ECX, 19, 0),
    ("sse4.2", 1, 0, ECX, 20, 0),
    ("movbe", 1, 0, ECX, 22, 0),
    ("popcnt", 1, 0, ECX, 23, 0),
    ("avx", 1, 0, ECX, 28, YMM),
    ("f16c", 1, 0, ECX, 29, YMM),
    ("bmi1", 7, 0, EBX, 3, 0),
    ("avx2", 7, 0, EBX, 5, YMM),
    ("bmi2", 7, 0, EBX, 8, 0),
    ("avx512f", 7, 0, EBX, 16, ZMM),
    ("avx512dq", 7, 0, EBX, 17, ZMM),
    ("avx512ifma", 7, 0, EBX, 21, ZMM),
    ("avx512cd", 7, 0, EBX, 28, ZMM),
    ("avx512bw", 7, 0, EBX, 30, ZMM),
    ("avx512vl", 7, 0, EBX, 31, ZMM),
    ("avx512vbmi", 7, 0, ECX, 1, ZMM),
    ("avx512vbmi2", 7, 0, ECX, 6, ZMM),
    ("gfni", 7, 0, ECX, 8, 0),
    ("avx512vnni", 7, 0, ECX, 11, ZMM),
    ("avx512bitalg", 7, 0, ECX, 12, ZMM),
    ("avx512vpopcntdq", 7, 0, ECX, 14, ZMM),
    ("avx512fp16", 7, 0, EDX, 23, ZMM),
    ("amx-int8", 7, 0, EDX, 25, TILES),
    ("avxvnni", 7, 1, EAX, 4, YMM),
    ("avx512bf16", 7, 1, EAX, 5, ZMM),
    ("avxvnniint8", 7, 1, EDX, 4, YMM),
    ("apxf", 7, 1, EDX, 21, APX),
    ("lzcnt", EXTENDED + 1, 0, ECX, 5, 0),
    ("sse4a", EXTENDED + 1, 0, ECX, 6, 0),
    ("xop", EXTENDED + 1, 0, ECX, 11, YMM),
    ("fma4", EXTENDED + 1, 0, ECX, 16, YMM),
    ("tbm", EXTENDED + 1, 0, ECX, 21, 0),
];

/// Whether programs can use the instruction set here, or `None` for a name that is not known.
pub(super) fn detect(name: &str) -> Option<bool> {
    let &(_, leaf, subleaf, register, bit, saved) = SETS.iter().find(|set| set.0 == name)?;
    let exists = leaf <= cpuid(leaf & EXTENDED, 0)[EAX] && subleaf <= cpuid(leaf, 0)[EAX];
    Some(exists && cpuid(leaf, subleaf)[register] >> bit & 1 == 1 && saved_registers() & saved == saved)
}

#[allow(unused_unsafe, reason = "the intrinsic is safe only in newer versions of Rust")]
fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    // SAFETY: every x86-64 CPU has CPUID, and it accepts any leaf.
    let answer = unsafe { __cpuid_count(leaf, subleaf) };
    [answer.eax, answer.ebx, answer.ecx, answer.edx]
}

fn saved_registers() -> u64 {
    const OSXSAVE: u32 = 1 << 27;
    // SAFETY: OSXSAVE says that XGETBV exists and is enabled.
    if cpuid(1, 0)[ECX] & OSXSAVE == 0 { 0 } else { unsafe { _xgetbv(0) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_standard_library() {
        macro_rules! compare {
            ($($name:tt)+) => { $(assert_eq!(detect($name), Some(is_x86_feature_detected!($name)), "{}", $name);)+ };
        }
        compare!("sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "movbe" "bmi1" "bmi2" "tbm");
        compare!("avx" "avx2" "fma" "f16c" "gfni");
        if !cfg!(target_vendor = "apple") {
            compare!("avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2");
            compare!("avx512vnni" "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16");
        }
    }
}
