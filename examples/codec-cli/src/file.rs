//! Files of codes, in either format.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ggml_audio::DataFile;
use ggml_models::text;

use crate::codes::Codes;
use crate::{json, npy};

/// More than the codes of the longest clip take.
const MAX_BYTES: u64 = 256 << 20;

/// Reads at least one frame from either kind of file, whatever its name.
pub fn read_codes(path: &Path) -> Result<Codes> {
    let read = || {
        let bytes = start_of(path, MAX_BYTES + 1)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than the limit of {MAX_BYTES} bytes");
        let codes = if bytes.starts_with(npy::MAGIC) { npy::parse(&bytes)? } else { json::parse(&bytes)? };
        ensure!(!codes.values.is_empty(), "it has no codes");
        Ok(codes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A place for codes that was writable when the program started.
pub struct CodesFile {
    file: DataFile,
    serialize: fn(&Codes) -> Result<Vec<u8>>,
}

impl CodesFile {
    /// A path without an extension, such as `/dev/stdout`, gets JSON.
    pub fn create(path: &Path, inputs: &[&Path]) -> Result<Self> {
        let serialize = match path.extension().map(|ending| ending.to_string_lossy().to_lowercase()).as_deref() {
            None | Some("json") => |codes: &Codes| Ok(json::serialize(codes)),
            Some("npy") => npy::serialize,
            Some(other) => bail!("cannot write {}: codes go in a .json or .npy file, not .{other}", path.display()),
        };
        let file = DataFile::create_sparing(path, inputs)?;
        // A model's `config.json` is one slip of the tab key away.
        if let Some(start) = path.is_file().then(|| start_of(path, 64).ok()).flatten() {
            let holds_codes =
                start.starts_with(npy::MAGIC) || text::decode(&start).is_ok_and(|start| json::could_start(&start));
            ensure!(holds_codes, "cannot write {}: it exists, and holds something other than codes", path.display());
        }
        Ok(Self { file, serialize })
    }

    pub fn finish(self, codes: &Codes) -> Result<()> {
        Ok(self.file.finish(&(self.serialize)(codes)?)?)
    }
}

fn start_of(path: &Path, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
