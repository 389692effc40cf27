//! Markdown, which plain text is read as too. So where markup is doubtful, its words are kept.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::OnceLock;

use pulldown_cmark::{BrokenLink, CodeBlockKind, Event, LinkType, Options, Parser, Tag};

use crate::html::{Html, needs_no_end_tag, push_lines};
use crate::inline::{is_address, is_phonemes};
use crate::left_out::{LeftOut, Omission};
use crate::lines::join_heading;
use crate::outline::{Kind, Outline, Place};
use crate::tags::{Token, tokens};
use crate::windows::Windows;

const OPTIONS: Options = Options::ENABLE_TABLES
    .union(Options::ENABLE_OLD_FOOTNOTES)
    .union(Options::ENABLE_STRIKETHROUGH)
    .union(Options::ENABLE_TASKLISTS)
    .union(Options::ENABLE_GFM);
/// Attributes that need no value. With any other, as in `a<b and c>d`, it is not a tag.
const FLAGS: &[&str] = &["alt", "async", "checked", "controls", "defer", "disabled", "hidden", "open", "title"];
const MAX_LABELS: usize = 100_000;

#[derive(Clone, Debug)]
pub(crate) struct Markdown {
    pub(crate) windows: Windows,
    /// Those of the whole text's link definitions, once a link needs one that is not in its window.
    labels: OnceLock<HashSet<String>>,
}

impl Markdown {
    pub(crate) fn new(text: &str, left_out: &mut LeftOut) -> Self {
        Self { windows: Windows::new(text, left_out), labels: OnceLock::new() }
    }

    /// Reads the next window.
    pub(crate) fn next(&mut self) -> Outline {
        let mut outline = Outline::new();
        let source = &self.windows.next(&mut outline.left_out);
        let name = |rest: &str| rest[..rest.find(['>', ' ', '\n']).unwrap_or(0)].to_ascii_lowercase();
        let closed = source.split("</").skip(1).map(name).collect();
        let (html, lists, ends) = Default::default();
        let mut reader = Reader { source, outline, closed, html, lists, ends };

        let resolve = |link: BrokenLink<'_>| {
            let is_defined = link.link_type == LinkType::Reference && self.defines(&link.reference);
            is_defined.then(|| ("#".into(), "".into()))
        };
        for (event, span) in Parser::new_with_broken_link_callback(source, OPTIONS, Some(resolve)).into_offset_iter() {
            reader.take(event, span);
        }
        reader.outline.close();
        reader.outline
    }

    fn defines(&self, label: &str) -> bool {
        let gather = || {
            let definitions = self.windows.text.lines().filter_map(|line| line.strip_prefix('[')?.split_once("]:"));
            let links = definitions.filter(|(label, rest)| is_address(label, rest.trim()));
            links.take(MAX_LABELS).map(|(label, _)| label.to_lowercase()).collect()
        };
        self.labels.get_or_init(gather).contains(&label.to_lowercase())
    }
}

/// What to do at the end of an element.
enum End {
    Nothing,
    Block,
    List,
    /// With what is left of the row. The parser drops the cells that a table's head lacks.
    Row(Range<usize>),
    Push(String),
    Omit(Place, Omission),
    /// A link whose text is only a number cites a source.
    Citation(Place),
}

struct Reader<'s> {
    source: &'s str,
    outline: Outline,
    /// The names of the window's end tags.
    closed: HashSet<String>,
    html: Html,
    /// Each open list's first number and its count of items.
    lists: Vec<(Option<u64>, u64)>,
    ends: Vec<End>,
}

impl Reader<'_> {
    fn take(&mut self, event: Event<'_>, span: Range<usize>) {
        match event {
            Event::Start(tag) => {
                let end = self.start(tag, span);
                self.ends.push(end);
            }
            Event::End(_) => self.end(),
            Event::Text(text) | Event::Code(text) => push_lines(&text, &mut self.outline),
            Event::Html(markup) | Event::InlineHtml(markup) => self.markup(&markup),
            Event::FootnoteReference(_) => self.outline.left_out.count(Omission::FootnoteMark),
            Event::SoftBreak | Event::HardBreak => self.outline.end_line(),
            Event::Rule => self.outline.interrupt(Kind::Rule),
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag<'_>, span: Range<usize>) -> End {
        let (outline, (before, source)) = (&mut self.outline, self.source.split_at(span.start));
        // A product such as 2*3*4 has no emphasis, and "~5 or ~10" strikes nothing out.
        let follows_term = before.ends_with(|c: char| c.is_alphanumeric() || c == ')');
        let literal = match tag {
            Tag::Emphasis if follows_term => ("*", "*".into()),
            Tag::Strong if follows_term => ("**", "**".into()),
            Tag::Strikethrough if !source.starts_with("~~") => ("~", "~".into()),
            Tag::Link { link_type: LinkType::Inline, dest_url, .. } if is_aside(&dest_url) => {
                ("[", format!("]({dest_url})"))
            }
            Tag::Link { link_type: LinkType::Shortcut, .. } => return End::Citation(outline.place()),
            Tag::Link { .. } if outline.touches_word() => return End::Citation(outline.place()),
            Tag::Image { .. } => return End::Omit(outline.place(), Omission::Image),
            Tag::CodeBlock(CodeBlockKind::Fenced(_)) => return End::Omit(outline.place(), Omission::Code),
            Tag::List(first) => {
                self.lists.push((first, 0));
                return End::List;
            }
            Tag::Item => {
                let label = self.lists.last_mut().and_then(|(first, count)| {
                    *count += 1;
                    let written = source.trim_start().split(['.', ')']).next()?;
                    // Some number every item alike.
                    let counted = first.filter(|first| *count > 1 && written.parse() == Ok(*first));
                    first.map(|_| counted.map_or(format!("{written}."), |first| format!("{}.", first + *count - 1)))
                });
                outline.open_item(label);
                return End::Block;
            }
            Tag::TableCell => {
                outline.next_cell();
                if let Some(End::Row(rest)) = self.ends.last_mut() {
                    rest.start = span.end;
                }
                return End::Nothing;
            }
            Tag::Heading { level, .. } => return self.block(Kind::Heading(level as u8)),
            Tag::TableHead | Tag::TableRow => {
                outline.open(Kind::Line);
                return End::Row(span);
            }
            Tag::Paragraph | Tag::CodeBlock(_) | Tag::HtmlBlock => return self.block(Kind::Paragraph),
            _ => return End::Nothing,
        };
        outline.push(literal.0);
        End::Push(literal.1)
    }

    fn block(&mut self, kind: Kind) -> End {
        self.outline.open(kind);
        End::Block
    }

    fn end(&mut self) {
        let is_number = |text: &str| !text.is_empty() && text.trim().bytes().all(|byte| byte.is_ascii_digit());
        let (place, omission) = match self.ends.pop() {
            Some(End::Block) => return self.outline.close(),
            Some(End::List) => return self.lists.truncate(self.lists.len().saturating_sub(1)),
            Some(End::Row(rest)) => {
                for cell in self.source.get(rest).unwrap_or_default().split('|').filter(|cell| !cell.trim().is_empty())
                {
                    self.outline.next_cell();
                    self.outline.push(cell);
                }
                return self.outline.close();
            }
            Some(End::Push(text)) => return self.outline.push(&text),
            Some(End::Omit(place, omission)) => (place, omission),
            Some(End::Citation(place)) if is_number(self.outline.since(place)) => (place, Omission::FootnoteMark),
            _ => return,
        };
        self.outline.rewind(place);
        self.outline.left_out.count(omission);
    }

    /// Follows real tags, and keeps the likes of `<Enter>` and `List<String>` as text.
    fn markup(&mut self, markup: &str) {
        let is_real = |token: &Token| {
            let Token::Open(tag) = token else { return true };
            (tag.is_empty || needs_no_end_tag(&tag.name) || self.closed.contains(&tag.name))
                && tag.attributes.iter().all(|(name, value)| !value.is_empty() || FLAGS.contains(&&name[..]))
        };
        let tokens: Vec<_> = tokens(markup).collect();
        if !tokens.iter().all(|token| is_real(token) || markup.contains("=\"\"")) {
            return self.outline.push(markup);
        }
        tokens.into_iter().for_each(|token| self.html.take(token, &mut self.outline));
    }
}

/// Whether what follows `[text]` in brackets is to be kept: its phonemes, or words as in `[S1](laughs)`.
fn is_aside(target: &str) -> bool {
    let phonemes = target.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
    phonemes.is_some_and(is_phonemes) || (target.contains(char::is_lowercase) && !is_address("", target))
}

/// Markdown that reads as `outline` does.
pub(crate) fn write(outline: &Outline) -> String {
    let mut markdown = String::new();
    for (kind, text) in (0..).map_while(|index| outline.block(index)) {
        markdown += &match kind {
            Kind::Paragraph => String::new(),
            Kind::Line => "- ".into(),
            Kind::Heading(level) => "#".repeat(level.into()) + " ",
            Kind::Rule => "***".into(),
            Kind::Break(milliseconds) => format!("<break time=\"{milliseconds}ms\"/>"),
            Kind::Chapter(index) => {
                let title = outline.titles[index as usize].replace('&', "&amp;").replace('"', "&quot;");
                format!("<chapter title=\"{}\"/>", title.replace(char::is_whitespace, " "))
            }
        };
        let joined = matches!(kind, Kind::Heading(_)).then(|| join_heading(text));
        let mut starts_line = true;
        for c in joined.as_deref().unwrap_or(text).chars() {
            if "\\`*_[]<>&~#|".contains(c) || (starts_line && "-+=.)".contains(c)) {
                markdown.push('\\');
            }
            markdown.push(c);
            starts_line = c == '\n' || (starts_line && c.is_ascii_digit());
        }
        markdown += "\n\n";
    }
    markdown
}
