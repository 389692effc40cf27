//! HTML, alone or inside another format, with SSML's `<break>` and our `<chapter>`.

use std::sync::Arc;
use std::time::Duration;

use crate::Gap;
use crate::code::is_code;
use crate::left_out::Omission;
use crate::outline::{Kind, Outline, Place};
use crate::tags::{Tag, Token, tokens};
use crate::windows::WINDOW;

/// Elements that have no end tag.
#[rustfmt::skip]
const VOID: &[&str] = &[
    "area", "base", "br", "break", "chapter", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr",
];
/// Elements whose end tag may be left out.
const OPEN_ENDED: &[&str] = &["p", "li", "dt", "dd", "tr", "td", "th", "option"];
#[rustfmt::skip]
const PARAGRAPHS: &[&str] = &[
    "address", "article", "aside", "blockquote", "body", "center", "details", "div", "dl", "fieldset", "figcaption",
    "figure", "footer", "form", "header", "hgroup", "main", "nav", "ol", "p", "pre", "section", "table", "ul",
];
const LINES: &[&str] = &["caption", "dd", "dt", "legend", "li", "option", "summary", "tr"];
/// Elements whose text is no part of the page's.
const UNSEEN: &[&str] = &["script", "style", "title", "template", "noscript", "iframe", "rt", "rp", "annotation"];
/// Elements nested more deeply than this are simply read.
const MAX_DEPTH: usize = 32;

/// Whether `text` is a whole page, and not Markdown that has some tags.
pub(crate) fn is_page(text: &str) -> bool {
    let mut start = text.trim_start();
    while let Some((_, rest)) = start.strip_prefix("<!--").and_then(|comment| comment.split_once("-->")) {
        start = rest.trim_start();
    }
    let starts = |prefix: &&str| start.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    ["<!doctype html", "<html", "<?xml", "<head>", "<body"].iter().any(starts)
}

/// A page that is read a window at a time.
#[derive(Clone, Debug)]
pub(crate) struct Page {
    text: Arc<str>,
    at: usize,
    /// The bytes of text in the markup so far.
    found: usize,
}

impl Page {
    pub(crate) fn new(text: &str) -> Self {
        Self { text: text.into(), at: 0, found: 0 }
    }

    /// About how much text is left, without its markup. Zero is exact.
    pub(crate) fn bytes_left(&self) -> usize {
        let share = (self.found + 1) as f64 / (self.at + 1) as f64;
        ((self.text.len() - self.at) as f64 * share).ceil() as usize
    }

    /// A window ends before a paragraph that is in no list, and in no element that has yet to be judged.
    pub(crate) fn next(&mut self) -> Outline {
        let (rest, mut outline, mut html) = (&self.text[self.at..], Outline::new(), Html::default());
        let mut length = rest.len();
        for token in tokens(rest) {
            let can_end = outline.bytes_from(0) > WINDOW && html.pending.is_empty() && html.lists.is_empty();
            if let Token::Open(Tag { name, start, .. }) = &token
                && can_end
                && matches!(block_of(name), Some(Kind::Paragraph))
                && rest.as_bytes().get(*start) == Some(&b'<')
            {
                length = *start;
                break;
            }
            html.take(token, &mut outline);
        }
        outline.close();
        (self.at, self.found) = (self.at + length, self.found + outline.bytes_from(0));
        outline
    }
}

pub(crate) fn needs_no_end_tag(name: &str) -> bool {
    VOID.contains(&name) || OPEN_ENDED.contains(&name)
}

/// An element whose text is judged at its end tag. So if that never comes, nothing is lost.
struct Pending {
    name: String,
    /// How many elements of the same name are open inside it.
    nested: usize,
    place: Place,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Unread(Option<Omission>),
    Preformatted,
    Superscript,
    /// A link to a place in a page. It may touch the word before it.
    Link {
        touches: bool,
    },
}

#[derive(Default)]
pub(crate) struct Html {
    pending: Vec<Pending>,
    /// The next number of each open list that has numbers.
    lists: Vec<Option<u64>>,
}

impl Html {
    pub(crate) fn take(&mut self, token: Token, outline: &mut Outline) {
        match token {
            Token::Open(tag) => self.open(&tag, outline),
            Token::Close(name) => self.close(&name, outline),
            Token::Comment => outline.left_out.count(Omission::Comment),
            Token::Text(text) if self.is_in(|role| role == Role::Preformatted) => push_lines(&text, outline),
            Token::Text(text) => outline.push(&text),
        }
    }

    fn is_in(&self, test: impl Fn(Role) -> bool) -> bool {
        self.pending.iter().any(|element| test(element.role))
    }

    fn open(&mut self, tag: &Tag, outline: &mut Outline) {
        let (name, start) = (&tag.name[..], || tag.get("start").and_then(|start| start.parse().ok()));
        match name {
            "br" => outline.newline(),
            "hr" => outline.interrupt(Kind::Rule),
            "img" => outline.left_out.count(Omission::Image),
            "td" | "th" => outline.next_cell(),
            "chapter" => {
                outline.open(Kind::Paragraph);
                outline.chapter(tag.get("title").unwrap_or_default());
            }
            "break" => match break_length(tag) {
                Ok(length) => outline.interrupt(Kind::Break(length.as_millis() as u32)),
                Err(problem) => _ = outline.problem.get_or_insert(problem),
            },
            "li" => {
                let number = self.lists.last_mut().and_then(|next| next.replace((*next)?.saturating_add(1)));
                outline.open_item(number.map(|number| format!("{number}.")));
            }
            _ => block_of(name).into_iter().for_each(|kind| outline.open(kind)),
        }
        if tag.is_empty || needs_no_end_tag(name) {
            return;
        }
        match name {
            "ol" => self.lists.push(start().or(Some(1))),
            "ul" => self.lists.push(None),
            "code" => self.pending.last_mut().filter(|it| it.role == Role::Preformatted).into_iter().for_each(|pre| {
                pre.role = Role::Unread(Some(Omission::Code));
            }),
            _ => {}
        }
        match role_of(tag, outline).filter(|_| self.pending.len() < MAX_DEPTH) {
            Some(role) => self.pending.push(Pending { name: name.into(), nested: 0, place: outline.place(), role }),
            None => self.pending.iter_mut().rfind(|it| it.name == name).into_iter().for_each(|it| it.nested += 1),
        }
    }

    fn close(&mut self, name: &str, outline: &mut Outline) {
        if let Some(index) = self.pending.iter().rposition(|element| element.name == name) {
            let element = &mut self.pending[index];
            if let Some(nested) = element.nested.checked_sub(1) {
                element.nested = nested;
            } else {
                let (place, role) = (element.place, element.role);
                self.pending.truncate(index);
                self.judge(place, role, outline);
            }
        }
        if name == "ol" || name == "ul" {
            self.lists.pop();
        }
        if block_of(name).is_some() {
            outline.close();
        }
    }

    fn judge(&self, place: Place, role: Role, outline: &mut Outline) {
        let text = outline.since(place).trim();
        let is_bracketed = text.starts_with('[') && text.ends_with(']') && text.len() < 40;
        let omission = match role {
            Role::Unread(omission) => omission,
            Role::Preformatted if is_code(text) => Some(Omission::Code),
            Role::Link { touches } if is_note_mark(text) && (touches || is_bracketed) => Some(Omission::FootnoteMark),
            Role::Link { .. } if is_note_mark(text) && self.is_in(|role| role == Role::Superscript) => {
                Some(Omission::FootnoteMark)
            }
            Role::Superscript if is_bracketed => Some(Omission::FootnoteMark),
            Role::Superscript if is_note_mark(text) && self.is_in(|role| matches!(role, Role::Link { .. })) => {
                Some(Omission::FootnoteMark)
            }
            Role::Superscript => {
                // "10⁶" is not "106".
                if let Some(raised) = text.chars().map(superscript).collect::<Option<String>>() {
                    outline.rewind(place);
                    outline.push(&raised);
                }
                return;
            }
            _ => return,
        };
        outline.rewind(place);
        omission.into_iter().for_each(|omission| outline.left_out.count(omission));
    }
}

/// Adds text whose line ends count.
pub(crate) fn push_lines(text: &str, outline: &mut Outline) {
    for (index, line) in text.split('\n').enumerate() {
        if index > 0 {
            outline.newline();
        }
        outline.push(line);
    }
}

fn block_of(name: &str) -> Option<Kind> {
    match name.as_bytes() {
        [b'h', level @ b'1'..=b'6'] => Some(Kind::Heading(level - b'0')),
        _ if LINES.contains(&name) => Some(Kind::Line),
        _ => PARAGRAPHS.contains(&name).then_some(Kind::Paragraph),
    }
}

fn role_of(tag: &Tag, outline: &Outline) -> Option<Role> {
    let is = |epub, aria| tag.has("epub:type", &[epub]) || tag.has("role", &[aria]);
    let is_hidden =
        tag.get("hidden").is_some() || tag.get("style").is_some_and(|it| it.replace(' ', "").contains("display:none"));
    Some(match &tag.name[..] {
        _ if is("noteref", "doc-noteref") => Role::Unread(Some(Omission::FootnoteMark)),
        _ if is("backlink", "doc-backlink") || is_hidden => Role::Unread(None),
        "span" | "a" if is("pagebreak", "doc-pagebreak") || tag.has("class", &["pagenum"]) => Role::Unread(None),
        name if UNSEEN.contains(&name) => Role::Unread(None),
        "nav" => Role::Unread(Some(Omission::Navigation)),
        "svg" => Role::Unread(Some(Omission::Image)),
        "pre" => Role::Preformatted,
        "sup" => Role::Superscript,
        "a" if tag.get("href")?.contains('#') => Role::Link { touches: outline.touches_word() },
        _ => return None,
    })
}

fn is_note_mark(text: &str) -> bool {
    let mark = text.trim_matches(['[', ']', '(', ')']);
    (1..=9).contains(&mark.len()) && mark.chars().all(|c| c.is_numeric() || "*†‡§↩\u{fe0e}".contains(c))
}

fn superscript(c: char) -> Option<char> {
    "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻".chars().zip("0123456789-−".chars()).find(|&(_, plain)| plain == c).map(|(raised, _)| raised)
}

fn break_length(tag: &Tag) -> Result<Duration, String> {
    // A word processor curls the quotes, which then belong to the value.
    let value = |name| tag.get(name).map(|value| value.trim_matches(|c: char| "“”‘’/ ".contains(c)).to_lowercase());
    let Some(time) = value("time") else {
        let strengths =
            [("none", 0), ("x-weak", 100), ("weak", 250), ("medium", 500), ("strong", 800), ("x-strong", 1200)];
        let strength = value("strength").unwrap_or("medium".into());
        let known = strengths.iter().find(|(name, _)| *name == strength);
        let problem = || format!("a <break> has the strength {strength:.20}, which SSML lacks");
        return known.map(|&(_, milliseconds)| Duration::from_millis(milliseconds)).ok_or_else(problem);
    };
    let (number, unit) = time.split_at(time.find(char::is_alphabetic).unwrap_or(time.len()));
    let seconds = match unit {
        "ms" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        _ => f64::NAN,
    };
    let length = number.trim().parse::<f64>().ok().and_then(|count| Duration::try_from_secs_f64(count * seconds).ok());
    length.filter(|&length| length <= Gap::LONGEST).map(|length| length + Duration::from_micros(500)).ok_or_else(|| {
        let most = Gap::LONGEST.as_secs();
        format!("a <break> has the time \"{time:.20}\", but needs one such as \"2s\" or \"500ms\", of up to {most} s")
    })
}
