//! The reply decoder. In the test helper's vocabulary, a byte's id is its value.

use ggml_chat::ReplyDecoder;
use ggml_sampling::Random;
use ggml_test_support::chat::{END_THINK, IM_END, IM_START, THINK, write_tokenizer};

use super::*;

struct Bytes {
    tokenizer: Tokenizer,
    prompt: Prompt,
}

impl Bytes {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        write_tokenizer(scratch.path());
        let tokenizer = Tokenizer::from_folder(scratch.path()).unwrap();
        Self { prompt: ask(&tokenizer, "Hi").unwrap(), tokenizer }
    }

    fn decoder(&self, stops: &[&str]) -> ReplyDecoder {
        let stops: Vec<_> = stops.iter().map(|&stop| stop.into()).collect();
        ReplyDecoder::new(&self.tokenizer, &self.prompt, &stops).unwrap()
    }
}

fn ids(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

/// The reasoning, the answer, and whether the reply stopped.
fn run(mut decoder: ReplyDecoder, ids: &[u32]) -> (String, String, bool) {
    let mut deltas: Vec<_> = ids.iter().map(|&id| decoder.push(id)).collect();
    deltas.push(decoder.flush());
    assert_eq!(decoder.flush(), Default::default());
    let (reasoning, text) = deltas.into_iter().map(|delta| (delta.reasoning, delta.text)).unzip();
    (reasoning, text, decoder.is_stopped())
}

fn pick<T: Copy>(random: &mut Random, from: &[T], count: usize) -> Vec<T> {
    (0..count).map(|_| from[(random.uniform() * from.len() as f64) as usize]).collect()
}

#[test]
fn any_bytes_decode_as_the_standard_library_does() {
    let (bytes, mut random) = (Bytes::new(), Random::new(Some(0)));
    for round in 0..3000 {
        let text = pick(&mut random, b"a <\xc3\xa9\xe6\x97\xf0\x9f\xa6\x80\xed\xff", round % 9);
        let ids: Vec<_> = text.iter().map(|&byte| byte.into()).collect();
        assert_eq!(run(bytes.decoder(&[]), &ids).1, String::from_utf8_lossy(&text));
    }
}

#[test]
fn stop_strings_cut_where_a_plain_search_does() {
    let (bytes, mut random) = (Bytes::new(), Random::new(Some(1)));
    for round in 0..3000 {
        let [text, first, second] =
            [20, 1 + round % 6, 4].map(|count| String::from_iter(pick(&mut random, &['a', 'é'], count)));
        let found =
            [&first, &second].into_iter().filter_map(|stop| text.find(stop).map(|at| (at + stop.len(), at))).min();
        let expected = (String::new(), text[..found.map_or(text.len(), |(_, at)| at)].into(), found.is_some());
        assert_eq!(run(bytes.decoder(&[&first, &second]), &ids(&text)), expected, "{text} {first} {second}");
    }
}

#[test]
fn text_is_held_only_while_it_is_uncertain() {
    let mut decoder = Bytes::new().decoder(&["END"]);
    let pieces: Vec<_> = ids("aéENx EN").into_iter().map(|id| decoder.push(id).text).collect();
    assert_eq!(pieces, ["a", "", "é", "", "", "ENx", " ", "", ""]);
    assert_eq!(decoder.push(IM_END).text, "EN");
    assert!(decoder.is_stopped() && decoder.push(97).text.is_empty());
}

#[test]
fn reasoning_is_kept_apart() {
    let mut bytes = Bytes::new();
    for (in_reasoning, reply, reasoning, answer) in [
        (false, "\n<think>\na </thin\n\nb\n</think>\n\nc </think> ", "a </thin\n\nb", "c </think> "),
        (true, "a STOP\n</think>\n\nb STOP c", "a STOP", "b "),
        (true, "<think>a</think>b", "a", "b"),
        (true, "</think>b", "", "b"),
        (true, " <th", "<th", ""),
        (true, "cut off </thi", "cut off </thi", ""),
        (false, "<think>\n\n</think>\n\nb", "", "b"),
        (false, " <thin k>", "", " <thin k>"),
        (false, "a <think>b</think>", "", "a <think>b</think>"),
        (false, " \n", "", " \n"),
    ] {
        bytes.prompt.in_reasoning = in_reasoning;
        for ids in [ids(reply), bytes.tokenizer.encode(reply).unwrap()] {
            let found = run(bytes.decoder(&["STOP"]), &ids);
            assert_eq!((&*found.0, &*found.1), (reasoning, answer), "{reply:?}");
        }
    }
}

#[test]
fn raw_replies_keep_their_tags_but_not_control_tokens() {
    let mut bytes = Bytes::new();
    bytes.prompt = bytes.tokenizer.raw_prompt("<think>").unwrap();
    let found = run(bytes.decoder(&[]), &[THINK, 0xc3, 9999, 0xa9, IM_START, END_THINK]);
    assert_eq!(found, (String::new(), "<think>é</think>".into(), false));
    assert_error(ReplyDecoder::new(&bytes.tokenizer, &bytes.prompt, &[String::new()]), &["empty"]);
}

#[test]
fn sentencepiece_drops_its_first_space_only_in_a_chat() {
    let tokenizer = load("phi3");
    let ids = tokenizer.encode("the 🦀 cat").unwrap();
    for (prompt, text) in [(ask(&tokenizer, "Hi"), "the 🦀 cat"), (tokenizer.raw_prompt("Hi"), " the 🦀 cat")] {
        assert_eq!(run(ReplyDecoder::new(&tokenizer, &prompt.unwrap(), &[]).unwrap(), &ids).1, text);
    }
}

/// Rescanning what is held back would take many minutes here.
#[test]
fn long_near_misses_take_linear_time() {
    let (spaces, letters) = (" ".repeat(100_000), "a".repeat(100_000));
    let reply = format!("{spaces}<think>x{spaces}</think>{letters}{letters}b");
    assert_eq!(run(Bytes::new().decoder(&[&format!("{letters}b")]), &ids(&reply)), ("x".into(), letters, true));
}
