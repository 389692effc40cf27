//! Texts and files, as the passages that they give.

mod books;
mod markdown;
mod markup;
mod pages;

use ggml_document::{Gap, Passage, Reading, Script, ScriptOptions};

/// The passages in one line. Between them `|` is a line's gap, `¶` a paragraph's, `§` a section's and `#` a heading's.
fn shown(passages: impl Iterator<Item = Passage>) -> String {
    let mut parts = Vec::new();
    for (index, mut passage) in passages.enumerate() {
        parts.extend(match passage.gap {
            Gap::Break(length) => Some(format!("({length:?})")),
            _ if index == 0 => None,
            Gap::Line => Some("|".into()),
            Gap::Paragraph => Some("¶".into()),
            Gap::Section => Some("§".into()),
            Gap::Heading => Some("#".into()),
            _ => None,
        });
        parts.extend(passage.chapter.map(|chapter| format!("«{} {}»", chapter.number, chapter.title)));
        parts.extend(passage.turn.map(|speaker| format!("S{}:", speaker + 1)));
        for (span, reading) in passage.readings.into_iter().rev() {
            let said = match reading {
                Reading::Respelling(text) => text,
                Reading::Phonemes(phonemes) => format!("/{phonemes}/"),
            };
            passage.text.replace_range(span.clone(), &format!("{{{}={said}}}", &passage.text[span]));
        }
        parts.push(passage.text);
    }
    parts.join(" ").trim_end().into()
}

fn read_with(text: &str, options: ScriptOptions) -> (String, Vec<String>) {
    let mut script = Script::new(text, options).unwrap();
    (shown(&mut script), script.take_warnings())
}

fn read(text: &str) -> String {
    read_with(text, ScriptOptions::default()).0
}

fn warnings(text: &str) -> Vec<String> {
    read_with(text, ScriptOptions::default()).1
}

/// Each text gives its passages, with any line endings and with spaces before them.
#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        for ending in ["\n", "\r\n", "\r", "  \n"] {
            assert_eq!(read(&text.replace('\n', ending)), *expected, "{text:?} with {ending:?}");
        }
    }
}
