//! Text to ids: UTF-8 bytes, with one byte for each speaker tag.

const TAGS: [(&str, &str); 2] = [("[S1]", "\u{1}"), ("[S2]", "\u{2}")];

/// Text with a tag anywhere is taken exactly as it is. Text with none goes to the first speaker.
pub(crate) fn ids(text: &str) -> Vec<u32> {
    let tagged = TAGS.iter().any(|(tag, _)| text.contains(tag));
    let text = if tagged { text.to_owned() } else { format!("[S1] {text}") };
    TAGS.iter().fold(text, |text, (tag, byte)| text.replace(tag, byte)).bytes().map(u32::from).collect()
}

#[cfg(test)]
mod tests {
    use super::ids;

    #[test]
    fn a_tagged_prompt_is_not_edited() {
        assert_eq!(ids(" a?[S2]é "), [32, 97, 63, 2, 0xc3, 0xa9, 32]);
    }

    #[test]
    fn an_untagged_prompt_gains_only_the_first_tag() {
        assert_eq!(ids("Hi"), [1, 32, 72, 105]);
    }
}
