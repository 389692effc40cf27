//! SRT and WebVTT, for their words alone.

use ggml_text::floor_char_boundary;

use crate::html::Html;
use crate::left_out::Omission;
use crate::outline::Outline;
use crate::tags::tokens;

/// The tags that the two formats have.
const TAGS: [&str; 10] = ["b", "i", "u", "s", "font", "c", "v", "lang", "ruby", "rt"];
/// In seconds. A longer wait between cues ends a paragraph.
const LONG_WAIT: f64 = 2.0;

pub(crate) fn are_subtitles(text: &str) -> bool {
    let start = text[..floor_char_boundary(text, 1000)].trim_start();
    let mut lines = start.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    first.split_whitespace().next() == Some("WEBVTT")
        || (times(first).is_some() && first.contains([',', '.']))
        || (first.parse::<u32>().is_ok() && lines.next().and_then(times).is_some())
}

pub(crate) fn read(text: &str) -> Outline {
    let text = text.trim_start().replace("\r\n", "\n");
    // Captions that roll up repeat each line in the next cue.
    let (is_vtt, rolls) = (text.starts_with("WEBVTT"), text.contains("><c>"));
    let (mut outline, mut html) = (Outline::new(), Html::default());
    let (mut is_in_cue, mut follows_blank, mut last_end, mut last_said) = (false, true, 0.0, String::new());
    let mut lines = text.split(['\n', '\r']).map(str::trim).peekable();
    while let Some(line) = lines.next() {
        let is_number = line.bytes().all(|byte| byte.is_ascii_digit());
        let names_cue = (is_number || (is_vtt && follows_blank)) && lines.peek().copied().and_then(times).is_some();
        let keyword = line.split(' ').next().filter(|_| is_vtt && follows_blank);
        follows_blank = line.is_empty();
        if let Some((start, end)) = times(line) {
            if start - last_end > LONG_WAIT {
                outline.close();
            }
            (is_in_cue, last_end) = (true, end);
        } else if let Some(keyword @ ("NOTE" | "STYLE" | "REGION")) = keyword {
            is_in_cue = false;
            (keyword == "NOTE").then(|| outline.left_out.count(Omission::Comment));
        } else if is_in_cue && !line.is_empty() && !names_cue {
            let said = without_styles(line);
            if rolls && said.replace("</c>", "").replace("<c>", "") == last_said {
                continue;
            }
            // A dash or a voice's tag starts a speaker's turn.
            let turn = said.strip_prefix("- ").or(said.starts_with("<v").then_some(&said[..]));
            turn.iter().for_each(|_| outline.close());
            tokens(turn.unwrap_or(&said)).for_each(|token| html.take(token, &mut outline));
            outline.push(" ");
            last_said = said.replace("</c>", "").replace("<c>", "");
        }
    }
    outline
}

/// A cue's start and end, in seconds.
fn times(line: &str) -> Option<(f64, f64)> {
    let (start, rest) = line.split_once("->")?;
    let mut rest = rest.split_whitespace();
    let times = (seconds(start.trim_end_matches('-').trim())?, seconds(rest.next()?)?);
    rest.all(|setting| setting.contains(':')).then_some(times)
}

fn seconds(time: &str) -> Option<f64> {
    let is_time =
        time.len() >= 7 && time.contains(':') && time.chars().all(|c| c.is_ascii_digit() || ":,.".contains(c));
    let add = |sum: f64, part: &str| Some(60.0 * sum + part.replace(',', ".").parse::<f64>().ok()?);
    is_time.then(|| time.split(':').try_fold(0.0, add))?
}

/// A cue's line as HTML: without `{\an8}` and time stamps, and with any `<` that starts no tag escaped.
fn without_styles(mut line: &str) -> String {
    let mut html = String::new();
    while let Some(at) = line.find(['<', '{']) {
        html += &line[..at];
        let near = &line[at..floor_char_boundary(line, at + 200)];
        let inside = near[1..].split_once(if near.starts_with('<') { '>' } else { '}' }).map_or("", |it| it.0);
        let name = inside.trim_start_matches('/').split([' ', '.']).next().unwrap_or_default();
        let (kept, length) = match &near[..1] {
            "{" if inside.starts_with('\\') => ("", inside.len() + 2),
            "{" => ("{", 1),
            _ if seconds(inside).is_some() => ("", inside.len() + 2),
            _ if TAGS.iter().any(|tag| tag.eq_ignore_ascii_case(name)) => ("<", 1),
            _ => ("&lt;", 1),
        };
        html += kept;
        line = &line[at + length..];
    }
    html + line
}
