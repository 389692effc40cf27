//! EPUBs.

use ggml_bad_input::document::book;
use zip::write::SimpleFileOptions;

use crate::{ACCEPTED, Bench, MIB};

/// A book that has `page` as often as `times`.
fn check(bench: &Bench, case: &str, page: &[u8], times: usize, expected: &str) {
    let package = format!("<item id='a' href='p'/>{}", "<itemref idref='a'/>".repeat(times));
    let bytes = book(&[package.as_bytes(), b"", page], SimpleFileOptions::default().compression_level(Some(1)));
    bench.check(case, bench.put("book.epub", bytes), expected);
}

#[test]
fn what_a_book_unpacks_to() {
    let bench = Bench::new("document");
    check(&bench, "the largest page", &[b'a'].repeat(16 * MIB), 1, ACCEPTED);
    check(&bench, "one more byte", &[b'a'].repeat(16 * MIB + 1), 1, "unpacks to more than 16 MiB");
    check(&bench, "one page 64 times", &[b'a'].repeat(MIB), 64, "unpacks to more than 64 MiB");
    check(&bench, "the most pages", b"a", 20_000, ACCEPTED);
    check(&bench, "one more page", b"a", 20_001, "more than 20000 pages");
    check(&bench, "deep nesting", &b"<sup><a href=#>".repeat(50_000), 1, ACCEPTED);
    let entries = [&b"PK\x03\x04"[..], &b"PK\x01\x02".repeat(20_001)].concat();
    bench.check("too many files", bench.put("book.epub", entries), "more than 20000 files");
}
