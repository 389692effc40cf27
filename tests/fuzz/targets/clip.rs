#![no_main]

use std::panic;

use ggml_bad_input::{clip, plant};

/// libFuzzer's hook aborts at any panic. Symphonia's must unwind, so that `read_clip` can turn them into errors.
/// One that it lets through still fails the run.
fn abort_only_at_our_own_panics() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let file = panic.location().map_or("", |place| place.file());
        if file.contains("libs/audio") || file.contains("bad-input") {
            abort(panic);
        }
    }));
}

libfuzzer_sys::fuzz_target!(
    init: {
        plant(clip::seeds());
        abort_only_at_our_own_panics();
    },
    |bytes: &[u8]| {
        clip::check(bytes);
    }
);
