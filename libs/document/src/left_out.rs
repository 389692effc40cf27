//! What a reader passes over.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Omission {
    FrontMatter,
    Comment,
    FootnoteMark,
    Image,
    Code,
    Navigation,
    ExtraPage,
}

/// In the order of [`Omission`].
const NAMES: [&str; 7] =
    ["front matter block", "comment", "footnote mark", "image", "code block", "navigation menu", "non-linear page"];

/// Counts the parts of a document that are not read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeftOut([usize; NAMES.len()]);

impl LeftOut {
    pub(crate) fn count(&mut self, omission: Omission) {
        self.0[omission as usize] += 1;
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }

    pub(crate) fn warning(self) -> Option<String> {
        let counted = NAMES.iter().zip(self.0).filter(|&(_, count)| count > 0);
        let parts: Vec<_> =
            counted.map(|(name, count)| format!("{count} {name}{}", if count == 1 { "" } else { "s" })).collect();
        (!parts.is_empty()).then(|| format!("passed over {}", parts.join(", ")))
    }
}
