//! A tokeniser as it is read, from either format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::vocabulary::Vocabulary;
use crate::template::Template;

/// What a folder or a GGUF says.
pub(super) struct Source {
    /// The file that holds the vocabulary.
    pub(super) path: PathBuf,
    pub(super) vocabulary: Vocabulary,
    /// Tokens with a role, under the names that templates use, such as `bos_token`.
    pub(super) named: BTreeMap<&'static str, u32>,
    pub(super) add_bos: bool,
    pub(super) stop_ids: Vec<u32>,
    pub(super) template: Option<Template>,
}
