//! Sentences, pronunciations and warnings.

use ggml_phonemes::{Accent, Phonemized, Phonemizer};

fn phonemize(text: &str) -> Phonemized {
    Phonemizer::new(Accent::British).phonemize(text)
}

fn sentences(text: &str) -> Vec<String> {
    phonemize(text).sentences.iter().map(|sentence| sentence.text().to_owned()).collect()
}

fn ipa(text: &str) -> String {
    phonemize(text).sentences[0].espeak_ipa()
}

#[test]
fn sentences_end_where_a_reader_stops() {
    assert_eq!(
        sentences("Dr. Lee paid 3.5 in the U.S. today. Why?"),
        ["Doctor Lee paid three point five in the U S today.", "Why?"]
    );
    assert_eq!(sentences("We left at 5 p.m. It rained."), ["We left at five P M.", "It rained."]);
    assert_eq!(sentences("\"Why?\" she asked."), ["Why? she asked."]);
    assert_eq!(sentences("Title\n\nOne line\nwraps."), ["Title", "One line wraps."]);
    assert!(sentences(" ... \n").is_empty());
}

#[test]
fn an_abbreviation_s_dot_ends_a_sentence_only_before_a_new_one() {
    for (text, count) in [
        ("Stir in 3 tsp. sugar and 1 lb. of plums.", 1),
        ("He is 6 ft. 2 in. tall.", 1),
        ("It weighs 9 lbs. Porters carry it.", 2),
        ("Pack socks, hats, etc. Anna has the tent.", 2),
        ("Take vitamin C. Doctors agree.", 2),
        ("Ask John C. Baker about it.", 1),
        ("They left the U.S. Nobody noticed.", 2),
        ("We meet at 5 p.m. Monday.", 1),
        ("We meet at 5 p.m. Dinner follows.", 2),
        ("It is Roe v. Wade again.", 1),
        ("See the 2nd ed., page 4.", 1),
        ("Go from A to B. Drivers wait.", 2),
        ("The approx. val. is low.", 1),
        ("He paused . . . and left.", 1),
        ("hello there. nice day.", 2),
    ] {
        assert_eq!(sentences(text).len(), count, "{:?}", sentences(text));
    }
}

#[test]
fn long_sentences_split_at_clauses_then_spaces_then_letters() {
    let clauses = sentences(&"the quick brown fox jumps, ".repeat(100));
    assert!(clauses.len() > 1 && clauses.iter().all(|piece| piece.ends_with("jumps,")));

    let words = "yellow ".repeat(500);
    assert_eq!(sentences(&words).join(" "), words.trim());

    for monster in ["W".repeat(2000), "bana".repeat(500)] {
        assert_eq!(sentences(&monster).concat().replace(' ', ""), monster);
        assert!(phonemize(&monster).sentences.iter().all(|piece| piece.espeak_ipa().chars().count() <= 400));
    }
}

#[test]
fn small_words_follow_their_neighbours() {
    assert_eq!(ipa("The cat, the egg."), "ðə kˈat, ðɪ ˈɛɡ.");
    assert_eq!(ipa("to eat a bun"), "tʊ ˈiːt ɐ bˈʌn");
    assert_eq!(ipa("four eggs, four buns"), "fˈɔːɹ ˈɛɡz, fˈɔː bˈʌnz");
    assert_eq!(ipa("You?"), "jˈuː?");
}

#[test]
fn accents_differ() {
    let american = Phonemizer::new(Accent::American).phonemize("hot water");
    assert_eq!(american.sentences[0].espeak_ipa(), "hˈɑːt wˈɔːɾɚ");
    assert_eq!(ipa("hot water"), "hˈɒt wˈɔːtə");
}

#[test]
fn misaki_s_notation_has_weak_forms_and_capitals() {
    let misaki = |accent, text| Phonemizer::new(accent).phonemize(text).sentences[0].misaki().to_owned();
    assert_eq!(misaki(Accent::American, "I go to the water, to eat a button."), "ˌI ɡˌO tə ðə wˈɔTəɹ, tʊ ˈit ɐ bˈʌtn.");
    assert_eq!(misaki(Accent::American, "Is this the end of this?"), "ɪz ðɪs ði ˈɛnd ʌv ðˈɪs?");
    assert_eq!(misaki(Accent::British, "No water!"), "nˈQ wˈɔːtə!");
}

#[test]
fn grammar_picks_between_readings() {
    for (text, reading) in [
        ("they live here", "lˈɪv"),
        ("she lives alone", "lˈɪvz"),
        ("their lives", "lˈaɪvz"),
        ("my résumé", "mˌeɪ"),
        ("a live show", "lˈaɪv"),
        ("we will read", "ɹˈiːd"),
        ("we have read", "ɹˈɛd"),
        ("close the door", "klˈəʊz"),
        ("a close friend", "klˈəʊs"),
        ("Most owls live in trees.", "lˈɪv"),
        ("Seat belts save lives.", "lˈaɪvz"),
        ("She wound the rope around it.", "wˈaʊnd"),
        ("The wound healed.", "wˈuːnd"),
        ("The roof is made of lead.", "lˈɛd"),
        ("She took the lead.", "lˈiːd"),
        ("We caught a bass in the lake.", "bˈas"),
        ("Turn up the bass.", "bˈeɪs"),
        ("They had a blazing row.", "ɹˈaʊ"),
        ("Energy use rose.", "jˈuːs"),
        ("Use a knife.", "jˈuːz"),
        ("I used to swim.", "jˈuːst"),
        ("It is used to cut bread.", "jˈuːzd"),
        ("Noise affects birds.", "fˈɛkts"),
        ("The device records every call.", "kˈɔːdz"),
        ("Medical records are private.", "ɹˈɛk"),
        ("We export wine.", "spˈɔːt"),
        ("She speaks Polish.", "pˈəʊlɪʃ"),
        ("Polish your shoes.", "pˈɒlɪʃ"),
        ("a glass of rosé", "zeɪ"),
    ] {
        assert!(ipa(text).contains(reading), "{text}: {}", ipa(text));
    }
}

#[test]
fn endings_take_the_right_stem() {
    for (word, expected) in [
        ("lived", "lˈɪvd"),
        ("bailed", "bˈeɪld"),
        ("penned", "pˈɛnd"),
        ("imagines", "ɪmˈadʒɪnz"),
        ("residing", "ɹɪzˈaɪdɪŋ"),
        ("poorest", "pˈɔːɹɪst"),
        ("re-sign", "ɹˌiːsˈaɪn"),
    ] {
        assert_eq!(ipa(word), expected);
    }
    let american = Phonemizer::new(Accent::American).phonemize("terminated");
    assert_eq!(american.sentences[0].misaki(), "tˈɜɹmənˌATᵻd");
}

#[test]
fn interjections_and_dialect_are_sounds() {
    for (written, standard) in [("Nooooo", "No"), ("goood", "good"), ("th' coast", "the coast"), ("didnt", "didn't")] {
        assert_eq!(ipa(written), ipa(standard));
    }
    assert_eq!(ipa("Shhhh!"), "ʃʃ!");
    assert_eq!(ipa("takin' it"), "tˈeɪkɪn ɪt");
    assert_eq!(ipa("S-s-stop"), "stəstəstˈɒp");
    assert_eq!(sentences("a t-test"), ["a T test"]);
}

#[test]
fn unknown_words_are_pronounced() {
    assert_eq!(ipa("blick"), "blˈɪk");
    assert_eq!(ipa("snope's"), "snˈəʊps");
    assert_eq!(ipa("frogspoon"), "fɹˈɒɡspˌuːn");
    assert_eq!(ipa("Sean's"), "ʃˈɔːnz");
    assert_eq!(ipa("BBC"), "bˌiːbˌiːsˈiː");
}

#[test]
fn each_run_of_unspeakable_characters_is_one_warning() {
    let spoken = phonemize("Hi 👩‍👩‍👧❤️ there 你好，世界 and Привет мир or λόγος\u{0} end");
    let runs: Vec<&str> = spoken.warnings.iter().map(|warning| warning.text()).collect();
    assert_eq!(runs, ["👩‍👩‍👧❤️", "你好，世界", "Привет мир", "λόγος\u{0}"]);
    assert_eq!(spoken.warnings[1].to_string(), "cannot speak \"你好，世界\"");
    assert!(phonemize("\u{feff}“Café” — naïve…").warnings.is_empty());
}

#[test]
fn phonemizer_is_send_and_sync() {
    fn check<T: Send + Sync>() {}
    check::<Phonemizer>();
}
