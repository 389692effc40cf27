//! The `voices.tgz` that PersonaPlex is published with. It is read in memory, so no path in it is ever written to.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flate2::read::GzDecoder;
use ggml_common::{Error, Result};

use super::{MAX_FILE_BYTES, Voice, parse};

const MAX_UNPACKED_BYTES: u64 = 256 << 20;

/// Each `.pt` file's name and voice, in order of name.
pub(crate) fn read_archive(path: &Path) -> Result<Vec<(String, Voice)>> {
    let file = File::open(path).map_err(Error::io(path))?;
    let voices = unpack(GzDecoder::new(file).take(MAX_UNPACKED_BYTES));
    voices.map_err(|problem| Error::model(path, format!("this is not an archive of PersonaPlex voices: {problem}")))
}

fn unpack(tar: impl Read) -> io::Result<Vec<(String, Voice)>> {
    let mut voices = BTreeMap::new();
    for entry in tar::Archive::new(tar).entries()? {
        let entry = entry?;
        let name = entry.path()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        // The tar of macOS keeps a file's attributes in `._NAME`.
        if entry.header().entry_type().is_file() && name.ends_with(".pt") && !name.starts_with('.') {
            let mut bytes = Vec::new();
            entry.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
            let sound = parse(&bytes).map_err(|problem| io::Error::other(format!("{name:?}: {problem}")))?;
            voices.insert(name, Voice::new(sound));
        }
    }
    Ok(voices.into_iter().collect())
}
