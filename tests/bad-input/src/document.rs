//! Reads any file as a document, and speaks its markup. A ZIP archive's checksums would stop a fuzzer, so input with a
//! NUL in it stands for a book: its package, its table of contents and a page.

use std::io::{Cursor, Write};

use ggml_document::{Document, Gap, Lexicon, Passage, Reading, Script, ScriptOptions};
use ggml_phonemes::{Accent, Given, Notation, Phonemizer};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

const LEXICON: &str = "a b\tbee\nC#\t/sˈi ʃˈɑɹp/\nİ\tI\né\t1.";

/// One of each format, and of each kind of markup.
pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "---\na: b\n---\n# One\n1. *a* b [c](d.html)[^1]\n\n| a | é |\n|-|-|\n| `c` | ![d](e) |\n\n```\ncode\n```\nChapter 2\nSo.",
        "[S1] A [word](/wˈɜɹd/)'s <break time=\"2s\"/> [[ ðə ]] C#.\n[S2]: <b>No</b><!-- c --> <chapter title=\"T\"/>$5",
        "<html><h1>A<br>b</h1><ol><li>c<sup><a href=#1>1</a></sup></ol><pre><code>d</code></pre><nav>e</nav><td>f<sup>2</sup>",
        "1\n00:00:01,000 --> 00:00:02,000\n{\\an8}<i>A</i>\n- b\n",
        "WEBVTT\n\nNOTE a\n\n00:01.000 --> 00:02.000\n<v A>b<00:01.500><c> c</c>\n",
        "word\twurd\ngif\t/dʒɪf/\n",
        "<item id=a href=p /><item id=n href=n properties=nav /><itemref idref=a />\0<nav><ol><a href=p#b>T</a></nav>\0<p>A<p id=b>B",
    ];
    let book = include_bytes!("../../fixtures/documents/book2.epub");
    texts.map(Vec::from).into_iter().chain([book.to_vec()]).collect()
}

/// An EPUB of a package `i`, a table of contents `n` and a page `p`.
pub fn book(parts: &[&[u8]], options: SimpleFileOptions) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let contents = [&b"<rootfile full-path='i'/>"[..]].into_iter().chain(parts.iter().copied());
    for (name, content) in ["META-INF/container.xml", "i", "n", "p"].into_iter().zip(contents) {
        zip.start_file(name, options).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Whether `bytes` are a document with a passage.
pub fn check(bytes: &[u8]) -> bool {
    let parts: Vec<_> = bytes.splitn(3, |&byte| byte == 0).collect();
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let zipped = (parts.len() > 1 && !bytes.starts_with(b"PK")).then(|| book(&parts, stored));
    let Ok(document) = Document::read(zipped.as_deref().unwrap_or(bytes), 1 << 20) else { return false };
    let (text, mut options) = (&document.text, ScriptOptions::default());
    options.lexicon = Lexicon::parse(text).or_else(|_| Lexicon::parse(LEXICON)).unwrap();
    let Ok(mut script) = Script::new(text, options) else { return false };
    let passages: Vec<_> = script.by_ref().collect();
    assert_eq!(script.bytes_left(), 0, "{text:?}");

    let numbers = passages.iter().filter_map(|passage| passage.chapter.as_ref()).map(|chapter| chapter.number);
    assert!(numbers.zip(1..).all(|(number, expected)| number == expected), "{text:?}");
    passages.iter().for_each(|passage| check_passage(text, passage));
    if script.take_warnings().is_empty() {
        check_nothing_is_lost(text, &passages);
    }
    !passages.is_empty()
}

fn check_passage(text: &str, passage: &Passage) {
    assert!(passage.gap.asked() <= Gap::LONGEST && passage.text.len() < 4096, "{text:?}");
    assert!(!passage.text.is_empty() || matches!(passage.gap, Gap::Break(_)), "{text:?}");
    let mut end = 0;
    for (span, _) in &passage.readings {
        assert!(end <= span.start && passage.text.get(span.clone()).is_some_and(|it| !it.is_empty()), "{text:?}");
        end = span.end;
    }
    // Guessing at unknown words takes far longer than all the rest.
    if passage.readings.is_empty() || passage.text.len() > 80 {
        return;
    }
    let given = passage.readings.iter().map(|(span, reading)| match reading {
        Reading::Respelling(text) => (span.clone(), Given::Respelling(text)),
        Reading::Phonemes(phonemes) => (span.clone(), Given::Phonemes(phonemes)),
    });
    for sentence in Phonemizer::new(Accent::British).phonemize_with(&passage.text, &given.collect::<Vec<_>>()).sentences
    {
        let whole = sentence.written();
        assert!(passage.text.get(whole.clone()).is_some() && sentence.espeak_ipa().chars().count() <= 400, "{text:?}");
        for (phonemes, words) in [Notation::Espeak, Notation::Misaki].map(|notation| sentence.aligned(notation)) {
            for word in words {
                let is_inside = whole.start <= word.written.start && word.written.end <= whole.end;
                assert!(is_inside && passage.text.get(word.written).is_some(), "{text:?}");
                assert!(word.symbols.end <= phonemes.chars().count(), "{text:?}");
            }
        }
    }
}

/// Only tags, links, entities, escapes and subtitles have words that are dropped with no warning.
fn check_nothing_is_lost(text: &str, passages: &[Passage]) {
    if ["<", "](", "][", "]:", "[!", "&", "\u{1b}", "->", "WEBVTT"].iter().any(|markup| text.contains(markup)) {
        return;
    }
    let said: String = passages.iter().map(|passage| &passage.text[..]).collect();
    for word in text.split(|c: char| !c.is_ascii_lowercase()).filter(|word| word.len() >= 3) {
        assert!(said.contains(word), "{text:?} loses {word:?}: {said:?}");
    }
}
