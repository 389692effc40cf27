//! The protobuf wire format, read from a file. Fields are passed over unless they are asked for, and nothing recurses.

use std::fs::File;
use std::io::{BufReader, Read};

/// The error says what is wrong with the file.
pub(super) type Parsed<T> = Result<T, String>;

/// A part of the file.
pub(super) type Span = std::ops::Range<u64>;

/// Keys, lengths and numbers. They bound the time that a file can take.
const MAX_NUMBERS: u64 = 4_000_000;
const MAX_NAME_BYTES: u64 = 512;
const MAX_ALL_NAMES_BYTES: u64 = 16 << 20;

const CUT_SHORT: &str = "the ONNX data is truncated or damaged: a field runs past the end";

/// A field's value.
pub(super) enum Field {
    Number(u64),
    /// A string, a message, a packed list or a number of fixed width.
    Bytes(Span),
}

pub(super) struct Reader {
    file: BufReader<File>,
    position: u64,
    numbers: u64,
    name_bytes: u64,
}

impl Reader {
    /// `file` must be at its start.
    pub(super) fn new(file: File) -> Self {
        Self { file: BufReader::new(file), position: 0, numbers: 0, name_bytes: 0 }
    }

    /// Calls `visit` with the number and the value of each field of `message`.
    pub(super) fn each_field(
        &mut self,
        mut message: Span,
        mut visit: impl FnMut(&mut Self, u64, Field) -> Parsed<()>,
    ) -> Parsed<()> {
        while !message.is_empty() {
            let key = self.varint(&mut message)?;
            let field = match key & 7 {
                0 => Field::Number(self.varint(&mut message)?),
                1 => Field::Bytes(take(&mut message, 8)?),
                2 => Field::Bytes(self.varint(&mut message).and_then(|length| take(&mut message, length))?),
                5 => Field::Bytes(take(&mut message, 4)?),
                other => return Err(format!("the ONNX data is damaged: a field has wire type {other}")),
            };
            visit(self, key >> 3, field)?;
        }
        Ok(())
    }

    /// Adds a repeated integer, packed or not, to a list that may hold `most`.
    pub(super) fn append(&mut self, field: Field, list: &mut Vec<usize>, most: usize) -> Parsed<()> {
        let mut push = |value| push_bounded(list, usize::try_from(value).unwrap_or(usize::MAX), most, "axes");
        match field {
            Field::Number(value) => push(value),
            Field::Bytes(mut packed) => {
                while !packed.is_empty() {
                    push(self.varint(&mut packed)?)?;
                }
                Ok(())
            }
        }
    }

    pub(super) fn name(&mut self, span: Span) -> Parsed<String> {
        let damaged = || format!("the ONNX data is damaged: a name is not text of up to {MAX_NAME_BYTES} bytes");
        if span.end - span.start > MAX_NAME_BYTES {
            return Err(damaged());
        }
        self.name_bytes += span.end - span.start;
        if self.name_bytes > MAX_ALL_NAMES_BYTES {
            return Err(format!("the ONNX data has more than {MAX_ALL_NAMES_BYTES} bytes of names"));
        }
        String::from_utf8(self.bytes(span)?).map_err(|_| damaged())
    }

    pub(super) fn bytes(&mut self, span: Span) -> Parsed<Vec<u8>> {
        let (mut bytes, length) = (Vec::new(), (span.end - span.start) as usize);
        bytes.try_reserve_exact(length).map_err(|_| format!("there is no memory for {length} bytes of it"))?;
        bytes.resize(length, 0);
        self.read(span, &mut bytes)?;
        Ok(bytes)
    }

    fn varint(&mut self, span: &mut Span) -> Parsed<u64> {
        self.numbers += 1;
        if self.numbers > MAX_NUMBERS {
            return Err(format!("the ONNX data has more than {MAX_NUMBERS} keys, lengths and numbers"));
        }
        let (mut value, mut byte) = (0, [0]);
        for shift in (0..64).step_by(7) {
            self.read(take(span, 1)?, &mut byte)?;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] & 0x80 == 0 {
                return Ok(value);
            }
        }
        Err("the ONNX data is damaged: a number has more than 64 bits".into())
    }

    fn read(&mut self, span: Span, bytes: &mut [u8]) -> Parsed<()> {
        if span.start != self.position {
            self.file.seek_relative(span.start as i64 - self.position as i64).map_err(|error| error.to_string())?;
        }
        self.position = span.end;
        self.file.read_exact(bytes).map_err(|error| error.to_string())
    }
}

pub(super) fn push_bounded<T>(list: &mut Vec<T>, item: T, most: usize, what: &str) -> Parsed<()> {
    if list.len() >= most {
        return Err(format!("the ONNX data has a list of more than {most} {what}"));
    }
    list.push(item);
    Ok(())
}

/// Splits off the start of `span`.
fn take(span: &mut Span, length: u64) -> Parsed<Span> {
    if length > span.end - span.start {
        return Err(CUT_SHORT.into());
    }
    span.start += length;
    Ok(span.start - length..span.start)
}
