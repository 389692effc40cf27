//! What the context of a heteronym is described by. After a change here, the weights must be learnt again.

use crate::Accent;
use crate::pronounce::{Class, class, is_function_word, lexicon};
use crate::word::Word;

/// How many words on each side are looked at.
const REACH: usize = 12;

pub(super) struct Features {
    /// The nearest words and their classes, which tell parts of speech apart.
    pub grammar: Vec<String>,
    /// The other words around, which tell senses apart.
    pub topic: Vec<String>,
}

/// A word in lower case, or a pause.
struct Token {
    text: String,
    class: Class,
}

impl Features {
    pub(super) fn of(words: &[Word], i: usize, accent: Accent) -> Self {
        let word = &words[i];
        let has_s = super::without_s(&word.text.to_ascii_lowercase()).is_some();
        let mut left: Vec<Token> = Vec::new();
        for at in (i.saturating_sub(REACH)..i).rev() {
            left.extend(pause(&words[at]).into_iter().chain([token(words, at, accent)]));
        }
        let mut right = Vec::from_iter(pause(word));
        for at in (i + 1..words.len()).take(REACH) {
            right.extend([token(words, at, accent)].into_iter().chain(pause(&words[at])));
        }

        let class_at = |side: &[Token], n: usize| side.get(n).map_or(Class::Edge, |token| token.class);
        let text_at = |side: &[Token], n: usize| side.get(n).map_or(".", |token| &token.text).to_owned();
        // The head is the word before any adverbs: the "will" of "will not often record".
        let adverbs = left.iter().take_while(|token| matches!(token.class, Class::Adverb | Class::Not)).count();
        let (head, second) = (role(class_at(&left, adverbs), has_s), class_at(&left, adverbs + 1));
        let (next, then) = (class_at(&right, 0), class_at(&right, 1));
        let mut grammar = vec!["always".to_owned(), format!("form={}", if has_s { "s" } else { "base" })];
        grammar.extend(word.has_acute.then(|| "acute".to_owned()));
        if words.len() == 1 {
            grammar.push("alone".to_owned());
            return Self { grammar, topic: Vec::new() };
        }
        grammar.extend([
            format!("case={}", case(words, i)),
            format!("head={head}"),
            format!("heads={second:?}+{head}"),
            format!("next={next:?}"),
            format!("nexts={next:?}+{then:?}"),
            format!("around={head}+{next:?}"),
            format!("clause={head}+{}+{}", verb_in_clause(&left), verb_in_clause(&right)),
            format!("{}_", text_at(&left, 0)),
            format!("{}__", text_at(&left, 1)),
            format!("_{}", text_at(&right, 0)),
            format!("__{}", text_at(&right, 1)),
            format!("{}_{}", text_at(&left, 0), text_at(&right, 0)),
            format!("{}+{}_", text_at(&left, 1), text_at(&left, 0)),
        ]);
        let is_past = |token: &Token| token.class == Class::Past || ["was", "were", "had"].contains(&&*token.text);
        grammar.extend(left.iter().chain(&right).any(is_past).then(|| "past".to_owned()));
        grammar.extend((adverbs > 0).then(|| format!("adverb={head}")));
        if matches!(class_at(&left, adverbs), Class::Conjunction | Class::Comma) {
            // "to collect and record": the word before the one that it is joined to.
            grammar.push(format!("joined={}", role(class_at(&left, adverbs + 2), has_s)));
        }
        let content = left.iter().chain(&right).filter(|token| token.text.len() > 2 && !is_function_word(&token.text));
        let mut topic: Vec<String> =
            content.map(|token| format!("~{}", super::without_s(&token.text).unwrap_or(&token.text))).collect();
        topic.sort();
        topic.dedup();
        Self { grammar, topic }
    }
}

fn token(words: &[Word], i: usize, accent: Accent) -> Token {
    let text = words[i].text.to_ascii_lowercase();
    let has = |ending| lexicon::find(&format!("{text}{ending}"), accent).is_some();
    let class = match class(&text) {
        _ if words[i].is_spelled() && text != "i" => Class::Name,
        Class::Noun | Class::Plural | Class::Adjective | Class::Modal if is_capitalised(words, i) => Class::Name,
        Class::Noun if has("ness") && has("ly") => Class::Adjective,
        class => class,
    };
    Token { text, class }
}

fn pause(word: &Word) -> Option<Token> {
    let class = if word.mark? == ',' { Class::Comma } else { Class::Edge };
    Some(Token { text: if class == Class::Comma { "," } else { "." }.to_owned(), class })
}

/// Whether a word has a capital that does not just open the sentence.
fn is_capitalised(words: &[Word], i: usize) -> bool {
    i > 0 && words.get(i).is_some_and(|word| word.text.starts_with(|c: char| c.is_ascii_uppercase()))
}

fn case(words: &[Word], i: usize) -> &'static str {
    let in_title = || is_capitalised(words, i + 1) || is_capitalised(words, i.saturating_sub(1));
    match i {
        0 => "first",
        _ if !is_capitalised(words, i) => "lower",
        _ if in_title() => "title",
        _ => "capital",
    }
}

/// What a word of this class is to a verb after it. Agreement is settled here, so that "record" and "records" share
/// their weights.
fn role(class: Class, has_s: bool) -> String {
    use Class::*;
    match (class, has_s) {
        (PluralSubject, false) | (SingularSubject | It | Indefinite, true) => "Subject".to_owned(),
        (Plural, false) | (Noun | Name, true) => "AgreeingNoun".to_owned(),
        (PluralDeterminer, false) | (SingularDeterminer, true) => "AgreeingDeterminer".to_owned(),
        (To | Modal | Causative, true) => format!("{Preposition:?}"),
        (Plural, true) => format!("{Noun:?}"),
        (PluralDeterminer, true) => format!("{SingularDeterminer:?}"),
        _ => format!("{class:?}"),
    }
}

/// The kind of the nearest verb on one side, within the clause.
fn verb_in_clause(side: &[Token]) -> &'static str {
    use Class::*;
    let mut clause = side.iter().take_while(|token| !matches!(token.class, Edge | Subordinator | Relative | That));
    let verb = clause.find_map(|token| match token.class {
        Be | Have | Modal | Linking => Some("auxiliary"),
        Past => Some("past"),
        _ => None,
    });
    verb.unwrap_or("none")
}
