//! Pronunciations that the writer gives, and where each word was written.

use ggml_phonemes::{Accent, Given, Notation, Phonemizer, Sentence};

fn say(text: &str, given: &[(&str, Given)]) -> Vec<Sentence> {
    let span = |word: &str| text.find(word).map(|at| at..at + word.len()).unwrap();
    let given: Vec<_> = given.iter().map(|&(word, given)| (span(word), given)).collect();
    Phonemizer::new(Accent::American).phonemize_with(text, &given).sentences
}

#[test]
fn phonemes_of_either_notation_serve_both() {
    for phonemes in ["ʤˈAn", "dʒˈe\u{200d}ɪn"] {
        let [sentence] = &say("Dr. 简's dog, 简!", &[("简", Given::Phonemes(phonemes))])[..] else { panic!() };
        assert!(sentence.espeak_ipa().contains(" dʒˈeɪnz ") && sentence.misaki().contains(" ʤˈAnz "), "{sentence:?}");
        assert!(sentence.text().starts_with("Doctor 简's dog"), "{sentence:?}");
    }
    assert_eq!(say("the SQL.", &[("SQL", Given::Phonemes("ˈɛs kju"))])[0].misaki(), "ði ˈɛs kju.");
    let long = "a".repeat(1000);
    let pieces: Vec<_> = say("x", &[("x", Given::Phonemes(&long))]).iter().map(Sentence::espeak_ipa).collect();
    assert!(pieces.iter().all(|piece| piece.len() <= 400) && pieces.concat().replace(' ', "") == long);
}

#[test]
fn a_respelling_is_read_in_the_word_s_place() {
    let given = [("nginx", Given::Respelling("engine X")), ("Cairo", Given::Respelling("CARE-oh"))];
    assert_eq!(say("Use nginx in Cairo.", &given)[0].text(), "Use engine X in care oh.");
}

#[test]
fn sentences_and_words_know_where_they_were_written() {
    let text = " “It’s $4.50,” said nginx. (Café time?) 🎉 ";
    let sentences = say(text, &[("nginx", Given::Respelling("engine X"))]);
    let written: Vec<_> = sentences.iter().map(|sentence| &text[sentence.written()]).collect();
    assert_eq!(written, ["“It’s $4.50,” said nginx.", "(Café time?) 🎉"]);
    for notation in [Notation::Espeak, Notation::Misaki] {
        let (phonemes, words) = sentences[0].aligned(notation);
        let symbols =
            |index: usize| String::from_iter(&phonemes.chars().collect::<Vec<_>>()[words[index].symbols.clone()]);
        assert_eq!(
            words.iter().map(|word| &text[word.written.clone()]).collect::<Vec<_>>(),
            ["It’s", "$4.50", "said", "nginx"]
        );
        assert!(symbols(1).starts_with('f') && symbols(1).ends_with("nts") && symbols(2) == "sˈɛd", "{phonemes}");
    }
}
