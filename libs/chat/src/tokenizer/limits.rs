//! What a tokeniser may hold. Files are measured before they are parsed, so refusing one costs only its own size.

use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use ggml_common::{Error, Result};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::pipeline::Pipeline;

pub(crate) const MAX_FILE_BYTES: usize = 48 << 20;
pub(crate) const MAX_CONFIG_BYTES: usize = 16 << 20;
/// Also the bound on ids, which size the tables.
pub(crate) const MAX_TOKENS: usize = 1 << 19;
pub(crate) const MAX_MERGES: usize = 750_000;
/// In each list: the tokens, the merges or the added tokens.
pub(crate) const MAX_TEXT_BYTES: usize = 10 << 20;
/// Added tokens cost far more than others, as an automaton is built to find them.
pub(crate) const MAX_ADDED_TOKENS: usize = 1 << 17;
pub(crate) const MAX_ADDED_BYTES: usize = 2 << 20;

/// In one merge or one added token.
const MAX_ENTRY_VALUES: usize = 32;
/// In a part that is parsed without knowing its form, where a value can take hundreds of bytes.
const MAX_SETTING_VALUES: usize = 4_096;
const MAX_SETTING_BYTES: usize = 1 << 20;
const MAX_STEPS: usize = 32;
const MAX_PIPELINE_BYTES: usize = 16 << 10;
const MAX_GROWTH: usize = 256;

pub(crate) fn at_most(count: usize, most: usize, what: &str) -> Result<(), String> {
    if count <= most { Ok(()) } else { Err(format!("the tokeniser has {count} {what}; the limit is {most}")) }
}

/// An ordinary file of up to `most` bytes, without its byte-order mark.
pub(crate) fn read_text(path: &Path, most: usize) -> Result<String> {
    let metadata = fs::metadata(path).map_err(Error::io(path))?;
    let (length, mut text) = (metadata.len(), String::new());
    if !metadata.is_file() {
        return Err(Error::model(path, "this is not a file"));
    }
    if length > most as u64 {
        return Err(Error::model(path, format!("the file is too large: the limit is {most} bytes")));
    }
    text.reserve_exact(length as usize);
    File::open(path).and_then(|file| file.take(length).read_to_string(&mut text)).map_err(Error::io(path))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

/// Steps run one after another, so a few that each lengthen the text could fill memory from one word.
pub(crate) fn check_pipeline(pipeline: &Pipeline) -> Result<(), String> {
    let inserted = |text: &Value| 1 + text.as_str().map_or(0, |text| text.chars().count());
    let growth = |step: &Value| match step["type"].as_str() {
        Some("Replace") => inserted(&step["content"]),
        Some("Prepend") => inserted(&step["prepend"]),
        Some("ByteLevel" | "Metaspace" | "BertNormalizer") => 4,
        Some("NFKC" | "NFKD") => 18,
        _ => 1,
    };
    at_most(pipeline.steps().count(), MAX_STEPS, "normalisers and pre-tokenisers")?;
    let bytes = pipeline.steps().map(|step| step.to_string().len()).sum();
    at_most(bytes, MAX_PIPELINE_BYTES, "bytes of normalisers and pre-tokenisers")?;
    match pipeline.steps().map(growth).fold(1, usize::saturating_mul) {
        ..=MAX_GROWTH => Ok(()),
        growth => Err(format!("the tokeniser could make a text {growth} times as long; the limit is {MAX_GROWTH}")),
    }
}

/// The measurements of a piece of JSON. Deserialising one keeps none of the JSON.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    /// Of a list or an object.
    members: usize,
    /// At any depth, itself included.
    values: usize,
    /// The values in its largest member.
    largest: usize,
    /// In its strings and keys.
    text_bytes: usize,
}

impl Size {
    /// For a list of up to `most` small entries.
    pub(crate) fn check_list(self, most: usize, what: &str) -> Result<(), String> {
        at_most(self.members, most, what)?;
        at_most(self.text_bytes, MAX_TEXT_BYTES, &format!("bytes of {what}"))?;
        at_most(self.largest, MAX_ENTRY_VALUES, &format!("JSON values in one of its {what}"))
    }

    /// For anything but the long lists.
    pub(crate) fn check_setting(self) -> Result<(), String> {
        at_most(self.text_bytes, MAX_SETTING_BYTES, "bytes in one setting")?;
        at_most(self.values, MAX_SETTING_VALUES, "JSON values in one setting")
    }

    fn leaf(text_bytes: usize) -> Self {
        Self { values: 1, text_bytes, ..Self::default() }
    }

    fn add(&mut self, member: Self) {
        self.members += 1;
        self.values += member.values;
        self.largest = self.largest.max(member.values);
        self.text_bytes += member.text_bytes;
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::leaf(0))
    }
}

impl<'de> Visitor<'de> for Size {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self::leaf(text.len()))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(member) = list.next_element()? {
            self.add(member);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((key, member)) = object.next_entry::<Self, Self>()? {
            self.text_bytes += key.text_bytes;
            self.add(member);
        }
        Ok(self)
    }
}
