//! JSON that is read where it lies. A tree of values, such as serde builds for an untagged enum too, can take a hundred
//! times the memory of its text.

use std::fmt::{self, Display, Formatter};

use axum::http::StatusCode;
use serde::de::{self, DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer as _};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use crate::error::{ApiError, ApiResult};

/// No name or setting that we know is longer.
const SHORT_BYTES: usize = 256;

/// The text of one well-formed value. Each reader gives `None` for a value of another kind.
#[derive(Clone, Copy)]
pub struct Json<'b>(&'b str);

impl<'b> Json<'b> {
    pub const NULL: Self = Self("null");

    pub fn parse(bytes: &'b [u8]) -> ApiResult<Self> {
        serde_json::from_slice::<&RawValue>(bytes).map(|raw| Self(raw.get())).map_err(not_json)
    }

    pub fn is_null(self) -> bool {
        self.0 == Self::NULL.0
    }

    /// Its text, as it came.
    pub fn source(self) -> &'b str {
        self.0
    }

    /// Whether it is this short string.
    pub fn is(self, name: &str) -> bool {
        self.short::<String>().is_some_and(|own| own == name)
    }

    pub fn is_text(self) -> bool {
        self.0.starts_with('"')
    }

    pub fn is_list(self) -> bool {
        self.0.starts_with('[')
    }

    /// Only a short value is built to be compared.
    pub fn is_one_of(self, values: &[Value]) -> bool {
        self.short().is_some_and(|value| values.contains(&value))
    }

    /// A number, a flag or a name.
    pub fn short<T: DeserializeOwned>(self) -> Option<T> {
        (self.0.len() <= SHORT_BYTES).then(|| serde_json::from_str(self.0).ok())?
    }

    /// Lends a string to `read`, which can refuse it before it makes a copy.
    pub fn text<T>(self, read: impl FnOnce(&str) -> ApiResult<T>) -> Option<ApiResult<T>> {
        self.is_text().then(|| Deserializer::from_str(self.0).deserialize_str(Text(read)).map_err(not_json)?)
    }

    /// The length of a list.
    pub fn length(self) -> Option<usize> {
        self.is_list().then(|| Some(serde_json::from_str::<Vec<IgnoredAny>>(self.0).ok()?.len()))?
    }

    /// The first item of a list.
    pub fn first(self) -> Option<Self> {
        let mut rest = Deserializer::from_str(self.0.strip_prefix('[')?);
        <&RawValue>::deserialize(&mut rest).ok().map(|item| Self(item.get()))
    }

    /// Shows `read` each item of a list, and its index, until it fails.
    pub fn items(self, mut read: impl FnMut(usize, Self) -> ApiResult<()>) -> Option<ApiResult<()>> {
        let mut indices = 0..;
        self.is_list().then(|| self.walk(|_, item| read(indices.next().unwrap_or_default(), item)))
    }

    /// Shows `read` each name and value of an object, until it fails.
    pub fn members(self, mut read: impl FnMut(&str, Self) -> ApiResult<()>) -> Option<ApiResult<()>> {
        let mut member = |name: Self, value| name.text(|name| read(name, value)).unwrap_or(Ok(()));
        self.0.starts_with('{').then(|| self.walk(&mut member))
    }

    /// Some members of an object. Those that it lacks are null, as all are for any other value.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> ApiResult<[Self; N]> {
        let mut values = [Self::NULL; N];
        let outcome = self.members(|name, value| {
            if let Some(place) = names.iter().position(|&wanted| wanted == name) {
                values[place] = value;
            }
            Ok(())
        });
        outcome.transpose().map(|_| values)
    }

    /// A list's items have null for a name.
    fn walk(self, mut read: impl FnMut(Self, Self) -> ApiResult<()>) -> ApiResult<()> {
        let mut outcome = Ok(());
        let walked = Deserializer::from_str(self.0).deserialize_any(Children(|name, value| {
            outcome = read(name, value);
            outcome.is_ok()
        }));
        outcome.and(walked.map_err(not_json))
    }
}

/// `object` with the members of `more`.
pub fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(members), Value::Object(more)) = (object.as_object_mut(), more) {
        members.extend(more);
    }
    object
}

fn not_json(error: impl Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {error}"))
}

struct Text<F>(F);

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for Text<F> {
    type Value = T;

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }
}

/// Calls its function for as long as that returns true.
struct Children<F>(F);

impl<'b, F: FnMut(Json<'b>, Json<'b>) -> bool> Visitor<'b> for Children<F> {
    type Value = ();

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("a list or an object")
    }

    fn visit_seq<A: SeqAccess<'b>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element::<&RawValue>()?.is_some_and(|item| self.0(Json::NULL, Json(item.get()))) {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'b>>(mut self, mut members: A) -> Result<(), A::Error> {
        let mut read = |(name, value): (&'b RawValue, &'b RawValue)| self.0(Json(name.get()), Json(value.get()));
        while members.next_entry()?.is_some_and(&mut read) {}
        Ok(())
    }
}
