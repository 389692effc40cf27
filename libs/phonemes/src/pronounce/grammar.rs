//! What kind of word a word is, and whether it is stressed.

use std::collections::HashMap;
use std::sync::LazyLock;

#[rustfmt::skip]
const UNSTRESSED: &[&str] = &[
    "a", "an", "the", "and", "or", "if", "as", "than", "that", "this", "these", "those", "when", "what",
    "at", "by", "for", "from", "in", "of", "to", "with", "through", "there",
    "i", "you", "he", "she", "it", "we", "they", "my", "your", "his", "her", "its", "their",
    "am", "is", "are", "was", "were", "be", "has", "have", "had", "will", "would", "can", "could",
];
#[rustfmt::skip]
const HALF_STRESSED: &[&str] = &[
    "but", "so", "not", "while", "where", "which", "who", "whose", "how", "why", "some", "any",
    "on", "into", "onto", "up", "upon", "over", "under", "about", "before", "between",
    "me", "him", "us", "them", "our", "been", "being", "having", "shall", "should", "might",
];
/// Function words that keep their stress.
const STRESSED: &[&str] = &["then", "however", "after", "do", "did", "please", "no", "yes", "now", "here"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stress {
    None,
    Half,
    Full,
}

/// How much stress a lower-case word takes inside a clause. "We're" is like "we".
pub(crate) fn stress(word: &str) -> Stress {
    let stem = word.split_once('\'').filter(|(_, ending)| *ending != "t").map_or(word, |(stem, _)| stem);
    if UNSTRESSED.contains(&stem) || word.starts_with('\'') {
        Stress::None
    } else if HALF_STRESSED.contains(&stem) {
        Stress::Half
    } else {
        Stress::Full
    }
}

/// Whether a word is an article, pronoun, preposition or the like, and so not a name.
pub(crate) fn is_function_word(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    stress(&word) != Stress::Full || STRESSED.contains(&word.as_str())
}

/// A part of speech, as far as a word shows it alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Article,
    Possessive,
    Her,
    That,
    SingularDeterminer,
    PluralDeterminer,
    Quantifier,
    /// The subject of a verb without "-s".
    PluralSubject,
    SingularSubject,
    It,
    Indefinite,
    Object,
    Relative,
    Question,
    Modal,
    Not,
    Be,
    Have,
    /// A verb that takes an infinitive without "to".
    Causative,
    /// A verb that takes an adjective.
    Linking,
    To,
    Of,
    Preposition,
    Particle,
    Conjunction,
    Subordinator,
    Degree,
    Adverb,
    Number,
    Past,
    Gerund,
    Plural,
    Adjective,
    Noun,
    Name,
    /// A pause, or either end of the sentence.
    Comma,
    Edge,
}

#[rustfmt::skip]
const LISTED: &[(Class, &str)] = &[
    (Class::Article, "a an the"),
    (Class::Possessive, "my your his its our their whose thy"),
    (Class::Her, "her"),
    (Class::That, "that"),
    (Class::SingularDeterminer, "this each every another either neither"),
    (Class::PluralDeterminer, "these those many few several both"),
    (Class::Quantifier, "some any no all most more much such other less enough"),
    (Class::PluralSubject, "i you we they"),
    (Class::SingularSubject, "he she"),
    (Class::It, "it"),
    (Class::Indefinite, "nobody somebody anybody everybody someone anyone everyone nothing something anything \
        everything"),
    (Class::Object, "me him us them myself yourself himself herself itself ourselves yourselves themselves"),
    (Class::Relative, "who which"),
    (Class::Question, "what how why where whom whether whatever"),
    (Class::Modal, "will would can could shall should may might must cannot do does did please let's gonna wanna"),
    (Class::Not, "not never"),
    (Class::Be, "am is are was were be been being isn't aren't wasn't weren't"),
    (Class::Have, "have has had having haven't hasn't hadn't"),
    (Class::Causative, "help helps helped helping let lets letting"),
    (Class::Linking, "seem seems seemed become becomes became remain remains remained feel feels felt stay stays \
        stayed looks looked get gets got getting"),
    (Class::To, "to"),
    (Class::Of, "of"),
    (Class::Preposition, "in on at by for from with without within into onto upon about against among between \
        through throughout during under over across along around behind beyond near toward towards via per despite \
        like than as after before until since above below beside"),
    (Class::Particle, "up down out off away back together apart"),
    (Class::Conjunction, "and or but nor"),
    (Class::Subordinator, "if when while because although though unless whereas once whenever"),
    (Class::Degree, "very too so quite rather extremely fairly"),
    (Class::Adverb, "also often always sometimes usually still just then now here there again already even ever \
        seldom soon thus therefore however instead later further well alone today yesterday tomorrow tonight yet \
        almost perhaps meanwhile otherwise nevertheless moreover furthermore maybe"),
    (Class::Number, "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen \
        sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand \
        million billion"),
    (Class::Past, "said went took made gave came saw knew found told began wrote brought kept held stood heard met \
        ran paid sat spoke led grew lost fell sent built drew broke spent rose drove bought wore chose won sold \
        caught taught thought left taken given seen known shown written done gone born"),
    (Class::Plural, "people children men women police others data media"),
    (Class::Noun, "family supply assembly thing king ring spring string morning evening speed need seed bed news"),
];

/// The class of a word in lower case, from a list or else from its ending.
pub(crate) fn class(word: &str) -> Class {
    static CLASSES: LazyLock<HashMap<&str, Class>> =
        LazyLock::new(|| LISTED.iter().flat_map(|&(class, words)| words.split(' ').map(move |w| (w, class))).collect());
    if let Some(&class) = CLASSES.get(word) {
        return class;
    }
    let ends_in = |endings: &[&str]| endings.iter().any(|end| word.len() > end.len() + 1 && word.ends_with(end));
    match word.rsplit_once('\'') {
        Some((_, "t" | "ll" | "d")) => Class::Modal,
        Some((_, "ve")) => Class::Have,
        Some((stem, "s" | "re" | "m")) if is_function_word(stem) => Class::Be,
        Some((_, "s")) => Class::Possessive,
        _ if ends_in(&["ly"]) => Class::Adverb,
        _ if ends_in(&["ed"]) => Class::Past,
        _ if ends_in(&["ing"]) => Class::Gerund,
        _ if ends_in(&["al", "ive", "ous", "ic", "ble", "ful", "less", "ary", "ish", "est"]) => Class::Adjective,
        _ if ends_in(&["s"]) && !ends_in(&["ss", "us", "is"]) => Class::Plural,
        _ => Class::Noun,
    }
}
