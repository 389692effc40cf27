//! What a speech says when.

use std::ffi::c_char;
use std::time::Duration;

use super::sized::Growable;
use super::text::Text;
use crate::Mark;

/// A chapter begins. Its text is its title.
pub const GM_MARK_CHAPTER: u32 = 1;
/// A sentence, or one of Dia's pieces. The marks of its words follow it.
pub const GM_MARK_SENTENCE: u32 = 2;
/// A written word, or anything else that is read as a whole, such as "$4.50".
pub const GM_MARK_WORD: u32 = 3;

/// A place in a speech. Times are seconds from the start of its audio. Strings last until it is pulled again or freed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_mark {
    /// The caller sets this to `sizeof(gm_mark)`.
    pub size: usize,
    /// As it was written, less its markup.
    pub text: *const c_char,
    /// A sentence's words as they are said. This and the next two are empty for other marks.
    pub spoken: *const c_char,
    /// A sentence's phonemes, unless the model is Dia.
    pub phonemes: *const c_char,
    /// The name of a sentence's voice.
    pub voice: *const c_char,
    /// A `GM_MARK_*`. Pass over any other.
    pub kind: usize,
    /// When it starts.
    pub start: f64,
    /// When it ends. For a chapter, this is its start.
    pub end: f64,
    /// The silence that is added after a sentence.
    pub pause: f64,
    /// A chapter's number, from 1.
    pub number: u64,
}

// SAFETY: six words, and four numbers of 64 bits.
unsafe impl Growable for gm_mark {}

/// A [`gm_mark`] that owns its strings.
pub(super) struct OwnedMark {
    kind: u32,
    texts: [Text; 4],
    times: [Duration; 3],
    number: usize,
}

impl OwnedMark {
    /// `mark`, and then any words of its.
    pub(super) fn all_of(mark: &Mark) -> Vec<Self> {
        let new = |kind, texts: [&str; 4], times| Self { kind, texts: texts.map(Text::line), times, number: 0 };
        match mark {
            Mark::Chapter(chapter, start) => {
                let mark = new(GM_MARK_CHAPTER, [&chapter.title, "", "", ""], [*start, *start, Duration::ZERO]);
                vec![Self { number: chapter.number, ..mark }]
            }
            Mark::Sentence(it) => {
                let words = it.words.iter();
                let words = words
                    .map(|word| new(GM_MARK_WORD, [it.word(word), "", "", ""], [word.start, word.end, Duration::ZERO]));
                let texts = [&it.written, &it.text, &it.phonemes, &it.voice].map(String::as_str);
                [new(GM_MARK_SENTENCE, texts, [it.start, it.end, it.pause])].into_iter().chain(words).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn borrowed(&self) -> gm_mark {
        let [text, spoken, phonemes, voice] = self.texts.each_ref().map(Text::as_ptr);
        let [start, end, pause] = self.times.map(|time| time.as_secs_f64());
        gm_mark {
            size: 0,
            text,
            spoken,
            phonemes,
            voice,
            kind: self.kind as usize,
            start,
            end,
            pause,
            number: self.number as u64,
        }
    }
}
