//! The part of a text that has yet to be read.

use crate::html::{Page, is_page};
use crate::markdown::Markdown;
use crate::outline::Outline;
use crate::{LeftOut, subtitles};

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Markdown(Markdown),
    Page(Page),
    /// Subtitles are read at once.
    Nothing,
}

impl Source {
    /// Finds the format, and reads the first window.
    pub(crate) fn open(text: &str, left_out: &mut LeftOut) -> (Self, Outline) {
        if subtitles::are_subtitles(text) {
            return (Self::Nothing, subtitles::read(text));
        }
        let mut source =
            if is_page(text) { Self::Page(Page::new(text)) } else { Self::Markdown(Markdown::new(text, left_out)) };
        let first = source.next();
        (source, first)
    }

    pub(crate) fn next(&mut self) -> Outline {
        match self {
            Self::Markdown(markdown) => markdown.next(),
            Self::Page(page) => page.next(),
            Self::Nothing => Outline::new(),
        }
    }

    /// About how much text is left. Zero is exact.
    pub(crate) fn bytes_left(&self) -> usize {
        match self {
            Self::Markdown(markdown) => markdown.windows.bytes_left(),
            Self::Page(page) => page.bytes_left(),
            Self::Nothing => 0,
        }
    }

    /// Whether the next window goes on with the last one's paragraph.
    pub(crate) fn is_in_paragraph(&self) -> bool {
        matches!(self, Self::Markdown(markdown) if markdown.windows.is_in_paragraph)
    }
}
