//! The languages of Whisper's tokens.

use std::fmt;
use std::str::FromStr;

use ggml_common::Error;

/// Codes and names, in the order of their tokens. Cantonese came with large-v3.
const LANGUAGES: &str = "\
    en:english, zh:chinese, de:german, es:spanish, ru:russian, ko:korean, fr:french, ja:japanese, pt:portuguese, \
    tr:turkish, pl:polish, ca:catalan, nl:dutch, ar:arabic, sv:swedish, it:italian, id:indonesian, hi:hindi, \
    fi:finnish, vi:vietnamese, he:hebrew, uk:ukrainian, el:greek, ms:malay, cs:czech, ro:romanian, da:danish, \
    hu:hungarian, ta:tamil, no:norwegian, th:thai, ur:urdu, hr:croatian, bg:bulgarian, lt:lithuanian, la:latin, \
    mi:maori, ml:malayalam, cy:welsh, sk:slovak, te:telugu, fa:persian, lv:latvian, bn:bengali, sr:serbian, \
    az:azerbaijani, sl:slovenian, kn:kannada, et:estonian, mk:macedonian, br:breton, eu:basque, is:icelandic, \
    hy:armenian, ne:nepali, mn:mongolian, bs:bosnian, kk:kazakh, sq:albanian, sw:swahili, gl:galician, mr:marathi, \
    pa:punjabi, si:sinhala, km:khmer, sn:shona, yo:yoruba, so:somali, af:afrikaans, oc:occitan, ka:georgian, \
    be:belarusian, tg:tajik, sd:sindhi, gu:gujarati, am:amharic, yi:yiddish, lo:lao, uz:uzbek, fo:faroese, \
    ht:haitian creole, ps:pashto, tk:turkmen, nn:nynorsk, mt:maltese, sa:sanskrit, lb:luxembourgish, my:myanmar, \
    bo:tibetan, tl:tagalog, mg:malagasy, as:assamese, tt:tatar, haw:hawaiian, ln:lingala, ha:hausa, ba:bashkir, \
    jw:javanese, su:sundanese, yue:cantonese";

/// A language that Whisper has a token for. It parses from a code such as `de`, or a name such as `German`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Language {
    pub(crate) index: usize,
    code: &'static str,
    name: &'static str,
}

impl Language {
    /// The only one of the models whose names end in `.en`.
    pub const ENGLISH: Self = Self { index: 0, code: "en", name: "english" };

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let entries = LANGUAGES.split(", ").filter_map(|entry| entry.split_once(':'));
        entries.enumerate().map(|(index, (code, name))| Self { index, code, name })
    }

    /// Whisper's code, which for most is that of ISO 639-1.
    pub fn code(self) -> &'static str {
        self.code
    }

    /// Its English name, in lower case.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether spaces divide its words.
    pub(crate) fn has_spaces(self) -> bool {
        !["zh", "ja", "th", "lo", "my", "yue"].contains(&self.code)
    }
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_meant = |known: &Self| [known.code, known.name].iter().any(|own| own.eq_ignore_ascii_case(text.trim()));
        Self::all().find(is_meant).ok_or_else(|| {
            let codes = Self::all().map(Self::code).collect::<Vec<_>>().join(" ");
            Error::Request(format!("Whisper has no language \"{text:.40}\"; its codes are {codes}"))
        })
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.code)
    }
}
