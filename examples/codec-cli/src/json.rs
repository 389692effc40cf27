//! Codes as JSON: a list of frames, each a list of codes.

use std::fmt;

use anyhow::{Context, Result, ensure};
use ggml_models::text;
use serde::Deserializer;
use serde::de::{Error, SeqAccess, Visitor};

use crate::codes::Codes;

/// One frame on each line.
pub fn serialize(codes: &Codes) -> Vec<u8> {
    let lines: Vec<_> = codes.values.chunks(codes.codebooks).map(|frame| format!("{frame:?}")).collect();
    format!("[\n{}\n]\n", lines.join(",\n")).into_bytes()
}

/// Whether a file that begins with this text may be blank, or a list of frames.
pub fn could_start(text: &str) -> bool {
    let mut marks = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    matches!([marks.next(), marks.next()], [None, _] | [Some(b'['), None | Some(b'[' | b']')])
}

pub fn parse(bytes: &[u8]) -> Result<Codes> {
    const NEITHER: &str = "it is neither a JSON list of frames, each a list of codes, nor a .npy array";
    let text = text::decode(bytes).context(NEITHER)?;
    ensure!(could_start(&text), NEITHER);
    let (mut codes, mut json) = (Codes::default(), serde_json::Deserializer::from_str(&text));
    json.deserialize_seq(Frames(&mut codes))?;
    json.end()?;
    Ok(codes)
}

/// Takes a frame at a time, so that a mistake can name its frame and the file is never held as a tree.
struct Frames<'c>(&'c mut Codes);

impl Frames<'_> {
    fn add(&mut self, frame: &[f64]) -> Result<()> {
        let (codes, count) = (&mut *self.0, frame.len());
        let (at, first) = (codes.next_frame(), if codes.values.is_empty() { count } else { codes.codebooks });
        ensure!(count > 0, "frame {at} has no codes");
        ensure!(count == first, "frame {at} has {count} codes, but frame 0 has {first}");
        codes.codebooks = count;
        let whole = |number: f64| Some(number as u32).filter(|&code| f64::from(code) == number);
        frame.iter().try_for_each(|&number| codes.push(whole(number), number))
    }
}

impl<'de> Visitor<'de> for Frames<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of frames")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut frames: A) -> Result<(), A::Error> {
        loop {
            match frames.next_element::<Vec<f64>>() {
                Ok(Some(frame)) => self.add(&frame).map_err(A::Error::custom)?,
                Ok(None) => return Ok(()),
                Err(error) => {
                    let at = self.0.next_frame();
                    return Err(A::Error::custom(format_args!("frame {at} is not a list of codes: {error}")));
                }
            }
        }
    }
}
