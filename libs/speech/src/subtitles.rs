//! Sentences as the cues of SRT or WebVTT.

use std::fmt::Write;
use std::time::Duration;

use ggml_common::{Error, Result};

use crate::{Mark, Sentence};

/// In characters. A cue has two lines, unless its words have no times.
const LINE: usize = 42;

/// A format of subtitles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubtitleFormat {
    /// SubRip.
    Srt,
    /// WebVTT.
    Vtt,
}

impl SubtitleFormat {
    /// The format that `srt` or `vtt` names, in any case.
    pub fn named(name: &str) -> Result<Self> {
        match &*name.to_ascii_lowercase() {
            "srt" => Ok(Self::Srt),
            "vtt" => Ok(Self::Vtt),
            _ => Err(Error::Request(format!("subtitles are srt or vtt, not \"{name:.20}\""))),
        }
    }
}

/// Writes a file of subtitles as the marks of a speech come.
#[derive(Clone, Debug)]
pub struct Subtitles {
    format: SubtitleFormat,
    has_begun: bool,
    cues: usize,
}

impl Subtitles {
    /// An empty file.
    pub fn new(format: SubtitleFormat) -> Self {
        Self { format, has_begun: false, cues: 0 }
    }

    /// The text that `marks` add to the file. The first call gives its header.
    pub fn write(&mut self, marks: &[Mark]) -> String {
        let is_vtt = self.format == SubtitleFormat::Vtt;
        let mut file = String::from(if is_vtt && !self.has_begun { "WEBVTT\n\n" } else { "" });
        self.has_begun = true;
        for mark in marks {
            let Mark::Sentence(sentence) = mark else { continue };
            for (text, start, end) in cues(sentence) {
                self.cues += 1;
                let [start, end] = [start, end].map(|time| stamp(time, if is_vtt { '.' } else { ',' }));
                let _ = write!(file, "{}\n{start} --> {end}\n{}\n\n", self.cues, escaped(&wrapped(text), is_vtt));
            }
        }
        file
    }
}

/// Parts of about equal length, which end at a clause where one is near.
fn cues(sentence: &Sentence) -> Vec<(&str, Duration, Duration)> {
    let Sentence { written, words, .. } = sentence;
    let (mut cues, mut from, mut start) = (Vec::new(), 0, sentence.start);
    // Where a cue may end: at the last space between two words.
    let space =
        |pair: &[crate::Word]| Some(pair[0].span.end + written.get(pair[0].span.end..pair[1].span.start)?.rfind(' ')?);
    let places: Vec<_> = words.windows(2).filter_map(|pair| Some((space(pair)?, pair[0].end, pair[1].start))).collect();
    while wrapped(&written[from..]).lines().count() > 2 {
        let left = width(&written[from..]);
        let even = left / left.div_ceil(2 * LINE - LINE / 4).max(2);
        let cost = |&&(at, ..): &&(usize, _, _)| {
            let text = &written[from..at];
            let ends_clause = text.trim_end_matches(['"', '”', '’']).ends_with([',', ';', ':', '?', '!', ')', '—']);
            (wrapped(text).lines().count() > 2, width(text).abs_diff(even) + if ends_clause { 0 } else { LINE / 2 })
        };
        let Some(&(at, end, next)) = places.iter().filter(|place| place.0 > from).take(LINE).min_by_key(cost) else {
            break;
        };
        cues.push((&written[from..at], start, end));
        (from, start) = (at, next);
    }
    cues.push((&written[from..], start, sentence.end));
    cues
}

fn width(text: &str) -> usize {
    text.chars().count()
}

/// As few lines as will do, and as even as they can be.
fn wrapped(text: &str) -> String {
    let fill = |most: usize| {
        let mut lines: Vec<String> = Vec::new();
        for word in text.split(|c: char| c.is_ascii_whitespace() || c.is_control()).filter(|word| !word.is_empty()) {
            match lines.last_mut().filter(|line| width(line) + width(word) < most) {
                Some(line) => line.extend([" ", word]),
                None => lines.push(word.into()),
            }
        }
        lines
    };
    let fewest = fill(LINE);
    let narrower = (width(text.trim()) / 2..LINE).map(fill).find(|lines| lines.len() == fewest.len());
    narrower.unwrap_or(fewest).join("\n")
}

/// SRT has no escapes, so there a word joiner keeps players from seeing a tag or a time.
fn escaped(text: &str, is_vtt: bool) -> String {
    let escapes = match is_vtt {
        true => [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")],
        false => [("<", "<\u{2060}"), ("{", "{\u{2060}"), ("-->", "--\u{2060}>")],
    };
    escapes.iter().fold(text.into(), |text, (from, to)| text.replace(from, to))
}

fn stamp(time: Duration, point: char) -> String {
    let seconds = time.as_secs();
    format!("{:02}:{:02}:{:02}{point}{:03}", seconds / 3600, seconds / 60 % 60, seconds % 60, time.subsec_millis())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Word;

    /// Each word lasts half of its second.
    fn sentence(written: &str, start: u64) -> Mark {
        let mut sentence =
            Sentence { written: written.into(), start: Duration::from_secs(start), ..Sentence::default() };
        let mut at = 0;
        for (start, word) in (start..).map(Duration::from_secs).zip(written.split(' ')) {
            sentence.end = start + Duration::from_millis(500);
            sentence.words.push(Word {
                span: at..at + word.trim_end_matches([',', '.']).len(),
                start,
                end: sentence.end,
            });
            at += word.len() + 1;
        }
        Mark::Sentence(sentence)
    }

    #[test]
    fn a_long_sentence_is_cut_at_its_clause_into_cues_of_two_lines() {
        let text = "When the last boat had left the harbour for the night, we walked along the wall and counted lamps.";
        assert_eq!(
            Subtitles::new(SubtitleFormat::Srt).write(&[sentence(text, 3599)]),
            "1\n00:59:59,000 --> 01:00:09,500\nWhen the last boat had left\nthe harbour for the night,\n\n\
             2\n01:00:10,000 --> 01:00:17,500\nwe walked along the\nwall and counted lamps.\n\n"
        );
    }

    #[test]
    fn text_stays_text() {
        let marks = [sentence("<b>A&B</b> --> {\\an8}", 0)];
        let mut vtt = Subtitles::new(SubtitleFormat::Vtt);
        assert_eq!(vtt.write(&[]), "WEBVTT\n\n");
        assert_eq!(
            vtt.write(&marks),
            "1\n00:00:00.000 --> 00:00:02.500\n&lt;b&gt;A&amp;B&lt;/b&gt; --&gt; {\\an8}\n\n"
        );
        let srt = Subtitles::new(SubtitleFormat::Srt).write(&marks);
        assert!(srt.matches("-->").count() == 1 && !srt.contains("<b") && !srt.contains("{\\"), "{srt}");
        assert!(srt.replace('\u{2060}', "").contains("<b>A&B</b> --> {\\an8}"));
    }
}
