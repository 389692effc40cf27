//! Markdown and plain text.

use ggml_document::{Gap, Script, ScriptOptions};

use crate::{check, read, warnings};

#[test]
fn headings_items_and_rows_stand_alone() {
    check(&[
        (
            "### Tea\nDo this:\n1. Boil it\n2) Pour\n- Wait\n\nDone.",
            "Tea # Do this: ¶ {1.=1,} Boil it | {2.=2,} Pour | Wait ¶ Done.",
        ),
        ("1. a\n   - b\n   - c\n1. d\n1. e", "{1.=1,} a | b | c | {2.=2,} d | {3.=3,} e"),
        ("### XIV\n### I. Rain\n### I am\n### 2. Sun", "{XIV=14} # {I.=1,} Rain # I am # {2.=2,} Sun"),
        ("- [x] Done\n- [ ] Not yet", "Done | Not yet"),
        ("| Name | Age |\n|---|--:|\n| Ann | 7 | extra |\n| Bo | |", "Name, Age | Ann, 7, extra | Bo,"),
        ("One.\n\n* * *\n\n> Two\n> and three.\n\nEnd\n===", "One. § Two and three. § «1 End» End"),
    ]);
}

#[test]
fn links_and_emphasis_give_their_text() {
    check(&[
        ("See [the *guide*](https://a.org/b \"c\") or [About](/about/).", "See the guide or About."),
        ("It costs $[5](a.html).[1](#b)", "It costs $5."),
        ("It is ~~bad~~ **good**, `x_y` &amp; [more][m].\n\n[m]: https://a.org", "It is bad good, x_y & more."),
        ("Tom <b>is</b> <span class=\"a\">late</span>,<br>\nagain.", "Tom is late, again."),
        ("It \u{1b}[1;32mpassed\u{1b}(B\u{1b}[m today.", "It passed today."),
    ]);
}

#[test]
fn what_is_passed_over_is_said_once() {
    let text = "---\ntitle: Notes\n---\nOne[^a] ![alt](a.png) two<!-- x --> <img src=b>.\n\n<!-- a\n\nb -->\n```rust\nlet a;\n\n# b\n```\n\
                Three.\n\n    fn main() {\n    }\n\n[^a]: A note.";
    check(&[(text, "One two . ¶ Three. ¶ A note.")]);
    assert_eq!(
        warnings(text),
        ["passed over 1 front matter block, 2 comments, 1 footnote mark, 2 images, 2 code blocks"]
    );
    assert_eq!(warnings("Nothing *is* lost."), [""; 0]);
}

#[test]
fn plain_text_that_looks_like_markup_keeps_its_words() {
    for text in [
        "2*3*4 is 24, as is (1+1)*(3)*4.",
        "Press <Enter> if a<b and c>d, or use List<String>.",
        "The <script> tag comes first.",
        "About ~5 or 10~ more.",
        "[Alice]: Hello.",
        "He said [sic](really) and a[i][j].",
        "<!-- never closed",
        "See [[Main Page]].",
        "09:00.000 --> 10:00.000 Keynote",
    ] {
        assert_eq!(read(text), text);
    }
    check(&[
        ("    It was late,\nand dark.\n\tThey left.", "It was late, and dark. ¶ They left."),
        ("Verse:\n\n    The sea is wide;\n    the boat is small;", "Verse: ¶ The sea is wide; the boat is small;"),
        ("One.\n~~~\nTwo.\n~~~\nThree.", "One. § Two. § Three."),
        ("One.\n```\nTwo.", "One. § Two."),
        ("---\nAnn: Hello.\nBo: Hi.\n\n---", "Ann: Hello. Bo: Hi."),
    ]);
}

#[test]
fn a_short_bare_line_stands_alone_and_a_wrapped_one_does_not() {
    let long = "It went on and on. ".repeat(7) + "It ended.";
    check(&[
        ("A Title\nThe rain stopped.\n\nBring:\nFlour\nSalt", "A Title | The rain stopped. ¶ Bring: | Flour | Salt"),
        ("eggs\nbrown sugar\nmilk", "eggs | brown sugar | milk"),
        ("We gave it to\nMary.", "We gave it to Mary."),
        (
            "The night was long and\nwe sat up late to hear\nMary sing.",
            "The night was long and we sat up late to hear Mary sing.",
        ),
        ("It was a won-\nderful day.", "It was a won-\nderful day."),
        (&format!("{long}\nNext."), &format!("{long} ¶ Next.")),
        (
            "CHAPTER IV.\nIt rained.\n\nChapter 3 shows why.",
            "«1 CHAPTER IV.» CHAPTER IV. # It rained. ¶ Chapter 3 shows why.",
        ),
    ]);
}

#[test]
fn a_long_text_loses_nothing_between_its_windows() {
    let words = |text: &str| text.replace(|c: char| !c.is_alphanumeric(), "");
    for unit in
        ["It was late. ", "12345 ", "7", "é", "Some words that\n", "One.\n\n", "| a | b |\n", "Dr. Lee waited. "]
    {
        let text = unit.repeat(200_000 / unit.len());
        let passages: Vec<_> = Script::new(&text, ScriptOptions::default()).unwrap().collect();
        assert!(passages.iter().all(|passage| passage.text.len() <= 2048), "{unit:?}");
        assert!(words(&passages.iter().map(|it| &*it.text).collect::<String>()) == words(&text), "{unit:?}");
        if unit.ends_with(". ") {
            assert!(
                passages[1..].iter().all(|it| it.gap == Gap::Sentence && it.text.ends_with(unit.trim())),
                "{unit:?}"
            );
        }
    }
    let far =
        format!("[A link][far].\n\n```\n{}```\n{}[far]: https://a.org", "code\n\n".repeat(9000), "b\n\n".repeat(9000));
    assert_eq!(read(&far), format!("A link.{}", " ¶ b".repeat(9000)));
}

#[test]
fn only_the_start_of_a_long_text_is_read_for_its_first_passage() {
    let text = format!("{}<break time=\"soon\"/>", "It was late.\n\n".repeat(20_000));
    let mut script = Script::new(&text, ScriptOptions::default()).unwrap();
    assert!(script.next().is_some() && script.take_warnings().is_empty() && script.bytes_left() > 270_000);
    assert_eq!((script.by_ref().count(), script.bytes_left()), (19_999, 0));
    assert!(script.take_warnings()[0].contains("\"soon\""));
}
