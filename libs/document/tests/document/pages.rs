//! HTML pages and subtitles.

use crate::{check, read, warnings};

fn page(body: &str) -> String {
    format!(
        "<!-- saved --><!DOCTYPE html>\n<head><title>Site</title><style>p > a {{}}</style><script>if (a<b) x('<p>')</script>{body}"
    )
}

#[test]
fn a_page_gives_what_its_reader_sees() {
    for (body, expected) in [
        (
            "<h1>Chapter 1<br>Rain</h1><p>Tom &amp; *Ann*\n   are <b>la</b>te.<p>So.",
            "«1 Chapter 1: Rain» Chapter 1: Rain # Tom & *Ann* are late. ¶ So.",
        ),
        ("<ol start=3><li><p>Boil<ul><li>a</ul><li>Wait</ol>", "{3.=3,} Boil | a | {4.=4,} Wait"),
        ("<table><tr><th>A<th>B<tr><td>1</td><td>2</td></table>", "A, B | 1, 2"),
        (
            "<p>10<sup>6</sup> on the 1<sup>st</sup>, in <a href=#c>2</a> parts<span hidden>no</span>.",
            "10⁶ on the 1st, in 2 parts.",
        ),
        ("<pre>The sea is wide,\nthe boat is small.\n\nSo row.</pre>", "The sea is wide, the boat is small. ¶ So row."),
        (
            "<script src=a /><p>One <break time=\"1s\"/> [S2] two.<nav>Never closed.",
            "One (1s) S2: two. ¶ Never closed.",
        ),
    ] {
        assert_eq!(read(&page(body)), expected);
    }
}

#[test]
fn marks_menus_images_and_code_are_passed_over() {
    let text = page(
        "<nav><ul><li>Home</ul></nav><p>One<sup><a href=#1>1</a></sup>, two<a href=n.html#2><sup>*</sup></a>, three<sup>[a]</sup> \
         <a epub:type=noteref>iv</a>and <img alt=x>four.<pre><code>ls</code></pre><p>Five.",
    );
    assert_eq!(read(&text), "One, two, three and four. ¶ Five.");
    assert_eq!(warnings(&text), ["passed over 1 comment, 4 footnote marks, 1 image, 1 code block, 1 navigation menu"]);
}

#[test]
fn subtitles_give_their_words() {
    check(&[
        (
            "1\n00:00:01,000 --> 00:00:02,000\n{\\an8}<i>Is that</i>\n\n2\n00:00:02,000 --> 00:00:03,000\nyou, <Sam>?\n- Yes &amp; no.\n\
             3\n00:00:09,000 --> 00:00:10,000\n1984\n\n",
            "Is that you, <Sam>? ¶ Yes & no. ¶ 1984",
        ),
        (
            "WEBVTT - a film\nKind: captions\n\nSTYLE\n::cue {}\n\nNOTE by me\nand you\n\nfirst\n00:01.000 --> 00:02.000 align:start\n\
             <v Ann>Hello <00:01.500>there.\n\n00:02.000 --> 00:03.000\n<v.loud Bo>Hi.</v>",
            "Hello there. ¶ Hi.",
        ),
        (
            "WEBVTT\n\n00:01.000 --> 00:02.000\nso<00:01.200><c> we</c>\n\n00:02.000 --> 00:03.000\nso we\nwent<00:02.200><c> on</c>",
            "so we went on",
        ),
    ]);
}

#[test]
fn a_long_page_is_read_a_window_at_a_time() {
    let body = "<P class=a>Café &amp;\r\n<i>tea</i>.<nav><p>Menu</nav>".repeat(9000);
    let text = page(&format!("{body}<break time=soon>"));
    assert!(read(&text) == vec!["Café & tea."; 9000].join(" ¶ "));
    assert!(warnings(&text)[0].contains("soon") && warnings(&text)[1].ends_with("9000 navigation menus"));
}
