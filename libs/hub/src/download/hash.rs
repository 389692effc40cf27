//! The hashes by which the Hub names contents and commits. Both become file names, so only hex digits pass.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::{Error, Observer, Result};

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

/// The SHA-256 of a file in Git LFS, or git's SHA-1 of any other.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Hash(String);

impl Hash {
    pub(super) fn parse(text: &str) -> Option<Self> {
        (is_hex(text, SHA1_DIGITS) || is_hex(text, SHA256_DIGITS)).then(|| Self(text.into()))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads the whole file.
    pub(super) fn matches(&self, path: &Path, observer: &dyn Observer) -> Result<bool> {
        let file = File::open(path).map_err(Error::io(path))?;
        let is_git = self.0.len() == SHA1_DIGITS;
        let mut digest = Context::new(if is_git { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 });
        if is_git {
            digest.update(format!("blob {}\0", file.metadata().map_err(Error::io(path))?.len()).as_bytes());
        }
        let mut reader = BufReader::with_capacity(1 << 18, file);
        while let bytes @ [_, ..] = reader.fill_buf().map_err(Error::io(path))? {
            observer.check()?;
            digest.update(bytes);
            let count = bytes.len();
            reader.consume(count);
        }
        Ok(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat() == self.0)
    }
}

pub(super) fn is_commit(text: &str) -> bool {
    is_hex(text, SHA1_DIGITS)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}
