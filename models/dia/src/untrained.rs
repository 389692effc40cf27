//! Dia reads any bytes, but has learnt only English.

use std::collections::BTreeSet;

/// The scripts that have been warned of.
#[derive(Default)]
pub(crate) struct Untrained(BTreeSet<&'static str>);

impl Untrained {
    /// A warning that names the scripts in `text` that no earlier one has, with a sample of each.
    pub(crate) fn note(&mut self, text: &str) -> Option<String> {
        let sample = |at: usize, name| text[at..].chars().take_while(move |&c| script(c) == Some(name)).take(10);
        let found = text.char_indices().filter_map(|(at, c)| Some((at, script(c)?)));
        let new = found.filter(|(_, name)| self.0.insert(name));
        let names: Vec<_> =
            new.map(|(at, name)| format!("{name} ({:?})", String::from_iter(sample(at, name)))).collect();
        (!names.is_empty()).then(|| format!("Dia was trained on English, and not on {}", names.join(" or ")))
    }
}

/// `None` for Latin letters, and for signs.
fn script(c: char) -> Option<&'static str> {
    Some(match c {
        '\u{2600}'..='\u{27bf}' | '\u{1f000}'..='\u{1faff}' => "emoji",
        _ if !c.is_alphabetic() => return None,
        ..'\u{370}' | '\u{1d00}'..='\u{1eff}' | '\u{2070}'..='\u{218f}' | '\u{fb00}'..='\u{fb06}' => return None,
        '\u{370}'..='\u{3ff}' | '\u{1f00}'..='\u{1fff}' => "Greek",
        '\u{400}'..='\u{52f}' => "Cyrillic",
        '\u{590}'..='\u{5ff}' => "Hebrew",
        '\u{600}'..='\u{77f}' => "Arabic",
        '\u{900}'..='\u{97f}' => "Devanagari",
        '\u{e00}'..='\u{e7f}' => "Thai",
        '\u{3040}'..='\u{30ff}' => "Japanese kana",
        '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{323af}' => "Chinese characters",
        '\u{1100}'..='\u{11ff}' | '\u{ac00}'..='\u{d7af}' => "Korean",
        _ => "other scripts",
    })
}
