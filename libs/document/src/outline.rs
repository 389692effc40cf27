//! What each format's reader writes: blocks of text without markup.

use crate::LeftOut;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Paragraph,
    /// An item or a table's row.
    Line,
    Heading(u8),
    // These have no text.
    /// With the index of its title.
    Chapter(u32),
    Rule,
    /// In milliseconds.
    Break(u32),
}

impl Kind {
    fn has_text(self) -> bool {
        matches!(self, Self::Paragraph | Self::Line | Self::Heading(_))
    }
}

/// What goes before the next word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Joint {
    Nothing,
    Space,
    Newline,
    Block(Kind),
}

/// A place to go back to.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    text: usize,
    blocks: usize,
    joint: Joint,
}

#[derive(Debug)]
pub(crate) struct Outline {
    text: String,
    /// Each block, and where its text starts.
    blocks: Vec<(Kind, usize)>,
    joint: Joint,
    /// An item's number, which waits for its text.
    label: Option<String>,
    pub(crate) titles: Vec<String>,
    pub(crate) left_out: LeftOut,
    /// The first markup that could not be followed.
    pub(crate) problem: Option<String>,
}

impl Outline {
    pub(crate) fn new() -> Self {
        let (text, blocks, label, titles, left_out, problem) = Default::default();
        Self { text, blocks, joint: Joint::Block(Kind::Paragraph), label, titles, left_out, problem }
    }

    pub(crate) fn block(&self, index: usize) -> Option<(Kind, &str)> {
        let &(kind, start) = self.blocks.get(index)?;
        Some((kind, &self.text[start..self.blocks.get(index + 1).map_or(self.text.len(), |next| next.1)]))
    }

    /// The bytes of text from a block on.
    pub(crate) fn bytes_from(&self, index: usize) -> usize {
        self.blocks.get(index).map_or(0, |block| self.text.len() - block.1)
    }

    /// The next word starts a block. A paragraph at the start of an item or a heading is part of that.
    pub(crate) fn open(&mut self, kind: Kind) {
        if kind != Kind::Paragraph || !self.is_between_blocks() {
            self.joint = Joint::Block(kind);
        }
    }

    pub(crate) fn open_item(&mut self, label: Option<String>) {
        self.close();
        (self.joint, self.label) = (Joint::Block(Kind::Line), label);
    }

    pub(crate) fn close(&mut self) {
        if let Some(label) = self.label.take() {
            self.push_word(&label);
        }
        self.joint = Joint::Block(Kind::Paragraph);
    }

    /// Adds text, in which any run of ASCII white space is a space.
    pub(crate) fn push(&mut self, text: &str) {
        for (index, word) in text.split(|c: char| c.is_ascii_whitespace()).enumerate() {
            if index > 0 && self.joint == Joint::Nothing {
                self.joint = Joint::Space;
            }
            let is_hidden = |c| matches!(c, '\u{1a}' | '\u{ad}' | '\u{200b}' | '\u{2060}' | '\u{feff}');
            word.split(is_hidden).filter(|part| !part.is_empty()).for_each(|part| self.push_word(part));
        }
    }

    fn push_word(&mut self, word: &str) {
        match std::mem::replace(&mut self.joint, Joint::Nothing) {
            Joint::Nothing => {}
            Joint::Space => self.text.push(' '),
            Joint::Newline => self.text.push('\n'),
            Joint::Block(kind) => self.blocks.push((kind, self.text.len())),
        }
        if let Some(label) = self.label.take() {
            self.text.extend([&label, " "]);
        }
        self.text += word;
    }

    /// Ends a line, which may or may not be a wrapped one.
    pub(crate) fn end_line(&mut self) {
        if !self.is_between_blocks() {
            self.joint = Joint::Newline;
        }
    }

    /// As [`Self::end_line`], but two in a row end a paragraph.
    pub(crate) fn newline(&mut self) {
        if self.joint == Joint::Newline { self.open(Kind::Paragraph) } else { self.end_line() }
    }

    /// Parts a table's cell from the one before it.
    pub(crate) fn next_cell(&mut self) {
        if !self.is_between_blocks() {
            self.text.extend((!self.text.ends_with([',', ';', ':', '.', '!', '?'])).then_some(','));
            self.joint = Joint::Space;
        }
    }

    /// Adds a rule or a break. The block that it falls in goes on after it, but not as a new chapter.
    pub(crate) fn interrupt(&mut self, kind: Kind) {
        if !self.is_between_blocks() {
            self.joint = Joint::Block(match self.blocks.last() {
                Some((Kind::Heading(_), _)) => Kind::Heading(6),
                Some((Kind::Line, _)) => Kind::Line,
                _ => Kind::Paragraph,
            });
        }
        self.blocks.push((kind, self.text.len()));
    }

    /// Starts a chapter with the block that is being written, or else with the next.
    pub(crate) fn chapter(&mut self, title: &str) {
        let index = self.blocks.len().saturating_sub(usize::from(!self.is_between_blocks()));
        let start = self.blocks.get(index).map_or(self.text.len(), |block| block.1);
        self.blocks.insert(index, (Kind::Chapter(self.titles.len() as u32), start));
        self.titles.push(title.to_owned());
    }

    fn is_between_blocks(&self) -> bool {
        matches!(self.joint, Joint::Block(_))
    }

    /// Whether what comes next would touch a word or its punctuation, as a footnote's mark does.
    pub(crate) fn touches_word(&self) -> bool {
        self.joint == Joint::Nothing && self.text.ends_with(|c: char| c.is_alphabetic() || ".,;:!?)”’\"".contains(c))
    }

    pub(crate) fn place(&self) -> Place {
        Place { text: self.text.len(), blocks: self.blocks.len(), joint: self.joint }
    }

    pub(crate) fn since(&self, place: Place) -> &str {
        self.text.get(place.text..).unwrap_or_default()
    }

    /// Removes the text since `place`.
    pub(crate) fn rewind(&mut self, place: Place) {
        if self.since(place).is_empty() {
            return;
        }
        let later = self.blocks.split_off(place.blocks.min(self.blocks.len()));
        let kept = later.into_iter().filter(|&(kind, start)| start < place.text || matches!(kind, Kind::Chapter(_)));
        self.blocks.extend(kept.map(|(kind, start)| (kind, start.min(place.text))));
        self.text.truncate(place.text);
        let can_go_on = matches!(place.joint, Joint::Block(_)) || self.blocks.last().is_some_and(|it| it.0.has_text());
        self.joint = if can_go_on { place.joint } else { Joint::Block(Kind::Paragraph) };
    }
}
