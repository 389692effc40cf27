//! Markup in the text, and the lexicon.

use ggml_document::{Lexicon, Script, ScriptOptions, parse_chapters};

use crate::{check, read_with};

#[test]
fn phonemes_come_in_either_notation() {
    check(&[
        ("A [Kokoro](/kˈOkəɹO/) [kite](/kIt/).", "A {Kokoro=/kˈOkəɹO/} {kite=/kIt/}."),
        ("In [New York](/nu jˈɔɹk/).", "In {New York=/nu jˈɔɹk/}."),
        ("The [[ bˈætmæn ]], [[ðə]] [[ bed ]].", "The {bˈætmæn=/bˈætmæn/}, {ðə=/ðə/} {bed=/bed/}."),
        ("It [or](+2) [API](/API/).", "It or API."),
    ]);
}

#[test]
fn breaks_and_speakers_part_passages() {
    check(&[
        ("One <break time=\"2s\"/> two.", "One (2s) two."),
        (
            "<break time='0.25 s'>\n*One*.\n\n<break time=“500ms”/><break/>\n\nTwo.<break strength=\"weak\" />",
            "(250ms) One. (1s) Two. (250ms)",
        ),
        ("<speak>One.</speak>", "One."),
        (
            "[S1] Hi. [s2]Hello.\n[S1]: Yes\n\n**[S2]**(laughs) [S1][S3] No. [S1]",
            "S1: Hi. | S2: Hello. | S1: Yes ¶ S2: (laughs) | S3: No.",
        ),
        ("[S1]: Hello.\n\n[S2](sighs) Oh.", "S1: Hello. ¶ S2: (sighs) Oh."),
    ]);
    for (text, cause) in
        [("time=\"soon\"", "soon"), ("time=\"2\"", "\"2s\""), ("time=\"301s\"", "300 s"), ("time=\"-1s\"", "-1s")]
    {
        let error = Script::new(&format!("A <break {text}/> b."), ScriptOptions::default()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn chapters_are_chosen_by_number() {
    let text = "[S2] Before.\n\n# One\nA.\n\n### Part\nB.\n\n## Two\nC.\n\n# Three\nD.";
    let chosen = |chapters| {
        let mut options = ScriptOptions::default();
        options.chapters = Some(parse_chapters(chapters)?);
        Script::new(text, options).map(crate::shown)
    };
    assert_eq!(chosen("0").unwrap(), "S2: Before.");
    assert_eq!(chosen("1-2").unwrap(), "«1 One» S2: One # A. § Part # B. § «2 Two» Two # C.");
    assert_eq!(chosen("3-").unwrap(), "«3 Three» S2: Three # D.");
    check(&[("# One\n<chapter title=\"News\"/>\nA.\n# Two", "One # «1 News» A. § Two")]);
    assert!(chosen("4").unwrap_err().to_string().contains("no chapter 4: the text has 3"));
    assert!(["2-1", "", "x", "-2"].into_iter().all(|wrong| chosen(wrong).is_err()));
}

fn with_lexicon(lexicon: &str, text: &str) -> String {
    let mut options = ScriptOptions::default();
    options.lexicon = Lexicon::parse(lexicon).unwrap();
    read_with(text, options).0
}

#[test]
fn a_lexicon_takes_whole_words_and_the_longest_phrase() {
    let lexicon =
        "nginx\tengine x\nUS\t/jˌuˈɛs/\nC#\tC sharp\ndon\tdahn\nsan jose\tsan hozay\nsan\tsahn\nO'Hare\toh hair";
    assert_eq!(
        with_lexicon(lexicon, "Nginx's nginxes, us US C#. Don don't [don](/dˈɒn/) San\njose san O’HARE"),
        "{Nginx=engine x}'s nginxes, us {US=/jˌuˈɛs/} {C#=C sharp}. {Don=dahn} don't {don=/dˈɒn/} {San jose=san hozay} \
         {san=sahn} {O’HARE=oh hair}"
    );
}

#[test]
fn a_lexicon_as_people_save_it_is_read_or_its_line_is_named() {
    for saved in [
        "\u{feff}Word\tPronunciation\r\n\r\n# mine\r\n\"gif\"\t\"/dʒɪf/\"\t\r\n\t\r\n",
        " gif \t\t / dʒɪf / \rgif\t/dʒɪf/",
        "gif    /dʒɪf/",
        "gif /dʒɪf/",
    ] {
        assert_eq!(with_lexicon(saved, "A gif word."), "A {gif=/dʒɪf/} word.", "{saved:?}");
    }
    assert_eq!(with_lexicon("cafe\u{301}\tcaff", "Café, cafe\u{301} cafe"), "{Café=caff}, {cafe\u{301}=caff} cafe");
    for (line, cause) in [
        ("gif jif", "a tab"),
        ("/dʒɪf/\tgif", "the word before"),
        ("a\tb\tc", "two columns"),
        ("gif\t/dʒɪf", "a slash"),
        ("x\tz", "earlier"),
        ("a\t//", "nothing"),
    ] {
        let error = Lexicon::parse(&format!("x\ty\n{line}")).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains(cause), "{error}");
    }
}
