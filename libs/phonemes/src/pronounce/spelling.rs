//! The sounds each letter can stand for. Shared with the build script, which aligns the lexicon with it.

/// Stress marks by level: none, secondary, primary.
pub(crate) const STRESS_MARKS: [&str; 3] = ["", "ˌ", "ˈ"];

/// The sounds of a lower-case letter, in the order alignment tries them; `""` is a silent letter.
///
/// An aligned letter is one byte: its index here times three, plus its stress level.
#[rustfmt::skip]
pub(crate) fn sounds_of(letter: u8) -> &'static [&'static str] {
    match letter {
        b'a' => &["ɑː", "ɔː", "ɛː", "a", "æ", "A", "ə", "ɑ", "ɒ", "ɔ", "ɛ", "ɪ", "ᵻ", "iː", "I", "W", "Q", "O", "", "Aə"],
        b'e' => &["iː", "ɜː", "ɛː", "ɛ", "ɪ", "ə", "i", "ᵻ", "ɜ", "A", "I", "j", "ɒ", "ɑ", "", "ɪə"],
        b'i' => &["iː", "ɜː", "ɪ", "I", "i", "ə", "ᵻ", "ɜ", "j", "", "Iə", "ɪə"],
        b'o' => &["ɔː", "uː", "ɜː", "ɒ", "Q", "O", "ə", "ɑ", "ɔ", "ʌ", "ʊ", "u", "W", "Y", "ɜ", "", "wʌ", "wɑː", "wɑ"],
        b'u' => &["juː", "uː", "ɜː", "ju", "jʊ", "jə", "ʌ", "u", "ʊ", "ə", "ɜ", "w", "ɪ", "", "jʊə", "ʊə", "əw", "jəw"],
        b'y' => &["iː", "ɜː", "i", "ɪ", "I", "j", "ə", "ɜ", "", "Iə"],
        b'b' => &["b", ""],
        b'c' => &["k", "s", "ʧ", "ʃ", ""],
        b'd' => &["d", "t", "ʤ", "ɾ", ""],
        b'f' => &["f", ""],
        b'g' => &["ɡ", "ʤ", "ʒ", "f", ""],
        b'h' => &["h", ""],
        b'j' => &["ʤ", "j", "h", "ʒ"],
        b'k' => &["k", ""],
        b'l' => &["l", "əl", ""],
        b'm' => &["m", "əm", ""],
        b'n' => &["n", "ŋ", "ən", "", "nj"],
        b'p' => &["p", "f", ""],
        b'q' => &["k"],
        b'r' => &["ɹ", "", "əɹ", "ə"],
        b's' => &["s", "z", "ʃ", "ʒ", ""],
        b't' => &["t", "θ", "ð", "ʃ", "ʧ", "ɾ", "ʔ", ""],
        b'v' => &["v", ""],
        b'w' => &["w", "uː", "u", "v", ""],
        b'x' => &["ks", "ɡz", "z", "kʃ", ""],
        b'z' => &["z", "s", "ts", "ʒ", ""],
        _ => &[""],
    }
}

/// Whether a phoneme is a vowel.
pub(crate) fn is_vowel(phoneme: char) -> bool {
    matches!(phoneme, 'A' | 'I' | 'O' | 'Q' | 'W' | 'Y' | 'a' | 'i' | 'u')
        || matches!(phoneme, 'æ' | 'ɑ' | 'ɒ' | 'ɔ' | 'ə' | 'ɛ' | 'ɜ' | 'ɪ' | 'ʊ' | 'ʌ' | 'ᵻ' | 'ɐ')
}
