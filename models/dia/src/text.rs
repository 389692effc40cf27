//! Text to ids: UTF-8 bytes, with one byte for each speaker tag.

pub(crate) const TAGS: [&str; 2] = ["[S1]", "[S2]"];

pub(crate) fn ids(text: &str) -> Vec<u32> {
    text.replace(TAGS[0], "\u{1}").replace(TAGS[1], "\u{2}").bytes().map(u32::from).collect()
}

/// [`ggml_text::tidy`], with the tags in capitals. A change of speaker needs no paragraph break.
pub(crate) fn tidy(text: &str) -> String {
    TAGS.iter().fold(ggml_text::tidy(text), |text, tag| {
        text.replace(&tag.to_lowercase(), tag).replace(&format!("\n\n{tag}"), &format!(" {tag}"))
    })
}

pub(crate) fn untagged(text: &str) -> String {
    TAGS.iter().fold(text.into(), |text, tag| text.replace(tag, " "))
}

pub(crate) fn first_tag(text: &str) -> Option<&'static str> {
    TAGS.into_iter().filter_map(|tag| Some((text.find(tag)?, tag))).min().map(|(_, tag)| tag)
}

pub(crate) fn last_tag(text: &str) -> Option<&'static str> {
    TAGS.into_iter().filter_map(|tag| Some((text.rfind(tag)?, tag))).max().map(|(_, tag)| tag)
}

/// The parts in turn, with a space where two would touch.
pub(crate) fn join<'t>(parts: impl IntoIterator<Item = &'t str>) -> String {
    parts.into_iter().fold(String::new(), |text, part| {
        let touches = text.ends_with(|c: char| !c.is_whitespace()) && !part.starts_with(char::is_whitespace);
        text + if touches { " " } else { "" } + part
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_one_byte_and_the_rest_is_kept() {
        assert_eq!(ids(" a?[S2]é "), [32, 97, 63, 2, 0xc3, 0xa9, 32]);
    }

    #[test]
    fn tidying_capitalises_tags_and_keeps_turns_on_one_line() {
        assert_eq!(tidy("[s1] Wait-\n[s2] No.\r\n\r\n[s1] Fine.\n\nGo."), "[S1] Wait- [S2] No. [S1] Fine.\n\nGo.");
    }

    #[test]
    fn parts_get_a_space_only_if_they_have_none() {
        assert_eq!(join(["a", "b ", "c", "\nd"]), "a b c\nd");
    }
}
