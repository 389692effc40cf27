//! Recordings of several windows, silence, fallback and batches.

use std::sync::Arc;
use std::time::Duration;

use ggml_common::Batch;
use ggml_test_support::seeded::uniform;
use ggml_test_support::whisper::{clip, expected};
use ggml_whisper::{Event, Request, TranscribeOptions, Transcript};

use crate::{changed, greedy, small};

/// The clip at each of these seconds, over faint hiss.
fn spoken_at(starts: &[usize], seconds: usize) -> Vec<f32> {
    let mut audio: Vec<_> = uniform(1, "hiss", seconds * 16_000).iter().map(|value| value * 0.002).collect();
    for start in starts {
        audio[start * 16_000..].iter_mut().zip(clip()).for_each(|(sample, speech)| *sample += speech);
    }
    audio
}

fn detecting() -> TranscribeOptions {
    let mut options = greedy();
    options.speech_only = true;
    options
}

#[test]
fn segments_are_the_text_between_the_references_timestamps() {
    let case = &expected().cases[0];
    let segments = small().recognizer().recognize(&clip(), &greedy()).unwrap().segments;
    assert_eq!(segments.iter().map(|segment| &*segment.text).collect::<String>().trim(), case.text);
    // The reference's timestamps are 8, 12 12, 42 42, 48 and 95, of 20 ms each. The clip ends before the last.
    let times: Vec<_> =
        segments.iter().map(|segment| [segment.start, segment.end].map(|time| time.as_millis())).collect();
    assert_eq!(times[..3], [[160, 240], [240, 840], [840, 960]]);
    assert!(times[3..].iter().all(|&times| times == [clip().len() as u128 / 16; 2]), "{times:?}");
}

#[test]
fn text_comes_only_where_there_is_speech_however_the_audio_is_divided() {
    let (whisper, audio) = (small(), spoken_at(&[4, 15], 24));
    let whole = whisper.transcribe(&audio, 16_000, &detecting()).unwrap();
    assert_eq!(whole.duration, Duration::from_secs(24));
    let near = |start: f32| {
        let span = start - 0.5..start + 2.0;
        whole
            .segments
            .iter()
            .filter(|it| [it.start, it.end].iter().all(|time| span.contains(&time.as_secs_f32())))
            .count()
    };
    assert!(near(4.0) > 0 && near(15.0) > 0 && near(4.0) + near(15.0) == whole.segments.len(), "{whole:?}");
    for segment in &whole.segments {
        let times = segment.words.iter().flat_map(|word| [word.start, word.end]);
        assert!([segment.start].into_iter().chain(times).chain([segment.end]).is_sorted(), "{segment:?}");
        assert!(segment.words.iter().all(|word| !segment.word(word).is_empty() && !segment.word(word).contains(' ')));
    }

    let mut transcriber = whisper.transcriber(16_000, &detecting()).unwrap();
    for size in [333, 50_000] {
        let earlier: Vec<_> = audio.chunks(size).flat_map(|piece| transcriber.push(piece).unwrap()).collect();
        assert!(!earlier.is_empty(), "nothing came before the end");
        assert_eq!(transcriber.finish().unwrap().after(earlier), whole);
    }
}

#[test]
fn silence_and_noise_give_no_text_unless_detection_is_off() {
    let whisper = small();
    for audio in [Vec::new(), vec![0.0; 80_000], uniform(2, "noise", 80_000)] {
        let transcript = whisper.transcribe(&audio, 16_000, &TranscribeOptions::default()).unwrap();
        assert_eq!((transcript.text(), transcript.language), (String::new(), None));
        assert_eq!(whisper.transcribe(&audio, 16_000, &greedy()).unwrap().segments.is_empty(), audio.is_empty());
    }
}

/// With no positions to tell its steps apart, the small model repeats itself. Smaller logits let a draw break the loop.
#[test]
fn a_loop_is_decoded_again_at_a_higher_temperature() {
    let whisper = changed(|name, value| match name {
        "model.decoder.embed_positions.weight" => 0.0,
        "model.decoder.layer_norm.weight" => value / 2.0,
        _ => value,
    });
    let (mut recognizer, mut options) = (whisper.recognizer(), greedy());
    let looping = recognizer.recognize(&clip(), &options).unwrap().segments.remove(0);
    assert!(looping.compression_ratio > 2.4 && looping.temperature == 0.0, "{looping:?}");

    options.fallback = true;
    let again = recognizer.recognize(&clip(), &options).unwrap();
    assert!(again.segments[0].compression_ratio <= 2.4 && again.segments[0].temperature > 0.0, "{again:?}");
    (options.fallback, options.temperature) = (false, again.segments[0].temperature);
    let direct = recognizer.recognize(&clip(), &options).unwrap();
    assert_eq!((direct.tokens, direct.token_ends), (again.tokens, again.token_ends));
}

#[test]
fn a_batch_gives_each_recording_its_own_transcript_and_the_short_one_first() {
    let (whisper, recordings) = (small(), [spoken_at(&[0, 3, 6, 9], 12), clip(), clip()]);
    let mut batch = whisper.batch();
    let request =
        |audio: &Vec<f32>| Request { samples: Arc::new(audio.clone()), sample_rate: 16_000, options: detecting() };
    let [long, short, cancelled] = recordings.each_ref().map(|audio| batch.submit(&request(audio)).unwrap());
    assert!(batch.cancel(cancelled) && !batch.cancel(cancelled));

    let (mut finished, mut streamed) = (Vec::<(_, Transcript)>::new(), Vec::new());
    while !batch.is_idle() {
        match batch.step().unwrap().pop() {
            Some(Event::Segments(id, segments)) if id == long => streamed.extend(segments),
            Some(Event::Finished(id, transcript)) => finished.push((id, transcript)),
            _ => {}
        }
    }
    let alone = |at: usize| whisper.transcribe(&recordings[at], 16_000, &detecting()).unwrap();
    assert_eq!(finished, [(short, alone(1)), (long, alone(0))]);
    assert_eq!(streamed, finished[1].1.segments);
}
