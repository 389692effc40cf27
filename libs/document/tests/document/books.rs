//! EPUBs, and files that are not read.

use std::io::{Cursor, Write};

use ggml_common::Result;
use ggml_document::{Document, ScriptOptions};
use ggml_test_support::fixture;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::read_with;

const CONTAINER: (&str, &str) = ("META-INF/container.xml", "<container><rootfile full-path='b/p.opf'/></container>");

fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// A book that has `page` as often as `times`.
fn book(page: &str, times: usize, more: &[(&str, &str)]) -> Vec<u8> {
    let spine = "<opf:itemref idref='a'/>".repeat(times);
    let package =
        format!("<item id='a' href='t/../a%20b.html'/><item id='n' href='t/n.html' properties='nav'/>{spine}");
    zip(&[&[CONTAINER, ("b/p.opf", &package), ("b/a b.html", page)], more].concat())
}

fn read(bytes: &[u8]) -> Result<(String, Vec<String>)> {
    let (document, mut options) = (Document::read(bytes, 1 << 20)?, ScriptOptions::default());
    options.left_out = document.left_out;
    Ok(read_with(&document.text, options))
}

#[test]
fn pandoc_s_books_give_their_source() {
    for name in ["documents/book2.epub", "documents/book3.epub"] {
        let (text, warnings) = read(&std::fs::read(fixture(name)).unwrap()).unwrap();
        let storm = "A “Storm” <at> Sea & Øresund";
        let harbour = "The Harbour» The Harbour # The last boat left at nine. Tom & Ann watched it go. ¶ Rope | Lamps";
        for part in [
            harbour,
            "It was late.",
            &format!("{storm}» {storm} # It rained for three days. §"),
            "Home» Home # They came back.",
        ] {
            assert!(text.contains(part), "{name}: {text}");
        }
        assert!(warnings.len() == 1 && warnings[0].contains("1 code block") && warnings[0].contains("footnote mark"));
    }
}

#[test]
fn the_table_of_contents_says_where_chapters_start() {
    let page = "<title/><h1>Book</h1><p>1. *Not* a [list](x) &lt;b>.</p><h2>I<a id='i'/></h2><p>A.</p><p id='é'>B.</p><p id='deep'>C.</p>";
    let table = "<nav epub:type='toc'><ol><li><a href='../a%20b.html#i'>One\n <i>\"&amp;\"</i></a><ol><li><a href='../a b.html#%C3%A9'>Two</a>\
                 <ol><li><a href='../a b.html#deep'>Deep</a></ol></ol></ol></nav><nav epub:type='page-list'><a href='../a b.html'>1</a></nav>";
    let (text, _) = read(&book(page, 1, &[("b/t/n.html", table)])).unwrap();
    assert_eq!(text, "Book # 1. *Not* a [list](x) <b>. § «1 One \"&\"» {I=1} # A. § «2 Two» B. ¶ C.");
    assert!(read(&book(page, 1, &[])).unwrap().0.starts_with("«1 Book» Book"));
}

#[test]
fn other_files_and_faulty_books_are_refused_by_name() {
    let (whole, lock) = (book("A.", 1, &[]), ("META-INF/encryption.xml", "<enc:CipherReference URI='b/a%20b.html'/>"));
    let cases: [(&[u8], _); 10] = [
        (b"%PDF-1.7\n\0", "a PDF"),
        (b"\xef\xbb\xbf\n{\\rtf1 Hello}", "RTF"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "DOC"),
        (&zip(&[("word/document.xml", "")]), "DOCX"),
        (&zip(&[("notes.txt", "")]), "a ZIP archive"),
        (&whole[..whole.len() - 30], "damaged or cut off"),
        (&zip(&[CONTAINER]), "b/p.opf cannot be read"),
        (&book("A.", 1, &[lock]), "DRM"),
        (&book(&"a".repeat(1000), 1100, &[]), "unpacks to more than 1 MiB"),
        (b"\x01\x02", "not a text file"),
    ];
    for (bytes, cause) in cases {
        let error = read(bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_page_that_understates_its_size_is_not_unpacked_beyond_the_limit() {
    let size = (1 << 20) + 5_u32;
    let mut bytes = book(&" ".repeat(size as usize), 1, &[]);
    while let Some(at) = bytes.windows(4).position(|window| window == size.to_le_bytes()) {
        bytes[at..at + 4].copy_from_slice(&9_u32.to_le_bytes());
    }
    let error = read(&bytes).unwrap_err().to_string();
    assert!(error.contains("more than 1 MiB") || error.contains("a b.html cannot be read"), "{error}");
}
