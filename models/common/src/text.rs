//! Text as people save it, to text as a model should read it.

use crate::{Error, Result};

/// What Windows-1252 has from 0x80 to 0x9f, with NUL where it has nothing. Its other bytes are Unicode's first.
const WINDOWS_1252: &str = "€\0‚ƒ„…†‡ˆ‰Š‹Œ\0Ž\0\0‘’“”•–—˜™š›œ\0žŸ";

/// Decodes a text file in UTF-8, UTF-16 or Windows-1252, and [tidies](tidy) it.
pub(crate) fn read(bytes: &[u8]) -> Result<String> {
    let text = decode(bytes).map_err(|problem| Error::Request(format!("this is not a text file: {problem}")))?;
    Ok(tidy(&text))
}

fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    // With no mark, UTF-16 shows in the zeros that are half of each Latin letter.
    let zeros_at = |first| bytes.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count() > bytes.len() / 4;
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [0xef, 0xbb, 0xbf, rest @ ..] => str::from_utf8(rest).map_err(|_| "it is damaged UTF-8")?.into(),
        _ if zeros_at(1) => utf16(bytes, u16::from_le_bytes)?,
        _ if zeros_at(0) => utf16(bytes, u16::from_be_bytes)?,
        _ => utf8_or_windows(bytes),
    };
    // Old editors end a file with Ctrl-Z.
    let is_binary = |c: char| c.is_ascii_control() && !c.is_whitespace() && c != '\u{1a}';
    if text.contains(is_binary) { Err("it has control characters") } else { Ok(text) }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, &'static str> {
    let (units, spare) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(units.iter().copied().map(unit)).collect();
    text.ok().filter(|_| spare.is_empty()).ok_or("it is damaged UTF-16")
}

/// Text that was pasted together can be in both, so the whole is Windows-1252 only if most of what is not ASCII is.
fn utf8_or_windows(bytes: &[u8]) -> String {
    let windows = |&byte: &u8| match byte {
        0x80..0xa0 => WINDOWS_1252.chars().nth(usize::from(byte - 0x80)).unwrap_or_default(),
        _ => char::from(byte),
    };
    let valid: usize = bytes.utf8_chunks().map(|chunk| chunk.valid().chars().filter(|c| !c.is_ascii()).count()).sum();
    if valid < bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum() {
        return bytes.iter().map(windows).collect();
    }
    bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(windows))).collect()
}

/// Straightens quotes, writes speaker tags as `[S1]`, and joins wrapped lines.
///
/// Only two kinds of line break stay: a blank line that no speaker tag follows, and the break before a list's item.
pub fn tidy(text: &str) -> String {
    let plain = |c| match c {
        '‘' | '’' | '‚' | '‛' => Some('\''),
        '“' | '”' | '„' | '‟' => Some('"'),
        '\r' | '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' => Some('\n'),
        '\u{feff}' | '\u{ad}' | '\u{200b}' | '\u{2060}' | '\u{1a}' => None,
        _ => Some(c),
    };
    let spelled = [("\r\n", "\n"), ("\u{2029}", "\n\n"), ("…", "..."), ("[s1]", "[S1]"), ("[s2]", "[S2]")];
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
        _ if line.starts_with("[S1]") || line.starts_with("[S2]") => " ",
        _ if follows_blank => "\n\n",
        _ if line.starts_with("- ") || line.starts_with("* ") => "\n",
        _ if breaks_word => "",
        _ => " ",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "[S1] \"It's a well-known café,\" she said... [S2] Costs 5 € — or less.\n\nGo on.";
    const SAVED: &str = "[s1]  “It’s a well-\r\nknown\u{a0}café,”\r\n  she said…\r\n\r\n[s2] Costs 5 €\r\n— or less.\r\n \r\n\r\nGo on.\r\n";

    #[test]
    fn every_encoding_reads_as_the_clean_text() {
        let marked = format!("\u{feff}{SAVED}");
        let windows = b"[s1] \x93It\x92s a well-\r\nknown\xa0caf\xe9,\x94 she said\x85\r[s2] Costs 5 \x80 \x97 or less.\n\nGo on.\x1a";
        let mut files = vec![CLEAN.into(), SAVED.into(), marked.clone().into_bytes(), windows.to_vec()];
        for (text, order) in
            [SAVED, &marked].iter().flat_map(|t| [(t, u16::to_le_bytes as fn(_) -> _), (t, u16::to_be_bytes)])
        {
            files.push(text.encode_utf16().flat_map(order).collect());
        }
        for file in files {
            assert_eq!(read(&file).unwrap(), CLEAN, "{file:x?}");
        }
    }

    #[test]
    fn a_stray_byte_does_not_spoil_utf_8() {
        assert_eq!(read(b"na\xc3\xafve caf\xc3\xa9 \x92tis").unwrap(), "naïve café 'tis");
    }

    #[test]
    fn lists_keep_their_lines() {
        assert_eq!(tidy("Bring:\n - eggs and\n   milk -\nor not\n* tea"), "Bring:\n- eggs and milk - or not\n* tea");
    }

    #[test]
    fn other_files_are_refused() {
        let cases: [(&[u8], _); 5] = [
            (b"RIFF\x24\x08\0\0WAVEfmt ", "control characters"),
            (b"\xff\xfeh\0i", "damaged UTF-16"),
            (b"\xff\xfe\0\xd8i\0", "damaged UTF-16"),
            (b"\xef\xbb\xbfcaf\xc3", "damaged UTF-8"),
            (b"\xff\xfe\0\0h\0\0\0", "control characters"),
        ];
        for (bytes, cause) in cases {
            assert!(read(bytes).unwrap_err().to_string().contains(cause), "{bytes:x?}");
        }
    }
}
