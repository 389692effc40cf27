//! The user's own pronunciations.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ggml_common::{Error, Result};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::{Passage, Reading};

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_ENTRY_BYTES: usize = 200;
/// What a spreadsheet's first row may call the two columns.
const HEADINGS: [&[&str]; 2] = [
    &["word", "words", "term", "text", "grapheme", "spelling"],
    &["pronunciation", "respelling", "phonemes", "phoneme", "ipa", "reading", "replacement"],
];

/// Words and phrases, and how to say them. Clones share the entries.
///
/// An entry in lower case matches any case. One with a capital matches itself, and itself in capitals.
#[derive(Clone, Debug, Default)]
pub struct Lexicon(Arc<Entries>);

#[derive(Debug, Default)]
struct Entries {
    /// By their [`key`], with each one's spelling.
    by_key: HashMap<String, Vec<(String, Reading)>>,
    /// For the key of a first word, the most bytes in an entry that starts with it.
    longest: HashMap<String, usize>,
}

impl Lexicon {
    /// Reads a text file for [`Lexicon::parse`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(Error::io(path))?;
        let lexicon = match bytes.len() as u64 {
            ..=MAX_FILE_BYTES => ggml_text::decode(&bytes).and_then(|text| Self::parse(&text)),
            _ => Err(Error::Request(format!("a lexicon may have {} MiB", MAX_FILE_BYTES >> 20))),
        };
        lexicon.map_err(|problem| Error::Request(format!("{}: {problem}", path.display())))
    }

    /// Reads lines of a word, a tab, and a respelling or `/phonemes/`. Blank lines and those after `#` are skipped.
    pub fn parse(text: &str) -> Result<Self> {
        let mut entries = Entries::default();
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}').replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let added = entries.add(line.trim());
            added.map_err(|problem| {
                Error::Request(format!("line {number} of the lexicon, {:?}, {problem}", start(line)))
            })?;
        }
        Ok(Self(Arc::new(entries)))
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.0.by_key.is_empty()
    }

    /// Adds a reading for each entry in the passage, where it has none.
    pub(crate) fn apply(&self, passage: &mut Passage) {
        if self.is_empty() {
            return;
        }
        let (text, mut at) = (&passage.text, 0);
        let given = std::mem::take(&mut passage.readings).into_iter().map(Some);
        for next in given.chain([None]) {
            let limit = next.as_ref().map_or(text.len(), |(span, _)| span.start);
            while at < limit {
                let found = self.0.find(&text[..limit], at);
                at = found.as_ref().map_or(at + first_word(&text[at..limit]).len(), |(span, _)| span.end);
                passage.readings.extend(found);
            }
            at = next.as_ref().map_or(at, |(span, _)| span.end);
            passage.readings.extend(next);
        }
    }
}

impl Entries {
    fn add(&mut self, line: &str) -> Result<(), &'static str> {
        if line.is_empty() || line.starts_with("# ") || (line.starts_with('#') && !line.contains('\t')) {
            return Ok(());
        }
        // Some editors write a tab as spaces.
        let separator = if line.contains('\t') { "\t" } else { "  " };
        let mut cells: Vec<_> = line.split(separator).map(unquoted).filter(|cell| !cell.is_empty()).collect();
        if let Some(slash) = line.find(" /").filter(|_| cells.len() == 1 && line.ends_with('/')) {
            cells = vec![unquoted(&line[..slash]), line[slash + 1..].into()];
        }
        let (word, said) = match &cells[..] {
            [] => return Ok(()),
            [word, said] => (composed(&word.split_whitespace().collect::<Vec<_>>().join(" ")), said),
            [_] => return Err("needs a tab between the word and how to say it"),
            _ => return Err("has more than two columns"),
        };
        let is_heading = |(cell, names): (&String, &[&str])| names.contains(&&*cell.to_lowercase());
        if self.by_key.is_empty() && cells.iter().zip(HEADINGS).all(is_heading) {
            return Ok(());
        }
        let reading = match said.strip_prefix('/').map(|rest| rest.strip_suffix('/').map(str::trim)) {
            _ if word.len().max(said.len()) > MAX_ENTRY_BYTES => return Err("has more than 200 bytes in a column"),
            _ if word.starts_with('/') && word.ends_with('/') => return Err("needs the word before its phonemes"),
            _ if !said.contains(char::is_alphanumeric) => return Err("has nothing to say"),
            Some(Some(phonemes)) => Reading::Phonemes(phonemes.into()),
            None if !said.ends_with('/') => Reading::Respelling(said.clone()),
            _ => return Err("needs a slash on each side of its phonemes"),
        };
        let longest = self.longest.entry(key(first_word(&word))).or_default();
        *longest = word.len().max(*longest);
        let alike = self.by_key.entry(key(&word)).or_default();
        match alike.iter().find(|(spelling, _)| *spelling == word) {
            Some((_, earlier)) if *earlier != reading => return Err("differs from an earlier line for that word"),
            None if alike.len() == 8 => return Err("is the ninth that differs only in its capitals"),
            None => alike.push((word, reading)),
            Some(_) => {}
        }
        Ok(())
    }

    /// The longest entry that starts at `start`, and is no part of a longer word.
    fn find(&self, text: &str, start: usize) -> Option<(Range<usize>, Reading)> {
        // A curled apostrophe or a decomposed letter has up to three times the bytes.
        let most = 3 * *self.longest.get(&key(first_word(&text[start..])))?;
        let in_word = |rest: &str| rest.ends_with(char::is_alphanumeric);
        if text[..start].strip_suffix(['\'', '’']).is_some_and(in_word) {
            return None;
        }
        let step =
            |&at: &usize| Some(at + first_word(&text[at..]).len()).filter(|&end| end > at && end - start <= most);
        let ends: Vec<_> = std::iter::successors(Some(start), step).skip(1).collect();
        ends.into_iter().rev().find_map(|end| {
            let ending = text[end..].strip_prefix(['\'', '’']).map(first_word);
            if ending.is_some_and(|ending| in_word(ending) && !ending.eq_ignore_ascii_case("s")) {
                return None;
            }
            let (alike, written) = (self.by_key.get(&key(&text[start..end]))?, composed(&text[start..end]));
            let is_loose =
                |spelling: &str| !spelling.contains(char::is_uppercase) || spelling.to_uppercase() == written;
            let found = alike.iter().find(|it| it.0 == written).or_else(|| alike.iter().find(|it| is_loose(&it.0)));
            found.map(|(_, reading)| (start..end, reading.clone()))
        })
    }
}

fn key(text: &str) -> String {
    composed(text).to_lowercase()
}

/// One form for each accented letter, and for the apostrophe.
fn composed(text: &str) -> String {
    text.replace('’', "'").nfc().collect()
}

/// A run of letters and digits, or one other character.
fn first_word(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_alphanumeric() && !is_combining_mark(c)).unwrap_or(text.len());
    &text[..end.max(text.chars().next().map_or(0, char::len_utf8))]
}

/// A cell without the quotes that a spreadsheet puts around it.
fn unquoted(cell: &str) -> String {
    let quoted = cell.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or(cell.trim().into(), |inside| inside.trim().replace("\"\"", "\""))
}

fn start(line: &str) -> String {
    line.chars().take(40).collect()
}
