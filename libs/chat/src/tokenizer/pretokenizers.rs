//! The ways to cut words for byte-level BPE, under the names that `tokenizer.ggml.pre` has for them.
//!
//! Where llama.cpp only rewrites a model's pattern for its own engine, the model's spelling is kept, so that a folder's
//! can be recognised. A line break is always an escape.

pub(super) struct PreTokenizer {
    /// The first is the one that is written.
    pub names: &'static [&'static str],
    /// Each cuts the pieces that the one before it left, around its matches.
    pub patterns: &'static [&'static str],
    pub nfc: bool,
    pub ignore_merges: bool,
    /// For a file that does not say.
    pub add_bos: bool,
}

pub(super) const DIGIT: &str = r"\p{N}";
pub(super) const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

/// Joins alternatives, and ends them with those for whitespace that all of tiktoken's descendants share.
macro_rules! words {
    ($($alternative:expr),+ $(,)?) => {
        concat!($($alternative, "|",)+ r"\s*[\r\n]+|\s+(?!\S)|\s+")
    };
}

/// Words that end where lower case turns to upper, each followed by `$suffix`.
macro_rules! camel_case {
    ($suffix:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $suffix,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $suffix,
        )
    };
}

const CL100K: &str =
    words!(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*");
const QWEN2: &str =
    words!(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*");
const QWEN35: &str = words!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+",
    r"\p{N}",
    r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*",
);
const O200K: &str = words!(camel_case!("(?i:'s|'t|'re|'ve|'m|'ll|'d)?"), r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*");
const TEKKEN: &str = words!(camel_case!(""), r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*");
const DEEPSEEK_V3: &str = words!(
    r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"##,
    r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r" ?[\p{P}\p{S}]+[\r\n]*",
);
const HAN_AND_KANA: &str = "[\u{4e00}-\u{9fa5}\u{3040}-\u{309f}\u{30a0}-\u{30ff}]+";
const ASIAN_SCRIPTS: &str = "[\u{4e00}-\u{9fa5}\u{800}-\u{4e00}\u{ac00}-\u{d7ff}]+";
const DEEPSEEK_PUNCTUATION: &str = "\\s?[!-/:-~\u{ff01}-\u{ff0f}\u{ff1a}-\u{ff5e}\u{2018}-\u{201f}\u{3000}-\u{3002}]+";
const DEEPSEEK_CASED_LETTERS: &str = "\\s?[\
    A-Za-zµÀ-ÖØ-öø-ƺƼ-ƿǄ-\u{293}\u{295}-\u{2af}\u{370}-\u{373}\u{376}\u{377}\u{37b}-\u{37d}\u{37f}\u{386}\
    \u{388}-\u{38a}\u{38c}\u{38e}-\u{3a1}\u{3a3}-\u{3f5}\u{3f7}-\u{481}\u{48a}-\u{52f}\u{531}-\u{556}\
    \u{10a0}-\u{10c5}\u{13a0}-\u{13f5}\u{13f8}-\u{13fd}\u{1c90}-\u{1cba}\u{1cbd}-\u{1cbf}\u{1d00}-\u{1d2b}\
    \u{1d6b}-\u{1d77}\u{1d79}-\u{1d9a}\u{1e00}-\u{1f15}\u{1f18}-\u{1f1d}\u{1f20}-\u{1f45}\u{1f48}-\u{1f4d}\
    \u{1f50}-\u{1f57}\u{1f59}\u{1f5b}\u{1f5d}\u{1f5f}-\u{1f7d}\u{1f80}-\u{1fb4}\u{1fb6}-\u{1fbc}\u{1fbe}\
    \u{1fc2}-\u{1fc4}\u{1fc6}-\u{1fcc}\u{1fd0}-\u{1fd3}\u{1fd6}-\u{1fdb}\u{1fe0}-\u{1fec}\u{1ff2}-\u{1ff4}\
    \u{1ff6}-\u{1ffc}\u{2102}\u{2107}\u{210a}-\u{2113}\u{2115}\u{2119}-\u{211d}\u{2124}\u{2126}\u{2128}\
    \u{212a}-\u{212d}\u{212f}-\u{2134}\u{2139}\u{213c}-\u{213f}\u{2145}-\u{2149}\u{214e}\u{2183}\u{2184}\
    \u{2c00}-\u{2c7b}\u{2c7e}-\u{2ce4}\u{2ceb}-\u{2cee}\u{2cf2}\u{2cf3}\u{a640}-\u{a66d}\u{a680}-\u{a69b}\
    \u{a722}-\u{a76f}\u{a771}-\u{a787}\u{a78b}-\u{a78e}\u{ab70}-\u{abbf}\u{fb00}-\u{fb06}\u{fb13}-\u{fb17}\
    \u{ff21}-\u{ff3a}\u{ff41}-\u{ff5a}\u{10400}-\u{1044f}\u{104b0}-\u{104d3}\u{104d8}-\u{104fb}\u{10c80}-\u{10cb2}\
    \u{10cc0}-\u{10cf2}\u{118a0}-\u{118df}\u{1e900}-\u{1e943}]+";

const fn plain(names: &'static [&'static str], patterns: &'static [&'static str]) -> PreTokenizer {
    PreTokenizer { names, patterns, nfc: false, ignore_merges: false, add_bos: false }
}

pub(super) static ALL: &[PreTokenizer] = &[
    plain(&["gpt-2", "phi-2", "mpt", "olmo"], &[GPT2]),
    plain(&["smollm", "starcoder", "refact", "command-r"], &[DIGIT, GPT2]),
    PreTokenizer {
        ignore_merges: true,
        add_bos: true,
        ..plain(&["llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral"], &[CL100K])
    },
    plain(&["smaug-bpe", "dbrx"], &[CL100K]),
    PreTokenizer { nfc: true, ..plain(&["qwen2", "deepseek-r1-qwen"], &[QWEN2]) },
    plain(&["qwen35"], &[QWEN35]),
    plain(&["gpt-4o", "llama4"], &[O200K]),
    PreTokenizer { ignore_merges: true, add_bos: true, ..plain(&["tekken"], &[TEKKEN]) },
    plain(
        &["deepseek-llm"],
        &[r"[\r\n]", DEEPSEEK_CASED_LETTERS, DEEPSEEK_PUNCTUATION, r"\s+$", ASIAN_SCRIPTS, r"\p{N}+"],
    ),
    plain(&["deepseek-coder"], &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", ASIAN_SCRIPTS, DIGIT]),
    plain(&["deepseek-v3"], &[r"\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK_V3]),
    plain(&["falcon"], &[r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9][0-9][0-9]"]),
];

pub(super) fn named(name: &str) -> Result<&'static PreTokenizer, String> {
    ALL.iter()
        .find(|known| known.names.contains(&name))
        .ok_or_else(|| format!("the pre-tokeniser {name:?} is not supported; {}", supported()))
}

/// The end of an error.
pub(super) fn supported() -> String {
    let names: Vec<_> = ALL.iter().flat_map(|known| known.names).copied().collect();
    format!("the supported ones are {}", names.join(", "))
}
