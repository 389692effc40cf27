//! Text as people save it, to text as a model should read it.

#![forbid(unsafe_code)]

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use ggml_common::{Error, Result};

/// The detector takes a top-level domain as its hint of the language. With none, it misreads a fifth of short
/// English lines in Windows-1252.
const ENGLISH: &[u8] = b"uk";
/// The detector is slow, so it sees only this much on each side of the first byte that is not UTF-8.
const SAMPLE: usize = 32 << 10;

/// Decodes a text file in UTF-8, in Windows-1252, or in UTF-16 with a byte-order mark. It drops the mark, and keeps
/// line endings.
///
/// A file that is damaged, is not text, or seems to be in another encoding is an error that says which.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    let valid = Encoding::utf8_valid_up_to(bytes);
    let start = if valid == bytes.len() { valid } else { valid.saturating_sub(SAMPLE) };
    detector.feed(&bytes[start..bytes.len().min(valid + SAMPLE)], true);
    // A byte-order mark overrides the guess.
    let (text, encoding, is_damaged) = detector.guess(Some(ENGLISH), Utf8Detection::Allow).decode(bytes);

    // chardetng rules out UTF-8 at the first bad byte, so it takes a cut-off UTF-8 file for Windows-1252 and garbles
    // all of it. In Windows-1252 a letter before a curly quote can be valid UTF-8 by chance, so that counts only with the
    // lead bytes of Latin letters, punctuation and emoji, or in most of the file.
    let has_utf_8 = || {
        let valid = || bytes.utf8_chunks().flat_map(|chunk| chunk.valid().bytes()).filter(|&byte| byte >= 0xc2);
        let invalid: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
        valid().any(|lead| matches!(lead, 0xc2..=0xc5 | 0xe2 | 0xf0)) || valid().count() > invalid
    };
    let problem = match text.find('\0') {
        Some(at) => format!(
            "this is not a text file, or it is UTF-32 or UTF-16 with no byte-order mark: line {} has a NUL",
            line_after(&text.as_bytes()[..at]),
        ),
        None if is_damaged => format!("the text is damaged {}", encoding.name()),
        None if [UTF_8, UTF_16LE, UTF_16BE].contains(&encoding) => return Ok(text.into_owned()),
        None if encoding != WINDOWS_1252 => {
            format!("the text is not UTF-8 or Windows-1252, and may be {}: save it as UTF-8", encoding.name())
        }
        None if has_utf_8() => format!(
            "the text is partly UTF-8, but line {} is cut off or in another encoding: save all of it as UTF-8",
            line_after(bytes.utf8_chunks().next().map_or(&[], |chunk| chunk.valid().as_bytes())),
        ),
        None => return Ok(text.into_owned()),
    };
    Err(Error::Request(problem))
}

/// Refuses control characters, which a speech model cannot say. Those of a terminal's colours and links pass, as does
/// the Ctrl-Z with which old editors end a file.
pub fn check_plain(text: &str) -> Result<()> {
    let is_control = |&byte: &u8| matches!(byte, 0..=6 | 8 | 0x0e..=0x19 | 0x1c..=0x1f | 0x7f);
    // Without an early exit, the first pass is vectorised.
    let has_any = text.as_bytes().iter().fold(false, |found, byte| found | is_control(byte));
    let Some(at) = has_any.then(|| text.as_bytes().iter().position(is_control)).flatten() else { return Ok(()) };
    let line = line_after(&text.as_bytes()[..at]);
    let code = text.as_bytes()[at];
    Err(Error::Request(format!("this is not a text file: line {line} has the control character {code:#04x}")))
}

/// `str::floor_char_boundary`, which needs Rust 1.91.
pub fn floor_char_boundary(text: &str, at: usize) -> usize {
    (0..=at.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0)
}

fn line_after(start: &[u8]) -> usize {
    start.split(|&byte| byte == b'\n').count()
}

/// Straightens quotes and joins wrapped lines.
///
/// Only two kinds of line break stay: a blank line, and the break before a list's item.
pub fn tidy(text: &str) -> String {
    let plain = |c| match c {
        '‘' | '’' | '‚' | '‛' => Some('\''),
        '“' | '”' | '„' | '‟' => Some('"'),
        '\r' | '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' => Some('\n'),
        '\u{feff}' | '\u{ad}' | '\u{200b}' | '\u{2060}' | '\u{1a}' => None,
        _ => Some(c),
    };
    let spelled = [("\r\n", "\n"), ("\u{2029}", "\n\n"), ("…", "...")];
    let text = spelled.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    let text: String = text.chars().filter_map(plain).collect();

    let (mut tidied, mut follows_blank) = (String::with_capacity(text.len()), false);
    for line in text.lines() {
        let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
        if !line.is_empty() && !tidied.is_empty() {
            tidied += joint(&tidied, &line, follows_blank);
        }
        tidied += &line;
        follows_blank = line.is_empty();
    }
    tidied
}

fn joint(before: &str, line: &str, follows_blank: bool) -> &'static str {
    let breaks_word = before.strip_suffix('-').is_some_and(|word| word.ends_with(char::is_alphanumeric));
    match line {
        _ if follows_blank => "\n\n",
        _ if line.starts_with("- ") || line.starts_with("* ") => "\n",
        _ if breaks_word && line.starts_with(char::is_alphanumeric) => "",
        _ => " ",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "\"It's a well-known café,\" she said...\n\nCosts 5 € — or less.\n\nGo on.";
    const SAVED: &str =
        " “It’s a well-\r\nknown\u{a0}café,”\r\n  she said…\r\n\r\nCosts 5 €\r\n— or less.\r\n \r\n\r\nGo on.\r\n";

    #[test]
    fn every_encoding_reads_as_the_clean_text() {
        let marked = format!("\u{feff}{SAVED}");
        let windows =
            b"\x93It\x92s a well-\r\nknown\xa0caf\xe9,\x94 she said\x85\r\rCosts 5 \x80 \x97 or less.\n\nGo on.\x1a";
        let mut files = vec![CLEAN.into(), SAVED.into(), marked.clone().into_bytes(), windows.to_vec()];
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            files.push(marked.encode_utf16().flat_map(order).collect());
        }
        for file in files {
            assert_eq!(tidy(&decode(&file).unwrap()), CLEAN, "{file:x?}");
        }
    }

    #[test]
    fn decoding_drops_the_mark_and_nothing_else() {
        assert_eq!(decode("\u{feff} “a”\r\n\tb\n".as_bytes()).unwrap(), " “a”\r\n\tb\n");
        assert_eq!(decode(b"\x1b[31mred\x1b[0m").unwrap(), "\x1b[31mred\x1b[0m");
        assert_eq!(decode(b"").unwrap(), "");
    }

    #[test]
    fn short_lines_in_windows_1252_are_read() {
        let lines: [(&[u8], _); 8] = [
            (b"He said \x93Viel Spa\xdf\x94 and left the caf\xe9.", "He said “Viel Spaß” and left the café."),
            (b"\x93CAF\xc9\x94", "“CAFÉ”"),
            (b"It costs \xa35.", "It costs £5."),
            (b"How na\xefve.", "How naïve."),
            (b"Se\xf1or", "Señor"),
            (b"It\x92s", "It’s"),
            (b"Add \xbd cup.", "Add ½ cup."),
            (b"Bake at 180\xb0C.", "Bake at 180°C."),
        ];
        for (bytes, text) in lines {
            assert_eq!(decode(bytes).unwrap(), text);
        }
    }

    #[test]
    fn lists_keep_their_lines() {
        assert_eq!(tidy("Bring:\n - eggs and\n   milk -\nor not\n* tea"), "Bring:\n- eggs and milk - or not\n* tea");
    }

    #[test]
    fn other_files_are_refused() {
        let cases: [(&[u8], _); 9] = [
            (b"RIFF\x24\x08\0\0WAVEfmt ", "not a text file"),
            (b"\xff\xfeh\0i", "damaged UTF-16"),
            (b"\xff\xfe\0\xd8i\0", "damaged UTF-16"),
            (b"\xef\xbb\xbfcaf\xc3", "damaged UTF-8"),
            (b"\xff\xfe\0\0h\0\0\0", "UTF-32"),
            (b"h\0i\0", "UTF-16 with no byte-order mark"),
            (b"na\xc3\xafve caf\xc3\xa9\n\x92tis", "partly UTF-8, but line 2"),
            (b"It\xe2\x80\x99s a caf\xc3", "partly UTF-8, but line 1 is cut off"),
            (
                b"\xc4\xee\xe1\xf0\xee\xe5 \xf3\xf2\xf0\xee, \xea\xe0\xea \xe2\xe0\xf8\xe8 \xe4\xe5\xeb\xe0?",
                "windows-1251",
            ),
        ];
        for (bytes, cause) in cases {
            let message = decode(bytes).unwrap_err().to_string();
            assert!(message.contains(cause), "{bytes:x?}: {message}");
        }
    }
}
