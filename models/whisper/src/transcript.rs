//! What was said when, and the formats in which it is written.

use std::time::Duration;

use ggml_speech::{Mark, Sentence, SubtitleFormat, Subtitles, Word};
use serde_json::{Value, json};

use crate::Language;

/// A sentence or so. The four scores are those of the whole window that it came from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// As the model wrote it, which in most languages is after a space.
    pub text: String,
    /// From the start of the recording.
    pub start: Duration,
    /// The same.
    pub end: Duration,
    /// Their spans in `text`, without the punctuation around them, if [asked for](crate::TranscribeOptions::word_times).
    pub words: Vec<Word>,
    /// Those of `text`.
    pub tokens: Vec<u32>,
    /// The mean log-probability of a token. Under -1, the text is doubtful.
    pub mean_logprob: f32,
    /// The model's probability that nobody speaks.
    pub no_speech: f32,
    /// That of the attempt that was kept.
    pub temperature: f32,
    /// How many times smaller zlib makes the text. Over 2.4, it probably loops.
    pub compression_ratio: f32,
}

impl Segment {
    /// The text of one of its words.
    pub fn word(&self, word: &Word) -> &str {
        self.text.get(word.span.clone()).unwrap_or_default()
    }

    /// The segment for [`Subtitles`], which divides a long one if its words are timed.
    pub fn to_mark(&self) -> Mark {
        let mut sentence = Sentence::default();
        (sentence.written, sentence.words) = (self.text.clone(), self.words.clone());
        (sentence.start, sentence.end) = (self.start, self.end);
        Mark::Sentence(sentence)
    }

    pub(crate) fn delay(&mut self, by: Duration) {
        let of_words = self.words.iter_mut().flat_map(|word| [&mut word.start, &mut word.end]);
        of_words.chain([&mut self.start, &mut self.end]).for_each(|time| *time += by);
    }
}

/// What a recording says.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transcript {
    /// The one that is spoken. `None` if none was given and nobody spoke.
    pub language: Option<Language>,
    /// Whether the text was translated into English.
    pub is_translated: bool,
    /// The length of the recording.
    pub duration: Duration,
    /// In order.
    pub segments: Vec<Segment>,
}

impl Transcript {
    /// Puts segments that a [`Transcriber`](crate::Transcriber) gave earlier before its own.
    #[must_use]
    pub fn after(self, mut earlier: Vec<Segment>) -> Self {
        earlier.extend(self.segments);
        Self { segments: earlier, ..self }
    }

    /// All of the text.
    pub fn text(&self) -> String {
        self.segments.iter().map(|segment| &*segment.text).collect::<String>().trim().into()
    }

    /// A file of subtitles.
    pub fn subtitles(&self, format: SubtitleFormat) -> String {
        Subtitles::new(format).write(&self.segments.iter().map(Segment::to_mark).collect::<Vec<_>>())
    }

    /// As OpenAI's `verbose_json`, with times in seconds.
    pub fn to_json(&self) -> Value {
        let seconds = |time: Duration| time.as_millis() as f64 / 1000.0;
        let segment = |(id, segment): (usize, &Segment)| {
            json!({
                "id": id,
                "seek": segment.start.as_millis() as u64 / 10,
                "start": seconds(segment.start),
                "end": seconds(segment.end),
                "text": segment.text,
                "tokens": segment.tokens,
                "temperature": segment.temperature,
                "avg_logprob": segment.mean_logprob,
                "compression_ratio": segment.compression_ratio,
                "no_speech_prob": segment.no_speech,
            })
        };
        let words = self.segments.iter().flat_map(|segment| segment.words.iter().map(move |word| (segment, word)));
        let word = |(segment, word): (&Segment, &Word)| json!({"word": segment.word(word), "start": seconds(word.start), "end": seconds(word.end)});
        json!({
            "task": if self.is_translated { "translate" } else { "transcribe" },
            "language": self.language.map_or("", Language::name),
            "duration": seconds(self.duration),
            "text": self.text(),
            "segments": self.segments.iter().enumerate().map(segment).collect::<Vec<_>>(),
            "words": words.map(word).collect::<Vec<_>>(),
        })
    }
}
