//! A speech model's warnings, for the log and for the header `x-warnings`. They quote the client's text.

use std::fmt::Write;

use serde_json::json;

use crate::error::shortened_to;

/// Proxies commonly refuse a response whose headers pass 4 KiB.
const MAX_HEADER_BYTES: usize = 2000;
/// One warning fits in the header even if each character takes the 12 bytes of a surrogate pair.
const MAX_CHARACTERS: usize = 150;

pub fn log(warnings: &[String]) {
    if !warnings.is_empty() {
        tracing::warn!("speech: {}", warnings.join("; ").replace(char::is_control, " "));
    }
}

/// A JSON list of strings, in printable ASCII. If not all fit, the last says how many are left out.
pub fn header(warnings: &[String]) -> Option<String> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    for (index, warning) in warnings.iter().enumerate() {
        let item = ascii_json(&shortened_to(warning, MAX_CHARACTERS));
        bytes += item.len() + ",".len();
        if bytes > MAX_HEADER_BYTES {
            items.push(format!("\"and {} more\"", warnings.len() - index));
            break;
        }
        items.push(item);
    }
    (!items.is_empty()).then(|| format!("[{}]", items.join(",")))
}

fn ascii_json(text: &str) -> String {
    json!(text).to_string().encode_utf16().fold(String::new(), |mut ascii, unit| {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => ascii.push(byte.into()),
            _ => _ = write!(ascii, "\\u{unit:04x}"),
        }
        ascii
    })
}
