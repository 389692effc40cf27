//! Texts of several pieces, against single requests with audio prompts, which `cloning` holds to transformers.

use super::*;
use crate::pieces::Pieces;
use crate::voice::Spoken;

const FIRST: &str =
    "[S1] The train left the station a few minutes after nine, and the fields outside were still white.";
const SECOND: &str = "[S1] Nobody in the carriage felt like talking, so we watched the hedges go by until the sun came out \
                      at last. [S2] By noon we could see the sea, and somebody opened a window to let the air in.";
const THIRD: &str =
    "[S2] It smelt of salt and of diesel, and the children at once began to ask how much further it was.";

fn document(text: &str, max_tokens: Option<usize>) -> Request {
    let mut request = Request::from_document(text.as_bytes()).unwrap();
    (request.temperature, request.max_tokens) = (Some(0.0), max_tokens);
    request
}

#[test]
fn each_piece_goes_on_from_those_in_which_its_speakers_were_first_heard() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let (narrator, reply) = SECOND.split_at(SECOND.find(" [S2]").unwrap());
    let pieces = [FIRST, narrator, reply.trim(), THIRD, FIRST];
    let script = [FIRST, &SECOND[5..], &THIRD[5..], FIRST].join(" ");

    let (mut expected, mut kept) = (Vec::new(), Spoken::default());
    for (at, words) in [pieces[0], pieces[1], pieces[2], &format!("{THIRD} {FIRST}")].into_iter().enumerate() {
        let mut request = Request::new(words);
        let values: Vec<_> = kept.frames.concat().into_iter().map(|code| code as f32).collect();
        (request.temperature, request.max_tokens) = (Some(0.0), Some(22));
        request.voice = Voice::new("Dia", &kept.words, 9, &values).ok();
        let frames = codes(&dia, &request);
        if at == 0 || at == 2 {
            kept.words = text::join([&kept.words[..], words]);
            kept.frames.extend(frames.clone());
        }
        expected.extend(frames);
    }
    assert_eq!(codes(&dia, &document(&script, Some(22))), expected);

    let mut speech = dia.speak(&document(&script, Some(22))).unwrap();
    let whole = dia.dac.decoder().unwrap().decode_all(&expected.concat()).unwrap();
    assert!(snr_db(&speech.samples().unwrap(), &whole) > least_audio_db());
    assert!(speech.warnings()[1].contains("the piece that starts \"[S1] Nobody in"), "{:?}", speech.warnings());
}

#[test]
fn ten_times_the_text_takes_ten_times_the_steps_in_the_same_memory() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let [short, long] = [4, 40].map(|count| {
        let mut speech = dia.speak(&document(&vec![SECOND; count].join(" "), Some(17))).unwrap();
        speech.samples().map(|_| speech.stats()).unwrap()
    });
    assert!((7 * short.steps..=10 * short.steps).contains(&long.steps), "{short:?} {long:?}");
    assert_eq!((long.compute_bytes, long.plan_growths), (short.compute_bytes, 0));
}

#[test]
fn a_model_that_would_end_at_once_still_speaks_each_piece() {
    let (_folder, case) = case("june-ends");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let mut pieces = Pieces::new(&dia.model.config, &document(&SECOND.repeat(2), None), dia.limits()).unwrap();
    assert!(pieces.next().min_tokens > 150);
    let mut sampler = sampler::Sampler::new(&greedy(&case), &dia.model.config.defaults, Release::June, 1, 3);
    let logits = [0.0, 1.0, 0.0, 9.0];
    assert_eq!(
        [true, false].map(|may_end| (sampler.may_end = may_end, sampler.draw(0, &logits, &logits).unwrap()).1),
        [3, 1]
    );
}

#[test]
fn a_very_short_prompt_is_bounded_unless_a_limit_is_given() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let plan = |text: &str, max_tokens| {
        let mut request = Request::new(text);
        request.max_tokens = max_tokens;
        let mut pieces = Pieces::new(&dia.model.config, &request, dia.limits()).unwrap();
        (pieces.next(), pieces.has_more(), pieces.warnings)
    };
    let (piece, _, warnings) = plan("Hi.", None);
    assert!(piece.words == "[S1] Hi." && (200..500).contains(&piece.max_tokens) && warnings[0].contains("very short"));
    assert_eq!(plan("Hi.", Some(2000)).0.max_tokens, 2000);

    let exact = format!(" “a”\r\n[S2]{} [s1]", "word ".repeat(100));
    let (piece, has_more, warnings) = plan(&exact, None);
    assert_eq!((piece.words, piece.max_tokens, has_more, warnings.len()), (exact, 3072, false, 0));
}

/// Pieces that take all the tokens they may, after voices and in rooms of every size.
#[test]
fn every_piece_fits_and_all_words_are_said() {
    let (_folder, case) = case("june");
    let config = load(&case.dia, &case.dac, None).unwrap().model.config.clone();
    let script = [FIRST, SECOND, THIRD].join(" ").repeat(3);
    let letters = |text: &str| text.replace("[S1]", "").replace("[S2]", "").replace(' ', "");
    let sizes = [
        (3072, 1024, 0, 0),
        (3072, 1024, 1723, 595),
        (3072, 1024, 800, 90),
        (300, 60, 0, 0),
        (40, 40, 20, 15),
        (17, 19, 0, 0),
    ];
    for (audio, text, frames, bytes) in sizes {
        let mut request = document(&script, None);
        request.voice = Voice::new("Dia", &format!("[S1] {}", "a".repeat(bytes)), 9, &vec![0.0; 9 * frames]).ok();
        let (mut pieces, mut said) =
            (Pieces::new(&config, &request, Extent { streams: 1, audio, text }).unwrap(), String::new());
        while pieces.has_more() {
            let piece = pieces.next();
            assert!(piece.text.len() <= text && piece.prompt.len() >= frames, "{audio} {text} {frames}");
            assert!(
                piece.max_tokens >= 17 && piece.prompt.len() + piece.max_tokens <= audio,
                "{audio} {text} {frames}"
            );
            assert!(audio < 3072 || said.is_empty() || !piece.prompt.is_empty());
            said += &piece.words;
            pieces.keep(Spoken { words: piece.words, frames: vec![vec![0; 9]; piece.max_tokens - 16] });
        }
        assert_eq!(letters(&said), letters(&script));
    }
}
