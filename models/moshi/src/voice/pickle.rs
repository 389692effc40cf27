//! Reads the pickle inside a `torch.save` file as data. Nothing is imported or called: a call is only written down, and
//! any name but those of a dictionary of tensors is an error.

use std::collections::HashMap;

/// The error says what is wrong with the file.
pub(super) type Parsed<T> = Result<T, String>;

/// An object's place in [`Pickle::objects`]. Objects are shared by place, so none is ever copied or walked in depth.
pub(super) type Place = usize;

#[derive(Debug, PartialEq)]
pub(super) enum Object<'b> {
    /// `None`, a boolean or a negative number, which nothing here needs.
    Other,
    Number(usize),
    Text(&'b str),
    /// The last part of a known name.
    Name(&'b str),
    Tuple(Vec<Place>),
    /// Keys and values in turn.
    Dictionary(Vec<Place>),
    /// A function and its arguments.
    Call(Place, Place),
}

const NAMES: [(&str, &str); 6] = [
    ("collections", "OrderedDict"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch", "BFloat16Storage"),
    ("torch", "FloatStorage"),
    ("torch", "HalfStorage"),
    ("torch", "LongStorage"),
];

const DAMAGED: &str = "its pickle is damaged";

#[derive(Default)]
pub(super) struct Pickle<'b> {
    pub(super) objects: Vec<Object<'b>>,
    rest: &'b [u8],
    stack: Vec<Place>,
    marks: Vec<usize>,
    memo: HashMap<usize, Place>,
}

impl<'b> Pickle<'b> {
    /// All objects of a pickle of protocol 2, and the place of the outermost.
    pub(super) fn parse(bytes: &'b [u8]) -> Parsed<(Self, Place)> {
        let mut pickle = Self { rest: bytes, ..Self::default() };
        loop {
            match pickle.take(1)?[0] {
                b'.' => return pickle.pop(1).map(|top| (pickle, top[0])),
                code => pickle.follow(code)?,
            }
        }
    }

    fn follow(&mut self, code: u8) -> Parsed<()> {
        let object = match code {
            b'N' | 0x88 | 0x89 => Object::Other,
            b'K' => Object::Number(self.number(1)?),
            b'M' => Object::Number(self.number(2)?),
            b'J' => Some(self.number(4)?).filter(|number| number >> 31 == 0).map_or(Object::Other, Object::Number),
            b'X' => Object::Text(self.number(4).and_then(|length| self.text(length))?),
            b'c' => match (self.line()?, self.line()?) {
                name if NAMES.contains(&name) => Object::Name(name.1),
                (module, name) => {
                    let name = format!("{module:.40}.{name:.40}");
                    return Err(format!("its pickle names {name:?}, and only tensors are read"));
                }
            },
            b')' => Object::Tuple(Vec::new()),
            0x85..=0x87 => Object::Tuple(self.pop(usize::from(code - 0x84))?),
            b't' => Object::Tuple(self.pop_to_mark()?),
            b'}' => Object::Dictionary(Vec::new()),
            b'R' => self.pop(2).map(|pair| Object::Call(pair[0], pair[1]))?,
            _ => return self.rearrange(code),
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Ok(())
    }

    /// The codes that make no object.
    fn rearrange(&mut self, code: u8) -> Parsed<()> {
        match code {
            0x80 => _ = self.take(1)?,
            // A storage's description stands for the storage.
            b'Q' => {}
            b'(' => self.marks.push(self.stack.len()),
            b'q' | b'r' => {
                let key = self.number(if code == b'q' { 1 } else { 4 })?;
                self.memo.insert(key, *self.stack.last().ok_or(DAMAGED)?);
            }
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or(DAMAGED)?);
            }
            b's' | b'u' => {
                let items = if code == b's' { self.pop(2)? } else { self.pop_to_mark()? };
                match &mut self.objects[*self.stack.last().ok_or(DAMAGED)?] {
                    Object::Dictionary(all) if items.len() % 2 == 0 => all.extend(items),
                    _ => return Err(DAMAGED.into()),
                }
            }
            _ => {
                return Err(format!(
                    "its pickle has the code {code:#04x}, which a dictionary of tensors does not need"
                ));
            }
        }
        Ok(())
    }

    fn take(&mut self, count: usize) -> Parsed<&'b [u8]> {
        Ok(self.rest.split_off(..count).ok_or("its pickle is cut short")?)
    }

    fn number(&mut self, bytes: usize) -> Parsed<usize> {
        Ok(self.take(bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn text(&mut self, length: usize) -> Parsed<&'b str> {
        str::from_utf8(self.take(length)?).map_err(|_| DAMAGED.into())
    }

    fn line(&mut self) -> Parsed<&'b str> {
        let length = self.rest.iter().position(|&byte| byte == b'\n').ok_or(DAMAGED)?;
        Ok(&self.text(length + 1)?[..length])
    }

    fn pop(&mut self, count: usize) -> Parsed<Vec<Place>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or(DAMAGED)?))
    }

    fn pop_to_mark(&mut self) -> Parsed<Vec<Place>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop(count.ok_or(DAMAGED)?)
    }
}
