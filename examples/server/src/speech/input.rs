//! The text of a speech request, and its limits. They bound the audio that a client can leave unread.

use std::ops::RangeInclusive;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ggml_models::Request;
use ggml_models::document::{Document, Gap, parse_chapters};

use crate::error::{ApiError, ApiResult};
use crate::fields::Fields;

/// As much as a body may have.
const MAX_UNPACKED_BYTES: usize = 8 << 20;

/// Takes `input` or `file`, and `chapters`.
pub fn read(fields: &mut Fields, max_characters: usize) -> ApiResult<Request> {
    let from_text =
        |text: &str| check_length("input", text.chars().count(), max_characters).map(|()| Request::new(text));
    let from_file = |text: &str| {
        let bytes = BASE64_STANDARD
            .decode(text)
            .map_err(|cause| ApiError::invalid("file", format!("is not base64: {cause}")))?;
        Document::read(&bytes, MAX_UNPACKED_BYTES)
            .map(Request::from)
            .map_err(|error| ApiError::refused(error).about("file"))
    };
    let (field, request) = match fields.optional("file") {
        Some(_) if fields.optional("input").is_some() => {
            return Err(ApiError::invalid("file", "cannot go with `input`"));
        }
        Some(file) => ("file", file.text(from_file)),
        None => ("input", fields.required("input")?.text(from_text)),
    };
    let mut request = request.ok_or_else(|| ApiError::invalid(field, "must be a string"))??;
    request.chapters = chapters(fields)?;

    let characters = check_script(&request, field)?;
    if field == "file" {
        check_length(field, characters, max_characters)?;
    }
    Ok(request)
}

/// Refuses too much silence, and counts the characters that are read.
pub fn check_script(request: &Request, field: &str) -> ApiResult<usize> {
    let (mut characters, mut breaks) = (0, Duration::ZERO);
    for passage in request.script().map_err(|error| ApiError::refused(error).about(field))? {
        (characters, breaks) = (characters + passage.text.chars().count(), breaks + passage.gap.asked());
    }
    if breaks > Gap::LONGEST {
        let (asked, most) = (breaks.as_secs_f32(), Gap::LONGEST.as_secs());
        return Err(ApiError::invalid(field, format!("has {asked} s of breaks, and the limit is {most}")));
    }
    Ok(characters)
}

fn chapters(fields: &mut Fields) -> ApiResult<Option<RangeInclusive<usize>>> {
    let Some(value) = fields.optional("chapters") else { return Ok(None) };
    let text = value.short::<String>().or_else(|| value.short::<u32>().map(|number| number.to_string()));
    parse_chapters(&text.unwrap_or_default()).map(Some).map_err(|error| ApiError::refused(error).about("chapters"))
}

pub fn check_length(field: &str, characters: usize, most: usize) -> ApiResult<()> {
    let problem = format!("has {characters} characters, and the limit is {most}");
    if characters > most { Err(ApiError::invalid(field, problem).with_code("string_above_max_length")) } else { Ok(()) }
}
