//! From a request's script to the text that pieces are cut from.
//!
//! Dia rambles on a few words. So passages run together, and only a break or a chapter forces a piece to end.

use std::mem::take;
use std::time::Duration;

use ggml_common::Result;
use ggml_document::{Chapter, Gap, Passage, Reading};
use ggml_speech::{Request, warn_once};

use crate::script::Script;
use crate::text::{TAGS, tidy, untagged};
use crate::untrained::Untrained;

/// More than any piece has, and than a prompt that is taken as it is.
const READ_AHEAD: usize = 4096;

/// A piece's words, and what goes with them.
#[derive(Default)]
pub(crate) struct Cut {
    pub(crate) words: String,
    pub(crate) chapter: Option<Chapter>,
    /// The silence before it, and after it.
    pub(crate) lead: Duration,
    pub(crate) pause: Duration,
}

pub(crate) struct Reader {
    passages: ggml_document::Script,
    /// The first passage that is not in `script`.
    ahead: Option<Passage>,
    pub(crate) script: Script,
    /// What the next piece starts with.
    opening: Cut,
    untrained: Untrained,
}

impl Reader {
    /// `speaker` has the words before the first tag.
    pub(crate) fn new(request: &Request, speaker: &'static str, warnings: &mut Vec<String>) -> Result<Self> {
        let (passages, script) = (request.script()?, Script::new(speaker));
        let mut reader =
            Self { passages, ahead: None, script, opening: Cut::default(), untrained: Untrained::default() };
        reader.ahead = reader.read(true, warnings);
        reader.opening.lead = reader.ahead.as_ref().map_or(Duration::ZERO, |first| first.gap.asked());
        reader.fill(warnings);
        Ok(reader)
    }

    /// About how much is left to say. Zero is exact.
    pub(crate) fn bytes_left(&self) -> usize {
        let ahead = self.ahead.as_ref().filter(|ahead| !ahead.text.is_empty());
        self.script.bytes_left() + ahead.map_or(0, |ahead| ahead.text.len() + self.passages.bytes_left())
    }

    /// Whether one piece could have all that is left.
    pub(crate) fn is_one_run(&self) -> bool {
        self.bytes_left() == self.script.bytes_left()
    }

    /// Whether `text` had no markup but its tags.
    pub(crate) fn is_verbatim(&self, text: &str) -> bool {
        let signs = |text: &str| untagged(text).replace(|c: char| !c.is_alphanumeric() && !"*#`~<[|".contains(c), "");
        self.ahead.is_none() && signs(self.script.rest()) == signs(&tidy(text))
    }

    /// The next piece, of at most `most` bytes after its tag.
    pub(crate) fn take(&mut self, most: usize, warnings: &mut Vec<String>) -> Cut {
        let (words, mut gap) = self.script.take(most);
        if self.script.bytes_left() == 0 {
            gap = self.ahead.as_ref().map_or(Gap::Sentence, |ahead| ahead.gap);
        }
        let cut = Cut { words, pause: gap.silence(Duration::ZERO, 1.0), ..take(&mut self.opening) };
        self.fill(warnings);
        cut
    }

    fn fill(&mut self, warnings: &mut Vec<String>) {
        while self.script.bytes_left() < READ_AHEAD {
            let starts_run = self.script.bytes_left() == 0;
            let can_join = |next: &mut Passage| !next.text.is_empty() && (starts_run || !stands_apart(next));
            let Some(passage) = self.ahead.take_if(can_join) else { break };
            if starts_run {
                self.opening.chapter = passage.chapter.clone();
            }
            let tag = passage.turn.map(|speaker| TAGS[speaker % 2]);
            if let (Some(speaker @ 2..), Some(tag)) = (passage.turn, tag) {
                warn_once(warnings, format!("Dia has two speakers, so [S{}] is {tag}", speaker + 1));
            }
            self.script.push(tag, &passage.text, passage.gap);
            self.ahead = self.read(false, warnings);
        }
        warnings.extend(self.passages.take_warnings());
    }

    /// The next passage, respelled. One with no words cannot start a run, so there it is passed over.
    fn read(&mut self, is_first: bool, warnings: &mut Vec<String>) -> Option<Passage> {
        let mut silent = None;
        for mut passage in self.passages.by_ref() {
            silent.take().into_iter().for_each(|silent| passage.follow(silent));
            for (span, reading) in take(&mut passage.readings).into_iter().rev() {
                match reading {
                    Reading::Respelling(text) => passage.text.replace_range(span, &text),
                    Reading::Phonemes(phonemes) => {
                        warn_once(
                            warnings,
                            "Dia takes no phonemes: it reads a word as written, or a respelling".into(),
                        );
                        if passage.text[span.clone()] == phonemes {
                            passage.text.replace_range(span, "");
                        }
                    }
                }
            }
            self.untrained.note(&passage.text).into_iter().for_each(|warning| warn_once(warnings, warning));
            if passage.text.contains(char::is_alphanumeric) || !(is_first || stands_apart(&passage)) {
                passage.text = tidy(&passage.text);
                if !passage.text.is_empty() {
                    return Some(passage);
                }
            }
            passage.text.clear();
            silent = Some(passage);
        }
        silent.filter(|last| !last.gap.asked().is_zero())
    }
}

fn stands_apart(passage: &Passage) -> bool {
    passage.chapter.is_some() || matches!(passage.gap, Gap::Break(_))
}
