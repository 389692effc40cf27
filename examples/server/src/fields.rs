//! A request's JSON, taken a field at a time so that each error names its field and none is passed over.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use axum::http::StatusCode;
use ggml_models::sampling;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::body::Body;
use crate::error::{ApiError, ApiResult, shortened};
use crate::json::Json;

/// More than any route knows.
const MAX_FIELDS: usize = 100;
const MAX_NAME_BYTES: usize = 4096;

/// The fields that have not been taken yet. A null is as good as none.
pub struct Fields<'b>(BTreeMap<String, Json<'b>>);

impl<'b> Fields<'b> {
    pub fn of(body: &'b Body) -> ApiResult<Self> {
        let (mut fields, refuse) = (BTreeMap::new(), |problem| ApiError::new(StatusCode::BAD_REQUEST, problem));
        let outcome = Json::parse(&body.bytes)?.members(|name, value| {
            if value.is_null() {
                fields.remove(name);
            } else if fields.insert(shortened(name), value).is_none() && fields.len() > MAX_FIELDS {
                return Err(refuse(format!("the body has more than {MAX_FIELDS} fields")));
            }
            Ok(())
        });
        outcome.ok_or_else(|| refuse("the body must be a JSON object".into()))?.map(|()| Self(fields))
    }

    pub fn optional(&mut self, name: &str) -> Option<Json<'b>> {
        self.0.remove(name)
    }

    pub fn required(&mut self, name: &str) -> ApiResult<Json<'b>> {
        self.optional(name)
            .ok_or_else(|| ApiError::invalid(name, "is required").with_code("missing_required_parameter"))
    }

    pub fn flag(&mut self, name: &str) -> ApiResult<Option<bool>> {
        self.short(name, "true or false")
    }

    /// The name of something, such as a model or a format.
    pub fn name(&mut self, field: &str) -> ApiResult<Option<String>> {
        self.optional(field).map(|value| name_in(value, field, "a string")).transpose()
    }

    /// A number, in the library's range for the option of that name.
    pub fn number(&mut self, name: &str) -> ApiResult<Option<f32>> {
        let value = self.short(name, "a number")?;
        sampling::check(name, value).map(|()| value).map_err(|error| ApiError::refused(error).about(name))
    }

    pub fn count(&mut self, name: &str, range: RangeInclusive<u32>) -> ApiResult<Option<usize>> {
        let what = format!("a whole number from {} to {}", range.start(), range.end());
        match self.short(name, &what)? {
            Some(count) if !range.contains(&count) => {
                Err(ApiError::invalid(name, format!("must be {what}, not {count}")))
            }
            count => Ok(count.map(|count| count as usize)),
        }
    }

    /// OpenAI's seeds are signed, and ours are not.
    pub fn seed(&mut self) -> ApiResult<Option<u64>> {
        let seed = self.optional("seed").map(|seed| seed.short().or_else(|| seed.short().map(i64::cast_unsigned)));
        seed.map(|seed| seed.ok_or_else(|| ApiError::invalid("seed", "must be a 64-bit integer"))).transpose()
    }

    /// Passes over fields that change nothing in a response.
    pub fn ignore(&mut self, names: &[&str]) {
        self.0.retain(|name, _| !names.contains(&name.as_str()));
    }

    /// Accepts a field that we cannot honour, as long as its value asks for nothing.
    pub fn allow(&mut self, name: &str, harmless: &[Value]) {
        if self.0.get(name).is_some_and(|value| value.is_one_of(harmless)) {
            self.0.remove(name);
        }
    }

    /// Refuses whatever is left.
    pub fn finish(self) -> ApiResult<()> {
        let left: Vec<_> = self.0.keys().take(8).collect();
        let Some((first, others)) = left.split_first() else { return Ok(()) };
        let mut error = ApiError::unsupported(first);
        error.message.extend(others.iter().map(|name| format!(", nor is `{name}`")));
        Err(error)
    }

    fn short<T: DeserializeOwned>(&mut self, name: &str, what: &str) -> ApiResult<Option<T>> {
        let wrong = || ApiError::invalid(name, format_args!("must be {what}"));
        self.optional(name).map(|value| value.short().ok_or_else(wrong)).transpose()
    }
}

/// The string that `value` is. `what` says what `field` must be.
pub fn name_in(value: Json, field: &str, what: &str) -> ApiResult<String> {
    let read = |name: &str| match name.len() {
        ..=MAX_NAME_BYTES => Ok(name.into()),
        bytes => Err(ApiError::invalid(field, format!("has {bytes} bytes, and the limit is {MAX_NAME_BYTES}"))),
    };
    value.text(read).ok_or_else(|| ApiError::invalid(field, format_args!("must be {what}")))?
}
