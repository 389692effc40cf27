#![no_main]

use ggml_bad_input::{abort_only_at_our_own_panics, plant, vocabulary};

libfuzzer_sys::fuzz_target!(
    init: {
        plant(vocabulary::seeds());
        abort_only_at_our_own_panics();
    },
    |bytes: &[u8]| {
        vocabulary::check(bytes);
    }
);
