//! The fields of a SentencePiece `.model` file that encoding and decoding need.

use prost::Message;

pub(super) const UNIGRAM: i32 = 1;

pub(super) const NORMAL: i32 = 1;
pub(super) const UNKNOWN: i32 = 2;
pub(super) const USER_DEFINED: i32 = 4;
pub(super) const BYTE: i32 = 6;

#[derive(Message)]
pub(super) struct Model {
    #[prost(message, repeated, tag = "1")]
    pub(super) pieces: Vec<Piece>,
    #[prost(message, optional, tag = "2")]
    pub(super) trainer: Option<Trainer>,
    #[prost(message, optional, tag = "3")]
    pub(super) normalizer: Option<Normalizer>,
}

#[derive(Message)]
pub(super) struct Piece {
    #[prost(string, tag = "1")]
    pub(super) text: String,
    #[prost(float, tag = "2")]
    pub(super) score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    pub(super) kind: Option<i32>,
}

#[derive(Message)]
pub(super) struct Trainer {
    #[prost(int32, optional, tag = "3", default = "1")]
    pub(super) algorithm: Option<i32>,
    #[prost(bool, tag = "24")]
    pub(super) space_is_suffix: bool,
}

#[derive(Message)]
pub(super) struct Normalizer {
    /// The length of a trie, the trie, and the replacements that its leaves point at.
    #[prost(bytes = "vec", tag = "2")]
    pub(super) rules: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    pub(super) adds_space: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    pub(super) squeezes_spaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    pub(super) escapes_spaces: Option<bool>,
}
