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
pub struct Fields<'b> {
    left: BTreeMap<String, Json<'b>>,
    /// The hints that were passed over.
    pub ignored: Vec<&'static str>,
}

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
        outcome
            .ok_or_else(|| refuse("the body must be a JSON object".into()))?
            .map(|()| Self { left: fields, ignored: Vec::new() })
    }

    pub fn optional(&mut self, name: &str) -> Option<Json<'b>> {
        self.left.remove(name)
    }

    /// Some members of a field that is an object, which may have no others.
    pub fn nested<const N: usize>(&mut self, field: &str, names: [&str; N]) -> ApiResult<[Json<'b>; N]> {
        let Some(object) = self.optional(field) else { return Ok([Json::NULL; N]) };
        let check = |name: &str, value: Json| match value.is_null() || names.contains(&name) {
            true => Ok(()),
            false => Err(ApiError::unsupported(&format!("{field}.{}", shortened(name)))),
        };
        object.members(check).ok_or_else(|| ApiError::invalid(field, "must be an object"))??;
        object.pick(names)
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

    /// Takes a field whose value is -1, by which llama.cpp's and vLLM's clients mean no limit.
    pub fn is_unlimited(&mut self, name: &str) -> bool {
        self.allow(name, &[(-1).into()])
    }

    /// Zero keeps all.
    pub fn top_k(&mut self) -> ApiResult<Option<usize>> {
        if self.is_unlimited("top_k") { Ok(Some(0)) } else { self.count("top_k", 0..=u32::MAX) }
    }

    /// OpenAI's seeds are signed, and ours are not.
    pub fn seed(&mut self) -> ApiResult<Option<u64>> {
        let seed = self.optional("seed").map(|seed| seed.short().or_else(|| seed.short().map(i64::cast_unsigned)));
        seed.map(|seed| seed.ok_or_else(|| ApiError::invalid("seed", "must be a 64-bit integer"))).transpose()
    }

    /// Passes over hints, without which the answer is still right.
    pub fn ignore(&mut self, names: &[&'static str]) {
        self.ignored.extend(names.iter().filter(|&&name| self.left.remove(name).is_some()));
    }

    /// Accepts a field that we cannot honour, as long as its value asks for nothing. Returns whether it did.
    pub fn allow(&mut self, name: &str, harmless: &[Value]) -> bool {
        self.left.get(name).is_some_and(|value| value.is_one_of(harmless)) && self.left.remove(name).is_some()
    }

    /// Refuses whatever is left, or gives what was ignored.
    pub fn finish(self) -> ApiResult<Vec<&'static str>> {
        let left: Vec<_> = self.left.keys().take(8).collect();
        let Some((first, others)) = left.split_first() else { return Ok(self.ignored) };
        let mut error = ApiError::unsupported(first);
        error.message.extend(others.iter().map(|name| format!(", nor is `{name}`")));
        Err(error)
    }

    fn short<T: DeserializeOwned>(&mut self, name: &str, what: &str) -> ApiResult<Option<T>> {
        let wrong = || ApiError::invalid(name, format_args!("must be {what}"));
        self.optional(name).map(|value| value.short().ok_or_else(wrong)).transpose()
    }
}

/// The header that names the fields which were passed over, if any were.
pub fn ignored_header(names: &[&str]) -> Option<[(&'static str, String); 1]> {
    (!names.is_empty()).then(|| [("x-ignored-fields", names.join(", ").replace('-', "_"))])
}

/// The string that `value` is. `what` says what `field` must be.
pub fn name_in(value: Json, field: &str, what: &str) -> ApiResult<String> {
    let read = |name: &str| match name.len() {
        ..=MAX_NAME_BYTES => Ok(name.into()),
        bytes => Err(ApiError::invalid(field, format!("has {bytes} bytes, and the limit is {MAX_NAME_BYTES}"))),
    };
    value.text(read).ok_or_else(|| ApiError::invalid(field, format_args!("must be {what}")))?
}
