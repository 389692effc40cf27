//! What is known of a voice before it is heard.

use std::fmt;

/// A voice's accent and sex. It displays as, for example, "British English, female".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VoiceInfo {
    /// Such as "American English" or "Spanish".
    pub accent: Option<String>,
    /// Such as "female".
    pub sex: Option<&'static str>,
    /// Whether its language is one whose text cannot be read.
    pub is_foreign: bool,
}

impl VoiceInfo {
    /// For models. Only accents of English can be read.
    pub fn new(accent: impl Into<String>, sex: Option<&'static str>) -> Self {
        let accent = accent.into();
        Self { is_foreign: !accent.ends_with("English"), accent: Some(accent), sex }
    }
}

impl fmt::Display for VoiceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [self.accent.as_deref(), self.sex, self.is_foreign.then_some("but only English text can be read")];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
