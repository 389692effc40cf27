//! misaki's notation to the IPA that espeak-ng writes, which is what Piper's voices were trained on.

use crate::Accent;
use crate::pronounce::{Stress, is_vowel, stress};
use crate::word::Word;

/// The IPA of each word of a sentence, given its phonemes.
pub(crate) fn transcribe(words: &[Word], phonemes: &[String], accent: Accent) -> Vec<String> {
    let mut ipa: Vec<String> = Vec::with_capacity(words.len());
    let mut clause_start = 0;
    for (i, word) in words.iter().enumerate() {
        let next = phonemes.get(i + 1).filter(|_| word.mark.is_none());
        let following = match next {
            None => Following::Pause,
            Some(next) if next.trim_start_matches(['ˈ', 'ˌ']).starts_with(is_vowel) => Following::Vowel,
            Some(_) => Following::Consonant,
        };
        ipa.push(transcribe_word(word, &phonemes[i], following, accent));
        if next.is_none() {
            // Every clause has a main stress, even "It is."
            if !ipa[clause_start..].iter().any(|word| word.contains('ˈ')) {
                ipa[i] = restress(&ipa[i], "ˈ");
            }
            clause_start = i + 1;
        }
    }
    ipa
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Following {
    Consonant,
    Vowel,
    Pause,
}

fn transcribe_word(word: &Word, phonemes: &str, following: Following, accent: Accent) -> String {
    let is_letters = word.is_spelled() && word.text != "I";
    let spelling = if is_letters { word.text.clone() } else { word.text.to_ascii_lowercase() };
    let mut ipa = match (special_form(&spelling, following, accent), accent) {
        (Some(ipa), _) => ipa.to_owned(),
        (None, Accent::British) => british(&spelling, phonemes),
        (None, Accent::American) => american(phonemes),
    };
    if ipa.starts_with('ɪ') && ["ex", "en", "em"].iter().any(|prefix| spelling.starts_with(prefix)) {
        ipa = ipa.replacen('ɪ', "ɛ", 1);
    }
    let has_silent_r = spelling.ends_with(['r', 'R']) || spelling.ends_with("re");
    if following == Following::Vowel && spelling != "a" && takes_linking_r(&ipa, has_silent_r, accent) {
        ipa.push('ɹ');
    }
    let is_emphatic = following == Following::Pause && STRESSED_AT_END.contains(&spelling.as_str());
    match stress(&spelling) {
        _ if is_emphatic => restress(&ipa, "ˈ"),
        Stress::None => ipa.replace(['ˈ', 'ˌ'], ""),
        Stress::Half => restress(&ipa, "ˌ"),
        Stress::Full if !ipa.contains('ˈ') => restress(&ipa, "ˈ"),
        Stress::Full => ipa,
    }
}

/// Function words that take the main stress at the end of a clause.
#[rustfmt::skip]
const STRESSED_AT_END: &[&str] = &[
    "this", "that", "these", "those", "what", "when", "where", "which", "who", "how", "why", "not", "so", "some", "any",
    "in", "on", "up", "over", "under", "about", "before", "between", "through", "by", "while", "there",
    "am", "is", "are", "was", "were", "be", "been", "being", "has", "have", "had", "will", "would", "can", "could",
    "shall", "should", "might",
];

/// Weak forms, and frequent words on which espeak-ng and the lexicon disagree.
fn special_form(word: &str, following: Following, accent: Accent) -> Option<&'static str> {
    Some(match (word, following, accent) {
        ("a", Following::Pause, _) => "eɪ",
        ("a", ..) => "ɐ",
        ("an", Following::Vowel, _) => "ɐn",
        ("the", Following::Vowel, _) => "ðɪ",
        ("the", ..) => "ðə",
        ("to", Following::Consonant, _) => "tə",
        ("to", Following::Vowel, _) => "tʊ",
        ("into", ..) => "ˌɪntʊ",
        ("than", ..) => "ðɐn",
        ("has", Following::Consonant | Following::Vowel, _) => "hɐz",
        ("with", ..) => "wɪð",
        ("hm" | "hmm" | "hmmm", ..) => "hˈəm",
        ("one", _, Accent::British) => "wˈɒn",
        _ => return None,
    })
}

fn takes_linking_r(ipa: &str, has_silent_r: bool, accent: Accent) -> bool {
    match accent {
        Accent::British => ipa.ends_with(['ə', 'ɐ']) || (has_silent_r && ipa.ends_with('ː')),
        Accent::American => ipa.ends_with('ɚ') || ipa.ends_with("ɜː"),
    }
}

/// Leaves one stress mark, `mark`, on the most stressed vowel.
fn restress(ipa: &str, mark: &str) -> String {
    let vowel = || ipa.find(|c| is_vowel(c) || "eoɚ".contains(c));
    let Some(at) = ipa.find('ˈ').or_else(|| ipa.rfind('ˌ')).or_else(vowel) else { return ipa.to_owned() };
    let plain = |part: &str| part.replace(['ˈ', 'ˌ'], "");
    format!("{}{mark}{}", plain(&ipa[..at]), plain(&ipa[at..]))
}

fn british(spelling: &str, phonemes: &str) -> String {
    let mut ipa = phonemes.replace("ɛː", "eə").replace("ɪə", "iə").replace("nk", "ŋk");
    if !ipa.contains("jʊə") {
        ipa = ipa.replace("jʊ", "juː");
    }
    // espeak-ng has the short vowel in "ask", "bath" and "dance".
    if !["ar", "al", "ah", "'", "R"].iter().any(|long| spelling.contains(long)) {
        for after in ["s", "f", "θ", "nt", "ns", "nz", "nd", "nʧ", "nʃ", "mp"] {
            ipa = ipa.replace(&format!("ɑː{after}"), &format!("a{after}"));
        }
    }
    if spelling.ends_with('a') && ipa.ends_with('ə') && !ipa.ends_with("iə") {
        ipa.pop();
        ipa.push('ɐ');
    }
    if spelling.starts_with('a') && ipa.starts_with('ə') {
        ipa = ipa.replacen('ə', "ɐ", 1);
    }
    expand(&add_secondary_stress(&add_schwas(&ipa)))
}

/// espeak-ng has no syllabic consonants in British: "special" ends in "əl".
fn add_schwas(phonemes: &str) -> String {
    let mut result = String::new();
    for (i, phoneme) in phonemes.char_indices() {
        let ends_syllable = || !phonemes[i + 1..].starts_with(|c| is_vowel(c) || "ˈˌj".contains(c));
        if matches!(phoneme, 'l' | 'n') && result.ends_with(|c| "pbtdkɡfvθðszʃʒʧʤ".contains(c)) && ends_syllable()
        {
            result.push('ə');
        }
        result.push(phoneme);
    }
    result
}

/// espeak-ng half stresses a full vowel that follows a weak syllable, like the last of "modify".
fn add_secondary_stress(phonemes: &str) -> String {
    let mut result = String::new();
    let mut after_weak_syllable = false;
    for (i, phoneme) in phonemes.char_indices() {
        let ends_diphthong = phoneme == 'ə' && result.ends_with(['e', 'i', 'ʊ']);
        if is_vowel(phoneme) && !ends_diphthong {
            let is_full = "AIQWYaɒɛʌ".contains(phoneme) || phonemes[i + phoneme.len_utf8()..].starts_with('ː');
            if is_full && after_weak_syllable && result.contains('ˈ') && !result.ends_with(['ˈ', 'ˌ']) {
                result.push('ˌ');
            }
            after_weak_syllable = !result.ends_with(['ˈ', 'ˌ']);
        }
        result.push(phoneme);
    }
    result
}

fn american(phonemes: &str) -> String {
    let phonemes: Vec<char> =
        phonemes.replace('ː', "").replace("ɜɹ", "ɜ").replace("əwə", "uə").replace("nk", "ŋk").chars().collect();
    let mut ipa = String::new();
    for (i, &phoneme) in phonemes.iter().enumerate() {
        let is_stressed = ipa.ends_with(['ˈ', 'ˌ']);
        let rest = &phonemes[i + 1..];
        match phoneme {
            'ɹ' if ipa.ends_with('ə') => {
                ipa.pop();
                ipa.push('ɚ');
                ipa.extend(rest.first().filter(|&&c| is_vowel(c) || "ˈˌ".contains(c)).map(|_| 'ɹ'));
            }
            'ə' if i == 0 && rest.first() != Some(&'ɹ') => ipa.push('ɐ'),
            'i' if !is_stressed && phonemes.len() > 2 && matches!(rest, [] | ['z' | 'd'] | ['ə', ..]) => ipa.push('i'),
            'i' | 'u' | 'ɑ' | 'ɔ' | 'ɜ' => ipa.extend([phoneme, 'ː']),
            _ => ipa.push(phoneme),
        }
    }
    expand(&ipa.replace("ʔn", "ʔn\u{329}"))
}

/// Writes out the symbols that misaki abbreviates.
pub(crate) fn expand(phonemes: &str) -> String {
    let mut ipa = String::new();
    for phoneme in phonemes.chars() {
        match phoneme {
            'A' => ipa += "eɪ",
            'I' => ipa += "aɪ",
            'O' => ipa += "oʊ",
            'Q' => ipa += "əʊ",
            'W' => ipa += "aʊ",
            'Y' => ipa += "ɔɪ",
            'ʤ' => ipa += "dʒ",
            'ʧ' => ipa += "tʃ",
            _ => ipa.push(phoneme),
        }
    }
    ipa
}
