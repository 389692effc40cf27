//! The protobuf wire format. Fields borrow from the file and nothing recurses, so damage cannot ask for memory.

/// The error says what is wrong with the file.
pub(super) type Parsed<T> = Result<T, String>;

const CUT_SHORT: &str = "the ONNX data is truncated or damaged: a field runs past the end";

/// A field's value.
pub(super) enum Field<'a> {
    Number(u64),
    /// A string, a message, a packed list or a number of fixed width.
    Bytes(&'a [u8]),
}

/// Calls `visit` with the number and the value of each field of `message`.
pub(super) fn each_field<'a>(mut message: &'a [u8], mut visit: impl FnMut(u64, Field<'a>) -> Parsed<()>) -> Parsed<()> {
    while !message.is_empty() {
        let key = varint(&mut message)?;
        let field = match key & 7 {
            0 => Field::Number(varint(&mut message)?),
            1 => Field::Bytes(take(&mut message, 8)?),
            2 => Field::Bytes(varint(&mut message).and_then(|length| take(&mut message, length))?),
            5 => Field::Bytes(take(&mut message, 4)?),
            other => return Err(format!("the ONNX data is damaged: a field has wire type {other}")),
        };
        visit(key >> 3, field)?;
    }
    Ok(())
}

impl Field<'_> {
    /// Adds a repeated integer, packed or not, to a list that may hold `most`.
    pub(super) fn append_to(self, list: &mut Vec<usize>, most: usize) -> Parsed<()> {
        let mut push = |value| push_bounded(list, usize::try_from(value).unwrap_or(usize::MAX), most, "axes");
        match self {
            Self::Number(value) => push(value),
            Self::Bytes(mut packed) => {
                while !packed.is_empty() {
                    push(varint(&mut packed)?)?;
                }
                Ok(())
            }
        }
    }
}

pub(super) fn push_bounded<T>(list: &mut Vec<T>, item: T, most: usize, what: &str) -> Parsed<()> {
    if list.len() >= most {
        return Err(format!("the ONNX data has a list of more than {most} {what}"));
    }
    list.push(item);
    Ok(())
}

pub(super) fn name(bytes: &[u8]) -> Parsed<&str> {
    const LONGEST: usize = 512;
    let name = str::from_utf8(bytes).ok().filter(|name| name.len() <= LONGEST);
    name.ok_or_else(|| format!("the ONNX data is damaged: a name is not text of up to {LONGEST} bytes"))
}

fn varint(bytes: &mut &[u8]) -> Parsed<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first().ok_or(CUT_SHORT)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(value);
        }
    }
    Err("the ONNX data is damaged: a number has more than 64 bits".into())
}

fn take<'a>(bytes: &mut &'a [u8], length: u64) -> Parsed<&'a [u8]> {
    Ok(usize::try_from(length).ok().and_then(|length| bytes.split_off(..length)).ok_or(CUT_SHORT)?)
}
