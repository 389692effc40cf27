#![no_main]

use ggml_bad_input::{abort_only_at_our_own_panics, clip, plant};

libfuzzer_sys::fuzz_target!(
    init: {
        plant(clip::seeds());
        abort_only_at_our_own_panics();
    },
    |bytes: &[u8]| {
        clip::check(bytes);
    }
);
