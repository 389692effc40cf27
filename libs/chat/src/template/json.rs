//! transformers' `tojson` filter, which is Python's `json.dumps` and escapes no HTML.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, State, Value};

use super::engine::invalid;

const MAX_DEPTH: usize = 128;

struct Writer<'s, 'template, 'env> {
    state: &'s State<'template, 'env>,
    out: String,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
}

pub(crate) fn tojson(
    state: &mut State,
    value: &Value,
    ensure_ascii: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name).map(|value| value.filter(|value| !value.is_none()));
    let indent = option("indent")?.map(|indent| match indent.as_str() {
        Some(text) => text.into(),
        None => " ".repeat(indent.as_usize().unwrap_or(0).min(1024)),
    });
    let (item_separator, key_separator) = match option("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let ensure_ascii = option("ensure_ascii")?.or(ensure_ascii).is_some_and(|value| value.is_true());
    let sort_keys = option("sort_keys")?.is_some_and(|value| value.is_true());
    options.assert_all_used()?;
    let mut writer =
        Writer { state, out: String::new(), ensure_ascii, sort_keys, indent, item_separator, key_separator };
    writer.value(value, 0)?;
    Ok(writer.out)
}

impl Writer<'_, '_, '_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(invalid("tojson met its recursion limit"));
        }
        match value.kind() {
            ValueKind::None => self.text("null"),
            ValueKind::Bool => self.text(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number => self.text(&value.to_string()),
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => {
                self.members(["[", "]"], value.try_iter()?, depth, |this, item| this.value(&item, depth + 1))
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                self.members(["{", "}"], keys.into_iter(), depth, |this, key| {
                    this.string(&key.to_string())?;
                    this.text(&this.key_separator.clone())?;
                    this.value(&value.get_item(&key)?, depth + 1)
                })
            }
            other => Err(invalid(format!("tojson cannot write a value that is {other}"))),
        }
    }

    fn members(
        &mut self,
        [open, close]: [&str; 2],
        members: impl Iterator<Item = Value>,
        depth: usize,
        mut write: impl FnMut(&mut Self, Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.text(open)?;
        let mut is_empty = true;
        for member in members {
            if !std::mem::take(&mut is_empty) {
                self.text(&self.item_separator.clone())?;
            }
            self.new_line(depth + 1)?;
            write(self, member)?;
        }
        if !is_empty {
            self.new_line(depth)?;
        }
        self.text(close)
    }

    fn new_line(&mut self, depth: usize) -> Result<(), Error> {
        let Some(indent) = self.indent.clone() else { return Ok(()) };
        self.text("\n")?;
        (0..depth).try_for_each(|_| self.text(&indent))
    }

    fn string(&mut self, text: &str) -> Result<(), Error> {
        let quoted = serde_json::Value::from(text).to_string();
        let mut escaped = String::with_capacity(quoted.len());
        for c in quoted.chars() {
            if self.ensure_ascii && c > '~' {
                c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(escaped, "\\u{unit:04x}"))?;
            } else {
                escaped.push(c);
            }
        }
        self.text(&escaped)
    }

    /// Everything is paid for as it is written, since a small value can refer to the same parts many times over.
    fn text(&mut self, text: &str) -> Result<(), Error> {
        self.state.consume_fuel(1 + text.len() as u64 / 64)?;
        self.out.push_str(text);
        Ok(())
    }
}
