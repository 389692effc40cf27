//! Reads a PersonaPlex voice, which is a `torch.save` file.

use std::fs;
use std::io::{self, Cursor, Write};

use ggml_moshi::Voice;
use ggml_test_support::moshi::voice;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

const PICKLE: &str = "data.pkl";

/// A voice that PyTorch saved, and its pickle alone.
pub fn seeds() -> Vec<Vec<u8>> {
    let (_, pickle) = members().into_iter().find(|(name, _)| name.ends_with(PICKLE)).unwrap();
    vec![fs::read(voice()).unwrap(), pickle]
}

/// Whether `bytes` are a voice. Anything but a zip archive replaces the pickle in a sound one, and so passes its checksum.
pub fn check(bytes: &[u8]) -> bool {
    let file = tempfile::Builder::new().suffix(".pt").tempfile().unwrap();
    fs::write(&file, if bytes.starts_with(b"PK") { bytes.into() } else { with_pickle(bytes) }).unwrap();
    let Err(error) = Voice::load(&file) else { return true };
    assert!(error.to_string().contains(".pt"), "the error names no file: {error}");
    false
}

fn members() -> Vec<(String, Vec<u8>)> {
    let mut archive = ZipArchive::new(Cursor::new(fs::read(voice()).unwrap())).unwrap();
    let read = |index| {
        let (mut member, mut bytes) = (archive.by_index(index).ok()?, Vec::new());
        io::copy(&mut member, &mut bytes).unwrap();
        Some((member.name().unwrap().into_owned(), bytes))
    };
    (0..).map_while(read).collect()
}

fn with_pickle(pickle: &[u8]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members() {
        archive.start_file(&name, SimpleFileOptions::default()).unwrap();
        archive.write_all(if name.ends_with(PICKLE) { pickle } else { &bytes }).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
