//! What a script is made of.

use std::ops::Range;
use std::time::Duration;

/// One speaker's text, with no markup and no pause inside it but those between its sentences.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Passage {
    /// About 2 kB at most. A script's last passage is empty if a `<break>` ends it.
    pub text: String,
    /// The parts of `text` that are not to be read as they are written, in order.
    pub readings: Vec<(Range<usize>, Reading)>,
    /// What parts it from the passage before.
    pub gap: Gap,
    /// The speaker whose tag stands before it, with 0 for `[S1]`. Without one, the last speaker goes on.
    pub turn: Option<usize>,
    /// The chapter that begins with it.
    pub chapter: Option<Chapter>,
}

impl Passage {
    /// Takes over the gap, the turn and the chapter of the passage before, which had nothing to say.
    pub fn follow(&mut self, silent: Self) {
        (self.gap, self.turn) = (silent.gap.and(self.gap), self.turn.or(silent.turn));
        self.chapter = self.chapter.take().or(silent.chapter);
    }
}

/// How to say something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    /// As this text would be.
    Respelling(String),
    /// In IPA or in misaki's notation.
    Phonemes(String),
}

/// A part of a book.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chapter {
    /// From 1. Text before the first chapter counts as 0.
    pub number: usize,
    /// One line.
    pub title: String,
}

/// The reason for a pause, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Gap {
    /// A sentence has ended.
    #[default]
    Sentence,
    /// An item, a row, a bare line or a speaker's turn has ended.
    Line,
    /// A paragraph has ended.
    Paragraph,
    /// A heading or a chapter follows, or there was a rule.
    Section,
    /// A heading has ended.
    Heading,
    /// The text asks for this much.
    Break(Duration),
}

impl Gap {
    /// The longest pause.
    pub const LONGEST: Duration = Duration::from_secs(300);

    /// The one pause that stands for two in a row. Breaks add up.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Break(first), Self::Break(second)) => Self::Break(first.saturating_add(second).min(Self::LONGEST)),
            _ => self.max(other),
        }
    }

    /// The length of a break, which is the only gap that counts at the start or the end. Zero for any other.
    pub fn asked(self) -> Duration {
        if let Self::Break(length) = self { length } else { Duration::ZERO }
    }

    /// The silence to add, for a model that needs `sentence` between sentences. Only a break ignores the speed.
    pub fn silence(self, sentence: Duration, speed: f32) -> Duration {
        let milliseconds = match self {
            Self::Sentence => 0,
            Self::Line => 150,
            Self::Paragraph => 500,
            Self::Section => 700,
            Self::Heading => 900,
            Self::Break(length) => return length,
        };
        Duration::from_millis(((sentence.as_millis() + milliseconds) as f32 / speed).round() as u64)
    }
}
