//! What a checkpoint's headers may hold. Any input that stays inside these is parsed in under 200 MiB.

use crate::error::{Checked, require};

pub(super) const MAX_FILES: usize = 1_000;
pub(super) const MAX_NESTING: usize = 4;
const MAX_NAME_BYTES: u64 = 1_024;

/// One budget serves all the files of a checkpoint, so that splitting it gains nothing.
pub(super) struct Budget {
    pub(super) header_bytes: Limit,
    pub(super) tensors: Limit,
    pub(super) keys: Limit,
    /// In GGUF. The largest vocabularies, with their scores, types and merges, have about half of the limit.
    pub(super) elements: Limit,
    /// In safetensors, where a tensor takes about 12.
    pub(super) json_values: Limit,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            header_bytes: Limit::new(48 << 20, "bytes of headers"),
            tensors: Limit::new(65_536, "tensors"),
            keys: Limit::new(16_384, "keys"),
            elements: Limit::new(2_000_000, "array elements"),
            json_values: Limit::new(1_000_000, "JSON values in its headers"),
        }
    }
}

pub(super) struct Limit {
    used: u64,
    most: u64,
    what: &'static str,
}

impl Limit {
    pub(super) fn new(most: u64, what: &'static str) -> Self {
        Self { used: 0, most, what }
    }

    /// Accounts for `count` more, before anything is allocated for them.
    pub(super) fn take(&mut self, count: u64) -> Checked<()> {
        self.used = self.used.saturating_add(count);
        let Self { used, most, what } = *self;
        require!(used <= most, "the checkpoint has at least {used} {what}; the limit is {most}");
        Ok(())
    }
}

/// Names of tensors and keys are quoted in errors, so they must be short.
pub(super) fn check_name(bytes: u64) -> Checked<()> {
    require!(bytes <= MAX_NAME_BYTES, "a name has {bytes} bytes; the limit is {MAX_NAME_BYTES}");
    Ok(())
}

/// Counts the values in `json`, keys included, without parsing it: two bytes of text can take a hundred once parsed.
///
/// Whether it is JSON at all is left to the parser, which stops at the first place where the two could disagree.
pub(super) fn check_json(json: &[u8], values: &mut Limit) -> Checked<()> {
    let (mut bytes, mut count, mut depth) = (json.iter(), 1, 0usize);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'[' | b'{' => {
                (count, depth) = (count + 1, depth + 1);
                require!(depth <= MAX_NESTING, "the JSON is damaged, or nested more than {MAX_NESTING} deep");
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' | b':' => count += 1,
            _ => {}
        }
    }
    values.take(count)
}
