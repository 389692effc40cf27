//! Whether capitals are letters to spell, a word to say, or several words.

use super::cursor::{Cursor, is_capital, is_letter};
use crate::Accent;
use crate::pronounce::{is_function_word, is_known, is_ordinary, lexicon};
use crate::word::split_plural;

/// Read letter by letter in capitals, although they spell a word.
const INITIALISMS: [&str; 15] =
    ["est", "cet", "ist", "id", "ai", "la", "os", "ide", "eta", "ira", "sos", "er", "un", "io", "ieee"];
/// Likewise, unless the text around them is in capitals too.
const WORDS_OR_INITIALISMS: [&str; 10] = ["us", "it", "who", "am", "ad", "led", "sat", "ups", "pa", "ma"];
/// Read letter by letter in any case, although they could be said.
#[rustfmt::skip]
const ALWAYS_SPELLED: [&str; 30] = [
    "io", "ai", "uk", "eu", "api", "url", "usb", "edu", "www", "usa", "ceo", "cia", "hiv", "irs", "diy", "ny", "nyc",
    "iq", "ui", "uv", "vip", "suv", "ufo", "uae", "ucla", "usda", "fyi", "imo", "gop", "ac",
];
/// How far to look past punctuation and digits for the next word.
const REACH: usize = 12;

pub(crate) fn are_all(word: &str) -> bool {
    !word.contains(|c: char| c.is_ascii_lowercase())
}

/// Whether a word next to the text between `start` and `end` is an ordinary one in capitals.
pub(crate) fn is_shouted(start: Cursor, end: Cursor, accent: Accent) -> bool {
    let is_gap = |c| !is_letter(c) && c != '\n';
    let behind = start.behind().char_indices().rev().take(REACH).find(|&(_, c)| !is_gap(c));
    let before = behind
        .filter(|&(_, c)| is_letter(c))
        .map_or("", |(i, _)| Cursor::at_end(&start.behind()[..=i]).previous_word());
    let ahead = end.rest().char_indices().take(REACH).find(|&(_, c)| !is_gap(c));
    let after = ahead.map_or("", |(i, _)| Cursor::new(&end.rest()[i..]).next_word());
    [(before, start.previous_word()), (after, end.next_word())].into_iter().any(|(near, adjacent)| {
        let lower = near.to_ascii_lowercase();
        let is_word = || {
            // A list of acronyms has commas in it.
            let is_doubtful = WORDS_OR_INITIALISMS.contains(&&*lower)
                || !is_ordinary(&lower, accent)
                || lexicon::find(near, accent).is_some();
            !INITIALISMS.contains(&&*lower) && is_known(&lower, accent) && (!adjacent.is_empty() || !is_doubtful)
        };
        near.len() > 1 && are_all(near) && is_word()
    })
}

/// A word in capitals that is among others, in lower case if it is one that we know.
pub(crate) fn shouted(word: &str, previous: &str, accent: Accent) -> Option<String> {
    let lower = word.to_ascii_lowercase();
    let is_letters =
        INITIALISMS.contains(&&*lower) || ALWAYS_SPELLED.contains(&&*lower) || (word == "US" && previous == "THE");
    (word.len() > 1 && !is_letters && is_known(&lower, accent)).then_some(lower)
}

/// A word on its own, split at changes of case. In the result, a word in capitals is to be spelled.
pub(crate) fn name(word: &str, accent: Accent) -> String {
    let is_mixed = word[1..].contains(is_capital) && !are_all(word);
    let is_gaelic = word.starts_with("Mc") || word.as_bytes().get(1) == Some(&b'\'');
    if !is_mixed || is_gaelic || lexicon::find(word, accent).is_some() {
        return spelled_or_spoken(word, accent);
    }
    let letters = word.as_bytes();
    if letters.len() == 3 && letters[0].is_ascii_uppercase() && letters[2].is_ascii_uppercase() {
        // "IoT", "PoC".
        return word.to_ascii_uppercase();
    }
    let mut parts = Vec::new();
    let mut start = 0;
    for i in 1..letters.len() {
        // "HTMLParser" splits before the "P"; "PDFs" does not split.
        let starts_word = letters.get(i + 1).is_some_and(u8::is_ascii_lowercase) && &letters[i + 1..] != b"s";
        if letters[i].is_ascii_uppercase()
            && letters[i - 1] != b'\''
            && (letters[i - 1].is_ascii_lowercase() || starts_word)
        {
            parts.push(spelled_or_spoken(&word[start..i], accent));
            start = i;
        }
    }
    parts.push(spelled_or_spoken(&word[start..], accent));
    parts.join(" ")
}

fn spelled_or_spoken(word: &str, accent: Accent) -> String {
    let (stem, suffix) = split_plural(word);
    let lower = stem.to_ascii_lowercase();
    let spelled = || stem.to_ascii_uppercase() + suffix;
    if !stem.chars().all(is_letter) {
        return if are_all(word) { word.to_ascii_lowercase() } else { word.to_owned() };
    }
    let has_vowel = lower.contains(is_vowel_letter);
    if !are_all(stem) {
        let one = lower.strip_suffix('s').filter(|one| one.len() > 2 && ALWAYS_SPELLED.contains(one));
        let is_unsayable = !has_vowel || (word == lower && word.len() < 6 && !has_english_ends(word));
        // "gzip".
        let is_letter_and_word = || has_vowel && word.len() > 3 && lexicon::find(&word[1..], accent).is_some();
        return match one {
            Some(one) => one.to_ascii_uppercase() + "s",
            None if ALWAYS_SPELLED.contains(&&*lower) || (lower.len() == 1 && lower != "a") => spelled(),
            None if !is_unsayable || is_known(word, accent) => word.to_owned(),
            None if is_letter_and_word() => format!("{} {}", word[..1].to_ascii_uppercase(), &word[1..]),
            None => spelled(),
        };
    }
    let is_word = match stem.len() {
        1 => false,
        _ if [&INITIALISMS[..], &WORDS_OR_INITIALISMS, &ALWAYS_SPELLED].iter().any(|all| all.contains(&&*lower)) => {
            false
        }
        2 => is_function_word(&lower) || ["ok", "go", "hi", "oh"].contains(&lower.as_str()),
        _ if !has_vowel => {
            ["shh", "hmm", "psst"].iter().any(|sound| lower.starts_with(sound)) && is_known(&lower, accent)
        }
        3 => lexicon::find(&lower, accent).is_some(),
        _ => is_known(&lower, accent) || lexicon::find(stem, accent).is_some() || is_pronounceable(&lower),
    };
    if is_word { lower + suffix } else { spelled() }
}

fn is_vowel_letter(c: char) -> bool {
    "aeiouy".contains(c)
}

/// Whether an unknown word in capitals alternates vowels and consonants enough to be said as a word.
fn is_pronounceable(lower: &str) -> bool {
    let shape: String = lower.chars().map(|c| if is_vowel_letter(c) { 'v' } else { 'c' }).collect();
    match shape.len() {
        ..=4 => ["cvcv", "cvvc", "vcvc"].contains(&shape.as_str()),
        5 => !shape.contains("vvv") && has_english_ends(lower),
        _ => !shape.contains("cccc") && !shape.contains("vvv") && !shape.starts_with("ccc"),
    }
}

/// Whether English words can start and end with the consonants that this one does, as "dna" and "ibm" cannot.
fn has_english_ends(lower: &str) -> bool {
    const ONSETS: &str = "bh bl br ch chr cl cr dh dr dw fl fr gh gl gn gr kh kl kn kr kw ph pl pr sc sch scr sh shr \
        sk sl sm sn sp spl spr sq st str sv sw th thr tr ts tw vl wh wr zh";
    const CODAS: &str =
        "ch ck ct dt ft gh ght gn hl hn hr mb mn mp nc nch nd ng nk nt nx nz ph pt sh sk sm sp st tch th tz xt";
    let onset = lower.split(is_vowel_letter).next().unwrap_or("");
    let coda =
        lower.rsplit(is_vowel_letter).next().unwrap_or("").trim_start_matches(['l', 'r', 'w']).trim_end_matches('s');
    let is_single = |cluster: &str| cluster.bytes().all(|letter| letter == cluster.as_bytes()[0]);
    (onset.len() < 2 || ONSETS.split(' ').any(|known| known == onset))
        && (is_single(coda) || CODAS.split(' ').any(|known| known == coda))
}
