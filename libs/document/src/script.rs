//! A text as the passages to say, read only as far as they are asked for.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ggml_common::{Error, Result};
use ggml_rs::Cancel;

use crate::cut::first_part;
use crate::outline::{Kind, Outline};
use crate::source::Source;
use crate::windows::WINDOW;
use crate::{Chapter, Gap, LeftOut, Lexicon, Passage, Reading, inline, lines};

const PASSAGE_BYTES: usize = 2048;
const TITLE_CHARACTERS: usize = 200;

/// How to read a text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ScriptOptions {
    /// The user's pronunciations.
    pub lexicon: Lexicon,
    /// Only these chapters.
    pub chapters: Option<RangeInclusive<usize>>,
    /// What the text lacks of [its file](crate::Document::left_out).
    pub left_out: LeftOut,
}

/// The chapters that `3`, `3-5` or `3-` names.
pub fn parse_chapters(text: &str) -> Result<RangeInclusive<usize>> {
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    let last = if last.is_empty() { Ok(usize::MAX) } else { last.trim().parse() };
    let chapters = first.trim().parse().and_then(|first| Ok(first..=last?)).ok().filter(|range| !range.is_empty());
    chapters.ok_or_else(|| Error::Request(format!("chapters are named as 3, 3-5 or 3-, not as \"{text:.20}\"")))
}

/// An iterator over the passages of Markdown, plain text, an HTML page or subtitles.
#[derive(Clone, Debug)]
pub struct Script {
    source: Source,
    outline: Arc<Outline>,
    /// The next block of the outline, and how much of it has been taken.
    block: usize,
    offset: usize,
    /// Whether that block goes on from text before it.
    is_continued: bool,
    ready: VecDeque<Passage>,
    // These three wait for the next passage.
    gap: Gap,
    turn: Option<usize>,
    title: Option<String>,
    chapters: usize,
    /// If the text marks its chapters, its headings start none.
    marks_chapters: bool,
    /// The bytes that are left of the chapters that were chosen.
    chosen_bytes: Option<usize>,
    lexicon: Lexicon,
    left_out: LeftOut,
    warnings: Vec<String>,
}

impl Script {
    /// Refuses faulty markup near the start, and chapters that the text lacks. Later faults are warnings.
    pub fn new(text: &str, options: ScriptOptions) -> Result<Self> {
        let ScriptOptions { lexicon, chapters, mut left_out } = options;
        let text = text.trim_start_matches('\u{feff}');
        let (source, outline) = Source::open(text, &mut left_out);
        if let Some(problem) = outline.problem {
            return Err(Error::Request(problem));
        }
        left_out.add(outline.left_out);
        let mut script = Self {
            source,
            outline: Arc::new(outline),
            block: 0,
            offset: 0,
            is_continued: false,
            ready: VecDeque::new(),
            gap: Gap::Sentence,
            turn: None,
            title: None,
            chapters: 0,
            marks_chapters: memchr::memmem::find(text.as_bytes(), b"<chapter title").is_some(),
            chosen_bytes: None,
            lexicon,
            left_out,
            warnings: Vec::new(),
        };
        chapters.map_or(Ok(()), |chapters| script.choose(chapters))?;
        Ok(script)
    }

    /// About how much text is left.
    pub fn bytes_left(&self) -> usize {
        let ready = || self.ready.iter().map(|passage| passage.text.len()).sum::<usize>();
        let unread = self.source.bytes_left() + self.outline.bytes_from(self.block) - self.offset;
        self.chosen_bytes.unwrap_or_else(|| ready() + unread)
    }

    /// The warnings since the last call. What was passed over is said once, when all of it is known.
    pub fn take_warnings(&mut self) -> Vec<String> {
        if self.source.bytes_left() == 0 || self.chosen_bytes == Some(0) {
            self.warnings.extend(take(&mut self.left_out).warning());
        }
        take(&mut self.warnings)
    }

    /// Goes to the first of `chapters`, and measures them.
    fn choose(&mut self, chapters: RangeInclusive<usize>) -> Result<()> {
        let (first, last) = chapters.into_inner();
        let (mut number, mut turn) = (0, None);
        let mut start = loop {
            Cancel::check()?;
            let Some(passage) = self.next() else {
                return Err(Error::Request(format!("there is no chapter {first}: the text has {number}")));
            };
            number = passage.chapter.as_ref().map_or(number, |chapter| chapter.number);
            turn = passage.turn.or(turn);
            if number >= first {
                break passage;
            }
        };
        if number > last {
            return Err(Error::Request(format!("there is no text from chapter {first} to chapter {last}")));
        }
        start.turn = turn;
        self.ready.push_front(start);
        let mut bytes = 0;
        for passage in self.clone().take_while(|passage| passage.chapter.as_ref().is_none_or(|it| it.number <= last)) {
            Cancel::check()?;
            bytes += passage.text.len();
        }
        self.chosen_bytes = Some(bytes);
        Ok(())
    }

    /// Reads one block, a part of a long one, or a window. `false` at the end.
    fn advance(&mut self) -> bool {
        let outline = self.outline.clone();
        let Some((kind, text)) = outline.block(self.block) else { return self.next_window() };
        let rest = &text[self.offset..];
        let (part, is_continued) = (&rest[..first_part(rest, 2 * WINDOW)], take(&mut self.is_continued));
        if part.len() < rest.len() {
            (self.offset, self.is_continued) = (self.offset + part.len(), true);
        } else {
            (self.block, self.offset) = (self.block + 1, 0);
        }
        match kind {
            Kind::Rule => self.pause(Gap::Section),
            Kind::Break(milliseconds) => self.pause(Gap::Break(Duration::from_millis(milliseconds.into()))),
            Kind::Chapter(index) => {
                self.title = Some(outline.titles[index as usize].clone());
                self.pause(Gap::Section);
            }
            _ => self.add_block(kind, part.trim_end(), is_continued),
        }
        true
    }

    fn next_window(&mut self) -> bool {
        if self.source.bytes_left() == 0 {
            return false;
        }
        self.is_continued = self.source.is_in_paragraph();
        let mut outline = self.source.next();
        self.left_out.add(outline.left_out);
        self.warnings.extend(outline.problem.take().map(|problem| format!("{problem}, so it is left out")));
        (self.outline, self.block) = (Arc::new(outline), 0);
        true
    }

    fn pause(&mut self, gap: Gap) {
        self.gap = self.gap.and(gap);
    }

    fn add_block(&mut self, kind: Kind, text: &str, is_continued: bool) {
        let gaps = |kind| match kind {
            Kind::Heading(_) => (Gap::Section, Gap::Heading),
            Kind::Paragraph => (Gap::Paragraph, Gap::Paragraph),
            _ => (Gap::Line, Gap::Line),
        };
        if !is_continued || kind != Kind::Paragraph {
            self.pause(gaps(kind).0);
        } else if self.gap == Gap::Paragraph {
            self.gap = Gap::Sentence;
        }
        for (kind, line) in lines::split(kind, text) {
            let passages = inline::read(&line);
            if let Kind::Heading(level) = kind {
                self.pause(Gap::Section);
                if level <= 2 && !self.marks_chapters && self.offset == 0 {
                    self.title = Some(passages.iter().map(|passage| &passage.text[..]).collect());
                }
            }
            passages.into_iter().for_each(|passage| self.add_passage(passage, kind));
            self.pause(gaps(kind).1);
        }
        self.pause(gaps(kind).1);
    }

    fn add_passage(&mut self, mut whole: Passage, kind: Kind) {
        if whole.turn.is_some() {
            self.turn = whole.turn;
            self.pause(Gap::Line);
        }
        if let Some((length, number)) = lines::label(kind, &whole.text)
            && whole.readings.first().is_none_or(|(span, _)| span.start >= length)
        {
            whole.readings.insert(0, (0..length, Reading::Respelling(number)));
        }
        self.lexicon.apply(&mut whole);

        let (text, mut readings) = (whole.text.trim_end(), whole.readings.into_iter().peekable());
        let mut end = 0;
        while end < text.len() {
            let start = text.len() - text[end..].trim_start().len();
            end = start + first_part(&text[start..], PASSAGE_BYTES);
            let mut passage = Passage { gap: take(&mut self.gap), turn: self.turn.take(), ..Passage::default() };
            while let Some((span, reading)) = readings.next_if(|(span, _)| span.start < end) {
                end = end.max(span.end);
                passage.readings.push((span.start - start..span.end - start, reading));
            }
            passage.text = text[start..end].trim_end().to_owned();
            passage.chapter = self.title.take().map(|title| {
                self.chapters += 1;
                let words = title.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
                let title: String = words.collect::<Vec<_>>().join(" ").chars().take(TITLE_CHARACTERS).collect();
                let number = self.chapters;
                Chapter { number, title: if title.is_empty() { format!("Chapter {number}") } else { title } }
            });
            self.ready.push_back(passage);
        }
    }
}

impl Iterator for Script {
    type Item = Passage;

    fn next(&mut self) -> Option<Self::Item> {
        if self.chosen_bytes == Some(0) {
            return None;
        }
        loop {
            if let Some(passage) = self.ready.pop_front() {
                self.chosen_bytes = self.chosen_bytes.map(|bytes| bytes.saturating_sub(passage.text.len()));
                return Some(passage);
            }
            if !self.advance() {
                let gap = take(&mut self.gap);
                return matches!(gap, Gap::Break(_)).then(|| Passage { gap, ..Passage::default() });
            }
        }
    }
}
