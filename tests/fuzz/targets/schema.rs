#![no_main]

use ggml_bad_input::{abort_only_at_our_own_panics, plant, schema};

libfuzzer_sys::fuzz_target!(
    init: {
        plant(schema::seeds());
        abort_only_at_our_own_panics();
    },
    |bytes: &[u8]| {
        schema::check(bytes);
    }
);
