//! Markup inside a line: `[S1]`, `[word](/phonemes/)` and `[[ phonemes ]]`.

use ggml_text::floor_char_boundary;

use crate::{Passage, Reading};

/// The most bytes in a word with its phonemes.
pub(crate) const LONGEST: usize = 1000;

/// A passage for the start of `text`, and one for each speaker's tag. Any of them may be empty.
pub(crate) fn read(mut text: &str) -> Vec<Passage> {
    let (mut passages, mut passage) = (Vec::new(), Passage::default());
    while let Some(at) = text.find('[') {
        passage.text += &text[..at];
        text = &text[at..];
        let near = &text[..floor_char_boundary(text, LONGEST)];
        if let Some(speaker) = text.get(1..3).and_then(speaker).filter(|_| text[3..].starts_with(']')) {
            passages.push(std::mem::replace(&mut passage, Passage { turn: Some(speaker), ..Passage::default() }));
            text = text[4..].trim_start_matches([':', ' ']);
        } else if let Some((written, phonemes, length)) = raw_phonemes(near).or_else(|| word_with_phonemes(near)) {
            let start = passage.text.len();
            passage.text += written;
            passage.readings.push((start..passage.text.len(), Reading::Phonemes(phonemes.into())));
            text = &text[length..];
        } else {
            passage.text.push('[');
            text = &text[1..];
        }
    }
    passage.text += text;
    passages.push(passage);
    passages
}

fn speaker(name: &str) -> Option<usize> {
    let [b'S' | b's', digit @ b'1'..=b'9'] = name.as_bytes() else { return None };
    Some(usize::from(digit - b'1'))
}

/// Piper's notation. A wiki's `[[Page]]` is left alone.
fn raw_phonemes(text: &str) -> Option<(&str, &str, usize)> {
    let inside = text.strip_prefix("[[")?;
    let inside = &inside[..inside.find(['[', ']']).filter(|&end| inside[end..].starts_with("]]"))?];
    let phonemes = inside.trim();
    let is_spaced = phonemes.len() + 2 == inside.len() && phonemes.starts_with(|c: char| c.is_ascii_lowercase());
    (phonemes.contains(is_ipa) || (is_spaced && phonemes.chars().all(is_plain_symbol))).then_some((
        phonemes,
        phonemes,
        inside.len() + 4,
    ))
}

/// misaki's notation.
fn word_with_phonemes(text: &str) -> Option<(&str, &str, usize)> {
    let word = &text[1..1 + text[1..].find(['[', ']'])?];
    let (phonemes, _) = text[1 + word.len()..].strip_prefix("](/")?.split_once("/)")?;
    let written = if word.trim().is_empty() { phonemes } else { word };
    is_phonemes(phonemes).then_some((written.trim(), phonemes.trim(), word.len() + phonemes.len() + 6))
}

/// Whether what stands between two slashes is phonemes, and not the path of a link such as `/about/`.
pub(crate) fn is_phonemes(text: &str) -> bool {
    let has_diphthong = text.chars().skip(1).any(|c| "AIOQWY".contains(c)) && text.contains(char::is_lowercase);
    !text.contains('/') && (text.contains(is_ipa) || (has_diphthong && text.chars().all(is_plain_symbol)))
}

fn is_ipa(c: char) -> bool {
    matches!(c, '\u{250}'..='\u{2ff}' | 'æ' | 'ð' | 'ŋ' | 'θ' | 'ᵊ' | 'ᵻ')
}

fn is_plain_symbol(c: char) -> bool {
    c.is_ascii_lowercase() || " AIOQTWY".contains(c)
}

/// Whether `target` starts with where a link leads, and is not what the speaker `label` says.
pub(crate) fn is_address(label: &str, target: &str) -> bool {
    let address = target.split(' ').next().unwrap_or_default();
    let has_inner = |mark: char| address.split(mark).skip(1).any(|rest| rest.starts_with(char::is_alphabetic));
    speaker(label).is_none() && (address.contains(['/', '#']) || has_inner('.') || has_inner(':'))
}
