//! Hands Markdown to its parser a window at a time, so that neither time nor memory depends on what comes later.
//!
//! It takes out what can span windows: front matter, fenced code and comments. It also changes lines where CommonMark
//! would drop the words of plain text: indented prose, a fence or a tag that never closes, and `[Name]: words`.

use std::sync::Arc;

use ggml_text::floor_char_boundary;

use crate::code::is_code;
use crate::cut::first_part;
use crate::inline::is_address;
use crate::left_out::{LeftOut, Omission};

/// A window ends at the first blank line after this many bytes, or failing that at about twice as many.
pub(crate) const WINDOW: usize = 16 << 10;
/// Stops a block from starting where it stands, and is dropped later.
const WORD_JOINER: char = '\u{2060}';

#[derive(Clone, Debug, Default)]
pub(crate) struct Windows {
    pub(crate) text: Arc<str>,
    at: usize,
    /// What the rest of the text was searched for in vain.
    absent: Vec<String>,
    /// Whether the last window ended inside a paragraph, and inside a line.
    pub(crate) is_in_paragraph: bool,
    is_in_line: bool,
}

impl Windows {
    pub(crate) fn new(text: &str, left_out: &mut LeftOut) -> Self {
        let text = text.trim_start_matches(['\u{feff}', '\r', '\n']);
        let at = front_matter(text).inspect(|_| left_out.count(Omission::FrontMatter)).unwrap_or(0);
        Self { text: text.into(), at, ..Self::default() }
    }

    pub(crate) fn bytes_left(&self) -> usize {
        self.text.len() - self.at
    }

    pub(crate) fn next(&mut self, left_out: &mut LeftOut) -> String {
        let (text, start, mut window, mut previous) = (self.text.clone(), self.at, String::new(), "");
        while self.at < text.len() {
            let (rest, taken) = (&text[self.at..], self.at - start);
            let can_end = previous.trim().is_empty() || (taken > 2 * WINDOW && ends_sentence(previous));
            if (taken > WINDOW && can_end) || taken > 3 * WINDOW {
                break;
            }
            if let Some((length, omission)) = self.unread_block(rest, previous.trim().is_empty() && !self.is_in_line) {
                left_out.count(omission);
                window.extend((omission == Omission::Code).then_some('\n'));
                self.at += length;
                continue;
            }
            let (line, length) = first_line(rest);
            window.extend(self.is_in_line.then_some(WORD_JOINER));
            push_line(line, previous, &mut window);
            (self.at, previous) = (self.at + length, line);
            self.is_in_line = length == line.len() && self.at < text.len();
            if self.is_in_line {
                break;
            }
        }
        self.is_in_paragraph = !previous.trim().is_empty() && !first_line(&text[self.at..]).0.trim().is_empty();
        window
    }

    /// The length of the code or comment that `rest` starts with.
    fn unread_block(&mut self, rest: &str, starts_paragraph: bool) -> Option<(usize, Omission)> {
        let (line, length) = first_line(rest);
        if line.trim_start().starts_with("<!--") {
            return self.search("-->", || rest.find("-->")).map(|end| (end + "-->".len(), Omission::Comment));
        }
        if let Some((fence, language)) = fence(line) {
            let closes = |line: &str| self::fence(line).is_some_and(|it| it.0.starts_with(fence) && it.1.is_empty());
            let (body, end) = self.search(fence, || lines_until(&rest[length..], closes))?;
            // Rows of tildes also part the scenes of a story.
            let is_fence = fence.starts_with('`') || !language.is_empty() || is_code(body);
            return is_fence.then_some((length + end, Omission::Code));
        }
        if !starts_paragraph || !(line.starts_with("    ") || line.starts_with('\t')) {
            return None;
        }
        let near = &rest[..floor_char_boundary(rest, WINDOW)];
        let ends = |line: &str| line.trim().is_empty() || !is_indented(line);
        let body = lines_until(near, ends).map_or(near, |(body, _)| body);
        is_code(body).then_some((body.len(), Omission::Code))
    }

    /// Remembers a failure, so that the time stays linear.
    fn search<T>(&mut self, wanted: &str, find: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.absent.iter().any(|absent| absent == wanted) {
            return None;
        }
        let found = find();
        self.absent.extend(found.is_none().then(|| wanted.to_owned()));
        found
    }
}

/// The first line, or the first part of a very long one, and its length with its line ending.
fn first_line(text: &str) -> (&str, usize) {
    match memchr::memchr2(b'\n', b'\r', &text.as_bytes()[..text.len().min(2 * WINDOW)]) {
        Some(end) => (&text[..end], end + if text[end..].starts_with("\r\n") { 2 } else { 1 }),
        None => {
            let end = first_part(text, WINDOW);
            (&text[..end], end)
        }
    }
}

/// The lines before the first that passes `test`, and their length together with that one.
fn lines_until(text: &str, test: impl Fn(&str) -> bool) -> Option<(&str, usize)> {
    let mut at = 0;
    while at < text.len() {
        let (line, length) = first_line(&text[at..]);
        if test(line) {
            return Some((&text[..at], at + length));
        }
        at += length;
    }
    None
}

fn front_matter(text: &str) -> Option<usize> {
    let (first, length) = first_line(text);
    let (rule, rest) = (first.trim_end(), &text[length..floor_char_boundary(text, 4 * WINDOW)]);
    let is_setting = |line: &str| {
        let Some((key, _)) = line.split_once(if rule == "+++" { '=' } else { ':' }) else { return false };
        let is_key = key.trim_end().chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c));
        is_key || ["Title", "Author", "Date"].contains(&key)
    };
    if !["---", "+++"].contains(&rule) || !is_setting(first_line(rest).0) {
        return None;
    }
    lines_until(rest, |line| [rule, "..."].contains(&line.trim_end())).map(|(_, end)| length + end)
}

/// Up to six marks of a code fence, and the language after them.
fn fence(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let mark = ['`', '~'].into_iter().find(|&mark| line.starts_with([mark]))?;
    let language = line.trim_start_matches(mark);
    let count = line.len() - language.len();
    let is_title = mark == '~' && language.trim().contains(' ');
    (count >= 3 && !language.contains(mark) && !is_title).then(|| (&line[..count.min(6)], language.trim()))
}

fn is_indented(line: &str) -> bool {
    line.starts_with("  ") || line.starts_with('\t')
}

fn ends_sentence(line: &str) -> bool {
    line.trim_end().trim_end_matches(['"', '\'', '”', '’']).ends_with(['.', '!', '?'])
}

/// What follows the marks of quotations and list items.
fn content(line: &str) -> &str {
    line.trim_start_matches(|c: char| c.is_ascii_digit() || " \t>-*+.)".contains(c))
}

fn is_item(line: &str) -> bool {
    let marks = line[..line.len() - content(line).len()].trim_start();
    [". ", ") ", "- ", "* ", "+ "].iter().any(|mark| marks.contains(mark))
}

fn push_line(line: &str, previous: &str, window: &mut String) {
    if is_indented(line) && !is_indented(previous) && !is_item(previous) && ends_sentence(previous) {
        window.push('\n');
    }
    let mut line = if is_item(line) && is_item(previous) { line } else { line.trim_start() }.to_owned();
    if line.contains('\u{1b}') {
        line = anstream::adapter::strip_str(&line).to_string();
    }
    if line.starts_with("~~~") || fence(&line).is_some() {
        let words = line.trim_matches(['~', '`', ' ', '\t']);
        line = if words.is_empty() { "***" } else { words }.to_owned();
    }
    let content = content(&line);
    let definition = content.strip_prefix('[').and_then(|rest| rest.split_once("]:"));
    let is_speech = definition.is_some_and(|(label, rest)| !label.starts_with('^') && !is_address(label, rest.trim()));
    if is_speech || content.starts_with('<') {
        line.insert(line.len() - content.len(), WORD_JOINER);
    }
    // A soft hyphen that ends a line breaks a word.
    let line = line.strip_suffix('\u{ad}').map(|start| format!("{start}-")).unwrap_or(line);
    for c in line.chars().chain(['\n']) {
        match c {
            '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' => window.push('\n'),
            '\u{2029}' => *window += "\n\n",
            c => window.push(c),
        }
    }
}
