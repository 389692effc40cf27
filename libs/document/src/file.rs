//! From a file's bytes to its text. A format is known by its content.

use ggml_common::{Error, Result};

use crate::epub::{self, Refusal};
use crate::{LeftOut, markdown};

/// Formats that are not read, by some bytes and their offset.
const OTHERS: [(usize, &[u8], &str); 15] = [
    (0, b"%PDF-", "a PDF"),
    (0, b"{\\rtf", "an RTF document"),
    (0, b"%!PS", "a PostScript file"),
    (0, b"\\documentclass", "a LaTeX document"),
    (0, b"[Script Info]", "a file of ASS subtitles"),
    (0, b"\xd0\xcf\x11\xe0", "an old Microsoft Office file (DOC)"),
    (60, b"BOOKMOBI", "a Kindle book (MOBI or AZW)"),
    (0, b"AT&TFORM", "a DjVu document"),
    (0, b"\x1f\x8b", "a gzip archive"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xff\xd8\xff", "a JPEG image"),
    (8, b"WAVEfmt ", "a WAV recording"),
    (0, b"OggS\0", "an Ogg recording"),
    (0, b"ID3\x03", "an MP3 recording"),
    (0, b"ID3\x04", "an MP3 recording"),
];

/// The text of a file, for a [`Script`](crate::Script).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Document {
    /// A text file as it is, or an EPUB as Markdown.
    pub text: String,
    /// What `text` lacks of the file.
    pub left_out: LeftOut,
}

impl Document {
    /// How much of an EPUB a program should unpack unless it has a reason for less.
    pub const MAX_UNPACKED_BYTES: usize = 64 << 20;

    /// Reads an EPUB whose text unpacks to no more than `max_unpacked` bytes, or [decodes](ggml_text::decode) a text
    /// file. Any other file is an error, which names its format if that is known.
    pub fn read(bytes: &[u8], max_unpacked: usize) -> Result<Self> {
        if bytes.starts_with(b"PK\x03\x04") {
            let outline = epub::read(bytes, max_unpacked).map_err(|refusal| match refusal {
                Refusal::Other(format) => unread(format),
                Refusal::Problem(problem) => Error::Request(problem),
            })?;
            return match outline.problem {
                Some(problem) => Err(Error::Request(problem)),
                None => Ok(Self { text: markdown::write(&outline), left_out: outline.left_out }),
            };
        }
        refuse_others(bytes)?;
        let text = ggml_text::decode(bytes)?;
        refuse_others(text.trim_start().as_bytes())?;
        ggml_text::check_plain(&text)?;
        Ok(Self { text, left_out: LeftOut::default() })
    }
}

fn refuse_others(bytes: &[u8]) -> Result<()> {
    if bytes.starts_with(b"<") && memchr::memmem::find(&bytes[..bytes.len().min(200)], b"<FictionBook").is_some() {
        return Err(unread("a FictionBook (FB2)"));
    }
    let other = OTHERS.iter().find(|(at, start, _)| bytes.get(*at..).is_some_and(|rest| rest.starts_with(start)));
    other.map_or(Ok(()), |(.., format)| Err(unread(format)))
}

fn unread(format: &str) -> Error {
    Error::Request(format!("this is {format}, and only plain text, Markdown, HTML, EPUB, SRT and VTT are read"))
}
