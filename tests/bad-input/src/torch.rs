//! Reads a PersonaPlex voice, which is a `torch.save` file, alone or in a `voices.tgz`.

use std::fs;
use std::io::{self, Cursor, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use ggml_moshi::{Moshi, MoshiOptions, Voice};
use ggml_test_support::moshi::{Model, voice, write_folder};
use tempfile::TempDir;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::checksums::{is_tar, repaired};

const PICKLE: &str = "data.pkl";

thread_local! {
    /// It reads the archive beside it whenever it is asked.
    static PERSONAPLEX: (Moshi, TempDir) = {
        let folder = tempfile::tempdir().unwrap();
        write_folder(Model::PersonaPlex, folder.path());
        fs::write(folder.path().join("voices.tgz"), "").unwrap();
        (Moshi::load(&folder, &MoshiOptions::default()).unwrap(), folder)
    };
}

/// A voice that PyTorch saved, its pickle alone, and a tar archive in which it has a long name.
pub fn seeds() -> Vec<Vec<u8>> {
    let (_, pickle) = members().into_iter().find(|(name, _)| name.ends_with(PICKLE)).unwrap();
    let (voice, mut tar, mut header) =
        (fs::read(voice()).unwrap(), tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(voice.len() as u64);
    tar.append_data(&mut header, "voices/".repeat(15) + "a.pt", &voice[..]).unwrap();
    vec![voice, pickle, tar.into_inner().unwrap()]
}

/// Whether `bytes` are a voice. Anything but an archive replaces the pickle in a sound one, and so passes its checksum.
pub fn check(bytes: &[u8]) -> bool {
    if is_tar(bytes) {
        return check_tar(&repaired(bytes));
    }
    let file = tempfile::Builder::new().suffix(".pt").tempfile().unwrap();
    fs::write(&file, if bytes.starts_with(b"PK") { bytes.into() } else { with_pickle(bytes) }).unwrap();
    let Err(error) = Voice::load(&file) else { return true };
    assert!(error.to_string().contains(".pt"), "the error names no file: {error}");
    false
}

fn check_tar(bytes: &[u8]) -> bool {
    let mut zipped = GzEncoder::new(Vec::new(), Compression::none());
    zipped.write_all(bytes).unwrap();
    PERSONAPLEX.with(|(moshi, folder)| {
        fs::write(folder.path().join("voices.tgz"), zipped.finish().unwrap()).unwrap();
        let names_file = |error: &_| assert!(format!("{error}").contains(".tgz"), "the error names no file: {error}");
        moshi.published_voices().inspect_err(names_file).is_ok_and(|voices| !voices.is_empty())
    })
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
