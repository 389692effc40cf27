use std::collections::BTreeMap;
use std::fs;

use super::*;
use crate::tokenizer::{Tokenizer, Transcriber};

fn cases() -> BTreeMap<String, Vec<(String, Vec<u32>)>> {
    read_json(&fixture("moshi/tokenizers.json"))
}

fn tokenizer(name: &str) -> Tokenizer {
    Tokenizer::load(&fixture(&format!("moshi/{name}.model"))).unwrap()
}

#[test]
fn texts_get_sentencepiece_s_ids() {
    for (name, cases) in cases() {
        let tokenizer = tokenizer(&name);
        for (text, ids) in cases {
            assert_eq!(tokenizer.encode(&text).unwrap(), ids, "{name}: {text:?}");
        }
    }
}

#[test]
fn a_transcript_has_whole_characters_and_no_padding() {
    let (tokenizer, mut transcriber) = (tokenizer("tokenizer"), Transcriber::default());
    for (text, ids) in &cases()["tokenizer"] {
        let tokens = ids.iter().flat_map(|&id| [3, 0, id, 1, 2]);
        let said: String = tokens.map(|token| transcriber.push(&tokenizer, token)).collect();
        assert_eq!(said, format!(" {}", text.replace('\u{2581}', " ")));
    }
    // The pieces for bytes follow the four special ones.
    let said = [0xe4, 0xbd, b'a', 0xff, 0xc3, 0xa9].map(|byte| transcriber.push(&tokenizer, 4 + u32::from(byte)));
    assert_eq!(said, ["", "", "\u{fffd}a", "\u{fffd}", "", "é"]);
}

#[test]
fn a_damaged_tokeniser_gives_an_error_or_ids_within_its_size() {
    let (whole, folder) = (fs::read(fixture("moshi/other.model")).unwrap(), TempDir::new().unwrap());
    let (path, mut refused) = (folder.path().join("damaged.model"), 0);
    for at in (0..whole.len()).step_by(5) {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x55;
        fs::write(&path, bytes).unwrap();
        match Tokenizer::load(&path).and_then(|it| Ok((it.encode("e\u{301} ﬁ… <system>\t你")?, it.len()))) {
            Ok((ids, count)) => assert!(ids.iter().all(|&id| (id as usize) < count)),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 50, "{refused}");
}
